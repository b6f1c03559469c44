"""Virtual datasets read back as their source files do."""

import numpy as np
import pytest
import xarray as xr
import zarr
from virtualizarr import open_virtual_datatree
from virtualizarr.manifests import ChunkManifest, ManifestArray
from virtualizarr.parsers import HDFParser
from xarray.testing import assert_equal, assert_identical

import txstore
from tests.support.archive import REGISTRY, manifest_array, packed, raw_array, read, weather
from txstore._xarray import manifests

needs_inlining = pytest.mark.skipif(
    not hasattr(ChunkManifest({"0": {"path": "/a", "offset": 0, "length": 1}}), "_inlined"),
    reason="this VirtualiZarr has no inlined chunks",
)


def values(session, path="x"):
    return zarr.open_array(session.store, path=path, mode="r")[...].tolist()


@pytest.fixture
def digits(archive):
    """A file whose byte at each offset is that offset."""
    path = archive.folder / "digits"
    path.write_bytes(bytes(range(256)))
    return str(path)


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_an_archive_and_an_appended_file_are_identical_to_open_mfdataset(repo, archive, format):
    def save(start):
        part = weather(start).assign_coords(height=(("lat", "lon"), np.arange(6.0).reshape(2, 3)))
        part["air"][1, 0, 0] = np.nan
        part["rain"] = (part.air / 100).astype("float32").assign_attrs(units="mm")
        part["crs"] = ((), np.int32(4326), {"grid_mapping_name": "latitude_longitude"})
        return archive.save(part, format=format, air=packed(), rain={"_FillValue": -9.9})

    paths = [save(0), save(4), save(8)]
    combine = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
    with repo.transaction("main", message="Archive") as store:
        txstore.to_store(archive.open_all(paths[:2], **combine), store)
    with repo.transaction("main", message="Append") as store:
        txstore.to_store(archive.open(paths[2]), store, append_dim="time")

    session = repo.readonly_session()
    with xr.open_mfdataset(paths, **combine) as expected:
        assert_identical(read(session), expected.load())
    assert int(read(session).air.isnull().sum()) == 3
    assert session.chunk_stats("air").virtual > 0 == session.chunk_stats("air").native


def test_virtual_dask_and_loaded_variables_mix(session, archive):
    virtual = archive.virtual(weather())
    txstore.to_store(virtual.assign(lazy=weather().air.chunk(time=1) * 2, eager=weather().air * 3), session.store)
    assert_equal(read(session), weather().assign(lazy=weather().air * 2, eager=weather().air * 3))


def test_a_virtual_tree_is_written_and_appended_to(session, archive):
    def tree(start):
        data = weather(start)
        return xr.DataTree.from_dict({"/": data.drop_vars("air"), "a/b": data, "c": data * 2})

    def virtual(start):
        path = archive.folder / f"tree{start}.nc"
        tree(start).to_netcdf(path, write_inherited_coords=True)
        return open_virtual_datatree(f"file://{path}", registry=REGISTRY, parser=HDFParser())

    txstore.to_store(virtual(0), session.store, group="top")
    txstore.to_store(virtual(4), session.store, group="top", append_dim="time")
    stored = xr.open_datatree(session.store, engine="zarr", group="top")
    assert_equal(stored["a/b"].to_dataset(), weather(0, 8))
    assert_equal(stored["c"].to_dataset(), weather(0, 8) * 2)


def test_missing_chunks_read_as_fill_whatever_their_ranges_hold(session, digits):
    array = manifest_array(raw_array((6,), (2,), fill_value=99), [digits, "", digits], [0, 2**64 - 1, 4], [2, 2**63, 2])
    txstore.to_store(xr.Dataset({"x": ("i", array)}), session.store)
    assert values(session) == [0, 1, 99, 99, 4, 5]
    assert session.chunk_stats("x").virtual == 2


def test_a_manifest_with_no_chunks_makes_an_empty_array(session):
    array = manifest_array(raw_array((4,), (2,), fill_value=9), ["", ""], [0, 0], [0, 0])
    txstore.to_store(xr.Dataset({"x": ("i", array)}), session.store)
    assert values(session) == [9] * 4


@pytest.mark.parametrize("grid", [(), (1,)])
def test_a_scalar_is_written_whichever_grid_its_manifest_has(session, digits, grid):
    array = manifest_array(raw_array((), ()), np.full(grid, digits), np.full(grid, 7), np.full(grid, 1))
    txstore.to_store(xr.Dataset({"x": ((), array)}), session.store)
    assert values(session) == 7


@needs_inlining
@pytest.mark.parametrize("renamed", [False, True])
def test_inlined_chunks_keep_their_bytes(session, digits, renamed):
    paths = ["__inlined__" if not renamed else "/elsewhere/__inlined__", digits]
    array = manifest_array(raw_array((4,), (2,)), paths, [0, 2], [2, 2], inlined={(0,): b"\x08\x09"})
    dataset = xr.Dataset({"x": ("i", array)})
    txstore.to_store(dataset, session.store)
    txstore.to_store(dataset, session.store, append_dim="i")
    assert values(session) == [8, 9, 2, 3] * 2


@needs_inlining
def test_an_inlined_chunk_without_bytes_is_refused(session, refused):
    array = manifest_array(raw_array((2,), (2,)), ["__inlined__"], [0], [2])
    with refused("'x' marks a chunk as inlined"):
        txstore.to_store(xr.Dataset({"x": ("i", array)}), session.store)


def test_a_sharded_array_is_appended_to_by_whole_shards(session, archive):
    def virtual(name, data):
        source = zarr.create_array(archive.folder / name, data=data, chunks=(2,), shards=(4,))
        shards = [archive.folder / name / "c" / str(index) for index in range(2)]
        array = manifest_array(source, list(map(str, shards)), [0, 0], [shard.stat().st_size for shard in shards])
        return xr.Dataset({"x": ("i", array)})

    txstore.to_store(virtual("a", np.arange(1, 9)), session.store)
    txstore.to_store(virtual("b", np.arange(9, 17)), session.store, append_dim="i")
    assert values(session) == list(range(1, 17))


def test_files_that_alternate_keep_their_chunks_across_batches(session, archive, monkeypatch):
    monkeypatch.setattr(manifests, "_BATCH_ROWS", 5)
    files = np.random.default_rng(0).integers(0, 3, (3, 2, 4))
    offsets = np.arange(24).reshape(files.shape)
    for file in range(3):
        (archive.folder / str(file)).write_bytes(bytes(range(50 * file, 50 * file + 24)))
    paths = np.strings.add(f"{archive.folder}/", files.astype(str))
    array = manifest_array(raw_array(files.shape, (1, 1, 1)), paths, offsets, np.ones_like(offsets))
    txstore.to_store(xr.Dataset({"x": (("i", "j", "k"), array)}), session.store)
    assert values(session) == (50 * files + offsets).tolist()


@pytest.mark.parametrize("name", ["a b", "a%20b", "é#?", "100%"])
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_odd_file_names_lead_to_the_exact_file(session, archive, name, scheme):
    (archive.folder / name).write_bytes(b"\x05")
    array = manifest_array(raw_array((1,), (1,)), [f"{scheme}{archive.folder}/{name}"], [0], [1])
    txstore.to_store(xr.Dataset({"x": ("i", array)}), session.store)
    assert values(session) == [5]


def test_a_path_that_could_mean_two_files_is_refused(session, archive, refused):
    for name in ("a b", "a%20b"):
        (archive.folder / name).write_bytes(b"\x05")
    array = manifest_array(raw_array((1,), (1,)), [f"{archive.folder}/a b"], [0], [1])
    with refused("both exist"):
        txstore.to_store(xr.Dataset({"x": ("i", array)}), session.store)


@pytest.mark.parametrize("where", ["attrs", "encoding"])
def test_a_mask_given_as_a_plain_number_masks(session, archive, where):
    (archive.folder / "floats").write_bytes(np.array([1, -9.9], "<f4").tobytes())
    array = manifest_array(raw_array((2,), (2,), "float32"), [f"{archive.folder}/floats"], [0], [8])
    txstore.to_store(xr.Dataset({"x": xr.Variable("i", array, **{where: {"_FillValue": -9.9}})}), session.store)
    np.testing.assert_array_equal(read(session).x, [1, np.nan])


def test_attributes_of_numpy_types_and_nan_are_kept(session, digits):
    attributes = {"range": np.array([1, 2]), "limit": np.float32("inf"), "_FillValue": np.nan}
    array = manifest_array(raw_array((2,), (2,)), [digits], [0], [2])
    txstore.to_store(xr.Dataset({"x": ("i", array, attributes)}, attrs={"unknown": np.nan}), session.store)
    assert read(session).x.attrs == {"range": [1, 2], "limit": np.inf}
    assert np.isnan(read(session).attrs["unknown"])


def test_a_storage_fill_value_is_not_taken_for_a_mask(session, archive):
    data = weather()
    data["air"] = (data.air * 0 - 32767).astype("int16").assign_attrs(scale_factor=0.5)
    txstore.to_store(archive.virtual(data), session.store)
    assert (read(session).air == -32767 / 2).all()


def test_a_manifest_that_does_not_fit_its_array_is_refused(session, digits, refused):
    manifest = manifest_array(raw_array((8,), (2,)), [digits] * 4, [0] * 4, [2] * 4).manifest
    array = ManifestArray(metadata=raw_array((6,), (2,)).metadata, chunkmanifest=manifest)
    with refused("'x' has a grid of .*Load this variable"):
        txstore.to_store(xr.Dataset({"x": ("i", array)}), session.store)


def test_a_missing_source_undoes_the_whole_write(session, archive, refused):
    txstore.to_store(archive.virtual(weather()), session.store)
    path = archive.save(weather(4))
    virtual = archive.open(path)
    path.unlink()
    with refused(path.name, txstore.VirtualSourceError):
        txstore.to_store(virtual, session.store, append_dim="time")


def test_references_are_written_and_appended_without_access_to_them(tmp_path, archive):
    with txstore.Repository.create(tmp_path / "blind").transaction("main", message="Blind") as store:
        txstore.to_store(archive.virtual(weather()), store)
        txstore.to_store(archive.virtual(weather(4)), store, append_dim="time")
    stored = xr.load_dataset(tmp_path / "blind", engine="txstore", allow_virtual=[str(archive.folder)])
    assert_identical(stored, weather(0, 8))


def test_an_encoding_cannot_be_applied_to_references(session, archive, refused):
    with refused("encoding to 'air'"):
        txstore.to_store(archive.virtual(weather()), session.store, encoding={"air": {"chunks": (1, 1, 1)}})


def test_mode_a_replaces_a_virtual_variable_with_all_its_chunks(session, archive):
    txstore.to_store(archive.virtual(weather(), chunk=1), session.store)
    txstore.to_store(archive.virtual(weather() + 1, chunk=4), session.store, mode="a")
    assert_equal(read(session), weather() + 1)
    assert session.chunk_stats("air").virtual == 1
