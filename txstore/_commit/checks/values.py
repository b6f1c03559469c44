"""The checks of an array's values: that they are in a range, and that few enough in each step are missing.

A range concerns each value alone, so only novel chunks are read for it. The missing share concerns a whole step, of
which a change may have rewritten only a part. The rest is then read only if the step may have got worse.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from txstore._commit.checks.failures import LISTED, Failures, place_of, unless_unreadable
from txstore._commit.checks.novelty import Novelty
from txstore._commit.checks.survey import Cells, Outliers, Survey, positions_in, slabs_in
from txstore._dataset.versions import Version
from txstore._display import counted, from_to, percent
from txstore._errors import Message, TxstoreError
from txstore._format.rows import Ints
from txstore._model import limits
from txstore._model.checks import ArrayChecks
from txstore._model.gaps import are_missing
from txstore._model.untrusted import reading
from txstore._runtime import Progress

_MOST_CELLS_IN_A_STEP = 2**62


def check_values(
    array: Version, checks: ArrayChecks, passed: Sequence[Version], failures: Failures, progress: Progress
) -> None:
    """Check an array's values, other than those that it shares with some versions which have `passed`."""
    if any(version.node == array.node and version.info.meaning == array.info.meaning for version in passed):
        return
    _require_within_limits(array, checks)
    if checks.range and (array.info.dtype.kind not in "biuf" or array.info.holds_dates):
        failures.add("range", "it does not hold plain numbers, so it has no range")
        checks = ArrayChecks(max_missing=checks.max_missing)
    if checks.max_missing is not None and 0 in array.shape[1:] and array.shape[0]:
        failures.add("max_missing", "its steps have no cells at all")
    if checks == ArrayChecks() or 0 in array.shape:
        return
    with reading(f"the values of {array.path!r}"):
        if array.shape:
            _ArrayCheck(array, checks, failures, progress).run(passed)
        else:
            _check_scalar(array, checks, failures)


def _require_within_limits(array: Version, checks: ArrayChecks) -> None:
    if array.metadata.layout is None or array.metadata.grid is None:
        raise TxstoreError("Its chunk grid or its chunk keys are of a kind that txstore does not know.")
    steps = array.shape[:1] if checks.max_missing is not None else ()
    if max([*steps, *array.info.grid.counts], default=0) > limits.LABELS:
        raise TxstoreError(f"It has more steps, or more chunks along an axis, than the limit of {limits.LABELS:,}.")
    if _cells_in_a_step(array) > _MOST_CELLS_IN_A_STEP:
        raise TxstoreError(f"Its steps have more cells than the limit of {_MOST_CELLS_IN_A_STEP:,}.")


def _check_scalar(array: Version, checks: ArrayChecks, failures: Failures) -> None:
    cells = Cells.of(np.atleast_1d(array.array.read()), array.info, checks.range)
    if cells.outside.any():
        failures.add("range", f"its value {_number_text(cells.values[0])} is {_outside_text(checks)}")
    if cells.missing.any() and checks.max_missing is not None and checks.max_missing < 1:
        failures.add("max_missing", _missing_text(1, 1, checks.max_missing))


class _ArrayCheck:
    """The checks of one array that has cells and at least one axis."""

    def __init__(self, array: Version, checks: ArrayChecks, failures: Failures, progress: Progress) -> None:
        self._array, self._checks, self._failures, self._progress = array, checks, failures, progress
        self._grid = array.info.grid
        numbers = np.empty(1, array.info.dtype)
        numbers[0] = array.array.fill_value
        self._fill = Cells.of(numbers, array.info, checks.range)

    def run(self, passed: Sequence[Version]) -> None:
        novelty = self._novelty(passed)
        novel_cells = novelty.cells_per_step()
        survey = Survey(self._array, self._checks, self._progress).read(novelty)
        self._report_outliers(survey.outliers)
        if not survey.is_cut_short:
            self._report_unwritten(novel_cells - survey.stored)
        if self._checks.max_missing is not None and not survey.is_cut_short:
            self._check_missing(novelty, novel_cells, survey)
        self._report_unreadable(survey)

    def _novelty(self, passed: Sequence[Version]) -> Novelty:
        """Return what differs from the first version that has passed, in the bands that differ from the others too."""
        # If steps have lost cells, fewer of the rest may be missing, and a version that passed vouches for nothing.
        useful = [version for version in passed if self._most_missing(version) <= self._most_missing(self._array)]
        novelty = Novelty.between(useful[0] if useful else None, self._array)
        for version in useful[1:]:
            novelty = novelty.only_in(Novelty.between(version, self._array).bands())
        return novelty

    # The range

    def _report_outliers(self, batches: list[Outliers]) -> None:
        if not batches:
            return
        counts, values, cells = (np.concatenate(column, axis=-1) for column in zip(*batches, strict=True))
        steps, firsts, step_of = np.unique(cells[0], return_index=True, return_inverse=True)
        totals = np.bincount(step_of, counts).astype(np.int64)

        def say(run: slice) -> str:
            first, count = firsts[run.start], int(totals[run].sum())
            axes = range(0 if run.stop - run.start > 1 else 1, len(cells))
            places = [place_of(self._array, axis, range(cells[axis, first], cells[axis, first] + 1)) for axis in axes]
            example = _number_text(values[first]) + (f" at {', '.join(places)}" if places else "")
            what = f"{counted(count, 'value')} {_outside_text(self._checks)}"
            return f"{what}, such as {example}" if count > 1 else f"{what}: {example}"

        self._failures.add_at_steps("range", self._array, steps, say)

    def _report_unwritten(self, cells_per_step: Ints) -> None:
        """Report the bands that have cells with no chunk, if the fill value is outside the range."""
        if self._fill.outside.any():
            fill = _number_text(self._fill.values[0])
            what = f"cells with no chunk read as the fill value {fill}, which is {_outside_text(self._checks)}"
            self._failures.add_at_bands("range", self._array, np.flatnonzero(cells_per_step), what)

    # The missing share

    def _check_missing(self, novelty: Novelty, novel_cells: Ints, survey: Survey) -> None:
        size, most = _cells_in_a_step(self._array), self._most_missing(self._array)
        steps, missing = self._missing_in(novel_cells, survey)
        unread = size - novel_cells[self._grid.chunks_at(0, steps)]

        # A step that has passed still does, unless it has gained more missing cells than its growth allows.
        is_doubtful = (unread > 0) & (missing + unread > most)
        if novelty.old is not None:
            allowance = most - self._most_missing(novelty.old)
            is_doubtful &= missing > allowance
            is_doubtful &= missing - self._missing_before(novelty, steps[is_doubtful])[steps] > allowance

        is_known = unread == 0
        found = [(steps[is_known], missing[is_known])]
        if is_doubtful.any():
            whole = Novelty.of_bands(self._array, np.unique(self._grid.chunks_at(0, steps[is_doubtful])))
            again = Survey(self._array, ArrayChecks(max_missing=self._checks.max_missing), self._progress).read(whole)
            self._report_unreadable(again)
            found += [] if again.is_cut_short else [self._missing_in(whole.cells_per_step(), again)]
        steps, missing = map(np.concatenate, zip(*found, strict=True))
        self._report_missing(steps[missing > most], missing[missing > most])

    def _missing_in(self, novel_cells: Ints, survey: Survey) -> tuple[Ints, Ints]:
        """Return the steps that have missing novel cells, and how many. Those that could not be read are left out."""
        unwritten = (novel_cells - survey.stored) * self._fill.missing[0]
        steps = np.union1d(np.flatnonzero(survey.missing), positions_in(self._array, 0, np.flatnonzero(unwritten)))
        unreadable = np.concatenate([np.empty(0, np.int64), *itertools.chain(*survey.unreadable.values())])
        steps = steps[~np.isin(self._grid.chunks_at(0, steps), unreadable)]
        return steps, survey.missing[steps] + unwritten[self._grid.chunks_at(0, steps)]

    def _missing_before(self, novelty: Novelty, steps: Ints) -> Ints:
        """Count, for each step, the cells of its novel chunks that were missing in the old version too.

        Only the bands of the given steps are read. What cannot be read is not counted, which errs on the safe side.
        """
        counts, old = np.zeros(self._array.shape[0], np.int64), novelty.old
        if old is None or not len(steps):
            return counts
        is_wanted = np.zeros(self._grid.counts[0], bool)
        is_wanted[self._grid.chunks_at(0, steps)] = True
        with unless_unreadable():
            for slab in slabs_in(self._array, novelty.only_in(is_wanted).stored()):
                block = old.read([axis.old_of(along) for axis, along in zip(novelty.axes, slab, strict=True)])
                was_missing = are_missing(block.numbers, old.info) & block.exists
                counts[slab[0]] += np.count_nonzero(was_missing.reshape(len(slab[0]), -1), axis=1)
        return counts

    def _most_missing(self, version: Version) -> int:
        """Return how many cells of one of a version's steps may be missing."""
        limit, size = self._checks.max_missing or 0, _cells_in_a_step(version)
        most = math.floor(Fraction(limit) * size)
        # As floats, 0.3 and 1/3 are a little less than they are meant to be.
        return most + 1 if size and (most + 1) / size <= limit else most

    def _report_missing(self, steps: Ints, counts: Ints) -> None:
        order = np.argsort(steps)
        shares = counts[order] / _cells_in_a_step(self._array)

        def say(run: slice) -> str:
            return _missing_text(float(shares[run].min()), float(shares[run].max()), self._checks.max_missing or 0)

        self._failures.add_at_steps("max_missing", self._array, steps[order], say)

    # What could not be read

    def _report_unreadable(self, survey: Survey) -> None:
        reasons = list(survey.unreadable.items())
        for reason, lots in reasons[:LISTED]:
            what = Message("it cannot be read. ", reason)
            if lots:
                self._failures.add_at_bands("readable", self._array, np.unique(np.concatenate(lots)), what)
            else:
                self._failures.add("readable", what)
        if len(reasons) > LISTED:
            self._failures.add("readable", f"{counted(len(reasons) - LISTED, 'more part')} of it cannot be read either")
        if survey.is_cut_short:
            self._failures.add("readable", "the check stopped there, so more may be wrong")


def _cells_in_a_step(version: Version) -> int:
    return math.prod(version.shape[1:])


def _number_text(number: object) -> str:
    """Write a number with all the digits of its type, so that one just outside a range does not look like its end."""
    return str(number).removesuffix(".0")


def _outside_text(checks: ArrayChecks) -> str:
    return "outside the range " + " to ".join(map(_number_text, checks.range or ()))


def _missing_text(least: float, most: float, limit: float) -> str:
    shares = from_to(percent(share, limit) for share in (least, most))
    return f"{shares} missing, and " + (f"at most {limit * 100:.10g}% is allowed" if limit else "none is allowed")
