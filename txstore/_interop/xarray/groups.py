"""Writes datasets to their groups: first a plan for each, then all the changes as one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import zarr

from txstore._errors import AlreadyExistsError, NotFoundError, TxstoreError
from txstore._format.keys import ancestors, folder_prefix, join
from txstore._format.metadata import canonical
from txstore._interop.exchange.sessions import all_or_nothing
from txstore._interop.xarray.arguments import Groups
from txstore._interop.xarray.blocks import ValueWrite, is_dask_array
from txstore._interop.xarray.creation import create_arrays
from txstore._interop.xarray.plan import GroupPlan, Planner, Request
from txstore._interop.xarray.regions import Region

if TYPE_CHECKING:
    from txstore._api.session import Session


def write_groups(
    session: Session, groups: Groups, mode: str, append_dim: str | None, region: Region | None, allow_duplicates: bool
) -> None:
    root = next(iter(groups))
    if mode == "w-" and next(session.list_keys(folder_prefix(root), chunks=False), None) is not None:
        raise AlreadyExistsError(
            f"The group {root or '/'!r} exists already. Pass mode='w' to replace it, mode='a' to add variables, "
            "or append_dim or region to write a part of it."
        )
    # A group takes the Zarr format of those above it, or zarr would not list it.
    kept = [_open_group(session, path) for path in ([] if mode == "w" else [root]) + list(ancestors(root))]
    zarr_format = next((group.metadata.zarr_format for group in kept if group is not None), 3)
    paths = frozenset(join(path, str(name)) for path, (dataset, _) in groups.items() for name in dataset.variables)
    request = Request(mode, append_dim, region, allow_duplicates, zarr_format, paths)

    plans: dict[str, GroupPlan] = {}
    for path, (dataset, encoding) in groups.items():
        existing = None if mode in ("w", "w-") else _open_group(session, path)
        if existing is None and mode == "r+":
            raise NotFoundError(f"There is no group {path or '/'!r} to change. Write it whole first.")
        outer_region = {} if path == root else plans[next(ancestors(path))].region
        plans[path] = Planner(session, path, existing, request).plan(dataset, encoding, outer_region)

    # A Dask array may be reading what it is to replace, so the session stays as it is until all has been computed.
    is_lazy = any(dataset.__dask_graph__() for dataset, _ in groups.values())  # type: ignore[no-untyped-call]
    target = session.fork() if is_lazy else session
    with all_or_nothing(target):
        if mode == "w":
            target.store.delete_dir_sync(root)
        _write_values(target, [write for plan in plans.values() for write in _prepare(target, plan, request)])
    if is_lazy:
        session.merge(target)


def _open_group(session: Session, path: str) -> zarr.Group | None:
    try:
        return zarr.open_group(session.store, path=path, mode="r+")
    except zarr.errors.ContainsArrayError:
        raise TxstoreError(f"{path or '/'!r} is an array, so it cannot hold variables. Choose another group.") from None
    except FileNotFoundError:
        return None


def _prepare(session: Session, plan: GroupPlan, request: Request) -> list[ValueWrite]:
    """Write a group's metadata and references, and return the values that are still to write."""
    zarr_format: Any = request.zarr_format
    group = zarr.open_group(session.store, path=plan.path, mode="a", zarr_format=zarr_format)
    stored = group.attrs.asdict()
    if request.mode != "r+" and canonical(stored | plan.attributes) != canonical(stored):
        group.update_attributes(plan.attributes)
    for name in plan.given_encodings & plan.new_variables.keys():
        session.store.delete_dir_sync(join(plan.path, name))
    created = create_arrays(group, plan.new_variables, plan.given_encodings) if plan.new_variables else []
    for references in plan.references:
        references.apply(session)
    for write in plan.values:
        array = write.target.open(session.store)
        if array.shape != write.target.shape:
            array.resize(write.target.shape)
    return created + plan.values


def _write_values(session: Session, writes: list[ValueWrite]) -> None:
    lazy = []
    for write in writes:
        if is_dask_array(write.data) and write.data.size:
            lazy.append(write)
        else:
            write.target.write(write.target.open(session.store), write.data, [0] * len(write.target.start))
    if lazy:
        from txstore._interop.xarray.scheduling import write_dask_arrays

        write_dask_arrays(session, lazy)
