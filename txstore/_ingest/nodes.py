"""Plans the groups that a write needs, and deals with the nodes that are in its way.

`to_store` updates a group's attributes. An import harms nothing that is there: two may share a group as long as neither
changes an attribute that the other set, and a series keeps the attributes of its first file.
"""

from __future__ import annotations

from txstore._errors import AlreadyExistsError, Message, Option, TxstoreError
from txstore._format.documents import canonical
from txstore._format.keys import DOCUMENT_NAMES, ancestors, folder_prefix, is_within, join
from txstore._ingest.intent import Planning, first_of
from txstore._model import cf
from txstore._model.metadata import Metadata


def plan_nodes(planning: Planning) -> None:
    if planning.plan.updates_groups:
        _NodeRules(planning).plan()


def in_the_way(what: str) -> AlreadyExistsError:
    """Return the error for something that an import replaces only if it is told to."""
    return AlreadyExistsError(
        Message(f"{what}. Import into another group, or pass ", Option("overwrite", True), " to replace it.")
    )


class _NodeRules:
    def __init__(self, planning: Planning) -> None:
        self._planning, self._plan, self._request = planning, planning.plan, planning.request
        self._session = planning.stored.session
        self._created = {path: each.new.metadata for path, each in self._plan.targets.items() if each.is_created}
        self._done: set[str] = set()
        self._new_coordinates: dict[str, set[str]] = {}
        for variable in (first_of(planning.variables[path]) for path in self._created):
            if variable.role == "coordinate":
                self._new_coordinates.setdefault(variable.info.group, set()).add(variable.info.name)

    def plan(self) -> None:
        groups: dict[str, Metadata] = {}
        for part in reversed(self._planning.parts):
            groups |= part.groups
        if self._request.is_import and not self._request.creates_all:
            groups = {path: group for path, group in groups.items() if self._takes_first_attributes(path)}
        for path, node in sorted((groups | self._created).items()):
            if node is None:  # it has no encoding, and that has been noted as a problem
                continue
            for parent in reversed([parent for parent in ancestors(path) if parent not in self._done]):
                self._ensure_group(parent, node.zarr_format or 3)
            (self._plan_group if node.kind == "group" else self._make_room)(path, node)
            self._done.add(path)

    def _stored(self, path: str) -> Metadata:
        return Metadata() if self._is_cleared(path) else self._planning.stored.node(path)

    def _is_cleared(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self._plan.cleared)

    def _takes_first_attributes(self, path: str) -> bool:
        stored = self._stored(path)
        return stored.kind != "group" or (bool(self._created) and not stored.attributes)

    def _ensure_group(self, path: str, zarr_format: int) -> None:
        self._done.add(path)
        old = self._stored(path)
        if old.kind == "group" and old.zarr_format != zarr_format:
            self._plan.notes.append(
                f"'/{path}' is a Zarr v{old.zarr_format} group, so zarr and xarray will not list the v{zarr_format} "
                "data below it. Open that by its path."
            )
        if old.kind == "array":
            self._refuse_unless_overwriting(f"The import needs a group at '/{path}', but there is an array")
            self._plan.cleared.append(path)
        if old.kind != "group":
            self._plan.groups[path] = Metadata.of_group(zarr_format, {}).to_documents()

    def _plan_group(self, path: str, new: Metadata) -> None:
        old = self._stored(path)
        if not self._request.is_import:
            new = new.with_attributes(new.attributes | self._coordinates_attribute(path, old, new))
        if old.kind == "group" and (old.zarr_format == new.zarr_format or not self._request.is_import):
            self._update_group(path, old, new)
            return
        if old.kind == "group":
            for other in self._session.nodes(path):
                if other.kind == "array" and other.path not in self._created:
                    raise AlreadyExistsError(
                        f"The import is v{new.zarr_format}, but '/{path}' is a Zarr v{old.zarr_format} group with "
                        f"other arrays, such as {other.path!r}. Import into a group of its own."
                    )
        self._make_room(path, new)
        if old.kind is not None:
            self._plan.cleared.append(path)
        self._plan.groups[path] = new.to_documents()

    def _update_group(self, path: str, old: Metadata, new: Metadata) -> None:
        if self._request.overwrite and new.attributes:
            self._plan.groups[path] = new.to_documents()
            return
        for name in new.attributes.keys() & old.attributes.keys() if self._request.is_import else ():
            if canonical(new.attributes[name]) != canonical(old.attributes[name]):
                raise in_the_way(f"The group '/{path}' already has another value for the attribute {name!r}")
        if canonical(merged := old.attributes | new.attributes) != canonical(old.attributes):
            documents = old.with_attributes(merged).to_documents()
            self._plan.groups[path] = {name: data for name, data in documents.items() if name != ".zgroup"}

    def _coordinates_attribute(self, path: str, old: Metadata, new: Metadata) -> dict[str, str]:
        """Name the coordinates that no variable's own attributes name. Those that are stored cannot name later ones."""
        names = {*cf.names_in(old.attributes, "coordinates"), *cf.names_in(new.attributes, "coordinates")}
        added = self._new_coordinates.get(path, set())
        if added - names and self._planning.stored.arrays_in(path):
            names |= added
        return {"coordinates": " ".join(sorted(names))} if names else {}

    def _make_room(self, path: str, new: Metadata) -> None:
        """Refuse a new node unless whatever is at its path may be replaced."""
        old = self._stored(path)
        if old.kind == "group" and new.kind == "array" and not self._request.creates_all:
            raise TxstoreError(f"Cannot write the variable {path!r}: a group has that name. Rename it.")
        if not self._request.is_import or self._is_cleared(path):
            return
        if old.dimensions and not self._request.overwrite:  # it may be a whole series, which overwriting would drop
            raise AlreadyExistsError(
                Message(
                    f"There is already a Zarr v{old.zarr_format} array at '/{path}'. To add to it, name a dimension "
                    "with ",
                    Option("along"),
                    ". Otherwise import into another group.",
                )
            )
        if old.kind is not None and not self._is_empty_group(path, old):
            self._refuse_unless_overwriting(f"There is already a Zarr v{old.zarr_format} {old.kind} at '/{path}'")
        elif old.kind is None and new.kind == "array" and next(self._session.list_keys(folder_prefix(path)), None):
            self._refuse_unless_overwriting(f"There are already keys below '/{path}'")

    def _is_empty_group(self, path: str, old: Metadata) -> bool:
        own = {join(path, name) for name in DOCUMENT_NAMES}
        keys = self._session.list_keys(folder_prefix(path), chunks=False)
        return old.kind == "group" and not old.attributes and all(key in own for key in keys)

    def _refuse_unless_overwriting(self, what: str) -> None:
        if not self._request.overwrite:
            raise in_the_way(what)
