"""A store seen as groups, arrays, dimensions and labels.

*Labels* say what each position along a dimension stands for. Three kinds of array hold them:

- A *coordinate* has one dimension that it is named after. It labels that dimension for the arrays in its group, and in
  groups below that have no such coordinate of their own.
- An *auxiliary* coordinate has one dimension too, and is named in another array's attribute `coordinates`. It counts
  only where the dimension has no coordinate.
- The *index* of an AnnData frame labels what `_model/anndata.py` says.

Every commit asks which array labels which. So that is told from metadata, without listing a group or importing zarr.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from txstore._errors import NotFoundError
from txstore._format.documents import Documents
from txstore._format.keys import Layout, ancestors, join
from txstore._model import anndata, cf
from txstore._model.array_info import ArrayInfo, describe_arrays
from txstore._model.metadata import Metadata, parse_metadata

if TYPE_CHECKING:
    from txstore._arrays.source import ChunkSource
    from txstore._dataset.array import Array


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
        """The group that all which it labels is below."""
        return self.path.rpartition("/")[0]


class Dataset(ABC):
    """It reads each node's metadata once, when it is first asked. Make a new one after changing any."""

    def __init__(self) -> None:
        self._parsed: dict[str, Metadata] = {}
        self._members: dict[str, list[str]] = {}
        self._arrays: dict[str, dict[str, ArrayInfo]] = {}
        self._lengths: dict[str, dict[int, str]] = {}

    # What a tree or a session supplies

    @abstractmethod
    def _documents(self, path: str) -> Documents: ...

    @abstractmethod
    def _list(self, group: str) -> Iterable[str]:
        """Return the paths directly in a group."""

    @abstractmethod
    def chunks(self, path: str, layout: Layout) -> ChunkSource: ...

    @abstractmethod
    def zarr_store(self) -> Any:
        """Return a store through which zarr can read the arrays that cannot be read by plan."""

    # Nodes

    def node(self, path: str) -> Metadata:
        """Return the metadata at a path. It has no kind if there is no node."""
        if path not in self._parsed:
            self._parsed[path] = parse_metadata(self._documents(path))
        return self._parsed[path]

    def groups_in(self, group: str) -> list[str]:
        return [path for path in self._members_of(group) if self.node(path).kind == "group"]

    def arrays_in(self, group: str) -> dict[str, ArrayInfo]:
        """Describe a group's own arrays, by path. An array that is asked for as a group is its own one member."""
        if group not in self._arrays:
            members = {path: self.node(path) for path in self._members_of(group)}
            self._arrays[group] = describe_arrays({path: n for path, n in members.items() if n.kind == "array"})
        return self._arrays[group]

    def member(self, path: str) -> ArrayInfo | None:
        """Describe the array at a path as `arrays_in` does, which lists its group. Return None if there is none."""
        return self.arrays_in(path.rpartition("/")[0]).get(path)

    def dimensions_at(self, path: str) -> tuple[str | None, ...] | None:
        """Return the dimensions of the array at a path, or None if there is none."""
        return array.dimensions if (array := self.member(path)) else None

    def array(self, path: str) -> Array:
        """Open the array at a path. Its group is listed only if it has the shape of bounds, which may inherit units."""
        node = self.node(path)
        if node.kind != "array":
            raise NotFoundError(f"There is no array at /{path}.")
        may_be_bounds = 2 in (node.shape or ()) and not self.is_coordinate(path)
        return self.open((may_be_bounds and self.member(path)) or ArrayInfo.of(path, node))

    def open(self, info: ArrayInfo, *, keep_empty: bool = False) -> Array:
        """Open an array that has been described already."""
        from txstore._dataset.array import Array  # it needs zarr, which is slow to import

        return Array(self, info, keep_empty)

    def paths_below(self, group: str) -> Iterator[str]:
        """Yield the path of every node below a group."""
        groups = [group]
        for each in groups:
            yield from (path for path in self._members_of(each) if self.node(path).kind)
            groups += self.groups_in(each)

    def _members_of(self, group: str) -> list[str]:
        if group not in self._members:
            self._members[group] = [group] if self.node(group).kind == "array" else list(self._list(group))
        return self._members[group]

    # Dimensions and coordinates

    def axes_of(self, path: str) -> list[Axis]:
        if not path:  # an array at the root is in no group
            return []
        return [Axis(path, name, length) for name, length in self.node(path).dimensions]

    def is_coordinate(self, path: str) -> bool:
        return cf.is_coordinate(path, self.node(path).dimension_names)

    def coordinate_of(self, path: str, dimension: str) -> str | None:
        """Return the path of the coordinate that labels a dimension for an array at a path, or None if none does."""
        return cf.nearest(dimension, path, self.is_coordinate)

    def auxiliaries_of(self, path: str) -> list[str]:
        """Return the paths of the arrays that an array names as its `coordinates`, and whose dimensions it all has."""
        own = set(self.node(path).dimensions)

        def fits(other: str) -> bool:
            node = self.node(other)
            return node.kind == "array" and len(node.dimensions) == len(node.shape or ()) and own >= {*node.dimensions}

        names = cf.names_in(self.node(path).attributes, "coordinates") if path else []
        found = dict.fromkeys(cf.nearest(name, path, fits) for name in names)
        return [other for other in found if other and other != path and not self.is_coordinate(other)]

    def home_of(self, axis: Axis) -> str:
        """Return the path of an axis's coordinate or, with none, where it would be in the array's own group."""
        return self.coordinate_of(axis.array, axis.name) or join(axis.array.rpartition("/")[0], axis.name)

    def lengths(self, home: str) -> dict[int, str]:
        """Return each length that a dimension has, with an array that has it."""
        if home not in self._lengths:
            group, _, name = home.rpartition("/")
            axes = (axis for path in self.paths_below(group) for axis in self.axes_of(path) if axis.name == name)
            self._lengths[home] = {axis.length: axis.array for axis in axes if self.home_of(axis) == home}
        return self._lengths[home]

    def series(self, group: str, dimension: str) -> list[ArrayInfo]:
        """Return the arrays that must grow and shrink together along a group's dimension.

        They are its own arrays with that dimension and, if it has the coordinate, those below that inherit it.
        """
        arrays = [array for array in self.arrays_in(group).values() if dimension in array.dimensions]
        coordinate = join(group, dimension)
        groups = self.groups_in(group) if self.is_coordinate(coordinate) else []
        for below in groups:
            if not self.is_coordinate(join(below, dimension)):
                [inherited] = self.node(coordinate).dimensions
                arrays += [array for array in self.arrays_in(below).values() if inherited in array.lengths]
                groups += self.groups_in(below)
        return arrays

    def relatives(self, group: str) -> Iterator[ArrayInfo]:
        """Yield the arrays in the groups above and below one."""
        below = (path for path in self.paths_below(group) if self.node(path).kind == "group")
        for other in [*ancestors(group), *below]:
            yield from self.arrays_in(other).values()

    # Labels of all three kinds

    def labellings_of(self, path: str) -> list[Labelling]:
        """Return the sets of labels that label an array. No array labels itself."""
        found = dict.fromkeys([*self._coordinates_of(path), *self._indexes_of(path)])
        return [labelling for labelling in found if self.array_of(labelling) != path]

    def labelling_along(self, path: str, axis: int) -> Labelling | None:
        """Return the coordinate or index whose labels an axis of an array follows, which may be the array itself."""
        if path and (name := self.node(path).dimension_names[axis]):
            coordinate = self.coordinate_of(path, name)
            return None if coordinate is None else Labelling("coordinate", coordinate)
        indexes = self._indexes_of(path)
        return indexes[axis] if axis < len(indexes) else None

    def labellings_in(self, path: str) -> list[Labelling]:
        """Return the sets of labels that an array holds, or could hold."""
        if self.is_coordinate(path):
            return [Labelling("coordinate", path)]
        if (dimension := self._only_dimension(path)) and not self.coordinate_of(path, dimension):
            return [Labelling("auxiliary", path)]
        return [labelling for labelling in self._indexes_of(path) if self.array_of(labelling) == path]

    def labelled_by(self, labelling: Labelling) -> Iterator[str]:
        return (path for path in self.paths_below(labelling.group) if labelling in self.labellings_of(path))

    def array_of(self, labelling: Labelling) -> str:
        """Return the path of the array that holds a set of labels."""
        return anndata.index_of(labelling.path, self.node) if labelling.kind == "index" else labelling.path

    def _coordinates_of(self, path: str) -> Iterator[Labelling]:
        for axis in self.axes_of(path):
            if coordinate := self.coordinate_of(path, axis.name):
                yield Labelling("coordinate", coordinate)
                continue
            for name in cf.names_in(self.node(path).attributes, "coordinates"):
                if self._only_dimension(other := join(path.rpartition("/")[0], name)) == axis.name:
                    yield Labelling("auxiliary", other)

    def _indexes_of(self, path: str) -> list[Labelling]:
        return [Labelling("index", frame) for frame in anndata.frames_of(path, self.node)]

    def _only_dimension(self, path: str) -> str | None:
        names = self.node(path).dimension_names
        return names[0] if path and len(names) == 1 else None
