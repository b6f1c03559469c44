"""Tiles on one pixel grid. GDAL's merge of the same files says what must be read back."""

import random

import numpy as np
import pytest
import rasterio
import rasterio.merge
import rioxarray
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import txstore
from txstore import import_files

METRES = ("EPSG:32633", 500_000, 4_200_000, 10)
DEGREES = ("EPSG:4326", 12.3, 47.1, 1 / 3600)
SCENE = np.random.default_rng(0).integers(1, 9000, (200, 200)).astype("u2")


@pytest.fixture
def tile(archive):
    def write(name, row, column, size=32, grid=METRES, shift=0, nodata=0, scale=1):
        crs, west, north, pixel = grid
        path = archive.folder / f"{name}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        transform = rasterio.transform.from_origin(
            west + column * pixel, north - row * pixel, pixel * scale, pixel * scale
        )
        layout = {"width": size, "height": size, "count": 1, "dtype": "uint16", "blockxsize": 16, "blockysize": 16}
        with rasterio.open(
            path, "w", crs=crs, transform=transform, nodata=nodata, tiled=True, compress="deflate", **layout
        ) as file:
            file.write(SCENE[row : row + size, int(column) : int(column) + size] + shift, 1)
        return path

    return write


def assert_is_merge_of(image, paths, method="first"):
    values, transform = rasterio.merge.merge(paths, method=method)
    assert_array_equal(image, np.where(values[0] == 0, np.nan, values[0]))
    assert_allclose(list(map(float, image.spatial_ref.GeoTransform.split())), transform.to_gdal(), rtol=1e-12)
    assert_allclose(image.x, transform.c + (np.arange(values.shape[2]) + 0.5) * transform.a, rtol=1e-12)
    assert_allclose(image.y, transform.f + (np.arange(values.shape[1]) + 0.5) * transform.e, rtol=1e-12)


@pytest.mark.parametrize("grid", [METRES, DEGREES], ids=["metres", "degrees"])
def test_tiles_that_line_up_stay_references_in_any_order(session, tile, opened, grid):
    paths = [tile(f"{row}-{column}", row, column, grid=grid) for row, column in [(64, 64), (0, 96), (32, 0), (64, 32)]]
    for path in paths:
        import_files(path, session.store, along=["y", "x"], allow_gaps=True, copy="never")
    assert session.chunk_stats("band_data").virtual == 16
    assert_is_merge_of(opened().band_data, paths)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.slow(keep_one_in=4)
def test_tiles_anywhere_overlap_as_existing_says(session, tile, opened, seed):
    chance = random.Random(seed)
    existing, grid, stride = (
        ["error", "skip", "replace"][seed % 3],
        chance.choice([METRES, DEGREES]),
        chance.choice([1, 8, 16]),
    )
    places = [[chance.randrange(0, 80, stride) for _ in "yx"] for _ in range(5)]
    paths = [
        tile(number, *place, chance.choice([32, 40]), grid, shift=0 if existing == "error" else number)
        for number, place in enumerate(places)
    ]
    cut = chance.randint(1, 4)
    for batch in (paths[:cut], paths[cut:]):
        import_files(batch, session.store, along=["y", "x"], allow_gaps=True, existing=existing)
    assert_is_merge_of(opened().band_data, paths, "last" if existing == "replace" else "first")


def test_tiles_that_disagree_where_they_overlap_are_refused(session, refused, tile):
    paths = [tile("a", 0, 0), tile("b", 0, 16, shift=1)]
    with refused(
        "a.tif has other data.*area that begins at y 4199995.0, x 500165.0.*b.tif", txstore.AlreadyExistsError
    ):
        import_files(paths, session.store, along=["y", "x"])


def test_the_whole_chunks_of_a_tile_stay_references_though_its_edges_cannot(session, tile, opened):
    paths = [tile("a", 0, 0, 40), tile("b", 48, 48, 40)]
    import_files(paths, session.store, along=["y", "x"], allow_gaps=True)
    assert session.chunk_stats("band_data").virtual == 4 + 9
    assert_is_merge_of(opened().band_data, paths)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"column": 32.5}, "not on the grid"),
        ({"column": 31, "scale": 3}, "b.tif"),
        ({"column": 32, "grid": ("EPSG:32634", *METRES[1:])}, "another crs"),
    ],
)
def test_a_tile_of_another_grid_is_refused(session, refused, tile, other, message):
    import_files(tile("a", 0, 0), session.store, along=["y", "x"])
    with refused(message):
        import_files(tile("b", 0, **other), session.store, along=["y", "x"], allow_gaps=True)


def test_a_hole_between_tiles_is_a_gap_and_needs_a_nodata(session, refused, tile):
    paths = [tile(column, 0, column, nodata=None) for column in (0, 64)]
    with refused("32 gaps.*allow_gaps"):
        import_files(paths, session.store, along="x")
    with refused("nodata"):
        import_files(paths, session.store, along="x", allow_gaps=True)


def test_scenes_by_date_band_and_tile(session, archive, tile, opened):
    for day, name, column in [(1, "a", 32), (1, "b", 0), (2, "a", 32)]:
        for shift, band in enumerate(["red", "nir"]):
            tile(f"2024060{day}/{name}/{band}", 0, column, shift=day * 10 + shift)
    options = {"along": ["time", "y", "x"], "label_pattern": "{time:%Y%m%d}/*/{variable}.tif", "allow_gaps": True}
    assert import_files(archive.folder, session.store, **options).gaps == 2 * 32 * 32
    assert_is_merge_of(opened().nir[0], sorted(archive.folder.glob("20240601/*/nir.tif")))
    assert opened().red[1, :, :32].isnull().all()

    tile("20240602/b/red", 0, 0, shift=20)
    report = import_files(archive.folder, session.store, **options)
    assert (report.files_scanned, report.gaps, report.bytes_copied) == (1, 32 * 32, 0)
    assert_array_equal(opened().red[1], SCENE[:32, :64] + 20)


def test_values_join_a_mosaic_and_a_trim_moves_its_transform(session, tile, opened):
    paths = [tile("east", 0, 32), tile("west", 0, 0)]
    for path in paths:
        with rioxarray.open_rasterio(path, masked=True) as image:
            data = image.isel(band=0, drop=True).to_dataset(name="band_data")
            txstore.to_store(data, session.store, along=["y", "x"])
    assert_is_merge_of(opened().set_coords("spatial_ref").band_data, paths)
    assert txstore.trim(session.store, "x", before=500_325) == 32
    assert_is_merge_of(opened().set_coords("spatial_ref").band_data, paths[:1])


def test_tiles_with_no_transform_are_one_grid_within_rounding(session, save, opened):
    def piece(lat, lon):
        return xr.Dataset({"air": (("lat", "lon"), np.full((2, 2), lon[0]))}, {"lat": lat, "lon": lon})

    lat = np.array([0.3, 0.1])
    paths = [save("a.nc", piece(lat, [1.0, 2.0])), save("b.nc", piece(np.nextafter(lat, 1), [3.0, 4.0]))]
    import_files(paths, session.store, along=["lat", "lon"], allow_gaps=True)
    assert_array_equal(opened().air, [[1, 1, 3, 3]] * 2)


def test_no_merge_leaves_a_transform_that_is_not_true(repo, archive, tile, opened):
    def job(*place):
        session = repo.writable_session()
        import_files(tile(place, *place), session.store, along=["y", "x"], allow_gaps=True)
        return session

    job(32, 32).commit("Centre")
    west, north, south = job(32, 0), job(0, 32), job(64, 32)
    west.commit("West")
    for choice in ("raise", "ours", "theirs"):
        with pytest.raises(txstore.ConflictError, match="new session"):
            north.commit("North", on_conflict=choice)
    middle = south.commit("South")
    job(96, 32).commit("Further south")
    with pytest.raises(txstore.ConflictError, match="transform"):
        repo.revert(middle, branch="main")
    assert_is_merge_of(
        opened(source=repo).band_data, [path for path in archive.folder.iterdir() if path.stem != "(0, 32)"]
    )


def test_a_dry_run_does_not_take_what_it_would_copy_for_gaps(session, tile):
    paths = [tile("a", 0, 0, 20), tile("b", 0, 20, 20)]
    report = import_files(paths, session.store, along=["y", "x"], allow_gaps=True, dry_run=True)
    assert report.bytes_copied and not report.gaps


def test_a_tile_fills_only_the_pixels_that_were_trimmed_and_have_come_back(session, tile, opened):
    options, first = {"along": ["y", "x"], "allow_gaps": True}, tile("first", 0, 0)
    import_files(first, session.store, **options)
    [name] = opened().data_vars
    zarr.open_array(session.store, path=name)[:16, :16] = 0
    txstore.trim(session.store, "x", after=float(opened().x[15]))
    for path in (tile("below", 32, 0), first):
        import_files(path, session.store, **options)
    expected = SCENE[:64, :32].astype(float)
    expected[:16, :16] = np.nan
    assert_array_equal(opened()[name], expected)
