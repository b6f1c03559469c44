"""What a release stored opens whole, and is what spec/ says it is."""

import json
import shutil
from pathlib import Path

import pytest

import txstore
from tests.format import sampler, spec_reader
from tests.support.folders import collect_everything
from tests.support.keys import commit, noise, stored

GOLDEN = Path(__file__).parent / "golden" / "format-1"

each_repository = pytest.mark.parametrize("name", ["history", "snapshot"])


def opened(folder):
    return txstore.Repository.open(folder, allow_virtual={sampler.ARCHIVE: sampler.archive()})


def by_the_spec(folder):
    def fetch(url):
        found = sampler.archive().get(url.removeprefix(sampler.ARCHIVE))
        etag = found.meta["e_tag"].strip('"')
        return bytes(found.bytes()), etag

    return spec_reader.Reader(folder, fetch)


@each_repository
def test_a_golden_repository_reads_as_it_did_when_it_was_written(name):
    repo = opened(GOLDEN / name)
    assert sampler.describe(repo) == json.loads((GOLDEN / f"{name}.json").read_text())
    assert repo.verify(sources=True).ok


@each_repository
def test_a_copy_of_a_golden_repository_takes_commits_merges_and_collection(name, tmp_path):
    repo = opened(shutil.copytree(GOLDEN / name, tmp_path / "copy"))
    before = stored(repo)
    repo.create_branch("later")
    commit(repo, {"native/c/3": noise("main")})
    commit(repo, {"virtual/c/0/1": b"later"}, "later")
    repo.merge_branch("later", into="main")
    collect_everything(repo)
    assert stored(opened(tmp_path / "copy")) == before | {"native/c/3": noise("main"), "virtual/c/0/1": b"later"}
    assert repo.verify(sources=True).ok


@pytest.fixture(scope="module", params=["golden", "written today"])
def samples(request, tmp_path_factory):
    if request.param == "golden":
        return GOLDEN
    sampler.write(folder := tmp_path_factory.mktemp("samples"))
    return folder


@each_repository
def test_a_reader_written_from_the_spec_finds_the_same_snapshots(samples, name):
    reader, expected = by_the_spec(samples / name), sampler.describe(opened(samples / name))
    refs = reader.state["branches"] | reader.state["tags"]
    assert {ref: snapshot_id for ref, (snapshot_id, *_) in refs.items()} == expected["refs"]
    live = {each: found["contents"] for each, found in expected["snapshots"].items() if found["contents"]}
    assert {each: sampler.digest(reader.contents(each)) for each in reader.live_snapshots()} == live


def test_the_hint_checkpoints_and_segments_are_the_copies_that_the_spec_describes(samples):
    def record(name, kind):
        return spec_reader.unwrap((samples / "history" / name).read_bytes(), kind)[0]

    reader = by_the_spec(samples / "history")
    assert reader.marker["id"] == reader.entries[0][1].hex()
    assert record("latest", spec_reader.HINT) == [len(reader.entries) - 1, reader.states[-1]]
    assert record("checkpoints/state/0/000000000031", spec_reader.CHECKPOINT) == reader.states[31]
    segment = record("checkpoints/history-32/0/000000000000", spec_reader.SEGMENT)
    assert segment == [reader.marker["id"], reader.entries[:32]]


def test_a_write_set_is_what_the_spec_describes(samples):
    reader = by_the_spec(samples / "history")
    [[*write, chunks]], keys = reader.page(
        reader.snapshot(reader.state["branches"]["main"][0])[2], spec_reader.WRITE_SET
    )
    assert (write, keys) == (["inline", "edit", None, ["title"], True, [4999]], [])
    assert list(reader.rows(chunks)) == [((7,), None)]


def test_the_samples_use_every_action_and_every_kind_of_page(samples, monkeypatch):
    kinds, unwrap = set(), spec_reader.unwrap
    monkeypatch.setattr(spec_reader, "unwrap", lambda data, kind: kinds.add(kind) or unwrap(data, kind))
    reader = by_the_spec(samples / "history")
    reader.contents(reader.state["branches"]["main"][0])
    assert kinds == {spec_reader.ENTRY, spec_reader.SNAPSHOT, *range(spec_reader.NODES, spec_reader.DIRECTORY + 1)}
    assert {entry[4][0] for entry in reader.entries} == {
        *("commit", "set-branch", "create-tag", "delete-tag", "collect", "take-lease", "release-lease", "relocate")
    }
