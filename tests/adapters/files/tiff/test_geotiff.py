"""A GeoTIFF's values, mask and place are those that GDAL gives."""

import contextlib
import json
import pickle
import subprocess
from datetime import datetime

import numpy as np
import pytest
import rasterio
import rioxarray
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.transform import Affine

import txstore
from tests.support.static_host import StaticHost
from txstore import import_files

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BANDS = np.arange(3 * 150 * 140).reshape(3, 150, 140) % 251
GRID = Affine(10, 0, 500_000, 0, -20, 4_000_000)
DAYS = [datetime(2024, 1, day) for day in (1, 2, 3)]
COG = {"driver": "COG", "blocksize": 128}
NOWHERE = {"crs": None, "transform": None}
ALBERS_IN_FEET = "+proj=aea +lat_0=23 +lon_0=-96 +lat_1=29 +lat_2=45 +ellps=GRS80 +units=us-ft"


def write(path, values=BANDS[:1], dtype="int16", then=lambda dataset: None, **options):
    count, height, width = values.shape
    options = {"driver": "GTiff", "crs": "EPSG:32633", "transform": GRID} | options
    with rasterio.open(path, "w", count=count, height=height, width=width, dtype=dtype, **options) as dataset:
        dataset.write(values.astype(dtype))
        then(dataset)
    return path


def as_gdal_reads(path):
    with rasterio.open(path) as dataset:
        values = dataset.read(masked=True).astype("f8").filled(np.nan)
        return (values * np.reshape(dataset.scales, (-1, 1, 1)) + np.reshape(dataset.offsets, (-1, 1, 1))).squeeze()


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", COG),
        ("int16", COG | {"predictor": "standard"}),
        ("float32", COG | {"predictor": "standard"}),
        ("float32", COG | {"predictor": "floating_point"}),
        ("float64", COG | {"predictor": "floating_point", "compress": "zstd"}),
        ("int32", {"compress": "lzw", "predictor": 2, "endianness": "big"}),
        ("float32", {"compress": "deflate", "predictor": 3, "endianness": "big", "interleave": "band"}),
    ],
)
@pytest.mark.slow(keep_one_in=3)
def test_lzw_and_predictors_are_referenced(folder, session, image, dtype, options, count):
    path = write(folder / "a.tif", BANDS[:count], dtype, **options)
    assert import_files(path, session.store, copy="never").bytes_copied == 0
    assert image().dims == ("band", "y", "x")[count == 1 :]
    assert_array_equal(image(), as_gdal_reads(path))
    assert_array_equal(zarr.open_array(session.store, path="band_data")[...], as_gdal_reads(path))


def test_the_overviews_of_a_cog_are_named(folder, session):
    assert "overviews" in str(import_files(write(folder / "a.tif", **COG), session.store))


def test_the_plain_view_and_a_rewrite_need_no_codec_of_ours(folder, session, image, tmp_path):
    import_files(write(folder / "a.tif", BANDS, **COG, predictor="standard"), session.store)
    txstore.export_zarr(session.store, tmp_path / "plain", view="plain")
    assert "txstore" not in (tmp_path / "plain/band_data/zarr.json").read_text()
    assert_array_equal(xr.open_zarr(tmp_path / "plain").band_data, BANDS)
    txstore.to_store(image().to_dataset(), session.store, group="again")
    assert b"txstore" not in session.store.get_sync("again/band_data/zarr.json").to_bytes()


@pytest.mark.parametrize("compress", ["lzw", "zstd"])
def test_xarray_can_save_what_it_has_read(folder, session, image, tmp_path, compress):
    import_files(write(folder / "a.tif", BANDS, **COG, compress=compress), session.store)
    image().isel(band=1).to_zarr(tmp_path / "out", consolidated=False)
    assert "txstore" not in (tmp_path / "out/band_data/zarr.json").read_text()
    assert_array_equal(zarr.open_array(tmp_path / "out/band_data")[...], BANDS[1])


def test_referenced_tiles_can_be_corrected(folder, session, image):
    import_files(write(folder / "a.tif", BANDS, **COG, predictor="standard"), session.store)
    wanted = BANDS.copy()
    wanted[1, 120:130, 5] = zarr.open_array(session.store, path="band_data")[1, 120:130, 5] = -7
    assert_array_equal(image(), wanted)


def with_mask(dataset):
    dataset.write_mask(BANDS[0] % 7 > 0)


def packed(*scales):
    def pack(dataset):
        dataset.scales, dataset.offsets = scales, (3, 3, 3)

    return pack


MISSING = {
    "nodata": {"nodata": 2},
    "a mask": {"then": with_mask},
    "a mask in a COG": {"then": with_mask, **COG},
    "nodata and packing": {"nodata": 2, "then": packed(0.5, 0.5, 0.5)},
    "bands that are packed differently": {"nodata": 2, "then": packed(0.5, 2, 4)},
    "absent tiles": {"nodata": 0, "values": BANDS * (np.arange(140) > 127), "tiled": True, "sparse_ok": True},
    "gaps in LERC": {"values": np.where(BANDS % 7, BANDS, np.nan)[:1], "dtype": "float32", "compress": "lerc"},
    "a rounded nodata": {
        "values": np.where(BANDS % 7, BANDS, np.finfo("f4").min),
        "dtype": "float32",
        "nodata": -3.402823e38,
    },
    "a nodata of few digits": {
        "values": np.where(BANDS % 7, BANDS, np.finfo("f4").min),
        "dtype": "float32",
        "nodata": -3.4e38,
    },
    "a nodata that was a float32": {
        "values": np.where(BANDS % 7, BANDS, np.float32(1e20)),
        "dtype": "float64",
        "nodata": 1e20,
    },
    "a fraction as nodata": {"dtype": "uint8", "nodata": 1.5},
}


@pytest.mark.parametrize("case", MISSING)
def test_what_is_missing_to_gdal_is_nan(folder, session, image, case):
    path = write(folder / "a.tif", **{"values": BANDS, "blockxsize": 128} | MISSING[case])
    import_files(path, session.store)
    assert np.isnan(image()).any()
    assert_array_equal(image(), as_gdal_reads(path))


def test_a_rounded_nodata_that_the_pixels_have_exactly_is_referenced(folder, session, image):
    path = write(folder / "a.tif", np.where(BANDS % 7, BANDS, -3.4e38), "float32", nodata=-3.4e38)
    import_files(path, session.store, copy="never")
    assert_array_equal(image(), as_gdal_reads(path))


@pytest.mark.parametrize(("nodata", "near"), [(-9999, -9999.001), (float(np.finfo("f4").min), -3.4e38)])
def test_the_engine_masks_floats_near_any_nodata(folder, session, repo, image, nodata, near):
    values = np.array([[[nodata, near, -9999.1, 1]]], "f4")
    path = write(folder / "a.tif", values, "float32", nodata=nodata)
    import_files(path, session.store, copy="never")
    assert np.isnan(as_gdal_reads(path)).tolist() == [True, True, False, False]
    assert_array_equal(image()[0], as_gdal_reads(path))
    for unmasked in ({"mask_and_scale": False}, {"mask_and_scale": {"band_data": False}}, {"decode_cf": False}):
        assert_array_equal(image(**unmasked), values[0])
    session.commit("Import")
    travelled = pickle.loads(pickle.dumps(xr.open_dataset(repo, engine="txstore")))
    assert np.isnan(travelled.band_data[0, 1])


def test_masked_integers_that_floats_would_round_are_refused(folder, session, refused):
    path = write(folder / "a.tif", BANDS[:1] + 2**60, "int64", then=with_mask)
    with refused("would round its largest integers"):
        import_files(path, session.store)


def test_the_largest_integers_are_told_from_their_nodata(folder, session, image):
    path = write(folder / "a.tif", np.array([[[2**53, 2**53 + 1]]]), "int64", nodata=2**53)
    import_files(path, session.store)
    assert image(mask_and_scale=False).attrs["_FillValue"] == 2**53


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", "EPSG:2263", "EPSG:32633+5773", ALBERS_IN_FEET])
def test_rioxarray_finds_the_crs_and_the_grid(folder, session, image, crs):
    path = write(folder / "a.tif", crs=crs, transform=Affine(0.01, 0, 10, 0, -0.02, 50))
    import_files(path, session.store)
    data, wanted = image(), rioxarray.open_rasterio(path)
    assert data.rio.crs == CRS.from_wkt(data.spatial_ref.crs_wkt) == wanted.rio.crs
    assert ("VERT" in data.spatial_ref.crs_wkt) == crs.endswith("5773")
    assert_allclose(data.rio.transform(), wanted.rio.transform())
    assert_allclose(np.hstack([data.x, data.y]), np.hstack([wanted.x, wanted.y]))


def test_rioxarray_reprojects_bands(folder, session, image):
    path = write(folder / "a.tif", BANDS, nodata=-1, **COG)
    import_files(path, session.store)
    wanted = rioxarray.open_rasterio(path, masked=True).rio.reproject("EPSG:4326")
    assert_array_equal(image().rio.reproject("EPSG:4326"), wanted)


@pytest.mark.parametrize("view", ["stored", "v2", "plain"])
@pytest.mark.parametrize("crs", ["EPSG:32633", ALBERS_IN_FEET])
@pytest.mark.slow(keep_one_in=3)
def test_gdal_finds_the_crs_in_an_export(folder, session, tmp_path, installed, crs, view):
    import_files(write(folder / "a.tif", crs=crs, compress="zstd", tiled=True), session.store)
    txstore.export_zarr(session.store, tmp_path / "out", view=view)
    command = [installed("TXSTORE_TEST_GDAL"), "-array", "band_data", tmp_path / "out"]
    assert CRS.from_wkt(json.loads(subprocess.check_output(command))["srs"]["wkt"]) == CRS.from_string(crs)


def test_a_rotated_grid_has_only_its_transform(folder, session, image):
    import_files(write(folder / "a.tif", transform=Affine(10, 1, 500, 2, -20, 9000)), session.store)
    assert set(image().coords) == {"spatial_ref"}
    assert image().rio.transform() == Affine(10, 1, 500, 2, -20, 9000)


def test_a_grid_of_points_has_them_as_its_coordinates(folder, session, image):
    path = write(folder / "a.tif", then=lambda dataset: dataset.update_tags(AREA_OR_POINT="Point"))
    import_files(path, session.store)
    assert_array_equal(image().x, rioxarray.open_rasterio(path).x)


def test_control_points_are_kept(folder, session, image):
    points = [GroundControlPoint(row, column, 10 + column, 50 - row) for row, column in ((0, 0), (0, 9), (9, 0))]
    assert "control points" in str(import_files(write(folder / "a.tif", gcps=points, transform=None), session.store))
    assert [(point.row, point.x) for point in image().rio.get_gcps()] == [(0, 10), (0, 19), (9, 10)]


def test_tags_are_attributes_and_mean_nothing_to_xarray(folder, session, image):
    def describe(dataset):
        dataset.update_tags(SENSOR="MSI", ORBIT=12, scale_factor=100)
        dataset.update_tags(ns="IMAGERY", CLOUDCOVER="3")
        dataset.units, dataset.descriptions = ["K"] * 3, ["red", "green", "blue"]

    import_files(write(folder / "a.tif", BANDS, then=describe), session.store)
    data = image()
    assert (data.SENSOR, data.ORBIT, data.tiff_scale_factor, data.units) == ("MSI", 12, 100, "K")
    assert (data.band_long_name, data.IMAGERY_tags) == (["red", "green", "blue"], {"CLOUDCOVER": "3"})
    assert_array_equal(data, BANDS)


@pytest.mark.parametrize("is_remote", [False, True])
def test_sidecars_count_as_in_gdal(folder, session, image, http_server, is_remote):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        path = write(folder / "a [1].tif", **NOWHERE, then=with_mask)
    path.with_suffix(".tfw").write_text("10\r\n0\r\n0\r\n-20\r\n505\r\n8990\r\n")
    band = '<PAMRasterBand band="1"><Scale>0.5</Scale></PAMRasterBand>'
    (folder / f"{path.name}.aux.xml").write_text(f"<PAMDataset><SRS>EPSG:27700</SRS>{band}</PAMDataset>")
    import_files(f"{http_server(folder)}/a%20%5B1%5D.tif" if is_remote else folder, session.store, copy="all")
    data = image()
    assert (data.rio.crs, data.x[0], data.y[0], data.max()) == (CRS.from_epsg(27700), 505, 8990, 125)
    assert_array_equal(data, as_gdal_reads(path))


def test_category_names_are_named_as_left_out(folder, session, image):
    own = (
        '<CategoryNames><Category>Sea</Category></CategoryNames><Metadata domain="own"><MDI key="a">b</MDI></Metadata>'
    )
    (folder / "a.tif.aux.xml").write_text(f'<PAMDataset><PAMRasterBand band="1">{own}</PAMRasterBand></PAMDataset>')
    assert "category names" in str(import_files(write(folder / "a.tif"), session.store))
    assert image().own_tags == {"a": "b"}


def test_a_crs_may_be_in_the_xml_of_arcgis(folder, session, image):
    system = '<RefSystem><refSysID><identCode code="25833"/></refSysID></RefSystem>'
    (folder / "a.xml").write_text(f'<?xml version="1.0"?><metadata><refSysInfo>{system}</refSysInfo></metadata>')
    import_files(write(folder / "a.tif", crs=None), session.store)
    assert image().rio.crs == CRS.from_epsg(25833)


@pytest.mark.parametrize("status", [200, 400, 403, 410])
def test_servers_have_many_ways_to_say_that_there_is_no_sidecar(folder, session, image, serve, status):
    host = serve(StaticHost(folder))
    host.quirk = lambda request: request.path != "/a.tif" and request.refuse(status, b"<!DOCTYPE html>Not here")
    write(folder / "a.tif", **NOWHERE)
    assert "overviews" not in str(import_files(f"{host.url}/a.tif", session.store, copy="all"))
    assert_array_equal(image(), BANDS[0])


@pytest.mark.parametrize("sidecar", ["aux.xml", "msk"])
def test_a_sidecar_cannot_send_gdal_elsewhere(folder, session, refused, serve, sidecar):
    elsewhere, asked = serve(StaticHost(folder)), []
    elsewhere.quirk = asked.append
    path, other = write(folder / "a.tif"), f"/vsicurl/{elsewhere.url}/a.tif"
    texts = {
        "aux.xml": f'<PAMDataset><Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{other}</MDI></Metadata>'
        "</PAMDataset>",
        "msk": '<VRTDataset rasterXSize="140" rasterYSize="150"><VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
        f"<SourceFilename>{other}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>",
    }
    (folder / f"a.tif.{sidecar}").write_text(texts[sidecar])
    with refused("OVERVIEW_FILE|its mask .* is not a TIFF"):
        import_files(path, session.store)
    assert not asked


def test_a_bucket_is_reached_with_the_given_keys(folder, session, repo, s3):
    path = write(folder / "a.tif", BANDS, then=with_mask)
    s3.objects().put("a.tif", path)
    import_files(s3.url, session.store, storage_options=s3.options)
    assert_array_equal(xr.load_dataset(session, engine="txstore").band_data, as_gdal_reads(path))


def test_files_with_short_last_strips_join_and_append(folder, session, image):
    paths = [write(folder / f"{n}.tif", BANDS + n, compress="lzw", predictor=2, blockysize=32) for n in range(3)]
    import_files(paths[1:], session.store, along="time", labels=DAYS[1:])
    import_files(paths, session.store, along="time", labels=DAYS)
    assert_array_equal(image().sel(time=DAYS), [BANDS + n for n in range(3)])
    assert session.chunk_stats("band_data").virtual == 3 * 4


def test_a_series_that_has_its_bands_last_is_added_to(folder, session, image):
    paths = [write(folder / f"{n}.tif", BANDS + n, tiled=True) for n in range(2)]
    import_files(paths[0], session.store, along="time", labels=DAYS[:1], group="now")
    txstore.to_store(image(group="now").transpose(..., "band").drop_encoding().to_dataset(), session.store, group="old")
    import_files(paths[1], session.store, along="time", labels=DAYS[1:2], group="old")
    assert_array_equal(image(group="old"), np.moveaxis([BANDS, BANDS + 1], 1, -1))


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"crs": "EPSG:32634"}, "another crs"),
        ({"crs": "EPSG:32633+5773"}, "another crs"),
        ({"crs": ALBERS_IN_FEET}, "another crs"),
        ({"crs": None}, "another crs"),
        (NOWHERE, "placed_by is 'nothing'"),
        ({"transform": None, "gcps": [GroundControlPoint(0, 0, 1, 1)]}, "placed_by is 'gcps'"),
        ({"transform": GRID * Affine.translation(1, 0)}, "grid"),
    ],
)
@pytest.mark.slow(keep_one_in=3)
def test_another_grid_is_refused(folder, session, refused, other, reason):
    paths = [write(folder / f"{n}.tif", **options) for n, options in enumerate([{}, {}, other])]
    with refused(f"this file.*2.tif: .*{reason}"):
        import_files(paths, session.store, along="time", labels=DAYS)


@pytest.mark.parametrize(
    ("kind", "other", "joins"),
    [
        ("descriptions", ["nir 20250101", "red 20250101"], False),
        ("descriptions", ["nir 20250102", "swir 20250102"], False),
        ("descriptions", ["red 20250102", "nir 20250102"], True),
        ("descriptions", ["red 2025-Feb-01", "nir 2025-Feb-01"], True),
        ("units", ["red 20250102", "nir 20250102"], False),
    ],
)
def test_other_bands_do_not_join_unless_only_their_dates_differ(folder, session, refused, kind, other, joins):
    paths = [
        write(folder / f"{number}.tif", BANDS[:2], then=lambda dataset, names=names: setattr(dataset, kind, names))
        for number, names in enumerate([["red 20250101", "nir 20250101"], other])
    ]
    with contextlib.nullcontext() if joins else refused("its band_"):
        assert import_files(paths, session.store, along="time", labels=DAYS[:2]).labels_added == 2


@pytest.mark.parametrize("named", ["folder", "file", "url"])
def test_a_sidecar_that_changes_is_noticed_and_only_other_values_undo_a_correction(folder, session, http_server, named):
    path = write(folder / "20240101.tif")
    paths = {"folder": folder, "file": path, "url": f"{http_server(folder)}/{path.name}"}[named]

    def import_with(band, **options):
        (folder / f"{path.name}.aux.xml").write_text(
            f'<PAMDataset><PAMRasterBand band="1">{band}</PAMRasterBand></PAMDataset>'
        )
        return again(**options)

    def again(**options):
        return import_files(paths, session.store, along="time", label_pattern="%Y%m%d.tif", copy="all", **options)

    def stored():
        return xr.open_dataset(session.store, engine="txstore").band_data.values.squeeze()

    import_with("<Scale>0.5</Scale>")
    zarr.open_array(session.store, path="band_data")[..., 0, 0] = 1000
    import_with('<Scale>0.5</Scale><Metadata><MDI key="STATISTICS_MEAN">3</MDI></Metadata>', existing="replace")
    assert stored()[0, 0] == 500
    assert again(existing="replace").files_scanned == 0

    with pytest.raises(txstore.AlreadyExistsError):
        import_with("<Scale>0.25</Scale>")
    again(existing="skip")
    assert (again().files_scanned, stored()[0, 0]) == (0, 500)
    again(existing="replace")
    assert_array_equal(stored(), as_gdal_reads(path).squeeze())
    for band in ("<Scale>0.5</Scale><Offset>0</Offset>", ""):
        import_with(band, existing="replace")
        assert_array_equal(stored(), as_gdal_reads(path).squeeze())
    import_with("<Scale>2</Scale>", existing="replace")
    (folder / f"{path.name}.aux.xml").unlink()
    again(existing="replace")
    assert_array_equal(stored(), BANDS[0])


def test_a_mask_that_comes_after_its_image_is_taken(folder, session):
    def save(path, **options):
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
            return write(path, dtype="float32", **options)

    options = {"along": "time", "label_pattern": "%Y%m%d.tif", "existing": "replace", "copy": "all"}
    path = save(folder / "20240101.tif")
    import_files(folder, session.store, **options)
    save(folder / ".masked.tif", then=with_mask)
    (folder / ".masked.tif.msk").rename(f"{path}.msk")
    import_files(folder, session.store, **options)
    found = xr.open_dataset(session.store, engine="txstore").band_data.values.squeeze()
    assert np.isnan(found).any()
    assert_array_equal(found, as_gdal_reads(path).squeeze())


@pytest.mark.parametrize("name", ["20240101.tif", "20240101.img"])
@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("change", ["moved", "gone", "come"])
def test_a_world_file_that_changes_is_noticed(folder, session, http_server, name, is_remote, change):
    tifffile.imwrite(folder / name, BANDS[0])
    world = folder / "20240101.wld"
    path = f"{http_server(folder)}/{name}" if is_remote else folder / name

    def again():
        return import_files(path, session.store, along="time", labels=DAYS[:1]).files_scanned

    if change != "come":
        world.write_text("10\n0\n0\n-10\n500\n900\n")
    again()
    if change != "gone":
        again()
        assert again() == 0
        world.write_text("10\n0\n0\n-10\n12500\n900\n")
    else:
        world.unlink()
    with pytest.raises(txstore.TxstoreError, match="'x'|GeoTransform|spatial_ref"):
        again()


def test_a_sidecar_is_noticed_beside_an_image_with_another_suffix(folder, session):
    path = write(folder / "a.tif").rename(folder / "a.img")
    options = {"along": "time", "labels": DAYS[:1], "existing": "replace", "copy": "all"}
    import_files(path, session.store, **options)
    assert import_files(path, session.store, **options).files_scanned == 0
    (folder / "a.img.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><Scale>2</Scale></PAMRasterBand></PAMDataset>'
    )
    import_files(path, session.store, **options)
    assert_array_equal(xr.open_dataset(session.store, engine="txstore").band_data.values.squeeze(), 2 * BANDS[0])


def test_a_tile_whose_world_file_has_moved_it_fills_the_gap_there(folder, session):
    def place(name, column):
        (folder / f"{name}.wld").write_text(f"1\n0\n0\n-1\n{column * BANDS.shape[-1]}\n900\n")

    for name, column in (("a", 0), ("b", 2)):
        tifffile.imwrite(folder / f"{name}.tif", BANDS[0].astype("f4"))
        place(name, column)
    import_files(folder, session.store, along=["y", "x"], allow_gaps=True)
    place("b", 1)
    import_files(folder, session.store, along=["y", "x"], allow_gaps=True)
    stored = xr.open_dataset(session.store, engine="txstore").band_data.values
    assert_array_equal(np.hsplit(stored, 3)[1], BANDS[0])
