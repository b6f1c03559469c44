"""What the page's script asks for: the value under the pointer, and where a rev points now."""

from __future__ import annotations

from http import HTTPStatus
from typing import Any

from txstore._serve.failures import PageError
from txstore._serve.pages.pictures import readouts
from txstore._serve.pages.pictures.planes import read_plane
from txstore._serve.pages.pictures.slices import choose, narrowed
from txstore._serve.pages.query import Query
from txstore._serve.pages.review import Review
from txstore._serve.pages.site import Site
from txstore._serve.pages.tree import subject_at


def tip(site: Site, query: Query) -> dict[str, Any]:
    return {"id": site.id_of(query.rev)}


def value(site: Site, query: Query) -> dict[str, Any]:
    """Describe one cell of the slice that the query asks for, which is what lies under the pointer.

    It is the cell that a pixel would show: the farthest from the `usual` value or, since the snapshot `before`, the
    one that changed most.
    """
    subject = subject_at(site.session(query.rev), query.path)
    array = subject.array
    if not (array.has_numbers and array.info.shape and all(array.info.shape)):
        raise PageError("This array has no picture.", HTTPStatus.BAD_REQUEST)
    array.require_readable()
    choice, before = choose(query, array, subject.dimensions), query.text("before")
    with site.drawing:
        if before:
            pair = Review(site, site.session(before).snapshot_id, subject.snapshot_id).pair(query.path)
            cut = narrowed(choice.cut, choice.focus, array, pair.affords)
            cell = readouts.pointed_at(pair.gaps(cut.channels[0])[0], 0)
            text = pair.readout(readouts.box_at(cut, cell))
        else:
            cut = narrowed(choice.cut, choice.focus, array)
            cell = readouts.pointed_at(read_plane(array, cut.channels[0]), query.number("usual") or 0)
            text = readouts.readout(array, subject.dimensions, readouts.box_at(cut, cell))
    # JSON can hold half of a surrogate pair, and UTF-8 cannot.
    return {"text": text.encode(errors="replace").decode(), "cell": {f"i{axis}": str(at) for axis, at in cell.items()}}
