"""What the writer is asked to do."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from txstore._errors import Message, Option, TxstoreError

Region = Literal["auto"] | Mapping[str, slice | Literal["auto"]]
Existing = Literal["error", "skip", "replace"]
CopyPolicy = Literal["needed", "never", "all"]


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
    along: str | None = None
    existing: Existing = "error"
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
        if self.along is None and self.existing != "error":
            raise TxstoreError(
                Message(
                    Option("existing"),
                    " decides about labels that are stored already, so it needs ",
                    Option("along"),
                    " too.",
                )
            )
        if self.along is not None and not isinstance(self.along, str):
            raise TxstoreError(f"along must be the name of one dimension, not {self.along!r}.")
        others = {
            "append_dim": self.append_dim,
            "region": self.region,
            "allow_duplicates": self.allow_duplicates or None,
        }
        for name, value in others.items():
            if self.along is not None and value is not None:
                raise TxstoreError(
                    Message(Option("along"), " and ", Option(name), " cannot be used together. Choose one.")
                )

    @property
    def is_by_label(self) -> bool:
        return self.along is not None or self.mode == "add"

    @property
    def creates_all(self) -> bool:
        """Whether every array is written anew, so that nothing needs to fit what is stored."""
        return self.mode in ("w", "w-")
