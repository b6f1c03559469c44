import json

import fsspec
import numcodecs
import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorstore
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec

import txstore
from tests.support.archive import Archive, packed, weather
from tests.support.import_sources import (
    VALUES,
    dataset,
    folder_contents,
    import_any,
    inline,
    new_session,
    row_references,
    scan,
    values,
    zarray,
)
from txstore import TxstoreError, export_kerchunk, export_manifest, export_zarr
from txstore._formats.kerchunk import exporter as exporting
from txstore._formats.zarr.mirror import mirror_zarr
from txstore._model import limits

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore:.*does not have a Zarr V3")

NOISE = np.random.default_rng(0).random((4, 2000))
EXPORTS = {
    "zarr": export_zarr,
    "zarr.zip": export_zarr,
    "table": export_manifest,
    "parquet": export_kerchunk,
    "json": lambda store, url, **options: export_kerchunk(store, url, format="json", **options),
}


@pytest.fixture
def session(tmp_path):
    """A commit with virtual chunks in `a`, native ones in `g/native` and an inline one in `scalar`."""
    session = new_session(tmp_path)
    txstore.import_kerchunk(row_references(tmp_path), session.store)
    zarr.create_array(session.store, name="g/native", data=NOISE, chunks=(1, 2000))
    zarr.create_array(session.store, name="scalar", shape=(), dtype="i2")[...] = 7
    session.commit("All kinds")
    return session


def assert_complete(store):
    root = zarr.open_group(store, mode="r")
    np.testing.assert_array_equal(root["a"][...], VALUES)
    np.testing.assert_array_equal(root["g/native"][...], NOISE)
    assert root["scalar"][...] == 7


def through_fsspec(path):
    files = fsspec.filesystem(
        "reference", fo=str(path), remote_protocol="file", asynchronous=True, skip_instance_cache=True
    )
    return zarr.storage.FsspecStore(files, read_only=True, path="")


def test_zarr_and_tensorstore_read_an_exported_folder(tmp_path, session):
    export_zarr(session.store, tmp_path / "out")
    (tmp_path / "data.bin").unlink()
    assert_complete(tmp_path / "out")
    array = tensorstore.open({"driver": "zarr3", "kvstore": f"file://{tmp_path}/out/a"}).result()
    np.testing.assert_array_equal(array.read().result(), VALUES)


def test_zarr_reads_an_exported_zip_file(tmp_path, session):
    export_zarr(session.store, tmp_path / "out.zip")
    with zarr.storage.ZipStore(tmp_path / "out.zip") as store:
        assert_complete(store)


@pytest.mark.parametrize("embed", [False, True])
@pytest.mark.parametrize("format", ["json", "parquet"])
def test_fsspec_reads_exported_references(tmp_path, session, monkeypatch, format, embed):
    monkeypatch.setattr(exporting, "_RECORD_SIZE", 4)
    session.set_virtual_ref("a/c/5/0", str(tmp_path / "data.bin"), 80)
    export_kerchunk(session.store, tmp_path / "out", format=format, embed=embed)
    if embed:
        (tmp_path / "repo0").rename(tmp_path / "moved")
    assert_complete(through_fsspec(tmp_path / "out"))


def test_tensorstore_reads_exported_v2_metadata(tmp_path, session):
    export_kerchunk(session.store, tmp_path / "out", format="json")
    files = fsspec.filesystem("reference", fo=str(tmp_path / "out"))
    files.get("g/native/", str(tmp_path / "copy"), recursive=True)
    array = tensorstore.open({"driver": "zarr", "kvstore": f"file://{tmp_path}/copy"}).result()
    np.testing.assert_array_equal(array.read().result(), NOISE)


@pytest.mark.parametrize("format", ["json", "parquet"])
@pytest.mark.parametrize("made_by", ["kerchunk", "xarray"])
def test_xarray_sees_the_same_masks_and_byte_order_through_kerchunk(tmp_path, format, made_by):
    session, data = new_session(tmp_path), weather()
    data.air[1, 0, 0] = np.nan
    if made_by == "kerchunk":
        path = Archive(tmp_path / "archive").save(data, format="NETCDF3_CLASSIC", air=packed())
        txstore.import_kerchunk(scan(path), session.store)
    else:
        data.to_zarr(session.store, encoding={"air": packed()}, consolidated=False)
    export_kerchunk(session.store, tmp_path / "out", format=format)
    exported = xr.open_zarr(through_fsspec(tmp_path / "out"), zarr_format=2, consolidated=False, chunks=None)
    xr.testing.assert_identical(exported.load(), dataset(session))
    xr.testing.assert_allclose(exported, data)


@pytest.mark.parametrize("format", ["json", "parquet"])
@pytest.mark.parametrize("mask", [None, 3])
def test_a_fill_value_that_is_no_mask_does_not_become_one_through_kerchunk(tmp_path, format, mask, monkeypatch):
    session, attributes = new_session(tmp_path), {} if mask is None else {"_FillValue": mask}
    data = np.array([[7, 7, 1, 7], [7, 7, 7, 7], [3, 7, 7, 7]], "i2")
    layout = {"chunks": (1, 2), "fill_value": 7, "dimension_names": ["y", "x"], "attributes": attributes}
    zarr.create_array(session.store, name="a", data=data, **layout)
    zarr.create_array(session.store, name="scalar", shape=(), dtype="i4", fill_value=5)
    export_kerchunk(session.store, tmp_path / "out", format=format)
    exported = xr.open_zarr(through_fsspec(tmp_path / "out"), zarr_format=2, consolidated=False, chunks=None)
    xr.testing.assert_equal(exported.load(), dataset(session))
    monkeypatch.setattr(limits, "FILLED_GAPS", 3)
    with pytest.raises(txstore.TxstoreError, match="4 absent chunks.*format='json'"):
        export_kerchunk(session.store, tmp_path / "refused")


@pytest.mark.parametrize(("dtype", "fill"), [("U4", "none"), ("S4", b"none"), (str, "none")])
def test_the_fill_value_of_text_does_not_become_a_mask_through_kerchunk(tmp_path, dtype, fill):
    session = new_session(tmp_path)
    layout = {"shape": (4,), "chunks": (2,), "dtype": dtype, "fill_value": fill, "dimension_names": ["x"]}
    zarr.create_array(session.store, name="a", **layout)[0] = fill[:1]
    export_kerchunk(session.store, tmp_path / "out", format="json")
    exported = xr.open_zarr(through_fsspec(tmp_path / "out"), zarr_format=2, consolidated=False, chunks=None)
    assert exported.a.values.tolist() == [fill[:1], fill, fill, fill]


def test_a_coordinate_that_starts_at_zero_keeps_its_null_fill_value(tmp_path):
    session = new_session(tmp_path)
    references = {"x/.zarray": zarray(shape=[4], chunks=[4]), "x/.zattrs": {"_ARRAY_DIMENSIONS": ["x"]}}
    txstore.import_kerchunk(references | {"x/0": inline(VALUES[0])}, session.store)
    export_kerchunk(session.store, tmp_path / "out", format="json")
    assert json.loads(json.loads((tmp_path / "out").read_text())["refs"]["x/.zarray"])["fill_value"] is None
    assert xr.open_dataset(str(tmp_path / "out"), engine="kerchunk").x.values.tolist() == [0, 1, 2, 3]


@st.composite
def arrays(draw):
    dtype = np.dtype(draw(st.sampled_from(["?", "u1", "i4", "f2", "f8", "c8", "U2", "S3", "m8[ms]", "i2,f4"])))
    data = draw(npst.arrays(dtype, npst.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)))
    options = {
        "chunks": tuple(draw(st.integers(1, size + 1)) for size in data.shape),
        "fill_value": draw(st.sampled_from([None, *data.flat[:1]])),
    }
    if draw(st.booleans()):
        return data, options | {"zarr_format": 2, "order": draw(st.sampled_from("CF")), "compressors": numcodecs.Zlib()}
    return data, options | {
        "filters": draw(st.sampled_from([[], [TransposeCodec(order=range(data.ndim)[::-1])]])),
        "serializer": BytesCodec(endian="little" if dtype.names else draw(st.sampled_from(["little", "big"]))),
        "compressors": draw(st.sampled_from([None, "auto", BloscCodec(), [GzipCodec(), Crc32cCodec()]])),
        "dimension_names": draw(st.sampled_from([None, list("xyz"[: data.ndim])])),
    }


@pytest.mark.slow(keep_one_in=3)
@pytest.mark.parametrize("kind", EXPORTS)
@settings(max_examples=20)
@given(array=arrays())
def test_export_then_import_is_the_identity(tmp_path_factory, kind, array):
    data, options = array
    first, second = (txstore.Repository.create("memory://").writable_session() for _ in range(2))
    zarr.create_array(first.store, name="g/a", shape=data.shape, dtype=data.dtype, **options)[...] = data
    url = tmp_path_factory.mktemp("identity") / kind
    EXPORTS[kind](first.store, url)
    import_any(url, second.store, **{} if kind == "table" else {"zarr_format": options.get("zarr_format", 3)})
    assert np.asarray(values(second, "g/a")).tobytes() == np.asarray(values(first, "g/a")).tobytes()
    if kind not in ("json", "parquet"):
        before, after = (
            {key: one.store.get_sync(key).to_bytes() for key in one.list_keys()} for one in (first, second)
        )
        assert before == after


def test_a_table_tells_where_each_kind_of_chunk_is(tmp_path, session):
    export_manifest(session.store, tmp_path / "out")
    rows = {row.pop("key"): row for row in pq.read_table(tmp_path / "out").to_pylist()}
    assert rows["a/c/1/0"] == {"path": f"file://{tmp_path}/data.bin", "offset": 16, "size": 16, "raw": None}
    assert rows["g/native/c/0/0"]["path"].startswith(session.repository.url)
    assert rows["scalar/c"]["raw"] == session.store.get_sync("scalar/c").to_bytes()


def test_shards_need_json_which_keeps_v3(tmp_path, session):
    zarr.create_array(session.store, name="sharded", data=VALUES, chunks=(1, 2), shards=(2, 4))
    with pytest.raises(TxstoreError, match="'sharded'.*format='json'"):
        export_kerchunk(session.store, tmp_path / "out")
    export_kerchunk(session.store, tmp_path / "out", format="json")
    np.testing.assert_array_equal(
        zarr.open_array(through_fsspec(tmp_path / "out"), path="sharded", mode="r")[...], VALUES
    )


@pytest.mark.parametrize("format", [2, 3])
def test_consolidated_metadata_is_exported_only_while_it_is_true(tmp_path, format):
    session = new_session(tmp_path)
    weather().to_zarr(tmp_path / "z", zarr_format=format, consolidated=True)
    mirror_zarr(tmp_path / "z", session.store)
    export_zarr(session.store, tmp_path / "same")
    assert folder_contents(tmp_path / "same") == folder_contents(tmp_path / "z")
    zarr.open_array(session.store, path="air").attrs["units"] = "C"
    export_zarr(session.store, tmp_path / "changed")
    assert zarr.open_group(tmp_path / "changed")["air"].attrs["units"] == "C"


@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_to_a_bucket_replaces_an_earlier_one_only_on_request(tmp_path, session, s3, kind):
    url, options = f"{s3.url}/{kind}", {"storage_options": s3.options}
    zarr.create_array(session.store, name="dropped", data=VALUES)
    EXPORTS[kind](session.store, url, **options)
    session.discard_changes()
    with pytest.raises(TxstoreError, match="overwrite=True"):
        EXPORTS[kind](session.store, url, **options)
    EXPORTS[kind](session.store, url, overwrite=True, **options)
    copy = new_session(tmp_path)
    assert [array.path for array in import_any(url, copy.store, **options).arrays] == ["a", "g/native", "scalar"]
    assert_complete(copy.store)


@pytest.mark.parametrize("kind", EXPORTS)
@pytest.mark.parametrize("key", ["../x", "g/../../x", "..\\x", "../up/zarr.json"])
def test_a_key_never_leads_outside_the_destination(tmp_path, session, kind, key):
    session.store.set_sync(key, session.store.get_sync("a/zarr.json"))
    with pytest.raises(TxstoreError, match="plain relative path"):
        EXPORTS[kind](session.store, tmp_path / "exports" / kind)
    assert not (tmp_path / "exports").exists()


@pytest.mark.parametrize("name", ["out", "out.zip"])
def test_a_failed_export_leaves_the_earlier_one_whole(tmp_path, session, name):
    export_zarr(session.store, tmp_path / "exports" / name)
    before = folder_contents(tmp_path / "exports")
    (tmp_path / "data.bin").unlink()
    with pytest.raises(txstore.VirtualSourceError):
        export_zarr(session.store, tmp_path / "exports" / name, overwrite=True)
    assert folder_contents(tmp_path / "exports") == before


@pytest.mark.parametrize(
    ("place", "named"),
    [
        ("repo0", "repository itself"),
        (".", "repository itself"),
        ("papers", "something other"),
        ("z", "refers to data"),
    ],
)
def test_overwriting_spares_the_repository_its_sources_and_unrelated_files(tmp_path, session, place, named):
    zarr.create_array(tmp_path / "z", data=VALUES)
    txstore.import_zarr(tmp_path / "z", session.store, group="z", virtual=True)
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/thesis").write_text("The only copy")
    before = folder_contents(tmp_path)
    with pytest.raises(TxstoreError, match=named):
        export_zarr(session.store, tmp_path / place, overwrite=True)
    assert folder_contents(tmp_path) == before


def test_an_empty_folder_is_filled_and_an_export_is_replaced(tmp_path, session):
    (tmp_path / "out").mkdir()
    export_kerchunk(session.store, tmp_path / "out")
    export_zarr(session.store, tmp_path / "out", overwrite=True)
    assert folder_contents(tmp_path / "out").keys() == set(session.list_keys())


def test_a_scalar_that_has_no_chunk_reads_from_parquet(repo, tmp_path):
    data = xr.Dataset({"a": ("x", [1.0, 2.0])}, {"spatial_ref": 0})
    with repo.transaction("main", message="Write") as store:
        data.to_zarr(store)
    txstore.export_kerchunk(repo.readonly_session().store, tmp_path / "refs.parq")
    xr.testing.assert_equal(xr.load_dataset(str(tmp_path / "refs.parq"), engine="kerchunk"), data)
