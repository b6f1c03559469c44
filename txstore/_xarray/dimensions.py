"""Gives datasets the dimensions that they are written along, by the rules of `_model/reshaping.py`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from txstore._api.door import SessionDataset
from txstore._api.session import Session
from txstore._errors import TxstoreError
from txstore._format.keys import join
from txstore._model.array_info import ArrayInfo
from txstore._model.reshaping import Reshaped, reshape
from txstore._model.roles import roles_of
from txstore._xarray.arguments import Groups
from txstore._xarray.encodings import in_finest_units

_DECODED_LINKS = ("bounds", "climatology", "grid_mapping")
"""The attributes that name other variables, and that xarray may have moved to the encoding."""


def with_dimensions(session: Session, groups: Groups, along: Sequence[str]) -> Groups:
    if not along:
        return groups
    variables = {
        join(path, str(name)): each for path, (data, _) in groups.items() for name, each in data.variables.items()
    }
    arrays = {path: _described(path, variable) for path, variable in variables.items()}
    roles, stored = roles_of(arrays, along), SessionDataset(session)
    for path in (join(group, str(name)) for group, (data, _) in groups.items() for name in data.coords):
        roles[path] = "coordinate" if roles[path] == "data" else roles[path]
    dates = [path for path, variable in variables.items() if _holds_cftime(variable)]
    try:
        changes = reshape(arrays, roles, along, stored.dimensions_at, spreads_scalars=False, dates=dates)
    except ValueError as error:
        raise TxstoreError(f"Cannot write along a dimension: {error}.") from None
    return {path: (_changed(path, data, changes, along), encoding) for path, (data, encoding) in groups.items()}


def _described(path: str, variable: xr.Variable) -> ArrayInfo:
    links = {name: variable.encoding[name] for name in _DECODED_LINKS if name in variable.encoding}
    dtype = variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object)
    return ArrayInfo(path, tuple(map(str, variable.dims)), variable.shape, dtype, links | variable.attrs)


def _holds_cftime(variable: xr.Variable) -> bool:
    is_small = variable.ndim < 2 and variable.size > 0 and variable.chunks is None
    return variable.dtype == object and is_small and hasattr(np.ravel(variable.values)[0], "calendar")


def _changed(group: str, data: xr.Dataset, changes: Mapping[str, Reshaped], along: Sequence[str]) -> xr.Dataset:
    own = {name: change for name in data.variables if (change := changes.get(join(group, str(name))))}
    if not own:
        return data
    variables = {name: _reshaped(each, own[name]) if name in own else each for name, each in data.variables.items()}
    names = [name for name in data.variables if name in data.coords or name in along]
    coords = xr.Coordinates({name: variables.pop(name) for name in names}, indexes={})
    return xr.Dataset(variables, coords, data.attrs)


def _reshaped(variable: xr.Variable, change: Reshaped) -> xr.Variable:
    dimensions, shape = change.info.dimensions, change.info.shape
    own: Any = variable.to_base_variable()
    own = own[0] if change.loses_its_axis else own
    own.dims = dimensions[change.gained :]
    is_spread = max(shape[: change.gained], default=1) > 1
    reshaped: xr.Variable = own.set_dims(dict(zip(dimensions, shape, strict=True)) if is_spread else dimensions)
    is_step_time = change.gained and own.dtype.kind in "mM" and not change.info.is_coordinate
    return in_finest_units(reshaped) if is_step_time else reshaped
