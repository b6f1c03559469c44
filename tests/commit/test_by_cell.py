"""Merges within a chunk or shard, of every type, and of chunks that cannot be read."""

import os

import numpy as np
import pytest
import zarr

import txstore
from tests.support.branches import merged, on_two_branches, refusal


def creating(data, **options):
    return lambda store: zarr.create_array(store, name="a", data=data, **options)


def setting(selection, value):
    return lambda store: zarr.open_array(store, path="a").set_basic_selection(selection, value)


def start(repo, edit):
    with repo.transaction(message="Create") as store:
        edit(store)
    return repo


def values(repo):
    return zarr.open_array(repo.readonly_session().store, path="a")[...]


@pytest.mark.parametrize(
    "options",
    [{}, {"chunks": (3, 3)}, {"chunks": (2, 2), "shards": (6, 6)}, {"zarr_format": 2, "order": "F"}],
    ids=["one chunk", "many", "a shard", "v2"],
)
@pytest.mark.parametrize("how", ["merge", "rebase"])
@pytest.mark.parametrize(("choice", "middle"), [("ours", 1), ("theirs", 2)])
def test_a_choice_decides_only_the_cells_that_collide(repo, options, how, choice, middle):
    start(repo, creating(np.zeros((5, 5), "u1"), **options))
    ours, theirs = setting(np.s_[:3, :3], 1), setting(np.s_[2:, 2:], 2)
    if how == "merge":
        error = refusal(repo, ours, theirs)
        repo.merge_branch("side", into="main", on_conflict=choice)
    else:
        session = repo.writable_session()
        ours(session.store)
        start(repo, theirs)
        with pytest.raises(txstore.ConflictError) as raised:
            session.commit("Paint")
        error = raised.value
        session.commit("Paint", on_conflict=choice)
    assert "/a: 1 cell was changed on both sides, in the chunk (0, 0)" in str(error)
    expected = np.zeros((5, 5))
    expected[:3, :3], expected[2:, 2:], expected[2, 2] = 1, 2, middle
    np.testing.assert_array_equal(values(repo), expected)


@pytest.mark.filterwarnings("ignore:.*does not have a Zarr V3 specification")
@pytest.mark.parametrize(
    "data",
    [
        np.array([np.nan, 1, 2]),
        np.array([True, False, True]),
        np.array([1j, 2, 3]),
        np.array(["a", "bb", "ccc"], np.dtypes.StringDType()),
        np.array(["a", "bb", "ccc"]),
        np.array(["NaT", "2025-01-01", "2025-01-02"], "M8[s]"),
        np.array([(1, np.nan), (2, 0), (3, 0)], "i2,f4"),
        np.array([2**63 + 1, 2**63 + 2, 2**63 + 3], ">u8"),
    ],
    ids=lambda data: str(data.dtype),
)
def test_cells_of_every_type_merge(repo, data):
    start(repo, creating(data[[0, 0, 0, 1]]))
    merged(repo, setting(slice(1, 2), data[1:2]), setting(slice(2, 4), data[[2, 0]]))
    assert repr(values(repo).tolist()) == repr(data[[0, 1, 2, 0]].tolist())


def test_a_scalar_collides_as_one_cell(repo):
    start(repo, creating(np.array(1.0)))
    assert refusal(repo, setting((), 2), setting((), 3)).conflicts[0].cell_count == 1
    repo.merge_branch("side", into="main", on_conflict="theirs")
    assert values(repo) == 3


@pytest.mark.parametrize(("position", "lands"), [(4, True), (5, False)])
def test_a_shrink_conflicts_only_with_the_cells_that_it_cuts_off(repo, position, lands):
    start(repo, creating(np.arange(8), chunks=(4,)))
    on_two_branches(repo, lambda store: zarr.open_array(store, path="a").resize(5), setting(position, -1))
    if lands:
        repo.merge_branch("side", into="main")
        assert values(repo).tolist() == [0, 1, 2, 3, -1]
    else:
        with pytest.raises(txstore.ConflictError, match="past the new edge"):
            repo.merge_branch("side", into="main", on_conflict="theirs")


def test_a_merged_shard_is_checked_like_any_other(repo):
    noise = np.random.default_rng(0).integers(0, 256, (512, 512), "u1")
    start(repo, creating(noise, chunks=(64, 64), shards=(512, 512)))
    merged(repo, setting(np.s_[:9, :9], 1), setting(np.s_[-9:, -9:], 2))
    noise[:9, :9], noise[-9:, -9:] = 1, 2
    np.testing.assert_array_equal(
        zarr.open_array(repo.readonly_session().store, path="a")[-70:, -70:], noise[-70:, -70:]
    )
    assert repo.verify().ok


class Files:
    """An array of four bytes in one chunk, which can refer to files."""

    def __init__(self, folder):
        self.folder = folder / "files"
        self.folder.mkdir()
        self.repo = txstore.Repository.create(folder / "repo", allow_virtual=[self.folder])
        start(self.repo, creating(np.zeros(4, "u1"), compressors=None))
        start(self.repo, self.referring("base", [1, 2, 3, 4]))

    def referring(self, name, cells):
        def refer(store):
            (self.folder / name).write_bytes(bytes(cells))
            store.session.set_virtual_ref("a/c/0", str(self.folder / name), offset=0, length=4)

        return refer

    def unallowed(self):
        return txstore.Repository.open(self.repo.url)

    def source(self):
        [source] = self.repo.readonly_session().references("a").read_all()["path"].to_pylist()
        return os.path.basename(source)


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def test_a_reference_stays_one_if_the_merged_cells_are_all_its_own(files):
    merged(files.repo, setting(0, 9), files.referring("new", [9, 2, 3, 8]))
    assert files.source() == "new"


def test_corrections_to_a_chunk_that_may_not_be_read_ask_for_it_to_be_allowed(files):
    on_two_branches(files.repo, setting(0, 9), setting(3, 8))
    for choice in ("raise", "ours"):
        with pytest.raises(txstore.ConflictError, match="Allow them with allow_virtual"):
            files.unallowed().merge_branch("side", into="main", on_conflict=choice)
    files.repo.merge_branch("side", into="main")
    assert values(files.repo).tolist() == [9, 2, 3, 8]


def test_two_references_that_may_not_be_read_are_chosen_whole(files):
    on_two_branches(files.repo, files.referring("ours", [9, 2, 3, 4]), files.referring("theirs", [1, 2, 3, 8]))
    with pytest.raises(txstore.ConflictError, match=r"(?s)on_conflict.*cannot be compared cell by cell"):
        files.unallowed().merge_branch("side", into="main")
    files.unallowed().merge_branch("side", into="main", on_conflict="theirs")
    assert files.source() == "theirs"


def test_a_chunk_whose_file_has_gone_is_chosen_whole(files):
    on_two_branches(files.repo, setting(0, 9), setting(3, 8))
    (files.folder / "base").unlink()
    with pytest.raises(txstore.ConflictError, match=r"(?s)on_conflict.*base is missing"):
        files.repo.merge_branch("side", into="main")
    files.repo.merge_branch("side", into="main", on_conflict="ours")
    assert values(files.repo).tolist() == [9, 2, 3, 4]
