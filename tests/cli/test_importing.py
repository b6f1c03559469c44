"""From a folder of files to a dataset, on the command line."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
import tifffile
import xarray as xr
from xarray.testing import assert_equal

import txstore
from tests.support.archive import Archive, packed, weather


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path / "archive")


def test_one_command_creates_and_the_same_one_is_the_daily_job(run, archive):
    daily = "import deep/era archive/*.nc --along time --create"
    archive.save(weather(4))
    assert "\nAdded 4 steps along time, from 2020-01-05 to 2020-01-08.\nmain is now" in run(daily)
    assert "Nothing changed" in run(daily)
    archive.save(weather(0))
    output = run(daily)
    assert "Scanned 1 file, and passed over 1" in output
    assert_equal(eval(output.splitlines()[-1]), weather(0, 8))

    archive.save(weather(0) + 1, name="1.nc")
    assert "--existing replace" in run(daily, status=1)
    run(f"{daily} --existing replace")
    assert run("trim deep/era --dim time --after 2020-01-04 --json")["labels_dropped"] == 4
    assert_equal(eval(output.splitlines()[-1]), weather(0) + 1)


def test_times_come_from_the_names_of_files(run, archive):
    for day in (0, 1):
        weather(day, 1).squeeze(drop=True).to_netcdf(archive.folder / f"ndvi_2020010{day + 1}_v{day}.nc")
    assert "--label-pattern" in run("import ndvi archive --along time --create", status=1)
    assert "does not fit the pattern" in run(
        "import ndvi archive --along time --create --label-pattern %Y.nc", status=1
    )
    output = run("import ndvi archive --along time --create --label-pattern 'ndvi_%Y%m%d_*.nc' --variable air")
    assert_equal(eval(output.splitlines()[-1]), weather(0, 2))


def test_a_dry_run_says_what_would_be_copied_and_creates_nothing(run, archive, tmp_path):
    archive.save(weather(0), air=packed(0.1))
    archive.save(weather(4), air=packed(0.01))
    assert "384 B of '/air' is copied" in run("import era archive --along time --create --dry-run")
    assert [path.name for path in tmp_path.iterdir()] == ["archive"]


@pytest.mark.parametrize("bad", ["archive --along time", "bad.json", "nowhere.zarr"])
@pytest.mark.parametrize("where", ["a new folder", "an empty folder", "a bucket"])
def test_a_failed_create_leaves_no_repository(run, archive, tmp_path, s3, where, bad):
    archive.save(weather())
    (archive.folder / "cut.nc").write_bytes(b"\x89HDF\r\n\x1a\n")
    (tmp_path / "bad.json").write_text('{"a/0": ["nowhere", 0, 1]}')
    (tmp_path / "empty").mkdir()
    url = {"a new folder": "new/era", "an empty folder": "empty", "a bucket": s3.url}[where]
    environment = {"TXSTORE_STORAGE_OPTIONS": json.dumps(s3.options)}
    run(f"import {url} {bad} --create", status=1, env=environment)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["archive", "bad.json", "empty"]
    assert not list((tmp_path / "empty").iterdir()) and not s3.sizes()
    run(f"import {url} archive/0.nc --create", env=environment)


@pytest.mark.slow
def test_first_jobs_that_race_all_land(archive, tmp_path):
    command = [sys.executable, "-m", "txstore", *shlex.split("import era --along time --create")]
    jobs = [subprocess.Popen([*command, archive.save(weather(start))], cwd=tmp_path) for start in (0, 4, 8)]
    assert [job.wait() for job in jobs] == [0, 0, 0]
    assert_equal(xr.load_dataset(tmp_path / "era", engine="txstore", allow_virtual=[archive.folder]), weather(0, 12))


def test_no_error_advises_overwriting_a_series(run, archive):
    weather(0).to_zarr("first.zarr")
    weather(4).to_zarr("second.zarr")
    run("import era first.zarr --create")
    for source in ("second.zarr", archive.save(weather(4))):
        message = run(f"import era {source}", status=1)
        assert "--along" in message and "overwrite" not in message
    run("import era second.zarr --along time")
    assert txstore.Repository.open("era").readonly_session().chunk_stats("air").virtual == 0


def test_a_cube_with_gaps_and_a_window(run, archive):
    for day, lead in [(0, 0), (1, 0), (1, 6), (2, 0)]:
        (archive.folder / f"2020010{day + 1}").mkdir(exist_ok=True)
        weather(day, 1).squeeze(drop=True).to_netcdf(archive.folder / f"2020010{day + 1}/f{lead}.nc")
    daily = "import cube archive --along time --along step --label-pattern '{time:%Y%m%d}/f{step:hours}.nc' --create"
    assert "pass --allow-gaps" in run(daily, status=1)
    assert "2 gaps will read as missing" in run(f"{daily} --allow-gaps")
    report = run(f"{daily.replace(' --along step', ',step')} --allow-gaps --keep 1d --json")
    assert (report["files_scanned"], report["labels_dropped"], report["gaps"]) == (0, 1, 1)
    assert report["dropped"] == [{"dimension": "time", "count": 1, "lowest": "2020-01-01", "highest": "2020-01-01"}]
    assert report["prefixes"] == [f"{archive.folder.as_uri()}/"]

    history = run("log cube")
    assert "Would drop 1 step along step, at 0:00:00." in run("trim cube --dim step --before 6h --dry-run")
    assert run("log cube") == history


def test_import_and_trim_say_which_steps_came_and_went(run, archive):
    archive.save(weather(0, 6), chunk=1)
    run("import repo archive --along time --create")
    archive.save(weather(4, 3), chunk=1)
    assert {
        "Would add 1 step along time, at 2020-01-07.",
        "2 steps along time were stored already.",
        "Would drop 2 steps along time, from 2020-01-01 to 2020-01-02, which is past the age of --keep.",
    } <= {*run("import repo archive --along time --keep 4d --dry-run").splitlines()}
    assert run("trim repo --dim time --before 2020-01-01").startswith("Dropped no steps along time.\n")
    assert run("trim repo --dim time --before 2020-01-03 --after 2020-01-05").splitlines()[:2] == [
        "Dropped 2 steps along time, from 2020-01-01 to 2020-01-02.",
        "Dropped 1 step along time, at 2020-01-06.",
    ]


def test_each_dimension_of_a_cube_has_a_line_of_its_own(run, archive):
    data = weather(0, 2).expand_dims(level=np.array([0.3, 0.1], "f4"), model=["a"])
    archive.save(data)
    assert [
        line for line in run("import repo archive --along time,level,model --create").splitlines() if "along" in line
    ] == [
        "Added 2 steps along time, from 2020-01-01 to 2020-01-02.",
        "Added 2 steps along level, from 0.1 to 0.3.",
        "Added 1 step along model, at 'a'.",
    ]


def test_a_copy_is_explained_by_the_names_of_the_codecs(run, archive):
    archive.save(weather(0))
    run("import repo archive --along time --create")
    archive.save(weather(4), air={"zlib": False})
    reason = "the stored array has codecs bytes + shuffle + zlib, but the new data has bytes."
    assert reason in run("import repo archive --along time")


def test_a_replacing_import_says_what_it_replaced_or_why_it_did_not(run, archive):
    archive.save(weather(0), name="jan.nc")
    assert "add --create" in run("import repo archive --along time", status=1)
    run("import repo archive --along time --create")
    early = archive.save(weather(2, 2) + 1, name="jan-fixed.nc")
    output = run("import repo archive --along time --existing replace")
    assert "a name that sorts last" in output and "Changed /air" not in output
    early.rename(early.with_name("jan_v2.nc"))
    output = run("import repo archive --along time --existing replace")
    assert "Changed /air in 2 steps along time, from 2020-01-03 to 2020-01-04." in output


def test_the_advice_for_a_source_that_was_only_touched_works(run, archive):
    file = archive.save(weather(0))
    run("import repo archive --along time --create")
    os.utime(file, (1e9, 1e9))
    advice = run("export repo copy.zarr --allow archive", status=1).split("`")[1]
    run(advice.removeprefix("txstore ").replace("REPO", "repo").replace("FOLDER", "archive"))
    assert "txstore is installed" not in run("export repo copy.zarr --allow archive")


def test_an_export_says_when_its_readers_need_txstore(run, archive):
    tifffile.imwrite(archive.folder / "a.tif", np.eye(32, dtype="u1"), compression="lzw")
    run("import repo archive --create")
    assert "only where txstore is installed" in run("export repo stored.zarr --allow archive")
    assert "txstore is installed" not in run("export repo plain.zarr --allow archive --view plain")
