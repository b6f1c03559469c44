"""Tells a reference set, a table or a Zarr store from its other versions, so that an import can know it again."""

from __future__ import annotations

import os
from typing import Any

from txstore._formats.files.record import digest
from txstore._storage.base import Options, Storage
from txstore._storage.input_files import File, can_list, locate, shown
from txstore._storage.urls import Url


def identity_of(source: Any, options: Options, *asked: object) -> str | None:
    """Return a text that differs if an input does, or if what is `asked` of it does.

    Return None for one that shows no version: an object in memory, or a folder or an undated file on a web server.
    """
    if not isinstance(source, str | os.PathLike | File | Storage):
        return None
    found = locate(source, options)
    if isinstance(found, Storage):
        if not can_list(found):
            return None
        listed = ((name, info or found.stat(name)) for name, info in found.list_versions())
        version: object = sum(digest(repr([name, info.version])) for name, info in listed)
    elif found.info.etag is None and found.info.modified_ns is None:
        return None
    else:
        version = found.info.version
    place = os.path.realpath(shown(found.url)) if Url(found.url).is_local else shown(found.url)
    return repr([place, version, *asked])
