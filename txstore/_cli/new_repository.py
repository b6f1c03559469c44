"""Creating a repository for a first import, so that a failure leaves none.

Deleting it afterwards would not do: another job may have found it and committed.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from txstore._cli.options import Place
from txstore._storage.local import absent_folders, file_path
from txstore._storage.system import sync_folder
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore import Repository, Store

T = TypeVar("T")


def in_new_repository(place: Place, work: Callable[[Repository], T], rehearse: Callable[[Store], object]) -> T:
    """A new folder is built under another name. Anywhere else cannot be renamed, so the input is tried out first."""
    url = Url(place.url)
    if not url.is_local or os.path.lexists(file_path(url.text)):
        rehearse(place.in_memory().writable_session().store)
        return work(place.open(create=True))

    path = os.path.normpath(file_path(url.text))
    above = os.path.dirname([path, *absent_folders(path)][-1])
    draft = os.path.join(above, f".txstore-{os.urandom(6).hex()}")
    try:
        result = work(replace(place, location=draft).open(create=True))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.suppress(OSError):
            os.rename(draft, path)
        if not os.path.exists(draft):
            sync_folder(os.path.dirname(path))
            return result
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return work(place.open(create=True))  # another job has created it meanwhile
