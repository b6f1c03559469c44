"""Finds the variables that some references point into, to learn what their own file says of them.

It reads no values.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from txstore._formats.files.grib.inventory import Inventory
from txstore._formats.files.grib.layout import lay_out
from txstore._formats.files.kinds import MissingParserError, OpenFile, UnknownFormatError
from txstore._formats.files.variables import Chunking, FileVariable, variables_of
from txstore._model.cf import inherited_units
from txstore._model.part import Part, Variable

_FETCHED_WHOLE_BYTES = 1 << 20


@dataclass(frozen=True)
class Lookup:
    """The task of finding some arrays in one file."""

    offsets: Mapping[str, int]
    """Where one chunk of each wanted array begins, by that array's path. The scan has them under the same paths."""

    def __call__(self, opened: OpenFile) -> Part:
        """Return a scan that describes the variables that were found."""
        opened.small_bytes = _FETCHED_WHOLE_BYTES
        try:
            part = opened.part
        except UnknownFormatError:  # it has no variables, which is no failure
            return Part()
        except MissingParserError as error:
            return Part.failed(error)
        if isinstance(part, Inventory):
            [part] = lay_out([part], (), {})
        variables = variables_of(part)
        inherited = inherited_units({path: each.info.attributes for path, each in variables.items()})
        scan = Part()
        for path, offset in self.offsets.items():
            if found := _variable(list(variables.values()), path.rpartition("/")[2], offset):
                attributes = {**inherited.get(found.info.path, {}), **found.info.attributes}
                scan.add(Variable(replace(found.info, path=path, attributes=attributes)))
        return scan


def _variable(variables: Sequence[FileVariable], name: str, offset: int) -> FileVariable | None:
    """Find a variable by its name or, if that does not tell, as the one with a chunk at an offset.

    The second way finds one that was renamed, and takes longer. Return None if neither does.
    """
    named = [each for each in variables if each.info.name == name]
    if len(named) == 1:
        return named[0]
    for variable in [*named, *variables]:
        if isinstance(found := variable.locate(), Chunking):
            starts, ends = found.refs.offsets, found.refs.offsets + found.refs.lengths
            if ((starts <= offset) & (offset < ends)).any():
                return variable
    return None
