"""The conflict table, row by row: for commits in both orders, and for merges in both directions."""

import json
import pickle

import numpy as np
import pytest

import txstore
from tests.support.keys import GROUP, array, commit, contents, get, noise, put, refer, stored


def rectilinear(*lengths):
    return {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": [list(lengths)]}}


START = {
    "zarr.json": GROUP,
    "g/zarr.json": GROUP,
    "g/a/zarr.json": array([8], [2], attributes={"title": "old", "count": 1}),
    "g/a/c/0": noise("old"),
    "r/zarr.json": array([3], chunk_grid=rectilinear(1, 2)),
    "notes": b"old",
}


def write(key, value=b"new"):
    return lambda session: put(session, {key: value})


def edit(path="g/a", **fields):
    def change(session):
        document = json.loads(get(session, f"{path}/zarr.json"))
        attributes = document["attributes"] | fields.get("attributes", {})
        put(session, {f"{path}/zarr.json": json.dumps(document | fields | {"attributes": attributes}).encode()})

    return change


def remove(path):
    return lambda session: session.store.delete_dir_sync(path)


def recreate(session):
    remove("g/a")(session)
    put(session, {"g/a/zarr.json": START["g/a/zarr.json"]})


def move(session):
    session.move("g/a", "moved")


def shift(session):
    session.shift_array("g/a", [1])


BOTH_KEPT = {
    "other chunks": (write("g/a/c/1"), write("g/a/c/2")),
    "a chunk and a deleted one": (write("g/a/c/1"), write("g/a/c/0", None)),
    "other keys": (write("notes"), write("more notes")),
    "chunks and a descriptive attribute": (write("g/a/c/1"), edit(attributes={"title": "new"})),
    "chunks and growth": (write("g/a/c/1"), edit(shape=[12])),
    "chunks and a growing rectilinear grid": (write("r/c/0"), edit("r", shape=[7], chunk_grid=rectilinear(1, 2, 4))),
    "other attributes": (edit(attributes={"title": "new"}), edit(attributes={"count": 2})),
    "an attribute and the shape": (edit(attributes={"title": "new"}), edit(shape=[12])),
    "a shrink and a chunk before the edge": (edit(shape=[5]), write("g/a/c/1")),
    "identical groups": (write("h/zarr.json", GROUP), write("h/zarr.json", GROUP.replace(b", ", b",\n"))),
    "sibling nodes": (write("g/b/zarr.json", array([1])), write("g/c/zarr.json", array([1]))),
    "a replaced node and an unrelated one": (recreate, write("h/zarr.json", GROUP)),
    "a deleted node and one with a longer name": (remove("g"), write("g2/zarr.json", GROUP)),
}
CONFLICTING = {
    "one chunk": (write("g/a/c/1", b"one"), write("g/a/c/1", b"other")),
    "a chunk and its deletion": (write("g/a/c/0"), write("g/a/c/0", None)),
    "one key": (write("notes", b"one"), write("notes", b"other")),
    "one attribute": (edit(attributes={"count": 2}), edit(attributes={"count": 3})),
    "two shapes": (edit(shape=[10]), edit(shape=[12])),
    "a shrink and the new edge chunk": (edit(shape=[5]), write("g/a/c/2")),
    "a shrink and a chunk beyond it": (edit(shape=[4]), write("g/a/c/3")),
    "a shift and a chunk": (shift, write("g/a/c/3")),
    "the data type and a chunk": (edit(data_type="int8"), write("g/a/c/1")),
    "the codecs and a chunk": (edit(codecs=[{"name": "bytes"}, {"name": "crc32c"}]), write("g/a/c/1")),
    "the grid and a chunk": (edit("r", chunk_grid=rectilinear(2, 1)), write("r/c/0")),
    "the key spelling and a chunk": (edit(chunk_key_encoding={"name": "v2"}), write("g/a/c/1")),
    "the fill value and a chunk": (edit(fill_value=9), write("g/a/c/1")),
    **{
        f"{name} and a chunk": (edit(attributes={name: 2}), write("g/a/c/1"))
        for name in ("scale_factor", "add_offset", "units", "calendar", "_FillValue", "missing_value")
    },
    "a scale and an offset": (edit(attributes={"scale_factor": 2}), edit(attributes={"add_offset": 1})),
    "a deleted array and its chunk": (remove("g/a"), write("g/a/c/1")),
    "a deleted group and a new child": (remove("g"), write("g/b/zarr.json", GROUP)),
    "a deleted group and a new key": (remove("g"), write("g/notes")),
    "a replaced array and its attribute": (recreate, edit(attributes={"title": "new"})),
    "a moved array and its chunk": (move, write("g/a/c/1")),
    "a moved array and its deletion": (move, remove("g/a")),
    "two moves of one array": (move, lambda session: session.move("g/a", "elsewhere")),
    "different groups": tuple(write("h/zarr.json", GROUP.replace(b"{}", b'{"a": %d}' % n)) for n in (1, 2)),
    "a group and an array": (write("h/zarr.json", GROUP), write("h/zarr.json", array([1]))),
    "an array and a key that would be its chunk": (write("h/zarr.json", array([1])), write("h/c/0")),
}
EQUAL = {
    "equal bytes": write("g/a/c/1", noise("new")),
    "an equal key": write("notes"),
    "two increments": edit(attributes={"count": 2}),
    "two appends": edit(shape=[10]),
    "equal arrays": write("h/zarr.json", array([1])),
    "two deletions": remove("g/a"),
}

in_both_orders = pytest.mark.parametrize("order", [1, -1], ids=["forwards", "backwards"])


@pytest.fixture
def repo():
    repo = txstore.Repository.create("memory://")
    commit(repo, START)
    return repo


def prepared(repo, change, branch="main"):
    session = repo.writable_session(branch)
    change(session)
    return session


def rebase(repo, first, second):
    sessions = [prepared(repo, change) for change in (first, second)]
    for session in sessions:
        session.commit("Change")


def merge(repo, first, second):
    repo.create_branch("side")
    prepared(repo, first).commit("First")
    prepared(repo, second, "side").commit("Second")
    repo.merge_branch("side", into="main")


def parsed(values):
    return {key: json.loads(value) if key.endswith("zarr.json") else value for key, value in values.items()}


def one_after_the_other(repo, *changes):
    return parsed(contents(prepared(repo, lambda session: [change(session) for change in changes])))


@in_both_orders
@pytest.mark.parametrize("combine", [rebase, merge])
@pytest.mark.parametrize("case", BOTH_KEPT)
def test_both_changes_are_kept(repo, case, combine, order):
    expected = one_after_the_other(repo, *BOTH_KEPT[case])
    combine(repo, *BOTH_KEPT[case][::order])
    assert parsed(stored(repo)) == expected


@in_both_orders
@pytest.mark.parametrize("combine", [rebase, merge])
@pytest.mark.parametrize("case", CONFLICTING)
def test_the_second_change_conflicts(repo, case, combine, order):
    first, second = CONFLICTING[case][::order]
    expected = one_after_the_other(repo, first)
    with pytest.raises(txstore.ConflictError) as raised:
        combine(repo, first, second)
    assert raised.value.conflicts
    assert parsed(stored(repo)) == expected


@pytest.mark.parametrize("case", EQUAL)
def test_equal_changes_conflict_in_a_rebase(repo, case):
    with pytest.raises(txstore.ConflictError):
        rebase(repo, EQUAL[case], EQUAL[case])


@pytest.mark.parametrize("case", EQUAL)
def test_equal_changes_agree_in_a_merge(repo, case):
    expected = one_after_the_other(repo, EQUAL[case])
    merge(repo, EQUAL[case], EQUAL[case])
    assert parsed(stored(repo)) == expected


@in_both_orders
@pytest.mark.parametrize("key", ["g/a/c/3", "absent"])
def test_deleting_what_is_absent_conflicts_as_that_is_how_zarr_writes_fill_values(repo, key, order):
    def delete(session):
        put(session, {key: None, "other": b""})

    with pytest.raises(txstore.ConflictError):
        rebase(repo, *(write(key), delete)[::order])


def side(name, chunk):
    changes = [write("g/a/c/1", name), write(chunk, name), write("notes", name), edit(attributes={"title": str(name)})]
    return lambda session: [change(session) for change in changes]


def assert_resolved(repo, winner):
    found = parsed(stored(repo))
    assert [found[key] for key in ("g/a/c/1", "notes", "g/a/c/2", "g/a/c/3")] == [winner, winner, b"ours", b"theirs"]
    assert found["g/a/zarr.json"]["attributes"]["title"] == str(winner)


@pytest.mark.parametrize("choice", ["ours", "theirs"])
def test_a_conflict_leaves_the_session_intact_and_a_choice_resolves_it(repo, choice):
    session = prepared(repo, side(b"ours", "g/a/c/2"))
    prepared(repo, side(b"theirs", "g/a/c/3")).commit("Theirs")
    with pytest.raises(txstore.ConflictError, match=r"/g/a: both sides wrote the chunks: \(1,\)") as raised:
        session.commit("Ours")
    conflicts = pickle.loads(pickle.dumps(raised.value)).conflicts
    assert {(each.path, each.attributes, each.chunks) for each in conflicts} == {
        ("notes", (), ()),
        ("g/a", ("title",), ()),
        ("g/a", (), ((1,),)),
    }
    session.commit("Ours", on_conflict=choice)
    assert_resolved(repo, choice.encode())


@pytest.mark.parametrize("choice", ["ours", "theirs"])
def test_in_a_merge_ours_is_the_branch_merged_into(repo, choice):
    with pytest.raises(txstore.ConflictError):
        merge(repo, side(b"ours", "g/a/c/2"), side(b"theirs", "g/a/c/3"))
    repo.merge_branch("side", into="main", on_conflict=choice)
    assert_resolved(repo, choice.encode())


@pytest.mark.parametrize("choice", ["ours", "theirs"])
@pytest.mark.parametrize("case", ["two shapes", "the data type and a chunk", "a deleted array and its chunk"])
def test_no_choice_resolves_a_conflict_of_structure(repo, case, choice):
    first, second = (prepared(repo, change) for change in CONFLICTING[case])
    first.commit("First")
    with pytest.raises(txstore.ConflictError):
        second.commit("Second", on_conflict=choice)


def test_a_conflict_over_a_million_chunks_is_summed_up(repo):
    commit(repo, {"big/zarr.json": array([10**6])})
    with pytest.raises(txstore.ConflictError, match="1,000,000 chunks in all") as raised:
        rebase(repo, *[lambda session: refer(session, "big", 10**6)] * 2)
    assert len(str(raised.value)) < 500
    assert np.array_equal(raised.value.conflicts[0].chunks, np.arange(1000)[:, None])


def test_a_change_that_was_made_and_undone_meanwhile_still_conflicts(repo):
    session = prepared(repo, write("g/a/c/1"))
    repo.revert(commit(repo, {"g/a/c/1": b"other"}), branch="main")
    with pytest.raises(txstore.ConflictError):
        session.commit("Late")


def test_what_a_merge_brought_in_conflicts_with_an_open_session(repo):
    session = prepared(repo, write("g/a/c/2"))
    merge(repo, write("g/a/c/1"), write("g/a/c/2"))
    with pytest.raises(txstore.ConflictError, match=r"\(2,\)"):
        session.commit("Late")


@pytest.mark.parametrize(
    "rewrite", [lambda repo: repo.reset_branch("main", "main~1"), lambda repo: repo.writable_session().amend("New")]
)
def test_a_session_whose_base_has_left_the_branch_cannot_commit(repo, rewrite):
    session = prepared(repo, write("notes"))
    rewrite(repo)
    with pytest.raises(txstore.ConflictError, match="new session"):
        session.commit("Late")


@pytest.mark.parametrize("name", ["scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "units"])
def test_each_attribute_that_changes_meaning_conflicts_with_a_chunk(tmp_path, name):
    repo = txstore.Repository.create(tmp_path / "other")
    commit(repo, {"a/zarr.json": array([2])})
    session = put(repo.writable_session(), {"a/c/0": b"1"})
    commit(repo, {"a/zarr.json": array([2], attributes={name: 1})})
    with pytest.raises(txstore.ConflictError, match=name):
        session.commit("Write")
