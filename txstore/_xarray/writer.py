"""`to_store`. This file can be imported without xarray, so that a missing extra gets a clear error."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, Literal

from txstore._errors import TxstoreError
from txstore._lazy import txstore, xarray


def to_store(
    obj: xarray.Dataset | xarray.DataArray | xarray.DataTree,
    store: txstore.Store,
    *,
    group: str | None = None,
    mode: Literal["w", "w-", "a", "a-", "r+"] | None = None,
    append_dim: str | None = None,
    region: Literal["auto"] | Mapping[str, slice | Literal["auto"]] | None = None,
    encoding: Mapping[str, Any] | None = None,
    allow_duplicates: bool = False,
    along: str | Sequence[str] | None = None,
    existing: Literal["error", "skip", "replace"] = "error",
    allow_gaps: bool = False,
    zarr_format: int | None = None,
    write_empty_chunks: bool | None = None,
    write_inherited_coords: bool = False,
) -> None:
    """Write a Dataset, DataArray or DataTree to a session's store. It does not commit.

    Variables may be VirtualiZarr's ManifestArrays, Dask arrays or in memory. Dask arrays are computed and written by
    the active scheduler. If this raises, the session is as it was.

    - `group`: where to write. The default is the root.
    - `along`: a dimension with a sorted coordinate, or a list of them. The data goes where its coordinates belong: it
      creates the dataset, appends, prepends or inserts. Steps that are stored with equal data are left alone.
    - `existing`: with `along`, what to do where a stored step has other data. "error" raises AlreadyExistsError,
      "skip" keeps the stored data without reading it, and "replace" writes the chunks that differ.
    - `allow_gaps`: with `along`, let some combinations of steps have no data. They read as missing until it comes.
    - `mode`: "w-" creates the group, "w" replaces it and all below it, "a" adds or overwrites variables, and "r+" only
      changes values. With "a", a variable that is virtual or has an `encoding` replaces the whole array. "a-" is "a",
      except that an append neither checks nor changes the stored data variables that lack the dimension.
      The default is "a" with `along` or `append_dim`, "r+" with `region`, and otherwise "w-".
    - `append_dim`: the dimension to extend, which needs no coordinate. Variables that lack it must equal the stored
      ones. It warns if it spoils the order of a sorted coordinate.
    - `region`: for each dimension, a slice, or "auto" to find it by the coordinate's values, which must be stored side
      by side. "auto" alone finds all. Any coordinates that come with the data must be the stored ones.
    - `encoding`: xarray's encoding for new variables that are not virtual, by name. For a DataTree, it is by group path
      and then by name.
    - `allow_duplicates`: append even values that the stored coordinate has already.
    - `zarr_format`, `write_empty_chunks` and `write_inherited_coords`: as in xarray's `to_zarr`. New groups are Zarr
      v3, unless they lie within a v2 group.

    An encoding in `encoding` is followed or refused. One that a variable brings along is dropped if it would change
    a value.

    Raises AlreadyExistsError if the group or a step is taken, and a TxstoreError if the data does not fit.

        txstore.to_store(day, session.store, along="time")
    """
    if find_spec("xarray") is None:
        raise TxstoreError('to_store needs xarray. In a clone of txstore, run: pip install ".[xarray]"')
    from txstore._api.door import taking_turns
    from txstore._ingest.request import Request, dimensions_in
    from txstore._xarray.arguments import choose_mode, datasets_by_path, session_of
    from txstore._xarray.dimensions import with_dimensions
    from txstore._xarray.groups import write_groups

    session, joined = session_of(store), dimensions_in(along)
    datasets = datasets_by_path(obj, group, encoding or {}, inherit=write_inherited_coords)
    with taking_turns(session):
        groups = with_dimensions(session, datasets, joined)
        dimensions = {dimension for dataset, _ in groups.values() for dimension in dataset.dims}
        chosen_mode = choose_mode(mode, append_dim, joined, region, dimensions)
        request = Request(chosen_mode, append_dim, region, allow_duplicates, joined, existing, allow_gaps)
        write_groups(session, groups, request, zarr_format, write_empty_chunks)
