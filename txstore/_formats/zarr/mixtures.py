"""Tells whether an export would mislead while it is part old and part new.

An update writes chunks first and metadata last. After an append or a correction, each value that a reader gets
meanwhile is that of its step, in one version or the other. That is not so if steps have moved or chunks mean otherwise.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import zarr
from zarr.buffer import default_buffer_prototype

from txstore._export.listing import is_metadata
from txstore._export.view import View
from txstore._format.keys import DOCUMENT_NAMES, ancestors, folder_prefix, join
from txstore._model.cf import is_coordinate, names_in
from txstore._model.differences import unequal
from txstore._model.metadata import Metadata, parse_metadata
from txstore._quiet import without_zarrs_warnings
from txstore._storage.base import Storage


def would_mislead(view: View, storage: Storage, due: list[str], gone: list[str], present: Collection[str]) -> bool:
    """Say whether that is so for an update that writes the files `due`, and removes those that are `gone`."""
    arrays = set(view.array_paths())
    changing = (key for key in (*due, *gone) if not is_metadata(key))
    touched = {folder for key in changing for folder in ancestors(key) if folder in arrays}
    named = {name for array in view.listing.arrays.values() for name in names_in(array.attributes, "coordinates")}
    for path in sorted(touched):
        keys = [join(path, name) for name in DOCUMENT_NAMES]
        old = _metadata({key: bytes(storage.read(key)) for key in keys if key in present})
        new = _metadata({key: bytes(item.read()) for key in keys if (item := view.find(key))})
        if old.kind != "array":
            continue
        if not new.extends(old):
            return True
        is_auxiliary = len(old.dimension_names) == 1 and path.rpartition("/")[2] in named
        holds_labels = is_auxiliary or is_coordinate(join(view.group, path), old.dimension_names)
        if holds_labels and _has_moved(view, storage, path, due, gone, present):
            return True
    return False


def _metadata(files: Mapping[str, bytes]) -> Metadata:
    return parse_metadata({key.rpartition("/")[2]: data for key, data in files.items()})


def _has_moved(
    view: View, storage: Storage, path: str, due: list[str], gone: list[str], present: Collection[str]
) -> bool:
    """Say whether a coordinate's new chunks change any value that it has now."""
    prefix = folder_prefix(path)
    own = [key for key in present if key.startswith(prefix)]
    old = dict(zip(own, storage.map(lambda key: bytes(storage.read(key)), own), strict=True))
    mixed = old | dict(view.read(key for key in due if key.startswith(prefix) and not is_metadata(key)))
    for key in gone:
        mixed.pop(key, None)
    try:
        return bool(unequal(_values(old, path), _values(mixed, path)).any())
    except Exception:  # somebody has damaged the export, or a codec is not installed
        return True


def _values(files: Mapping[str, bytes], path: str) -> Any:
    as_buffer = default_buffer_prototype().buffer.from_bytes
    with without_zarrs_warnings():
        return zarr.open_array({key: as_buffer(data) for key, data in files.items()}, path=path, mode="r")[...]
