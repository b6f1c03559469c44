"""A dataset is cut into overlapping pieces, each saved in its own way. In whatever order they come, it comes back."""

import random
from itertools import pairwise

import cftime
import numpy as np
import pytest
import xarray as xr

import txstore
from tests.support.import_sources import scan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::xarray.SerializationWarning")

DECODED = {"decode_times": xr.coders.CFDatetimeCoder(use_cftime=True)}
CALENDARS = [["standard", "gregorian"], ["noleap", "365_day"], ["360_day"], ["julian"], ["all_leap", "366_day"]]
PACKINGS = [
    {"dtype": "f8"},
    {"dtype": "f4", "_FillValue": -999.0},
    {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1},
    {"dtype": "i2", "scale_factor": 0.125, "add_offset": 10.0, "_FillValue": -1},
    {"dtype": "i4", "_FillValue": -9},
]


def random_dataset(rng, calendar):
    length = rng.randint(2, 14)
    hours = np.cumsum([rng.choice([6, 24, 24, 240]) for _ in range(length)])[:: rng.choice([1, 1, -1])]
    time, ends = (cftime.num2date(hours + shift, "hours since 1999-12-20", calendar) for shift in (0, 6))
    air = np.array([[rng.choice([np.nan, *range(1, 400)]) for _ in range(3)] for _ in range(length)]) / rng.choice(
        [1, 4]
    )
    data = xr.Dataset(
        {"air": (("time", "x"), air), "time_bnds": (("time", "side"), np.c_[time, ends]), "height": ("x", [1.0, 2, 3])},
        {"time": ("time", time, {"bounds": "time_bnds"}), "x": [10, 20, 30]},
    )
    return data.transpose("x", "time", "side") if rng.random() < 0.3 else data


def random_pieces(rng, length):
    cuts = sorted({0, length, *rng.choices(range(length), k=3)})
    pieces = [list(range(max(start - rng.choice([0, 0, 1, 2]), 0), end)) for start, end in pairwise(cuts)]
    pieces += [sorted(rng.sample(range(length), 2)), *rng.choices(pieces, k=2)]
    return rng.sample(pieces, len(pieces))


def save(rng, piece, path, calendars, packing, chunk):
    epoch = rng.choice(["1850-01-01", "2000-01-05", "1999-12-01 06:00"])
    units = f"{rng.choice(['days', 'hours', 'minutes'])} since {epoch}"
    types = ["f8"] if units.startswith("days") else ["f8", "i4", "i8"]
    time = {"units": units, "calendar": rng.choice(calendars), "dtype": rng.choice(types)}
    packing = dict(packing if rng.random() < 0.8 else rng.choice(PACKINGS))
    if packing["dtype"] == "i4" and (piece.air.fillna(0) % 1).any():
        packing = {}
    chunks = tuple(chunk if name == "time" else 2 for name in piece.air.dims)
    encoding = {"time": time, "time_bnds": dict(time), "air": packing | {"chunksizes": chunks, "zlib": True}}
    piece.to_netcdf(path, encoding=encoding, unlimited_dims=["time"], engine="netcdf4")


def write(rng, archive, path, store):
    options = {"along": "time", "existing": rng.choice(["error", "error", "skip", "replace"])}
    way = rng.choice(["values", "dask", "virtual", "kerchunk"])
    if way == "kerchunk":
        txstore.import_kerchunk(scan(path), store, **options)
    elif way == "virtual":
        txstore.to_store(archive.open(path), store, **options)
    else:
        data = xr.load_dataset(path, **(DECODED if rng.random() < 0.7 else {"decode_cf": False}))
        txstore.to_store(data.chunk(time=2) if way == "dask" else data, store, **options)


@pytest.mark.slow(keep_one_in=13)
@pytest.mark.parametrize("seed", range(25))
def test_pieces_in_any_order_give_the_dataset_or_a_refusal_that_changes_nothing(session, archive, seed):
    rng = random.Random(seed)
    calendars, packing, chunk = rng.choice(CALENDARS), rng.choice(PACKINGS), rng.choice([1, 1, 2, 3])
    whole = random_dataset(rng, calendars[0])
    written = set()
    for number, steps in enumerate(random_pieces(rng, whole.sizes["time"])):
        path = archive.folder / f"{number}.nc"
        save(rng, whole.isel(time=steps), path, calendars, packing, chunk)
        try:
            write(rng, archive, path, session.store)
        except txstore.TxstoreError as error:
            assert "would round" in str(error), "only a first piece of whole numbers can stand in the way"
            assert not session.has_uncommitted_changes
            continue
        assert session.has_uncommitted_changes == bool(set(steps) - written)
        written |= set(steps)
        session.commit("A piece", allow_empty=True)
        stored = xr.load_dataset(session, engine="txstore", **DECODED)
        assert stored.indexes["time"].is_monotonic_increasing or stored.indexes["time"].is_monotonic_decreasing
        xr.testing.assert_equal(stored.sortby("time"), whole.isel(time=sorted(written)).sortby("time"))
    assert written
