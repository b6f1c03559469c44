"""The `.txstore` accessor on xarray's objects, registered without importing xarray."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Accessor:
    """What `obj.txstore` offers on a Dataset, a DataArray or a DataTree."""

    def __init__(self, obj: Any) -> None:
        self._obj = obj

    def to_store(self, store: Any, **options: Any) -> None:
        """Write this object to a session's store. `txstore.to_store` describes the options."""
        from txstore._xarray.writer import to_store

        to_store(self._obj, store, **options)


def install() -> None:
    """Register the accessor now if xarray is loaded, and otherwise as soon as it is."""
    if hasattr(sys.modules.get("xarray"), "register_dataset_accessor"):
        _register(sys.modules["xarray"])
    elif _WATCHER not in sys.meta_path:
        sys.meta_path.insert(0, _WATCHER)


def _register(xarray: ModuleType) -> None:
    for kind in ("Dataset", "DataArray", "DataTree"):
        # An old xarray, which may lack a kind, must still import.
        register = getattr(xarray, f"register_{kind.lower()}_accessor", None)
        if register is not None and not hasattr(getattr(xarray, kind), "txstore"):
            register("txstore")(Accessor)


class _Watcher:
    """An import hook that leaves finding xarray to the other finders, and only wraps the loader they choose."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "xarray":
            return None
        # Only the later finders: an earlier one may be a hook like this, which has called us.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _RegisteringLoader(spec)  # type: ignore[assignment]
                return spec
        return None


class _RegisteringLoader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _register(module)


_WATCHER = _Watcher()
