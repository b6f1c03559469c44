"""Turns the paths, folders and patterns that a user names into a list of files."""

from __future__ import annotations

import fnmatch
import glob
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from txstore._errors import NotFoundError, TxstoreError
from txstore._format.names import MARKER
from txstore._formats.files.kinds import SIGNATURE_BYTES, USUAL_SUFFIXES, kind_of
from txstore._storage.base import ObjectInfo, Options, Storage
from txstore._storage.input_files import can_list, shown
from txstore._storage.local import file_path
from txstore._storage.locations import normalize_url, open_object, open_storage
from txstore._storage.urls import Url

OptionsFor = Callable[[str], Options]
IsKnown = Callable[[str, ObjectInfo], bool]
"""Says whether a file, in one version, has been scanned before."""
Listing = dict[str, ObjectInfo | None]

_WILDCARD = re.compile(r"[*?\[]")
_BESIDE_DATA = (".idx", ".ovr", ".msk", ".part", ".tmp")
"""The suffixes of what is never data. GDAL's overviews and masks are TIFF, and half a download is netCDF."""
_OF_TEXT_AND_PICTURES = (
    ".csv",
    ".html",
    ".index",
    ".jpg",
    ".json",
    ".log",
    ".md",
    ".md5",
    ".png",
    ".sha256",
    ".txt",
    ".xml",
)
"""In a bucket, such a file is not worth a request, at every import, to see how it begins."""


@dataclass
class Found:
    """The files that some paths name."""

    listed: dict[str, ObjectInfo | None] = field(default_factory=dict)
    """Their URLs, each with what a listing has said of it, if that was enough to tell its version."""
    not_data: list[str] = field(default_factory=list)
    """The URLs of the other files in the folders."""
    seen: Listing = field(default_factory=dict)
    """All files of the folders that were listed, data or not."""
    roots: list[str] = field(default_factory=list)
    """The URLs of the folders that were searched, each with a slash at its end."""


def find_files(paths: Any, options_for: OptionsFor, is_known: IsKnown) -> Found:
    """Find the files that some paths, folders and patterns name, each once.

    They keep the order of `paths`, and those of one folder or pattern are in order of name.
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable) else list(paths)
    if not paths:
        raise TxstoreError("There are no files to import. Check the pattern or folder that the list came from.")
    everything = Found()
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TxstoreError(f"Expected the path or URL of a file or folder, not {type(path).__name__}.")
        url = normalize_url(path)
        if is_pattern(url):
            found = _matching(url, options_for, everything.seen)
            everything.roots.append(_root_of(url))
        elif _is_folder(url, options_for, is_one_of_many=len(paths) > 1):
            found = _data_files_in(open_storage(url, options_for(url)), is_known, everything)
            everything.roots.append(url.removesuffix("/") + "/")
        else:
            found = {url: None}
        if not found:
            raise NotFoundError(f"There are no netCDF, HDF5, TIFF or GRIB files at {shown(url)}. Check the path.")
        everything.listed |= found
    return everything


def is_pattern(url: str) -> bool:
    """Say whether a URL has wildcards to expand.

    A web URL never does, nor does a local path that exists as it is written.
    """
    parts = Url(url)
    return (
        not parts.is_web
        and bool(_WILDCARD.search(parts.path))
        and not (parts.is_local and os.path.exists(file_path(parts.text)))
    )


def _data_files_in(folder: Storage, is_known: IsKnown, found: Found) -> Listing:
    """List the data files at any depth in a folder, leaving out hidden files and repositories.

    A file is data if it begins as a format that we know. One that is named like the data files counts whatever it
    holds, so that damage is noticed.
    """
    if not can_list(folder):
        raise TxstoreError(f"{shown(folder.url)} is on a web server, which cannot list files. Name each file's URL.")
    states = dict(folder.list_versions())
    names = sorted(name for name in states if not any(part.startswith(".") for part in name.split("/")))
    repositories = tuple(name.removesuffix(MARKER) for name in names if name.endswith(f"/{MARKER}"))
    suffixes = {name: suffix_of(name) for name in names if not name.startswith(repositories)}
    settled = {*USUAL_SUFFIXES, *_BESIDE_DATA, *(_OF_TEXT_AND_PICTURES if folder.remote else ())}
    unusual = [name for name, suffix in suffixes.items() if suffix not in settled]
    recognised = {name for name in unusual if (state := states[name]) and is_known(folder.url_of(name), state)}
    settled = {suffixes[name] for name in recognised} - {""}
    unusual = [name for name in unusual if name not in recognised and suffixes[name] not in settled]
    starts = folder.map(lambda name: bytes(folder.read(name, 0, SIGNATURE_BYTES)), unusual)
    recognised |= {name for name, start in zip(unusual, starts, strict=True) if kind_of(start)}
    of_data = USUAL_SUFFIXES | {suffixes[name] for name in recognised} - {""}
    data = dict.fromkeys(name for name, suffix in suffixes.items() if name in recognised or suffix in of_data)
    found.seen |= {folder.url_of(name): states[name] for name in suffixes}
    found.not_data += (
        folder.url_of(name) for name in suffixes if name not in data and name.removesuffix(".idx") not in data
    )
    return {folder.url_of(name): states[name] for name in data}


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _is_folder(url: str, options_for: OptionsFor, *, is_one_of_many: bool) -> bool:
    """Say whether a URL names a folder. In a bucket, any name that is not an object with bytes in it does.

    To save a request each, one of many URLs is taken for a file if it has a usual suffix.
    """
    parts = Url(url)
    if parts.is_local:
        return os.path.isdir(file_path(parts.text))
    if not parts.path or parts.path.endswith("/"):
        return True
    if parts.is_web or (is_one_of_many and suffix_of(url) in USUAL_SUFFIXES):
        return False
    storage, name = open_object(url, options_for(url))
    info = storage.stat_if_present(name)
    return info is None or not info.size  # some tools mark a folder with an empty object


def _matching(pattern: str, options_for: OptionsFor, seen: Listing) -> Listing:
    """List the files that match a pattern, in order of name. The index of one of them is not one."""
    parts = Url(pattern)
    if parts.is_local:
        # The folders that exist are meant as they are written, though their names may have brackets.
        path = Path(file_path(parts.text))
        start = next(folder for folder in path.parents if folder.is_dir())
        names = glob.glob(str(path.relative_to(start)), root_dir=start, recursive=True)
        return _without_indexes(
            {normalize_url(start / name): None for name in sorted(names) if not (start / name).is_dir()}
        )
    root = _root_of(pattern).removesuffix("/")
    folder, wanted = open_storage(root, options_for(root)), pattern[len(root) + 1 :].split("/")
    states = dict(folder.list_versions())
    seen |= {folder.url_of(name): state for name, state in states.items()}
    return _without_indexes(
        {folder.url_of(name): states[name] for name in sorted(states) if _matches(name.split("/"), wanted)}
    )


def _root_of(pattern: str) -> str:
    """Return the last folder before a pattern's first wildcard, with its slash."""
    return _WILDCARD.split(pattern)[0].rpartition("/")[0] + "/"


def _without_indexes(files: Listing) -> Listing:
    return {
        url: state for url, state in files.items() if not (url.endswith(".idx") and url.removesuffix(".idx") in files)
    }


def _matches(parts: list[str], patterns: list[str]) -> bool:
    """Say whether the parts of a name match those of a pattern, in which `**` stands for any number of parts."""
    if patterns[:1] == ["**"]:
        return any(_matches(parts[skipped:], patterns[1:]) for skipped in range(len(parts) + 1))
    if not parts or not patterns:
        return parts == patterns
    return (parts[0] == patterns[0] or fnmatch.fnmatchcase(parts[0], patterns[0])) and _matches(parts[1:], patterns[1:])
