"""Turns the paths, folders and patterns that a user names into a list of files, and reads times from their names."""

from __future__ import annotations

import fnmatch
import glob
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from txstore._errors import NotFoundError, TxstoreError
from txstore._format.names import MARKER
from txstore._formats.files.kinds import SIGNATURE_BYTES, USUAL_SUFFIXES, kind_of
from txstore._storage.base import Options, Storage
from txstore._storage.input_files import can_list, shown
from txstore._storage.local import file_path
from txstore._storage.locations import normalize_url, open_object, open_storage
from txstore._storage.urls import Url

OptionsFor = Callable[[str], Options]

_WILDCARD = re.compile(r"[*?\[]")
_DIGITS = {"Y": 4, "y": 2, "m": 2, "d": 2, "j": 3, "H": 2, "M": 2, "S": 2}


def find_files(paths: Any, options_for: OptionsFor, notes: list[str]) -> list[str]:
    """Return the URLs of the files that some paths, folders and patterns name, each once.

    They keep the order of `paths`, and those of one folder or pattern are in order of name. Remarks for the report are
    added to `notes`.
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable) else list(paths)
    if not paths:
        raise TxstoreError("There are no files to import. Check the pattern or folder that the list came from.")
    urls: list[str] = []
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TxstoreError(f"Expected the path or URL of a file or folder, not {type(path).__name__}.")
        url = normalize_url(path)
        if is_pattern(url):
            found = _matching(url, options_for)
        elif _is_folder(url, options_for, is_one_of_many=len(paths) > 1):
            found = data_files_in(open_storage(url, options_for(url)), notes)
        else:
            found = [url]
        if not found:
            raise NotFoundError(f"There are no netCDF, HDF5, TIFF or GRIB files at {shown(url)}. Check the path.")
        urls += found
    return list(dict.fromkeys(urls))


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


def data_files_in(folder: Storage, notes: list[str]) -> list[str]:
    """Return the URLs of the data files at any depth in a folder, leaving out hidden files and repositories.

    A file is data if it begins as a format that we know. One that is named like the data files counts whatever it
    holds, so that damage is noticed.
    """
    if not can_list(folder):
        raise TxstoreError(f"{shown(folder.url)} is on a web server, which cannot list files. Name each file's URL.")
    names = sorted(name for name, _ in folder.list() if not any(part.startswith(".") for part in name.split("/")))
    repositories = tuple(name.removesuffix(MARKER) for name in names if name.endswith(f"/{MARKER}"))
    names = [name for name in names if not name.startswith(repositories)]
    unusual = [name for name in names if suffix_of(name) not in USUAL_SUFFIXES]
    starts = folder.map(lambda name: bytes(folder.read(name, 0, SIGNATURE_BYTES)), unusual)
    recognised = {name for name, start in zip(unusual, starts, strict=True) if kind_of(start)}
    suffixes = USUAL_SUFFIXES | {suffix_of(name) for name in recognised} - {""}
    # GDAL's overviews and masks are TIFF, and half a download is netCDF.
    is_data = {
        name: (name in recognised or suffix_of(name) in suffixes)
        and suffix_of(name) not in (".ovr", ".msk", ".part", ".tmp")
        for name in names
    }
    if others := [name for name in names if not is_data[name]]:
        notes.append(f"Files that are not data were passed over: {len(others):,}, such as {others[0]!r}.")
    return [folder.url_of(name) for name in names if is_data[name]]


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


def _matching(pattern: str, options_for: OptionsFor) -> list[str]:
    """Return the URLs of the files that match a pattern, in order of name."""
    parts = Url(pattern)
    if parts.is_local:
        # The folders that exist are meant as they are written, though their names may have brackets.
        path = Path(file_path(parts.text))
        start = next(folder for folder in path.parents if folder.is_dir())
        names = glob.glob(str(path.relative_to(start)), root_dir=start, recursive=True)
        return [normalize_url(start / name) for name in sorted(names) if not (start / name).is_dir()]
    root = pattern[: pattern.rindex("/", 0, _WILDCARD.search(pattern).start())]  # type: ignore[union-attr]
    folder, wanted = open_storage(root, options_for(root)), pattern[len(root) + 1 :].split("/")
    return [folder.url_of(name) for name, _ in sorted(folder.list()) if _matches(name.split("/"), wanted)]


def _matches(parts: list[str], patterns: list[str]) -> bool:
    """Say whether the parts of a name match those of a pattern, in which `**` stands for any number of parts."""
    if patterns[:1] == ["**"]:
        return any(_matches(parts[skipped:], patterns[1:]) for skipped in range(len(parts) + 1))
    if not parts or not patterns:
        return parts == patterns
    return (parts[0] == patterns[0] or fnmatch.fnmatchcase(parts[0], patterns[0])) and _matches(parts[1:], patterns[1:])


def time_in_name(pattern: str, name: str) -> datetime:
    """Read the time in a file's name by a pattern of strptime's, in which `*` stands for anything."""
    directives = re.findall(r"%[^%]", pattern)
    match = re.fullmatch("".join(_as_regex(pattern)), name)
    if not directives:
        raise TxstoreError(f"The label pattern {pattern!r} has no date in it. Write one as in 'ndvi_%Y%m%d.tif'.")
    try:
        if match is None:
            raise ValueError("it has another form")
        return datetime.strptime(" ".join(match.groups()), " ".join(directives))
    except (ValueError, re.error) as error:
        raise ValueError(f"its name does not fit the pattern {pattern!r}: {error}") from None


def _as_regex(pattern: str) -> Iterator[str]:
    """Translate such a pattern into the pieces of a regular expression, with a group for each directive."""
    for token in re.findall(r"%.|.", pattern):
        if token == "*":
            yield ".*?"
        elif len(token) == 2 and token != "%%":
            yield rf"(\d{{{_DIGITS[token[1]]}}})" if token[1] in _DIGITS else r"(\w+?)"
        else:
            yield re.escape(token[-1])
