"""Mosaics: tiles that lie on one *pixel grid*, whose grid mapping has a transform that says where each pixel is.

A transform is only true of evenly spaced labels. So a mosaic has every pixel between its tiles, and a tile that is off
the grid is refused.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from txstore._api.door import SessionDataset, set_documents
from txstore._errors import TxstoreError
from txstore._format.rows import Ints
from txstore._ingest.intent import Alignment, Planning, first_of
from txstore._model import cf, limits
from txstore._model.array_info import ArrayInfo
from txstore._model.differences import SHARE_OF_A_STEP
from txstore._model.labels import Labels
from txstore._model.part import Part
from txstore._model.roles import found_near
from txstore._model.transforms import SIZE, even_step, fitted, transform_in

if TYPE_CHECKING:
    from txstore._api.session import Session


def pixel_size(planning: Planning, coordinate: ArrayInfo, members: Collection[str], labels: Sequence[Labels]) -> float:
    """Return the step from one pixel to the next along a coordinate, or 0 if it is not an axis of a pixel grid.

    The labels say it where they can, since a transform may date from before its data was thinned.
    """
    arrays = {path: first_of(variables).info for path, variables in planning.variables.items()}
    transforms = [transform_in(each.attributes) for each in _mappings_of([arrays[path] for path in members], arrays)]
    if (transform := next(filter(None, transforms), None)) is None:
        return 0
    longer = next((each.keys for each in labels if len(each) > 1), None)
    return transform[SIZE[str(coordinate.horizontal_axis)]] if longer is None else even_step(longer)


def on_one_pixel_grid(
    planning: Planning, dimension: str, old: Labels, new: Mapping[Part, Labels], size: float
) -> Alignment | None:
    """Align tiles by their pixels. Return None after blaming any that are off the grid of the stored or first one."""
    origin = float(next((each.keys[0] for each in (old, *new.values()) if len(each)), 0))
    pixels: dict[Part, Ints] = {}
    for part, labels in new.items():
        exact = (labels.keys - origin) / size
        own = np.rint(exact).astype(np.int64)
        if (np.abs(exact - own) > SHARE_OF_A_STEP).any() or (np.abs(np.diff(own)) != 1).any():
            planning.plan.blame(
                part,
                f"Cannot write along {dimension!r}: its pixels are not on the grid of the others, which has one every "
                f"{abs(size):.12g} from {origin:.12g}. Resample it to that grid, or keep it in a group of its own.",
            )
        else:
            pixels[part] = own
    if len(pixels) < len(new):
        return None
    every = np.concatenate([np.arange(len(old)), *pixels.values()])
    first, length = int(every.min(initial=0)), int(every.max(initial=-1) - every.min(initial=0)) + 1
    if length > limits.LABELS:
        raise TxstoreError(f"Cannot write along {dimension!r}: the tiles span over {limits.LABELS:,} pixels.")
    keys = origin + (np.arange(length) + first) * size
    labels = Labels(keys, np.zeros(length, bool))
    return Alignment(length, np.arange(len(old)) - first, {part: own - first for part, own in pixels.items()}, labels)


def follow_labels(session: Session, path: str) -> None:
    """Bring the transforms of the arrays along a coordinate up to date with it."""
    stored = SessionDataset(session)
    coordinate = stored.array(path)
    axis, series = coordinate.info.horizontal_axis, stored.series(coordinate.info.group, coordinate.info.name)
    nearby = {each.path: each for each in stored.relatives(coordinate.info.group)} | stored.arrays_in(
        coordinate.info.group
    )
    for mapping in _mappings_of(series, nearby) if axis else ():
        old = transform_in(mapping.attributes)
        if old and (new := fitted(old, str(axis), coordinate.decoded().values)) != old:
            node = stored.node(mapping.path)
            attributes = {name: value for name, value in node.attributes.items() if name != cf.GEO_TRANSFORM}
            attributes |= {cf.GEO_TRANSFORM: " ".join(map(repr, new))} if new else {}
            set_documents(session, mapping.path, node.with_attributes(attributes).to_documents())


def _mappings_of(arrays: Iterable[ArrayInfo], nearby: Mapping[str, ArrayInfo]) -> list[ArrayInfo]:
    paths = (path for array in arrays for path in found_near(cf.mappings_in(array.attributes), array, nearby))
    return [nearby[path] for path in dict.fromkeys(paths)]
