"""What a write would do to the arrays that it leaves alone: those in its groups, and in the groups above and below."""

from __future__ import annotations

from collections.abc import Sequence

from txstore._errors import TxstoreError
from txstore._ingest.by_position import labels_of
from txstore._ingest.intent import Planning, first_of
from txstore._ingest.plan import Target
from txstore._model.array_info import ArrayInfo
from txstore._model.part import Part


def check_groups(planning: Planning) -> None:
    plan = planning.plan
    roots = {part.root for part in planning.parts}
    groups: dict[str, list[Target]] = {}
    for path, target in plan.targets.items():
        groups.setdefault(path if path in roots else target.new.group, []).append(target)
    if not plan.problems:  # an array that was refused would seem to be left behind
        for group, targets in groups.items():
            with plan.collecting():
                _require_one_length(planning, group, targets)
                for target in targets:
                    if target.old is None and target.new.is_coordinate:
                        _require_inherited_labels(planning, target)
    plan.warnings += _unaligned_groups(planning, groups)[:1]


def _require_one_length(planning: Planning, group: str, targets: Sequence[Target]) -> None:
    """Refuse to give a dimension another length than a stored array has, as xarray could not open that group.

    The exception is a dimension that has several within one Part, as in a pyramid of images.
    """
    arrays = planning.stored.arrays_in(group) | {target.path: target.new for target in targets}
    created = {target.path for target in targets if target.is_created}
    first_with: dict[str, dict[int, str]] = {}
    for array in (array for array in arrays.values() if array.path not in created):
        for name, length in array.lengths:
            first_with.setdefault(name, {}).setdefault(length, array.path)

    for target in targets:
        for name, length in _changed_lengths(target):
            others = [(other, path) for other, path in first_with.get(name, {}).items() if other != length]
            if others and not any(_is_pyramid(part, targets, name) for part in planning.variables.get(target.path, ())):
                raise TxstoreError(
                    f"In the group {group or '/'!r}, {name!r} would have length {others[0][0]} in {others[0][1]!r} but "
                    f"{length} in {target.path!r}. Write all the variables that have it together, or keep them in "
                    "separate groups."
                )


def _is_pyramid(part: Part, targets: Sequence[Target], dimension: str) -> bool:
    offered = (part.variables[target.path].info for target in targets if target.path in part.variables)
    return len({length for info in offered for name, length in info.lengths if name == dimension}) > 1


def _changed_lengths(target: Target) -> list[tuple[str, int]]:
    return [axis for axis in target.new.lengths if target.old is None or axis not in target.old.lengths]


def _require_inherited_labels(planning: Planning, target: Target) -> None:
    """Refuse a coordinate that is new to its group, if it would relabel stored arrays that inherit one from above."""
    stored, targets, group, name = planning.stored, planning.plan.targets, target.new.group, target.new.name
    is_whole = not (planning.request.is_by_label or planning.request.append_dim or planning.request.region is not None)
    relabelled = [array for array in stored.arrays_in(group).values() if name in array.dimensions]
    relabelled = [array for array in relabelled if not (is_whole and array.path in targets)]
    inherited = relabelled and (above := stored.coordinate_of(group, name)) and stored.member(above)
    if isinstance(inherited, ArrayInfo) and inherited.shape == (relabelled[0].length(name),):
        old, new = labels_of(planning, first_of(planning.variables[target.path]), inherited, rounded=True)
        if len(old) != len(new) or not old.matches(new).all():
            raise TxstoreError(
                f"{target.path!r} differs from the stored variable {inherited.path!r}, from which "
                f"{relabelled[0].path!r} takes its coordinates. Make the data match, or write the whole DataTree."
            )


def _unaligned_groups(planning: Planning, groups: dict[str, list[Target]]) -> list[str]:
    """Warn where a DataTree's groups come to differ in a length. They may be written one after the other."""
    warnings = []
    for group, targets in groups.items():
        grown = {
            axis
            for each in targets
            if each.old and each.kept
            for axis in each.old.lengths
            if axis not in each.new.lengths
        }
        warnings += [
            f"{name!r} grows in the group {group or '/'!r} and not in {other.path!r}. Until it does, they will not "
            "open as one DataTree."
            for other in (planning.stored.relatives(group) if grown else ())
            for name, length in other.lengths
            if (name, length) in grown and other.path not in planning.plan.targets
        ]
    return warnings
