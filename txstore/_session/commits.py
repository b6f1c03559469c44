"""The part of a writer that commits.

The writer enters the state Unknown before each entry is sent. So however a commit is cut short, the next call finds out
whether it landed, and it never lands twice.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from txstore._commit.checks.guard import Guard
from txstore._commit.commit import Description, once_per_tip
from txstore._commit.pending import PendingCommit
from txstore._commit.resolution import OnConflict, check_choice
from txstore._draft.resaves import keep_known_files
from txstore._errors import TxstoreError
from txstore._format.entries import Ref
from txstore._log.log import Attempt
from txstore._runtime import finish
from txstore._session.rollbacks import UndoingWriter
from txstore._session.stale import find_hazards, with_relabelled
from txstore._session.states import Open, Unknown


class CommittingWriter(UndoingWriter):
    def commit(self, description: Description, *, allow_empty: bool, on_conflict: OnConflict) -> Ref:
        """Commit the changes, and return the new snapshot."""
        landed = self.land(description, allow_empty=allow_empty, on_conflict=on_conflict)
        self._unreported = None  # last of all: if we are interrupted before this, the caller will ask again
        return landed

    def land(
        self,
        description: Description,
        *,
        allow_empty: bool,
        on_conflict: OnConflict,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> Ref:
        """Commit for a caller who may stop waiting. Until `note_reported`, committing again gives the same snapshot."""
        check_choice(on_conflict)
        with self._block_lock, self.lock:
            if is_cancelled():  # the caller may have gone on to write or commit while we waited for the locks
                raise TxstoreError("The commit was cancelled before it began.")
            self._fence.require_not_shut()
            self._require_outside_block("commit")
            if self._has_lost_writes:
                raise TxstoreError(
                    "Cannot commit: another thread wrote to this session while to_store, trim or an import was "
                    "failing, and its writes were undone too. Call discard_changes, and do the work again."
                )
            state = self.gathered()
            is_repeat = self._unreported and self._unreported[1] == description.operation
            if state.draft.has_changes or not is_repeat:
                if not (state.draft.has_changes or allow_empty):
                    raise TxstoreError("There is nothing to commit. To commit all the same, pass allow_empty=True.")
                self._send(state, description, on_conflict)
            return self.base

    def note_reported(self, landed: Ref) -> None:
        """Record that the caller of `land` has its answer. This takes no lock, so an event loop may call it."""
        if (unreported := self._unreported) and unreported[0] == landed:
            self._unreported = None

    def _send(self, state: Open, description: Description, on_conflict: OnConflict) -> None:
        """Append the commit to the log, rebasing it for as long as others get there first."""
        if self.branch is None:
            raise TxstoreError("A fork cannot commit. Merge it into the session that it came from.")
        self._unreported = None
        keep_known_files(state.draft)
        state.draft.writer.start_uploads("chunks")
        pending = PendingCommit(
            self.connection,
            state.draft,
            state.base,
            self.branch,
            description,
            on_conflict=on_conflict,
            reads=self.reads,
        )

        def sending(attempt: Attempt | None) -> None:
            nonlocal state
            if attempt is None:
                self._state = state
                return
            if pending.tip != state.base:  # the contents are about to gain what others have written
                state = self._changing(state)
            hazards = with_relabelled(find_hazards(pending.redescribed()), pending.relabelled(self.generations.opened))
            self._state = Unknown(state.base, state.draft, state.closed_stage, attempt, pending.tree, hazards)

        guard = Guard(self.connection, self.named_files)
        self.connection.log.append(once_per_tip(pending.find_tip, pending.propose_on), sending, guard=guard)
        assert isinstance(self._state, Unknown)
        finish(partial(self._landed, self._state))
