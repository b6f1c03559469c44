"""From the paths that an input holds to the URLs that are stored."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping
from functools import lru_cache

from txstore._errors import TxstoreError
from txstore._formats.keyed.templates import Templates
from txstore._model.untrusted import brief
from txstore._storage.locations import is_absolute, normalize_url
from txstore._storage.urls import Url

_CACHE_LAYERS = re.compile(r"^((simple|file|block)cache::)+")
_LOCAL_SCHEME = re.compile(r"^file:(?!//)|^file://(?=\.\.?/)")
_PREFIXES_REPORTED = 8


class UrlResolver:
    """Fills in templates, rewrites prefixes and makes relative paths absolute. It remembers where the URLs lead.

    `base` is the folder that relative paths start from. Without one they are refused.
    """

    def __init__(
        self,
        base: str | None = None,
        rewrite: Mapping[str, str] | None = None,
        templates: Templates | None = None,
    ) -> None:
        self._base = None if base is None else Url(base)
        pairs = [(os.fspath(old), os.fspath(new)) for old, new in (rewrite or {}).items()]
        # A local prefix applies whether it, or the path, is spelled as a path or as a file:// URL.
        pairs += [(url.path, new) for old, new in pairs if (url := Url(old)).is_local and url.path and not url.host]
        pairs += [(f"file://{old}", new) for old, new in pairs if old.startswith("/")]
        self._rewrites = sorted(pairs, key=lambda pair: -len(pair[0]))
        self._templates = templates
        self._folders: set[str] = set()
        self._depth: int | None = None
        self.resolve = lru_cache(maxsize=1 << 16)(self._resolve)

    @property
    def prefixes(self) -> tuple[str, ...]:
        """A few folders that between them hold every URL so far."""
        folders = self._folders
        return tuple(
            sorted(one for one in folders if not any(one != other and one.startswith(other) for other in folders))
        )

    def _resolve(self, path: str) -> str:
        text = self._templates.render(path) if self._templates else path
        rewritten = self._rewritten(text)
        url = self._absolute(text if rewritten is None else rewritten)
        if rewritten is None and (rewritten := self._rewritten(url)) is not None:
            url = self._absolute(rewritten)
        self._remember(url)
        return url

    def _rewritten(self, text: str) -> str | None:
        for old, new in self._rewrites:
            if text.startswith(old):
                # A path object cannot end in a slash, so one is supplied where the old prefix had it.
                slash = "/" if old.endswith("/") and new and not new.endswith("/") else ""
                return new + slash + text[len(old) :]
        return None

    def _absolute(self, text: str) -> str:
        text = _LOCAL_SCHEME.sub("", _CACHE_LAYERS.sub("", text))
        if not text or "\0" in text:
            raise TxstoreError(f"A reference has the path {brief(text)}, which names no file.")
        if "::" in text and re.search(r"::\w+://", text):
            raise TxstoreError(
                f"The reference {brief(text)} points inside an archive. Unpack it, and rewrite the paths."
            )
        if is_absolute(text) or text.startswith("~/"):
            return normalize_url(text)
        if self._base is None:
            raise TxstoreError(
                f"The reference {brief(text)} is a relative path, and the input has no location to start from. "
                "Make it absolute with rewrite."
            )
        return self._base.origin + posixpath.normpath(posixpath.join(self._base.path or "/", text))

    def _remember(self, url: str) -> None:
        self._folders.add(self._shortened(Url(url).without_query))
        while len(self._folders) > _PREFIXES_REPORTED and self._depth != 0:
            self._depth = max(max(Url(folder).path.count("/") for folder in self._folders) - 2, 0)
            self._folders = {self._shortened(folder) for folder in self._folders}

    def _shortened(self, url: str) -> str:
        parts = Url(url)
        return "/".join([parts.origin, *parts.path.split("/")[1:-1][: self._depth], ""])


def folder_of(url: str) -> str:
    parts = Url(Url(url).without_query)
    return parts.origin + posixpath.dirname(parts.path.rstrip("/"))
