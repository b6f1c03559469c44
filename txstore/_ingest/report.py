"""What an import found."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from txstore._display import size
from txstore._ingest.step_ranges import StepRange, count_of
from txstore._storage.local import file_path
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore._ingest.applier import Outcome


@dataclass(frozen=True)
class ImportedArray:
    """One array of the input, under its path in the repository. A sharded array counts shards."""

    path: str
    shape: tuple[int, ...]
    chunks_found: int
    chunks_expected: int


@dataclass(frozen=True)
class ImportReport:
    """What an import found in its input, and what it did.

    - `arrays`: the arrays of the input. A chunk that was expected but not found reads as the fill value, which is
      normal in sparse data.
    - `prefixes`: the locations that readers must allow with `allow_virtual`.
    - `notes`: anything else that deserves a look, such as why data was copied.
    - `added`: with `along`, the new steps of each dimension. `labels_known` counts those that were stored already.
    - `bytes_copied`: with `along`, the decoded size of the data that could not go in as it was.
    - `gaps`: with `allow_gaps`, how many steps have no data, in all the group's variables.

    `import_files` also fills these:

    - `files_scanned`, `files_unchanged`: how many files it read, and how many it knew from an earlier import.
    - `dropped`: the steps that fell out of a rolling window.
    - `passed_over`: the files of which some or all was not taken, apart from those before the window.
    - `opening_line`: the line of Python that opens the result, once it is committed.
    """

    arrays: tuple[ImportedArray, ...]
    prefixes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    added: tuple[StepRange, ...] = ()
    labels_known: int = 0
    bytes_copied: int = 0
    files_scanned: int = 0
    files_unchanged: int = 0
    opening_line: str = ""
    gaps: int = 0
    dropped: tuple[StepRange, ...] = ()
    passed_over: tuple[str, ...] = ()

    @property
    def labels_added(self) -> int:
        """How many steps were added, along all dimensions together."""
        return count_of(self.added)

    @property
    def labels_dropped(self) -> int:
        """How many steps fell out of a rolling window."""
        return count_of(self.dropped)

    @property
    def chunks_found(self) -> int:
        """How many chunks the input has, in all its arrays."""
        return sum(array.chunks_found for array in self.arrays)

    @property
    def chunks_expected(self) -> int:
        """How many chunks its arrays would have if none were absent."""
        return sum(array.chunks_expected for array in self.arrays)

    def __str__(self) -> str:
        lines = [f"Arrays: {len(self.arrays):,}; chunks: {self.chunks_found:,} of {self.chunks_expected:,}"]
        lines += [
            f"/{array.path} has {array.chunks_found:,} of {array.chunks_expected:,} chunks; the rest read as fill"
            for array in self.arrays
            if array.chunks_found < array.chunks_expected
        ]
        lines += [*(f"Added {each}" for each in self.added), *(f"Dropped {each}" for each in self.dropped)]
        lines += [f"Readers must allow {prefix}" for prefix in self.prefixes]
        return "\n".join([*lines, *self.notes, *filter(None, [self.opening_line])])


def report_of(
    outcome: Outcome, arrays: Iterable[ImportedArray], prefixes: Iterable[str], notes: Iterable[str]
) -> ImportReport:
    plan = outcome.plan
    copied = outcome.copied
    reasons = [f"{size(copy.bytes)} of '/{path}' is copied, since {copy.reason}." for path, copy in copied.items()]
    return ImportReport(
        tuple(arrays),
        tuple(prefixes),
        (*notes, *plan.notes, *reasons),
        plan.added,
        plan.labels_known,
        sum(copy.bytes for copy in copied.values()),
    )


def opening_line(url: str, branch: str | None, group: str, report: ImportReport) -> str:
    def plain(location: str) -> str:
        return file_path(location) if Url(location).is_local else Url(location).without_secrets

    options = {
        "rev": branch if branch != "main" else None,
        "group": group,
        "allow_virtual": list(map(plain, report.prefixes)),
    }
    is_tree = any("/" in array.path.removeprefix(f"{group}/") for array in report.arrays)
    given = "".join(f", {name}={value!r}" for name, value in options.items() if value)
    return f"xr.open_{'datatree' if is_tree else 'dataset'}({plain(url)!r}, engine='txstore'{given})"
