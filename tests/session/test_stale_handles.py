"""Arrays that were opened before a commit was rebased over other writers' changes."""

import pickle

import numpy as np
import pytest
import zarr

import txstore
from tests.support.keys import put

FIVE = [1, 2, 3, 4, 5]


def append(store):
    zarr.open_array(store, path="a").append(np.array([6, 7, 8]))


def shrink(store):
    zarr.open_array(store, path="a").resize((3,))


def to_floats(store):
    zarr.create_array(store, name="a", data=np.arange(5.0), chunks=(2,), overwrite=True)


def attribute(**attributes):
    return lambda store: zarr.open_array(store, path="a").attrs.update(attributes)


def delete(store):
    store.delete_dir_sync("a")


def rebased_over(repo, change, **options):
    """A session, and an array of it that is now out of date."""
    session = repo.writable_session()
    array = zarr.create_array(session.store, name="a", data=np.array(FIVE), chunks=(2,), **options)
    session.commit("Create")
    with repo.transaction(message="Theirs") as store:
        change(store)
    put(session, {"note": b""}).commit("Unrelated")
    return session, array


USES = {
    "read": lambda array: array[:],
    "write inside": lambda array: array.set_basic_selection(0, 9),
    "write the edge": lambda array: array.set_basic_selection(4, 9),
    "append": lambda array: array.append(np.array([9])),
    "append as many": lambda array: array.append(np.array([9, 9, 9])),
    "attribute": lambda array: array.attrs.update(mine=1),
}
STILL_ALLOWED = [
    (append, {"read", "write inside"}),
    (shrink, {"write inside"}),
    (attribute(title="Theirs"), {"read", "write inside", "write the edge"}),
    (attribute(scale_factor=2), set()),
    (attribute(_Unsigned="true"), set()),
    (to_floats, set()),
    (delete, set()),
]


@pytest.mark.slow(keep_one_in=5)
@pytest.mark.parametrize("how", ["as it is", "made by overwriting", "looked at again", "pickled"])
@pytest.mark.parametrize(("change", "allowed"), STILL_ALLOWED)
def test_a_stale_array_can_do_only_what_is_still_right(tmp_path, change, allowed, how):
    for name, use in USES.items():
        repo = txstore.Repository.create(tmp_path / name)
        session, array = rebased_over(repo, change, overwrite=how == "made by overwriting")
        if how == "looked at again":
            array.store.get_sync("a/zarr.json")
            session.store.get_sync("a/zarr.json")
        if how == "pickled":
            array = pickle.loads(pickle.dumps(array))
        if name in allowed:
            use(array)
        else:
            with pytest.raises(txstore.ConflictError, match="Open it again, from `session.store`"):
                use(array)
            assert not session.has_uncommitted_changes


def test_an_array_from_the_sessions_new_store_can_do_everything(repo):
    session, _ = rebased_over(repo, append)
    for use in USES.values():
        use(zarr.open_array(session.store, path="a"))
    assert zarr.open_array(session.store, path="a")[:].tolist() == [9, 2, 3, 4, 9, 6, 7, 8, 9, 9, 9, 9]


def test_the_old_store_works_for_other_nodes_and_can_replace_the_changed_one(repo):
    _, array = rebased_over(repo, to_floats)
    for name in ("a", "b"):
        made = zarr.create_array(array.store, name=name, data=np.array(FIVE), overwrite=True)
        made.append(np.array([6]))
        assert made[:].tolist() == [*FIVE, 6]


def test_the_old_store_is_wary_again_if_its_replacement_is_undone(repo):
    session, array = rebased_over(repo, to_floats)
    zarr.create_array(array.store, name="a", data=np.array(FIVE), overwrite=True)
    session.discard_changes()
    zarr.open_array(array.store, path="a")
    with pytest.raises(txstore.ConflictError):
        array[0] = 9


def test_a_rebase_over_chunks_alone_leaves_every_array_good(repo):
    session, array = rebased_over(repo, lambda store: zarr.open_array(store, path="a").set_basic_selection(0, 7))
    array.append(np.array([6]))
    assert (array.store is session.store, array[:].tolist()) == (True, [7, 2, 3, 4, 5, 6])


def test_a_store_stays_wary_through_later_rebases(repo):
    session, array = rebased_over(repo, append)
    with repo.transaction(message="More") as store:
        attribute(title="Theirs")(store)
    put(session, {"note": b"again"}).commit("Unrelated")
    with pytest.raises(txstore.ConflictError):
        array[4] = 9


def test_a_stale_group_cannot_undo_an_attribute(repo):
    session = repo.writable_session()
    group = zarr.create_group(session.store)
    session.commit("Create")
    with repo.transaction(message="Theirs") as store:
        zarr.open_group(store).attrs["title"] = "Theirs"
    put(session, {"note": b""}).commit("Unrelated")
    group.create_array("new", data=np.array(FIVE))
    with pytest.raises(txstore.ConflictError):
        group.attrs["mine"] = 1


MOVES_ON = {
    "writes after a commit": lambda session, array: (session.commit("Done"), array.set_basic_selection(0, 9)),
    "gathers": lambda session, array: session.copy("a", "b"),
    "discards": lambda session, array: session.discard_changes(),
}


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("move_on", MOVES_ON)
def test_a_workers_copy_sees_the_sessions_writes_or_raises(repo, move_on, mode):
    session = repo.writable_session()
    array = zarr.create_array(session.store, name="a", data=np.array(FIVE), chunks=(2,))
    copy = pickle.loads(pickle.dumps(zarr.open_array(session.store, path="a", mode=mode)))
    array[1] = 7
    assert copy[:].tolist() == [1, 7, 3, 4, 5]
    MOVES_ON[move_on](session, array)
    for read in (lambda: copy[:], lambda: list(copy.store.session.list_keys())):
        with pytest.raises(txstore.SessionExpiredError, match="`session.store` again"):
            read()


def test_a_workers_copy_reads_on_after_a_commit_until_the_contents_change(repo):
    session = repo.writable_session()
    copy = pickle.loads(pickle.dumps(zarr.create_array(session.store, name="a", shape=(5,), dtype="i8")))
    copy[:] = FIVE
    session.commit("From a worker")
    assert copy[:].tolist() == FIVE
    with repo.transaction(message="Theirs") as store:
        append(store)
    session.commit("Rebased", allow_empty=True)
    with pytest.raises(txstore.SessionExpiredError):
        copy[:]
