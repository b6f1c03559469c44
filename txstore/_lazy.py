"""Stand-ins for modules that public annotations name, but that are too slow to import with txstore.

A type checker sees the real modules. At run time, each is imported only if something such as `typing.get_type_hints`
looks into it.
"""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, ForwardRef

__all__ = ["Location", "obstore", "pyarrow", "txstore", "xarray"]

if TYPE_CHECKING:
    import obstore.store
    import pyarrow
    import xarray

    import txstore

    Location = str | os.PathLike[str] | obstore.store.ObjectStore
else:

    class _Module:
        def __init__(self, name):
            self._name = name

        def __getattr__(self, member):
            if member.startswith("_"):  # tools that scan a module's globals ask for these
                raise AttributeError(member)
            return getattr(importlib.import_module(self._name), member)

    obstore, pyarrow, txstore, xarray = map(_Module, ["obstore", "pyarrow", "txstore", "xarray"])
    Location = ForwardRef("str | os.PathLike[str] | obstore.store.ObjectStore", module=__name__)
