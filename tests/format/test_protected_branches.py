"""Protection is stored as spec/ says, and lasts beside clients that do not know of it."""

import json
import shutil
from pathlib import Path

import pytest

import txstore
from tests.format import protected_sampler, sampler, spec_reader
from tests.support.keys import commit
from txstore._format import envelope

GOLDEN = Path(__file__).parent / "golden" / "protected-branches"
COPIES = {"latest": spec_reader.HINT, "checkpoints/state/0/000000000031": spec_reader.CHECKPOINT}


@pytest.fixture(params=["golden", "written today"])
def folder(request, tmp_path):
    if request.param == "golden":
        return shutil.copytree(GOLDEN / "history", tmp_path / "history")
    protected_sampler.write(tmp_path)
    return tmp_path / "history"


def record(folder, name):
    return spec_reader.unwrap((folder / name).read_bytes(), COPIES[name])[0]


def assert_still_protected(folder):
    repo = txstore.Repository.open(folder)
    assert repo.list_protected() == protected_sampler.PROTECTIONS
    with pytest.raises(txstore.CheckError, match="rain at day 2: 1 value outside the range -inf to 200: 201"):
        commit(repo, {"rain/c/1/0": bytes([1, 201])})
    with pytest.raises(txstore.CheckError, match="Cannot delete 'public'"):
        repo.delete_branch("public")
    commit(repo, {"rain/c/1/0": bytes([1, 200])})


def test_the_golden_repository_reads_as_it_did_when_it_was_written():
    repo = txstore.Repository.open(GOLDEN / "history")
    assert sampler.describe(repo) == json.loads((GOLDEN / "history.json").read_text())
    assert repo.verify().ok and repo.check().ok


def test_a_reader_written_from_the_spec_finds_the_same_protections(folder):
    reader = spec_reader.Reader(folder, None)
    assert reader.protections() == protected_sampler.PROTECTIONS
    assert (reader.state["reader_features"], reader.state["writer_features"]) == ([], ["protected-branches"])
    assert [record(folder, name) for name in COPIES] == [[32, reader.states[32]], reader.states[31]]
    assert_still_protected(folder)


def test_copies_of_the_state_that_have_lost_their_protections_are_not_trusted(folder):
    (position, hinted), checkpoint = (record(folder, name) for name in COPIES)
    for name, without in zip(COPIES, ([position, hinted[:-1]], checkpoint[:-1]), strict=True):
        (folder / name).write_bytes(envelope.encode(envelope.Kind(COPIES[name]), without))
    assert_still_protected(folder)
