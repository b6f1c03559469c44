"""The main job, end to end: netCDF files, one command to import them, a branch, and both versions in xarray.

It leaves its folder behind, to try more in.
"""

import argparse
import itertools
import os
import shlex
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import txstore

WEEKS = 4
FAULTY_DAY = 9
SENSOR_ERROR = 40
NEXT_STEPS = {
    "txstore log weather --all --graph": "the history",
    "txstore diff weather main corrected --values --allow archive": "what the branch changed",
    "txstore serve weather --allow archive": "the same in a browser, with maps",
    "txstore merge weather corrected --allow archive": "bring the correction into main",
}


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
    encoding = {"temperature": {"chunksizes": (1, len(lat), len(lon)), "zlib": True}}
    folder.mkdir(parents=True)
    files = [folder / f"week-{week + 1}.nc" for week in range(WEEKS)]
    for week, file in enumerate(files):
        weather.isel(time=slice(7 * week, 7 * week + 7)).to_netcdf(file, engine="netcdf4", encoding=encoding)
    return files


def demonstrate(folder):
    files = write_netcdf_files(folder / "archive")
    print(f"1. Wrote {len(files)} netCDF files.")

    print("2. Importing them with one command:")
    print("     $ txstore import weather archive/*.nc --along time --create")
    command = [sys.executable, "-m", "txstore", "import", "weather", "archive/*.nc", "--along", "time", "--create"]
    output = subprocess.run(command, cwd=folder, check=True, text=True, stdout=subprocess.PIPE).stdout
    print(textwrap.indent(output, "     "), end="")
    repo = txstore.Repository.open(folder / "weather", allow_virtual=[folder / "archive"])

    repo.create_branch("corrected")
    day = xr.open_dataset(repo, engine="txstore").isel(time=[FAULTY_DAY])
    with repo.transaction("corrected", message="Correct the sensor error of 10 January") as store:
        txstore.to_store(day - SENSOR_ERROR, store, along="time", existing="replace")
    print("3. Corrected one day on a branch, whose history is now:")
    for snapshot in repo.ancestry(branch="corrected"):
        print(f"     {snapshot.id[:8]}  {snapshot.message}")

    print("4. Read both versions in xarray:")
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


def suggest_what_next(folder):
    activate = Path(sysconfig.get_path("scripts"), "activate")
    setup = [f"source {shlex.quote(os.path.relpath(activate))}"] if activate.exists() else []
    print(f"\nThe repository is in {os.path.relpath(folder / 'weather')}. To try next:\n")
    for command in [*setup, f"cd {shlex.quote(os.path.relpath(folder))}"]:
        print(f"    {command}")
    for command, purpose in NEXT_STEPS.items():
        print(f"    {command:{max(map(len, NEXT_STEPS))}}  # {purpose}")
    print("\nThen follow docs/tutorial.md.")


def unused_folder():
    """An earlier demo's folder may have been worked in since, so it is never reused."""
    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    return next(Path(name) for name in names if not os.path.lexists(name))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="a new folder for the files (default: demo)")
    folder = parser.parse_args().folder or unused_folder()
    if folder.exists():
        parser.error(f"{folder} exists already. Name a new folder.")
    demonstrate(folder.resolve())
    suggest_what_next(folder)


if __name__ == "__main__":
    main()
