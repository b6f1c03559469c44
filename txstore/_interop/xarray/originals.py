"""Asks the files behind virtual variables for what is dropped before the writer gets them.

Joining keeps only the first file's packing, mask and units. Kerchunk keeps a mask only as Zarr's fill value, which
elsewhere masks nothing. Only files that are allowed are looked at.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from txstore._errors import TxstoreError
from txstore._format.keys import join
from txstore._interop.exchange.files import shown
from txstore._interop.formats.files.arrays import describe_values
from txstore._interop.formats.files.lookups import Lookup
from txstore._interop.formats.files.scanning import scan_all
from txstore._interop.metadata.arrays import ArrayInfo
from txstore._interop.metadata.times import is_time
from txstore._interop.metadata.values import Converter, Rounding
from txstore._interop.xarray.arguments import Groups
from txstore._interop.xarray.manifests import files_of, has_several_files, is_manifest_array
from txstore._interop.xarray.references import literal_url

if TYPE_CHECKING:
    from txstore._api.repository import Repository

_NOT_ALLOWED = "it is not allowed. Open the repository with allow_virtual"
_WAYS_OUT = "name this variable in loadable_variables, write one file at a time with along, or use import_files"
_FIRST_ROWS = 1024
_CHUNK_KEY = re.compile(r"(/c)?([/.]\d+)+$")

Original = ArrayInfo | str
"""A variable as one file has it, or else why that is not known."""


@dataclass(frozen=True, eq=False)
class _Virtual:
    group: str
    name: Any
    variable: xr.Variable

    @cached_property
    def info(self) -> ArrayInfo:
        variable = self.variable
        return ArrayInfo(join(self.group, str(self.name)), (), (), variable.dtype, variable.encoding | variable.attrs)

    @property
    def fill(self) -> Any:
        return self.variable.data.metadata.fill_value

    @property
    def may_have_lost_its_mask(self) -> bool:
        info = self.info
        if "_FillValue" in info.attributes or info.dtype.kind not in "iuf" or np.isnan(self.fill):
            return False
        return self._has_chosen_fill or (self._is_like_netcdf3 and _netcdf3_loses_masks())

    @property
    def has_likely_lost_its_mask(self) -> bool:
        """Without a look at its file, it can then neither be given the mask nor be left without."""
        if self.fill == 0 or self.fill in self.info.masks:
            return False
        is_big_endian = self._is_like_netcdf3 and self.info.dtype.itemsize > 1
        return is_big_endian or (self.info.is_packed and self._has_chosen_fill)

    @property
    def _has_chosen_fill(self) -> bool:
        return bool(self.fill not in (0, _netcdf_default_fill(self.info.dtype)))

    @property
    def _is_like_netcdf3(self) -> bool:
        codecs = [codec.to_dict() for codec in self.variable.data.metadata.codecs]
        return len(codecs) == 1 and codecs[0].get("configuration", {}).get("endian") != "little"


def checked_against_files(repository: Repository, groups: Groups) -> Groups:
    """The same datasets, with any masks that they have lost. Refuses joined files that are encoded differently."""
    virtuals = [
        _Virtual(group, name, variable)
        for group, (dataset, _) in groups.items()
        for name, variable in dataset.variables.items()
        if is_manifest_array(variable._data)  # `data` would read a lazy variable
    ]
    joined = [each for each in virtuals if has_several_files(each.variable.data.manifest)]
    unmasked = [each for each in virtuals if each.may_have_lost_its_mask]
    firsts = _look_up(repository, {each: _first_file(each) for each in [*joined, *unmasked]})

    # If the first file tells nothing, there is nothing to compare the others with.
    known = [each for each in joined if any(isinstance(first, ArrayInfo) for first in firsts[each].values())]
    originals = firsts | _look_up(repository, {each: _files(each) for each in known})
    for virtual in joined:
        _require_alike(repository, virtual, originals[virtual])

    checked = dict(groups)
    for virtual in unmasked:
        if (mask := _lost_mask(virtual, firsts[virtual])) is not None:
            dataset, encoding = checked[virtual.group]
            checked[virtual.group] = (dataset := dataset.copy()), encoding
            dataset.variables[virtual.name].attrs["_FillValue"] = mask
    return checked


def joins_files(path: str, variable: xr.Variable) -> bool:
    """The chunks of one Zarr array are files of their own, and yet share their attributes."""
    origins = (url if offset else _CHUNK_KEY.sub("", url) for url, offset in files_of(path, variable.data.manifest))
    first = next(origins, None)
    return any(origin != first for origin in origins)


def _files(virtual: _Virtual) -> list[tuple[str, int]]:
    return list(files_of(virtual.info.path, virtual.variable.data.manifest))


def _first_file(virtual: _Virtual) -> list[tuple[str, int]]:
    first = next(files_of(virtual.info.path, virtual.variable.data.manifest, _FIRST_ROWS), None)
    return [first] if first else []


def _look_up(
    repository: Repository, wanted: Mapping[_Virtual, Iterable[tuple[str, int]]]
) -> dict[_Virtual, dict[str, Original]]:
    """Takes each variable's files with an offset in each, and gives what they say of it, by their URLs."""
    by_file: dict[str, dict[_Virtual, int]] = {}
    for virtual, files in wanted.items():
        for url, offset in files:
            by_file.setdefault(literal_url(url, repository), {})[virtual] = offset
    found: dict[_Virtual, dict[str, Original]] = {virtual: {} for virtual in wanted}
    allowed, lookups = repository._connection.sources.allowed, {}
    for url, offsets in by_file.items():
        for virtual in offsets:
            found[virtual][url] = _NOT_ALLOWED
        if allowed.allows(url):
            by_path = {virtual.info.path: offset for virtual, offset in offsets.items()}
            lookups[url] = Lookup(*allowed.locate(url), by_path)
    with contextlib.closing(scan_all(list(lookups.values()))) as scans:
        for url, scan in zip(lookups, scans, strict=True):
            for virtual in by_file[url]:
                path = virtual.info.path
                variable = scan.variables.get(path)
                why_not = scan.problem or "it has no such variable"
                found[virtual][url] = describe_values(path, variable, {}) if variable else why_not
    return found


def _require_alike(repository: Repository, virtual: _Virtual, originals: Mapping[str, Original]) -> None:
    """Packing and units of time often differ from file to file, so those are refused if they cannot be compared."""
    info = virtual.info
    known = [(url, each) for url, each in originals.items() if isinstance(each, ArrayInfo)]
    for url, other in known[1:]:
        first_url, first = known[0]
        if not _mean_the_same(first, other):
            names = {*first.meaning, *other.meaning}
            name = min(name for name in names if first.meaning.get(name) != other.meaning.get(name))
            raise TxstoreError(
                f"{info.path!r} joins files whose numbers mean different things: its {name} is "
                f"{first.attributes.get(name)!r} in {shown(first_url)} and {other.attributes.get(name)!r} in "
                f"{shown(url)}. Instead, {_WAYS_OUT}."
            )
    unknown = next(((url, why) for url, why in originals.items() if isinstance(why, str)), None)
    at_risk = "packing" if info.is_packed else "units of time" if is_time(info.meaning.get("units")) else None
    if unknown and at_risk and repository._connection.sources.check and joins_files(info.path, virtual.variable):
        raise TxstoreError(
            f"{info.path!r} joins files, which may differ in their {at_risk}. Cannot check {shown(unknown[0])}: "
            f"{unknown[1]}. Or else {_WAYS_OUT}."
        )


def _mean_the_same(one: ArrayInfo, other: ArrayInfo) -> bool:
    try:
        return Converter(one, other, Rounding.NONE).means_the_same
    except TxstoreError:
        return False


def _lost_mask(virtual: _Virtual, originals: Mapping[str, Original]) -> Any:
    for url, original in originals.items():
        if isinstance(original, ArrayInfo):
            return original.attributes.get("_FillValue")
        if virtual.has_likely_lost_its_mask:
            raise TxstoreError(
                f"{virtual.info.path!r} has the fill value {virtual.fill} and no _FillValue, which its parser may have "
                f"dropped. Cannot check {shown(url)}: {original}. Or else set attrs['_FillValue'] to that number if it "
                "marks missing data, and to None if not."
            )
    return None


def _netcdf_default_fill(dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "f":
        return 9.969209968386869e36
    limits, is_wide = np.iinfo(dtype), dtype.itemsize == 8
    return limits.max - is_wide if dtype.kind == "u" else limits.min + 1 + is_wide


def _netcdf3_loses_masks() -> bool:
    """VirtualiZarr read it through kerchunk before 2.8."""
    return tuple(map(int, re.findall(r"\d+", version("virtualizarr"))[:2])) < (2, 8)
