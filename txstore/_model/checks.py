"""Checks as data: what a user may ask of a branch's arrays and dimensions, and how that is read and stored.

[arrays.air]
range = [180, 340]
max_missing = 0.1

[dimensions.time]
step = "1d"
min_length = 30
max_age = "2d"
"""

from __future__ import annotations

import datetime
import difflib
import json
import math
import os
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from txstore._errors import TxstoreError
from txstore._model import limits
from txstore._model.spacing import Step
from txstore._model.times import age_text, parse_age
from txstore._model.untrusted import brief, parse_json


@dataclass(frozen=True)
class ArrayChecks:
    """What is asked of an array, besides that it exists and keeps its dimensions and units."""

    range: tuple[float, float] | None = None
    max_missing: float | None = None


@dataclass(frozen=True)
class DimensionChecks:
    """What is asked of a dimension, besides that it exists."""

    step: str | float | None = None
    min_length: int | None = None
    max_age: str | None = None


@dataclass(frozen=True)
class Checks:
    """A set of checks, by path. The path of a dimension is that of its coordinate. It is false if it asks nothing."""

    arrays: dict[str, ArrayChecks] = field(default_factory=dict)
    dimensions: dict[str, DimensionChecks] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.arrays or self.dimensions)

    @classmethod
    def given(cls, checks: object) -> Checks:
        """Read what a user gave: a mapping, or the path of a TOML file. Raise, naming every mistake in it."""
        if isinstance(checks, Mapping):
            return _parsed(checks, "the checks")
        if not isinstance(checks, str | os.PathLike):
            raise TxstoreError(f"Checks must be a mapping or the path of a TOML file, not {brief(checks)}.")
        found = _parsed(_read_toml(Path(checks)), f"the checks in {checks}")
        if not found:  # more likely a file that was cut short than a wish
            raise TxstoreError(f"{checks} has no checks. Give it a section such as [arrays.air] or [dimensions.time].")
        return found

    @classmethod
    def decode(cls, data: bytes, branch: str) -> Checks:
        """Read stored checks. Any that this version does not know are refused, so that none is passed over."""
        try:
            return _parsed(dict(parse_json(data)), "them")
        except (TxstoreError, ValueError, TypeError) as error:
            raise TxstoreError(
                f"The branch {branch!r} has checks that this txstore does not know. Upgrade txstore. {error}"
            ) from None

    def encode(self) -> bytes:
        data = json.dumps(self.as_mapping()).encode()
        if len(data) > limits.CHECKS_BYTES:
            raise TxstoreError(f"The checks are over the limit of {limits.CHECKS_BYTES:,} bytes. Check fewer arrays.")
        return data

    def as_mapping(self) -> dict[str, Any]:
        """Return the checks as a TOML file would give them."""

        def settings(table: Mapping[str, Any]) -> dict[str, Any]:
            given = {key: value for key, value in table.items() if value is not None}
            return {key: list(value) if isinstance(value, tuple) else value for key, value in given.items()}

        sections = {name: tables for name, tables in asdict(self).items() if tables}
        return {name: {path: settings(tables[path]) for path in tables} for name, tables in sections.items()}


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limits.CHECKS_BYTES + 1)
        if len(text) <= limits.CHECKS_BYTES:
            return tomllib.loads(text)
        cause = f"it is over the limit of {limits.CHECKS_BYTES:,} bytes. Check its name"
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text, as TOML must be. Save it as UTF-8"
    except (ValueError, RecursionError) as error:
        cause = f"it is not valid TOML. {error}"
    raise TxstoreError(f"Cannot read the checks in {path}: {cause}.")


def _is_number(value: Any) -> bool:
    """Say whether something is a number that NumPy can compare with. NaN and booleans are not."""
    if isinstance(value, Integral):
        return not isinstance(value, bool | np.timedelta64) and abs(int(value)) < 2**64
    return isinstance(value, float | np.floating) and not math.isnan(value)


def _plain(number: Any) -> float:
    """Return one of Python's own numbers. A float32 becomes the number that it prints as."""
    return int(number) if isinstance(number, Integral) else float(str(number))


def _as_text(value: Any) -> Any:
    """Write a duration of Python's or NumPy's as a TOML file would have it. Anything else is returned as it is."""
    if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] not in ("Y", "M"):
        value = value.astype("m8[us]").item()
    return age_text(value) if isinstance(value, datetime.timedelta) else value


# Each of these returns a setting in its one spelling, or raises ValueError with what the setting must be.


def _range(value: Any) -> tuple[float, float]:
    ends = value.tolist() if hasattr(value, "tolist") else value
    if not (isinstance(ends, list | tuple) and len(ends) == 2 and all(map(_is_number, ends)) and ends[0] <= ends[1]):
        raise ValueError("two numbers, the lower first, such as [180, 340] or [0, inf]")
    return _plain(ends[0]), _plain(ends[1])


def _share(value: Any) -> float:
    if not (_is_number(value) and 0 <= value <= 1):
        raise ValueError("a share from 0 to 1, such as 0.1 for 10%")
    return _plain(value)


def _step(value: Any) -> str | float:
    value = _as_text(value)
    if _is_number(value) and 0 < value < math.inf:
        return _plain(value)
    if not (isinstance(value, str) and Step.of(value)):
        raise ValueError('a time such as "30m", "6h", "1d", "1w", "1mo" or "1y", or else a number above zero')
    return value


def _length(value: Any) -> int:
    if not (_is_number(value) and isinstance(value, Integral) and int(value) >= 0):
        raise ValueError("a whole number, such as 30")
    return int(value)


def _age(value: Any) -> str:
    value = _as_text(value)
    if not isinstance(value, str) or parse_age(value) is None:
        raise ValueError('an age such as "30m", "6h", "2d" or "1w"')
    return value


_READERS: dict[str, dict[str, Callable[[Any], Any]]] = {
    "arrays": {"range": _range, "max_missing": _share},
    "dimensions": {"step": _step, "min_length": _length, "max_age": _age},
}


def _parsed(document: Mapping[Any, Any], what: str) -> Checks:
    mistakes = [_unknown(key, "at the top", _READERS) for key in document if key not in _READERS]
    arrays, dimensions = (_section(name, document.get(name, {}), mistakes) for name in _READERS)
    if mistakes:
        raise TxstoreError(f"Cannot use {what}:" + "".join(f"\n  {mistake}" for mistake in mistakes))
    return Checks(
        {path: ArrayChecks(**settings) for path, settings in arrays.items()},
        {path: DimensionChecks(**settings) for path, settings in dimensions.items()},
    )


def _section(section: str, tables: Any, mistakes: list[str]) -> dict[str, dict[str, Any]]:
    """Return the settings of each path in a section, and add whatever is wrong with them to `mistakes`."""
    if not isinstance(tables, Mapping):
        mistakes.append(f"{section} must hold a table for each name, as in [{section}.NAME], not {brief(tables)}.")
        return {}
    found: dict[str, dict[str, Any]] = {}
    for name, table in tables.items():
        if not isinstance(name, str):
            mistakes.append(f"The names in {section} must be text, not {brief(name)}.")
        elif not isinstance(table, Mapping):
            mistakes.append(f"{section}.{name} must be a table of checks, as in [{section}.NAME], not {brief(table)}.")
        elif name.strip("/") in found:
            mistakes.append(f"{section}.{name} is given twice.")
        else:
            found[name.strip("/")] = _settings(section, name, table, mistakes)
    return found


def _settings(section: str, name: str, table: Mapping[Any, Any], mistakes: list[str]) -> dict[str, Any]:
    readers, settings = _READERS[section], {}
    for key, value in table.items():
        if key in readers:
            try:
                settings[key] = readers[key](value)
            except ValueError as expected:
                mistakes.append(f"{key} in {section}.{name} must be {expected}, not {brief(value)}.")
        elif isinstance(value, Mapping):
            quoted = f'Put a path in quotes, as in [{section}."{name}/{key}"].'
            mistakes.append(f"There is no key {brief(key)} in {section}.{name}. {quoted}")
        else:
            mistakes.append(_unknown(key, f"in {section}.{name}", readers))
    return settings


def _unknown(key: Any, where: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(key), known, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else f"The keys there are {', '.join(known)}."
    return f"There is no key {brief(key)} {where}. {advice}"
