"""The xarray engine "txstore". xarray imports this whenever it opens anything, so the rest is imported on use."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import xarray as xr
from xarray.backends import BackendEntrypoint, ZarrBackendEntrypoint

from txstore._errors import NotFoundError, TxstoreError

if TYPE_CHECKING:
    from txstore._api.store import Store


class Engine(BackendEntrypoint):
    """Opens one snapshot of a repository, lazily.

    Takes a repository's path or URL, or a `Repository`, with the options of xarray's Zarr engine and these:

    - `rev`: a branch, tag or snapshot id, with an optional `~N`. The default is `main`.
    - `as_of`: a timezone-aware datetime, to read the branch as it was then.
    - `allow_virtual`, `storage_options` and `check_sources`: as for `Repository.open`.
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
        with _snapshot(filename_or_obj, **options) as (store, zarr_options):
            return _pin(ZarrBackendEntrypoint().open_dataset(store, **zarr_options), store)

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, xr.Dataset]:
        with _snapshot(filename_or_obj, **options) as (store, zarr_options):
            groups = ZarrBackendEntrypoint().open_groups_as_dict(store, **zarr_options)
            return {path: _pin(dataset, store) for path, dataset in groups.items()}

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xr.DataTree:
        return xr.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))


@contextmanager
def _snapshot(
    location: Any, *, rev: str | None = None, as_of: datetime | None = None, **options: Any
) -> Iterator[tuple[Store, dict[str, Any]]]:
    """The store to read, and the options that are left for xarray's Zarr engine."""
    from zarr.abc.store import Store as ZarrStore
    from zarr.errors import ContainsArrayError, GroupNotFoundError

    from txstore._api.repository import Repository
    from txstore._api.session import Session

    access = {key: options.pop(key) for key in ("allow_virtual", "storage_options", "check_sources") if key in options}
    if named := sorted(options.keys() & {"branch", "tag", "snapshot_id"}):
        raise TxstoreError(f"This engine has no option {named[0]}. Name a branch, tag or snapshot with rev.")
    if isinstance(location, Session | ZarrStore):
        raise TxstoreError("This engine opens a repository. To read a session, use xarray.open_zarr(session.store).")
    if isinstance(location, Repository) and access:
        raise TxstoreError(f"This repository is open already: give {' and '.join(access)} to Repository.open instead.")
    repository = location if isinstance(location, Repository) else Repository.open(location, **access)
    store = repository.readonly_session(rev=rev, as_of=as_of).store
    try:
        yield store, options
    except (GroupNotFoundError, ContainsArrayError) as error:
        raise NotFoundError(
            f"There is no group {options.get('group') or '/'!r} in {rev or 'main'!r} of {repository.url}. "
            "Check the group and the rev, and that the data was committed."
        ) from error


def _pin(dataset: xr.Dataset, store: Store) -> xr.Dataset:
    """Record which snapshot the dataset comes from."""
    session = store.session
    source = {"source": f"{session.repository.url}@{session.snapshot_id}"}
    variables = {name: _SnapshotVariable.of(variable, source) for name, variable in dataset.variables.items()}
    coords = xr.Coordinates({name: variables.pop(name) for name in dataset.coords}, indexes={})
    pinned = xr.Dataset(variables, coords, dataset.attrs)
    pinned.encoding = {**dataset.encoding, "snapshot_id": session.snapshot_id}
    return pinned


class _SnapshotVariable(xr.Variable):
    """A variable whose Dask array is named after its snapshot.

    xarray names it after the arguments of `open_dataset` alone. Those are the same before and after a commit, so Dask
    would take two versions of a branch for one array, and their difference would be zero.
    """

    __slots__ = ()

    @classmethod
    def of(cls, variable: xr.Variable, encoding: Mapping[str, Any]) -> _SnapshotVariable:
        return cls(variable.dims, variable._data, variable.attrs, {**variable.encoding, **encoding})

    def chunk(self, *arguments: Any, **options: Any) -> Any:
        from_array = options.get("from_array_kwargs") or {}
        if from_array.get("name"):
            snapshot_id = self.encoding.get("source", "").rpartition("@")[2]
            options["from_array_kwargs"] = {**from_array, "name": f"{from_array['name']}-{snapshot_id}"}
        return xr.Variable(self.dims, self._data, self.attrs, self.encoding).chunk(*arguments, **options)
