"""An updated export equals a fresh one, with the least written and nothing else removed."""

import os
from datetime import UTC, datetime

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.import_sources import folder_contents
from tests.support.series import as_dict, create, series, write
from txstore import TxstoreError, export_zarr
from txstore._storage.local import LocalStorage

ROWS = np.random.default_rng(0).random((4, 500))


@pytest.fixture
def session(session):
    for name in ("a", "b", "g/c"):
        zarr.create_array(session.store, name=name, data=ROWS, chunks=(1, 500), compressors=None)
    session.commit("Three arrays")
    return session


@pytest.fixture
def written(monkeypatch, tmp_path):
    """The names that are written to the folder `out`."""
    names, put = [], LocalStorage.put

    def recording(storage, name, data, **options):
        if storage.url.endswith("/out") and not name.endswith(".exported"):
            names.append(name)
        put(storage, name, data, **options)

    monkeypatch.setattr(LocalStorage, "put", recording)
    return names


def change(session):
    array = zarr.open_array(session.store, path="b")
    array[1], array[2] = 5, 0  # the second is deleted, as it holds only fill
    del zarr.open_group(session.store)["a"]
    session.commit("Change")


def assert_fresh(session, tmp_path, others=(), **options):
    export_zarr(session.store, tmp_path / "fresh", overwrite=True, **options)
    found = {key: data for key, data in folder_contents(tmp_path / "out").items() if not key.endswith(".exported")}
    assert found == folder_contents(tmp_path / "fresh") | dict(others)


@pytest.mark.parametrize("began_as_update", [False, True])
@pytest.mark.parametrize(("view", "chunk"), [("stored", "b/c/1/0"), ("v2", "b/1.0")])
def test_only_what_differs_is_written_and_only_ours_is_removed(
    session, tmp_path, written, began_as_update, view, chunk
):
    export_zarr(session.store, tmp_path / "out", view=view, update=began_as_update)
    before = folder_contents(tmp_path / "out")
    zarr.create_array(tmp_path / "out/theirs", data=ROWS)
    for name in ("index.html", "2024", "b/notes.txt"):
        (tmp_path / "out" / name).write_text("Theirs")
    others = {key: data for key, data in folder_contents(tmp_path / "out").items() if key not in before}
    change(session)
    written.clear()
    for _ in range(2):
        export_zarr(session.store, tmp_path / "out", view=view, update=True)
        assert written == [chunk]
    assert not (tmp_path / "out/a").exists()
    assert_fresh(session, tmp_path, others, view=view)


def test_another_view_or_group_replaces_the_earlier(session, tmp_path):
    for options in ({}, {"view": "v2", "consolidated": True}, {"group": "g"}, {"group": "a"}, {}):
        export_zarr(session.store, tmp_path / "out", update=True, **options)
        assert_fresh(session, tmp_path, **options)


def test_unchanged_sources_are_not_read_and_edited_files_are_mended(session, archive, tmp_path):
    source = archive.folder / "row"
    source.write_bytes(ROWS[0].tobytes())
    session.set_virtual_ref("a/c/3/0", source, 0, 4000)
    export_zarr(session.store, tmp_path / "out", update=True)
    right = folder_contents(tmp_path / "out")
    source.unlink()
    (tmp_path / "out/b/c/0/0").unlink()
    (tmp_path / "out/b/c/1/0").write_bytes(bytes(4000))
    os.utime(tmp_path / "out/b/c/1/0", (2e9, 2e9))
    export_zarr(session.store, tmp_path / "out", update=True)
    assert folder_contents(tmp_path / "out") == right


def test_an_update_that_was_cut_short_is_undone_or_finished_by_the_next(repo, session, tmp_path, monkeypatch):
    first, put = repo.readonly_session(), LocalStorage.put
    export_zarr(first.store, tmp_path / "out", update=True)
    zarr.create_array(session.store, name="new", data=ROWS)
    change(session)

    def failing(storage, name, data, **options):
        if name == "new/zarr.json":
            raise txstore.StorageError("The disk is full.")
        put(storage, name, data, **options)

    for wanted in (first, session):
        with monkeypatch.context() as patch, pytest.raises(txstore.StorageError, match="(?s)full.*again"):
            patch.setattr(LocalStorage, "put", failing)
            export_zarr(session.store, tmp_path / "out", update=True)
        export_zarr(wanted.store, tmp_path / "out", update=True)
        assert_fresh(wanted, tmp_path)


def test_in_a_bucket(session, s3):
    options = {"update": True, "storage_options": s3.options}
    export_zarr(session.store, s3.url, **options)
    change(session)
    export_zarr(session.store, s3.url, **options)
    root = zarr.open_group(zarr.storage.ObjectStore(s3.objects()), mode="r")
    assert sorted(root) == ["b", "g"]
    np.testing.assert_array_equal(root["b"][:, 0], [ROWS[0, 0], 5, 0, ROWS[3, 0]])


def test_what_is_not_an_export_is_not_updated(session, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/thesis.tex").write_text("Mine")
    with pytest.raises(txstore.AlreadyExistsError, match="something other"):
        export_zarr(session.store, tmp_path / "out", update=True)
    with pytest.raises(TxstoreError, match="zip file cannot"):
        export_zarr(session.store, tmp_path / "out.zip", update=True)


START = {2: 20, 4: 40, 6: 60}
PACKED = {"a": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1, "chunks": (1, 2)}}
EDITS = {
    "append": (lambda store: write(store, {8: 80, 9: 90}), True),
    "correct": (lambda store: write(store, {2: 21, 6: 61}), True),
    "insert": (lambda store: write(store, {3: 30}), False),
    "roll": (lambda store: [write(store, {8: 80}), txstore.trim(store, "t", before=4)], False),
    "encode anew": (lambda store: txstore.to_store(series(START), store, mode="w", encoding=PACKED), False),
}


@pytest.mark.parametrize("options", [{"consolidated": True}, {"view": "v2"}])
@pytest.mark.parametrize(("edit", "stays_open"), EDITS.values(), ids=EDITS)
def test_an_update_under_way_gives_each_step_its_own_values_or_does_not_open(
    tmp_path, monkeypatch, options, edit, stays_open
):
    repo, put, seen = create(txstore.Repository.create(tmp_path / "series"), START), LocalStorage.put, []
    export_zarr(repo.readonly_session().store, tmp_path / "out", update=True, **options)
    with repo.transaction(message="Edit") as store:
        edit(store)
    after = as_dict(xr.open_dataset(repo, engine="txstore"))

    def looking(storage, name, data, **more):
        put(storage, name, data, **more)
        if name[-1].isdigit():  # a chunk
            try:
                seen.append(as_dict(xr.open_zarr(tmp_path / "out", chunks=None, consolidated="view" not in options)))
            except (FileNotFoundError, ValueError):
                seen.append(None)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStorage, "put", looking)
        export_zarr(repo.readonly_session().store, tmp_path / "out", update=True, **options)
    assert seen and all((found is not None) == stays_open for found in seen)
    assert all(value in (START[step], after[step]) for found in seen for step, value in (found or {}).items())
    assert_fresh(repo.readonly_session(), tmp_path, **options)


def test_chunks_and_summaries_that_were_added_to_our_nodes_are_removed(session, tmp_path):
    change(session)
    export_zarr(session.store, tmp_path / "out", update=True, view="v2")
    zarr.open_array(tmp_path / "out/b")[2] = 9
    zarr.consolidate_metadata(tmp_path / "out")
    export_zarr(session.store, tmp_path / "out", update=True, view="v2")
    assert_fresh(session, tmp_path, view="v2")


def test_a_first_update_does_not_leave_an_array_that_expiry_has_made_unknown(repo, session, tmp_path):
    export_zarr(session.store, tmp_path / "out")
    change(session)
    repo.expire_snapshots(datetime.now(UTC))
    with pytest.raises(
        txstore.AlreadyExistsError, match="holds 'a', which may be left from a snapshot that has expired"
    ):
        export_zarr(session.store, tmp_path / "out", update=True)


@pytest.mark.parametrize("option", ["update", "overwrite"])
def test_a_folder_that_only_an_earlier_snapshot_refers_to_is_not_replaced(tmp_path, option):
    zarr.create_array(tmp_path / "out", name="a", data=ROWS)
    repo = txstore.Repository.create(tmp_path / "own", allow_virtual=[tmp_path])
    with repo.transaction(message="Refer") as store:
        txstore.import_zarr(tmp_path / "out", store, virtual=True)
    with repo.transaction(message="Rewrite") as store:
        zarr.open_array(store, path="a")[:] = 1
    with pytest.raises(TxstoreError, match="another snapshot refers to data in it"):
        export_zarr(repo.readonly_session().store, tmp_path / "out", **{option: True})
    np.testing.assert_array_equal(zarr.open_array(repo.readonly_session(rev="main~1").store, path="a", mode="r"), ROWS)
