"""The conflict rules about what describes an array, other than the values of the coordinates that it has all along.

One side has written an array, the *writer*, and the *other* has changed the dataset around it. The array must not end
up described otherwise than the writer saw it:

1. Its dimension must not get a coordinate with other values from another array, nor lose the one that it had to
   an array that is new.
2. A *descriptor*, which is a grid mapping or a coordinate that is not named after a dimension, must not have changed
   together with the data. If it changed alone, that is a correction, which holds for all data.
3. Its flags, and the units that it inherits as bounds, must keep their meaning.

Nothing is read unless the metadata gives cause.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from txstore._commit.labels import changed_values
from txstore._dataset.tree_dataset import TreeDataset
from txstore._errors import Conflict, CorruptionError, StorageError, TxstoreError
from txstore._format.keys import is_within, join
from txstore._model import cf, limits
from txstore._model.array_info import ArrayInfo
from txstore._model.labels import comparable
from txstore._model.likeness import OF_WHAT_IT_IS, is_mapping, why_another_thing
from txstore._tree import index

if TYPE_CHECKING:
    from txstore._commit.datasets import Side


def misdescribed(base: TreeDataset, writer: Side, other: Side, result: TreeDataset) -> Iterator[Conflict]:
    """Yield a conflict for each change of the other side's that would misdescribe an array of the writer's."""
    written = [path for path in sorted(writer.paths) if writer.has_shaped(path) or writer.has_written(path)]
    written = [path for path in written if writer.dataset.node(path).kind == "array"]
    names = {path.rpartition("/")[2] for path in other.paths}
    if exposed := [path for path in written if not names.isdisjoint(writer.dataset.node(path).dimension_names)]:
        new = (other.dataset.node(path) for path in other.paths if other.has_shaped(path) and not base.node(path).kind)
        may_lose = not any(len(node.dimensions) == 1 for node in new)
        for path in exposed:
            if change := other_coordinate(path, writer.dataset, other.dataset, result, may_lose=may_lose):
                yield Conflict(path, "labels", f"one side wrote it, and the other {change}")
    for path in written:
        if path in other.paths and other.has_written(path) and (change := _recoded(path, base, writer, other)):
            yield Conflict(path, "meaning", f"one side wrote it, and the other changed what its numbers mean: {change}")
    for path in sorted(other.paths) if written else ():
        if conflict := _redescribed(path, base, written, writer, other):
            yield conflict


def other_coordinate(
    path: str, seen: TreeDataset, now: TreeDataset, result: TreeDataset, *, may_lose: bool
) -> str | None:
    """Say how an array has come under another array's labels than it had, or unless it `may_lose` them, under none.

    `now` has the values of the new ones.
    """
    for axis in seen.axes_of(path):
        old, new = seen.coordinate_of(path, axis.name), result.coordinate_of(path, axis.name)
        if old == new or path in (old, new) or (new is None and may_lose):
            continue
        if new is None:
            return f"removed the coordinate /{old}"
        replaced = [each.path for each in seen.labellings_of(path) if each.kind == "auxiliary"]
        replaced = [each for each in replaced if seen.node(each).dimension_names == (axis.name,)]
        earlier = [old] if old else [each for each in replaced if not now.node(each).kind]
        if earlier and not any(_are_equal(seen, each, now, new) for each in earlier):
            return f"gave {axis.name!r} the coordinate /{new}, which differs from /{earlier[0]}"
    return None


def other_descriptor(path: str, seen: TreeDataset, now: TreeDataset) -> str | None:
    """Return the path of a descriptor that an array names, and that differs between two versions."""
    group = path.rpartition("/")[0]
    mappings = [join(group, name) for name in cf.mappings_in(seen.node(path).attributes)]
    descriptors = [each for each in (*seen.auxiliaries_of(path), *mappings) if _stands_by_position(each, seen, now)]
    return next((each for each in descriptors if _differs(each, seen, now)), None)


def _recoded(path: str, base: TreeDataset, writer: Side, other: Side) -> str | None:
    old, new = base.node(path).attributes, other.dataset.node(path).attributes
    if other.dataset.node(path).kind != "array" or all(old.get(name) == new.get(name) for name in OF_WHAT_IT_IS):
        return None
    return why_another_thing(*(ArrayInfo.of(path, side.dataset.node(path)) for side in (writer, other)))


def _redescribed(path: str, base: TreeDataset, written: list[str], writer: Side, other: Side) -> Conflict | None:
    """Judge one node that the other side has touched, in case it is a descriptor."""
    seen, now = writer.dataset, other.dataset
    if base.node(path).kind != "array" or seen.is_coordinate(path):
        return None
    bounds = cf.bounds_of(path, seen.node(path).attributes)
    inherits = bounds in written and bounds not in other.paths and "units" not in seen.node(bounds).attributes
    if (
        inherits
        and now.node(path).kind
        and now.node(path).attributes.get("units") != seen.node(path).attributes.get("units")
    ):
        return Conflict(path, "meaning", f"one side changed its units, and the other wrote /{bounds} in the old ones")
    if not _stands_by_position(path, seen, now):
        return None
    has_changed_too = path in writer.paths  # then the two collide in it, and in the arrays that both have written
    at_risk = [each for each in _described(path, written, seen) if not (has_changed_too and other.has_written(each))]
    rewritten = [each for each in _described(path, sorted(other.paths), now) if base.node(each).kind] if at_risk else []
    rewritten = [each for each in rewritten if other.has_written(each) and _names(now, each, path)]
    if rewritten and _differs(path, seen, now):
        reason = f"one side changed it along with /{rewritten[0]}, and the other wrote /{at_risk[0]} by its old values"
        return Conflict(path, "labels", reason)
    return None


def _stands_by_position(path: str, one: TreeDataset, other: TreeDataset) -> bool:
    """Say whether both versions have an array none of whose dimensions has a coordinate, by which steps are paired."""
    node = one.node(path)
    if not (node.kind == other.node(path).kind == "array" and all(node.dimension_names)):
        return False
    return not any(one.coordinate_of(path, axis.name) for axis in one.axes_of(path))


def _described(descriptor: str, paths: list[str], dataset: TreeDataset) -> list[str]:
    """Return those of some arrays to which a descriptor applies: as in xarray, all that have its dimensions."""
    group, dimensions = descriptor.rpartition("/")[0], set(dataset.node(descriptor).dimension_names)
    near = (path for path in paths if path != descriptor and is_within(path, group))
    arrays = (path for path in near if not dataset.is_coordinate(path))
    return [path for path in arrays if dimensions <= set(dataset.node(path).dimension_names)]


def _names(dataset: TreeDataset, path: str, descriptor: str) -> bool:
    attributes = dataset.node(path).attributes
    of_group = cf.names_in(dataset.node(path.rpartition("/")[0]).attributes, "coordinates")
    return descriptor.rpartition("/")[2] in (
        *cf.names_in(attributes, "coordinates"),
        *cf.mappings_in(attributes),
        *of_group,
    )


def _differs(path: str, seen: TreeDataset, now: TreeDataset) -> bool:
    """Say whether a descriptor differs as far as both versions reach. One that was still empty may become anything."""
    old, new = seen.nodes.get(path), now.nodes.get(path)
    if old == new or seen.connection.comparer.whenever_referenced().same_state(old, new):
        return False
    before, after = ArrayInfo.of(path, seen.node(path)), ArrayInfo.of(path, now.node(path))
    if is_mapping(before):
        return why_another_thing(after, before) is not None
    if before.shape and not index.runs_of(old):
        return False
    if len(before.shape) == len(after.shape) == 1 and before.meaning == after.meaning:
        return changed_values(path, seen, now)
    return not _are_equal(seen, path, now, path, as_far_as_both_reach=True)


def _are_equal(
    one: TreeDataset, ours: str, other: TreeDataset, theirs: str, *, as_far_as_both_reach: bool = False
) -> bool:
    """Say whether two arrays hold the same values. If they cannot be read, or are too large to, they do not."""
    shapes = one.node(ours).shape or (), other.node(theirs).shape or ()
    shared = tuple(map(min, *shapes))
    if len(shapes[0]) != len(shapes[1]) or (shapes[0] != shapes[1] and not as_far_as_both_reach):
        return False
    if math.prod(shared) > limits.LABELS:
        return False
    try:
        arrays = one.array(ours), other.array(theirs)
        old, new = comparable([(each.info, each.read(tuple(map(slice, shared))).ravel()) for each in arrays])
    except (StorageError, CorruptionError):
        raise
    except TxstoreError:
        return False
    return bool((old.matches(new) | (old.missing & new.missing)).all())
