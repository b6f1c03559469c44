"""The screen that compares a `rev` with a `base`: since they parted or, with `direct`, as they are."""

from __future__ import annotations

import itertools
from typing import Any

from txstore._api.door import SessionDataset
from txstore._api.histories import divergence
from txstore._dataset.diff import leading_labels
from txstore._serve.pages.query import Query, link
from txstore._serve.pages.refs import list_refs
from txstore._serve.pages.review import Review
from txstore._serve.pages.site import Screen, Site

_COMMITS_LISTED = 50
_COMMITS_COUNTED = 1000
_ARRAYS_CONSIDERED = 100


def compare(site: Site, query: Query) -> Screen:
    refs, base_rev = list_refs(site), query.text("base") or "main"
    values: dict[str, Any] = {"refs": refs, "base_rev": base_rev, "pins": []}
    if not query.text("rev"):
        return Screen("compare.html", values)

    base, head = site.pin(base_rev, query.text("base_id")), site.pin(query.rev, query.text("id"))
    query = query.with_values(base=base.rev, base_id=base.id, id=head.id)
    diverged = divergence(site.repository, base.snapshot.id, head.snapshot.id)
    ahead, behind = (list(itertools.islice(each, _COMMITS_COUNTED + 1)) for each in (diverged.ahead, diverged.behind))
    is_direct = bool(query.text("direct")) or diverged.ancestor_id is None
    start = base.snapshot if is_direct else site.snapshot(diverged.ancestor_id or "")
    unpinned = {name: query.text(name) for name in ("base", "rev", "direct")}
    is_a_branch = any(ref.kind == "branch" and ref.name == base.rev for ref in refs)
    values |= {
        "query": query,
        "pins": [base, head],
        "start": start,
        "is_direct": is_direct,
        "commits": ahead[:_COMMITS_LISTED],
        "ahead": len(ahead),
        "behind": len(behind),
        "most_counted": _COMMITS_COUNTED,
        "verdict": link("verdict", base=base.rev, rev=head.snapshot.id) if is_a_branch else None,
        "page": None,
        "node": None,
        "newest": link("compare", **unpinned),
    }
    if start.expired:
        return Screen("compare.html", values)

    review = Review(site, start.id, head.snapshot.id)
    whole = {name: query.text(name) for name in ("base", "base_id", "rev", "id", "direct", "page")}
    values["page"] = review.changes(query, lambda path: link("compare", **whole, path=f"/{path}") + "#node")
    path = query.path if query.text("path") else _most_telling(site, review)
    if path is None:
        return Screen("compare.html", values)
    node = review.node(query.with_values(path=f"/{path}"), path)
    controls = node.viewer.controls if node.viewer and not node.viewer.query.text("side") else None
    newest = link("compare", **unpinned, path=query.text("path"), **controls.by_label if controls else {})
    return Screen("compare.html", values | {"node": node, "newest": newest}, node.status)


def _most_telling(site: Site, review: Review) -> str | None:
    """Return the array to open on: one whose values changed if any did, and of those one with the most axes."""
    diff, dataset = review.diff, SessionDataset(site.session(review.new_id))
    by_label = {path: found for path, (_, found) in leading_labels(diff).items()}
    paths = itertools.islice(
        (path for path in [*diff.changed, *review.relabelled] if path not in diff.removed), _ARRAYS_CONSIDERED
    )

    def weight(path: str) -> tuple[bool, bool, int, bool]:
        change = diff.changed.get(path)
        has_other_chunks = change is None or bool(change.chunks_added or change.chunks_changed or change.chunks_removed)
        may_have_changed = bool(len(by_label[path].changed)) if path in by_label else has_other_chunks
        differs = may_have_changed or bool(by_label.get(path))
        return may_have_changed, differs, len(dataset.node(path).shape or ()), not dataset.is_coordinate(path)

    return max((path for path in paths if dataset.node(path).kind), key=weight, default=None)
