"""The screens of history, with its graph, and of branches and tags."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from txstore._api.door import all_history, tips
from txstore._lanes import LaneRow, Lanes
from txstore._serve.pages.query import Query
from txstore._serve.pages.site import Screen, Site

if TYPE_CHECKING:
    from txstore import SnapshotInfo

_COMMITS_PER_PAGE = 50
_REFS_PER_PAGE = 200
_ROW_HEIGHT = 56  # as in page.css
_LANE_WIDTH = 14
_LANES_DRAWN = 10  # any more share the last one, so that there is room for the messages
_COLOURS = 6


class NamedTip(NamedTuple):
    """A branch or a tag, and the snapshot that it points at."""

    kind: str
    name: str
    snapshot_id: str


class _Line(NamedTuple):
    colour: int
    path: str


class _Row(NamedTuple):
    snapshot: SnapshotInfo
    refs: list[NamedTip]
    lines: list[_Line]
    dot: int
    colour: int


def history(site: Site, query: Query) -> Screen:
    repository, rev = site.repository, query.text("rev")
    snapshots = repository.ancestry(snapshot_id=site.snapshot(rev).id) if rev else all_history(repository)
    lanes = Lanes()  # laid out from the newest, so that lines go on from one page to the next
    page = query.paged(((each, lanes.step(each.id, each.parent_ids)) for each in snapshots), _COMMITS_PER_PAGE)

    all_refs = list_refs(site)
    refs_at = defaultdict(list)
    for ref in all_refs:
        refs_at[ref.snapshot_id].append(ref)
    rows = [
        _Row(snapshot, refs_at[snapshot.id], _lines(snapshot, step), _x(step.own), step.own % _COLOURS)
        for snapshot, step in page.items
    ]
    last_lane = max((max([step.own, *step.ending, *step.starting, *step.passing]) for _, step in page.items), default=0)
    graph = {"width": _x(last_lane) + _LANE_WIDTH // 2, "height": _ROW_HEIGHT}
    return Screen("history.html", {"rev": rev, "page": page, "rows": rows, "graph": graph, "refs": all_refs})


def refs(site: Site, query: Query) -> Screen:
    return Screen("refs.html", {"page": query.paged(list_refs(site), _REFS_PER_PAGE)})


def list_refs(site: Site) -> list[NamedTip]:
    branches, tags = tips(site.repository)
    return [
        *(
            NamedTip("branch", name, branches[name])
            for name in sorted(branches, key=lambda name: (name != "main", name))
        ),
        *(NamedTip("tag", name, tags[name]) for name in sorted(tags, reverse=True)),  # names mostly grow with time
    ]


def _lines(snapshot: SnapshotInfo, step: LaneRow) -> list[_Line]:
    top, middle, bottom = 0, _ROW_HEIGHT // 2, _ROW_HEIGHT
    above = [step.own] * step.has_child + step.ending
    below = [step.own] * bool(snapshot.parent_ids) + step.starting
    ends = [
        *((lane, _x(lane), top, _x(lane), bottom) for lane in step.passing),
        *((lane, _x(lane), top, _x(step.own), middle) for lane in above),
        *((lane, _x(step.own), middle, _x(lane), bottom) for lane in below),
    ]
    colours = {
        f"M{x0} {y0}C{x0} {(y0 + y1) // 2} {x1} {(y0 + y1) // 2} {x1} {y1}": min(lane, _LANES_DRAWN - 1) % _COLOURS
        for lane, x0, y0, x1, y1 in ends
    }
    return [_Line(colour, path) for path, colour in colours.items()]


def _x(lane: int) -> int:
    return min(lane, _LANES_DRAWN - 1) * _LANE_WIDTH + _LANE_WIDTH // 2
