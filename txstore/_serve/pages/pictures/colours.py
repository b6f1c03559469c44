"""From numbers to the pixels of a PNG."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from txstore._serve.pages.pictures.bounded_array import Floats

# Viridis, and ColorBrewer's RdBu from blue to red. Both can be read by the colour-blind.
SEQUENTIAL = "440154 482475 414487 355f8d 2a788e 21918c 22a884 44bf70 7ad151 bddf26 fde725"
DIVERGING = "053061 2166ac 4393c3 92c5de d1e5f0 f7f7f7 fddbc7 f4a582 d6604d b2182b 67001f"

_SHADES = 255
_MISSING = _SHADES  # transparent, so that the page's hatching shows through


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    colours: str = SEQUENTIAL

    @classmethod
    def over(cls, *planes: Floats) -> Scale:
        present = np.concatenate([plane[~np.isnan(plane)] for plane in planes])
        return cls(float(present.min()), float(present.max())) if present.size else cls(0, 0)

    @classmethod
    def around_zero(cls, plane: Floats) -> Scale:
        reach = cls.over(np.abs(plane)).high
        return cls(-reach or 0.0, reach, DIVERGING)  # not minus zero

    def fractions(self, values: Floats) -> Floats:
        """Place values on the scale, from 0 at the low end to 1 at the high end."""
        half_span = self.high / 2 - self.low / 2  # the whole of it may overflow
        if half_span == 0:
            return np.where(np.isnan(values), np.nan, 0.5)
        with np.errstate(over="ignore"):
            return np.clip((values / 2 - self.low / 2) / half_span, 0, 1)

    def picture(self, plane: Floats) -> str:
        """Draw a plane as a data URL. It travels in the page, so one read serves the picture, scale and message."""
        shades = np.nan_to_num(np.rint(self.fractions(plane) * (_SHADES - 1)), nan=_MISSING).astype(np.uint8)
        image = Image.frombytes("P", shades.shape[::-1], shades.tobytes())
        image.putpalette(_palette(self.colours))
        png = io.BytesIO()
        image.save(png, "PNG", transparency=_MISSING, compress_level=3)
        return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()

    def bar(self) -> str:
        is_flat = self.low == self.high
        return Scale(0, 1, self.colours).picture(np.full((1, 1), 0.5) if is_flat else np.linspace([0], [1], _SHADES).T)


def _palette(colours: str) -> bytes:
    stops = np.frombuffer(bytes.fromhex(colours), np.uint8).reshape(-1, 3)
    between = np.linspace(0, len(stops) - 1, _SHADES)
    channels = [np.interp(between, np.arange(len(stops)), channel) for channel in stops.T]
    return bytes(np.rint(channels).T.astype(np.uint8).tobytes()) + bytes(3)
