"""The code that the web page offers runs unchanged, and gives what is on the screen."""

import json
import os
import subprocess
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import rasterio
import xarray as xr

import txstore
from tests.support.pages import DAYS, commit, fetch, ome_image, put

VALUES = np.random.default_rng(0).integers(1, 100, (3, 4, 5))
SLICE = {"i0": 1, "r1": "1:4", "r2": "0:2"}
SHOWN = VALUES[1, 1:4, 0:2]
ODD_NAME = 'it\'s "a" $b `c`'


def run(code):
    names = {}
    exec(code, names)
    return names["shown"]


def run_gdal(command, installed, folder):
    path = f"{Path(installed('TXSTORE_TEST_GDAL')).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output(["sh", "-c", command], cwd=folder, env=os.environ | {"PATH": path})


@pytest.fixture(params=[2, 3])
def nested(request, repo):
    """A packed variable, whose coordinates are in the two groups above it."""
    with commit(repo) as store:
        options = {"zarr_format": request.param, "consolidated": False, "mode": "a"}
        times = np.array(["2020-01-01", "2020-01-02", "2020-01-03"], "M8[ns]")
        xr.Dataset(coords={"time": times}).to_zarr(store, **options)
        xr.Dataset(coords={"y": np.arange(4.0)[::-1], "x": np.arange(5.0)}).to_zarr(store, group="a b", **options)
        data = xr.Dataset(dict.fromkeys(["t", ODD_NAME], (("time", "y", "x"), VALUES / 2)))
        encoding = {"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
        data.to_zarr(store, group="a b/c", encoding=encoding, **options)


def test_xarray_gives_the_slice_with_inherited_coordinates(nested, get):
    for name in ("t", ODD_NAME):
        shown = run(get("browse", path=f"a b/c/{name}", **SLICE).snippets["xarray"])
        np.testing.assert_array_equal(shown, SHOWN / 2)
        assert (str(shown.time.values)[:10], [*shown.y], [*shown.x]) == ("2020-01-02", [2, 1, 0], [0, 1])
    assert sorted(run(get("browse", path="a b/c").snippets["xarray"]).coords) == ["time", "x", "y"]
    line = run(get("browse", path="a b/c/t", x=0, y=0, i1=2, i2=3).snippets["xarray"])
    np.testing.assert_array_equal(line, VALUES[:, 2, 3] / 2)


def test_gdal_gives_the_slice_or_describes_the_array(nested, get, installed, tmp_path):
    run_gdal(get("browse", path="a b/c/t", **SLICE).snippets["GDAL"], installed, tmp_path)
    with rasterio.open(tmp_path / "shown.tif") as image:
        np.testing.assert_array_equal(image.read(1) * image.scales[0], SHOWN / 2)
    for query in ({"path": "a b/c/t", "x": 0, "y": 0}, {"path": f"a b/c/{ODD_NAME}"}):
        described = json.loads(run_gdal(get("browse", **query).snippets["GDAL"], installed, tmp_path))
        assert (described["name"], described["dimension_size"]) == (query["path"][6:], [3, 4, 5])
    assert "t" in json.loads(run_gdal(get("browse", path="a b/c").snippets["GDAL"], installed, tmp_path))["arrays"]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_ome_image_is_opened_with_zarr(repo, get, installed, tmp_path, zarr_format):
    with commit(repo) as store:
        names = {"dimension_names": [*"zyx"]} if zarr_format == 3 else {}
        ome_image(store, "", [VALUES.astype("u2"), VALUES[:, ::2, ::2].astype("u2")], "zyx", zarr_format, **names)
    array, group = get("browse", path="0", **SLICE).snippets, get("browse").snippets
    np.testing.assert_array_equal(run(array["zarr"]), SHOWN)
    assert sorted(run(group["zarr"])) == ["0", "1"] and "xarray" not in array | group
    assert array["Neuroglancer"] == group["Neuroglancer"]
    scheme, url = array["Neuroglancer"].split("://", 1)
    assert (
        scheme == f"zarr{zarr_format}"
        and "multiscales" in fetch(f"{url}/{['.zattrs', 'zarr.json'][zarr_format - 2]}").html
    )
    run_gdal(array["GDAL"], installed, tmp_path)
    with rasterio.open(tmp_path / "shown.tif") as image:
        np.testing.assert_array_equal(image.read(1), SHOWN)


def test_anndata_is_opened_with_anndata_and_its_arrays_with_zarr(repo, get):
    anndata = pytest.importorskip("anndata")
    with commit(repo) as store:
        anndata.io.write_zarr(store, anndata.AnnData(VALUES[0].astype("f4")), consolidate_metadata=False)
    np.testing.assert_array_equal(run(get("browse").snippets["anndata"]).X, VALUES[0])
    reply = get("browse", path="X", r0="1:3")
    np.testing.assert_array_equal(run(reply.snippets["zarr"]), VALUES[0, 1:3])
    assert "Shape obs 4 × var 5" in reply.text and "_index" in run(get("browse", path="obs").snippets["zarr"])


@pytest.mark.parametrize(
    "neighbour",
    [
        {"values": [1, 2]},
        {"values": [1, 2], "dimensions": ["x"]},
        {"values": [1.0, 2], "dimensions": ["n"], "attributes": {"units": "months since 2020-01-01"}},
        {"values": [1.0, 2], "dimensions": ["n"], "attributes": {"_FillValue": -9999.0}},
        {"values": [1.0, 2], "dimensions": ["n"], "attributes": {"_FillValue": "NaN"}},
        {"values": [1, 9.97e36], "dimensions": ["n"], "attributes": DAYS},
        {"values": 1.5},
    ],
)
def test_a_neighbour_that_xarray_cannot_open_does_not_spoil_a_snippet(repo, get, neighbour):
    with commit(repo) as store:
        attributes = {"scale_factor": 0.5, "add_offset": 1, "_FillValue": int(SHOWN[0, 0])}
        put(store, "t", VALUES.astype("i2"), ["time", "y", "x"], attributes)
        put(store, "other", **neighbour)
    python = [
        next(iter(get("browse", **query).snippets.values())) for query in ({"path": "t"} | SLICE, {}, {"path": "other"})
    ]
    np.testing.assert_array_equal(run(python[0]), np.where(np.equal(SHOWN, SHOWN[0, 0]), np.nan, SHOWN / 2 + 1))
    assert "t" in run(python[1])
    np.testing.assert_array_equal(run(python[2]), neighbour["values"])


def test_a_codec_of_ours_is_left_to_the_server(tmp_path, server):
    options = {"driver": "GTiff", "width": 5, "height": 4, "count": 1, "dtype": "int16", "compress": "lzw"}
    with rasterio.open(tmp_path / "a.tif", "w", transform=rasterio.Affine(2, 0, 0, 0, -2, 8), **options) as image:
        image.write(VALUES[:1])
    repo = txstore.Repository.create(tmp_path / "repo", allow_virtual=[tmp_path])
    with commit(repo) as store:
        txstore.import_files(tmp_path / "a.tif", store)
    url, apps = server
    apps[:] = [txstore.asgi_app(repo)]
    code = fetch(f"{url}/browse?path=band_data").snippets["xarray"]
    assert "/plain/" in code
    np.testing.assert_array_equal(run(code), VALUES[0])


def test_snippets_name_the_snapshot_where_a_proxy_shows_it(repo, get):
    with commit(repo) as store:
        put(store, "a b/t", [[1]], ["y", "x"])
    headers = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "data.example, inner", "X-Forwarded-Prefix": "/w/"}
    found, top, tip = (
        get("browse", headers, path="a b/t").snippets,
        "https://data.example/w",
        repo.lookup_branch("main"),
    )
    assert f"'{top}/stored/{tip}/a%20b'" in found["xarray"] and f'ZARR:"/vsicurl/{top}/v2/{tip}/a%20b"' in found["GDAL"]
    assert found["Neuroglancer"] == f"zarr3://{top}/stored/{tip}/a%20b/t"
    assert "it's" not in get("browse", {"X-Forwarded-Host": "it's", "X-Forwarded-Prefix": "it's"}).text


def test_dates_without_dimensions_are_given_as_dates(repo, get):
    with commit(repo) as store:
        put(store, "days", [1, 2], attributes=DAYS)
    assert [f"{day:%Y-%m-%d}" for day in run(get("browse", path="days").snippets["zarr"])] == [
        "2020-01-02",
        "2020-01-03",
    ]


def test_gdal_gets_the_plain_view_of_a_codec_that_it_lacks(repo, get, installed, tmp_path):
    with commit(repo) as store:
        put(
            store,
            "a",
            VALUES.astype("i4"),
            zarr_format=2,
            compressors=numcodecs.BZ2(),
            filters=[numcodecs.Fletcher32()],
        )
    run_gdal(get("browse", path="a", **SLICE).snippets["GDAL"], installed, tmp_path)
    with rasterio.open(tmp_path / "shown.tif") as image:
        np.testing.assert_array_equal(image.read(1), SHOWN)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"units": "hours", "_FillValue": -9}, [1, np.nan, 2]),
        (DAYS | {"calendar": "noleap", "_FillValue": -9}, [1, np.nan, 2]),
        ({"scale_factor": "0.5", "missing_value": "-9"}, [0.5, np.nan, 1]),
        ({"coordinates": 5}, [1, -9, 2]),
    ],
)
def test_what_xarray_would_misread_is_read_in_another_way(repo, get, attributes, expected):
    with commit(repo) as store:
        put(store, "a", np.array([1, -9, 2], "i2"), ["x"], attributes)
    np.testing.assert_array_equal(run(next(iter(get("browse", path="a").snippets.values()))), expected)
