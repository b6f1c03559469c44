"""The names and lengths of the axes of an HDF5 file's datasets, as netCDF sees them.

HDF5 ties an axis to a *scale*, which is another dataset. netCDF's dimensions are scales.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import h5py

from txstore._formats.files.variables import plain_attribute

Datasets = Mapping[str, tuple[h5py.Dataset, list[str]]]
"""By path, each dataset with the names of its attributes."""

_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


class _Axis(NamedTuple):
    name: str
    length: int
    growing_scale: str | None
    """The path of its scale, if the axis is unlimited."""


def axes_of(datasets: Datasets) -> dict[str, list[tuple[str, int]]]:
    """Return the name and length of each axis, for every dataset that is more than a dimension."""
    finder = _Finder(datasets)
    axes = {path: finder.axes(path) for path, found in datasets.items() if not _is_only_a_dimension(*found)}

    # A variable is as long as its unlimited dimension, though less of it may have been written.
    longest: dict[str | None, int] = {}
    for axis in (axis for own in axes.values() for axis in own if axis.growing_scale):
        longest[axis.growing_scale] = max(axis.length, longest.get(axis.growing_scale, 0))
    named = {
        path: [(axis.name, longest.get(axis.growing_scale, axis.length)) for axis in own] for path, own in axes.items()
    }

    # xarray cannot open a group in which a name has two lengths. A coordinate keeps its name, or else the first does.
    lengths: dict[tuple[str, str], int] = {}
    for path in sorted(named, key=lambda path: [name for name, _ in named[path]] != [path.rpartition("/")[2]]):
        group = path.rpartition("/")[0]
        named[path] = [
            (name if lengths.setdefault((group, name), length) == length else f"{name}_{length}", length)
            for name, length in named[path]
        ]
    return named


def _is_only_a_dimension(dataset: h5py.Dataset, names: list[str]) -> bool:
    return "NAME" in names and str(plain_attribute(dataset.attrs["NAME"])).startswith(_ONLY_A_DIMENSION)


class _Finder:
    def __init__(self, datasets: Datasets) -> None:
        self._datasets = datasets
        self._paths = {dataset.id: path for path, (dataset, _) in datasets.items()}
        self._unnamed: dict[int, list[str]] = {}
        self._scales_by_shape: dict[tuple[str, int, bool], list[str]] = {}
        for path, (dataset, attributes) in datasets.items():
            if "CLASS" in attributes and dataset.ndim and dataset.is_scale:
                group, _, name = path.rpartition("/")
                self._scales_by_shape.setdefault((group, dataset.shape[0], dataset.maxshape[0] is None), []).append(
                    name
                )

    def axes(self, path: str) -> list[_Axis]:
        dataset, attributes = self._datasets[path]
        scales = self._scales(path)
        names = [scale and scale.rpartition("/")[2] for scale in scales]
        if not any(scales) and "DIMENSION_LABELS" in attributes:
            names = [axis.label for axis in dataset.dims]
        axes = []
        for at, (length, most) in enumerate(zip(dataset.shape, dataset.maxshape, strict=True)):
            name = names[at] or self._scale_like(path, length, most, names) or self._unnamed_dimension(length, names)
            names[at] = name
            axes.append(_Axis(name, int(length), scales[at] if most is None else None))
        return axes

    def _scales(self, path: str) -> list[str | None]:
        """Return the path of each axis's scale."""
        dataset, attributes = self._datasets[path]
        if "DIMENSION_LIST" in attributes:
            references = (each[-1] if len(each) else None for each in dataset.attrs["DIMENSION_LIST"])
            return [self._paths.get(h5py.h5r.dereference(each, dataset.id)) if each else None for each in references]
        if not ("CLASS" in attributes and dataset.ndim and dataset.is_scale):
            return [None] * dataset.ndim
        if dataset.ndim > 1 and "_Netcdf4Coordinates" in attributes:  # a coordinate of text, with its characters
            by_id = {
                int(other.attrs["_Netcdf4Dimid"]): other_path
                for other_path, (other, names) in self._datasets.items()
                if "_Netcdf4Dimid" in names and "CLASS" in names
            }
            return [by_id.get(int(number)) for number in dataset.attrs["_Netcdf4Coordinates"]]
        return [path, *[None] * (dataset.ndim - 1)]

    def _scale_like(self, path: str, length: int, most: int | None, taken: list[str | None]) -> str | None:
        """Return the name of a scale in a dataset's group that fits an axis which has none, as netCDF takes it."""
        fitting = self._scales_by_shape.get((path.rpartition("/")[0], length, most is None), [])
        return next((name for name in fitting if name not in taken), None)

    def _unnamed_dimension(self, length: int, taken: list[str | None]) -> str:
        """Name a dimension as netCDF does: axes of one length share one, unless they are of one variable."""
        names = self._unnamed.setdefault(length, [])
        if not (free := [name for name in names if name not in taken]):
            free = [f"phony_dim_{sum(map(len, self._unnamed.values()))}"]
            names += free
        return free[0]
