"""Runs a push or a pull from beginning to end, and again from where it has got to if either side overtakes it."""

from __future__ import annotations

import contextlib
from collections import deque
from datetime import timedelta
from typing import NamedTuple

from txstore._commit.resolution import OnConflict, check_choice
from txstore._errors import AlreadyExistsError, ConflictError, NotFoundError, SessionExpiredError, TxstoreError
from txstore._log import bootstrap, graph
from txstore._log.bootstrap import DEFAULT_BRANCH
from txstore._log.hidden_branches import visible_branches
from txstore._log.lease import Lease
from txstore._log.log import Log
from txstore._log.state import require_known_features
from txstore._objects.allowlist import AllowList
from txstore._runtime import Backoff, Progress
from txstore._storage.base import MissingObjectError, Options, Storage
from txstore._storage.memory import MemoryStorage
from txstore._sync.arrivals import Arrivals, OutdatedPlan, end_transfers
from txstore._sync.inventory import Inventory, Original
from txstore._sync.landing import Landing
from txstore._sync.prefixes import Prefixes, Rewrite
from txstore._sync.scope import End, chosen_branches, scope_of
from txstore._sync.shipment import Shipment
from txstore._sync.tally import Tally, TransferReport
from txstore._tree.connection import Connection

_LEASE = timedelta(hours=12)


class Terms(NamedTuple):
    """What the caller has asked for. `branch` is None for all branches."""

    branch: str | None
    rewrite: Rewrite | None
    dry_run: bool
    progress: Progress


def push(own: Connection, storage: Storage, options: Options, terms: Terms) -> TransferReport:
    sender = own.without_caches()
    chosen_branches(sender.log.refresh(), terms.branch)  # so that a mistake creates no repository
    prefixes = Prefixes(terms.rewrite, own, storage.url, options)
    try:
        log = bootstrap.open_log(storage)
    except NotFoundError:
        log = _create_for(sender, storage, dry_run=terms.dry_run)
    return _Transfer(sender, Connection(log, prefixes.allowed, own.sources.check), prefixes, terms, None).run()


def pull(own: Connection, storage: Storage, options: Options, terms: Terms, on_conflict: OnConflict) -> TransferReport:
    check_choice(on_conflict)
    prefixes = Prefixes(terms.rewrite, own, storage.url, options)
    # The sender's references are never followed.
    sender = Connection(bootstrap.open_log(storage), AllowList(()), check_sources=False).without_caches()
    return _Transfer(sender, own.without_caches(prefixes.allowed), prefixes, terms, on_conflict).run()


def _create_for(sender: Connection, storage: Storage, *, dry_run: bool) -> Log:
    """Create a repository whose first commit is the sender's. A dry run checks the place, and uses memory."""
    if dry_run:
        Log(storage, "").require_writable()
        bootstrap.require_vacant(storage)
        storage = MemoryStorage(storage.url)
    tips = [sender.log.state.branches[DEFAULT_BRANCH]]
    root = Original.of(deque(graph.ancestry(sender.history, tips), maxlen=1)[0])
    first = root.commit
    try:
        return bootstrap.create_log(
            storage, first.author, first.metadata, message=first.message, time_ns=root.time_ns, snapshot_id=first.id
        )
    except AlreadyExistsError:
        return bootstrap.open_log(storage)


class _Transfer:
    """One push or pull. `on_conflict` is None in a push."""

    def __init__(
        self, sender: Connection, receiver: Connection, prefixes: Prefixes, terms: Terms, on_conflict: OnConflict | None
    ) -> None:
        self._sender, self._receiver = sender, receiver
        self._prefixes, self._terms, self._on_conflict = prefixes, terms, on_conflict
        self._tally = Tally(terms.progress)

    def run(self) -> TransferReport:
        """Make attempts until one ends. What one has appended or uploaded is there for the next."""
        backoff: Backoff | None = None
        with contextlib.ExitStack() as leases:
            while True:
                sender, receiver = (End(each, each.log.refresh()) for each in (self._sender, self._receiver))
                require_known_features(sender.state.writer_features, "transfer commits from")
                self._receiver.log.require_writable()
                done_before = self._tally.snapshots
                try:
                    likeness = End(self._receiver.rehearsal(), receiver.state) if self._terms.dry_run else None
                    return self._attempt(sender, likeness or receiver)
                except (MissingObjectError, SessionExpiredError):
                    if not any(end.connection.log.is_overtaken(end.state) for end in (sender, receiver)):
                        raise
                except OutdatedPlan:
                    pass

                if self._terms.dry_run:
                    self._tally = Tally(self._terms.progress)
                elif self._receiver.log.refresh().floor > receiver.state.floor:
                    leases.enter_context(Lease(self._receiver.log, _LEASE))
                if backoff is None or self._tally.snapshots > done_before:
                    backoff = Backoff(self._receiver.runtime)
                if not backoff.pause("Collection or another transfer came in between"):
                    raise ConflictError(
                        "Gave up after ten minutes in which collection or other transfers kept coming in between. "
                        "Run it again, and it goes on from here."
                    )

    def _attempt(self, sender: End, receiver: End) -> TransferReport:
        branch, tally = self._terms.branch, self._tally
        receiver, inventory = self._related(sender, receiver)
        scope = scope_of(sender, receiver, inventory, branch, may_merge=self._on_conflict is not None)
        arrivals = Arrivals(receiver, inventory, branch)
        shipment = Shipment(sender, receiver, inventory, scope, arrivals, self._prefixes, tally)
        shipment.send()

        landing = Landing(receiver, self._on_conflict, shipment.recover, tally, dry_run=self._terms.dry_run)
        landing.set_branches({name: inventory.present[tip.id] for name, tip in scope.branches.items()})
        named = branch or DEFAULT_BRANCH
        tip_id = tally.branches.get(named) or receiver.connection.log.state.branches[named].id
        for name, target in scope.tags.items():
            landing.create_tag(name, inventory.present[target.id])
        end_transfers(receiver.connection.log, branch)
        return tally.report(tip_id, [*scope.notes, *self._prefixes.notes()])

    def _related(self, sender: End, receiver: End) -> tuple[End, Inventory]:
        """Find what the receiver lacks of the branches. Refuse an unrelated one, unless it holds nothing yet."""
        inventory = Inventory(sender.history, receiver.history, receiver.state)
        inventory.settle(chosen_branches(sender.state, self._terms.branch).values())
        roots = [original for original in inventory.missing.values() if not original.commit.parents]
        if not roots:
            return receiver, inventory
        if len(roots) > 1 or not _holds_nothing(receiver):
            raise TxstoreError(
                f"{sender.name} and {receiver.name} are unrelated repositories: they have no commit in common. Check "
                "the location. A clone of one snapshot has a history of its own, and cannot push or pull."
            )
        state = Arrivals(receiver, inventory, self._terms.branch).adopt(roots[0])
        return End(receiver.connection, state), inventory


def _holds_nothing(receiver: End) -> bool:
    branches = visible_branches(receiver.state)
    has_other_refs = len(branches) > 1 or bool(receiver.state.tags)
    return not has_other_refs and not receiver.history.commit(branches[DEFAULT_BRANCH]).parents
