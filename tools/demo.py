"""The main job, end to end: netCDF files, kerchunk references, a commit, a branch, and both versions in xarray."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from kerchunk.combine import MultiZarrToZarr
from kerchunk.df import refs_to_dataframe
from kerchunk.hdf import SingleHdf5ToZarr

import txstore

WEEKS = 4
FAULTY_DAY = 9
SENSOR_ERROR = 40


def write_netcdf_files(folder):
    """One file a week, one chunk a day. On one day the sensor reads far too warm."""
    days = pd.date_range("2025-01-01", periods=7 * WEEKS)
    lat, lon = np.linspace(-87.5, 87.5, 36), np.arange(0.0, 360, 5)
    noise = np.random.default_rng(0).normal(size=(len(days), len(lat), len(lon)))
    temperature = (40 * np.cos(np.radians(lat))[:, None] - 12 + noise).astype("float32")
    temperature[FAULTY_DAY] += SENSOR_ERROR
    weather = xr.Dataset(
        {"temperature": (("time", "lat", "lon"), temperature, {"units": "degC"})},
        coords={"time": days, "lat": lat, "lon": lon},
    )
    encoding = {
        "temperature": {"chunksizes": (1, len(lat), len(lon)), "zlib": True},
        "time": {"units": "days since 2025-01-01"},
    }
    folder.mkdir(parents=True)
    files = [folder / f"week-{week + 1}.nc" for week in range(WEEKS)]
    for week, file in enumerate(files):
        weather.isel(time=slice(7 * week, 7 * week + 7)).to_netcdf(file, engine="netcdf4", encoding=encoding)
    return files


def scan_with_kerchunk(files, references):
    scans = [SingleHdf5ToZarr(str(file)).translate() for file in files]
    combined = MultiZarrToZarr(scans, concat_dims=["time"], identical_dims=["lat", "lon"]).translate()
    refs_to_dataframe(combined, str(references))


def demonstrate(folder):
    archive, references = folder / "archive", folder / "references.parq"
    files = write_netcdf_files(archive)
    print(f"1. Wrote {len(files)} netCDF files.")

    scan_with_kerchunk(files, references)
    print("2. Scanned them with kerchunk into Parquet references.")

    repo = txstore.Repository.create(folder / "weather", allow_virtual=[archive])
    with repo.transaction("main", message="Import January") as store:
        txstore.import_kerchunk(references, store)
    print("3. Imported the references and committed them to main.")

    repo.create_branch("corrected")
    with repo.transaction("corrected", message="Correct the sensor error of 10 January") as store:
        zarr.open_array(store, path="temperature")[FAULTY_DAY] -= SENSOR_ERROR
    print("4. Corrected one day on a branch, whose history is now:")
    for snapshot in repo.ancestry(branch="corrected"):
        print(f"     {snapshot.id[:8]}  {snapshot.message}")

    print("5. Read both versions in xarray:")
    expected = xr.concat([xr.load_dataset(file) for file in files], "time")
    report(repo, "main", expected)
    expected["temperature"][FAULTY_DAY] -= SENSOR_ERROR
    report(repo, "corrected", expected)
    print("Every value is as expected, and the netCDF files are untouched.")


def report(repo, branch, expected):
    session = repo.readonly_session(branch)
    weather = xr.open_dataset(session, engine="txstore")
    xr.testing.assert_equal(weather, expected)
    mean = float(weather["temperature"][FAULTY_DAY].mean())
    chunks = session.chunk_stats("temperature")
    print(
        f"     {branch:<10} mean on 10 January: {mean:.1f} degC; "
        f"{chunks.virtual} chunks in the netCDF files, {chunks.native + chunks.inline} in the repository"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="a new folder in which to keep the files")
    folder = parser.parse_args().folder
    if folder and folder.exists():
        parser.error(f"{folder} exists already. Name a new folder.")
    with tempfile.TemporaryDirectory() as scratch:
        demonstrate((folder or Path(scratch)).resolve())


if __name__ == "__main__":
    main()
