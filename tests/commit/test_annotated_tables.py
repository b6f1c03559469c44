"""An AnnData names no dimensions. The indexes of its frames label its rows and columns all the same."""

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import txstore

anndata = pytest.importorskip("anndata")
pytestmark = pytest.mark.filterwarnings("ignore")  # anndata's and zarr's, about each other


def cells():
    return anndata.AnnData(np.arange(12, dtype="f4").reshape(4, 3))


def adding(member, value=lambda matrix: matrix):
    added = cells()
    getattr(added, member)["new"] = value(added.X.copy())
    return added


def merged(repo, ours, theirs, base=None):
    for branch, data in (("main", cells() if base is None else base), ("main", ours), ("side", theirs)):
        with repo.transaction(branch, message="Save") as store:
            anndata.io.write_zarr(store, data, consolidate_metadata=False)
        if "side" not in repo.list_branches():
            repo.create_branch("side")
    repo.merge_branch("side", into="main")
    return stored(repo)


def stored(repo):
    return anndata.read_zarr(repo.readonly_session().store)


@pytest.mark.parametrize(
    ("selection", "added"),
    [
        (np.s_[::-1], adding("obsm")),
        (np.s_[:2], adding("obsm")),
        (np.s_[::-1], adding("obsp", lambda matrix: sparse.csr_matrix(matrix @ matrix.T))),
        (np.s_[:, ::-1], adding("varm", np.transpose)),
        (np.s_[:, ::-1], adding("layers", sparse.csr_matrix)),
    ],
)
def test_sorting_or_filtering_conflicts_with_what_was_made_for_the_old_order(repo, selection, added):
    with pytest.raises(txstore.ConflictError, match="unsorted coordinate"):
        merged(repo, cells()[selection].copy(), added)


def test_sorting_the_columns_merges_with_an_embedding_of_the_rows(repo):
    result = merged(repo, cells()[:, ::-1].copy(), adding("obsm"))
    np.testing.assert_array_equal(result.obsm["new"], result.X[:, ::-1])


def annotated(data=None, **columns):
    data = cells() if data is None else data.copy()
    for name, values in columns.items():
        data.obs[name] = values
    return data


def test_two_new_columns_merge(repo):
    clusters = pd.Categorical(["b", "a", "b", "c"])
    base = annotated(age=[1, 2, 3, 4], old=0)
    theirs = annotated(age=[1, 2, 3, 5], quality=[0.5, 0.25, 0, 1])
    result = merged(repo, annotated(base, cluster=clusters), theirs, base)
    expected = annotated(age=[1, 2, 3, 5], cluster=clusters, quality=[0.5, 0.25, 0, 1])
    pd.testing.assert_frame_equal(result.obs, expected.obs)


def test_cells_that_one_side_adds_merge_with_a_correction(repo):
    base = annotated(age=[1, 2, 3, 4])
    more = anndata.concat([base, base[:2]], keys=["old", "new"], index_unique="-")
    more.obs_names = [*base.obs_names, "x", "y"]
    result = merged(repo, more, annotated(age=[9, 2, 3, 4]), base)
    assert result.obs.age.to_dict() == {"0": 9, "1": 2, "2": 3, "3": 4, "x": 1, "y": 2}


def test_cells_that_both_sides_add_are_all_kept(repo):
    def named(*names):
        values = np.array([[ord(name)] for name in names], "f4")
        return anndata.AnnData(values, obs=pd.DataFrame({"code": values[:, 0]}, index=[*names]))

    result = merged(repo, named(*"bad"), named(*"bac"), named(*"ba"))
    pd.testing.assert_frame_equal(result.to_df().join(result.obs), named(*"badc").to_df().join(named(*"badc").obs))
    assert "1 step along /obs: 'c'" in repr(repo.diff("main~1", "main"))


def test_the_same_filter_on_both_sides_merges_with_a_new_column(repo):
    kept = cells()[[3, 0]].copy()
    result = merged(repo, annotated(kept, one=[1, 2]), annotated(kept, other=[3, 4]))
    pd.testing.assert_frame_equal(result.obs, annotated(kept, one=[1, 2], other=[3, 4]).obs)


def sparsely(*entries):
    matrix = np.zeros((4, 3), "f4")
    for row, column, value in entries:
        matrix[row, column] = value
    return anndata.AnnData(sparse.csr_matrix(matrix))


@pytest.mark.parametrize(
    ("path", "base", "ours", "theirs"),
    [
        ("X", sparsely((0, 0, 1)), sparsely((0, 0, 2)), sparsely((0, 1, 1))),
        ("obs/kind", *(annotated(kind=pd.Categorical([*names])) for names in ("aabb", "ccdd", "abbb"))),
        ("obs/kind", cells(), annotated(kind=pd.Categorical([*"aabb"])), annotated(kind=[1, 2, 3, 4])),
        ("obs/kind", cells(), annotated(kind=[0.5] * 4), annotated(kind=[1, 2, 3, 4])),
    ],
    ids=["sparse", "categorical", "two kinds of column", "two types"],
)
def test_arrays_that_encode_one_thing_are_chosen_together(repo, path, base, ours, theirs):
    with pytest.raises(txstore.ConflictError, match=f"(?s)on_conflict.*/{path}: .* only be taken whole"):
        merged(repo, ours, theirs, base)
    repo.merge_branch("side", into="main", on_conflict="theirs")
    pd.testing.assert_frame_equal(stored(repo).to_df().join(stored(repo).obs), theirs.to_df().join(theirs.obs))


def test_two_commits_to_parts_of_a_sparse_matrix_conflict(repo):
    with repo.transaction(message="Save") as store:
        anndata.io.write_zarr(store, sparsely((0, 0, 1)), consolidate_metadata=False)
    sessions = repo.writable_session(), repo.writable_session()
    for session, part in zip(sessions, ("data", "indices"), strict=True):
        zarr.open_array(session.store, path=f"X/{part}")[0] = 2
    sessions[0].commit("Data")
    with pytest.raises(txstore.ConflictError, match="taken whole"):
        sessions[1].commit("Indices")


def test_a_diff_names_the_cells_that_changed(repo):
    merged(repo, annotated(age=[1, 2, 3, 4]), cells())
    with repo.transaction(message="Save") as store:
        anndata.io.write_zarr(store, annotated(age=[1, 2, 9, 4])[[3, 2, 0]].copy(), consolidate_metadata=False)
    found = repo.diff("main~1", "main").labels("obs/age", "obs")
    assert (found.added.tolist(), found.removed.tolist(), found.changed.tolist()) == ([], ["1"], ["2"])
