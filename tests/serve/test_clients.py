"""Clients that we did not write read each view, from the server and from an export on a static web server."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorstore
import xarray as xr
import zarr

import txstore
from tests.support.serving import served
from tests.support.static_host import StaticHost

VALUES = np.random.default_rng(0).integers(1, 1000, (5, 6, 7)).astype("f4")
DIMENSIONS = ("time", "y", "x")
ALL = ["native", "sharded", "deflated", "netcdf4", "checksummed"]
# The table in docs/reference/server.md.
READABLE = {
    "xarray": {"stored": ALL, "v2": ALL, "plain": ALL},
    "zarrita": {"stored": ALL[:4], "v2": ALL[:4], "plain": ALL},
    "tensorstore": {"stored": ALL[:2], "v2": ALL[:3], "plain": ALL},
    "gdal": {"stored": ALL[:2], "v2": ALL[:4], "plain": ALL},
}


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    data = xr.Dataset(dict.fromkeys(ALL, (DIMENSIONS, VALUES)), {"time": np.arange(5.0)})
    common = {"chunksizes": (2, 4, 4), "zlib": True}
    in_file = {"deflated": common | {"shuffle": False}, "netcdf4": common, "checksummed": common | {"fletcher32": True}}
    data[list(in_file)].to_netcdf(folder / "data.nc", engine="netcdf4", encoding=in_file)
    repo = txstore.Repository.create(folder / "repo", allow_virtual=[folder])
    repo.create_branch("team/fix")
    with repo.transaction("team/fix", message="All kinds") as store:
        txstore.import_files(folder / "data.nc", store, group="model")
        encoding = {"native": {"chunks": (2, 4, 4)}, "sharded": {"chunks": (1, 2, 2), "shards": (2, 4, 4)}}
        txstore.to_store(data[list(encoding)], store, group="model", mode="a", encoding=encoding)
        assert store.session.chunk_stats("model/netcdf4").virtual == 12
    return repo


@pytest.fixture(scope="module", params=["served", "exported"])
def urls(request, repo, tmp_path_factory):
    """That of the group in each view."""
    if request.param == "served":
        with served(txstore.asgi_app(repo)) as url:
            yield {view: f"{url}/{view}/team%2Ffix/model" for view in READABLE["xarray"]}
        return
    folder, store = tmp_path_factory.mktemp("exports"), repo.readonly_session("team/fix").store
    for view in READABLE["xarray"]:
        txstore.export_zarr(store, folder / view, view=view, consolidated=True)
    with StaticHost(folder) as host:
        yield {view: f"{host.url}/{view}/model" for view in READABLE["xarray"]}


@pytest.fixture(params=["stored", "v2", "plain"])
def view(request):
    return request.param


def test_xarray(urls, view):
    data = xr.open_zarr(urls[view], chunks=None)
    assert sorted(data) == sorted(ALL)
    for name in ALL:
        assert data[name].dims == DIMENSIONS
        np.testing.assert_array_equal(data[name], VALUES)
    assert list(zarr.open_group(urls[view].removesuffix("/model"), mode="r")) == ["model"]


def test_tensorstore(urls, view):
    for name in READABLE["tensorstore"][view]:
        spec = {"driver": "zarr" if view == "v2" else "zarr3", "kvstore": f"{urls[view]}/{name}/"}
        array = tensorstore.open(spec).result()
        np.testing.assert_array_equal(array.read().result(), VALUES)
        assert array[3, 5, 1].read().result() == VALUES[3, 5, 1]


def test_zarrita(urls, view, installed):
    names, script = READABLE["zarrita"][view], Path(__file__).with_name("zarrita.mjs").read_text()
    command = ["node", "--input-type=module", "--eval", script, urls[view], *names]
    found = json.loads(subprocess.check_output(command, cwd=installed("TXSTORE_TEST_ZARRITA")))
    assert {f"/{name}" for name in ALL} <= set(found["members"])
    for name in names:
        assert found[name] == VALUES.ravel().tolist()


def test_gdal(urls, view, installed):
    for name in READABLE["gdal"][view]:
        command = [installed("TXSTORE_TEST_GDAL"), "-detailed", "-array", name, f'ZARR:"/vsicurl/{urls[view]}"']
        np.testing.assert_array_equal(json.loads(subprocess.check_output(command))["values"], VALUES)
