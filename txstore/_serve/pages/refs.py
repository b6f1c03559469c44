"""The screen of branches and tags, and the list of them that other screens show too."""

from __future__ import annotations

from typing import NamedTuple

from txstore._api.door import protected, tips
from txstore._api.histories import commits_at
from txstore._api.info import checks_in_words
from txstore._serve.pages.query import Query
from txstore._serve.pages.site import Screen, Site
from txstore._serve.pages.wording import in_natural_order

_REFS_PER_PAGE = 200


class NamedTip(NamedTuple):
    """A branch or a tag, and the snapshot that it points at."""

    kind: str
    name: str
    snapshot_id: str
    is_protected: bool


def refs(site: Site, query: Query) -> Screen:
    page = query.paged(list_refs(site), _REFS_PER_PAGE)
    commits = commits_at(site.repository, [ref.name for ref in page.items])
    checks = {name: checks_in_words(found) for name, found in site.repository.list_protected().items()}
    return Screen("refs.html", {"page": page, "rows": list(zip(page.items, commits, strict=True)), "checks": checks})


def list_refs(site: Site) -> list[NamedTip]:
    """Return `main`, then the other branches, and then the tags."""
    (branches, tags), guarded = tips(site.repository), protected(site.repository)
    branch_names = sorted(branches, key=lambda name: (name != "main", in_natural_order(name)))
    return [
        *(NamedTip("branch", name, branches[name], name in guarded) for name in branch_names),
        *(NamedTip("tag", name, tags[name], False) for name in sorted(tags, key=in_natural_order)),
    ]
