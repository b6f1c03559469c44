import json

import imagecodecs.numcodecs
import numcodecs
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import txstore
from tests.support.import_sources import (
    VALUES,
    dataset,
    inline,
    new_session,
    refused,
    row_references,
    save_parquet,
    values,
    zarray,
)
from txstore import import_kerchunk, import_zarr

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def one_chunk(data, chain=(), order="C", **changes):
    """References to one inline chunk, encoded as Zarr v2 prescribes."""
    chunk = np.array(data, order=order)
    for codec in chain:
        chunk = numcodecs.get_codec(codec).encode(chunk)
    dtype = data.dtype.descr if data.dtype.names else data.dtype.str
    metadata = zarray(shape=data.shape, chunks=data.shape, dtype=dtype, filters=list(chain), order=order) | changes
    chunk = chunk.tobytes("A") if isinstance(chunk, np.ndarray) else chunk
    return {"a/.zarray": metadata, "a/" + ".".join("0" * data.ndim): inline(chunk)}


def codec(id, **settings):
    return {"id": id, **settings}


@st.composite
def v2_arrays(draw):
    dtype = np.dtype(
        draw(st.sampled_from(["?", "i1", "<u2", ">i4", "<i8", ">f4", "<f8", ">c8", "<U2", "S3", "<M8[s]"]))
    )
    data = draw(npst.arrays(dtype, npst.array_shapes(min_dims=0, max_dims=3, max_side=4)))
    filters = [[], [numcodecs.Shuffle(dtype.itemsize)], [numcodecs.Zlib()], [numcodecs.CRC32()]]
    return data, {
        "chunks": tuple(draw(st.integers(1, size + 1)) for size in data.shape),
        "order": draw(st.sampled_from("CF")),
        "filters": draw(st.sampled_from(filters + [[numcodecs.Delta(dtype)]] * (dtype.kind in "iu"))),
        "compressors": draw(st.sampled_from([None, numcodecs.Blosc(shuffle=-1), numcodecs.GZip(-1), numcodecs.LZ4()])),
        "fill_value": draw(st.sampled_from([None, data.flat[0]])),
        "chunk_key_encoding": {"name": "v2", "separator": draw(st.sampled_from("./"))},
    }


@pytest.mark.slow
@settings(max_examples=80)
@given(v2_arrays())
def test_random_v2_arrays_read_the_same_after_import(array):
    data, options = array
    source = zarr.create_array({}, shape=data.shape, dtype=data.dtype, zarr_format=2, **options)
    source[...] = data
    session = txstore.Repository.create("memory://").writable_session()
    import_zarr(source.store, session.store)
    assert zarr.open_array(session.store).metadata.zarr_format == 3
    np.testing.assert_array_equal(values(session, ""), source[...])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("dtype", "chain"),
    [
        (">i4", [codec("delta", dtype=">i4")]),
        ("<i4", [codec("delta", dtype="<i4", astype=">i2"), codec("zlib")]),
        (">f4", [codec("fixedscaleoffset", dtype=">f4", astype=">i2", scale=2, offset=1), codec("delta", dtype=">i2")]),
        ("<f8", [codec("astype", decode_dtype="<f8", encode_dtype=">f4"), codec("shuffle"), codec("fletcher32")]),
        ("<f8", [codec("quantize", dtype="<f8", astype="<f4", digits=1)]),
        ("<f4", [codec("delta", dtype="<i4")]),
        ("<i4", [codec("shuffle", elementsize=4), codec("delta", dtype="u1")]),
        ("<U2", [codec("categorize", labels=[str(n) for n in range(24)], dtype="<U2")]),
        ("?", [codec("packbits")]),
        ([("n", ">i4"), ("x", ">f8")], []),
    ],
)
def test_filtered_arrays_are_read_and_later_written_correctly(session, dtype, chain, order):
    data = VALUES.astype(dtype)
    import_kerchunk(one_chunk(data, chain, order), session.store)
    array = zarr.open_array(session.store, path="a")
    assert array[...].tolist() == data.tolist()
    array[...] = data[::-1].astype(array.dtype)
    assert array[...].tolist() == data[::-1].tolist()


@pytest.mark.parametrize("name", ["json2", "vlen-utf8"])
def test_strings_become_the_string_type(session, name):
    import_kerchunk(one_chunk(np.array(["é", "", "sea"], object), [codec(name)], fill_value=0), session.store)
    assert values(session).tolist() == ["é", "", "sea"]


@pytest.mark.parametrize(
    "changes",
    [
        {"filters": [codec("grib", var="t")]},
        {"dtype": [["a", "<i2", [2]]]},
        {"dtype": [["a", "<i2"], ["b", ">i2"]]},
        {"dtype": "|S0"},
        {"filters": [codec("delta", dtype="<f4")]},
    ],
)
def test_an_array_with_no_v3_form_can_be_kept_in_v2_verbatim(tmp_path, session, changes):
    references = row_references(tmp_path, **changes)
    refused(session, "'a'.*zarr_format=2", import_kerchunk, references)
    import_kerchunk(references, session.store, zarr_format=2)
    assert session.store.get_sync("a/.zarray").to_bytes().decode() == references["a/.zarray"]
    assert session.store.get_sync("a/1.0").to_bytes() == VALUES[1].tobytes()


@pytest.mark.parametrize("format", [2, 3])
def test_pickle_is_always_refused(tmp_path, session, format):
    references = row_references(tmp_path, dtype="|O", filters=[codec("pickle")])
    refused(session, "'a'.*pickle", import_kerchunk, references, zarr_format=format)


@pytest.mark.parametrize(("name", "named"), [("numcodecs.pickle", "pickle"), ("nonesuch", "'nonesuch'")])
def test_the_codecs_inside_a_v3_shard_are_checked(session, name, named):
    document = zarr.create_array({}, shape=(4,), chunks=(1,), shards=(2,), dtype="i4").metadata.to_dict()
    document = json.loads(json.dumps(document, default=int))
    document["codecs"][0]["configuration"]["codecs"].append({"name": name})
    refused(session, f"'a'.*{named}", import_kerchunk, {"a/zarr.json": document})


def test_a_checksum_that_shuffle_cannot_take_is_refused(tmp_path, session):
    references = row_references(tmp_path, dtype="<f8", filters=[codec("fletcher32"), codec("shuffle", elementsize=8)])
    refused(session, "'a'.*fletcher32", import_kerchunk, references)


@pytest.mark.parametrize(
    ("dtype", "fill", "attributes", "masked"),
    [
        ("<f4", -9.9, {}, [1]),
        ("<i2", "-9", {"_FillValue": 5}, [1]),
        ("<i2", None, {"_FillValue": [5]}, [2]),
        ("<f8", None, {"_FillValue": "AAAAAAAAFEA="}, [2]),
        ("<i2", None, {"_FillValue": float("nan")}, []),
        ("<i2", None, {}, []),
        ("<i2", 0, {}, [0]),
        ("|u1", -9, {}, [1]),
        ("<c8", [5.0, 0.0], {}, [2]),
        ("<U1", "5", {"_FillValue": "5"}, [2]),
        ("<U2", "-9", {}, [1]),
        ("<U2", None, {"_FillValue": "5"}, [2]),
        ("<U2", "-9", {"missing_value": "5"}, [1, 2]),
        ("|S2", "IA==", {}, []),
    ],
)
def test_xarray_masks_what_it_masked_in_v2(session, dtype, fill, attributes, masked):
    data = np.array([0, -9.9 if dtype[1] in "fc" else -9, 5]).astype(dtype)
    references = one_chunk(data, fill_value=fill) | {"a/.zattrs": {"_ARRAY_DIMENSIONS": ["x"], **attributes}}
    import_kerchunk(references, session.store)
    array = dataset(session).a
    assert (array.dims, np.flatnonzero(array.isnull()).tolist(), array.attrs) == (("x",), masked, {})


def test_text_of_any_length_keeps_its_mask(tmp_path, session):
    text = xr.Dataset({"name": ("x", np.array(["a", np.nan, ""], object))})
    text.to_zarr(tmp_path / "text", zarr_format=2, encoding={"name": {"_FillValue": "N/A"}})
    txstore.import_zarr(tmp_path / "text", session.store)
    assert dataset(session).name.isnull().values.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("attributes", "option", "has_mask"),
    [({}, None, False), ({}, True, True), ({"_ARRAY_DIMENSIONS": ["y", "x"]}, False, False)],
)
def test_masking_the_fill_value_of_an_image_is_a_choice(session, attributes, option, has_mask):
    import_kerchunk(one_chunk(VALUES, fill_value=0) | {"a/.zattrs": attributes}, session.store, mask_fill_value=option)
    assert ("_FillValue" in zarr.open_array(session.store, path="a").attrs) == has_mask


def test_dimension_names_that_do_not_fit_leave_the_array_readable(session):
    import_kerchunk(one_chunk(VALUES) | {"a/.zattrs": {"_ARRAY_DIMENSIONS": ["x"]}}, session.store)
    np.testing.assert_array_equal(values(session), VALUES)


@pytest.mark.parametrize("changes", [{"fill_value": 1.5}, {"dtype": "i4,f8"}, {"order": "K"}, {"chunks": [0, 4]}])
def test_invalid_metadata_is_refused(tmp_path, session, changes):
    refused(session, "'a'|a/.zarray", import_kerchunk, row_references(tmp_path, **changes))


def tiff_references(folder, image, **options):
    tifffile.imwrite(folder / "a.tif", image, tile=(16, 16), **options)
    with tifffile.imread(folder / "a.tif", aszarr=True) as tiff:
        tiff.write_fsspec(folder / "a.json", f"file://{folder}/")
    return folder / "a.json"


@pytest.mark.parametrize("compression", ["zstd", "zlib", "deflate", "lzma"])
def test_a_tiff_with_a_standard_compressor_is_converted(tmp_path, session, compression):
    image = np.arange(1024, dtype="u2").reshape(32, 32)
    import_kerchunk(tiff_references(tmp_path, image, compression=compression), session.store)
    np.testing.assert_array_equal(values(session, ""), image)


def test_a_tiff_with_a_predictor_is_not_taken_for_zarrs_delta(tmp_path, session):
    references = tiff_references(tmp_path, np.ones((32, 32), "u2"), compression="zstd", predictor=True)
    refused(session, "imagecodecs_delta.*zarr_format=2", import_kerchunk, references)


def through_imagecodecs(name, **settings):
    compressor = getattr(imagecodecs.numcodecs, name)(**settings)
    metadata = zarray(chunks=VALUES.shape, compressor=compressor.get_config())
    return {"a/.zarray": metadata, "a/0.0": inline(compressor.encode(VALUES.tobytes()))}


@pytest.mark.parametrize("name", ["Blosc", "Bz2", "Deflate", "Lz4", "Lzma", "Zlib", "Zlibng", "Zstd"])
def test_imagecodecs_names_for_standard_codecs_are_converted(session, name):
    import_kerchunk(through_imagecodecs(name, **{"header": True} if name == "Lz4" else {}), session.store)
    np.testing.assert_array_equal(values(session), VALUES)


@pytest.mark.parametrize(("name", "settings"), [("Deflate", {"raw": True}), ("Lz4", {}), ("Packbits", {})])
def test_imagecodecs_that_write_other_bytes_are_refused(session, name, settings):
    refused(session, "imagecodecs_.*zarr_format=2", import_kerchunk, through_imagecodecs(name, **settings))


@pytest.mark.parametrize(
    ("document", "field", "entry"),
    [
        (".zarray", "_NCZARR_ARRAY", "dimrefs"),
        (".zarray", "_nczarr_array", "dimrefs"),
        (".zattrs", "_nczarr_array", "dimrefs"),
        (".zattrs", "_nczarr_array", "dimension_references"),
    ],
)
def test_nczarr_dimensions_become_names_and_the_mask_is_kept(session, document, field, entry):
    references = one_chunk(np.array([1, -9], "<i2"), fill_value=-9) | {"a/.zattrs": {"_nczarr_attr": {"types": {}}}}
    references[f"a/{document}"][field] = {entry: ["/g/x"], "storage": "chunked"}
    import_kerchunk(references, session.store)
    array = dataset(session).a
    assert (array.dims, array.isnull().values.tolist(), array.attrs) == (("x",), [False, True], {})


@pytest.mark.parametrize(
    ("attributes", "is_ome"),
    [
        ({"multiscales": [{"version": "0.4", "datasets": [{"path": "0"}]}]}, True),
        ({"plate": {"wells": []}}, True),
        ({"well": {"images": []}}, True),
        ({"image-label": {"version": "0.4"}}, True),
        ({"labels": ["cells"]}, False),
        ({"well": "A1"}, False),
    ],
)
@pytest.mark.parametrize("zarr_format", [None, 2, 3])
def test_ome_zarr_stays_in_v2_unless_v3_is_asked_for(tmp_path, attributes, is_ome, zarr_format):
    zarr.open_group(tmp_path / "image", zarr_format=2).create_group("g", attributes=attributes)
    references = row_references(tmp_path) | {".zattrs": json.dumps(attributes)}
    sources = [(import_zarr, tmp_path / "image"), (import_kerchunk, references)]
    for importer, source in [*sources, (import_kerchunk, save_parquet(tmp_path, references))]:
        report = importer(source, (session := new_session(tmp_path)).store, zarr_format=zarr_format)
        assert {node.zarr_format for node in session.nodes()} == {zarr_format or (2 if is_ome else 3)}
        assert ["OME-Zarr" in note for note in report.notes] == [True] * (is_ome and zarr_format == 3)


@pytest.mark.parametrize(("kind", "zarr_format"), [({"type": "space"}, 2), ({}, 3)])
def test_an_image_stays_in_v2_if_it_is_valid_there_and_reads_the_same_either_way(tmp_path, session, kind, zarr_format):
    entry = {"version": "0.4", "axes": [{"name": name, **kind} for name in "yx"], "datasets": [{"path": "a"}]}
    image = zarr.create_group(tmp_path / "image", zarr_format=2, attributes={"multiscales": [entry]})
    image.create_array("a", data=VALUES, chunks=(3, 2), chunk_key_encoding={"name": "v2", "separator": "/"})
    document = json.loads((tmp_path / "image/a/.zarray").read_text())
    del document["dimension_separator"]  # as the first writers of nested keys left it out
    (tmp_path / "image/a/.zarray").write_text(json.dumps(document))
    report = import_zarr(tmp_path / "image", session.store)
    assert {node.zarr_format for node in session.nodes()} == {zarr_format}
    assert any("zarr_format=2" in note for note in report.notes) == (zarr_format == 3)
    np.testing.assert_array_equal(values(session), VALUES)
