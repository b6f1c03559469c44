"""move, copy and shift_array."""

import numpy as np
import pytest
import zarr

import txstore
from tests.support.keys import GROUP, array, commit, contents, noise, put, stored

TREE = {"zarr.json": GROUP, "a/zarr.json": array([2]), "a/c/0": noise(0), "notes.xml": b"<notes/>"}


def below(folder, values):
    return {f"{folder}/{key}": value for key, value in values.items()}


@pytest.fixture
def session(repo):
    commit(repo, {"zarr.json": GROUP, **below("g", TREE)})
    return repo.writable_session()


def test_a_move_takes_uncommitted_chunks_along_and_makes_missing_parents(repo, session):
    put(session, {"g/a/c/1": b"new"}).move("/g", "/x/y")
    session.commit("Move")
    assert {key: value for key, value in stored(repo).items() if key.count("/") > 1} == below(
        "x/y", TREE | {"a/c/1": b"new"}
    )
    assert list(zarr.open_group(session.store, mode="r")) == ["x"]
    assert repo.diff("main~1", "main").moved == {"g": "x/y", "g/a": "x/y/a"}


def test_a_copy_and_its_original_change_apart(repo, session):
    session.copy("g", "h")
    put(session, {"g/a/c/0": None, "h/a/c/1": b"new"}).commit("Copy")
    original = {key: value for key, value in TREE.items() if key != "a/c/0"}
    assert stored(repo) == {"zarr.json": GROUP, **below("g", original), **below("h", TREE | {"a/c/1": b"new"})}


@pytest.mark.parametrize("verb", ["move", "copy"])
@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("nothing", "h", "no array or group"),
        ("g", "g/inner", "within it"),
        ("g/a", "g", "taken"),
        ("g", "../h", "not a valid node path"),
    ],
)
def test_an_impossible_move_or_copy_changes_nothing(session, verb, old, new, why):
    with pytest.raises(txstore.TxstoreError, match=why):
        getattr(session, verb)(old, new)
    assert not session.has_uncommitted_changes


@pytest.mark.parametrize(
    ("offset", "expected"),
    [
        ((-1, 0), [[5, 6, 7, 8], [0, 0, 0, 0]]),
        ((0, 1), [[0, 0, 1, 2], [0, 0, 5, 6]]),
        ((1, -1), [[0, 0, 0, 0], [3, 4, 0, 0]]),
        ((10**30, 0), [[0, 0, 0, 0], [0, 0, 0, 0]]),
    ],
)
def test_a_shift_drops_what_leaves_the_grid_and_empties_what_it_vacates(repo, session, offset, expected):
    zarr.create_array(session.store, name="w", data=np.arange(1, 9).reshape(2, 4), chunks=(1, 2))
    session.commit("Create")
    session.shift_array("w", offset)
    session.commit("Shift")
    assert zarr.open_array(repo.readonly_session().store, path="w", mode="r")[:].tolist() == expected
    assert zarr.open_array(repo.readonly_session(rev="main~1").store, path="w", mode="r")[0, 0] == 1


@pytest.mark.parametrize(
    ("document", "offset", "why"),
    [
        (array([5], [2]), [1], "not a multiple"),
        (array([3], chunk_grid={"name": "rectilinear", "configuration": {"chunk_shapes": [[1, 2]]}}), [1], "regular"),
        (array([4]), [1, 1], "one for each axis"),
        (array([4]), [0.5], "integers"),
        (GROUP, [1], "It is a group"),
    ],
)
def test_a_shift_that_would_be_wrong_is_refused(session, document, offset, why):
    before = contents(put(session, {"w/zarr.json": document, "w/c/0": b"chunk"}))
    with pytest.raises(txstore.TxstoreError, match=why):
        session.shift_array("w", offset)
    assert contents(session) == before
