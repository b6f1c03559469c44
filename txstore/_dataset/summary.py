"""A Diff in terms of labels, for people to read: the lines that a repr and the command line lead with.

It reads the coordinates, and a bounded amount of data. What it cannot say by label is left to the counts of chunks.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from txstore._dataset.comparison import Budget, Comparison
from txstore._dataset.diff import Diff, LabelDiff
from txstore._dataset.label_diff import compare_steps, in_order, labels_at
from txstore._dataset.versions import is_unreadable, versions_in
from txstore._display import counted, label_ranges, place_text
from txstore._errors import TxstoreError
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
    """For each of those, the same in words, such as "added 2025-03-08"."""
    resized: set[str] = field(default_factory=set)
    """The arrays whose labels came, went or moved. The lines say more of them than their shapes and chunks would."""


def summarize(diff: Diff, paths: list[str]) -> Summary:
    """Say by label what differs in some arrays, which both sides must have."""
    summary, budget = Summary(), Budget(_CHUNKS_READ, _BYTES_READ)
    _, after = datasets = diff._datasets()
    for path in sorted(paths, key=lambda path: not after.labellings_in(path)):  # the labels themselves come first
        try:
            with reading(f"the array {path!r}"):
                _add(summary, Comparison.by_label(*versions_in(diff, path, datasets)), budget)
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
    kinds = (
        (changed, found.changed, steps.changed),
        ("added", found.added, steps.added),
        ("removed", found.removed, steps.removed),
    )
    places = {verb: place_text(new.dimension(axis), labels, at) for verb, labels, at in kinds if len(labels)}
    summary.phrases[new.path] = [f"{verb} {place}" for verb, place in places.items()]
    if coordinate.info.path == new.path and (labelling := new.dataset.labelling_along(new.path, axis)):
        for verb, labels, positions in kinds[1:]:
            if len(labels):
                what = f"{counted(len(labels), 'label')} of /{labelling.path}"
                summary.lines.append((verb, f"{what}: {label_ranges(labels, positions)}"))
        if not (found or comparison.axes[axis].is_in_place):
            summary.lines.append(("changed", f"the order of the labels of /{labelling.path}"))
    elif changed in places:
        summary.lines.append((changed, f"/{new.path} at {places[changed]}"))
    differing = [axis for axis, pairing in enumerate(comparison.axes) if not pairing.is_unchanged]
    if differing and all(new.coordinate(axis) for axis in differing):
        summary.resized.add(new.path)
