"""Writes datasets to their groups, all as one change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from txstore._api.door import SessionDataset, all_or_nothing, delete_folder
from txstore._errors import AlreadyExistsError, NotFoundError, TxstoreError
from txstore._format.keys import ancestors, folder_prefix
from txstore._formats.files.returns import note_returns
from txstore._ingest.applier import write
from txstore._ingest.blocks import BlockWriter, Misfits
from txstore._ingest.request import Request
from txstore._xarray.arguments import Groups
from txstore._xarray.bounds import check_virtual_bounds
from txstore._xarray.originals import checked_against_files
from txstore._xarray.part import DatasetPart

if TYPE_CHECKING:
    from txstore._api.session import Session


def write_groups(
    session: Session, groups: Groups, request: Request, zarr_format: int | None, write_empty_chunks: bool | None
) -> None:
    root = next(iter(groups))
    if request.mode == "w-" and next(session.list_keys(folder_prefix(root), chunks=False), None) is not None:
        raise AlreadyExistsError(
            f"The group {root or '/'!r} exists already. Pass along, append_dim or region to write a part of it, "
            "mode='a' to add variables, or mode='w' to replace it."
        )
    groups = checked_against_files(session.repository, groups)
    zarr_format = _choose_format(session, groups, request, zarr_format)
    part = DatasetPart(session.repository, groups, zarr_format, write_empty_chunks)
    check_virtual_bounds(session, part)

    # A Dask array may be reading what it is to replace, so the session stays as it is until all has been computed.
    is_lazy = any(dataset.__dask_graph__() for dataset, _ in groups.values())  # type: ignore[no-untyped-call]
    target = session.fork() if is_lazy else session
    with all_or_nothing(target):
        if request.mode == "w":
            delete_folder(target, root)
        outcome = write(target, [part], request, compute=_write_dask_arrays)
        note_returns(target, request, outcome.plan)
    if is_lazy:
        session.merge(target)


def _write_dask_arrays(session: Session, writes: Sequence[tuple[BlockWriter, Any]]) -> Misfits:
    from txstore._xarray.dask_writes import write_dask_arrays  # Dask is an extra

    return write_dask_arrays(session, writes)


def _choose_format(session: Session, groups: Groups, request: Request, asked: int | None) -> int:
    """Return the Zarr format to write. A group takes that of those above it, or zarr would not list it."""
    if asked not in (None, 2, 3):
        raise TxstoreError(f"zarr_format must be 2 or 3, not {asked!r}.")
    root, nodes = next(iter(groups)), SessionDataset(session)
    kept = {path: nodes.node(path) for path in [*([] if request.mode == "w" else groups), *ancestors(root)]}
    for path, node in kept.items():
        if node.kind == "array":
            raise TxstoreError(f"{path or '/'!r} is an array, so it cannot hold variables. Choose another group.")
        if node.kind is None and path in groups and request.mode == "r+":
            raise NotFoundError(f"There is no group {path or '/'!r} to change. Write it whole first.")
    path, stored = next(((path, node.zarr_format) for path, node in kept.items() if node.kind), ("", None))
    if asked and stored and asked != stored:
        raise TxstoreError(
            f"Cannot write Zarr v{asked} into {path or '/'!r}, which is a Zarr v{stored} group. Leave zarr_format out."
        )
    return stored or asked or 3
