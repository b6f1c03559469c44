"""From numbers to the pixels of a PNG."""

from __future__ import annotations

import base64
import colorsys
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from txstore._serve.pages.pictures.planes import Floats, Plane

# Viridis, and ColorBrewer's RdBu from blue to red. Both can be read by the colour-blind.
SEQUENTIAL = "440154 482475 414487 355f8d 2a788e 21918c 22a884 44bf70 7ad151 bddf26 fde725"
DIVERGING = "053061 2166ac 4393c3 92c5de d1e5f0 f7f7f7 fddbc7 f4a582 d6604d b2182b 67001f"
INFINITE_COLOUR, UNREAD_COLOUR = "ff2bd6", "8a8f98"

_SHADES = 253
_UNREAD, _INFINITE = _SHADES, _SHADES + 1
_MISSING = _SHADES + 2  # transparent, so that the page's hatching shows through
_ID_SHADES = 251  # a prime, so that round ids differ
_MOST_IDS_KEPT_APART = 64
_GOLDEN_TURN = 0.618034  # hues that are this far apart never come round to the same one


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    colours: str = SEQUENTIAL

    @classmethod
    def over(cls, *planes: Plane) -> Scale:
        ends = [float(end.value) for plane in planes for end in (plane.low, plane.high) if end]
        return cls(min(ends, default=0), max(ends, default=0))

    @classmethod
    def around_zero(cls, plane: Plane) -> Scale:
        own = cls.over(plane)
        reach = max(-own.low, own.high)
        return cls(-reach or 0.0, reach or 0.0, DIVERGING)  # not minus zero

    def fractions(self, values: Floats) -> Floats:
        """Place values on the scale, from 0 at the low end to 1 at the high end."""
        half_span = self.high / 2 - self.low / 2  # the whole of it may overflow
        if half_span == 0:
            return np.where(np.isnan(values), np.nan, 0.5)
        with np.errstate(over="ignore"):
            return np.clip((values / 2 - self.low / 2) / half_span, 0, 1)

    def picture(self, plane: Plane, usual: float) -> Image.Image:
        return _marked(plane, np.rint(self.fractions(plane.farthest_from(usual)) * (_SHADES - 1)), self._palette)

    def bar(self) -> Image.Image:
        return _indexed(np.array([[_SHADES // 2] if self.low == self.high else range(_SHADES)]), self._palette)

    @property
    def _palette(self) -> bytes:
        stops = np.frombuffer(bytes.fromhex(self.colours), np.uint8).reshape(-1, 3)
        between = np.linspace(0, len(stops) - 1, _SHADES)
        channels = [np.interp(between, np.arange(len(stops)), channel) for channel in stops.T]
        return bytes(np.rint(channels).T.astype(np.uint8).tobytes())


class Ids:
    """Colours for numbers that each stand for a thing. Zero is black, and some have `names`.

    An id keeps its colour from one slice to the next, unless another that is among a few `found` has taken it.
    """

    def __init__(self, found: Floats, names: Mapping[float, str]) -> None:
        self.names, self._moved = names, dict[float, float]()
        taken = set[float]()
        for each in found.tolist() if len(found) <= _MOST_IDS_KEPT_APART else ():
            while (shade := float(self._shades(np.array([each]))[0])) in taken:
                self._moved[each] = shade % _ID_SHADES + 1
            taken.add(shade)

    def picture(self, plane: Plane) -> Image.Image:
        """Draw a plane. A pixel with several ids shows the highest, so a small thing is not lost in the background."""
        return _marked(plane, self._shades(plane.highest), b"".join(map(_colour_of_shade, range(_SHADES))))

    def colour_of(self, number: float) -> str:
        return _colour_of_shade(int(self._shades(np.array([number]))[0])).hex()

    def _shades(self, ids: Floats) -> Floats:
        shades = np.where(ids == 0, 0, 1 + (np.floor(ids) - 1) % _ID_SHADES)
        for each, shade in self._moved.items():
            shades[ids == each] = shade
        return shades


def picture_in_colour(planes: Sequence[Plane], scale: Scale) -> Image.Image:
    """Draw three planes as red, green and blue. A pixel that stands for several values shows their middle."""
    levels = np.stack([scale.fractions(plane.lowest / 2 + plane.highest / 2) for plane in planes], axis=-1)
    pixels = np.dstack([np.nan_to_num(levels), ~np.isnan(levels).all(axis=-1)])
    pixels = np.rint(pixels * 255).astype(np.uint8)
    for plane in planes:
        pixels[plane.has_infinite] = [*bytes.fromhex(INFINITE_COLOUR), 255]
        pixels[plane.has_unread] = [*bytes.fromhex(UNREAD_COLOUR), 255]
    return Image.fromarray(pixels)


def data_url(image: Image.Image) -> str:
    """Encode a picture to travel in the page, so that one read serves it, its scale and its caption."""
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def _marked(plane: Plane, shades: Floats, palette: bytes) -> Image.Image:
    special = [plane.has_unread, plane.has_infinite, np.isnan(shades)]
    return _indexed(np.select(special, [_UNREAD, _INFINITE, _MISSING], shades), palette)


def _indexed(shades: NDArray[np.number], palette: bytes) -> Image.Image:
    image = Image.frombytes("P", shades.shape[::-1], shades.astype(np.uint8).tobytes())
    image.putpalette(palette + bytes.fromhex(UNREAD_COLOUR + INFINITE_COLOUR) + bytes(3))
    image.info["transparency"] = _MISSING
    return image


def _colour_of_shade(shade: int) -> bytes:
    if not shade:
        return bytes(3)
    channels = colorsys.hls_to_rgb(shade * _GOLDEN_TURN % 1, (0.72, 0.55, 0.42)[shade % 3], 0.8)
    return bytes(round(255 * channel) for channel in channels)
