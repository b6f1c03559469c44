import shutil

import numpy as np
import pytest
import zarr

import txstore
from tests.support.import_sources import folder_contents, refused
from txstore._formats.zarr.mirror import mirror_zarr

NOISE = np.random.default_rng(0).random((4, 2000))


def contents(session):
    return {key: session.store.get_sync(key).to_bytes() for key in session.list_keys()}


@pytest.mark.parametrize("format", [2, 3])
def test_a_mirror_equals_the_folder_and_stores_only_what_changed(tmp_path, session, format):
    root = zarr.open_group(tmp_path / "z", zarr_format=format)
    for name in ("kept", "dropped"):
        root.create_array(name, data=NOISE, chunks=(1, 2000))
    mirror_zarr(tmp_path / "z", session.store)
    session.commit("First")
    assert mirror_zarr(tmp_path / "z", session.store).keys_written == 0
    assert not session.has_uncommitted_changes

    root["kept"][1] = NOISE[2]
    root["kept"][3] = 0
    del root["dropped"]
    report = mirror_zarr(tmp_path / "z", session.store)
    session.commit("Second")
    assert contents(session) == folder_contents(tmp_path / "z")
    assert report.keys_written == 1


def test_a_mirror_follows_a_change_of_format_and_grid(tmp_path, session):
    for options in ({"zarr_format": 2, "chunks": (1, 2000)}, {"chunks": (2, 1000)}, {"chunks": (4, 500)}):
        shutil.rmtree(tmp_path / "z", ignore_errors=True)
        zarr.create_array(tmp_path / "z", name="a", data=NOISE, **options)
        mirror_zarr(tmp_path / "z", session.store)
        session.commit("Next")
        assert contents(session) == folder_contents(tmp_path / "z")


def test_references_to_files_that_changed_are_replaced_by_their_bytes(tmp_path, session):
    array = zarr.create_array(tmp_path / "z", data=NOISE, chunks=(1, 2000))
    txstore.import_zarr(tmp_path / "z", session.store, virtual=True)
    array[0] = 1
    assert mirror_zarr(tmp_path / "z", session.store).keys_written == 1
    assert contents(session) == folder_contents(tmp_path / "z")


def test_a_wrong_folder_does_not_empty_the_branch(tmp_path, session):
    zarr.create_array(session.store, name="a", data=NOISE)
    (tmp_path / "empty").mkdir()
    refused(session, "not a Zarr store", mirror_zarr, tmp_path / "empty")
