"""Merging and comparing branches on the command line."""

import pytest
import zarr

import txstore
from tests.support.branches import on_two_branches
from tests.support.folders import files, folder_of
from tests.support.series import by_label, create, write


@pytest.fixture
def repo(repo):
    create(repo, {1: 1, 2: 2, 3: 3})
    on_two_branches(repo, lambda store: write(store, {0: 0, 3: 7}), lambda store: write(store, {2: 9}))
    return repo


def test_a_diff_from_the_merge_base_shows_only_what_the_second_side_did(run, repo):
    assert run("diff repo main side --merge-base").splitlines()[0] == "changed  /a at t 2"
    assert run("diff repo main side").splitlines()[:2] == ["removed  1 step along /t: 0", "changed  /a at t 2 to 3"]
    assert "added    1 step along /t: 0\nchanged  /a at t 3\n" in run("show repo")


def test_json_has_the_labels_too(run, repo):
    assert run("diff repo main~1 main --json")["labels"]["a"] == {
        "dimension": "t",
        "added": [0],
        "removed": [],
        "changed": [3],
    }


@pytest.mark.parametrize("line", ["merge repo side", "cherry-pick repo side", "revert repo main"])
def test_a_dry_run_shows_what_would_come_and_changes_nothing(run, repo, line):
    before = files(folder_of(repo))
    shown = run(f"{line} --dry-run")
    assert "changed  /a at t" in shown
    assert "would land on main" in shown
    assert files(folder_of(repo)) == before


def test_a_dry_run_fails_as_the_merge_would_and_its_advice_works(run, repo):
    with repo.transaction("side", message="Collide") as store:
        write(store, {3: 8})
    shown = run("merge repo side --dry-run", 1)
    assert "/a at t 3: 2 cells were changed on both sides" in shown
    assert "--on-conflict ours, or theirs" in shown
    run("merge repo side --on-conflict theirs")
    assert by_label(repo) == {0: 0, 1: 1, 2: 9, 3: 8}


def test_ff_only_makes_no_merge_commit(run, repo):
    assert "leave out --ff-only" in run("merge repo side --ff-only", 1)
    assert "cannot be used with" in run("merge repo side --ff-only --squash", 2)
    with pytest.raises(txstore.TxstoreError, match="True, False or 'only'"):
        repo.merge_branch("side", into="main", fast_forward="never")
    run("merge repo side")
    run("merge repo main -b side --ff-only --dry-run")
    assert repo.lookup_branch("side") != repo.lookup_branch("main")
    run("merge repo main -b side --ff-only")
    assert repo.lookup_branch("side") == repo.lookup_branch("main")


def test_the_status_of_a_checkout_leads_with_labels_and_its_commit_can_choose_by_cell(run, repo):
    run("checkout repo work")
    assert run("status repo work") == "No changes\n"
    zarr.open_array("work/a")[1, 0] = 5
    assert run("status repo work").startswith("changed  /a at t 1\n")
    with repo.transaction(message="Meanwhile") as store:
        zarr.open_array(store, path="a")[1, 1] = 6
    assert "--on-conflict" in run("commit repo work", 1)
    run("commit repo work --on-conflict theirs")
    assert zarr.open_array("work/a")[1].tolist() == [5, 6]
    assert run("status repo work") == "No changes\n"
    assert "not a checkout" in run("status repo repo", 1)


def test_of_a_long_attribute_only_the_parts_that_changed_are_shown(run, repo):
    for wells, note in (("ACDEFGH", "first"), ("ABCDEFGH", "second")):
        with repo.transaction(message="Describe") as store:
            ome = {"plate": {"wells": [{"path": f"{row}/1"} for row in wells]}}
            zarr.open_group(store).attrs.update(ome=ome, history="Made by a model. " * 9 + note)
    assert run("diff repo main~1 main").splitlines()[1:] == [
        'attribute / history: ...l. Made by a model. first" -> ...l. Made by a model. second"',
        'attribute / ome.plate.wells[1]: (none) -> {"path": "B/1"}',
    ]
