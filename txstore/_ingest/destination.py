"""Putting an input's nodes into a session, without harming what is there."""

from __future__ import annotations

import copy
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from txstore._api.door import (
    delete_folder,
    get_documents,
    relabelled_between,
    scratch_copy,
    session_of,
    set_documents,
    set_key,
)
from txstore._errors import AlreadyExistsError, Message, Option, TxstoreError
from txstore._format.documents import canonical
from txstore._format.keys import DOCUMENT_NAMES, ancestors, folder_prefix, join
from txstore._formats.keyed.nodes import InputNode, InputNodes, empty_group
from txstore._model.metadata import Metadata, parse_metadata
from txstore._model.untrusted import check_key, dump_json

if TYPE_CHECKING:
    from txstore._api.session import Session


class Destination:
    """A group of a session, and what may be done to the nodes that it already has."""

    def __init__(self, store: Any, group: str, *, overwrite: bool) -> None:
        self.session = session_of(store)
        if store.read_only:
            raise TxstoreError("Cannot import into a read-only store. Use a writable session or a transaction.")
        self.group = (group or "").strip("/")
        if self.group:
            check_key(self.group)
        self.overwrite = overwrite
        self.notes: list[str] = []
        """For the report."""

    def in_session(self, session: Session) -> Destination:
        """The same group of another session, with the same notes."""
        other = copy.copy(self)
        other.session = session
        return other

    def path(self, input_path: str) -> str:
        return join(self.group, input_path)

    def documents(self, path: str) -> dict[str, bytes]:
        return get_documents(self.session, path)

    def existing(self, path: str) -> Metadata:
        return parse_metadata(self.documents(path))

    def create(self, nodes: InputNodes) -> None:
        """Write the nodes' documents, and those of any parents that neither side has."""
        known: set[str] = set()
        incoming = {self.path(path) for path in nodes}
        for node in sorted(nodes.values(), key=lambda node: node.path):
            path = self.path(node.path)
            for parent in reversed([parent for parent in ancestors(path) if parent not in known]):
                self._ensure_group(parent, node.stored.zarr_format)
                known.add(parent)
            self._create(path, node, incoming)
            known.add(path)

    def before_overwriting(self) -> Session | None:
        """A copy for `require_labels_kept`, if one is needed."""
        return scratch_copy(self.session) if self.overwrite else None

    def require_labels_kept(self, before: Session | None, replaced: Collection[str]) -> None:
        """Overwriting a coordinate must not change the labels of the arrays that stay."""
        if before is None:
            return
        arrays = [node.path for node in self.session.nodes(self.group) if node.kind == "array"]
        for path in relabelled_between(before, self.session, [path for path in arrays if path not in replaced]):
            raise TxstoreError(
                f"The import replaces the labels of {path!r} but not that array, and they differ or cannot be read to "
                "compare. Import that array too, delete it first, or import into another group."
            )

    def refuse_unless_overwriting(self, what: str) -> None:
        if not self.overwrite:
            raise AlreadyExistsError(
                Message(f"{what}. Import into another group, or pass ", Option("overwrite", True), " to replace it.")
            )

    def _ensure_group(self, path: str, zarr_format: int | None) -> None:
        old = self.existing(path)
        kind = old.kind
        if kind == "group" and old.zarr_format != zarr_format:
            self.notes.append(
                f"'/{path}' is a Zarr v{old.zarr_format} group, so zarr and xarray will not list the v{zarr_format} "
                "data below it. Open that by its path."
            )
        if kind == "array":
            self.refuse_unless_overwriting(f"The import needs a group at '/{path}', but there is an array")
            delete_folder(self.session, path)
        if kind != "group":
            set_documents(self.session, path, empty_group(zarr_format))

    def _create(self, path: str, node: InputNode, incoming: set[str]) -> None:
        old, new = self.existing(path), node.stored
        if old.kind == new.kind == "group" and old.zarr_format == new.zarr_format:
            self._update_group(path, old, node)
            return
        if old.kind == new.kind == "group":
            for info in self.session.nodes(path):
                if info.kind == "array" and info.path not in incoming:
                    raise AlreadyExistsError(
                        f"The import is v{new.zarr_format}, but '/{path}' is a Zarr v{old.zarr_format} group with "
                        f"other arrays, such as {info.path!r}. Import into a group of its own."
                    )
        if old.dimensions and not self.overwrite:  # it may be a whole series, which overwriting would drop
            raise AlreadyExistsError(
                Message(
                    f"There is already a Zarr v{old.zarr_format} array at '/{path}'. To add to it, name "
                    "a dimension with ",
                    Option("along"),
                    ". Otherwise import into another group.",
                )
            )
        if old.kind is not None and not self._is_empty_group(path, old):
            self.refuse_unless_overwriting(f"There is already a Zarr v{old.zarr_format} {old.kind} at '/{path}'")
        elif old.kind is None and new.kind == "array" and next(self.session.list_keys(folder_prefix(path)), None):
            self.refuse_unless_overwriting(f"There are already keys below '/{path}'")
        if old.kind is not None or new.kind == "array":
            delete_folder(self.session, path)
        set_documents(self.session, path, node.documents)

    def _is_empty_group(self, path: str, old: Metadata) -> bool:
        own = {join(path, name) for name in DOCUMENT_NAMES}
        keys = self.session.list_keys(folder_prefix(path), chunks=False)
        return old.kind == "group" and not old.attributes and all(key in own for key in keys)

    def _update_group(self, path: str, old: Metadata, node: InputNode) -> None:
        """Two imports may share a group, as long as neither changes an attribute that the other set."""
        attributes = node.stored.attributes
        if self.overwrite and attributes:
            set_documents(self.session, path, node.documents)
            return
        for name in attributes.keys() & old.attributes.keys():
            if canonical(attributes[name]) != canonical(old.attributes[name]):
                self.refuse_unless_overwriting(
                    f"The group '/{path}' already has another value for the attribute {name!r}"
                )
        if attributes.keys() - old.attributes.keys():
            merged = old.attributes | attributes
            name, document = (
                (".zattrs", merged) if old.zarr_format == 2 else ("zarr.json", old.document | {"attributes": merged})
            )
            set_key(self.session, join(path, name), dump_json(document))
