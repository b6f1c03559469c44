"""txstore's own writes take turns with other threads' blocks, from their first look at the session."""

import contextlib
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import zarr

import txstore
from tests.support.series import by_label, create, series, write


def beside_a_block(session, work, in_the_block):
    """Start some work while a block is open, and give it a head start on what the block does."""
    with ThreadPoolExecutor(1) as pool:
        with contextlib.suppress(KeyError), session.atomic():
            done = pool.submit(work)
            wait([done], 0.5)
            in_the_block()
        return done.result()


def fail():
    raise KeyError


def test_a_trim_keeps_what_a_block_has_just_appended(repo):
    session = create(repo, {1: 1, 2: 2}).writable_session()
    beside_a_block(session, lambda: txstore.trim(session.store, "t", before=2), lambda: write(session.store, {3: 3}))
    assert by_label(session) == {2: 2, 3: 3}


def test_a_dask_write_outlasts_the_failure_of_a_block(repo):
    session = create(repo, {1: 1}).writable_session()
    beside_a_block(session, lambda: txstore.to_store(series({2: 2}).chunk(), session.store, along="t"), fail)
    assert by_label(session) == {1: 1, 2: 2}


def test_a_group_that_a_block_has_just_created_is_not_created_again(repo):
    session = repo.writable_session()
    with pytest.raises(txstore.AlreadyExistsError):
        beside_a_block(
            session, lambda: txstore.to_store(series({9: 9}), session.store), lambda: write(session.store, {1: 1})
        )
    assert by_label(session) == {1: 1}


def test_commits_that_compare_labels_in_threads_leave_the_warning_filters_alone():
    sessions = [create(txstore.Repository.create("memory://"), {1: 1}).writable_session() for _ in range(8)]
    for session in sessions:
        write(session.store, {1: 9})
        with session.repository.transaction(message="Append") as store:
            write(store, {2: 2})
    before, together = list(warnings.filters), threading.Barrier(len(sessions))
    with ThreadPoolExecutor(len(sessions)) as pool:
        list(pool.map(lambda session: (together.wait(), session.commit("Correct")), sessions))
    assert warnings.filters == before


WRITES = {
    "zarr": lambda session: zarr.open_array(session.store, path="a").__setitem__(0, 7),
    "reference": lambda session: session.set_virtual_ref("key", "s3://archive/file"),
    "move": lambda session: session.move("a", "b"),
}


@pytest.mark.parametrize("other_write", [None, *WRITES])
def test_writes_that_a_failed_import_has_undone_with_its_own_stop_the_commit(repo, tmp_path, other_write):
    session = create(repo, {1: 1}).writable_session()
    zarr.create_array(tmp_path / "input", name="new", shape=(2,), dtype="u1")
    write(session.store, {2: 2})

    def interrupt(*_):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(WRITES.get(other_write, id), session).result()
        fail()

    with pytest.raises(KeyError):
        txstore.import_zarr(tmp_path / "input", session.store, progress=interrupt)
    if other_write:
        with pytest.raises(txstore.TxstoreError, match="its writes were undone too"):
            session.commit("Write")
        session.discard_changes()
        write(session.store, {2: 2})
    session.commit("Write")
    assert by_label(repo) == {1: 1, 2: 2}
