"""Outside data, as the writer takes it.

A *Part* is one input: a file, an xarray Dataset or DataTree, a reference set or a Zarr store. Its arrays are
*variables*. Each comes as encoded chunks, which can go into the repository as they are, or else as values.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from txstore._errors import Message, TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._model.array_info import ArrayInfo
from txstore._model.chunk_refs import ChunkRefs
from txstore._model.converter import Rounding
from txstore._model.metadata import Metadata
from txstore._model.roles import Role
from txstore._model.route import Selection, take
from txstore._model.values import TEXT_KINDS, Values, decode

_LONGEST_PROBLEM = 400


@dataclass(frozen=True)
class EncodingWish:
    """How decoded values would like to be stored. A file's own numbers have no wish, and are never rounded.

    An encoding that the caller gives is an *order*, which is followed or refused. One that only came along with the
    values is a *hint*, which is dropped if it would change any of them.
    """

    describe: Callable[[], Metadata]
    """Makes the metadata of a new array with that encoding."""
    describe_wider: Callable[[], Metadata]
    """Makes the same without whatever could change a value."""
    order: frozenset[str] | None = None
    """The keys of the order. None for a hint."""
    ordered_masks: tuple[Any, ...] = ()
    packing: Mapping[str, Any] = field(default_factory=dict)
    """The scale_factor and add_offset that the values were decoded with, if any."""
    keep_empty: bool = False
    """Whether chunks that hold only the fill value are stored too."""
    reads_back: Callable[[Values, Values, ArrayInfo], bool] | None = None
    """For times: says whether a block's numbers give exactly that block again, in the library that it came from."""


@dataclass(frozen=True, eq=False)
class Variable:
    """One array of a Part. It comes as chunks if its `info` has metadata, which says how they are encoded."""

    info: ArrayInfo
    values: Any = None
    """A NumPy array, a Dask array, or anything else that can be sliced to read them."""
    refs: ChunkRefs | None = None
    """Its chunks, unless the Part goes through them in a way of its own."""
    why_copied: str | None = None
    """Why it comes as values rather than as references, for the report. None if it was never a candidate."""
    role: Role = "data"
    digest: int | None = None
    """Stands for its values and their meaning, so that only one of the files that share it need be compared."""
    wish: EncodingWish | None = None
    covered: Mask | None = None
    """Which places it has data for, on its axes before those of its grid. The default is that it covers them all."""
    is_stored: bool = False
    """Whether it describes an array that is stored already, and only brings more chunks for that."""

    @property
    def has_chunks(self) -> bool:
        return self.info.metadata is not None

    @property
    def order(self) -> frozenset[str] | None:
        return self.wish.order if self.wish else None

    def read(self, chosen: Selection) -> Values:
        """Return some of its values. A variable that comes as chunks may have none."""
        return np.asarray(take(self.values, chosen))

    def rounding_in(self, stored: ArrayInfo) -> Rounding:
        """Return how far its values may move as they go into an array that exists.

        Rounding is the point of a packed array, but values that were packed otherwise must not lose by it.
        """
        if self.wish is None:
            return Rounding.NOISE
        if self.order and "dtype" in self.order:
            return Rounding.WHOLE
        packing = replace(self.info, attributes=self.wish.packing, dtype=stored.dtype).meaning
        is_packed_otherwise = stored.is_packed and any(stored.meaning.get(key) != packing[key] for key in packing)
        return Rounding.NOISE if is_packed_otherwise or self.info.is_packed else Rounding.PRECISION

    def arranged_like(self, stored: ArrayInfo) -> Variable:
        """Return decoded values with their axes in the stored order, and text as characters if it is stored so."""
        if self.wish is None:
            return self
        info, values, wanted = self.info, self.values, stored.dimensions
        if stored.dtype == "S1" and info.dtype.kind in TEXT_KINDS and len(wanted) == len(info.shape) + 1:
            values = _characters(np.asarray(values), info, stored)
            info = replace(info, dimensions=(*info.dimensions, wanted[-1]), shape=values.shape, dtype=values.dtype)
        is_permuted = len(set(wanted)) == len(wanted) == values.ndim and {*wanted} == {*info.dimensions}
        if is_permuted and wanted != info.dimensions:
            values = values.transpose([info.dimensions.index(name) for name in wanted])
            info = replace(info, dimensions=wanted, shape=values.shape)
        return self if info is self.info else replace(self, info=info, values=values)


@dataclass(eq=False, kw_only=True)
class Part:
    """The groups and variables of one input, by path. By the time the writer gets it, those are the repository's."""

    name: str = "the new data"
    """What messages call it."""
    root: str = ""
    """The path of the group that it goes to. If it is one array and no more, then the path of that."""
    groups: dict[str, Metadata] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    joins: tuple[str, ...] = ()
    """The dimensions on which it is placed by label though the caller has not named them, as are GRIB's levels."""
    outdates: tuple[str, ...] = ()
    """The paths of stored arrays whose files would now give more than they did, and so are to be scanned again."""
    reading: str = ""
    """For a file that others beside it may describe: a text that differs if they change its values or place."""
    has_sidecars: bool = False
    """Whether any such file was found."""
    is_unplaced: bool = False
    """Whether it is an image that does not say where it lies, so that such a file may."""
    notes: list[str] = field(default_factory=list)
    """For the report."""
    problem: str | None = None
    """Why it cannot be read, as a clause. It then has no variables."""
    is_file: bool = False
    """Whether it is one of a list of files, which its user can mend or leave out."""
    is_remembered: bool = False
    """Whether its importer keeps a record of it, and so must learn if it has given way to other data."""
    was_taken: bool = False
    """Whether this very data was written before, so that whatever differs from it now is a later correction."""
    taken_arrays: Collection[str] = ()
    """The paths of the arrays for which that is so, if it is not for all."""
    why_in_doubt: str = ""
    """If it was taken, but other stored data may or may not be a correction: a clause that follows "which"."""
    returned: Mapping[str, Mapping[str, Ints]] = field(default_factory=dict)
    """Where it may fill gaps though it was taken: by array and dimension, the positions of some stored labels."""

    @classmethod
    def failed(cls, error: Exception) -> Part:
        """Return a Part that stands for a file which could not be read."""
        reason = Message(error if isinstance(error, TxstoreError | ValueError | OSError) else repr(error))
        is_short = len(reason) <= _LONGEST_PROBLEM
        return cls(problem=reason.as_clause() if is_short else reason[:_LONGEST_PROBLEM].rstrip("."))

    def add_group(self, path: str, attributes: Mapping[str, Any] | None = None) -> None:
        self.groups[path] = Metadata.of_group(3, attributes or {})

    def add(self, *variables: Variable) -> None:
        self.variables.update((variable.info.path, variable) for variable in variables)

    def chunks(self, paths: Collection[str]) -> Iterator[tuple[str, ChunkRefs]]:
        """Yield the chunks of some variables in batches. Where a chunk comes twice, the later one holds.

        Some inputs must be gone through whole for each call, so ask for many variables at once.
        """
        return ((path, refs) for path in paths if (refs := self.variables[path].refs) is not None)

    def fetch(self, path: str, refs: ChunkRefs) -> Iterable[ChunkRefs]:
        """Make some of those chunks ready to be stored, now that they are known to be wanted."""
        return [refs]


def has_long_chunks(variables: Iterable[Variable], dimension: str) -> bool:
    """Say whether any of some variables comes in chunks that have several steps of a dimension."""
    infos = {variable.info for variable in variables if variable.has_chunks}
    return any(info.grid.largest_chunk[axis] > 1 for info in infos for axis in info.axes_of([dimension]))


def is_dask_array(values: object) -> bool:
    dask_array = sys.modules.get("dask.array")
    return dask_array is not None and isinstance(values, dask_array.Array)


def _characters(text: Values, info: ArrayInfo, stored: ArrayInfo) -> Values:
    """Spell text out along one more dimension. netCDF keeps it so, and xarray hides that."""
    if text.dtype.kind == "O":
        decoded = decode(text, info)
        text = np.zeros(text.shape, "S1") if decoded.missing.all() else np.array(decoded.values.tolist())
    if text.dtype.kind != "S":
        text = np.asarray(np.strings.encode(text, stored.attributes.get("_Encoding", "utf-8")))
    width = stored.shape[-1]
    if (longest := int(np.strings.str_len(text).max(initial=0))) > width:
        raise TxstoreError(
            f"Cannot write to {stored.path!r}: it holds {width} characters, and the new text has {longest}. Shorten it."
        )
    return text.astype(f"S{width}").reshape(-1).view("S1").reshape(*text.shape, width)
