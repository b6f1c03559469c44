"""Diff.values against NumPy on whole arrays."""

import cftime
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import GzipCodec

import txstore
from tests.support.archive import packed, weather
from txstore._dataset import boxes
from txstore._dataset import value_diff as comparing
from txstore._model import route
from txstore._objects.sources import Sources

DIMENSIONS = ("time", "y", "x")


def expected(old, new):
    old, new = xr.align(old, new.transpose(*old.dims), join="outer")
    both, changed = old.notnull() & new.notnull(), (old != new) & (old.notnull() | new.notnull())
    distances = abs(old - new).values[(both & changed).values]
    hit = {name: changed[name][changed.any(set(changed.dims) - {name})].values for name in changed.dims}
    return txstore.ValueDiff(
        int(changed.sum()),
        pytest.approx(distances.max(initial=0)),
        pytest.approx(distances.mean() if distances.size else 0),
        int((old.notnull() & new.isnull()).sum()),
        int((old.isnull() & new.notnull()).sum()),
        {name: (labels.min(), labels.max()) for name, labels in hit.items() if len(labels)},
    )


def random_encoding(rng):
    chunks = tuple(rng.integers(1, 5, 3).tolist())
    extras = [{}, {"compressors": [GzipCodec()]}, packed(0.25), packed(0.5), {"shards": tuple(2 * n for n in chunks)}]
    return {"chunks": chunks, **extras[rng.integers(len(extras))]}


@pytest.mark.slow(keep_one_in=11)
@pytest.mark.parametrize("seed", range(60))
def test_the_figures_are_those_of_numpy(repo, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(boxes, "BOX_CELLS", int(rng.choice([10, 100, 10**6])))
    monkeypatch.setattr(comparing, "_COMPARED_AT_ONCE", int(rng.choice([7, 10**6])))
    monkeypatch.setattr(route, "_CHUNKS_AT_ONCE", int(rng.choice([5, 10**6])))
    values = np.where(rng.random((9, 5, 6)) < 0.2, np.nan, 250.0 + rng.integers(0, 99, (9, 5, 6)))
    whole = xr.DataArray(values, {name: 10.0 * np.arange(n) for name, n in zip(DIMENSIONS, values.shape, strict=True)})
    edited = whole.where(rng.random(values.shape) > 0.01).fillna(np.where(rng.random(values.shape) < 0.05, 7, np.nan))
    edited = edited + (rng.random(values.shape) < rng.choice([0, 0.01, 0.5])) * rng.integers(-9, 9, values.shape)
    steps = [slice(None), slice(None), slice(None), slice(6), slice(2, None), slice(4, None), [0, 1, 2, 3, 7, 8]]
    old, new = (each.isel(time=steps[rng.integers(len(steps))]) for each in (whole, edited))
    new = [new, new, new, new.transpose("x", "time", "y"), new.isel(x=slice(4))][rng.integers(5)]
    encoding = random_encoding(rng)
    for version in (old, new):
        with repo.transaction(message="Save") as store:
            txstore.to_store(version.to_dataset(name="a"), store, mode="w", encoding={"a": encoding})
        encoding = encoding if rng.random() < 0.6 else random_encoding(rng)
    old, new = (xr.load_dataset(repo, engine="txstore", rev=rev).a for rev in ("main~1", "main"))
    assert repo.diff("main~1", "main").values("a") == expected(old, new)
    assert repo.diff("main", "main~1").values("/a") == expected(new, old)


def test_a_flip_or_an_insert_changes_only_what_is_new(repo, session):
    txstore.to_store(weather(1, 4), session.store, along="time", encoding={"air": {"chunks": (1, 2, 3)}})
    session.commit("Start")
    txstore.to_store(weather(0, 1), session.store, along="time")
    day = np.datetime64("2020-01-01")
    assert session.status().values("air") == txstore.ValueDiff(
        6, 0, 0, 0, 6, {"time": (day, day), "lat": (10, 20), "lon": (1, 3)}
    )
    assert session.status().values("time").region == {"time": (day, day)}
    session.discard_changes()
    txstore.to_store(weather(1, 4).isel(lat=[1, 0]), session.store, mode="w")
    assert not session.status().values("air")
    assert not session.status().values("lat")


def test_times_text_large_integers_and_scalars(repo):
    times = xr.date_range("2000-02-29", periods=3, calendar="360_day", use_cftime=True)
    data = xr.Dataset({"name": ("time", ["a", "b", "c"]), "id": ("time", [2**62] * 3), "one": 1.0}, {"time": times})
    edited = data.assign(name=("time", ["a", "long", "c"]), id=("time", [2**62, 2**62 + 1, -(2**62)]), one=3.0)
    for version, units in [(data, "days since 2000-01-01"), (edited, "hours since 1990-01-01")]:
        with repo.transaction(message="Save") as store:
            txstore.to_store(version, store, mode="w", encoding={"time": {"units": units}})
    diff, middle = repo.diff("main~1", "main"), cftime.Datetime360Day(2000, 2, 30)
    assert diff.values("name") == txstore.ValueDiff(1, None, None, 0, 0, {"time": (middle, middle)})
    assert (diff.values("id").cells_changed, diff.values("id").max_difference) == (2, 2.0**63)
    assert diff.values("one") == txstore.ValueDiff(1, 2, 2, 0, 0, {})
    assert not diff.values("time")
    assert diff.attributes("time") == {"units": ("days since 2000-01-01", "hours since 1990-01-01")}


def replaced(session, old, new):
    """Each is an array's values and attributes."""
    zarr.create_array(session.store, name="a", data=old[0], attributes=old[1])
    session.commit("Add")
    zarr.create_array(session.store, name="a", data=new[0], attributes=new[1], overwrite=True)
    return session.status()


@pytest.mark.parametrize(
    ("old", "new", "changed", "largest"),
    [
        (np.array([2**53 + 1, -1, 5], "i8"), np.array([2**53, -1, 5], "f8"), 1, 1),
        (np.array([-(2**62), 2**63, np.inf], "f8"), np.array([-(2**62) - 3, 2**63 - 1, 0], "i8"), 3, np.inf),
        (np.array([2**63 + 1, 7], "u8"), np.array([2**63 - 1, 7], "i8"), 1, 2),
        (np.array([2**64 - 1], "u8"), np.array([0], "u8"), 1, 2.0**64),
        (np.array([-1], "i8"), np.array([-1 - 2.0**-52]), 1, 2.0**-52),
        (np.array([-128], "i1"), np.array([127], "i1"), 1, 255),
        (np.array([2**53 + 1], "m8[us]"), np.array([(2**53 + 1) * 1000], "m8[ns]"), 0, 0),
        (np.array([2**53 + 1], "m8[us]"), np.array([2**53 * 1000], "m8[ns]"), 1, 1000),
    ],
)
def test_integers_are_compared_exactly_with_any_type(session, old, new, changed, largest):
    figures = replaced(session, (old, {}), (new, {})).values("a")
    assert (figures.cells_changed, figures.max_difference) == (changed, largest)


@pytest.mark.parametrize(
    "new",
    [
        {"units": "months since 2001-01-01"},
        {"units": "months since 2000-01-01", "calendar": "noleap"},
        {"units": "days since 2000-01-01"},
        {},
    ],
)
def test_times_in_units_that_cannot_be_converted_are_not_called_the_same(session, new):
    diff = replaced(session, (np.arange(3), {"units": "months since 2000-01-01"}), (np.arange(3), new))
    with pytest.raises(txstore.TxstoreError, match=r"Cannot compare /a: .*months since 2000-01-01"):
        diff.values("a")


def test_numbers_that_became_times_are_not_called_the_same(session):
    with pytest.raises(txstore.TxstoreError, match="Cannot compare /a"):
        replaced(session, (np.arange(3), {}), (np.arange(3).astype("M8[s]"), {})).values("a")


def test_months_are_compared_while_their_units_stay(session):
    units = {"units": "months since 2000-01-01"}
    assert replaced(session, (np.array([0, 1]), units), (np.array([0, 3]), units)).values("a").max_difference == 2


def test_arrays_that_came_went_or_moved(repo, session):
    zarr.create_array(session.store, name="a", data=np.array([1, np.nan, 3]))
    assert session.status().values("a") == txstore.ValueDiff(2, 0, 0, 0, 2, {"dim_0": (0, 2)})
    session.commit("Add")
    assert repo.diff("main", "main~1").values("a").became_missing == 2
    assert not repo.diff("main", "main").values("a")
    session.move("a", "b")
    zarr.open_array(session.store, path="b")[2] = 4
    assert session.status().values("b") == txstore.ValueDiff(1, 1, 1, 0, 0, {"dim_0": (2, 2)})
    with pytest.raises(txstore.NotFoundError, match="no array at /c"):
        session.status().values("c")


def test_ten_changed_chunks_among_a_million_take_twenty_reads(repo, session, archive, monkeypatch):
    (archive.folder / "bytes").write_bytes(bytes(range(256)))
    zarr.create_array(session.store, name="a", shape=(1000, 4000), chunks=(1, 4), dtype="u1", compressors=None)
    coords, source = np.indices((1000, 1000)).reshape(2, -1).T, archive.folder / "bytes"
    session.set_virtual_refs("a", coords=coords, urls=source, offsets=np.zeros(10**6, int), lengths=np.full(10**6, 4))
    session.commit("A million")
    session.set_virtual_refs(
        "a", coords=[(n * 99, n * 7) for n in range(10)], urls=source, offsets=[5] * 10, lengths=[4] * 10
    )
    session.commit("Ten")
    reads, read = [], Sources.read
    monkeypatch.setattr(Sources, "read", lambda *given, **options: reads.append(given[3]) or read(*given, **options))
    found = repo.diff("main~1", "main").values("a")
    assert found == txstore.ValueDiff(40, 5, 5, 0, 0, {"dim_0": (0, 891), "dim_1": (0, 255)})
    assert reads == [4] * 20


def test_an_array_in_the_place_of_one_that_moved_away(session):
    zarr.create_array(session.store, name="a", data=np.array([1, 2, 3]), chunks=(1,))
    session.commit("Add")
    session.move("a", "backup")
    zarr.create_array(session.store, name="a", data=np.array([0, 2, 0]), chunks=(1,))
    assert session.status().values("a") == txstore.ValueDiff(2, 3, 2, 0, 0, {"dim_0": (0, 2)})


@pytest.mark.parametrize(("attributes", "largest", "missing"), [({}, 7, 0), ({"_ARRAY_DIMENSIONS": ["dim_0"]}, 0, 1)])
def test_zero_is_a_value_in_a_v2_image(session, attributes, largest, missing):
    zarr.create_array(session.store, name="a", data=np.array([7, 1], "u1"), zarr_format=2, attributes=attributes)
    session.commit("Add")
    zarr.open_array(session.store, path="a")[0] = 0
    assert session.status().values("a") == txstore.ValueDiff(1, largest, largest, missing, 0, {"dim_0": (0, 0)})


def test_nan_in_a_record_is_no_change(session):
    records = np.array([(np.nan, 1), (np.nan, 2)], [("x", "f4"), ("n", "i2")])
    zarr.create_array(session.store, name="a", data=records, zarr_format=2)
    session.commit("Add")
    records["n"][1] = 3
    zarr.open_array(session.store, path="a")[:] = records
    assert session.status().values("a") == txstore.ValueDiff(1, None, None, 0, 0, {"dim_0": (1, 1)})


@pytest.mark.parametrize("path", ["air", "time", "height"])
def test_an_array_that_has_not_changed_has_no_differences(repo, path):
    with repo.transaction(message="Write") as store:
        txstore.to_store(weather().assign(height=2.0), store)
    with repo.transaction(message="Add") as store:
        zarr.create_array(store, name="other", data=np.ones(2))
    assert repo.diff("main~1", "main").values(path) == txstore.ValueDiff(0, 0, 0, 0, 0, {})
