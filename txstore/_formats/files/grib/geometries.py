"""Where ecCodes puts the points of a field. That takes long, so a worker does it once for each grid."""

from __future__ import annotations

import contextlib
from typing import Any

import eccodes
import numpy as np
import pyproj

from txstore._arrays.grib_values import Handle
from txstore._cache import Cache
from txstore._formats.files.grib.inventory import Geometry
from txstore._model import limits
from txstore._model.values import Values

Degrees = dict[str, Values]

_WITH_AXES = ("regular_ll", "regular_gg")
_FLAGS_OF_ORDER = ("jPointsAreConsecutive", "alternativeRowScanning")
_NOT_OF_THE_GRID = {"bitmap", "bitmapPresent", "pl", "pv", *_FLAGS_OF_ORDER}
_MOST_DEGREES_OFF = 1e-3

_geometries: Cache[Geometry] = Cache(16 * limits.MiB)
_degrees: Cache[Degrees] = Cache(256 * limits.MiB)


def geometry_of(field: Handle) -> Geometry:
    def load() -> tuple[Geometry, int]:
        geometry = _described(field)
        return geometry, sum(labels.nbytes for labels in geometry.axes.values()) + 4096

    return _geometries.get(_digest(field), load)


def degrees_of(field: Handle) -> Degrees:
    """Return the latitude and longitude of each point, in the shape and order of the field's values."""

    def load() -> tuple[Degrees, int]:
        degrees = _point_degrees(field)
        return degrees, sum(each.nbytes for each in degrees.values())

    return _degrees.get(_digest(field), load)


def _digest(field: Handle) -> str:
    # GRIB1 may only name a grid that its centre has defined, and then has no section for it.
    return f"{field.get('md5GridSection', str)}-{field.get('gridDefinition') or 0}-{field.get('numberOfDataPoints')}"


def _described(field: Handle) -> Geometry:
    digest, grid_type, points = _digest(field), field.get("gridType", str), field.get("numberOfDataPoints")
    if not points or points > limits.GRIB_POINTS:
        raise ValueError(f"it has {points or 0:,} points, and the limit is {limits.GRIB_POINTS:,}")
    shape = field.rows_and_columns or (points,)
    dimensions = ("y", "x") if len(shape) == 2 else ("values",)
    mapping = _grid_keys(field)
    try:
        degrees = degrees_of(field)
    except eccodes.CodesInternalError:
        note = f"A GRIB grid of the type {grid_type} gets no latitude and longitude, as ecCodes cannot work them out."
        return Geometry(digest, dimensions, shape, {}, False, mapping, note)

    crs = _crs(field)
    mapping |= {} if crs is None else crs.to_cf()
    if not field.get("earthIsOblate") and (radius := field.get("radius", float)):
        mapping["earth_radius"] = radius
    if grid_type in _WITH_AXES and len(shape) == 2:
        axes = {"latitude": degrees["latitude"][:, 0].copy(), "longitude": _unwrapped(degrees["longitude"][0])}
        _degrees.discard(digest)
        return Geometry(digest, tuple(axes), shape, axes, False, mapping)
    mapping["GRIB_uvRelativeToGrid"] = field.get("uvRelativeToGrid") or 0  # on other grids, both ways are the same
    if crs is None or not crs.is_projected or len(shape) != 2:
        return Geometry(digest, dimensions, shape, {}, True, mapping)
    if _is_turned_round(field, crs, degrees):
        note = (
            "A projected GRIB grid gets no coordinates: it says that it runs south or west from its first point, and "
            "ecCodes gives it a latitude and longitude that run north and east."
        )
        return Geometry(digest, dimensions, shape, {}, False, mapping, note)
    return Geometry(digest, dimensions, shape, _projected_axes(crs, degrees), True, mapping)


def _point_degrees(field: Handle) -> Degrees:
    shape = field.rows_and_columns
    # Values are put in the order of rows as they are decoded. ecCodes follows the flags for that on some grids only.
    in_rows = eccodes.codes_clone(field.id)
    try:
        for flag in _FLAGS_OF_ORDER:
            if shape and field.get(flag):
                eccodes.codes_set(in_rows, flag, 0)
        degrees = {name: eccodes.codes_get_double_array(in_rows, f"{name}s") for name in ("latitude", "longitude")}
    finally:
        eccodes.codes_release(in_rows)
    return {name: each.reshape(shape or field.get("numberOfDataPoints")) for name, each in degrees.items()}


def _unwrapped(longitudes: Values) -> Values:
    """Return longitudes with no jump at the prime meridian. Those west of it are then negative."""
    is_sorted = len(set(np.sign(np.diff(longitudes)).tolist())) < 2
    steady = longitudes.copy() if is_sorted else np.unwrap(longitudes, period=360)
    return steady - 360 if steady.max() > 360 and steady.min() >= 180 else steady


def _grid_keys(field: Handle) -> dict[str, Any]:
    """Return the keys that define a grid, named as cfgrib names them."""
    keys = [*field.keys("geography"), "uuidOfHGrid", "numberOfGridUsed"]
    found = {}
    for key in sorted(set(keys) - _NOT_OF_THE_GRID):
        with contextlib.suppress(eccodes.CodesInternalError):
            kind = eccodes.codes_get_native_type(field.id, key)
            found[f"GRIB_{key}"] = field.get(key, kind if kind in (int, float) else str)
    return {name: value for name, value in found.items() if value is not None}


def _crs(field: Handle) -> pyproj.CRS | None:
    """Return the reference system, if ecCodes has one. For plain degrees it names WGS 84, whatever the message says."""
    text = field.get("projString", str)
    if text and "longlat" in text:
        if field.get("earthIsOblate"):
            major, minor = (field.get(f"earth{axis}AxisInMetres", float) for axis in ("Major", "Minor"))
            text = f"+proj=longlat +a={major} +b={minor}"
        else:
            text = f"+proj=longlat +R={field.get('radius', float)}"
    try:
        return pyproj.CRS(text) if text else None
    except pyproj.exceptions.CRSError:
        return None


def _projected_axes(crs: pyproj.CRS, degrees: Degrees) -> dict[str, Values]:
    """Return y and x in metres, or nothing unless the projection takes even steps of them to ecCodes' degrees."""
    project, (rows, columns) = pyproj.Proj(crs), degrees["latitude"].shape
    x, y = project(degrees["longitude"][:2, :2], degrees["latitude"][:2, :2])
    axes = {
        "y": y[0, 0] + np.arange(rows) * np.round(y[-1, 0] - y[0, 0], 4),
        "x": x[0, 0] + np.arange(columns) * np.round(x[0, -1] - x[0, 0], 4),
    }
    longitude, latitude = project(axes["x"][-1], axes["y"][-1], inverse=True)
    off = [latitude - degrees["latitude"][-1, -1], (longitude - degrees["longitude"][-1, -1] + 180) % 360 - 180]
    return axes if np.abs(off).max() < _MOST_DEGREES_OFF else {}


def _is_turned_round(field: Handle, crs: pyproj.CRS, degrees: Degrees) -> bool:
    """Say whether ecCodes lays a projected grid out in other directions than its message gives."""
    x, y = pyproj.Proj(crs)(degrees["longitude"][:2, :2], degrees["latitude"][:2, :2])
    is_wrongly_eastward = field.get("iScansNegatively") and x[0, -1] > x[0, 0]
    is_wrongly_northward = not field.get("jScansPositively") and y[-1, 0] > y[0, 0]
    return bool(is_wrongly_eastward or is_wrongly_northward)
