"""No file hangs an import or ends the process, and a remote one is fetched about once."""

import contextlib
import os
import random
import select
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import xarray as xr

import txstore
from tests.support.archive import weather
from tests.support.grib import Messages
from txstore import import_files


def netcdf(path, values, **options):
    steps = np.arange(len(values))
    xr.Dataset({"v": (("time", "y", "x"), values)}, {"time": steps}).to_netcdf(path, engine="netcdf4", **options)


def geotiff(path, values, **options):
    count, height, width = values.shape
    options = {"driver": "COG", "crs": "EPSG:32633", "transform": rasterio.Affine.scale(10, -10)} | options
    with rasterio.open(path, "w", count=count, height=height, width=width, dtype=values.dtype, **options) as dataset:
        dataset.write(values)


def grib(path, values):
    message, (_, rows, columns) = Messages(), values.shape
    grid = {"Ni": columns, "Nj": rows, "bitmap": 0}
    path.write_bytes(b"".join(message(values=each.ravel(), step=step, **grid) for step, each in enumerate(values)))


WRITERS = {
    "netCDF3": lambda path, values: netcdf(path, values, format="NETCDF3_CLASSIC", unlimited_dims=["time"]),
    "netCDF4": lambda path, values: netcdf(
        path, values, encoding={"v": {"zlib": True, "chunksizes": (1, *(min(each, 64) for each in values.shape[1:]))}}
    ),
    "COG": geotiff,
    "TIFF that is copied": lambda path, values: geotiff(path, values, driver="GTiff", compress="packbits"),
    "GRIB": grib,
}


@pytest.mark.parametrize("steps", [2, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", WRITERS)
def test_a_remote_file_is_fetched_about_once(session, tmp_path, s3_proxy, proxied_s3, kind, steps):
    path = tmp_path / "file"
    WRITERS[kind](path, np.random.default_rng(0).random((steps, 700, 700), "f4"))
    proxied_s3.objects().put("file", path)
    with s3_proxy.recording() as traffic:
        import_files(f"{proxied_s3.url}/file", session.store, storage_options=proxied_s3.options)
    assert 0 < traffic.received <= 1.2 * path.stat().st_size
    assert len(traffic) < 100


@pytest.mark.parametrize("count", [10, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", WRITERS)
def test_a_damaged_file_is_imported_or_refused_in_silence(repo, archive, capfd, kind, count):
    path, chance, refusals = archive.folder / "file", random.Random(0), 0
    WRITERS[kind](path, np.arange(24, dtype="f4").reshape(2, 3, 4))
    whole = path.read_bytes()
    for _ in range(count):
        damaged = bytearray(whole)
        for place in chance.sample(range(4, min(len(whole), 2000)), 6):
            damaged[place] = chance.choice([0, 1, 127, 255])
        path.write_bytes(damaged)
        try:
            import_files(path, repo.writable_session().store)
        except txstore.TxstoreError:
            refusals += 1
    assert refusals and capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("fate", "reason"),
    [
        ("os.abort()", "crashed on it"),
        ("signal.setitimer(signal.ITIMER_PROF, min(signal.getitimer(signal.ITIMER_PROF)[0], 0.05))", "did not finish"),
    ],
)
def test_a_parser_that_crashes_or_loops_costs_only_its_file(
    session, archive, refused, tmp_path, monkeypatch, fate, reason
):
    """The stand-in for h5py brings the worker's alarm forward, if there is one, to save the test from waiting."""
    (tmp_path / "h5py.py").write_text(f"import os, signal\n{fate}\nwhile True: pass")
    paths = [archive.save(weather(0)), archive.save(weather(4), format="NETCDF3_CLASSIC")]
    monkeypatch.syspath_prepend(tmp_path)
    with refused(f"this file.*0.nc: its parser {reason}"):
        import_files(paths, session.store, along="time")
    assert import_files(paths[1], session.store, along="time").labels_added == 4


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_workers_end_with_their_program(archive, ending):
    script = f"""
import os, sys, txstore
txstore.import_files(sys.argv[1], txstore.Repository.create("memory://").writable_session().store)
assert not {{"h5py", "rasterio", "eccodes"}} & sys.modules.keys()
print(open(f"/proc/self/task/{{os.getpid()}}/children").read(), flush=True)
{ending}
"""
    if not os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        pytest.skip("needs Linux, to find a process's children")
    result = subprocess.run([sys.executable, "-c", script, archive.save(weather())], capture_output=True, text=True)
    [worker] = map(int, result.stdout.split())
    with contextlib.suppress(ProcessLookupError):
        assert select.select([os.pidfd_open(worker)], [], [], 60)[0]


@pytest.mark.parametrize("python", ["/bin/false", "/nowhere/python"])
def test_a_worker_that_cannot_start_is_no_fault_of_the_file(session, archive, refused, monkeypatch, tmp_path, python):
    monkeypatch.syspath_prepend(tmp_path)  # so that no waiting worker will do
    monkeypatch.setattr(sys, "executable", python)
    with refused("^Files are parsed in another process"):
        import_files(archive.save(weather()), session.store)


def test_a_python_that_prints_as_it_starts_will_do(session, archive, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome to the cluster', end='', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    assert import_files(archive.save(weather()), session.store, along="time").labels_added == 4


def test_a_file_is_not_blamed_for_what_an_earlier_one_did_to_the_worker(session, archive, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "seen = set()\n"
        "def watch(event, arguments):\n"
        "    if event == 'open' and str(arguments[0]).endswith('.nc'):\n"
        "        seen.add(arguments[0])\n"
        "        len(seen) > 1 and open(__file__ + '.crashed', 'w') and os.abort()\n"
        "sys.addaudithook(watch)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    paths = [archive.save(weather(start), format="NETCDF3_CLASSIC") for start in (0, 4)]
    assert import_files(paths, session.store, along="time").labels_added == 8
    assert (tmp_path / "sitecustomize.py.crashed").exists()
