"""Which arrays hold the labels of which, going by metadata alone.

*Labels* say what each position along a dimension stands for. Three kinds of array hold them:

- A *coordinate* has one dimension that it is named after. It labels that dimension for the arrays in its group, and in
  groups below that have no such coordinate of their own.
- An *auxiliary* coordinate has one dimension too, and is named in another array's attribute `coordinates`. It counts
  only where the dimension has no coordinate.
- The *index* of a data frame, as AnnData stores one, labels the frame's columns. Those of `obs` and `var` label the
  matrices beside them too.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from txstore._format import keys
from txstore._format.records import Node
from txstore._model.metadata import Metadata, parse_metadata
from txstore._tree.table import SortedMapping

Nodes = SortedMapping[Node]

_ANNDATA_KIND = "encoding-type"
_SPARSE_PARTS = frozenset({"data", "indices", "indptr"})
_FRAMES = {
    "X": ("obs", "var"),
    "layers": ("obs", "var"),
    "obsm": ("obs",),
    "obsp": ("obs",),
    "raw": ("obs",),
    "varm": ("var",),
    "varp": ("var",),
}
"""For each member of an AnnData, the frames whose rows it follows."""


class Axis(NamedTuple):
    """One named dimension of one array."""

    array: str
    name: str
    length: int


class Labelling(NamedTuple):
    """One set of labels. The path is that of their array, or for an index that of its frame."""

    kind: Literal["coordinate", "auxiliary", "index"]
    path: str

    @property
    def group(self) -> str:
        """All that it labels is below this."""
        return self.path.rpartition("/")[0]


class Dimensions:
    """Those of one version of the nodes."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self._parsed: dict[str, Metadata] = {}
        self._lengths: dict[str, dict[int, str]] = {}

    def axes_of(self, path: str) -> list[Axis]:
        if not path:  # an array at the root is in no group
            return []
        return [Axis(path, name, length) for name, length in self._metadata(path).dimensions]

    def home_of(self, axis: Axis) -> str:
        """The path of the coordinate that labels an axis, or with none where it would be in the array's own group."""
        candidates = [keys.join(group, axis.name) for group in keys.ancestors(axis.array)]
        return next(filter(self.is_coordinate, candidates), candidates[0])

    def is_coordinate(self, path: str) -> bool:
        return self._only_dimension(path) == path.rpartition("/")[2]

    def lengths(self, home: str) -> dict[int, str]:
        """Each length that a dimension has, with an array that has it."""
        if home not in self._lengths:
            group, _, name = home.rpartition("/")
            axes = (axis for path in self._paths_below(group) for axis in self.axes_of(path) if axis.name == name)
            self._lengths[home] = {axis.length: axis.array for axis in axes if self.home_of(axis) == home}
        return self._lengths[home]

    def labellings_of(self, path: str) -> list[Labelling]:
        """Those that label an array. No array labels itself."""
        found = [*self._coordinates_of(path), *self._indexes_of(path)]
        return [labelling for labelling in found if self.array_of(labelling) != path]

    def labellings_in(self, path: str) -> list[Labelling]:
        """Those whose labels an array holds, or could hold."""
        if self.is_coordinate(path):
            return [Labelling("coordinate", path)]
        if self._only_dimension(path) and not self.is_coordinate(self.home_of(self.axes_of(path)[0])):
            return [Labelling("auxiliary", path)]
        return [labelling for labelling in self._indexes_of(path) if self.array_of(labelling) == path]

    def labelled_by(self, labelling: Labelling) -> Iterator[str]:
        return (path for path in self._paths_below(labelling.group) if labelling in self.labellings_of(path))

    def array_of(self, labelling: Labelling) -> str:
        """The path of the array that holds the labels."""
        if labelling.kind != "index":
            return labelling.path
        column = keys.join(labelling.path, str(self._metadata(labelling.path).attributes.get("_index")))
        kind = self._anndata_kind(column)
        if kind == "categorical":
            return keys.join(column, "codes")
        return keys.join(column, "values") if kind.startswith("nullable-") else column

    def labels(self, labelling: Labelling) -> Node | None:
        """The node that holds the labels. None if this version has no such labels."""
        path = self.array_of(labelling)
        return self.nodes.get(path) if labelling in self.labellings_in(path) else None

    def _coordinates_of(self, path: str) -> Iterator[Labelling]:
        for axis in self.axes_of(path):
            if self.is_coordinate(home := self.home_of(axis)):
                yield Labelling("coordinate", home)
                continue
            for name in str(self._metadata(path).attributes.get("coordinates", "")).split():
                if self._only_dimension(other := keys.join(path.rpartition("/")[0], name)) == axis.name:
                    yield Labelling("auxiliary", other)

    def _indexes_of(self, path: str) -> Iterator[Labelling]:
        is_element = self._anndata_kind(path) or path.rpartition("/")[2] in _SPARSE_PARTS
        if not is_element or self._metadata(path).kind != "array":
            return
        for group in keys.ancestors(path):
            member = path.removeprefix(keys.folder_prefix(group)).partition("/")[0]
            if self._anndata_kind(group) == "dataframe":
                yield Labelling("index", group)
            elif self._anndata_kind(group) in ("anndata", "raw"):
                frames = (keys.join(group, name) for name in _FRAMES.get(member, ()))
                yield from (Labelling("index", frame) for frame in frames if self._anndata_kind(frame) == "dataframe")

    def _anndata_kind(self, path: str) -> str:
        return str(self._metadata(path).attributes.get(_ANNDATA_KIND, ""))

    def _only_dimension(self, path: str) -> str | None:
        node = self.nodes.get(path)
        axes = self.axes_of(path) if node and node.index and node.index.layout.rank == 1 else []
        return axes[0].name if axes else None

    def _paths_below(self, group: str) -> Iterator[str]:
        return (path for path, _ in self.nodes.items(keys.folder_prefix(group)))

    def _metadata(self, path: str) -> Metadata:
        if path not in self._parsed:
            node = self.nodes.get(path)
            self._parsed[path] = parse_metadata(node.documents if node else {})
        return self._parsed[path]
