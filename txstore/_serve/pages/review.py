"""What differs between two snapshots: the list of it, and one array or group in full."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from http import HTTPStatus
from typing import Any, NamedTuple

from txstore._dataset.comparison import Budget, TooMuchError
from txstore._dataset.diff import node_in_words, relabelled
from txstore._dataset.value_diff import compare_values
from txstore._dataset.versions import versions_in
from txstore._errors import TxstoreError
from txstore._format.documents import canonical
from txstore._format.keys import is_bookkeeping
from txstore._model.labels import IncomparableError
from txstore._model.metadata import Metadata
from txstore._serve.failures import PageError, explained
from txstore._serve.pages import wording
from txstore._serve.pages.pictures.bounded_array import MOST_BYTES, MOST_CHUNKS
from txstore._serve.pages.pictures.difference import DifferenceViewer, view_change
from txstore._serve.pages.pictures.pair import Pair, subject_of
from txstore._serve.pages.pictures.single import show_alone
from txstore._serve.pages.pictures.stops import Stops, find_stops
from txstore._serve.pages.query import Paged, Query, link
from txstore._serve.pages.site import Site
from txstore._serve.pages.tree import node_at

_CHANGES_PER_PAGE = 100


class Change(NamedTuple):
    verb: str
    name: str
    detail: str
    link: str | None


@dataclass(frozen=True)
class NodeReview:
    """One array or group. `old_path` is None if it was added, and `totals` is empty if they would cost too much."""

    old_id: str
    new_id: str
    path: str
    old_path: str | None
    kind: str
    summary: str
    facts: list[tuple[str, str | None, str | None]]
    viewer: DifferenceViewer | None
    totals: list[tuple[str, str]] | None

    @property
    def status(self) -> HTTPStatus:
        return self.viewer.status if self.viewer else HTTPStatus.OK


class Review:
    def __init__(self, site: Site, old_id: str, new_id: str) -> None:
        self._site, self.old_id, self.new_id = site, old_id, new_id
        self.diff = site.diff(old_id, new_id)

    @cached_property
    def relabelled(self) -> dict[str, str]:
        return self._site.remembered(("relabelled", self.old_id, self.new_id), lambda: relabelled(self.diff), len)

    def changes(self, query: Query, link_to: Callable[[str], str]) -> Paged[Change]:
        """Return a page of the list. `link_to` is given the path of a node that is still there."""
        with self._site.drawing:  # saying it by label reads some values
            return query.paged(self._changes(link_to), _CHANGES_PER_PAGE)

    def node(self, query: Query, path: str) -> NodeReview:
        old_session, new_session = map(self._site.session, (self.old_id, self.new_id))
        old_path = next((old for old, new in self.diff.moved.items() if new == path), path)
        old, new = Metadata() if path in self.diff.added else node_at(old_session, old_path), node_at(new_session, path)
        if new.kind is None:
            raise PageError(f"There is no array or group “/{path}” in this snapshot.", HTTPStatus.NOT_FOUND)
        viewer = totals = None
        with self._site.drawing:
            summary = self._in_words(path)
            if new.kind == "array":
                viewer = DifferenceViewer(query)
                pair = self._view(viewer, path, was_there=old.kind == "array")
                totals = self._totals(path, pair) if pair and viewer.status == HTTPStatus.OK else None
        facts = [*_differences(_fields(old), _fields(new)), *_differences(old.attributes, new.attributes)]
        earlier = old_path if old.kind else None
        return NodeReview(self.old_id, self.new_id, path, earlier, new.kind, summary, facts, viewer, totals)

    def pair(self, path: str) -> Pair:
        old, new = versions_in(self.diff, path)
        return Pair(subject_of(self.old_id, old), subject_of(self.new_id, new), (old, new))

    def _in_words(self, path: str) -> str:
        if path in self.relabelled:
            return f"its chunks are as they were, but /{self.relabelled[path]} gives them other coordinates"
        return node_in_words(self.diff, path)

    def _view(self, viewer: DifferenceViewer, path: str, *, was_there: bool) -> Pair | None:
        """Fill in a viewer, and return the pair. If the cells cannot be paired, it shows the new version alone."""
        viewer.verdict = "This array is new, so there is nothing to compare it with."
        try:
            pair = self.pair(path) if was_there else None
        except IncomparableError as error:  # it tells only of metadata
            pair, viewer.verdict = None, str(error)
        except Exception as error:
            pair, viewer.verdict = None, f"Its values are not compared. {explained(error, path).words}"
        if pair is None:
            with viewer.catching():
                show_alone(viewer, subject_of(self.new_id, versions_in(self.diff, path)[1]), "After")
            return None
        viewer.verdict = ""
        view_change(viewer, pair, lambda: self._stops(path, pair))
        return pair

    def _stops(self, path: str, pair: Pair) -> Stops:
        key = "stops", self.old_id, self.new_id, path
        return self._site.remembered(key, lambda: find_stops(pair, _budget()), lambda stops: len(stops.every) // 2)

    def _totals(self, path: str, pair: Pair) -> list[tuple[str, str]]:
        """Return the figures of `txstore diff --values`, or none if they would take more reading than a picture."""
        names = {pair.comparison.new.dimension(each.axis): each.name for each in pair.new.dimensions}

        def compare() -> list[tuple[str, str]]:
            with contextlib.suppress(TooMuchError):
                found = compare_values(self.diff, path, _budget())
                region = {names.get(name, name): ends for name, ends in found.region.items()}
                return list(replace(found, region=region).lines())
            return []

        try:
            return self._site.remembered(("totals", self.old_id, self.new_id, path), compare)
        except TxstoreError as error:
            return [("cannot be compared", explained(error, path).words)]

    def _changes(self, link_to: Callable[[str], str]) -> Iterator[Change]:
        diff = self.diff

        def node(verb: str, path: str, origin: str = "") -> Change:
            detail = "; ".join(filter(None, [origin, self._in_words(path)]))
            target = link("browse", rev=self.old_id, path=path) if verb == "removed" else link_to(path)
            return Change(verb, f"/{path}", detail, target)

        listed = {*diff.added, *diff.removed, *diff.moved.values()}
        yield from (node("changed", path) for path in diff.changed if path not in listed)
        yield from (node("reindexed", path) for path in self.relabelled if path not in listed)
        yield from (node("added", path) for path in diff.added)
        yield from (node("moved", new, f"from /{old}") for old, new in diff.moved.items())
        yield from (node("removed", path) for path in diff.removed)
        for verb, keys in (("changed", diff.keys_changed), ("added", diff.keys_added), ("removed", diff.keys_removed)):
            yield from (Change(verb, key, "a key outside Zarr", None) for key in keys if not is_bookkeeping(key))


def _budget() -> Budget:
    """Return what may be read of each version, which is half of what one picture may."""
    return Budget(MOST_CHUNKS // 2, MOST_BYTES // 2)


def _fields(node: Metadata) -> dict[str, Any]:
    return {name: value for name, value in node.document.items() if name not in ("attributes", "consolidated_metadata")}


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, str | None, str | None]]:
    for name in sorted({*old, *new}):
        if name not in old or name not in new or canonical(old[name]) != canonical(new[name]):
            before, after = (wording.value(side[name]) if name in side else None for side in (old, new))
            yield name, before, after
