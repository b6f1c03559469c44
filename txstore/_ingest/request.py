"""What the writer is asked to do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from txstore._display import listed
from txstore._errors import Message, Option, TxstoreError

Region = Literal["auto"] | Mapping[str, slice | Literal["auto"]]
Existing = Literal["error", "skip", "replace"]
CopyPolicy = Literal["needed", "never", "all"]
Along = str | Sequence[str] | None


def dimensions_in(along: Along) -> tuple[str, ...]:
    """Return the names in the argument `along`."""
    if along is None:
        return ()
    names = tuple(along) if isinstance(along, list | tuple) else (along,)
    if not names or not all(name and isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise TxstoreError(f"along must be the name of a dimension, or a list of different names, not {along!r}.")
    return tuple(map(str, names))


def quoted(dimensions: Iterable[str]) -> str:
    return listed(list(map(repr, dimensions)))


@dataclass(frozen=True)
class Request:
    """The arguments of `to_store` or of an import.

    The modes are those of `to_store`, and "add" for files. That creates the arrays that are missing, and without
    `along` changes no other.
    """

    mode: str
    append_dim: str | None = None
    region: Region | None = None
    allow_duplicates: bool = False
    along: tuple[str, ...] = ()
    existing: Existing = "error"
    allow_gaps: bool = False
    since: int | None = None
    """The moment at which a rolling window begins. Older labels of the first dimension need not be added."""
    copy: CopyPolicy = "needed"
    dry_run: bool = False
    """Whether data that would be copied is only counted."""
    is_import: bool = False
    """Whether a group keeps the attributes that it has, and whatever else is in the way is refused."""
    overwrite: bool = False
    """Whether an import replaces what is in its way instead."""

    def __post_init__(self) -> None:
        if self.copy not in ("needed", "never", "all"):
            raise TxstoreError(f"copy must be 'needed', 'never' or 'all', not {self.copy!r}.")
        if self.existing not in ("error", "skip", "replace"):
            raise TxstoreError(f"existing must be 'error', 'skip' or 'replace', not {self.existing!r}.")
        by_label_only = {
            "existing": ("decides about steps that are stored already", self.existing != "error"),
            "allow_gaps": ("lets some steps go without data", self.allow_gaps),
        }
        for name, (purpose, is_given) in by_label_only.items():
            if is_given and not self.along:
                raise TxstoreError(Message(Option(name), f" {purpose}, so it needs ", Option("along"), " too."))
        others = {
            "append_dim": self.append_dim,
            "region": self.region,
            "allow_duplicates": self.allow_duplicates or None,
        }
        for name, value in others.items():
            if self.along and value is not None:
                raise TxstoreError(
                    Message(Option("along"), " and ", Option(name), " cannot be used together. Choose one.")
                )

    @property
    def is_by_label(self) -> bool:
        return bool(self.along) or self.mode == "add"

    @property
    def creates_all(self) -> bool:
        """Whether every array is written anew, so that nothing needs to fit what is stored."""
        return self.mode in ("w", "w-")
