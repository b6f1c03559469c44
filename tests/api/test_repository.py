"""Opening, refs and history."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import txstore
from tests.support.clocks import with_clock_off_by
from tests.support.folders import files, folder_of
from tests.support.keys import GROUP, array, commit, get, noise, put, stored

DAY = timedelta(days=1)


def test_a_new_repository_has_an_empty_main(tmp_path):
    assert not txstore.Repository.exists(tmp_path / "new")
    repo = txstore.Repository.create(tmp_path / "new")
    assert txstore.Repository.exists(f"file://{tmp_path}/new")
    assert (repo.list_branches(), repo.list_tags(), stored(repo)) == ({"main"}, set(), {})
    assert [snapshot.parent_ids for snapshot in repo.ancestry()] == [()]


@pytest.mark.parametrize("connect", ["open", "create", "open_or_create"])
def test_a_folder_of_other_files_is_refused_by_name_and_left_alone(tmp_path, connect):
    (tmp_path / "zarr.json").write_bytes(GROUP)
    with pytest.raises(txstore.TxstoreError, match=tmp_path.name):
        getattr(txstore.Repository, connect)(tmp_path)
    assert files(tmp_path) == {"zarr.json": GROUP}


def test_a_newer_format_is_refused_by_its_version(repo):
    marker = folder_of(repo) / "txstore.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"version": 2}))
    with pytest.raises(txstore.TxstoreError, match="version 2.*Upgrade"):
        txstore.Repository.open_or_create(repo.url)


def test_a_plain_copy_of_the_folder_works(repo, tmp_path):
    commit(repo, {"key": noise(0)})
    shutil.copytree(folder_of(repo), tmp_path / "copy")
    shutil.rmtree(folder_of(repo))
    assert stored(txstore.Repository.open(tmp_path / "copy")) == {"key": noise(0)}


def test_a_snapshot_is_named_in_many_ways_and_a_reader_stays_pinned(repo):
    first = commit(repo, {"key": b"first"})
    repo.create_tag("v1")
    pinned = repo.readonly_session("main")
    commit(repo, {"key": b"second"})
    commit(repo, {"key": b"third"})
    named = [{"tag": "v1"}, {"snapshot_id": first}, *({"rev": rev} for rev in ("v1", first[:8], "main~2", "main~~1"))]
    assert {get(session, "key") for session in [pinned, *(repo.readonly_session(**name) for name in named)]} == {
        b"first"
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ({"branch": "mian"}, "no branch 'mian'. Did you mean 'main'"),
        ({"tag": "v9"}, "no tag 'v9'"),
        ({"rev": "main~5"}, "has only 0 before it"),
        ({"snapshot_id": "0" * 20}, "0" * 20),
        ({"branch": "main", "tag": "v1"}, "only one"),
        ({"as_of": datetime(2020, 1, 1)}, "timezone-aware"),
        ({"as_of": datetime(2020, 1, 1, tzinfo=UTC)}, "the repository dates from"),
    ],
)
def test_what_names_no_snapshot_is_explained(repo, name, message):
    with pytest.raises(txstore.TxstoreError, match=message):
        repo.readonly_session(**name)


def test_an_ambiguous_prefix_is_refused(repo):
    initials = [repo.writable_session().commit("Empty", allow_empty=True)[0] for _ in range(17)]
    with pytest.raises(txstore.TxstoreError, match="ambiguous"):
        repo.lookup_snapshot(max(initials, key=initials.count))


def test_a_tag_never_moves_and_its_name_is_not_reused(repo):
    repo.create_tag("v1")
    commit(repo, {"key": b"value"})
    with pytest.raises(txstore.AlreadyExistsError):
        repo.create_tag("v1")
    repo.delete_tag("v1")
    with pytest.raises(txstore.AlreadyExistsError, match="was deleted"):
        repo.create_tag("v1")
    assert repo.list_tags() == set()


@pytest.mark.parametrize("name", ["", "a~1", " padded", "line\nbreak", "x" * 300, "main", "v1"])
def test_an_unusable_branch_name_is_refused(repo, name):
    repo.create_tag("v1")
    with pytest.raises(txstore.TxstoreError):
        repo.create_branch(name)
    assert repo.list_branches() == {"main"}


def test_a_reset_can_insist_on_the_tip(repo):
    first, second = (commit(repo, {"key": value}) for value in (b"first", b"second"))
    with pytest.raises(txstore.ConflictError, match=second):
        repo.reset_branch("main", "main~2", from_snapshot_id=first)
    repo.reset_branch("main", first, from_snapshot_id=second)
    assert repo.lookup_branch("main") == first


def test_the_ops_log_lets_a_deletion_be_undone(repo):
    repo.create_branch("work/é")
    commit(repo, {"key": noise(0)}, "work/é")
    repo.delete_branch("work/é")
    repo.garbage_collect()
    entries = list(repo.ops_log())
    assert [entry.operation for entry in entries] == ["collect", "delete-branch", "commit", "create-branch", "init"]
    repo.create_branch(entries[1].name, entries[1].previous_id)
    assert stored(repo, "work/é") == {"key": noise(0)}


def test_a_commit_records_its_description_and_the_session_goes_on(repo, monkeypatch):
    monkeypatch.setenv("TXSTORE_AUTHOR", "Nightly job")
    before, session = datetime.now(UTC), put(repo.writable_session(), {"key": b"value"})
    with pytest.raises(txstore.TxstoreError, match="JSON"):
        session.commit("Bad metadata", {"when": before})
    snapshot = repo.lookup_snapshot(session.commit("Subject\n\nBody", {"rows": np.int64(3)}))
    assert (snapshot.message, snapshot.author, snapshot.metadata) == ("Subject\n\nBody", "Nightly job", {"rows": 3})
    assert before <= snapshot.written_at <= datetime.now(UTC)
    assert (session.snapshot_id, session.has_uncommitted_changes) == (snapshot.id, False)
    with pytest.raises(txstore.TxstoreError, match="nothing to commit"):
        session.commit("Again")


def test_as_of_reads_where_the_branch_was_then(tmp_path):
    for days, value in [(-30, b"old"), (-20, b"mistake")]:
        commit(with_clock_off_by(tmp_path, days * DAY), {"key": value})
    with_clock_off_by(tmp_path, -10 * DAY).reset_branch("main", "main~1")
    repo = txstore.Repository.open(tmp_path)
    commit(repo, {"key": b"new"})
    found = [get(repo.readonly_session(as_of=datetime.now(UTC) - days * DAY), "key") for days in (25, 15, 5, 0)]
    assert found == [b"old", b"mistake", b"old", b"new"]


@pytest.mark.parametrize("skew", [-1000 * DAY, 1000 * DAY, -DAY / 24, DAY / 24])
def test_one_wrong_clock_spoils_neither_order_nor_as_of_nor_expiry(tmp_path, skew):
    clocks = [-30 * DAY, -20 * DAY, skew - 15 * DAY, -10 * DAY, -5 * DAY, 0 * DAY]
    ids = [
        commit(with_clock_off_by(tmp_path, clock), {"key": str(number).encode()}) for number, clock in enumerate(clocks)
    ]
    repo, now = txstore.Repository.open(tmp_path), datetime.now(UTC)
    assert [snapshot.id for snapshot in repo.ancestry()][:-1] == ids[::-1]
    assert [repo.readonly_session(as_of=now - days * DAY).snapshot_id for days in (25, 18, 7)] == [
        ids[0],
        ids[1],
        ids[3],
    ]
    assert set(repo.expire_snapshots(now - 18 * DAY)) & set(ids) == set(ids[:2])


def test_diff_and_status_tell_the_same_changes(repo):
    chunks = {f"a/c/{number}": noise(number) for number in range(4)}
    nodes = {f"{path}/zarr.json": array([9]) for path in ("a", "old", "gone")}
    commit(repo, {"zarr.json": GROUP, "notes": b"old", "gone/c/0": b"", **nodes, **chunks})
    session = repo.writable_session()
    session.move("old", "moved")
    session.store.delete_dir_sync("gone")
    put(session, {"a/zarr.json": array([10], attributes={"title": "A"}), "new/zarr.json": GROUP, "notes": b"new"})
    put(session, {"a/c/0": None, "a/c/1": b"changed", "a/c/2": noise(2), "a/c/9": b"added"})
    status = session.status()
    session.commit("Change")
    for difference in (status, repo.diff("main~1", "main")):
        assert (difference.added, difference.removed, difference.moved) == (["new"], ["gone"], {"old": "moved"})
        assert difference.changed["a"] == txstore.NodeDiff(("shape",), ("title",), 1, 1, 1)
        assert (difference.chunks("/a").tolist(), difference.keys_changed) == ([[0], [1], [9]], ["notes"])
    assert repo.diff("main", "main~1").added == ["gone"]
    assert not session.status()


def test_an_atomic_block_that_raises_leaves_the_session_as_it_was(repo):
    session = put(repo.writable_session(), {"kept": b"before"})
    with pytest.raises(ZeroDivisionError), session.atomic():
        put(session, {"kept": None, "a/zarr.json": array([1]), "a/c/0": noise(1 / 1)})
        raise ZeroDivisionError
    session.commit("Only the first")
    assert stored(repo) == {"kept": b"before"}
