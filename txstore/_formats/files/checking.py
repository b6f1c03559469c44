"""Checks each file against what is stored, or else against most of the others, so that all bad ones are named."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from txstore._api.door import SessionDataset
from txstore._errors import Message, Option, TxstoreError, VirtualSourceError, Wording
from txstore._formats.files.part import ScannedFile
from txstore._formats.files.scan import slabs
from txstore._formats.files.variables import FileValues
from txstore._ingest.incoming import IncomingValues
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Converter, MisfitError, Rounding
from txstore._model.differences import differing_numbers
from txstore._model.labels import comparable
from txstore._model.values import decode
from txstore._storage.input_files import shown

_FILES_NAMED = 100

Read = Callable[[tuple[slice, ...]], Any]


def refuse_files(problems: dict[str, str]) -> None:
    """`problems` has a reason for each bad file's URL."""
    if problems:
        named = sorted(problems.items())[:_FILES_NAMED]
        lines: list[str] = [Message(f"\n  {shown(url)}: ", reason, ".") for url, reason in named]
        if len(problems) > _FILES_NAMED:
            lines.append(f"\n  and {len(problems) - _FILES_NAMED:,} more")
        which = "this file" if len(problems) == 1 else f"these {len(problems):,} files"
        raise TxstoreError(Message(f"Nothing was imported. Mend or leave out {which}:", *lines))


def find_misfits(
    files: Sequence[ScannedFile], stored: SessionDataset, along: str | None, mends: bool
) -> dict[str, str]:
    """With `mends`, a stored array whose own file has changed cannot be compared, and is no obstacle."""
    problems: dict[str, str] = {}
    for path in sorted({path for file in files for path in file.arrays}):
        kinds: dict[object, list[ScannedFile]] = {}
        for file in files:
            if path in file.arrays:
                kinds.setdefault(_signature(file, path, along), []).append(file)
        read: Read
        if (like := stored.member(path)) is not None:
            usual, read, whose = None, SessionDataset(stored.session).open(like).read, "the stored one"
        else:
            usual = max(kinds.values(), key=len)[0]
            like, read, whose = usual.arrays[path].info, _reader(usual, path), f"that of {shown(usual.url)}"
        for alike in kinds.values():
            if alike[0] is not usual and (reason := _difference(alike[0], path, like, read, along, mends)):
                problem = Message(f"{path!r} differs from {whose}: ", reason)
                problems = {file.url: problem for file in alike} | problems
    return dict(_bad_labels(files, along)) | dict(_incomplete(files, along)) | problems


def _signature(file: ScannedFile, path: str, along: str | None) -> object:
    """Files with the same one need only one check."""
    info, variable = file.arrays[path].info, file.variables.get(path)
    if along not in info.dimensions:
        return file.url if variable is None or variable.digest is None else variable.digest
    shape = [size for name, size in zip(info.dimensions, info.shape, strict=True) if name != along]
    units = (
        info.time_units.calendar if info.time_units and info.time_units.epoch is not None else info.meaning.get("units")
    )
    return info.dimensions, tuple(shape), info.dtype.kind in "biuf", repr(units)


def _reader(file: ScannedFile, path: str) -> Read:
    array = file.arrays[path]
    data = array.data if isinstance(array, IncomingValues) else FileValues(file.job, file.variables[path])
    return lambda selection: np.asarray(data[(*selection, ...)])


def _difference(
    file: ScannedFile, path: str, like: ArrayInfo, read: Read, along: str | None, mends: bool
) -> str | None:
    info, variable = file.arrays[path].info, file.variables.get(path)
    if info.dimensions != like.dimensions:
        return f"it has the dimensions {list(info.dimensions)}, not {list(like.dimensions)}"
    for name, size, usual in zip(info.dimensions, info.shape, like.shape, strict=True):
        if name != along and size != usual:
            way_out = (
                Message(". To join files along a dimension, name it with ", Option("along")) if along is None else ""
            )
            return Message(f"it has length {size:,} along {name!r}, not {usual:,}", way_out)
    try:
        convert = Converter(info, like, Rounding.PRECISION)
    except TxstoreError as error:
        return str(error).partition(": ")[2].removesuffix(". Convert the new data to match.")
    if along in info.dimensions:
        return None
    if variable and variable.is_mapping and (names := _differing_attributes(info, like)):
        return f"it has another {names[0]}, so it is another grid"

    def read_new(selection: tuple[slice, ...]) -> Any:
        return convert(_reader(file, path)(selection))

    try:
        if not any(differing_numbers(read(part), read_new(part), like).any() for part in slabs(info.shape, info.dtype)):
            return None
    except VirtualSourceError:
        if mends:
            return None
        raise
    except MisfitError:
        pass
    if along is None:
        return Message("it has other values. To join files along a dimension, name it with ", Option("along"))
    if variable and variable.role == "data":
        return Message(
            f"it has other values, though it lacks {along!r}. To leave it out, name the variables that you want",
            Wording("", " with --variable"),
        )
    return "it has other values, so it is another grid"


def _differing_attributes(one: ArrayInfo, other: ArrayInfo) -> list[str]:
    shared = one.attributes.keys() & other.attributes.keys() - {"_FillValue", "history", "comment", "long_name"}
    return sorted(name for name in shared if json.dumps(one.attributes[name]) != json.dumps(other.attributes[name]))


def _bad_labels(files: Sequence[ScannedFile], along: str | None) -> Iterator[tuple[str, str]]:
    for file in files:
        for array in file.arrays.values():
            is_labels = array.info.is_coordinate and array.info.name == along
            if is_labels and isinstance(array, IncomingValues) and (reason := _why_not_labels(array)):
                yield file.url, reason


def _why_not_labels(array: IncomingValues) -> str | None:
    numbers = np.asarray(array.data)
    try:
        # A step that was never written has netCDF's default fill value, which is no time at all.
        is_plain = len(numbers) == 1 and numbers.dtype.kind in "iuf" and abs(numbers[0]) < 2**31 - 1
        if is_plain:
            return "its label is missing" if decode(numbers, array.info).missing.any() else None
        [labels] = comparable([(array.info, numbers)])
    except TxstoreError:
        return f"some labels of {array.info.name!r} are out of all range, as if they had never been written"
    if labels.missing.any() or not labels.are_unique:
        return f"some labels of {array.info.name!r} {'are missing' if labels.missing.any() else 'repeat'}"
    return None


def _incomplete(files: Sequence[ScannedFile], along: str | None) -> Iterator[tuple[str, str]]:
    """Files may each have their own variables, as in CMIP. But where most have all of them, the others lack some."""
    series = [
        frozenset(path for path, array in file.arrays.items() if along in array.info.dimensions) for file in files
    ]
    [(usual, count)] = Counter(series).most_common(1) or [(frozenset(), 0)]
    if count > len(files) / 2:
        for file, paths in zip(files, series, strict=True):
            if paths < usual and not any(paths | other >= usual for other in set(series) - {usual}):
                yield file.url, f"it lacks {min(usual - paths)!r}, which the other files have"
