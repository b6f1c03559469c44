"""Push and pull on the command line, between repositories and into a checkout."""

import shutil

import pytest
import zarr

import txstore
from tests.cli.test_history import days, edit
from tests.support.archive import weather
from tests.support.folders import collect_everything, files
from tests.support.keys import commit
from tests.support.transfers import history
from txstore._formats.zarr import checkout


@pytest.fixture
def repo(repo):
    with repo.transaction(message="Weather") as store:
        txstore.to_store(weather(), store, group="w", encoding={"air": {"chunks": (1, 2, 3)}})
    return repo


def in_folder(folder):
    return zarr.open_array(folder / "w/air", mode="r")[:, 0, 0].tolist()


def test_work_goes_out_and_comes_back(repo, run, tmp_path):
    repo.create_tag("v1")
    assert "Would send 1 commit" in run("push repo public --dry-run")
    assert "New tags: v1" in run("push repo public")
    assert "Already up to date" in run("push repo public --all")
    run("init laptop")
    assert run("pull laptop public --json")["snapshot_id"] == repo.lookup_branch("main")
    laptop = txstore.Repository.open(tmp_path / "laptop")
    edit(laptop, 0, 1)
    edit(repo, 0, 2)
    run("push repo public")
    assert "Pull them" in run("push laptop public", status=1)
    assert "--on-conflict" in run("pull laptop public", status=1)
    run("pull laptop public --on-conflict ours")
    run("push laptop public")
    assert "Fetched 2 commits" in run("pull repo public")
    assert days(repo)[0] == 1 and history(repo) == history(laptop)
    assert "~" not in run("reflog public") + run("branch list public") + run("log public --all")
    run("push repo public --all -b main", status=2)


def test_references_are_rewritten(repo, run, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/file").write_bytes(b"virtual")
    with repo.transaction(message="Refer") as store:
        store.session.set_virtual_ref("key", tmp_path / "old/file")
    assert "new/file, which is missing" in run("push repo public --rewrite old new", status=1)
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    run("push repo public --rewrite old new")
    [source] = run("sources list public --json")
    assert source["url"].endswith("/new/file") and source["stamped"]


@pytest.mark.parametrize("within", ["", "w/air/c"])
@pytest.mark.parametrize("is_moved", [False, True])
def test_inside_a_checkout_the_commands_need_no_arguments(repo, run, tmp_path, monkeypatch, within, is_moved):
    run("checkout repo work")
    folder = (tmp_path / "work").rename(tmp_path / "moved") if is_moved else tmp_path / "work"
    assert "not in a checkout" in run("status", status=2)
    monkeypatch.chdir(folder / within)
    assert "up to date" in run("pull")
    edit(repo, 0, 1)
    assert "`txstore pull` brings it up to date" in run("status")
    assert "would be brought" in run("pull --dry-run")
    assert "Changed 1 file" in run("pull")
    assert in_folder(folder) == days(repo)

    zarr.open_array(folder / "w/air")[1] = 2
    edit(repo, 2, 3)
    before = files(folder)
    assert "has edits in 1 file, such as w/air/c/1" in run("pull", status=1)
    assert files(folder) == before
    assert "/w/air" in run("status")
    run("commit -m Mine")
    assert in_folder(folder) == days(repo) == [1, 2, 3, 253]


@pytest.mark.parametrize("line", ["commit repo work", "pull work", "pull work, expired", "pull work, cut short"])
def test_an_unedited_checkout_catches_up(repo, run, tmp_path, line, monkeypatch):
    run("checkout repo work")
    with repo.transaction(message="Roll") as store:
        txstore.to_store(weather(4, 1), store, group="w", along="time")
        txstore.trim(store, "time", group="w", before=weather(2, 1).time.values[0])
    run("checkout repo fresh")
    if "expired" in line:
        collect_everything(repo)
        assert "run `txstore pull`" in run("commit repo work", status=1)
    if "cut short" in line:

        def put_only_chunks(storage, found, *_):
            for name, data in found:
                if name.endswith("zarr.json"):
                    raise KeyboardInterrupt
                storage.put(name, data)

        with monkeypatch.context() as patch:
            patch.setattr(checkout, "put_all", put_only_chunks)
            run("pull work", status=130)
        assert "half way" in run("commit work", status=1)
        edit(repo, 0, 1)
        run("pull fresh")
    run(line.partition(",")[0])
    found, expected = (
        {key: data for key, data in files(tmp_path / name).items() if "checkout" not in key}
        for name in ("work", "fresh")
    )
    assert found == expected
    assert "behind" not in run("status work")


def test_a_pull_that_cannot_read_everything_leaves_the_checkout_as_it_was(repo, run, tmp_path):
    run("checkout repo work")
    (tmp_path / "file").write_bytes(b"virtual")
    with repo.transaction(message="Trim and refer") as store:
        txstore.trim(store, "time", group="w", before=weather(2, 1).time.values[0])
        store.session.set_virtual_ref("notes", tmp_path / "file")
    before = files(tmp_path / "work")
    assert "--allow" in run("pull work", status=1)
    assert files(tmp_path / "work") == before
    run("pull work --allow .")
    assert in_folder(tmp_path / "work") == days(repo)


def test_a_chunk_that_was_blanked_is_an_edit_even_if_the_branch_has_since_lost_its_place(repo, run, tmp_path):
    run("checkout repo work")
    (tmp_path / "work/w/air/c/3/0/0").unlink()
    with repo.transaction(message="Trim") as store:
        txstore.trim(store, "time", group="w", before=weather(2, 1).time.values[0])
    assert "has edits" in run("pull work", status=1)


def test_a_commit_that_cannot_fetch_the_newer_ones_is_finished_by_a_pull(repo, run, tmp_path):
    run("checkout repo work")
    (tmp_path / "file").write_bytes(b"virtual")
    with repo.transaction(message="Refer") as store:
        store.session.set_virtual_ref("notes", tmp_path / "file")
    zarr.open_array(tmp_path / "work/w/air")[1] = 2
    assert "--allow" in run("commit work", status=1)
    assert "`txstore pull`" in run("commit work --allow .", status=1)
    run("pull work --allow .")
    assert in_folder(tmp_path / "work") == days(repo) == [250, 2, 252, 253]
    assert (tmp_path / "work/notes").read_bytes() == b"virtual"


def test_a_pull_writes_nothing_outside_the_checkout(repo, run, tmp_path):
    run("checkout repo work")
    commit(repo, {"../outside": b"escaped"})
    before = files(tmp_path)
    assert "../outside" in run("pull work", status=1)
    assert files(tmp_path) == before


def test_a_checkout_from_a_web_server_can_be_pulled_and_keeps_no_secret(repo, run, tmp_path, http_server):
    url = http_server(tmp_path)
    run(f"checkout '{url}/repo?sig=SECRET' work")
    assert not any(b"SECRET" in data for data in files(tmp_path).values())
    edit(repo, 0, 1)
    run("pull work")
    assert in_folder(tmp_path / "work") == days(repo)


def test_a_checkout_of_a_tag_stays_where_it_is_unless_a_branch_is_named(repo, run, tmp_path):
    repo.create_tag("v1")
    run("checkout repo work --rev v1")
    edit(repo, 0, 1)
    run("commit work")
    assert "Name a branch" in run("pull work", status=2)
    assert in_folder(tmp_path / "work")[0] == 250
    run("pull work -b main")
    assert in_folder(tmp_path / "work") == days(repo)


def test_a_branchs_name_is_not_taken_for_a_folders(repo, run, tmp_path):
    repo.create_branch("fix")
    assert "--rev fix" in run("checkout repo fix", status=2)
    assert not (tmp_path / "fix").exists()
    assert "Checked out fix" in run("checkout repo fix --rev fix")
    assert "Checked out main" in run("checkout repo main")
