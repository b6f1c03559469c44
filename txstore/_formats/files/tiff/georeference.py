"""Where GDAL puts an image on the Earth, as the coordinates and the grid mapping that rioxarray would write."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from txstore._formats.files.variables import FileVariable


def georeference(dataset: Any, stand_in: Any, notes: list[str]) -> Iterator[FileVariable]:
    """Yield `spatial_ref`, and `x` and `y` if the image is not rotated. Yield nothing for one that lies nowhere.

    `stand_in` is a dataset that has what the file's sidecars say, for an image that does not place itself.
    """
    placed = dataset if stand_in is None else stand_in
    transform, crs, rpcs = placed.transform, dataset.crs or placed.crs, dataset.rpcs or placed.rpcs
    attributes = {}
    points, points_crs = dataset.gcps
    if not transform.is_identity:
        attributes["GeoTransform"] = " ".join(repr(float(number) + 0.0) for number in transform.to_gdal())
    if points:
        attributes["gcps"], crs = json.dumps(_as_features(points)), crs or points_crs
    if rpcs:
        attributes["rpcs"] = json.dumps(rpcs.to_dict())
    if not (attributes or crs):
        return

    if attributes and transform.is_identity:
        notes.append(
            "A TIFF file has control points or RPCs and no grid. They are in 'spatial_ref', and it gets no x and y."
        )
    elif not (transform.is_identity or transform.b or transform.d):
        yield _centres("x", transform.c, transform.a, dataset.width, crs)
        yield _centres("y", transform.f, transform.e, dataset.height, crs)
    yield FileVariable.of_values("spatial_ref", (), np.array(0), attributes | _described(crs))


def _described(crs: Any) -> dict[str, str]:
    """Describe a reference system. Files are compared by `crs`, so each has that, and it is a code if one is exact."""
    if not crs:
        return {"crs": ""}
    text, authority = crs.to_wkt(), crs.to_authority(confidence_threshold=100)
    is_exact = authority and type(crs).from_authority(*authority) == crs
    return {"crs": ":".join(authority) if is_exact else text, "crs_wkt": text, "spatial_ref": text}


def _centres(name: str, start: float, step: float, count: int, crs: Any) -> FileVariable:
    attributes = {"axis": name.upper()}
    if crs and crs.is_geographic:
        attributes["standard_name"] = "longitude" if name == "x" else "latitude"
    elif crs:
        attributes["standard_name"] = f"projection_{name}_coordinate"
    centres = start + (np.arange(count) + 0.5) * step
    return FileVariable.of(name, (name,), centres.shape, centres.dtype, attributes, centres.__getitem__)


def _as_features(points: list[Any]) -> dict[str, Any]:
    features = [
        {
            "type": "Feature",
            "properties": {"id": point.id, "info": point.info, "row": point.row, "col": point.col},
            "geometry": {"type": "Point", "coordinates": [point.x, point.y, point.z]},
        }
        for point in points
    ]
    return {"type": "FeatureCollection", "features": features}
