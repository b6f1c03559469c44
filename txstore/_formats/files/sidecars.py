"""The *sidecars* of a TIFF image: the files beside it that describe it, and that may change while it does not."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping

from txstore._storage.base import ObjectInfo, Storage
from txstore._storage.input_files import info_if_present

MASK = ".msk"
ESRI_XML = ".xml"
AUXILIARY = ".aux.xml"
AFTER_THE_NAME = (AUXILIARY, MASK, MASK.upper())
PLACING = (".tfw", ".tifw", ".wld", ".tab", ".rpb", "_rpc.txt")
"""These, like `ESRI_XML`, take the place of the image's suffix."""
UNSEEN = "unseen"
"""Describes sidecars that a scan has found, and whose versions were not looked up. It has the image scanned again."""


def is_named_as_tiff(url: str) -> bool:
    return url.lower().endswith((".tif", ".tiff"))


def describe_sidecars(
    storage: Storage, name: str, listed: Mapping[str, ObjectInfo | None] | None, *, is_unplaced: bool
) -> str:
    """Return a text with the version of each sidecar that an image has. `listed` has its folder's files, by URL.

    Where each name takes a request, those that could place it are tried only if it does not place itself.
    """
    stem, suffix = posixpath.splitext(name)
    placing = dict.fromkeys([*PLACING, f"{suffix.lower()}w"])
    endings = [suffix + each for each in AFTER_THE_NAME]
    if is_unplaced or listed is not None or not storage.remote:
        endings += [ESRI_XML, *placing, *map(str.upper, placing)]

    def look(ending: str) -> ObjectInfo | None:
        url = storage.url_of(stem + ending)
        if listed is not None and url not in listed:
            return None
        return (listed or {}).get(url) or info_if_present(storage, stem + ending)

    return " ".join(f"{ending} {info.version}" for ending in endings if (info := look(ending)))
