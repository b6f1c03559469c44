"""Strips, tiles and stacks of pages read as they do in tifffile."""

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

from txstore import import_files

IMAGE = np.arange(37 * 50, dtype="u2").reshape(37, 50)
BANDS = np.stack([IMAGE, IMAGE + 1, IMAGE + 2])
INTERLEAVED = np.moveaxis(BANDS, 0, -1)
STACK = np.stack([BANDS, BANDS + 7])
GREY = {"photometric": "minisblack"}


def write(path, values=IMAGE, **options):
    tifffile.imwrite(path, values, **options)
    return path


def placed(left):
    return {"extratags": [(33550, "d", 3, (10, 20, 0)), (33922, "d", 6, (0, 0, 0, left, 9000, 0))], "metadata": None}


@pytest.mark.parametrize(
    ("values", "dimensions", "options"),
    [
        (IMAGE, "y x", {"rowsperstrip": 5}),
        (IMAGE, "y x", {"byteorder": ">", "bigtiff": True, "tile": (16, 16)}),
        (IMAGE, "y x", {"compression": "zlib", "rowsperstrip": 5, "byteorder": ">"}),
        (IMAGE, "y x", {"compression": "lzma", "rowsperstrip": 5}),
        (IMAGE, "y x", {"compression": "lzw", "predictor": 2, "rowsperstrip": 5, "byteorder": ">"}),
        (IMAGE.astype("f4"), "y x", {"compression": "zstd", "tile": (16, 32)}),
        (BANDS, "band y x", {"planarconfig": "separate", **GREY}),
        (BANDS, "band y x", {"planarconfig": "separate", "compression": "zstd", "rowsperstrip": 8, **GREY}),
        (BANDS / 3, "band y x", {"planarconfig": "separate", "compression": "zlib", "predictor": 3, **GREY}),
        (INTERLEAVED, "band y x", {"photometric": "rgb", "tile": (16, 16)}),
        (INTERLEAVED, "band y x", {"photometric": "rgb"}),
        (BANDS, "page y x", {"metadata": None, "rowsperstrip": 8, "compression": "zlib", **GREY}),
        (BANDS, "z y x", {"volumetric": True, "tile": (2, 16, 16), **GREY}),
        (STACK, "time z y x", {"imagej": True, "truncate": True, "metadata": {"axes": "TZYX"}}),
        (STACK, "time channel y x", {"ome": True, "metadata": {"axes": "TCYX"}, "tile": (16, 16), **GREY}),
    ],
)
@pytest.mark.parametrize("copy", ["needed", "all"])
@pytest.mark.slow(keep_one_in=3)
def test_usual_codecs_are_referenced(folder, session, image, values, dimensions, options, copy):
    import_files(write(folder / "a.tif", values, **options), session.store, copy=copy)
    wanted = BANDS if values is INTERLEAVED else values
    assert image().dims == tuple(dimensions.split())
    assert_array_equal(image(), wanted)
    assert_array_equal(zarr.open_array(session.store, path="band_data")[...], wanted)
    assert bool(session.chunk_stats("band_data").virtual) == (copy == "needed")


@pytest.mark.parametrize(
    ("values", "options", "reason"),
    [
        (STACK, {"compression": "packbits", "tile": (16, 16), **GREY}, "PACKBITS"),
        (IMAGE.astype("u1"), {"compression": "jpeg", "tile": (16, 16)}, "JPEG"),
        (IMAGE, {"compression": "png"}, "PNG"),
        (IMAGE, {"bitspersample": 12}, "packed"),
        (IMAGE % 3 == 0, {}, "packed"),
    ],
)
def test_other_encodings_are_copied(folder, session, image, values, options, reason):
    path = write(folder / "a.tif", values, **options)
    assert reason in " ".join(import_files(path, session.store).notes)
    assert_array_equal(image(), tifffile.imread(path))


def test_overviews_and_other_series_are_left_out_and_named(folder, session, image):
    with tifffile.TiffWriter(folder / "a.tif") as writer:
        writer.write(IMAGE, subifds=1)
        writer.write(IMAGE[::2, ::2], subfiletype=1)
        writer.write(IMAGE[:5, :7].astype("u1"))
    notes = " ".join(import_files(folder / "a.tif", session.store).notes)
    assert "first series" in notes and "overviews" in notes
    assert_array_equal(image(), IMAGE)


def test_pages_in_different_places_are_no_stack(folder, session, image):
    for left in (500, 900):
        write(folder / "a.tif", IMAGE + left, append=True, **placed(left))
    assert "other images are left out" in str(import_files(folder / "a.tif", session.store))
    assert_array_equal(image(), IMAGE + 500)
    assert image().x[0] == 505


def test_ome_gives_pixel_sizes_and_channel_names(folder, session, image):
    names = ["DAPI", "GFP", "Cy5"]
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 0.5, "PhysicalSizeZ": 2.0, "Channel": {"Name": names}}
    import_files(write(folder / "a.ome.tif", STACK, metadata=metadata, **GREY), session.store)
    data = image()
    assert (data.PhysicalSizeX, data.x.units, data.x.values[3], data.z.values.tolist()) == (0.5, "µm", 1.5, [0, 2])
    assert_array_equal(data.sel(channel="GFP"), STACK[:, 1])


@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "metadata": None}])
@pytest.mark.parametrize("kept", [0.0005, 0.005, 0.34, 0.5, 0.97])
def test_a_truncated_file_is_named(folder, session, refused, options, kept):
    path = write(folder / "a.tif", BANDS, **GREY, **options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with refused("a.tif: it is truncated"):
        import_files(path, session.store)


def test_imagej_gives_the_labels_of_pages(folder, session, image):
    metadata = {"axes": "ZYX", "Labels": ["a", "b", "c"], "spacing": 0.5, "unit": "um"}
    import_files(write(folder / "a.tif", BANDS, imagej=True, metadata=metadata), session.store)
    assert (image().imagej_Labels, image().imagej_spacing, image().imagej_unit) == (["a", "b", "c"], 0.5, "um")
