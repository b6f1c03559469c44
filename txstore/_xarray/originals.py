"""Asks the files behind virtual variables for what is dropped before the writer gets them.

Joining keeps only the first file's packing, mask and units. Kerchunk keeps a mask only as Zarr's fill value, which
elsewhere masks nothing. Only files that are allowed are looked at.
"""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from txstore._api.door import SourceAccess
from txstore._format.keys import join
from txstore._formats.files.originals import (
    FOREIGN,
    FileOffsets,
    Originals,
    are_joined,
    error_for,
    known,
    look_up,
    require_alike,
)
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import netcdf_fill
from txstore._model.times import is_time
from txstore._storage.input_files import shown
from txstore._upstream import variable_data
from txstore._xarray.arguments import Groups
from txstore._xarray.manifests import files_of, has_several_files, is_manifest_array, literal_url

if TYPE_CHECKING:
    from txstore._api.repository import Repository

_WAYS_OUT = "name this variable in loadable_variables, write one file at a time with along, or use import_files"
_FIRST_ROWS = 1024
_KERCHUNK_SUFFIXES = (".json", ".parq", ".parquet")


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

    def shows_signs_of_a_lost_mask(self, *, is_foreign: bool) -> bool:
        """Say whether it seems to come from a parser that drops masks, or somebody chose its fill value.

        References into foreign files may be made by hand with any fill value, so there it counts only for packed data.
        """
        is_chosen = bool(self.fill not in (0, netcdf_fill(self.info.dtype)))
        if self.source.rstrip("/").endswith(_KERCHUNK_SUFFIXES):
            return is_chosen or not is_foreign
        if is_foreign:
            return is_chosen and self.info.is_packed
        codecs = [codec.to_dict() for codec in self.variable.data.metadata.codecs]
        is_like_netcdf3 = len(codecs) == 1 and codecs[0].get("configuration", {}).get("endian") == "big"
        return is_chosen or (is_like_netcdf3 and _netcdf3_loses_masks())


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
    for virtual in joined:
        require_alike(virtual.info.path, originals[virtual.info.path], _WAYS_OUT)
        if SourceAccess(repository).is_checked:
            _require_compared(virtual, originals[virtual.info.path])

    checked = dict(groups)
    for virtual in unmasked:
        if (mask := _lost_mask(virtual, firsts[virtual.info.path])) is not None:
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
    at_risk = "packing" if info.is_packed else "units of time" if is_time(info.meaning.get("units")) else None
    is_foreign = why == FOREIGN and not known(originals)
    if (at_risk or not is_foreign) and joins_files(info.path, virtual.variable.data.manifest):
        raise error_for(why)(
            f"{info.path!r} joins files, which may differ in their {at_risk or 'packing, mask or units'}. "
            f"Cannot check {shown(url)}: {why}. Or else {_WAYS_OUT}."
        )


def _lost_mask(virtual: _VirtualVariable, first: Originals) -> Any:
    """Return the fill value, if the first file says that it is a mask. None if it is not."""
    for url, original in first.items():
        if isinstance(original, ArrayInfo):
            return original.attributes.get("_FillValue") if virtual.fill in original.masks else None
        if virtual.shows_signs_of_a_lost_mask(is_foreign=original == FOREIGN):
            raise error_for(original)(
                f"{virtual.info.path!r} has the fill value {virtual.fill} and no _FillValue, which its parser may have "
                f"dropped. Cannot check {shown(url)}: {original}. Or else set attrs['_FillValue'] to that number if it "
                "marks missing data, and to None if not."
            )
    return None


def _netcdf3_loses_masks() -> bool:
    """VirtualiZarr read it through kerchunk before 2.8."""
    return tuple(map(int, re.findall(r"\d+", version("virtualizarr"))[:2])) < (2, 8)
