"""A Diff in terms of labels, for people to read: the lines that a repr and the command line lead with.

It reads the coordinates, and a bounded amount of data. What it cannot say by label is left to the counts of chunks.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from txstore._dataset.comparison import Budget, Comparison
from txstore._dataset.diff import Diff, LabelDiff
from txstore._dataset.label_diff import added_and_removed, compare_steps, in_order, labels_at
from txstore._dataset.versions import is_unreadable, versions_in
from txstore._display import counted, label_ranges, place_text
from txstore._errors import TxstoreError
from txstore._model.labels import IncomparableError
from txstore._model.untrusted import reading

_CHUNKS_READ = 256
_BYTES_READ = 256 << 20


@dataclass
class Summary:
    lines: list[tuple[str, str]] = field(default_factory=list)
    """A verb, and what it is said of."""
    labels: dict[str, tuple[str, LabelDiff]] = field(default_factory=dict)
    """For each array that could be compared, its leading dimension and what differs along it."""
    phrases: dict[str, list[str]] = field(default_factory=dict)
    """For each of those, what differs along any dimension in words, such as "added 2025-03-08"."""
    resized: set[str] = field(default_factory=set)
    """The arrays whose labels came, went or moved. The lines say more of them than their shapes and chunks would."""
    unpaired: set[str] = field(default_factory=set)
    """The arrays whose labels have changed in such a way that they cannot be compared."""


def summarize(diff: Diff, paths: list[str]) -> Summary:
    """Say by label what differs in some arrays, which both sides must have."""
    summary, budget = Summary(), Budget(_CHUNKS_READ, _BYTES_READ)
    _, after = datasets = diff._datasets()
    for path in sorted(paths, key=lambda path: not after.labellings_in(path)):  # the labels themselves come first
        try:
            with reading(f"the array {path!r}"):
                _add(summary, Comparison.by_label(*versions_in(diff, path, datasets)), budget)
        except IncomparableError:
            summary.unpaired.add(path)
        except TxstoreError as error:
            if not is_unreadable(error):
                raise
    return summary


def _add(summary: Summary, comparison: Comparison, budget: Budget) -> None:
    old, new = comparison.old, comparison.new
    axis = new.leading_axis
    coordinate = None if axis is None else new.coordinate(axis)
    if axis is None or coordinate is None or old.coordinate(axis) is None:
        return
    steps = compare_steps(comparison, axis, budget)
    found = labels_at(comparison, axis, steps)
    summary.labels[new.path] = new.dimension(axis), in_order(found)
    changed = "changed" if steps.is_certain else "rewrote"
    place = place_text(new.dimension(axis), found.changed, steps.changed) if len(steps.changed) else ""
    if coordinate.info.path == new.path and (labelling := new.dataset.labelling_along(new.path, axis)):
        for verb, labels, positions in (("added", found.added, steps.added), ("removed", found.removed, steps.removed)):
            if len(labels):
                what = f"{counted(len(labels), 'step')} along /{labelling.path}"
                summary.lines.append((verb, f"{what}: {label_ranges(labels, positions)}"))
        if not (found or comparison.axes[axis].is_in_place):
            summary.lines.append(("changed", f"the order of the steps along /{labelling.path}"))
    elif place:
        summary.lines.append((changed, f"/{new.path} at {place}"))
    differing = [axis for axis, pairing in enumerate(comparison.axes) if not pairing.is_unchanged]
    if differing and all(new.coordinate(axis) for axis in differing):
        summary.resized.add(new.path)
    summary.phrases[new.path] = [f"{changed} {place}"] if place else []
    for each in differing:
        summary.phrases[new.path] += _moves_along(comparison, each) if new.coordinate(each) else []


def _moves_along(comparison: Comparison, axis: int) -> Iterator[str]:
    """Say which labels came and went along an axis or, if none did, that their order changed."""
    name, unpaired = comparison.new.dimension(axis), [*map(np.asarray, added_and_removed(comparison, axis))]
    for verb, version, positions in zip(("added", "removed"), (comparison.new, comparison.old), unpaired, strict=True):
        if len(positions):
            yield f"{verb} {place_text(name, version.labels(axis, positions), positions)}"
    if not any(map(len, unpaired)):
        yield f"changed the order of {name}"
