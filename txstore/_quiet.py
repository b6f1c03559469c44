"""Keeps a library's warnings about our own use of it from the user, in a way that is safe among threads."""

from __future__ import annotations

import contextlib
import inspect
import os
import warnings
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def ignoring(*categories: type[Warning]) -> Iterator[None]:
    """Within the block, no thread is warned of these categories.

    `warnings.catch_warnings` puts back the whole list of filters that it found. When two threads overlap, that list has
    the other's filter in it, which then stays for good. So this takes out only what it put in.
    """
    filters: Any = warnings.filters
    added = [("ignore", None, category, None, 0) for category in categories]
    filters[:0] = added
    try:
        yield
    finally:
        for entry in added:
            with contextlib.suppress(ValueError):  # the program has reset its filters meanwhile
                filters.remove(entry)


def without_zarrs_warnings() -> contextlib.AbstractContextManager[None]:
    """Ignore zarr's warnings about codecs and types outside its specification."""
    from zarr.errors import ZarrDeprecationWarning, ZarrFutureWarning, ZarrUserWarning

    return ignoring(ZarrDeprecationWarning, ZarrFutureWarning, ZarrUserWarning)


def warn(message: str) -> None:
    """Give a warning as from the user's line that called txstore, however deep within it this is."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
