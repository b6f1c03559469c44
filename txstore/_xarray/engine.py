"""The xarray engine "txstore". xarray imports this whenever it opens anything, so the rest is imported on use."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import xarray as xr
from xarray.backends import BackendEntrypoint

from txstore._errors import NotFoundError, TxstoreError
from txstore._quiet import without_zarrs_warnings
from txstore._storage.urls import Url
from txstore._upstream import variable_data

if TYPE_CHECKING:
    from txstore._api.store import Store

_ZARR_OPTIONS = ("group", "mode", "consolidated", "zarr_format", "use_zarr_fill_value_as_mask", "cache_members")


class Engine(BackendEntrypoint):
    """Opens a snapshot or a session lazily, and reads each selection by plan.

    Takes a session or its store, with the options of xarray's Zarr engine. Or it takes a repository's path or URL, or a
    `Repository`, with those options and these:

    - `rev`: a branch, tag or snapshot id, with an optional `~N`. The default is `main`.
    - `as_of`: a timezone-aware datetime, to read the branch as it was then.
    - `allow_virtual`, `storage_options`, `cache_dir` and the other keywords of `Repository.open`.
    """

    description = "Open a branch, tag or snapshot of a txstore repository"
    supports_groups = True
    # xarray reads this to learn which decoders `decode_cf=False` turns off.
    open_dataset_parameters = (
        "filename_or_obj",
        "drop_variables",
        "mask_and_scale",
        "decode_times",
        "decode_timedelta",
        "concat_characters",
        "use_cftime",
        "decode_coords",
    )

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_path = isinstance(filename_or_obj, str | os.PathLike)
        return is_path and os.path.isfile(os.path.join(os.fsdecode(filename_or_obj), "txstore.json"))

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> xr.Dataset:
        from txstore._xarray.lazy_array import PlannedStore

        with _opening(filename_or_obj, **options) as (store, zarr_options, decoders):
            return _decode(PlannedStore.open_group(store, **zarr_options), store, decoders)

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, xr.Dataset]:
        from txstore._xarray.lazy_array import PlannedStore

        top = PurePosixPath("/", options.get("group") or "")
        with _opening(filename_or_obj, **options) as (store, zarr_options, decoders):
            zarr_options["group"] = str(top)
            groups = PlannedStore.open_store(store, **zarr_options)
            # As in xarray, paths are relative if a group was named.
            names = (str(PurePosixPath(path).relative_to(top)) if options.get("group") else path for path in groups)
            return {name: _decode(group, store, decoders) for name, group in zip(names, groups.values(), strict=True)}

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xr.DataTree:
        return xr.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))


@contextmanager
def _opening(
    location: Any, *, rev: str | None = None, as_of: datetime | None = None, **options: Any
) -> Iterator[tuple[Store, dict[str, Any], dict[str, Any]]]:
    """Give the store to read, the options for opening its groups, and those for decoding them."""
    from zarr.errors import ContainsArrayError, GroupNotFoundError

    from txstore._api.repository import ACCESS_OPTIONS

    if named := sorted(options.keys() & {"branch", "tag", "snapshot_id"}):
        raise TxstoreError(f"This engine has no option {named[0]}. Name a branch, tag or snapshot with rev.")
    access, zarr_options = (
        {key: options.pop(key) for key in keys if key in options} for keys in (ACCESS_OPTIONS, _ZARR_OPTIONS)
    )
    group = zarr_options.get("group") or "/"
    store, described = _store_at(location, rev, as_of, access)
    try:
        with without_zarrs_warnings():  # zarr 3.1 gives one for each array that has netCDF's compression
            yield store, {"mode": "r", "consolidated": None} | zarr_options, options
    except (GroupNotFoundError, ContainsArrayError) as error:
        raise NotFoundError(
            f"There is no group {group!r} in {described}. Check the group and the rev, and that the data was committed."
        ) from error


def _store_at(location: Any, rev: str | None, as_of: datetime | None, access: dict[str, Any]) -> tuple[Store, str]:
    """Return a store, and what it is in words."""
    from zarr.abc.store import Store as ZarrStore

    from txstore._api.repository import Repository
    from txstore._api.session import Session
    from txstore._api.store import Store

    if isinstance(location, Repository | Session | Store) and access:
        raise TxstoreError(f"This repository is open already: give {' and '.join(access)} to Repository.open instead.")
    if isinstance(location, Session | Store):
        if rev is not None or as_of is not None:
            raise TxstoreError("A session has its snapshot already. Give rev or as_of with a repository instead.")
        return location.store if isinstance(location, Session) else location, "this session"
    if isinstance(location, ZarrStore):
        raise TxstoreError(f"This engine cannot open a {type(location).__name__}. Use xarray.open_zarr for that.")
    repository = location if isinstance(location, Repository) else Repository.open(location, **access)
    return repository.readonly_session(rev=rev, as_of=as_of).store, f"{rev or 'main'!r} of {repository.url}"


def _decode(group: Any, store: Store, decoders: dict[str, Any]) -> xr.Dataset:
    """Return a group's dataset, which records the snapshot that it comes from."""
    from txstore._upstream import StoreBackendEntrypoint

    group.mask_and_scale = decoders.get("mask_and_scale", True)
    dataset = StoreBackendEntrypoint().open_dataset(group, **decoders)
    session = store.session
    url = Url(session.repository.url)
    source = {"source": f"{url.without_secrets}@{session.snapshot_id}"}
    variables = {name: _SnapshotVariable.of(variable, source) for name, variable in dataset.variables.items()}
    coords = xr.Coordinates({name: variables.pop(name) for name in dataset.coords}, indexes={})
    pinned = xr.Dataset(variables, coords, dataset.attrs)
    pinned.encoding = {**dataset.encoding, "snapshot_id": session.snapshot_id}
    if url.is_web:  # or else xarray would record the URL as it was given, signature and all
        pinned.encoding["source"] = url.without_secrets
    return pinned


class _SnapshotVariable(xr.Variable):
    """A variable whose Dask array is named after its snapshot.

    xarray names it after the arguments of `open_dataset` alone. Those are the same before and after a commit, so Dask
    would take two versions of a branch for one array, and their difference would be zero.
    """

    __slots__ = ()

    @classmethod
    def of(cls, variable: xr.Variable, encoding: Mapping[str, Any]) -> _SnapshotVariable:
        return cls(variable.dims, variable_data(variable), variable.attrs, {**variable.encoding, **encoding})

    def chunk(self, *arguments: Any, **options: Any) -> Any:
        from_array = options.get("from_array_kwargs") or {}
        if from_array.get("name"):
            snapshot_id = self.encoding.get("source", "").rpartition("@")[2]
            options["from_array_kwargs"] = {**from_array, "name": f"{from_array['name']}-{snapshot_id}"}
        return xr.Variable(self.dims, variable_data(self), self.attrs, self.encoding).chunk(*arguments, **options)
