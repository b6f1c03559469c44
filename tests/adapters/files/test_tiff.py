from datetime import datetime

import numpy as np
import pytest
import tifffile
import xarray as xr

from txstore import import_files
from txstore._api.door import source_counts

IMAGE = np.arange(37 * 50, dtype="u2").reshape(37, 50)
BANDS = np.stack([IMAGE, IMAGE + 1, IMAGE + 2])
STACK = np.stack([BANDS, BANDS + 7])
GREY = {"photometric": "minisblack"}
DAYS = [datetime(2024, 1, day) for day in (1, 2, 3)]


def write(path, values=IMAGE, **options):
    tifffile.imwrite(path, values, **options)
    return path


def geo(epsg=32633, left=500.0, raster=1, matrix=None, nodata=None, scales=()):
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, raster, 3072, 0, 1, epsg)
    tags = [(34735, "H", 16, keys)]
    if matrix:
        tags.append((34264, "d", 16, (*matrix[:2], 0, matrix[2], *matrix[3:5], 0, matrix[5], *[0] * 7, 1)))
    else:
        tags += [(33550, "d", 3, (10, 20, 0)), (33922, "d", 6, (0, 0, 0, left, 9000, 0))]
    if nodata is not None:
        tags.append((42113, "s", 0, nodata))
    if scales:
        items = (
            f'<Item sample="{band}" role="scale">{scale}</Item><Item sample="{band}" role="offset">3</Item>'
            for band, scale in enumerate(scales)
        )
        tags.append((42112, "s", 0, f"<GDALMetadata>{''.join(items)}</GDALMetadata>"))
    return {"extratags": tags, "metadata": None}


@pytest.fixture
def folder(archive):
    archive.folder.mkdir(exist_ok=True)
    return archive.folder


def opened(session):
    return xr.open_zarr(session.store, consolidated=False, chunks=None)


@pytest.mark.parametrize(
    ("values", "dimensions", "options"),
    [
        (IMAGE, "y x", {"rowsperstrip": 5}),
        (IMAGE, "y x", {"byteorder": ">", "bigtiff": True, "tile": (16, 16)}),
        (IMAGE, "y x", {"compression": "zlib", "rowsperstrip": 5, "byteorder": ">"}),
        (IMAGE, "y x", {"compression": "lzma", "rowsperstrip": 5}),
        (IMAGE.astype("f4"), "y x", {"compression": "zstd", "tile": (16, 32)}),
        (BANDS, "band y x", {"planarconfig": "separate", **GREY}),
        (BANDS, "band y x", {"planarconfig": "separate", "compression": "zstd", "rowsperstrip": 8, **GREY}),
        (np.moveaxis(BANDS, 0, -1), "y x band", {"photometric": "rgb", "tile": (16, 16)}),
        (BANDS, "page y x", {"metadata": None, "rowsperstrip": 8, "compression": "zlib", **GREY}),
        (BANDS, "z y x", {"volumetric": True, "tile": (2, 16, 16), **GREY}),
        (STACK, "time z y x", {"imagej": True, "truncate": True, "metadata": {"axes": "TZYX"}}),
        (STACK, "time channel y x", {"ome": True, "metadata": {"axes": "TCYX"}, "tile": (16, 16), **GREY}),
    ],
)
@pytest.mark.parametrize("copy", ["needed", "all"])
def test_standard_codecs_are_referenced(folder, session, values, dimensions, options, copy):
    path = write(folder / "a.tif", values, **options)
    import_files(path, session.store, copy=copy)
    data = opened(session).band_data
    assert data.dims == tuple(dimensions.split())
    np.testing.assert_array_equal(data, values)
    assert bool(source_counts(session, "")) == (copy == "needed")


@pytest.mark.parametrize(
    ("values", "options", "reason"),
    [
        (IMAGE, {"compression": "lzw", "rowsperstrip": 5, "byteorder": ">"}, "LZW"),
        (STACK, {"compression": "packbits", "tile": (16, 16), **GREY}, "PACKBITS"),
        (BANDS.astype("f4"), {"compression": "zlib", "predictor": 3, "planarconfig": "separate", **GREY}, "predictor"),
        (np.moveaxis(BANDS, 0, -1).astype("u1"), {"compression": "jpeg", "tile": (16, 16)}, "JPEG"),
        (IMAGE, {"bitspersample": 12}, "packed"),
        (IMAGE % 3 == 0, {}, "packed"),
    ],
)
def test_other_encodings_are_copied(folder, session, values, options, reason):
    path = write(folder / "a.tif", values, **options)
    report = import_files(path, session.store)
    assert reason in " ".join(report.notes)
    np.testing.assert_array_equal(opened(session).band_data, tifffile.imread(path))


def test_a_copy_does_not_decode_the_whole_image_for_each_part(folder, session, monkeypatch):
    values = np.resize(np.arange(251, dtype="u8"), (2048, 1024))
    path = write(folder / "a.tif", values, compression="packbits", tile=(256, 256))
    decoded, decode = [], tifffile.TiffPage.decode.func

    def counting(page):
        return lambda *arguments, **options: decoded.append(1) or decode(page)(*arguments, **options)

    monkeypatch.setattr(tifffile.TiffPage, "decode", property(counting))
    import_files(path, session.store)
    assert 32 <= len(decoded) < 64
    np.testing.assert_array_equal(opened(session).band_data, values)


@pytest.mark.parametrize("compression", ["zlib", "lzw"])
def test_absent_tiles_read_as_nodata(folder, session, compression):
    tiles = iter([IMAGE[:16, :16], None])
    options = {"shape": (16, 32), "dtype": "u2", "tile": (16, 16), "compression": compression, **geo(nodata="9999")}
    import_files(write(folder / "a.tif", tiles, **options), session.store)
    np.testing.assert_array_equal(opened(session).band_data, np.hstack([IMAGE[:16, :16], np.full((16, 16), np.nan)]))


def test_overviews_and_other_series_are_left_out(folder, session):
    with tifffile.TiffWriter(folder / "a.tif") as writer:
        writer.write(IMAGE, subifds=1)
        writer.write(IMAGE[::2, ::2], subfiletype=1)
        writer.write(IMAGE[:5, :7].astype("u1"))
    assert "first series" in " ".join(import_files(folder / "a.tif", session.store).notes)
    np.testing.assert_array_equal(opened(session).band_data, IMAGE)


@pytest.mark.parametrize(
    ("options", "corner"),
    [({}, (500, 9000)), ({"raster": 2}, (495, 9010)), ({"matrix": (10, 0, 500, 0, -20, 9000)}, (500, 9000))],
)
def test_coordinates_are_pixel_centres(folder, session, options, corner):
    import_files(write(folder / "a.tif", **geo(**options)), session.store)
    data, (left, top) = opened(session).band_data, corner
    np.testing.assert_array_equal(data.x, left + 5 + 10 * np.arange(50))
    np.testing.assert_array_equal(data.y, top - 10 - 20 * np.arange(37))
    assert data.spatial_ref.attrs["spatial_ref"] == "EPSG:32633"
    assert [*map(float, data.spatial_ref.GeoTransform.split())] == [left, 10, 0, top, 0, -20]


def test_a_rotated_grid_has_only_its_transform(folder, session):
    import_files(write(folder / "a.tif", **geo(matrix=(10, 1, 500, 2, -20, 9000))), session.store)
    data = opened(session).band_data
    assert set(data.coords) == {"spatial_ref"}
    assert data.spatial_ref.GeoTransform == "500.0 10.0 1.0 9000.0 2.0 -20.0"


@pytest.mark.parametrize("scales", [(0.5, 0.5, 0.5), (0.5, 2, 4)])
def test_scale_offset_and_nodata_apply(folder, session, scales):
    path = write(folder / "a.tif", BANDS, planarconfig="separate", **GREY, **geo(nodata="2", scales=scales))
    import_files(path, session.store)
    expected = np.where(BANDS == 2, np.nan, BANDS * np.reshape(scales, (3, 1, 1)) + 3)
    np.testing.assert_array_equal(opened(session).band_data, expected)


def test_a_nodata_outside_the_type_masks_nothing(folder, session, capfd):
    import_files(write(folder / "a.tif", **geo(nodata="-9999")), session.store)
    np.testing.assert_array_equal(opened(session).band_data, IMAGE)
    assert capfd.readouterr().err == ""


def test_files_with_short_last_strips_join_and_append(folder, session):
    paths = [write(folder / f"{n}.tif", BANDS[n], compression="zlib", rowsperstrip=8, **geo()) for n in range(3)]
    import_files(paths[1:], session.store, along="time", labels=DAYS[1:])
    import_files(paths, session.store, along="time", labels=DAYS)
    np.testing.assert_array_equal(opened(session).band_data.sel(time=DAYS), BANDS)
    assert list(source_counts(session, "").values()) == [4, 4, 4]


@pytest.mark.parametrize(
    ("other", "reason"), [({"epsg": 32634}, "another crs"), ({"epsg": 32767}, "another crs"), ({"left": 510}, "grid")]
)
def test_another_grid_is_refused(folder, session, refused, other, reason):
    paths = [write(folder / f"{n}.tif", **geo(**options)) for n, options in enumerate([{}, {}, other])]
    with refused(f"this file.*2.tif: .*{reason}"):
        import_files(paths, session.store, along="time", labels=DAYS)


def test_pages_in_different_places_are_refused(folder, session, refused):
    for left in (500, 900):
        write(folder / "a.tif", append=True, **geo(left=left))
    with refused("a.tif: its pages differ"):
        import_files(folder / "a.tif", session.store)


@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "metadata": None}])
@pytest.mark.parametrize("kept", [0.0005, 0.005, 0.34, 0.5, 0.97])
def test_a_truncated_file_is_named(folder, session, refused, options, kept):
    path = write(folder / "a.tif", BANDS, **GREY, **options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with refused("a.tif: it is truncated"):
        import_files(path, session.store)


def test_a_remote_file_is_read(folder, session, http_server):
    write(folder / "a.tif", compression="lzw")
    import_files(f"{http_server(folder)}/a.tif", session.store)
    np.testing.assert_array_equal(opened(session).band_data, IMAGE)
