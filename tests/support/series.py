"""A series as a dictionary from labels to values. None stands for a missing value."""

import numpy as np
import xarray as xr

import txstore


def series(values):
    numbers = np.array([np.nan if value is None else value for value in values.values()], float)
    return xr.Dataset({"a": (("t", "x"), np.repeat(numbers[:, None], 2, axis=1))}, {"t": np.array([*values], int)})


def create(repo, values, chunk=1):
    with repo.transaction(message="Create") as store:
        txstore.to_store(series(values), store, along="t", encoding={"a": {"chunks": (chunk, 2)}})
    return repo


def write(store, values):
    txstore.to_store(series(values), store, along="t", existing="replace")


def as_dict(data):
    values = [None if np.isnan(value) else value for value in data.a.values[:, 0].tolist()]
    assert len(set(data.t.values.tolist())) == len(values)
    return dict(zip(data.t.values.tolist(), values, strict=True))


def by_label(source, **options):
    return as_dict(xr.open_dataset(source, engine="txstore", **options))
