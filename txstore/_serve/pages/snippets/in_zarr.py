"""Snippets for zarr, which opens anything, and leaves decoding to the snippet."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from txstore._errors import TxstoreError
from txstore._model.array_info import ArrayInfo
from txstore._serve.pages.snippets.snippet import Selection, Served, Snippet, view_of


def of_group(served: Served, group: str, arrays: list[ArrayInfo]) -> Snippet:
    opening = f"shown = zarr.open_group({served.url(view_of(arrays), group)!r}, mode='r')"
    return Snippet("zarr", "\n".join(["import zarr", "", opening, r"print(*shown.keys(), sep='\n')"]))


def of_array(served: Served, selection: Selection) -> Snippet:
    info = selection.info
    lines = [
        f"array = zarr.open_array({served.url(view_of([info]), info.path)!r}, mode='r')",
        f"shown = array[{selection.subscript(', ') or '...'}]",
    ]
    imports = ["import zarr"]
    if info.dtype.kind in "iuf":
        lines += _decoding(info)
        if info.masks:
            imports.insert(0, "import numpy as np")
        if info.holds_dates:
            imports.insert(0, "import cftime")
    return Snippet("zarr", "\n".join([*imports, "", *lines, "print(shown)"]), selection.note)


def _decoding(info: ArrayInfo) -> Iterator[str]:
    """Yield the lines that turn stored numbers into the values that they stand for."""
    if info.masks:
        masks = ", ".join(map(_literal, info.masks))
        yield f"is_missing = np.isin(shown, np.array([{masks}]).astype(array.dtype))"
    if "_Unsigned" in info.meaning:
        yield f"shown = shown.astype({info.meant_dtype.name!r})"
    if info.is_packed:
        with contextlib.suppress(TxstoreError):  # then the page shows no values either
            scale, offset = map(_literal, info.packing)
            yield f"shown = shown.astype(float) * {scale} + {offset}"
    if info.masks:
        yield "shown = np.where(is_missing, np.nan, shown)"
    if info.holds_dates:
        yield f"shown = cftime.num2date(shown, {info.meaning['units']!r}, {info.calendar!r})"


def _literal(number: float) -> str:
    return repr(number) if math.isfinite(number) else f"float('{number}')"
