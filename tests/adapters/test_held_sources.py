"""A source that the writer may not look at is held to the time at which it was referenced."""

import os
import shutil
import time
from datetime import timedelta

import pytest
import xarray as xr
import zarr

import txstore
from tests.support.archive import weather
from tests.support.clocks import with_clock_off_by
from tests.support.import_sources import scan
from tests.support.static_host import StaticHost

HOUR = 3600
AHEAD = 10
"""The tests' present is this many hours ahead, since nothing can set back the time at which a file was placed."""
WRITERS = {
    "to_store": lambda archive, path, store, **options: txstore.to_store(archive.open(path), store, **options),
    "kerchunk": lambda _, path, store, **options: txstore.import_kerchunk(scan(path), store, **options),
}


def save(archive, data, hours_ago=0):
    path = archive.save(data.isel(lon=[0, 1, 2] * 40), name="day.nc", chunk=4, air={"zlib": False})
    return dated(path, hours_ago)


def dated(path, hours_ago=0):
    os.utime(path, (time.time() + (AHEAD - hours_ago) * HOUR,) * 2)
    return path


def repository(tmp_path, hours_ago=0, **options):
    return with_clock_off_by(tmp_path / "repo", timedelta(hours=AHEAD - hours_ago), **options)


@pytest.fixture(params=WRITERS)
def refer(request, tmp_path, archive):
    """Writes the references to a file, some hours ago, and with nothing allowed."""

    def refer(path, hours_ago=0, branch="main", **options):
        repo = repository(tmp_path, hours_ago)
        with repo.transaction(branch, message="Refer") as store:
            WRITERS[request.param](archive, path, store, **options)
        return repo

    refer.overwriting = {"mode": "w"} if request.param == "to_store" else {"overwrite": True}
    return refer


@pytest.fixture
def first_value(tmp_path):
    def read():
        repo = txstore.Repository.open(tmp_path / "repo", allow_virtual=[tmp_path])
        return xr.open_dataset(repo, engine="txstore").air[0, 0, 0].item()

    return read


def test_a_rewritten_file_fails_until_it_is_referenced_again(archive, refer, first_value):
    refer(save(archive, weather(), hours_ago=2), hours_ago=1)
    assert first_value() == 250
    path = save(archive, weather() + 1)
    with pytest.raises(txstore.VirtualSourceError, match="day.nc has changed"):
        first_value()
    refer(path, **refer.overwriting)
    assert first_value() == 251


def test_a_file_that_was_written_just_before_reads(archive, refer, first_value):
    refer(save(archive, weather()))
    assert first_value() == 250


def test_replace_takes_a_file_that_was_rewritten_in_place(tmp_path, archive, first_value):
    for hours_ago, data in ((1, weather()), (0, weather() + 1)):
        virtual = archive.open(save(archive, data, hours_ago))
        with repository(tmp_path, hours_ago).transaction(message="Refer") as store:
            txstore.to_store(virtual, store, along="time", existing="replace")
    assert first_value() == 251


@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_relocation_accepts_a_later_copy_and_holds_it_from_then_on(tmp_path, archive, refer, first_value, is_allowed):
    refer(save(archive, weather(), hours_ago=2), hours_ago=1)
    copy = dated(shutil.copytree(archive.folder, tmp_path / "copy") / "day.nc")
    repo = repository(tmp_path, allow_virtual=[tmp_path] if is_allowed else None)
    repo.relocate_sources(str(archive.folder), str(copy.parent))
    shutil.rmtree(archive.folder)
    assert first_value() == 250
    dated(copy, hours_ago=-1)
    with pytest.raises(txstore.VirtualSourceError, match="has changed"):
        first_value()


def test_a_relocation_does_not_bless_the_copy_of_a_file_that_was_rewritten(tmp_path, archive, refer, first_value):
    refer(save(archive, weather(), hours_ago=2), hours_ago=1)
    save(archive, weather() + 1)
    copy = shutil.copytree(archive.folder, tmp_path / "copy")
    repository(tmp_path, allow_virtual=[tmp_path]).relocate_sources(str(archive.folder), str(copy))
    with pytest.raises(txstore.VirtualSourceError, match="has changed"):
        first_value()


def test_the_same_references_on_two_branches_merge(tmp_path, archive, refer, first_value):
    path = save(archive, weather(), hours_ago=3)
    repository(tmp_path, 3).create_branch("other")
    refer(path, hours_ago=2)
    refer(path, hours_ago=1, branch="other").merge_branch("other", into="main")
    assert first_value() == 250


def test_a_file_that_is_replaced_by_an_older_one_fails_until_it_is_accepted(tmp_path, archive, first_value):
    older = shutil.copy2(save(archive, weather() + 1, hours_ago=AHEAD + 2), tmp_path)
    path = save(archive, weather(), hours_ago=AHEAD + 1)
    with repository(tmp_path, hours_ago=AHEAD).transaction(message="Refer") as store:
        txstore.import_kerchunk(scan(path), store)
    assert first_value() == 250
    true = shutil.copy2(path, tmp_path / "true.nc")
    time.sleep(2.1)
    shutil.copy2(older, path)
    with pytest.raises(txstore.VirtualSourceError, match="day.nc has changed"):
        first_value()
    shutil.copy2(true, path)
    repository(tmp_path, hours_ago=AHEAD).relocate_sources(archive.folder, archive.folder)
    assert first_value() == 250


def test_a_held_file_on_a_server_that_sends_no_date_is_refused(tmp_path, archive):
    references = scan(save(archive, weather()))
    with StaticHost(archive.folder, validators=False) as host:

        def refer_and_read(**writers_options):
            with repository(tmp_path, **writers_options).transaction(message="Refer") as store:
                txstore.import_kerchunk(references, store, rewrite={str(archive.folder): host.url}, overwrite=True)
            return xr.open_dataset(tmp_path / "repo", engine="txstore", allow_virtual=[host.url]).air[0, 0, 0].item()

        with pytest.raises(txstore.VirtualSourceError, match="day.nc has changed.*sends no date. Allow it"):
            refer_and_read()
        assert refer_and_read(allow_virtual=[host.url]) == 250


def test_an_update_of_an_export_follows_a_file_that_is_known_by_its_size_and_hold(tmp_path, archive):
    for hours_ago, value in ((3, b"first"), (1, b"fixed")):
        (archive.folder / "a.bin").write_bytes(value)
        repo = repository(tmp_path, hours_ago, allow_virtual=[archive.folder])
        with repo.transaction(message="Refer") as store:
            zarr.create_array(store, name="a", shape=(5,), dtype="u1", compressors=None, overwrite=True)
            store.session.set_virtual_ref("a/c/0", archive.folder / "a.bin", 0, 5)
        shutil.copytree(archive.folder, tmp_path / "copy", dirs_exist_ok=True)
        repository(tmp_path, hours_ago, allow_virtual=[]).relocate_sources(archive.folder, tmp_path / "copy")
        repo = repository(tmp_path, hours_ago, allow_virtual=[tmp_path / "copy"])
        repo.clone(tmp_path / "public", rev="main")
        public = txstore.Repository.open(tmp_path / "public", allow_virtual=[tmp_path / "copy"])
        txstore.export_zarr(public.readonly_session().store, tmp_path / "out", update=True)
        assert (tmp_path / "out/a/c/0").read_bytes() == value
