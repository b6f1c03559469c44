"""The options of an import of files, and the labels that they give each file."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

from txstore._errors import Message, Option, TxstoreError, Wording
from txstore._formats.files.label_patterns import VARIABLE, LabelPattern
from txstore._ingest.request import Along, CopyPolicy, Existing, Request, dimensions_in
from txstore._model.moments import age_of
from txstore._storage.input_files import shown
from txstore._storage.urls import Url


@dataclass
class FileOptions:
    along: Along = None
    existing: Existing = "error"
    allow_gaps: bool = False
    keep: Any = None
    group: str = ""
    variables: Any = None
    labels: Any = None
    label_pattern: str | None = None
    copy: CopyPolicy = "needed"
    storage_options: Mapping[str, Any] | None = None
    overwrite: bool = False
    dry_run: bool = False
    request: Request = field(init=False)
    age: int | None = field(init=False)
    """That of the rolling window, in microseconds."""

    def __post_init__(self) -> None:
        along = dimensions_in(self.along)
        self.request = Request(
            "add",
            along=along,
            existing=self.existing,
            allow_gaps=self.allow_gaps,
            copy=self.copy,
            dry_run=self.dry_run,
            is_import=True,
            overwrite=self.overwrite,
        )
        if self.variables is not None:
            self.variables = sorted(map(str, [self.variables] if isinstance(self.variables, str) else self.variables))
        self.age = age_of(self.keep)
        if self.keep is not None and (self.age is None or self.age < 0):
            raise TxstoreError(Message(Option("keep"), f" must be an age such as '36h' or '30d', not {self.keep!r}."))
        if self.labels is not None and self.label_pattern is not None:
            raise TxstoreError("labels and label_pattern cannot be used together. Choose one.")
        names_only = self.label_pattern is not None and f"{{{VARIABLE}" in self.label_pattern
        needs = {
            Message(Wording("labels place", "--label-pattern places"), " the files on a dimension"): (
                self.labels is not None or (self.label_pattern is not None and not names_only)
            ),
            Message(Option("keep"), " holds a window on a dimension"): self.keep is not None,
        }
        for purpose, is_given in needs.items():
            if is_given and not along:
                raise TxstoreError(Message(purpose, ", so name that with ", Option("along"), "."))
        if self.overwrite and along:
            raise TxstoreError(
                Message(
                    Option("along"),
                    " and ",
                    Option("overwrite"),
                    " cannot be used together. To correct data, pass ",
                    Option("existing", "replace"),
                    ".",
                )
            )
        self._pattern = None if self.label_pattern is None else LabelPattern(self.label_pattern, along)

    def labels_for(self, url: str) -> dict[str, Any]:
        """Return a file's labels by dimension, with any name for its variable. Raises ValueError if it has none.

        It returns nothing if the caller has given a list, which is for `listed_labels`.
        """
        if self._pattern is not None:
            fields = self._pattern.read(shown(url))
            return {name: fields[name] for name in (*self.request.along, VARIABLE) if name in fields}
        return (
            self._by_dimension(self.labels(posixpath.basename(Url(url).without_query))) if callable(self.labels) else {}
        )

    def listed_labels(self, urls: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Return the labels that the caller has listed, one for each file, by URL."""
        given = self.labels
        if given is None or callable(given):
            return {}
        labels = [given] if isinstance(given, str | Mapping) or not isinstance(given, Iterable) else list(given)
        if len(labels) != len(urls):
            raise TxstoreError(
                f"The argument labels has {len(labels):,} values for {len(urls):,} files. Give one for each file."
            )
        return dict(zip(urls, map(self._by_dimension, labels), strict=True))

    def _by_dimension(self, label: Any) -> dict[str, Any]:
        along = self.request.along
        labels = label if isinstance(label, Mapping) else {along[0]: label}
        if unknown := sorted(labels.keys() - set(along)):
            raise TxstoreError(f"The argument labels has values for {unknown}, and along names only {list(along)}.")
        return {name: _plain_label(labels[name]) for name in along if name in labels}


def _plain_label(label: Any) -> Any:
    if hasattr(label, "to_numpy"):  # pandas' times, with their nanoseconds
        return label.to_numpy()
    return datetime(label.year, label.month, label.day) if type(label) is date else label
