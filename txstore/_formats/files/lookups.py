"""Finds the variables that some references point into, to learn what their own file says of them.

It reads no values.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from txstore._formats.files.contents import Layout, Variable
from txstore._formats.files.kinds import UnknownFormatError, parse
from txstore._formats.files.scan import Scan, Scanned
from txstore._model.cf import inherited_units
from txstore._storage.base import Storage
from txstore._storage.input_files import File

_FETCHED_WHOLE_BYTES = 1 << 20


@dataclass(frozen=True)
class Lookup:
    """The task of finding some arrays in one file, which may be sent to another process."""

    storage: Storage
    name: str
    offsets: Mapping[str, int]
    """Where one chunk of each wanted array begins, by that array's path. The scan has them under the same paths."""

    def run(self) -> Scan:
        """Return a scan with the variables that were found. A failure is reported in the scan, and not raised."""
        try:
            with parse(File(self.storage, self.name, _FETCHED_WHOLE_BYTES)) as contents:
                inherited = inherited_units({each.path: each.attributes for each in contents.variables})
                result = Scan()
                for path, offset in self.offsets.items():
                    if found := _variable(contents.variables, path.rpartition("/")[2], offset):
                        attributes = json.dumps(inherited.get(found.path, {}) | found.attributes)
                        result.variables[path] = Scanned(
                            found.path, found.dimensions, found.shape, found.dtype, attributes, "data"
                        )
                return result
        except UnknownFormatError:  # it has no variables, which is no failure
            return Scan()
        except Exception as error:  # parsers raise all manner of exceptions
            return Scan.failed(error)


def _variable(variables: Sequence[Variable], name: str, offset: int) -> Variable | None:
    """Find a variable by its name or, if that does not tell, as the one with a chunk at an offset.

    The second way finds one that was renamed, and takes longer. Return None if neither does.
    """
    named = [each for each in variables if each.path.rpartition("/")[2] == name]
    if len(named) == 1:
        return named[0]
    for variable in [*named, *variables]:
        layout = variable.layout()
        if (
            isinstance(layout, Layout)
            and ((layout.offsets <= offset) & (offset < layout.offsets + layout.lengths)).any()
        ):
            return variable
    return None
