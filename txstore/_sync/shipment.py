"""Brings the missing commits to the receiver: chooses the models of each, has it rebuilt, and appends it.

Commits go in *waves*. All of a wave's trees are built while their chunks upload, and then its entries are appended one
after another. So a history of many small commits does not wait for the storage at each.
"""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from txstore._commit.merger import Recovered
from txstore._format import envelope
from txstore._format.entries import Ref
from txstore._format.envelope import Kind
from txstore._format.records import Roots, Snapshot
from txstore._log import graph
from txstore._log.bootstrap import DEFAULT_BRANCH, empty_snapshot
from txstore._log.holdings import Holdings
from txstore._objects.writer import ObjectWriter
from txstore._sync.arrivals import Arrivals, Stored
from txstore._sync.file_versions import FileVersions
from txstore._sync.inventory import Inventory, Original
from txstore._sync.packer import Packer
from txstore._sync.prefixes import Prefixes
from txstore._sync.rebuilder import Model, Rebuilder, Tools
from txstore._sync.scope import End, Scope
from txstore._sync.source_rewriter import SourceRewriter
from txstore._sync.tally import Tally
from txstore._tree.tree import StoredTree

_COMMITS_IN_A_WAVE = 128
_MOST_DONORS_TRIED = 64


class Shipment:
    """The commits of one attempt at a transfer."""

    def __init__(
        self,
        sender: End,
        receiver: End,
        inventory: Inventory,
        scope: Scope,
        arrivals: Arrivals,
        prefixes: Prefixes,
        tally: Tally,
    ) -> None:
        self._sender, self._receiver, self._inventory = sender, receiver, inventory
        self._scope, self._arrivals, self._tally = scope, arrivals, tally
        storage, birth = receiver.connection.storage, arrivals.incoming.birth
        packer = Packer(sender.connection.values, storage, birth, tally, is_resumed=arrivals.is_resumed)
        self._originals = inventory.to_send(scope.tips)
        versions = FileVersions(sender, list(scope.branches.values()), [each.ref for each in self._originals])
        rewriter = SourceRewriter(sender.connection, len(receiver.state.relocations), prefixes, versions, tally)
        self._tools = Tools(sender.connection, receiver.connection, packer, rewriter, tally)
        self._wave: dict[str, Roots] = {}
        """The trees that are built, and whose commits have not been appended."""
        self._before_stand_ins: dict[str, Ref] = {}
        """For each stand-in, the sender's nearest first-parent ancestor that is not one."""
        self._recovered: dict[Ref, Recovered] = {}

    def send(self) -> None:
        originals = self._originals
        if originals:
            self._arrivals.begin(originals)
        for start in range(0, len(originals), _COMMITS_IN_A_WAVE):
            wave = self._store(originals[start : start + _COMMITS_IN_A_WAVE])
            for done, stored in enumerate(wave, start=start + 1):
                self._arrivals.append(stored)
                self._tally.count_snapshot(remaining=len(originals) - done)
            self._wave = {}

    def recover(self, expired: Ref) -> Recovered | None:
        """Store again the tree of a merge base that has expired on the receiver, unless it has on the sender too."""
        if expired not in self._recovered:
            ancestors = map(Original.of, graph.ancestry(self._sender.history, self._scope.tips))
            original = next((each for each in ancestors if each.ref.id == expired.id), None)
            if original is None or not self._sender.is_live(original.ref):
                return None
            writer, tips = self._new_writer(), self._tips_of_receiver()
            # The sender's own tips have arrived, and can be compared with the base on its side.
            shared = self._shared(self._scope.branches.values())
            models = [*shared.values(), *map(self._only_received, tips)]
            with self._uploading(writer):
                roots = Rebuilder(self._tools, writer, original, models).roots()
            borrowed = self._refs_of(list(shared), tips)
            self._recovered[expired] = Recovered(self._tree(roots), borrowed, writer.oldest_birth)
            self._tally.recovered_bases.add(expired.id)
        return self._recovered[expired]

    def _store(self, originals: Sequence[Original]) -> list[Stored]:
        """Make the snapshots of one wave durable."""
        writer = self._new_writer()
        with self._uploading(writer):
            built = [self._build(original, writer) for original in originals]
        births = self._receiver.connection.storage.map(self._arrivals.store, [snapshot for snapshot, _ in built])
        return [stored._replace(birth=birth) for (_, stored), birth in zip(built, births, strict=True)]

    def _build(self, original: Original, writer: ObjectWriter) -> tuple[Snapshot, Stored]:
        original = self._with_what_it_took_in(original)
        snapshot_id, parents = original.ref.id, original.commit.parents
        nearest = [self._before_stand_ins.get(parent.id, parent) for parent in parents]
        if not self._sender.is_live(original.ref):
            self._before_stand_ins[snapshot_id] = nearest[0]
            self._tally.stand_ins.add(snapshot_id)
            return empty_snapshot(snapshot_id), Stored(original, 0, tuple, None)

        shared = self._shared([*nearest, *self._donors_of(original)])
        others = [] if nearest[0].id in shared else self._tips_of_receiver()
        rebuilder = Rebuilder(self._tools, writer, original, [*shared.values(), *map(self._only_received, others)])
        self._wave[snapshot_id] = roots = rebuilder.roots()
        write_set = writer.link(envelope.encode(Kind.WRITE_SET, rebuilder.write_set()))
        borrowed = partial(self._refs_of, list(shared), others)
        return Snapshot(snapshot_id, roots, write_set), Stored(original, 0, borrowed, writer.oldest_birth)

    def _with_what_it_took_in(self, original: Original) -> Original:
        """Add to a commit what only the sender's log says of it, so that a merge on the receiver knows that too."""
        if not original.commit.takes_in_others:
            return original
        taken_in = self._holdings.taken_in_by(original.commit, known=self._inventory.present)
        return original._replace(commit=replace(original.commit, taken_in=taken_in))

    @cached_property
    def _holdings(self) -> Holdings:
        return Holdings(self._sender.history, self._sender.state)

    def _donors_of(self, original: Original) -> Iterator[Ref]:
        """Yield the snapshots that a commit borrowed from. For one that is not sent, yield those that it borrowed from.

        That leads from an amend to what the commit before it had, and from a squash to the part of its branch that was
        pushed.
        """
        waiting, seen = deque(original.commit.borrowed), set(original.commit.borrowed)
        while waiting:
            ref = waiting.popleft()
            if ref.id in self._wave or self._inventory.find(ref):
                yield ref
            elif len(seen) < _MOST_DONORS_TRIED:
                earlier = [each for each in self._sender.history.commit(ref).borrowed if each not in seen]
                waiting += earlier
                seen.update(earlier)

    def _shared(self, refs: Iterable[Ref]) -> dict[str, Model]:
        """Return as models, by id, those of some snapshots of the sender's that the receiver can read."""
        models = {}
        for ref in refs:
            if ref.id not in models and (received := self._received_tree(ref)):
                sent = self._sender.connection.tree(ref) if self._sender.is_live(ref) else None
                models[ref.id] = Model(received, sent, ref.position)
        return models

    def _received_tree(self, ref: Ref) -> StoredTree | None:
        if ref.id in self._wave:
            return self._tree(self._wave[ref.id])
        if ref.id in self._before_stand_ins or self._inventory.find(ref) is None:
            return None
        holder = self._holder_of(ref.id)
        return self._receiver.connection.tree(holder) if self._receiver.is_live(holder) else None

    def _holder_of(self, snapshot_id: str) -> Ref:
        """Return the receiver's snapshot to build on for a commit: the commit itself, unless it has been repacked."""
        return self._scope.twins.get(snapshot_id) or self._inventory.present[snapshot_id]

    def _refs_of(self, shared: Sequence[str], others: Sequence[Ref]) -> list[Ref]:
        return list(dict.fromkeys([*map(self._holder_of, shared), *others]))

    def _tips_of_receiver(self) -> list[Ref]:
        """Return the snapshots that are most likely to hold the chunks of a commit whose parent cannot be read."""
        branches = self._receiver.state.branches
        return list(dict.fromkeys(branches.get(name, branches[DEFAULT_BRANCH]) for name in self._scope.branches))

    def _only_received(self, ref: Ref) -> Model:
        return Model(self._receiver.connection.tree(ref), None, self._sender.state.position)

    def _tree(self, roots: Roots) -> StoredTree:
        return StoredTree(self._receiver.connection.reader, roots)

    def _new_writer(self) -> ObjectWriter:
        writer = self._receiver.connection.new_writer()
        writer.adopt(self._arrivals.incoming.birth)
        return writer

    @contextlib.contextmanager
    def _uploading(self, writer: ObjectWriter) -> Iterator[None]:
        """Wrap a block that builds trees, and make them durable at its end."""
        try:
            yield
            writer.start_uploads("manifests")
            self._tools.packer.flush()
        except Exception:
            self._tools.packer.let_finish()  # so that the next attempt finds those packs, and the report counts them
            raise
        writer.flush()
