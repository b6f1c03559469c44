"""Reads a file's labels, and the name of its variable, from the end of its path."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

from txstore._errors import TxstoreError

VARIABLE = "variable"
"""The field that names the array."""

_DIGITS = {"Y": 4, "y": 2, "m": 2, "d": 2, "j": 3, "H": 2, "M": 2, "S": 2}
_DURATIONS = ("days", "hours", "minutes", "seconds")
_EXPRESSIONS = {
    "start": r"(?:.*/)?",
    "folders": r"(?:[^/]+/)*",
    "anything": r"[^/]*?",
    "text": r"[^/]+?",
    "word": r"\w+?",
    # A wildcard takes no part of a time or a number, other than the dash in "member-3". That in "z_-3" is a sign.
    "before_time": r"(?<!\d)",
    "before_number": r"(?<!\d)(?<!\d\.)(?:(?<![^/_=])|(?![-+ ]))",
    **{f"digits{count}": rf"\d{{{count}}}" for count in _DIGITS.values()},
}
_OPEN_ENDED = (":anything}", ":text}")


class LabelPattern:
    """A pattern such as "{time:%Y%m%d}/*/{variable}.tif". One with no braces is strptime's, for one dimension."""

    def __init__(self, text: str, along: Sequence[str]) -> None:
        import parse

        self._text, self._pieces = text, ["{:start}"]
        self._fields: list[tuple[str, str]] = []
        """For each field of the parser: whose it is, and its directive of strptime's or else its format."""
        try:
            if "{" in text:
                self._pieces.append("{:anything}")
                for literal, name, spec, _ in string.Formatter().parse(text):
                    self._add_literal(literal)
                    if name is not None:
                        self._add_field(name, spec or "")
                self._require_years()
            elif re.search(r"%[^%]", text):
                self._add_time("time" if "time" in along else along[0], text)
            else:
                raise ValueError("it has no date in it, and no field")
            types = {name: _matching(expression) for name, expression in _EXPRESSIONS.items()}
            self._parser = parse.compile("".join(self._pieces), types, case_sensitive=True)
        except ValueError as error:
            raise TxstoreError(
                f"Cannot use the pattern {text!r}: {error}. Write one as in '{{time:%Y%m%d}}/{{variable}}.tif'."
            ) from None
        if not {name for name, _ in self._fields} & {*along, VARIABLE}:
            raise TxstoreError(f"The pattern {text!r} has no field for any of {list(along)}, and no {{variable}}.")

    def read(self, path: str) -> dict[str, Any]:
        """Return the value of each field. Raises ValueError, with a clause, if the path does not fit."""
        try:
            if (result := self._parser.parse(path)) is None:
                raise ValueError("it has another form")
            fields: dict[str, dict[str, Any]] = {}
            for number, (name, spec) in enumerate(self._fields):
                if fields.setdefault(name, {}).setdefault(spec, result[f"f{number}"]) != result[f"f{number}"]:
                    raise ValueError(f"it has two values for {name!r}")
            return {name: _value(pieces) for name, pieces in fields.items()}
        except (ValueError, OverflowError, re.error) as error:
            raise ValueError(f"its name does not fit the pattern {self._text!r}: {error}") from None

    def _add_literal(self, text: str) -> None:
        wildcards = {"**/": "{:folders}", "*": "{:anything}", "{": "{{", "}": "}}"}
        self._pieces += (wildcards.get(token, token) for token in re.findall(r"\*\*/|.", text, re.DOTALL))

    def _add_field(self, name: str, spec: str) -> None:
        follows_a_wildcard = self._pieces[-1].endswith(_OPEN_ENDED)
        if "%" in spec:
            self._pieces += ["{:before_time}"] if follows_a_wildcard and spec.startswith("%") else []
            self._add_time(name, spec)
        elif spec in ("", "s"):
            self._add(name, "", "text")
        else:
            self._pieces += ["{:before_number}"] if follows_a_wildcard else []
            self._add(name, spec, "d" if spec in _DURATIONS else spec)

    def _add_time(self, name: str, spec: str) -> None:
        for piece in re.split(r"(%.)", spec):
            if len(piece) == 2 and piece[0] == "%" and piece != "%%":
                self._add(name, piece, f"digits{_DIGITS[piece[1]]}" if piece[1] in _DIGITS else "word")
            else:
                self._add_literal(piece.replace("%%", "%"))

    def _add(self, name: str, spec: str, kind: str) -> None:
        self._pieces.append(f"{{f{len(self._fields)}:{kind}}}")
        self._fields.append((name, spec))

    def _require_years(self) -> None:
        for name in {name for name, _ in self._fields}:
            specs = {spec for own, spec in self._fields if own == name}
            directives = {spec for spec in specs if spec.startswith("%")}
            if directives and not directives & {"%Y", "%y", "%G"}:
                raise ValueError(f"the time {name!r} has no year. A duration is written as {{{name}:hours}}")
            if len(specs) > 1 and directives != specs:
                raise ValueError(f"{name!r} has two formats")


def _matching(expression: str) -> Callable[[str], str]:
    import parse

    converter: Callable[[str], str] = parse.with_pattern(expression)(lambda text: text)
    return converter


def _value(pieces: dict[str, Any]) -> Any:
    """Put a field together. A time may have its pieces in several places, as with a folder for each day."""
    [(spec, value), *_] = pieces.items()
    if spec.startswith("%"):
        time = datetime.strptime(" ".join(pieces.values()), " ".join(pieces))
        # strptime takes day 366 of a short year for the next one's first, and ignores a week without a day.
        if any(time.strftime(each) != pieces[each].zfill(2) for each in pieces.keys() & {"%j", "%U", "%W"}):
            raise ValueError("it names no day of that year")
        return time
    return timedelta(**{spec: value}) if spec in _DURATIONS else value
