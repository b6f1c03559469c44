"""The checks of a dimension: that it is long enough, that its labels have no gaps, and that the newest is recent."""

from __future__ import annotations

import numpy as np

from txstore._commit.checks.failures import LISTED, Failures, place_of
from txstore._commit.checks.novelty import Novelty
from txstore._dataset.tree_dataset import TreeDataset
from txstore._dataset.versions import Version
from txstore._display import counted, duration, from_to, label_text, listed
from txstore._errors import TxstoreError
from txstore._model import limits
from txstore._model.checks import DimensionChecks
from txstore._model.gaps import are_missing
from txstore._model.labels import decode_labels
from txstore._model.moments import has_real_dates, newest_label
from txstore._model.spacing import Spacing, Step
from txstore._model.times import parse_age
from txstore._model.untrusted import reading


def check_dimension(
    dataset: TreeDataset, checks: DimensionChecks, passed: TreeDataset | None, now_ns: int | None, failures: Failures
) -> None:
    """Check the dimension at the path of `failures`. Labels that it shares with a tree which `passed` are not read."""
    path = failures.path
    if not (lengths := dataset.lengths(path)):
        failures.add("exists", f"there is no such dimension{_suggestion(dataset, path)}")
        return
    if len(lengths) > 1:
        each = listed([f"{length:,} in {array}" for length, array in sorted(lengths.items())])
        failures.add("dimensions", f"its length is {each}, and must be the same in all")
    if checks.min_length is not None and min(lengths) < checks.min_length:
        failures.add("min_length", f"{counted(min(lengths), 'step')}, and there must be at least {checks.min_length:,}")

    step = None if checks.step is None else Step.of(checks.step)
    max_age = None if now_ns is None else checks.max_age
    if step is None and max_age is None:
        return
    coordinate = Version.of(dataset, path) if dataset.is_coordinate(path) else None
    if coordinate is None:
        failures.add("step" if step else "max_age", "it has no coordinate to check")
        return
    if coordinate.shape[0] > limits.LABELS:
        raise TxstoreError(f"It has more steps than the limit of {limits.LABELS:,}.")
    with reading(f"the values of {path!r}"):
        if step:
            _check_step(coordinate, step, Version.of(passed, path) if passed else None, failures)
        if max_age and now_ns is not None:
            _check_age(coordinate, max_age, now_ns, failures)


def check_dates_stay(standard: TreeDataset, dataset: TreeDataset, failures: Failures) -> None:
    """Keep a dimension's labels dates. With the units "days", they would still be evenly spaced."""
    before, after = (Version.of(each, failures.path) for each in (standard, dataset))
    if before and after and before.info.holds_dates and not after.info.holds_dates:
        failures.add(
            "units", f"its values are no longer dates, as its units are {after.info.attributes.get('units')!r}"
        )


def _check_step(coordinate: Version, step: Step, passed: Version | None, failures: Failures) -> None:
    if cause := step.why_unsuited(coordinate.info):
        failures.add("step", cause)
        return
    changed = np.flatnonzero(Novelty.by_position(passed, coordinate).bands())
    if not len(changed):
        return
    # Two labels that have passed are read too, as they show which way the rest must run.
    start = max(coordinate.info.grid.span(0, int(changed[0])).start - 2, 0)
    numbers = coordinate.array.read((slice(start, None),))
    if len(absent := np.flatnonzero(are_missing(numbers, coordinate.info))):
        failures.add("step", f"{counted(len(absent), 'step')} with no value, the first at index {start + absent[0]}")
        return

    spacing, rule = Spacing(coordinate.info, numbers, step), f"and the step must be {step.text}"
    breaks = spacing.breaks().tolist()
    for position in breaks[:LISTED]:
        before, label = map(label_text, decode_labels(coordinate.info, numbers[position - 1 : position + 1]))
        if skip := spacing.skip_before(position):
            place = from_to(map(label_text, (skip.first, skip.last)))
            failures.add("step", f"{counted(skip.labels, 'step')} missing between {before} and {label}, {rule}", place)
        else:
            failures.add("step", f"it comes after {before}, {rule}", label)
    if rest := breaks[LISTED:]:
        place = place_of(coordinate, 0, range(start + rest[0], start + rest[-1] + 1))
        failures.add("step", f"{counted(len(rest), 'more value')} unevenly spaced, {rule}", place)


def _check_age(coordinate: Version, max_age: str, now_ns: int, failures: Failures) -> None:
    if not has_real_dates(coordinate.info):
        failures.add("max_age", "its values are not dates in the standard calendar, so they have no age")
        return
    if (newest := newest_label(*coordinate.numbers_along(0), now_ns)) is None:
        failures.add("max_age", f"it has no steps, and the newest may be at most {max_age} old")
        return
    (label, age), allowed = newest, parse_age(max_age)
    assert age is not None and allowed is not None
    if age > allowed:
        what = f"the newest step is {duration(age)} old, and at most {max_age} is allowed"
        failures.add("max_age", what, label_text(label))


def _suggestion(dataset: TreeDataset, path: str) -> str:
    """Name a dimension that may have been meant, which is one of that name in another group."""
    axes = [axis for each in dataset.paths_below("") for axis in dataset.axes_of(each)]
    if not axes:
        return ", as no array names its dimensions"
    namesake = next((axis for axis in axes if axis.name == path.rpartition("/")[2]), None)
    return f", though there is {dataset.home_of(namesake)!r}" if namesake else ""
