"""Asks the files behind virtual variables for what is dropped before the writer gets them.

Joining keeps only the first file's packing, mask and units. Kerchunk and Zarr v2 keep a mask only as the fill value,
which in v3 masks nothing. Only files that are allowed are looked at.
"""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np
import xarray as xr

from txstore._api.source_access import SourceAccess
from txstore._format.keys import join
from txstore._formats.files.discovery import suffix_of
from txstore._formats.files.kinds import USUAL_SUFFIXES
from txstore._formats.files.originals import (
    FOREIGN,
    FileOffsets,
    Originals,
    are_joined,
    error_for,
    known,
    look_up,
    require_alike,
    what_often_differs,
)
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import netcdf_fill
from txstore._storage.input_files import shown
from txstore._storage.urls import Url
from txstore._upstream import variable_data
from txstore._xarray.arguments import Groups
from txstore._xarray.manifests import files_of, has_several_files, is_manifest_array, literal_url

if TYPE_CHECKING:
    from txstore._api.repository import Repository

_WAYS_OUT = "name this variable in loadable_variables, write one file at a time with along, or use import_files"
_FIRST_ROWS = 1024
_KERCHUNK_SUFFIXES = (".json", ".parq", ".parquet")
_V2_CHUNK_KEY = re.compile(r"/\d+([/.]\d+)*$")
_V3_CHUNK_KEY = re.compile(r"/c([/.]\d+)*$")


@dataclass(frozen=True, eq=False)
class _VirtualVariable:
    group: str
    name: Any
    variable: xr.Variable
    source: str
    """What VirtualiZarr opened, if it says."""

    @cached_property
    def info(self) -> ArrayInfo:
        variable = self.variable
        return ArrayInfo(join(self.group, str(self.name)), (), (), variable.dtype, variable.encoding | variable.attrs)

    @property
    def fill(self) -> Any:
        return self.variable.data.metadata.fill_value

    @property
    def may_have_lost_its_mask(self) -> bool:
        """Whether its fill value would mask something, and is not said to be a mask, nor to be none."""
        info = self.info
        if "_FillValue" in info.attributes or info.dtype.kind not in "iuf":
            return False
        return not np.isnan(self.fill) and self.fill not in info.masks

    def is_in_doubt(self, url: str, *, is_foreign: bool, is_trusted: bool) -> bool:
        """Say whether its fill value may be a mask that was dropped, when its file `url` cannot tell us.

        It may, unless nobody chose that value and the variable is trusted, or came in a way that keeps masks.
        References into foreign files may be made by hand with any fill value, so there it counts only for packed data.
        """
        is_chosen = bool(self.fill not in (0, netcdf_fill(self.info.dtype)))
        if self.source.rstrip("/").endswith(_KERCHUNK_SUFFIXES):
            return is_chosen or not is_foreign
        if is_foreign:
            return is_chosen and self.info.is_packed
        could_be_parsed = suffix_of(url) in USUAL_SUFFIXES or _V2_CHUNK_KEY.search(url)
        is_bare = not (self.source or self.info.attributes or could_be_parsed) and self.fill == 0
        # Numbers that begin at a file's first byte have no header from which a parser could have taken a mask.
        is_made_by_hand = is_bare and self._first_offset == 0
        is_of_zarr_v3 = bool(_V3_CHUNK_KEY.search(url)) and self.name != "c"
        keeps_masks = is_trusted or is_made_by_hand or is_of_zarr_v3 or self._was_parsed_from(url)
        return is_chosen or not keeps_masks or (self._is_like_netcdf3 and _netcdf3_loses_masks())

    @property
    def _first_offset(self) -> int:
        _, offset = next(files_of(self.info.path, self.variable.data.manifest, _FIRST_ROWS))
        return offset

    def _was_parsed_from(self, url: str) -> bool:
        """Say whether VirtualiZarr opened a file of that very name, or its DMR++.

        It does not say in release 2.5, and xarray forgets what it said when datasets are merged.
        """
        opened, referenced = (unquote(Url(each).without_query).rpartition("/")[2] for each in (self.source, url))
        return opened.removesuffix(".dmrpp") == referenced

    @property
    def _is_like_netcdf3(self) -> bool:
        codecs = [codec.to_dict() for codec in self.variable.data.metadata.codecs]
        return len(codecs) == 1 and codecs[0].get("configuration", {}).get("endian") == "big"


def checked_against_files(repository: Repository, groups: Groups) -> Groups:
    """Return the same datasets, with any masks that they have lost.

    Refuses joined files that are encoded differently.
    """
    virtuals = [
        _VirtualVariable(group, name, variable, str(dataset.encoding.get("source", "")))
        for group, (dataset, _) in groups.items()
        for name, variable in dataset.variables.items()
        if is_manifest_array(variable_data(variable))  # `data` would read a lazy variable
    ]
    joined = [each for each in virtuals if has_several_files(each.variable.data.manifest)]
    unmasked = [each for each in virtuals if each.may_have_lost_its_mask]
    firsts = look_up(repository, {each.info.path: _first_file(repository, each) for each in [*joined, *unmasked]})

    # If the first file tells nothing, there is nothing to compare the others with.
    comparable = [each for each in joined if known(firsts[each.info.path])]
    originals = firsts | look_up(repository, {each.info.path: _files(repository, each) for each in comparable})
    is_checked = SourceAccess(repository).is_checked
    for virtual in joined:
        require_alike(virtual.info.path, originals[virtual.info.path], _WAYS_OUT)
        if is_checked:
            _require_compared(virtual, originals[virtual.info.path])

    checked = dict(groups)
    for virtual in unmasked:
        if (mask := _lost_mask(virtual, firsts[virtual.info.path], is_checked=is_checked)) is not None:
            dataset, encoding = checked[virtual.group]
            checked[virtual.group] = (dataset := dataset.copy()), encoding
            dataset.variables[virtual.name].attrs["_FillValue"] = mask
    return checked


def joins_files(path: str, manifest: Any) -> bool:
    return are_joined(files_of(path, manifest))


def _files(repository: Repository, virtual: _VirtualVariable, batch_rows: int | None = None) -> FileOffsets:
    files = files_of(virtual.info.path, virtual.variable.data.manifest, batch_rows)
    return ((literal_url(url, repository), offset) for url, offset in files)


def _first_file(repository: Repository, virtual: _VirtualVariable) -> FileOffsets:
    return itertools.islice(_files(repository, virtual, _FIRST_ROWS), 1)


def _require_compared(virtual: _VirtualVariable, originals: Originals) -> None:
    """Refuse joined files that could not all be compared.

    Files are *foreign* if they are allowed and in no format that we know, such as bare numbers. Those are taken as they
    are described, except for packing and units of time, which often differ from file to file.
    """
    info = virtual.info
    unknown = next(((url, why) for url, why in originals.items() if isinstance(why, str)), None)
    if unknown is None:
        return
    url, why = unknown
    at_risk = what_often_differs(info)
    is_foreign = why == FOREIGN and not known(originals)
    if (at_risk or not is_foreign) and joins_files(info.path, virtual.variable.data.manifest):
        raise error_for(why)(
            f"{info.path!r} joins files, which may differ in their {at_risk or 'packing, mask or units'}. "
            f"Cannot check {shown(url)}: {why}. Or else {_WAYS_OUT}."
        )


def _lost_mask(virtual: _VirtualVariable, first: Originals, *, is_checked: bool) -> Any:
    """Return the fill value, if the first file says that it is a mask. None if it is not."""
    for url, original in first.items():
        if isinstance(original, ArrayInfo):
            return original.attributes.get("_FillValue") if virtual.fill in original.masks else None
        if virtual.is_in_doubt(url, is_foreign=original == FOREIGN, is_trusted=not is_checked):
            raise error_for(original)(
                f"{virtual.info.path!r} has the fill value {virtual.fill} and no _FillValue, which its parser may have "
                f"dropped. Cannot check {shown(url)}: {original}. Or else set attrs['_FillValue'] to that number if it "
                "marks missing data, and to None if not."
            )
    return None


def _netcdf3_loses_masks() -> bool:
    """VirtualiZarr read it through kerchunk before 2.8."""
    return tuple(map(int, re.findall(r"\d+", version("virtualizarr"))[:2])) < (2, 8)
