"""The folders that an import's files lie in: what else it may read there, and what its readers must allow.

A dataset may refer to very many files, and these run at every import. So they go folder by folder.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from txstore._formats.files.discovery import suffix_of
from txstore._formats.url_resolver import UrlResolver
from txstore._storage.local import file_path
from txstore._storage.locations import normalize_url
from txstore._storage.urls import Url

_WORTH_A_LISTING = 16
"""From so many files of a folder on, listing it is taken to be quicker than asking about each."""


def siblings(sources: Iterable[str], named: Iterable[str]) -> list[str]:
    """Return the stored sources of the same series: in one folder with a named file, and with its suffix.

    A new file may share a chunk with them. Nothing else is allowed, since the repository is not to be trusted.
    """
    own = _by_folder(named)
    stored, found = _by_folder(url for url in sources if "?" in url or url.rpartition("/")[0] in own), list[str]()
    for folder in own.keys() & stored.keys():
        if others := set(stored[folder]).difference(own[folder]):
            suffixes = set(map(_suffix, own[folder])) - {""}
            found += (url for url in others if _suffix(url) in suffixes)
    return found


def folders_to_allow(urls: Iterable[str], roots: Iterable[str]) -> tuple[str, ...]:
    """Return the folders that readers must allow. A link counts where it leads.

    One of the `roots` that the caller has had searched stands for several below it, as tomorrow there may be another.
    """
    resolver = UrlResolver()
    for folder, own in sorted(_by_folder(urls).items()):
        links = _links_among(folder, own)
        targets = [normalize_url(os.path.realpath(file_path(url))) for url in links]
        for examples in _by_folder([*targets, *(url for url in own if url not in links)][: len(links) + 1]).values():
            resolver.resolve(examples[0])
    for root in roots:
        if sum(prefix.startswith(root) for prefix in resolver.prefixes) > 1:
            resolver.resolve(f"{root}file")
    return resolver.prefixes


def _by_folder(urls: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for url in urls:
        found.setdefault((Url(url).without_query if "?" in url else url).rpartition("/")[0], []).append(url)
    return found


def _suffix(url: str) -> str:
    return suffix_of(Url(url).without_query)


def _links_among(folder: str, urls: list[str]) -> set[str]:
    if not Url(urls[0]).is_local:
        return set()
    if len(urls) >= _WORTH_A_LISTING:
        with contextlib.suppress(OSError), os.scandir(file_path(f"{folder}/")) as entries:
            if not any(entry.is_symlink() for entry in entries):
                return set()
    return {url for url in urls if os.path.islink(file_path(url))}
