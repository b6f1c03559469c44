"""The viewer of one version of an array: a slice and, for a cell that is chosen in it, the series at that place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from txstore._serve.failures import PageError
from txstore._serve.pages import wording
from txstore._serve.pages.pictures import readouts
from txstore._serve.pages.pictures.bounded_array import BOUND, BoundedArray
from txstore._serve.pages.pictures.colours import Scale
from txstore._serve.pages.pictures.controls import Controls
from txstore._serve.pages.pictures.figures import Figure, Quantity
from txstore._serve.pages.pictures.levels import coarser_level
from txstore._serve.pages.pictures.planes import Plane, read_plane
from txstore._serve.pages.pictures.slices import SLICE_NAMES, Slice, choose, given_positions, narrowed
from txstore._serve.pages.pictures.tables import table_of
from txstore._serve.pages.pictures.viewer import Subject, Viewer, part_in_words

PlaneReader = Callable[[BoundedArray, Slice], Plane]


@dataclass
class ArrayViewer(Viewer):
    extremes: dict[str, str] = field(default_factory=dict)
    """Links that choose the cell with the lowest value, that with the highest, and one that is infinite."""
    series: Figure | None = None
    series_notes: list[str] = field(default_factory=list)
    series_links: dict[str, str] = field(default_factory=dict)


def view_array(viewer: ArrayViewer, subject: Subject, read_series: PlaneReader) -> None:
    """Fill in a viewer. A series costs much and stays the same from step to step, so the caller may remember it."""
    with viewer.catching():
        planes = show_alone(viewer, subject, "")
        controls = viewer.controls
        if controls is None:
            return
        viewer.figures[0].probe["choose"] = controls.query.changed()
        if len(planes) == 1 and planes[0].cut == controls.cut:
            ends = {"lowest": planes[0].low, "highest": planes[0].high}
            viewer.extremes = {name: controls.choosing(end.cell) for name, end in ends.items() if end and end.cell}
            if planes[0].infinite_cell:
                viewer.extremes["infinite"] = controls.choosing(planes[0].infinite_cell)
        if controls.choice.has_cell and not controls.cut.is_line and controls.cut.colours is None:
            _add_series(viewer, subject, controls, read_series)


def show_alone(viewer: Viewer, subject: Subject, title: str) -> list[Plane]:
    """Show an array's one value, its table, or the slice that the query asks for. Return any planes that were drawn."""
    array = subject.array
    if 0 in array.info.shape:
        raise PageError("This array is empty, so there is nothing to show.")
    array.require_readable()
    if not array.info.shape:
        viewer.scalar = scalar_text(array)
        return []
    if not array.has_numbers:
        positions, viewer.notes = given_positions(viewer.query, subject.dimensions)
        viewer.table = table_of(array, subject.dimensions, viewer.query.without(SLICE_NAMES), positions)
        return []

    choice = choose(viewer.query, array, subject.dimensions, may_crop=True)
    if level := coarser_level(array, choice.cut):
        cut, (source, source_cut) = choice.cut, level
    else:
        cut = source_cut = narrowed(choice.cut, choice.focus, array)
        source = array
    viewer.control(subject, choice, cut)
    viewer.drawn = source, source_cut
    planes = [read_plane(source, channel) for channel in source_cut.channels]
    viewer.tell_of_failures(subject if source is array else subject.of(source), planes)
    quantity = viewer.quantity(array, planes, in_colour=cut.colours is not None)
    figure = viewer.figure(title, subject, cut, planes, quantity)
    if source is not array:
        figure.caption += f", in /{source.info.path}"
        viewer.notes.append(
            f"This is drawn from a coarser level of the pyramid, /{source.info.path}, of "
            f"{wording.lengths(source.info.shape)}. A value that you point at is this array's own."
        )
    if choice.has_cell:
        figure.readout = readouts.readout(array, subject.dimensions, readouts.box_at(cut, choice.positions))
    viewer.figures.append(figure)
    return planes


def scalar_text(array: BoundedArray) -> str:
    return readouts.with_units(array, array.decoded(array.stored([])))


def _add_series(viewer: ArrayViewer, subject: Subject, controls: Controls, read: PlaneReader) -> None:
    """Add the line through the chosen cell: along the axis that the query names, or else along dates if it has any."""
    array, choice = subject.array, controls.choice
    candidates = [each.dimension for each in controls.fixed if each.dimension.length > 1]
    if not candidates:
        return
    along = min(candidates, key=lambda each: (str(each.axis) != viewer.query.text("along"), not each.holds_dates))
    cell = Slice(along.axis, along.axis, tuple(range(at, at + 1) for at in choice.focus))
    cut = narrowed(cell.with_part(along.axis, range(along.length)), choice.focus, array)

    plane = read(array, cut)
    viewer.series_notes += [problem.words for problem in readouts.failures_in(array, subject.dimensions, [plane])]
    place = ", ".join(each.dimension.place(choice.positions[each.dimension.axis]) for each in controls.shown)
    quantity = Quantity(Scale.over(plane), array.units, array.dates)
    viewer.series = viewer.figure(f"The series at {place}", subject, cut, [plane], quantity)
    viewer.series.probe["choose"] = controls.query.changed()
    if part := part_in_words(subject.dimensions, cut):
        viewer.series_notes.append(f"This shows only {part}. {BOUND}.")
    alone = {"x": along.axis, "y": along.axis} | {f"r{axis}": None for axis in choice.zoomed}
    viewer.series_links = {"Open it by itself": controls.query.changed(**alone)}
    viewer.series_links |= {
        f"Along {each.name}": controls.query.changed(along=each.axis) for each in candidates if each is not along
    }
