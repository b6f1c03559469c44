"""Checks the arguments of `to_store`, and gives its three kinds of object one form."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import xarray as xr

from txstore._api.session import Session
from txstore._api.store import Store
from txstore._errors import TxstoreError
from txstore._format.keys import join
from txstore._upstream import DATAARRAY_NAME, DATAARRAY_VARIABLE

Groups = dict[str, tuple[xr.Dataset, Mapping[str, Any]]]
"""Each group's dataset and encoding, by its path in the store, parents first."""


def session_of(store: object) -> Session:
    if not isinstance(store, Store):
        raise TxstoreError(f"to_store writes to `session.store`, not to a {type(store).__name__}.")
    if store.read_only:
        raise TxstoreError("This store is read-only. Write to the store of repository.writable_session().")
    return store.session


def datasets_by_path(obj: object, group: str | None, encoding: Mapping[str, Any], *, inherit: bool) -> Groups:
    if not isinstance(encoding, Mapping):
        raise TxstoreError(f"The encoding is {encoding!r}. Give a mapping from names to encodings.")
    parts = [part for part in str(group or "").replace("\\", "/").split("/") if part]
    if {".", ".."} & set(parts):
        raise TxstoreError(f"The group {group!r} has '.' or '..' in it. Give its path from the root.")
    root = "/".join(parts)
    if isinstance(obj, xr.DataArray):
        obj = _as_dataset(obj)
    if isinstance(obj, xr.Dataset):
        return {root: (obj, encoding)}
    if not isinstance(obj, xr.DataTree):
        raise TxstoreError(f"to_store writes an xarray Dataset, DataArray or DataTree, not a {type(obj).__name__}.")
    if unknown := sorted(set(encoding) - set(obj.groups)):
        raise TxstoreError(f"The encoding names {unknown}, but the tree's groups are {list(obj.groups)}.")
    return {
        root if node is obj else join(root, path): (
            node.to_dataset(inherit=inherit or node is obj),
            encoding.get(node.path, {}),
        )
        for path, node in obj.subtree_with_keys
    }


def _as_dataset(array: xr.DataArray) -> xr.Dataset:
    """Wrap an array in a Dataset, with the markers that `xarray.open_dataarray` looks for."""
    if array.name is not None and array.name not in {*array.coords, *array.dims}:
        return array.to_dataset()
    dataset = array.to_dataset(name=DATAARRAY_VARIABLE)
    return dataset if array.name is None else dataset.assign_attrs({DATAARRAY_NAME: array.name})


def choose_mode(
    mode: str | None, append_dim: str | None, along: Sequence[str], region: Any, dimensions: Collection[Hashable]
) -> str:
    _check_region(region, append_dim)
    for dimension in [*(region if isinstance(region, Mapping) else ()), *([] if append_dim is None else [append_dim])]:
        if not isinstance(dimension, str) or dimension not in dimensions:
            raise TxstoreError(f"The data has no dimension {dimension!r}. It has {sorted(map(str, dimensions))}.")
    if append_dim is not None or along:
        allowed, purpose = ["a", "a-"], " with along" if along else " with append_dim"
    elif region is not None:
        allowed, purpose = ["r+", "a", "a-"], " with region"
    else:
        allowed, purpose = ["w-", "w", "a", "a-", "r+"], ""
    if mode is not None and mode not in allowed:
        raise TxstoreError(f"Cannot use mode={mode!r}{purpose}. Choose one of {allowed}.")
    return mode or allowed[0]


def _check_region(region: Any, append_dim: str | None) -> None:
    if region is None or region == "auto":
        return
    if not isinstance(region, Mapping) or not all(map(_is_extent, region.values())):
        raise TxstoreError(
            f"The region is {region!r}. Give 'auto', or a mapping from dimensions to 'auto' or to slices of positions."
        )
    if isinstance(append_dim, str) and append_dim in region:
        raise TxstoreError(f"{append_dim!r} is both the append_dim and in the region. Choose one.")


def _is_extent(extent: object) -> bool:
    if isinstance(extent, slice):
        return all(end is None or hasattr(end, "__index__") for end in (extent.start, extent.stop, extent.step))
    return isinstance(extent, str) and extent == "auto"
