"""That each command is wired to the library, and shows what it did."""

import json
import shutil

import numpy as np
import pytest
import zarr

import txstore
from tests.support.folders import files, folder_of
from tests.support.keys import GROUP, array, commit, noise, stored


@pytest.fixture
def references(tmp_path):
    (tmp_path / "archive").mkdir()
    (tmp_path / "archive" / "day.bin").write_bytes(bytes(range(1, 7)))
    zarray = {"zarr_format": 2, "shape": [9], "chunks": [3], "dtype": "|u1", "order": "C", "fill_value": 0}
    entries = {".zgroup": {"zarr_format": 2}, "a/.zarray": zarray | {"compressor": None, "filters": None}}
    entries |= {f"a/{number}": ["s3://old/day.bin", 3 * number, 3] for number in range(2)}
    (tmp_path / "refs.json").write_text(json.dumps({"version": 1, "refs": entries}))
    return f"refs.json --rewrite s3://old/ {tmp_path}/archive/"


def exported(path):
    return zarr.open_array(path, path="a", mode="r")[:].tolist()


def test_references_are_imported_listed_and_exported(run, references, tmp_path):
    assert "add --create" in run(f"import weather {references}", 1)
    run("init weather")
    shown = run(f"import weather {references} -m 'First day'")
    assert "2 of 3 chunks" in shown
    assert f"Readers must allow file://{tmp_path}/archive/" in shown
    assert "--overwrite" in run(f"import weather {references}", 1)
    assert "First day" in run("log weather")
    assert "--allow" in run("export weather out.zarr", 1)
    run("export weather out.zarr", env={"TXSTORE_ALLOW_VIRTUAL": "s3://elsewhere/, archive"})
    assert exported("out.zarr") == [1, 2, 3, 4, 5, 6, 0, 0, 0]


@pytest.mark.parametrize("destination", ["out.zarr", "out.zip", "out.json", "out.parq", "out.parquet"])
def test_each_kind_of_export_is_recognised_on_import(run, references, destination):
    run(f"import weather {references} --create")
    run(f"export weather {destination} --allow archive")
    assert run(f"import again {destination} --create --group g --json")["chunks_found"] == 2
    store = txstore.Repository.open("again", allow_virtual=["archive"]).readonly_session().store
    assert zarr.open_array(store, path="g/a", mode="r")[:6].tolist() == [1, 2, 3, 4, 5, 6]


def test_sources_are_listed_relocated_and_materialized(run, references, tmp_path):
    run(f"import weather {references} --create --allow archive")
    shutil.move("archive", "moved")
    assert "day.bin is missing" in run("verify weather --sources --allow .", 1)
    run("sources relocate weather archive moved --allow moved")
    [source] = run("sources list weather --json")
    assert source == {
        "url": f"file://{tmp_path}/moved/day.bin",
        "references": 2,
        "bytes": 6,
        "stamped": True,
        "allowed": False,
    }
    assert "2 chunks" in run("sources materialize weather --allow moved")
    assert "no virtual references" in run("sources list weather")


def test_commit_versions_a_plain_zarr_folder(run, repo):
    plain = zarr.create_array("plain.zarr", name="a", data=np.arange(1, 5), chunks=(1,))
    run("commit repo plain.zarr -m First")
    plain[1] = 9
    assert run("commit repo plain.zarr -m Second --json")["keys_written"] == 1
    assert "nothing was committed" in run("commit repo plain.zarr -m Third")
    assert run("diff repo main~1 main --chunks --json")["chunks"] == {"a": [[1]]}
    assert "changed  /a: 1 chunk changed" in run("show repo")


def test_ls_draws_a_tree(run, repo):
    named = array([4, 6], [2, 3], dimension_names=["time", "x"], attributes={"missing": float("nan")})
    commit(repo, {"zarr.json": GROUP, "g/zarr.json": GROUP, "g/a/zarr.json": named, "g-h/zarr.json": array([])})
    commit(repo, {"g/a/c/0/0": noise(0, 2000), "g/a/c/0/1": b"small"})
    assert run("ls repo").splitlines() == [
        "           type   shape            chunk shape   inline      native  virtual",
        "/",
        "├── g/",
        "│   └── a  uint8  (time: 4, x: 6)  (2, 3)       1 (5 B)  1 (2.0 kB)        -",
        "└── g-h    uint8  ()               ()                 -           -        -",
    ]
    assert [node["chunks"]["native"] for node in run("ls repo main~1 --path g/a --json")] == [0]


@pytest.fixture
def diverged(run, repo):
    commit(repo, {"a/zarr.json": array([4])}, message="Create")
    run("branch create repo side")
    commit(repo, {"a/c/0": b"side"}, "side", "On side")
    commit(repo, {"a/c/1": b"main"}, message="On main")
    return repo


def test_a_merge_shows_in_the_graph(run, diverged):
    assert "1 chunk added" in run("merge repo side -m Join")
    assert "already has" in run("merge repo side")
    commit(diverged, {"a/c/2": b"side"}, "side", "Later")
    lines = run("log repo --graph --all").splitlines()
    drawn = [
        line if "●" not in line else "".join(c for c in line[:6] if c in "●│") + line.split()[-1] for line in lines
    ]
    assert drawn == ["●Later", "│●Join", "│ ├─╮", "│●│main", "├─│─╯", "●│side", "├─╯", "●Create", "●created"]
    assert len(run("log repo -n 1 --json")[0]["parent_ids"]) == 2


def test_a_conflict_names_the_chunk_and_the_flag_that_resolves_it(run, diverged):
    commit(diverged, {"a/c/0": b"main"})
    shown = run("merge repo side", 1)
    assert "--on-conflict" in shown
    assert "/a: both sides wrote 1 chunk" in shown
    assert shown.endswith(": (0,)\n")
    run("merge repo side --on-conflict theirs")
    assert stored(diverged)["a/c/0"] == b"side"


def test_cherry_pick_and_revert(run, diverged):
    run("cherry-pick repo main -b side")
    run("revert repo side~1 -b side")
    assert stored(diverged, "side") == stored(diverged)


def test_the_reflog_shows_how_to_undo_a_reset(run, diverged):
    run("tag create repo v1 side")
    tip = diverged.lookup_branch("main")
    run("branch reset repo main v1 --from v1", 1)
    run("branch reset repo main v1")
    assert tip[:10] in run("reflog repo -n 1")
    run(f"branch reset repo main {run('reflog repo --json')[0]['previous_id']}")
    run("branch delete repo side")
    assert [(each["name"], each["id"]) for each in run("branch list repo --json")] == [("main", tip)]
    assert "On side" in run("tag list repo")
    run("tag delete repo v1")
    assert run("tag list repo") == ""


def test_upkeep_frees_space_only_without_dry_run(run, repo):
    commit(repo, {"a/zarr.json": array([50]), **{f"a/c/{number}": noise(number) for number in range(50)}})
    commit(repo, {f"a/c/{number}": None for number in range(1, 50)})
    assert "29.4 kB" in run("stats repo")
    for line in ("repack repo", "expire repo --older-than 0", "gc repo --grace 0", "clone repo backup"):
        before = files(folder_of(repo).parent)
        assert run(f"{line} --dry-run").startswith("Would")
        assert files(folder_of(repo).parent) == before
        run(line)
    stats = run("stats backup --json")
    assert (stats["snapshots"], stats["repackable_bytes"], stats["arrays"]["a"]["native_bytes"]) == (1, 0, 600)
    assert "parent has expired" in run("show backup")


def test_verify_exits_with_1_and_names_what_is_affected(run, repo):
    tip = commit(repo, {"a/zarr.json": array([1]), "a/c/0": noise(0)})
    assert "no problems" in run("verify repo")
    [pack] = files(folder_of(repo), "chunks")
    (folder_of(repo) / pack).write_bytes(noise(1))
    assert all(part in run("verify repo", 1) for part in (pack, "/a", tip))
    assert run("verify repo --json", 1)["ok"] is False


def test_storage_options_come_from_flags_and_the_environment(run, s3):
    options = dict(s3.options)
    flag = f"-o endpoint={options.pop('endpoint')}"
    environment = {"TXSTORE_STORAGE_OPTIONS": json.dumps(options | {"endpoint": "http://127.0.0.1:1"})}
    run(f"init {s3.url} {flag}", env=environment)
    run(f"tag create {s3.url} v1 {flag}", env=environment)
    assert s3.open().list_tags() == {"v1"}


def test_branch_and_tag_list_when_given_only_a_repository(run, repo):
    repo.create_branch("side")
    repo.create_tag("v1")
    assert run("branch repo") == run("branch list repo") and "side" in run("branch repo")
    assert run("tag repo") == run("tag list repo") and "v1" in run("tag repo")
    assert run("tag repo --json") == run("tag --json repo") == run("tag list repo --json")


@pytest.mark.parametrize("line", ["branch repo fix", "branch craete repo fix", "tag repo v1"])
def test_a_name_after_the_repository_is_told_how_to_create_it(run, repo, line):
    assert f"`txstore {line.split()[0]} create REPO NAME`" in run(line, 2)
    assert (repo.list_branches(), repo.list_tags()) == ({"main"}, set())
