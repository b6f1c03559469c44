"""One array in two snapshots, with its cells paired as a Diff pairs them. Slices are those of the new version."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from txstore._dataset.boxes import Box, boxes_of, slabs_of
from txstore._dataset.comparison import Comparison, TooMuchError
from txstore._dataset.label_diff import added_and_removed
from txstore._dataset.pairing import NONE
from txstore._dataset.partial_reads import read_what_can_be
from txstore._dataset.versions import Version, is_unavailable
from txstore._errors import TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._model import differences
from txstore._model.grid import Grid
from txstore._model.values import Decoded, Values
from txstore._serve.pages.pictures import readouts
from txstore._serve.pages.pictures.bounded_array import (
    MOST_CELLS,
    MOST_CHUNKS,
    BoundedArray,
    cells_in_a_chunk,
    positions_in,
)
from txstore._serve.pages.pictures.dimensions import dimensions_of
from txstore._serve.pages.pictures.planes import Floats, Pixels, Plane
from txstore._serve.pages.pictures.slices import Slice
from txstore._serve.pages.pictures.viewer import Subject


def subject_of(snapshot_id: str, version: Version) -> Subject:
    """Return a version to show. A Diff pairs no steps by an auxiliary coordinate, so none is named by one."""
    array = BoundedArray(version.array)
    return Subject(snapshot_id, array, dimensions_of(array, by_auxiliary=False))


class Pair:
    """Making one raises IncomparableError if the cells cannot be paired, and a PageError if they may not be read."""

    def __init__(self, old: Subject, new: Subject, versions: tuple[Version, Version]) -> None:
        self.old, self.new = old, new
        for subject in (old, new):
            subject.array.require_readable()
        for axis in range(min(len(version.shape) for version in versions)):
            if versions[0].may_have_other_labels(versions[1], axis):  # then all of them are read
                for subject in (old, new):
                    if coordinate := subject.dimensions[axis].coordinate:
                        coordinate.require_readable()
        self.comparison = Comparison.by_label(*versions)
        self.unpaired = [added_and_removed(self.comparison, axis) for axis in range(len(new.dimensions))]
        """For each axis, the new positions that were added, and the old ones that were removed."""
        self.old_axes = self.comparison.old.order
        """The old version's own number for each axis."""

    @property
    def have_same_units(self) -> bool:
        """Whether one can be subtracted from the other. Units that were only given or taken away are no obstacle."""
        old, new = self.old.array, self.new.array
        are_times = old.info.time_units is not None and new.info.time_units is not None
        return are_times or old.units == new.units or not (old.units and new.units)

    @property
    def has_other_bands(self) -> bool:
        """Whether an axis that may hold colours has other steps than before, so that each must be shown alone."""
        return any(
            (self.new.dimensions[axis].may_be_colours or self.old.dimensions[own].may_be_colours)
            and not self.comparison.axes[axis].is_unchanged
            for axis, own in enumerate(self.old_axes)
        )

    # Where cells were, and are

    def was_removed(self, old_axis: int, position: int) -> bool:
        return position in self.unpaired[self.old_axes.index(old_axis)][1]

    def earlier(self, cut: Slice) -> Slice | None:
        """Return the slice of the old version that has the same cells, or None if the slice is of a step that is new.

        Where all of an axis is shown, so is all that it had before, with any labels that have been removed.
        """
        parts = {}
        for axis, (part, pairing) in enumerate(zip(cut.parts, self.comparison.axes, strict=True)):
            is_whole = axis in cut.shown and len(part) == pairing.new_length
            parts[self.old_axes[axis]] = range(pairing.old_length) if is_whole else self._earlier_part(axis, part)
        if not all(parts.values()):
            return None
        colours = None if cut.colours is None else self.old_axes[cut.colours]
        return Slice(self.old_axes[cut.x], self.old_axes[cut.y], tuple(parts[axis] for axis in sorted(parts)), colours)

    def later(self, old_positions: Mapping[int, int]) -> dict[int, int] | None:
        """Return where some of the old version's positions are now, by axis, or None if any has been removed."""
        found = {}
        for own_axis, position in old_positions.items():
            axis = self.old_axes.index(own_axis)
            pairing = self.comparison.axes[axis]
            if self.was_removed(own_axis, position):
                return None
            if pairing.is_in_place:
                found[axis] = position
            else:
                found[axis] = int(np.argmax(pairing.old_of(np.arange(pairing.new_length)) == position))
        return found

    def shared_cells(self, cut: Slice) -> int:
        """Count the cells of a slice that both versions have."""
        return math.prod(len(self._shared(axis, part)) for axis, part in enumerate(cut.parts))

    def _shared(self, axis: int, part: range) -> range | Ints:
        pairing = self.comparison.axes[axis]
        if pairing.is_in_place:
            return range(part.start, min(part.stop, pairing.old_length))
        positions = np.arange(part.start, part.stop)
        return positions[pairing.old_of(positions) != NONE]

    def _earlier_part(self, axis: int, part: range) -> range:
        shared = self._shared(axis, part)
        if isinstance(shared, range):
            return shared
        old = self.comparison.axes[axis].old_of(shared)
        return range(int(old.min()), int(old.max()) + 1) if len(old) else range(0)

    # What differs

    def affords(self, cut: Slice) -> bool:
        earlier = self.earlier(cut)
        if not self.new.array.affords(cut.parts):
            return False
        return earlier is None or (self.old.array.affords(earlier.parts) and self._suspects(cut) is not None)

    def gaps(self, cut: Slice, has_values: Mask | bool = True) -> tuple[Plane, int]:
        """Return the new values less the old ones, and how many differ. Only chunks that may differ are read.

        A cell that is missing on just one side counts as infinite. `has_values` are the pixels that are not blank in
        the new version.
        """
        plane, differing = Plane(cut), 0

        def read(slab: Box) -> list[Values]:
            return [block.numbers.reshape([*map(len, slab)]) for block in self.comparison.read_both(slab)]

        def subtract(old_numbers: Values, new_numbers: Values) -> Decoded:
            nonlocal differing
            gaps, differs = _subtracted(self.old.array.decoded(old_numbers), self.new.array.decoded(new_numbers))
            differing += int(np.count_nonzero(differs))
            return gaps

        new = self.comparison.new
        grid, runtime = Grid.regular(new.shape, new.inner_shape), new.dataset.connection.runtime
        for slab, found in read_what_can_be(read, self._slabs(cut), grid, runtime):
            if isinstance(found, TxstoreError):
                plane.add_failure(slab, found)
            else:
                plane.add(slab, subtract, *found)
        rows = np.ones(1) if cut.is_line else self._shared_in_each(cut.y, plane.rows)
        areas = np.outer(rows, self._shared_in_each(cut.x, plane.columns)) * has_values
        plane.fill_the_rest(Decoded(np.zeros(1), np.zeros(1, bool), None), areas)
        return plane, differing

    def readout(self, box: Box) -> str:
        """Say what a cell held and holds, and where it is."""
        place = readouts.place_of(self.new.array, self.new.dimensions, box)
        try:
            old, new = self.comparison.read_both(box)
        except TxstoreError as error:
            if not is_unavailable(error):
                raise
            return f"unreadable at {place}"
        before, after = self.old.array.decoded(old.numbers), self.new.array.decoded(new.numbers)
        now = readouts.with_units(self.new.array, after)
        if not old.exists.all():
            return f"{now}, which was added, at {place}"
        if not differences.differing(before, after).any() and self.have_same_units:
            return f"{now}, as before, at {place}"
        return f"{readouts.with_units(self.old.array, before)} → {now} at {place}"

    def _suspects(self, cut: Slice) -> Ints | None:
        """Return the chunks of a slice that may differ, or None if they are more than a picture can afford."""
        each = cells_in_a_chunk(self.comparison.new.chunk_shape, cut.parts)
        found, count = [np.empty((len(cut.parts), 0), np.int64)], 0
        try:
            for batch in self.comparison.suspects_within(cut.parts):
                found.append(batch)
                count += batch.shape[1]
                if count > MOST_CHUNKS or min(count * each, math.prod(map(len, cut.parts))) > MOST_CELLS:
                    return None
        except TooMuchError:
            return None
        return np.hstack(found)

    def _slabs(self, cut: Slice) -> list[Box]:
        new, suspects = self.comparison.new, self._suspects(cut)
        slabs: list[Box] = []
        assert suspects is not None
        for box in boxes_of(suspects, cells_in_a_chunk(new.chunk_shape, cut.parts)):
            cells = positions_in(Grid.regular(new.shape, new.chunk_shape), box, cut.parts)
            shared = [
                along[axis.old_of(along) != NONE] for axis, along in zip(self.comparison.axes, cells, strict=True)
            ]
            slabs += slabs_of(shared, new.inner_shape) if all(map(len, shared)) else ()
        return slabs

    def _shared_in_each(self, axis: int, pixels: Pixels) -> Floats:
        """Count, for each pixel along a side, its positions that both versions have."""
        shared = self._shared(axis, pixels.part)
        before = (
            np.minimum(pixels.edges, shared.stop) if isinstance(shared, range) else shared.searchsorted(pixels.edges)
        )
        return np.diff(before).astype(np.float64)


def _subtracted(old: Decoded, new: Decoded) -> tuple[Decoded, Mask]:
    """Return the new values less the old ones, and which of them differ."""
    differs = differences.differing(old, new)
    are_both_there = differs & ~old.missing & ~new.missing
    gaps = np.where(differs, np.inf, 0.0)
    increases = differences.increases(old.select(are_both_there), new.select(are_both_there))
    gaps[are_both_there] = np.where(np.isfinite(increases), increases, np.inf)
    return Decoded(gaps, old.missing & new.missing, None), differs
