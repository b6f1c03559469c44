"""`coverage`: which steps of a store's variables have chunks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from txstore._api.door import SessionDataset, session_of
from txstore._api.store import Store
from txstore._dataset.coverage import Coverage, variables_in
from txstore._errors import NotFoundError, TxstoreError


def coverage(store: Store, dims: str | Sequence[str], *, group: str = "") -> dict[str, NDArray[np.float64]]:
    """Return, by path, the share of a variable's chunks that exist at each step along some dimensions.

    Each result has an axis for each of `dims`, in that order. The variables are those in and below `group` that have
    all of `dims`, without coordinates. Only the index is read, so steps that share a chunk or a shard count alike.

    Raises NotFoundError if no variable has those dimensions.

        shares = txstore.coverage(repo.readonly_session().store, ["reference_time", "step"])["t2m"]
    """
    names = [dims] if isinstance(dims, str) else list(dims)
    if not names:
        raise TxstoreError("Name at least one dimension, along which to tell the coverage.")
    dataset = SessionDataset(session_of(store))
    variables = [info for info in variables_in(dataset, group, names) if set(names) <= set(info.axis_names)]
    if not variables:
        raise NotFoundError(f"No variable has all of the dimensions {', '.join(names)}. Name fewer.")
    return {
        info.path: Coverage(dataset.open(info), [*map(info.axis_names.index, names)]).by_step() for info in variables
    }
