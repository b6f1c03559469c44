"""What OME and ImageJ say of a stack: the size of a pixel, and the names of its channels or pages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

import numpy as np

from txstore._formats.files.variables import FileVariable

_OF_IMAGEJ = ("Info", "Labels", "unit", "spacing", "finterval", "fps", "tunit")


def with_ome(data: FileVariable, xml: str) -> list[FileVariable]:
    """Return an image with OME's sizes and names as attributes, and then the coordinates that follow from them."""
    pixels = ElementTree.fromstring(xml).find("{*}Image/{*}Pixels")
    if pixels is None:
        return [data]
    lengths, coordinates = dict(data.info.lengths), []
    for axis in "XYZ":
        if size := float(pixels.get(f"PhysicalSize{axis}") or 0):
            name, units = axis.lower(), pixels.get(f"PhysicalSize{axis}Unit", "µm")
            data = data.with_attributes(**{f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": units})
            if name in lengths:
                places = np.arange(lengths[name]) * size
                attributes = {"units": units}
                coordinates.append(
                    FileVariable.of(name, (name,), places.shape, places.dtype, attributes, places.__getitem__)
                )

    names = [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]
    if any(names):
        data = data.with_attributes(channel_names=names)
    if all(names) and len(set(names)) == len(names) == lengths.get("channel"):
        coordinates.append(FileVariable.of_values("channel", ("channel",), np.array(names, "T")))
    return [data, *coordinates]


def with_imagej(data: FileVariable, metadata: Mapping[str, Any] | None) -> FileVariable:
    """Return an image with ImageJ's text and numbers as attributes. The rest, such as its colours, is for display."""
    kept = {name: value for name, value in (metadata or {}).items() if name in _OF_IMAGEJ}
    return data.with_attributes(**{f"imagej_{name}": value for name, value in kept.items()})
