"""Each view reads as the snapshot does, whatever the arrays are like."""

import base64
import json

import fsspec
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec

import txstore
from tests.support.import_sources import folder_contents
from txstore import TxstoreError, export_zarr
from txstore._api.door import set_key
from txstore._model import limits

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore:.*does not have a Zarr V3")

VALUES = np.arange(1, 211, dtype="i4").reshape(5, 6, 7)
INDEX_FIRST = ShardingCodec(chunk_shape=(1, 2, 2), codecs=[BytesCodec(), GzipCodec()], index_location="start")
ARRAYS = {
    "default": {},
    "big-endian": {"serializer": BytesCodec(endian="big"), "compressors": None},
    "blosc": {"compressors": BloscCodec(), "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "transposed": {"filters": [TransposeCodec(order=(1, 0, 2))], "compressors": [GzipCodec(), Crc32cCodec()]},
    "sharded": {"chunks": (1, 2, 2), "shards": (2, 4, 4)},
    "index first": {"serializer": INDEX_FIRST, "compressors": None},
    "compressed shards": {"serializer": INDEX_FIRST, "compressors": GzipCodec()},
    "another fill": {"fill_value": 9},
    "sharded, another fill": {"fill_value": 9, "chunks": (1, 2, 2), "shards": (2, 4, 4)},
    "masked": {"attributes": {"_FillValue": 3}},
    "text": {"dtype": str, "compressors": GzipCodec()},
    "v2": {"zarr_format": 2, "fill_value": 3, "compressors": numcodecs.Zlib()},
    "v2, Fortran": {"zarr_format": 2, "order": "F", "filters": [numcodecs.Delta("i4")]},
}


@pytest.mark.slow(keep_one_in=4)
@pytest.mark.parametrize("view", ["stored", "v2", "plain"])
@pytest.mark.parametrize("kind", ARRAYS)
def test_values_gaps_and_masks_read_the_same(repo, session, tmp_path, kind, view):
    options = {"shape": VALUES.shape, "chunks": (2, 4, 4), "dtype": "i4"} | ARRAYS[kind]
    names = ["time", "y", "x"]
    options |= {"attributes": {"_ARRAY_DIMENSIONS": names}} if "v2" in kind else {"dimension_names": names}
    array = zarr.create_array(session.store, name="g/a", **options)
    array[1:3, :, 2:] = VALUES[1:3, :, 2:].astype(array.dtype)
    session.commit("Some of it")
    export_zarr(session.store, tmp_path / "out", view=view, consolidated=True)

    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out/g/a")[...], array[...])
    exported = xr.open_zarr(tmp_path / "out/g", consolidated=True, chunks=None)
    xr.testing.assert_identical(exported, xr.open_dataset(session, engine="txstore", group="g"))
    files = folder_contents(tmp_path / "out")
    by_key = fsspec.filesystem("txstore", repo=repo, view=view)
    assert {key: by_key.cat_file(key) for key in by_key.find("")} == files
    if view == "plain":
        codecs = [codec["name"] for codec in json.loads(files["g/a/zarr.json"])["codecs"]]
        assert set(codecs) <= {"bytes", "zstd", "vlen-utf8"}
    if view != "stored":
        assert all(("zarr.json" in key) == (view == "plain") for key in files if ".z" in key or ".json" in key)


def test_v2_keeps_the_chunks_and_plain_is_strict_json(session, tmp_path):
    attributes = {"missing_value": float("nan"), "valid_range": [0, float("inf")]}
    zarr.create_array(session.store, name="a", data=VALUES * 1.0, compressors=BloscCodec(), attributes=attributes)
    zarr.create_array(session.store, name="scalar", data=np.array(7))
    for view in ("v2", "plain"):
        export_zarr(session.store, tmp_path / view, view=view, consolidated=True)
        assert zarr.open_group(tmp_path / view)["scalar"][...] == 7
    assert (tmp_path / "v2/a/0.0.0").read_bytes() == session.store.get_sync("a/c/0/0/0").to_bytes()
    root = json.loads((tmp_path / "plain/zarr.json").read_text(), parse_constant=pytest.fail)
    assert root["consolidated_metadata"]["metadata"]["a"]["attributes"] == {"valid_range": [0, "Infinity"]}


def test_a_stray_key_does_not_pass_for_a_chunk(session, tmp_path):
    zarr.create_array(session.store, name="a", shape=(2,), chunks=(1,), dtype="u1", compressors=None)
    set_key(session, "a/1", b"\7")
    set_key(session, "a/notes.txt", b"Kept")
    export_zarr(session.store, tmp_path / "out", view="v2")
    assert zarr.open_array(tmp_path / "out/a")[...].tolist() == [0, 0]
    assert (tmp_path / "out/a/notes.txt").read_bytes() == b"Kept"


def test_one_group_or_array(session, tmp_path):
    for name in ("g/a", "g2/b"):
        zarr.create_array(session.store, name=name, data=VALUES)
    export_zarr(session.store, tmp_path / "group", group="/g")
    export_zarr(session.store, tmp_path / "array", group="g/a", view="v2")
    assert sorted(folder_contents(tmp_path / "group")) == ["a/c/0/0/0", "a/zarr.json", "zarr.json"]
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "array")[...], VALUES)
    with pytest.raises(txstore.NotFoundError, match="/h"):
        export_zarr(session.store, tmp_path / "none", group="h")


def test_what_a_view_cannot_show_is_refused_before_anything_is_replaced(session, tmp_path, monkeypatch):
    array = zarr.create_array(
        session.store, name="a", shape=(9,), chunks=(1,), dtype="u1", fill_value=1, dimension_names=["x"]
    )
    export_zarr(session.store, tmp_path / "out")
    monkeypatch.setattr(limits, "FILLED_GAPS", 8)
    with pytest.raises(TxstoreError, match="9 absent chunks of 'a'.*'plain'"):
        export_zarr(session.store, tmp_path / "out", view="v2", overwrite=True)
    with pytest.raises(TxstoreError, match="no view 'v3'"):
        export_zarr(session.store, tmp_path / "out", view="v3", overwrite=True)

    document = array.metadata.to_dict() | {"chunk_key_encoding": {"name": "fanout"}}
    set_key(session, "a/zarr.json", json.dumps(document).encode())
    with pytest.raises(TxstoreError, match="'plain' cannot show the array 'a'"):
        export_zarr(session.store, tmp_path / "out", view="plain", overwrite=True)
    export_zarr(session.store, tmp_path / "out", overwrite=True)
    assert b"fanout" in (tmp_path / "out/a/zarr.json").read_bytes()


def test_two_masks_both_hold_in_v2_where_a_chunk_is_absent(session, tmp_path):
    masks = {"_FillValue": base64.b64encode(np.array(-999.0, "<f8").tobytes()).decode(), "missing_value": -888.0}
    layout = {"shape": (4,), "chunks": (2,), "dtype": "f4", "fill_value": np.nan, "dimension_names": ["x"]}
    zarr.create_array(session.store, name="a", attributes=masks, **layout)[:2] = [1, -999]
    txstore.export_kerchunk(session.store, tmp_path / "a.json", format="json", embed=True)
    np.testing.assert_array_equal(xr.open_dataset(str(tmp_path / "a.json"), engine="kerchunk").a, [1, *[np.nan] * 3])


def test_a_filter_that_changes_the_byte_order_is_not_carried_into_v2(session, tmp_path):
    filters = [zarr.codecs.numcodecs.FixedScaleOffset(offset=0, scale=1, dtype=">i2", astype="<i2")]
    zarr.create_array(session.store, name="a", data=np.array([1, 70], ">i2"), filters=filters)
    txstore.export_zarr(session.store, tmp_path / "out", view="v2")
    assert zarr.open_array(tmp_path / "out/a")[:].tolist() == [1, 70]
