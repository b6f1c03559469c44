"""Counts what a transfer writes, over all its attempts, and reports it."""

from __future__ import annotations

from dataclasses import dataclass, field

from txstore._display import counted
from txstore._runtime import Progress


@dataclass(frozen=True)
class TransferReport:
    """What `Repository.push` or `Repository.pull` wrote, or in a dry run would write.

    `snapshots` counts the commits that came, and `bytes_copied` the bytes of their chunks. `branches` has the new tip
    of each branch that moved, and `tags` the names of the new tags. `snapshot_id` is the tip of the branch afterwards,
    or that of `main` if all were transferred. A dry run makes no merge commit, so there the tip stays where it is.

    `notes` says what was left out or could not be checked.
    """

    snapshots: int
    bytes_copied: int
    snapshot_id: str
    branches: dict[str, str]
    tags: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass
class Tally:
    progress: Progress
    snapshots: int = 0
    bytes_copied: int = 0
    branches: dict[str, str] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    stand_ins: set[str] = field(default_factory=set)
    recovered_bases: set[str] = field(default_factory=set)
    unseen_copies: set[str] = field(default_factory=set)
    """The new prefixes of `rewrite` below which files could not be looked at."""
    lost_copies: set[str] = field(default_factory=set)
    """The new prefixes of `rewrite` below which some version of a file has no copy."""

    def count_bytes(self, count: int) -> None:
        if count:
            self.bytes_copied += count
            self.progress("Copying chunks", self.bytes_copied, None)

    def count_snapshot(self, remaining: int) -> None:
        self.snapshots += 1
        self.progress("Copying commits", self.snapshots, self.snapshots + remaining)

    def report(self, snapshot_id: str, notes: list[str]) -> TransferReport:
        notes = list(notes)
        if self.stand_ins:
            notes.append(f"The history has {counted(len(self.stand_ins), 'commit')} whose data had already expired.")
        notes += (f"The merge base {each} had expired, and was read again." for each in sorted(self.recovered_bases))
        notes += (
            f"The files below {prefix} were not looked at, as that prefix is not allowed. Readers check that they have "
            "their sizes, and do not change from now on."
            for prefix in sorted(self.unseen_copies)
        )
        notes += (
            f"Some references below {prefix} will not read in older snapshots, as their files have no true copy."
            for prefix in sorted(self.lost_copies)
        )
        return TransferReport(
            self.snapshots, self.bytes_copied, snapshot_id, self.branches, tuple(self.tags), tuple(notes)
        )
