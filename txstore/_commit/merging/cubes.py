"""What a merge must know of cubes: the gaps that a side has filled, valid times, and a mosaic's transform."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from txstore._commit.merging.lineup import Lineup
from txstore._commit.merging.sides import ROLES, Role, Sides
from txstore._commit.merging.versions import ArrayVersions
from txstore._dataset.boxes import Box, chunks_in, positions_with, slabs_of
from txstore._dataset.dataset import Labelling
from txstore._dataset.pairing import NONE
from txstore._dataset.tree_dataset import TreeDataset
from txstore._dataset.versions import Version, is_unreadable
from txstore._errors import Conflict, TxstoreError
from txstore._format.keys import join
from txstore._format.rows import Ints
from txstore._model import cf
from txstore._model.gaps import gaps_in
from txstore._model.transforms import fitted, transform_in
from txstore._model.valid_times import sums_if_true, valid_times
from txstore._model.values import Values, decode


def filled_at(versions: ArrayVersions, role: Role, axis: int, positions: Ints) -> Ints:
    """Return those of some positions along an axis at which a side has data in cells that the base does not have.

    A valid time is no data, since it is worked out for gaps too.
    """
    version = versions.by_role[role]
    if not versions.allows_gaps or version.info.holds_dates:
        return positions[:0]
    whole = [positions if each == axis else np.arange(length) for each, length in enumerate(version.shape)]
    boxes = [] if "base" in versions.by_role else [whole]
    for other, length in enumerate(version.shape if not boxes else ()):
        lineup, old = versions.lineups[other], versions.by_role["base"].shape[other]
        added = np.flatnonzero(lineup.in_base(role) == NONE) if lineup else np.arange(old, length)
        if other != axis and len(added):
            boxes.append([*whole[:other], added, *whole[other + 1 :]])
    found = (each for box in boxes for each in _with_data(version, box, axis))
    return np.unique(np.concatenate([positions[:0], *found]))


def _with_data(version: Version, box: Box, axis: int) -> Iterator[Ints]:
    """Yield the positions along an axis at which a box has any value that is not missing, or cannot be read."""
    info = version.info
    for slab in slabs_of(box, version.chunk_shape):
        chunks = [np.unique(info.grid.chunks_at(each, along)) for each, along in enumerate(slab)]
        if info.has_regular_chunks and not any(
            version.array.chunks.locate(each).present.any() for each in chunks_in(chunks)
        ):
            continue
        try:
            numbers = version.read(slab).numbers.reshape([len(along) for along in slab])
        except TxstoreError as error:
            if not is_unreadable(error):
                raise
            yield slab[axis]
        else:
            yield positions_with(~gaps_in(numbers, info, range(len(slab))), slab, axis)


def valid_times_of(versions: ArrayVersions, anchor: Role) -> Values | None:
    """Return the whole of the result, if the array is a table of valid times that each follow from run and lead."""
    table, sides = versions.by_role[anchor], [versions.by_role[role] for role in versions.roles]
    may_be_table = versions.allows_gaps and len(table.shape) == 2 and table.info.holds_dates
    if not (may_be_table and table.path in _named_coordinates(table)):
        return None
    if not (all(side.coordinate(axis) for side in sides for axis in (0, 1))):
        return None
    if any(sums_if_true(side.info, side.array.read(), [*map(side.numbers_along, (0, 1))]) is None for side in sides):
        return None
    result = np.zeros(versions.shape, table.info.dtype)
    for roles in itertools.product(versions.roles, repeat=2):  # the runs of either side, with the leads of either
        sums = valid_times(table.info, [versions.by_role[role].numbers_along(axis) for axis, role in enumerate(roles)])
        if sums is None:
            return None
        pairings = [versions.to_result(role, table.chunk_shape)[axis] for axis, role in enumerate(roles)]
        own = [pairing.old_of(np.arange(length)) for pairing, length in zip(pairings, versions.shape, strict=True)]
        result[np.ix_(*(each != NONE for each in own))] = sums[np.ix_(*(each[each != NONE] for each in own))]
    return result


def _named_coordinates(table: Version) -> set[str]:
    """Return the paths that the arrays of a table's group, or that group, name as coordinates."""
    group, dataset = table.info.group, table.dataset
    nodes = map(dataset.node, [group, *dataset.arrays_in(group)])
    return {join(group, name) for node in nodes for name in cf.names_in(node.attributes, "coordinates")}


def untrue_transforms(sides: Sides, lineups: Mapping[Labelling, Lineup], result: TreeDataset) -> Iterator[Conflict]:
    """Yield a conflict where each side's transform is true of its pixels, and the result's would not be of its own."""
    for labelling, lineup in lineups.items():
        path, datasets = labelling.path, {role: sides[role].dataset for role in ROLES}
        axis = cf.horizontal_axis(path.rpartition("/")[2], result.node(path).attributes)
        if labelling.kind != "coordinate" or axis is None:
            continue
        arrays = ((each, result.node(each).attributes) for each in result.labelled_by(labelling))
        named = ((each, name) for each, attributes in arrays for name in cf.mappings_in(attributes))
        found = {cf.nearest(name, each, lambda other: result.node(other).kind == "array") for each, name in named}
        for mapping in sorted(each for each in found if each and transform_in(result.node(each).attributes)):
            centres, were_true = np.zeros(int(lineup.kept.sum())), True
            for role, dataset in datasets.items():
                coordinate, places = dataset.array(path), lineup.in_result(role)
                own = decode(dataset.read_labels(coordinate), coordinate.info).values
                centres[places != NONE] = own[places[places != NONE]]
                were_true &= _is_true(dataset, mapping, axis, own)
            if were_true and not _is_true(result, mapping, axis, centres):
                yield Conflict(path, "labels", f"the transform in /{mapping} would not be true of both sides' pixels")


def _is_true(dataset: TreeDataset, mapping: str, axis: str, centres: Values) -> bool:
    transform = transform_in(dataset.node(mapping).attributes)
    return transform is None or fitted(transform, axis, centres) == transform
