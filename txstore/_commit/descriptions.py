"""The conflict rules about what describes an array, other than the values of the coordinates that it has all along.

One side has written an array, the *writer*, and the *other* has changed the dataset around it. The array must not end
up described otherwise than the writer saw it:

1. Its dimension must not get a coordinate with other values from another array, nor lose the one that it had to
   an array that is new.
2. A *descriptor*, which is a grid mapping or a coordinate that is not named after a dimension, must not have changed
   together with the data, where the writer wrote, nor have given way to one with other values. If it changed alone,
   that is a correction, which holds for all.
3. Its flags, and the units that it inherits as bounds, must keep their meaning.

Nothing is read unless the metadata gives cause.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from txstore._dataset.tree_dataset import TreeDataset
from txstore._errors import Conflict, CorruptionError, StorageError, TxstoreError
from txstore._format.keys import is_within, join
from txstore._model import cf, limits
from txstore._model.array_info import ArrayInfo
from txstore._model.labels import comparable
from txstore._model.likeness import OF_WHAT_IT_IS, is_mapping, why_another_thing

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
    if written:
        yield from _with_other_units(set(written), writer, other)
        yield from _redescribed(base, written, writer, other)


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


def other_descriptor(path: str, earlier: TreeDataset, later: TreeDataset, result: TreeDataset) -> str | None:
    """Return the path of a descriptor that has changed along with an array, unless the result has it as it was."""
    for descriptor in _named_by(path, earlier):
        if not _is_same(descriptor, earlier, result) and later.node(descriptor).kind == "array":
            from txstore._commit.descriptor_change import DescriptorChange  # it needs zarr

            if DescriptorChange(descriptor, earlier, later).came_with(path):
                return descriptor
    return None


def _recoded(path: str, base: TreeDataset, writer: Side, other: Side) -> str | None:
    old, new = base.node(path).attributes, other.dataset.node(path).attributes
    if other.dataset.node(path).kind != "array" or all(old.get(name) == new.get(name) for name in OF_WHAT_IT_IS):
        return None
    return why_another_thing(*(ArrayInfo.of(path, side.dataset.node(path)) for side in (writer, other)))


def _with_other_units(written: set[str], writer: Side, other: Side) -> Iterator[Conflict]:
    """Yield a conflict where the writer's bounds inherit units that have changed. A lineup sees to a coordinate's."""
    seen, now = writer.dataset, other.dataset
    for path in sorted(other.paths):
        bounds = cf.bounds_of(path, seen.node(path).attributes)
        if bounds not in written or bounds in other.paths or seen.is_coordinate(path) or not now.node(path).kind:
            continue
        units = (each.node(path).attributes.get("units") for each in (seen, now))
        if "units" not in seen.node(bounds).attributes and operator.ne(*units):
            yield Conflict(
                path, "meaning", f"one side changed its units, and the other wrote /{bounds} in the old ones"
            )


def _redescribed(base: TreeDataset, written: list[str], writer: Side, other: Side) -> Iterator[Conflict]:
    seen, now = writer.dataset, other.dataset
    namers: dict[str, list[str]] = {}
    for path in filter(other.has_written, sorted(other.paths)):
        for descriptor in other.paths.intersection(_named_by(path, now)):
            namers.setdefault(descriptor, []).append(path)
    for descriptor, rewritten in sorted(namers.items()):
        of_data = {name for path in rewritten for name in now.node(path).dimension_names}
        applies = partial(_applies_to, dataset=seen, base=base, of_data=of_data)
        if not seen.node(descriptor).kind and (old := _replaced_by(descriptor, base, writer, other)):
            for path in [path for path in written if applies(old, path)][:1]:
                reason = f"one side replaced it by /{descriptor} along with the data, and the other wrote /{path}"
                yield Conflict(old, "labels", reason)
        if not (base.node(descriptor).kind == seen.node(descriptor).kind == "array") or _is_same(descriptor, seen, now):
            continue
        at_risk = [path for path in written if applies(descriptor, path)]
        if descriptor in writer.paths:  # then the two collide in it, and in the arrays that both have written
            at_risk = [path for path in at_risk if not other.has_written(path)]
        if not at_risk:
            continue
        from txstore._commit.descriptor_change import DescriptorChange  # it needs zarr

        change = DescriptorChange(descriptor, base, now)
        if _are_two_appends(descriptor, writer, other):
            cause, victim = rewritten[0], at_risk[0]
        else:
            cause = next(filter(change.came_with, rewritten), "")
            victim = cause and next((path for path in at_risk if change.meets(path, seen)), "")
        if victim:
            reason = f"one side changed it along with /{cause}, and the other wrote /{victim} by its old values"
            yield Conflict(descriptor, "labels", reason)


def _replaced_by(new: str, base: TreeDataset, writer: Side, other: Side) -> str | None:
    """Return a descriptor of the writer's that the other side has removed, if a new one with other values stands in."""
    seen, now = writer.dataset, other.dataset
    gone = {old for path in other.paths for old in _named_by(path, base) if not now.node(old).kind}
    alike = sorted(old for old in gone if seen.node(old).kind and _have_one_place(old, seen, new, now))
    kept = (each for path in other.paths for each in _named_by(path, now) if _is_same(each, base, now))
    if not alike or any(now.node(each).shape and _have_one_place(each, now, new, now) for each in kept):
        return None  # another descriptor shows that the steps are the same
    return None if any(_are_equal(seen, old, now, new) for old in alike) else alike[0]


def _have_one_place(old: str, seen: TreeDataset, new: str, now: TreeDataset) -> bool:
    is_one_group = old.rpartition("/")[0] == new.rpartition("/")[0]
    return is_one_group and set(seen.node(old).dimension_names) == set(now.node(new).dimension_names)


def _named_by(path: str, dataset: TreeDataset) -> list[str]:
    """Return the paths of the descriptors that an array names."""
    attributes = dataset.node(path).attributes
    if not attributes.keys() & {"coordinates", "grid_mapping"}:
        return []
    mappings = (join(path.rpartition("/")[0], name) for name in cf.mappings_in(attributes))
    return [*dataset.auxiliaries_of(path), *(each for each in mappings if dataset.node(each).kind == "array")]


def _applies_to(descriptor: str, path: str, dataset: TreeDataset, base: TreeDataset, of_data: set[str | None]) -> bool:
    """As in xarray, a descriptor applies to all data that has its dimensions.

    A scalar must be named, except by new data in its group that names no scalar of its own, and that has a dimension
    `of_data`: of the data that the scalar was changed with.
    """
    group, dimensions = descriptor.rpartition("/")[0], set(dataset.node(descriptor).dimension_names)
    own = set(dataset.node(path).dimension_names)
    if path == descriptor or dataset.is_coordinate(path) or not (is_within(path, group) and dimensions <= own):
        return not dimensions and descriptor in _named_by(path, dataset)
    if dimensions:
        return True
    scalars = [each for each in _named_by(path, dataset) if not dataset.node(each).shape]
    is_new_beside_it = bool(own & of_data) and not base.node(path).kind and path.rpartition("/")[0] == group
    return descriptor in scalars or (is_new_beside_it and not scalars)


def _are_two_appends(descriptor: str, writer: Side, other: Side) -> bool:
    """Say whether both have resized a descriptor that has no labels, so that their steps cannot be told apart."""
    is_labelled = any(each.kind == "coordinate" for each in writer.dataset.labellings_of(descriptor))
    return writer.has_shaped(descriptor) and other.has_shaped(descriptor) and not is_labelled


def _is_same(path: str, one: TreeDataset, other: TreeDataset) -> bool:
    return one.connection.comparer.whenever_referenced().same_state(one.nodes.get(path), other.nodes.get(path))


def _are_equal(one: TreeDataset, ours: str, other: TreeDataset, theirs: str) -> bool:
    """Say whether two arrays hold the same labels. If they cannot be read, they do not."""
    shape = one.node(ours).shape or ()
    if shape != other.node(theirs).shape or math.prod(shape) > limits.LABELS:
        return False
    try:
        arrays = one.array(ours), other.array(theirs)
        if is_mapping(arrays[0].info):
            return why_another_thing(arrays[1].info, arrays[0].info) is None
        old, new = comparable([(each.info, each.read().ravel()) for each in arrays])
    except (StorageError, CorruptionError):
        raise
    except TxstoreError:
        return False
    return bool((old.matches(new) | (old.missing & new.missing)).all())
