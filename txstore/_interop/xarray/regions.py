"""Where incoming data goes along each dimension, judged by its coordinates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from txstore._errors import TxstoreError, VirtualAccessError
from txstore._interop.xarray.stored import Incoming, Stored

Region = Literal["auto"] | Mapping[str, slice | Literal["auto"]]


def find_region(labels: Incoming, stored: Stored) -> slice:
    """The stretch of a stored coordinate that has these labels."""
    known = _index(stored.read())
    if not known.is_unique:
        cause = "the stored coordinate repeats labels"
    else:
        positions = known.get_indexer(_index(stored.as_stored(labels)))
        if (positions < 0).any():
            cause = f"{(positions < 0).sum():,} of its labels are not stored (append_dim adds new ones)"
        elif (np.diff(positions) != 1).any():
            cause = "its labels are not neighbours in the stored order"
        else:
            return slice(int(positions[0]), int(positions[-1]) + 1) if len(positions) else slice(0, 0)
    raise TxstoreError(f"Cannot find the region of {labels.path!r}: {cause}. Mend the labels, or give a slice.")


def check_labels_are_new(labels: Incoming, stored: Stored) -> None:
    """Catches a file that is appended twice. A coordinate that repeats labels by nature is left alone."""
    try:
        known, new = _index(stored.read()), _index(stored.as_stored(labels))
    except VirtualAccessError:
        return  # references may be appended by somebody who cannot read them
    if known.is_unique and new.is_unique and (repeated := int(new.isin(known).sum())):
        raise TxstoreError(
            f"Cannot append to {labels.path!r}: {repeated:,} of the {len(new):,} new labels are stored already. "
            "To overwrite them use region='auto'; to have them twice, pass allow_duplicates=True."
        )


def _index(values: NDArray[Any]) -> pd.Index:
    return pd.Index(values.astype(object if values.dtype.kind in "ST" else values.dtype.newbyteorder("=")))
