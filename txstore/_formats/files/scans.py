"""Keeps the scans of an import's files. What many of them have alike is held only once."""

from __future__ import annotations

import json
from dataclasses import replace

from txstore._formats.files.grib.inventory import Inventory
from txstore._model.array_info import ArrayInfo
from txstore._model.metadata import DIMENSIONS_ATTRIBUTE, Metadata
from txstore._model.part import Part, Variable


class Scans:
    """It outlasts one attempt at an import, so that another need not scan again."""

    def __init__(self) -> None:
        self.by_identity: dict[str, Part] = {}
        self._groups: dict[str, Metadata] = {}
        self._infos: dict[object, ArrayInfo] = {}
        self._variables: dict[object, Variable] = {}

    def shared(self, scan: Part) -> Part:
        """Have a scan use what earlier ones have too. A series keeps its first groups' attributes."""
        scan.groups = {path: self._groups.setdefault(path, group) for path, group in scan.groups.items()}
        scan.variables = {each.info.path: each for each in map(self._variable, scan.variables.values())}
        if isinstance(scan, Inventory):
            scan.share()
        return scan

    def _variable(self, variable: Variable) -> Variable:
        own = variable.info
        attributes = json.dumps(own.attributes)
        if (info := self._infos.get(key := (own.path, own.dimensions, own.shape, own.dtype, attributes))) is None:
            plain = {name: value for name, value in json.loads(attributes).items() if name != DIMENSIONS_ATTRIBUTE}
            info = self._infos[key] = replace(own, attributes=plain)
        if variable.digest is None or variable.values is None or variable.role == "data":
            return replace(variable, info=info)
        if (alike := (info, variable.digest, variable.role)) not in self._variables:
            self._variables[alike] = replace(variable, info=info)
        return self._variables[alike]
