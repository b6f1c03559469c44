"""An AnnData names no dimensions. The indexes of its frames label its rows and columns all the same."""

import numpy as np
import pytest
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


def merged(repo, ours, theirs):
    for branch, data in (("main", cells()), ("main", ours), ("side", theirs)):
        with repo.transaction(branch, message="Save") as store:
            anndata.io.write_zarr(store, data, consolidate_metadata=False)
        if "side" not in repo.list_branches():
            repo.create_branch("side")
    repo.merge_branch("side", into="main")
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
    with pytest.raises(txstore.ConflictError, match="labels"):
        merged(repo, cells()[selection].copy(), added)


def test_sorting_the_columns_merges_with_an_embedding_of_the_rows(repo):
    result = merged(repo, cells()[:, ::-1].copy(), adding("obsm"))
    np.testing.assert_array_equal(result.obsm["new"], result.X[:, ::-1])
