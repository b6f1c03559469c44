"""What an import found."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class ImportedArray:
    """One array of the input, under its path in the repository. A sharded array counts shards."""

    path: str
    shape: tuple[int, ...]
    chunks_found: int
    chunks_expected: int


@dataclass(frozen=True)
class ImportReport:
    """What an import found in its source.

    A chunk that was expected but not found reads as the fill value. That is normal in sparse data, and it is also the
    only sign of an incomplete copy. `prefixes` are the locations that readers must allow with `allow_virtual`.
    `notes` tell of anything else that deserves a look.
    """

    arrays: tuple[ImportedArray, ...]
    prefixes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def chunks_found(self) -> int:
        return sum(array.chunks_found for array in self.arrays)

    @property
    def chunks_expected(self) -> int:
        return sum(array.chunks_expected for array in self.arrays)

    def __str__(self) -> str:
        lines = [f"Arrays: {len(self.arrays):,}; chunks: {self.chunks_found:,} of {self.chunks_expected:,}"]
        lines += [
            f"/{array.path} has {array.chunks_found:,} of {array.chunks_expected:,} chunks; the rest read as fill"
            for array in self.arrays
            if array.chunks_found < array.chunks_expected
        ]
        lines += [f"Readers must allow {prefix}" for prefix in self.prefixes]
        return "\n".join([*lines, *self.notes])
