"""The screen of history, with its graph and its search."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, date
from http import HTTPStatus
from typing import TYPE_CHECKING, NamedTuple

from txstore._api.histories import COMMITS_SEARCHED_FOR_A_PATH, PinnedHistory
from txstore._lanes import LaneRow, Lanes
from txstore._serve.failures import PageError
from txstore._serve.pages.query import Query
from txstore._serve.pages.refs import NamedTip, list_refs
from txstore._serve.pages.site import Screen, Site
from txstore._serve.pages.tree import is_plain

if TYPE_CHECKING:
    from txstore import SnapshotInfo

_COMMITS_PER_PAGE = 50
_SEARCH_NAMES = ("message", "author", "since", "until", "path")
_POSITIONS = range(2**62)
_ROW_HEIGHT = 56  # the least, as in page.css
_BELOW_ANY_ROW = 9999
_LANE_WIDTH = 14
_LANES_DRAWN = 10  # any more share the last one, so that there is room for the messages
_COLOURS = 6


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
    """Show a page of commits. The links to other pages have the `id` of the rev, or else the log's position `at`."""
    rev = query.text("rev")
    tip = site.snapshot(query.text("id") or rev).id if rev else None
    pinned = PinnedHistory(site.repository, tip, query.whole("at", _POSITIONS, _POSITIONS[-1]))
    is_current = site.id_of(rev) == tip if rev else pinned.is_current
    query = query.with_values(id=tip, at=None if rev else pinned.position)
    if not is_plain(query.path):
        raise PageError(f"“{query.path}” is not the path of an array or a group.", HTTPStatus.BAD_REQUEST)

    is_search = any(map(query.text, _SEARCH_NAMES))
    found = pinned.search(_search_of(query), query.path or None)
    lanes = Lanes()  # laid out from the newest, so that lines go on from one page to the next
    steps = ((each, lanes.step(each.id, () if is_search else each.parent_ids)) for each in found)
    page = query.paged(steps, _COMMITS_PER_PAGE)

    all_refs = list_refs(site)
    refs_at = defaultdict(list)
    for ref in all_refs:
        refs_at[ref.snapshot_id].append(ref)
    rows = [
        _Row(each, refs_at[each.id], [] if is_search else _lines(each, step), _x(step.own), step.own % _COLOURS)
        for each, step in page.items
    ]
    last_lane = max((max([step.own, *step.ending, *step.starting, *step.passing]) for _, step in page.items), default=0)
    values = {
        "query": query,
        "rev": rev,
        "page": page,
        "rows": rows,
        "graph": {"width": _x(last_lane) + _LANE_WIDTH // 2, "middle": _ROW_HEIGHT // 2},
        "refs": all_refs,
        "is_search": is_search,
        "is_current": is_current,
        "searched": COMMITS_SEARCHED_FOR_A_PATH if pinned.is_cut_short and not page.next else None,
    }
    return Screen("history.html", values)


def _search_of(query: Query) -> Callable[[SnapshotInfo], bool]:
    """Return the test of a commit: all the words in its message, a part of its author, and its day in UTC."""
    words, author = query.text("message").casefold().split(), query.text("author").casefold()
    since, until = query.day("since") or date.min, query.day("until") or date.max

    def accepts(commit: SnapshotInfo) -> bool:
        is_in_time = since <= commit.written_at.astimezone(UTC).date() <= until
        return is_in_time and author in commit.author.casefold() and all(w in commit.message.casefold() for w in words)

    return accepts


def _lines(snapshot: SnapshotInfo, step: LaneRow) -> list[_Line]:
    """Return the lines of a row. Those that leave it go on straight down, as a long message makes a row taller."""
    top, middle, bottom = 0, _ROW_HEIGHT // 2, _ROW_HEIGHT
    above = [step.own] * step.has_child + step.ending
    below = [step.own] * bool(snapshot.parent_ids) + step.starting
    ends = [
        *((lane, _x(lane), top, _x(lane), bottom) for lane in step.passing),
        *((lane, _x(lane), top, _x(step.own), middle) for lane in above),
        *((lane, _x(step.own), middle, _x(lane), bottom) for lane in below),
    ]
    colours = {}
    for lane, x0, y0, x1, y1 in ends:
        curve = f"M{x0} {y0}C{x0} {(y0 + y1) // 2} {x1} {(y0 + y1) // 2} {x1} {y1}"
        colours[curve + f"V{_BELOW_ANY_ROW}" * (y1 == bottom)] = min(lane, _LANES_DRAWN - 1) % _COLOURS
    return [_Line(colour, path) for path, colour in colours.items()]


def _x(lane: int) -> int:
    return min(lane, _LANES_DRAWN - 1) * _LANE_WIDTH + _LANE_WIDTH // 2
