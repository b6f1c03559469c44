"""Random arrays and selections: planned reads give what zarr reads, and zarr reads what planned writes stored."""

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr import codecs
from zarr.codecs import numcodecs as wrapped

import txstore
from tests.support.pipelines import zarrs_own_pipeline

pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = ["bool", "u1", "<i2", ">i4", "<f4", ">f8", "f2", "<c8", "<M8[s]", "S3", "<U2", "T"]


def pick(chance, options):
    return options[chance.integers(len(options))]


def random_values(chance, shape, dtype):
    """With stretches of one value, so that some chunks hold nothing but the fill value."""
    numbers = chance.integers(0, pick(chance, [1, 2, 90]), shape) * (
        chance.random(shape[:1] + (1,) * len(shape[1:])) < 0.7
    )
    if np.dtype(dtype).kind == "f":
        return np.asarray(np.where(numbers == 1, pick(chance, [-0.0, np.nan]), numbers), dtype)
    return np.asarray(numbers).astype(dtype)


def random_layout(chance):
    rank = pick(chance, [0, 1, 1, 2, 2, 3, 3])
    dtype = np.dtype(pick(chance, DTYPES))
    chunks = tuple(chance.integers(1, 5, rank).tolist())
    layout = {"shape": tuple(chance.integers(1, 12, rank).tolist()), "chunks": chunks, "dtype": dtype}
    if dtype.kind in "iuf":
        layout["fill_value"] = pick(chance, [0, 7, np.nan if dtype.kind == "f" else 1])
    names, is_number = [f"d{axis}" for axis in range(rank)], dtype.kind in "iuf"
    if chance.random() < 0.3:
        usual = [numcodecs.Zstd(), numcodecs.Zlib(), numcodecs.Blosc(), numcodecs.GZip(), numcodecs.LZ4(), None]
        filters = [[numcodecs.Shuffle(dtype.itemsize)], [numcodecs.CRC32()], None]
        return layout | {
            "zarr_format": 2,
            "compressors": pick(chance, usual),
            "filters": pick(chance, filters) if is_number else "auto",
            "order": pick(chance, "CF"),
            "chunk_key_encoding": {"name": "v2", "separator": pick(chance, "./")},
            "attributes": {"_ARRAY_DIMENSIONS": names},
        }
    chains = [None, codecs.ZstdCodec(checksum=True), "auto", codecs.BloscCodec(), codecs.GzipCodec(), wrapped.BZ2()]
    chains += [[codecs.GzipCodec(), codecs.Crc32cCodec()]]
    if is_number:
        chains += [[wrapped.Shuffle(elementsize=dtype.itemsize), wrapped.Zlib()]]
    layout |= {"compressors": pick(chance, chains), "dimension_names": names}
    layout["chunk_key_encoding"] = {"name": pick(chance, ["default", "v2"]), "separator": pick(chance, "./")}
    if dtype.kind != "T":
        layout["serializer"] = codecs.BytesCodec(endian=pick(chance, ["little", "big"]))
    if rank and chance.random() < 0.3:
        layout["filters"] = [codecs.TransposeCodec(order=chance.permutation(rank).tolist())]
    if rank and chance.random() < 0.5:
        shape = tuple((chunks * chance.integers(1, 4, rank)).tolist())
        layout["shards"] = {"shape": shape, "index_location": pick(chance, ["start", "end"])}
    return layout


def random_selection(chance, shape, *, distinct=False):
    """Which of zarr's ways of indexing, and the index."""

    def along(length, kinds):
        match pick(chance, kinds):
            case "all":
                return slice(None)
            case "integer":
                return int(chance.integers(-length, length))
            case "slice":
                return slice(*sorted(chance.integers(0, length + 2, 2).tolist()), pick(chance, [1, 1, 2, 5]))
            case "mask":
                return chance.random(length) < 0.5
        return chance.choice(length, chance.integers(1, length + 1), replace=not distinct)

    way = pick(chance, ["basic", "orthogonal", "coordinate"] if shape else ["basic"])
    if way == "coordinate":
        size = int(np.prod(shape))
        return way, np.unravel_index(chance.choice(size, chance.integers(1, size + 1), replace=not distinct), shape)
    kinds = ["all", "integer", "slice"] + ["positions", "mask"] * (way == "orthogonal")
    return way, tuple(along(length, kinds) for length in shape)


def in_xarray(way, index):
    indexers = [xr.Variable("point", along) for along in index] if way == "coordinate" else index
    return {f"d{axis}": along for axis, along in enumerate(indexers)}


def assert_same(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    np.testing.assert_array_equal(found, expected)
    assert found.shape == expected.shape
    if expected.dtype.kind == "f":
        assert (np.signbit(found) == np.signbit(expected)).all()


def through_the_pipeline(store):
    array = zarr.open_array(store, path="a")
    assert isinstance(array.async_array.codec_pipeline, txstore.Pipeline)
    return array


def created_by_zarr(store, **layout):
    with zarrs_own_pipeline():
        return zarr.create_array(store, name="a", **layout)


@pytest.mark.slow(keep_one_in=4)
@pytest.mark.parametrize("seeds", [range(start, start + 60) for start in range(0, 240, 60)], ids=str)
def test_planned_reads_give_what_zarr_reads(seeds):
    for seed in seeds:
        chance = np.random.default_rng(seed)
        session, layout = txstore.Repository.create("memory://").writable_session(), random_layout(chance)
        reference = created_by_zarr(session.store, **layout)
        reference[...] = random_values(chance, layout["shape"], layout["dtype"])
        if chance.random() < 0.5:
            session.commit("Write")
        planned = through_the_pipeline(session.store)
        lazy = xr.open_dataset(session, engine="txstore", decode_cf=False, cache=False).a
        for _ in range(6):
            way, index = random_selection(chance, layout["shape"])
            expected = getattr(reference, f"get_{way}_selection")(index)
            assert_same(getattr(planned, f"get_{way}_selection")(index), expected)
            assert_same(lazy.isel(in_xarray(way, index)).values, expected)


@pytest.mark.slow(keep_one_in=4)
@pytest.mark.parametrize("seeds", [range(start, start + 60) for start in range(1000, 1240, 60)], ids=str)
def test_zarr_reads_what_planned_writes_stored(seeds):
    for seed in seeds:
        chance = np.random.default_rng(seed)
        session, layout = txstore.Repository.create("memory://").writable_session(), random_layout(chance)
        reference = created_by_zarr(session.store, **layout)
        planned, expected = through_the_pipeline(session.store), np.array(reference[...], layout["dtype"], order="C")
        numbered = zarr.create_array({}, data=np.arange(expected.size).reshape(expected.shape))
        for _ in range(4):
            way, index = random_selection(chance, layout["shape"], distinct=True)
            places = np.asarray(getattr(numbered, f"get_{way}_selection")(index))
            values = random_values(chance, pick(chance, [places.shape] * 3 + [()]), layout["dtype"])
            getattr(planned, f"set_{way}_selection")(index, values)
            expected.reshape(-1)[places] = values
            assert_same(reference[...], expected)


@pytest.mark.slow(keep_one_in=4)
@pytest.mark.parametrize("seed", range(4))
def test_to_store_writes_regions_that_zarr_reads_and_leaves_out_the_same_chunks(seed):
    chance = np.random.default_rng(seed)
    layouts = (random_layout(chance) for _ in range(60))
    for layout in (each for each in layouts if each["shape"] and each["dtype"].kind in "iu"):
        session, plain = txstore.Repository.create("memory://").writable_session(), {}
        layout["fill_value"] = None if layout.get("zarr_format") == 2 else layout["fill_value"]  # or it would mask
        ours, theirs = (created_by_zarr(store, **layout) for store in (session.store, plain))
        for _ in range(3):
            region = tuple(slice(*sorted(chance.choice(length + 1, 2, replace=False))) for length in layout["shape"])
            theirs[region] = values = random_values(chance, theirs[region].shape, layout["dtype"])
            region = in_xarray("basic", region)
            txstore.to_store(xr.Dataset({"a": (list(region), values)}), session.store, region=region)
        assert_same(ours[...], theirs[...])
        assert set(session.list_keys("a/")) == {key for key in plain if key.startswith("a/")}


@pytest.mark.parametrize(
    "filters",
    [
        [numcodecs.Shuffle(8)],
        [numcodecs.Shuffle(8), numcodecs.Shuffle(4)],
        [numcodecs.Shuffle(8), numcodecs.Fletcher32()],
        [numcodecs.Zstd()],
    ],
    ids=str,
)
@pytest.mark.parametrize("compressor", [numcodecs.Zlib(), numcodecs.Zstd()], ids=str)
def test_many_chunks_pass_through_several_steps_unharmed(repo, filters, compressor):
    values, store = np.random.default_rng(0).normal(size=(200, 16)), repo.writable_session().store
    created_by_zarr(store, data=values, chunks=(1, 16), filters=filters, compressors=compressor, zarr_format=2)
    assert through_the_pipeline(store)[...].tolist() == values.tolist()
