"""A large commit or merge that keeps losing its slot to small ones goes on from its last attempt."""

import pytest

import txstore
from tests.support.folders import collect_everything
from tests.support.keys import GROUP, array, commit, get, noise, put, refer, stored
from tests.support.series import by_label, create, write
from txstore._storage.memory import MemoryStorage
from txstore._tree.table import Table

NODES = {f"n{number}/zarr.json": array([4], attributes={"text": noise(number).hex()}) for number in range(1000)}


class Busy(MemoryStorage):
    """Lets a rival in just before each entry, and counts the bytes that each attempt writes."""

    def __init__(self):
        super().__init__("memory://")
        self.rivals, self.bytes_written, self._in_rival = [], [0], False

    def put(self, name, data, *, durable=True):
        self.bytes_written[-1] += 0 if self._in_rival else len(data)
        super().put(name, data)

    def create(self, name, data):
        if name.startswith("log/") and self.rivals and not self._in_rival:
            self._in_rival = True
            self.rivals.pop(0)()
            self._in_rival = False
            self.bytes_written.append(0)
        return super().create(name, data)


@pytest.fixture
def storage():
    return Busy()


@pytest.fixture
def repo(storage):
    repo = txstore.Repository.create(storage)
    commit(repo, {"zarr.json": GROUP, "a/zarr.json": array([10**6]), "a/c/0": b"first"})
    repo.create_branch("side")
    return repo


def against(storage, repo, *changes):
    storage.rivals = [lambda change=change: commit(repo, change) for change in changes]
    storage.bytes_written = [0]


TICKS = [{"tick": b"1"}, {"a/c/0": b"second"}, {"b/zarr.json": GROUP}, {"tick": None}]
TICKED = {"a/c/0": b"second", "b/zarr.json": GROUP}


@pytest.mark.parametrize("how", ["commit", "merge"])
def test_a_later_attempt_writes_little_and_keeps_what_both_sides_wrote(storage, repo, how):
    session = put(repo.writable_session("main" if how == "commit" else "side"), NODES | {"a/c/1": noise(1)})
    expected = stored(repo) | NODES | {"a/c/1": noise(1)} | TICKED
    if how == "merge":
        session.commit("Large")
        commit(repo, {"tick": b"0"})
    against(storage, repo, *TICKS)
    session.commit("Large") if how == "commit" else repo.merge_branch("side", into="main")
    first, *later = storage.bytes_written
    assert (len(later), max(later) < first / 4) == (4, True)
    collect_everything(repo)
    assert (stored(repo), repo.verify().problems) == (expected, [])


def test_a_merge_of_many_references_does_not_write_them_again(storage, repo):
    refer(repo.writable_session("side"), "a", 200_000, start=1).commit("Import")
    commit(repo, {"tick": b"0"})
    against(storage, repo, *TICKS)
    repo.merge_branch("side", into="main")
    first, *later = storage.bytes_written
    assert max(later) < first / 20
    assert repo.readonly_session().chunk_stats("a").virtual == 200_000


@pytest.mark.parametrize(("rival", "clashes"), [(b"side", False), (b"other", True)])
def test_a_merge_that_is_overtaken_by_the_same_key_is_judged_afresh(storage, repo, rival, clashes):
    commit(repo, {"key": b"side"}, "side")
    commit(repo, {"tick": b"0"})
    against(storage, repo, {"key": rival})
    if clashes:
        with pytest.raises(txstore.ConflictError, match="Cannot merge"):
            repo.merge_branch("side", into="main")
    else:
        assert len(repo.lookup_snapshot(repo.merge_branch("side", into="main")).parent_ids) == 2


def test_writers_that_fill_in_an_empty_coordinate_land_though_one_loses_its_slot(storage, repo):
    layout = array([3], dimension_names=["step"])
    commit(repo, {"step/zarr.json": layout, "result/zarr.json": layout})
    fills = [{f"{name}/c/{step}": bytes([step + 1]) for name in ("step", "result")} for step in range(3)]
    session = put(repo.writable_session(), fills[0])
    commit(repo, fills[1])
    against(storage, repo, fills[2])
    session.commit("Last")
    assert stored(repo).items() >= (fills[0] | fills[1] | fills[2]).items()


def test_a_commit_starts_over_if_the_tip_that_it_tried_is_taken_back(storage, repo):
    session = put(repo.writable_session(), NODES)
    expected = stored(repo) | NODES
    commit(repo, {"mistake": b""})
    storage.rivals = [lambda: repo.reset_branch("main", "main~1")]
    session.commit("Large")
    assert stored(repo) == expected


@pytest.mark.parametrize("last", [{"tick": b"again"}, {"a/c/700": b"changed"}])
def test_a_serializable_commit_checks_what_changed_and_not_all_that_it_read(storage, repo, monkeypatch, last):
    session = repo.writable_session(serializable=True)
    for number in range(1, 2000):
        get(session, f"a/c/{number}")
    put(session, {"result": b""})
    against(storage, repo, *TICKS, last)
    lookups, real_get = [], Table.get
    monkeypatch.setattr(Table, "get", lambda table, key: lookups.append(key) or real_get(table, key))
    if "tick" in last:
        session.commit("Derive")
    else:
        with pytest.raises(txstore.ConflictError, match="a/c/700"):
            session.commit("Derive")
    assert 0 < len(lookups) < 200


@pytest.mark.parametrize("how", ["commit", "merge"])
def test_what_was_merged_by_label_is_merged_again_each_time_that_the_labels_move(storage, how):
    repo = create(txstore.Repository.create(storage), {2: 2, 3: 3, 4: 4})
    repo.create_branch("side")
    session = repo.writable_session("main" if how == "commit" else "side")
    write(session.store, {4: 9, 6: 6})

    def rival(edit):
        return lambda: repo.run_transaction("main", edit, message="Rival")

    rival(lambda store: write(store, {1: 1}))()
    if how == "merge":
        session.commit("Correct")
    storage.rivals = [
        rival(lambda store: write(store, {5: 5})),
        rival(lambda store: write(store, {3: 8})),
        rival(lambda store: txstore.trim(store, "t", before=3)),
    ]
    if how == "merge":
        repo.merge_branch("side", into="main")
    else:
        session.commit("Correct", on_conflict="ours")
    assert not storage.rivals
    collect_everything(repo)
    assert by_label(repo) == {3: 8, 4: 9, 5: 5, 6: 6}
    assert repo.verify().ok
