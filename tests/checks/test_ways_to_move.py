"""Every way to move a branch goes through its protection and its checks."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.folders import collect_everything, files, folder_of, reopened
from tests.support.weather import CHECKS, days, nan_at, refused, write


def set_cells(repo, where, value, branch="main"):
    session = repo.writable_session(branch)
    zarr.open_array(session.store, path="air")[where] = value
    return session


def air(repo, rev="main"):
    return xr.open_dataset(repo.readonly_session(rev=rev), engine="txstore").air.values


def test_checks_hold_on_every_storage_for_a_writer_that_opens_it_afresh(location):
    first = txstore.Repository.create(location.url, storage_options=location.options)
    write(first, days(*range(7)))
    first.protect("main", CHECKS)
    other = location.open()
    assert refused(other, lambda: write(other, days(7, value=np.nan))) == nan_at(7)
    write(other, days(7))
    assert first.check().ok and air(first).shape == (8, 10)


def test_a_session_that_began_before_is_checked_and_stays_intact(week):
    session = reopened(week).writable_session()
    days(7, value=np.nan).to_zarr(session.store, append_dim="time", consolidated=False)
    week.protect("main", CHECKS)
    assert refused(week, lambda: session.commit("Add a day")) == nan_at(7)
    assert session.has_uncommitted_changes
    zarr.open_array(session.store, path="air")[7] = 281
    assert session.commit("Add a day") == week.lookup_branch("main")
    assert air(week)[7].tolist() == [281] * 10


def test_writes_from_copies_forks_and_async_code_are_checked(guarded):
    session = guarded.writable_session()
    zarr.open_array(pickle.loads(pickle.dumps(session.store)), path="air")[1] = np.nan
    assert refused(guarded, lambda: session.commit("From a copy")) == nan_at(1)
    session.discard_changes()
    fork = session.fork()
    zarr.open_array(fork.store, path="air")[2] = np.nan
    session.merge(fork)
    assert refused(guarded, lambda: asyncio.run(session.commit_async("From a fork"))) == nan_at(2)


def test_a_transaction_that_fails_its_checks_is_not_tried_again(guarded):
    calls = []

    def work(store):
        calls.append(txstore.to_store(days(7, value=np.nan), store, along="time"))

    assert refused(guarded, lambda: guarded.run_transaction("main", work, message="Add")) == nan_at(7)
    assert len(calls) == 1


def test_overwriting_everything_and_a_mistyped_trim_are_refused(guarded):
    session = guarded.writable_session()
    xr.Dataset({"wind": ("x", [1.0])}).to_zarr(session.store, mode="w", consolidated=False)
    assert refused(guarded, lambda: session.commit("Oops")) == [
        "air: there is no such array",
        "time: there is no such dimension",
    ]
    session.discard_changes()
    txstore.trim(session.store, "time", before="2026-03-02")
    assert refused(guarded, lambda: session.commit("Trim")) == ["time: 0 steps, and there must be at least 5"]


@pytest.mark.parametrize("checks", [None, CHECKS])
def test_history_cannot_be_taken_away(week, checks):
    week.create_branch("public")
    write(week, days(7), "public")
    week.protect("public", checks)
    session = set_cells(week, 0, 281, "public")
    attempts = {
        "reset": lambda: week.reset_branch("public", "public~1"),
        "amend": session.amend,
        "delete": lambda: week.delete_branch("public"),
    }
    for verb, attempt in attempts.items():
        with pytest.raises(txstore.CheckError, match=f"Cannot {verb} 'public', which is protected.*unprotect"):
            attempt()
    session.commit("The session is intact")
    assert len(list(week.ancestry(branch="public"))) == 4
    week.unprotect("public")
    for attempt in (session.amend, attempts["reset"], attempts["delete"]):
        attempt()
    assert week.list_branches() == {"main"}


WAYS = {
    "fast-forward": lambda repo, **options: repo.merge_branch("side", into="main", **options),
    "merge": lambda repo, **options: repo.merge_branch("side", into="main", fast_forward=False, **options),
    "squash": lambda repo, **options: repo.merge_branch("side", into="main", squash=True, **options),
    "pick": lambda repo, **options: repo.cherry_pick("side", onto="main", **options),
}


@pytest.mark.parametrize("way", WAYS)
def test_merges_and_picks_are_checked_in_a_dry_run_too(guarded, way):
    guarded.create_branch("side")
    write(guarded, days(7, value=np.nan), "side")  # another branch takes anything
    before = files(folder_of(guarded))
    assert refused(guarded, partial(WAYS[way], guarded, dry_run=True)) == nan_at(7)
    assert files(folder_of(guarded)) == before
    assert refused(guarded, partial(WAYS[way], guarded)) == nan_at(7)

    guarded.reset_branch("side", "main")
    write(guarded, days(7), "side")
    before, tip = files(folder_of(guarded)), guarded.lookup_branch("main")
    assert WAYS[way](guarded, dry_run=True) == tip and files(folder_of(guarded)) == before
    WAYS[way](guarded)
    assert np.array_equal(air(guarded), days(*range(8)).air)


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_merge_by_cell_is_judged_by_its_result(guarded, dry_run):
    guarded.create_branch("side")
    set_cells(guarded, (2, 0), np.nan).commit("One cell")
    set_cells(guarded, (2, 1), np.nan, "side").commit("Another cell of that chunk")
    assert guarded.check("side").ok
    assert refused(guarded, lambda: guarded.merge_branch("side", into="main", dry_run=dry_run)) == [
        "air at 2025-03-03: 20% missing, and at most 10% is allowed"
    ]


def test_a_revert_and_a_restore_cannot_bring_back_bad_data(week):
    write(week, days(3, value=np.nan))
    mended = write(week, days(3))
    week.protect("main", CHECKS)
    assert refused(week, lambda: week.revert(mended, branch="main")) == nan_at(3)
    session = week.writable_session()
    session.restore("air", "main~1")
    assert refused(week, lambda: session.commit("Restore")) == nan_at(3)
    week.revert(write(week, days(7)), branch="main")
    assert len(air(week)) == 7


def test_upkeep_goes_on_and_keeps_the_protection(guarded):
    for number in range(3):
        with guarded.transaction(message="Noise") as store:
            zarr.create_array(store, name=f"noise{number}", data=np.random.default_rng(number).random(200))
    assert guarded.repack().snapshot_id == guarded.lookup_branch("main")
    for number in range(40):  # past a checkpoint
        guarded.create_tag(f"v{number}")
    collect_everything(guarded)
    (folder_of(guarded) / "latest").unlink()
    again = reopened(guarded)
    assert again.verify().ok and again.list_protected() == {"main": CHECKS}
    assert refused(again, lambda: write(again, days(7, value=np.nan))) == nan_at(7)


def test_two_commits_that_pass_alone_and_not_together_do_not_both_land(guarded):
    sessions = [set_cells(reopened(guarded), (2, station), np.nan) for station in (0, 9)]

    def lands(session):
        try:
            return bool(session.commit("One cell"))
        except txstore.CheckError as error:
            assert "air at 2025-03-03: 20% missing" in str(error)
            return False

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lands, sessions)) == [False, True]
    assert np.isnan(air(guarded)).sum() == 1


def just_before_its_entry(repo, monkeypatch, act):
    """Have a rival act after this connection has run the checks, and before it can append."""
    storage, rivals = repo._connection.storage, [act]
    create = storage.create
    monkeypatch.setattr(storage, "create", lambda *request: (rivals and rivals.pop()(), create(*request))[1])


def test_a_commit_that_loses_its_slot_is_checked_again(guarded, monkeypatch):
    rival = set_cells(reopened(guarded), (2, 0), np.nan)
    just_before_its_entry(guarded, monkeypatch, lambda: rival.commit("First"))
    with pytest.raises(txstore.CheckError, match="20% missing"):
        set_cells(guarded, (2, 9), np.nan).commit("Second")
    assert guarded.lookup_branch("main") == rival.snapshot_id


@pytest.mark.parametrize("earlier", [None, {"arrays": {"air": {"range": [0, 400]}}}])
def test_a_commit_that_loses_its_slot_to_new_checks_meets_them(week, monkeypatch, earlier):
    if earlier:
        week.protect("main", earlier)
    just_before_its_entry(week, monkeypatch, lambda: reopened(week).protect("main", CHECKS))
    assert refused(week, lambda: write(week, days(7, value=np.nan))) == nan_at(7)


def test_a_protect_that_loses_its_slot_to_bad_data_is_refused(week, monkeypatch):
    just_before_its_entry(week, monkeypatch, lambda: write(reopened(week), days(7, value=np.nan)))
    with pytest.raises(txstore.CheckError, match=nan_at(7)[0]):
        week.protect("main", CHECKS)
    assert week.list_protected() == {}


@pytest.fixture
def public(week, tmp_path):
    """A protected repository to which `week` has been pushed."""
    week.push(tmp_path / "public")
    found = txstore.Repository.open(tmp_path / "public")
    found.protect("main", CHECKS)
    return found


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize("way", ["push", "pull"])
def test_a_transfer_meets_the_receivers_checks_at_its_last_commit(week, public, way, dry_run):
    transfer = partial(week.push, public.url) if way == "push" else partial(public.pull, week.url)
    week.create_tag("bad", write(week, days(7, value=np.nan)))
    assert refused(public, partial(transfer, dry_run=dry_run)) == nan_at(7)
    assert public.list_tags() == set()
    write(week, days(7))
    transfer()
    assert public.lookup_branch("main") == week.lookup_branch("main")
    assert (week.list_protected(), public.list_protected()) == ({}, {"main": CHECKS})


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_pull_that_merges_is_checked(week, public, dry_run):
    set_cells(week, (2, 0), np.nan).commit("Here")
    set_cells(public, (2, 1), np.nan).commit("There")
    [message] = refused(public, lambda: public.pull(week.url, dry_run=dry_run))
    assert "20% missing" in message


def test_a_push_of_all_branches_moves_none_if_one_fails(week, public):
    week.create_branch("another")
    write(week, days(7, value=np.nan))
    assert refused(public, lambda: week.push(public.url, None)) == nan_at(7)
    assert public.list_branches() == {"main"}


def test_an_empty_repository_can_be_protected_before_its_first_push(week, tmp_path):
    public = txstore.Repository.create(tmp_path / "public")
    public.protect("main")
    week.push(public.url)
    assert public.lookup_branch("main") == week.lookup_branch("main") and public.list_protected() == {"main": {}}


def test_a_clone_has_the_protection_and_can_be_brought_up_to_date(guarded, tmp_path):
    guarded.clone(tmp_path / "copy")
    write(guarded, days(7))
    guarded.clone(tmp_path / "copy")
    copy = txstore.Repository.open(tmp_path / "copy")
    assert refused(copy, lambda: write(copy, days(8, value=np.nan))) == nan_at(8)


def test_an_import_of_history_is_checked_and_cannot_reset(tmp_path):
    icechunk = pytest.importorskip("icechunk")
    original = icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path / "ice")))

    def commit(data, **options):
        session = original.writable_session("main")
        data.to_zarr(session.store, consolidated=False, **options)
        return session.commit("Write")

    first = commit(days(*range(7)))
    run = partial(txstore.import_icechunk, original, tmp_path / "repo")
    repo = run()
    repo.protect("main", CHECKS)
    commit(days(7, value=np.nan), append_dim="time")
    assert refused(repo, run) == nan_at(7)
    commit(days(*range(8)), mode="w")
    run()
    assert np.array_equal(air(repo), days(*range(8)).air) and repo.list_branches() == {"main"}
    original.reset_branch("main", first)
    with pytest.raises(txstore.CheckError, match="Cannot reset 'main'"):
        run()


def test_an_append_that_brings_no_guard_cannot_move_a_branch_with_checks(guarded):
    from txstore._format.entries import SetBranch

    guarded.create_branch("side")
    write(guarded, days(7), "side")
    with pytest.raises(txstore.TxstoreError, match="has checks, which this operation cannot run"):
        guarded._log.append(lambda state: SetBranch("main", state.branches["main"], state.branches["side"], True))
