"""An array that is in the store already, and how incoming values compare with it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray

from txstore._errors import TxstoreError, VirtualAccessError
from txstore._interop.metadata.placement import Placement, check_dimensions, check_same_meaning, dimension_names
from txstore._interop.xarray.documents import Document
from txstore._interop.xarray.references import ReferenceWrite
from txstore._interop.xarray.values import Converter

if TYPE_CHECKING:
    from txstore._api.session import Session


@dataclass(frozen=True)
class Incoming:
    """A variable to be written. Only a virtual one has a `document`."""

    path: str
    variable: xr.Variable
    document: Document | None

    def as_new_array(self) -> ReferenceWrite:
        assert self.document is not None
        placement = Placement((0,) * self.variable.ndim, self.document)
        return ReferenceWrite(self.path, self.variable.data.manifest, placement, new=True)


@dataclass(frozen=True)
class Stored:
    session: Session
    array: zarr.Array[Any]
    document: Document

    @property
    def sizes(self) -> dict[str, int]:
        return {name: size for name, size in zip(dimension_names(self.document), self.array.shape, strict=True) if name}

    def arranged(self, variable: xr.Variable) -> xr.Variable:
        """The variable with its axes in the stored order."""
        if len(self.sizes) == variable.ndim and set(self.sizes) == set(variable.dims):
            variable = variable.transpose(*self.sizes)
        check_dimensions(self.array.path, self.document, {"shape": variable.shape, "dimension_names": variable.dims})
        return variable

    def converter(self, variable: xr.Variable) -> Converter:
        return Converter.of(self.array.path, variable, self.array.dtype, self.document.get("attributes", {}))

    def read(self) -> NDArray[Any]:
        return np.asarray(self.array[...])

    def as_stored(self, incoming: Incoming) -> NDArray[Any]:
        """The incoming values as this array would store them. A virtual variable is read from its sources."""
        if incoming.document is None:
            variable = self.arranged(incoming.variable)
            return self.converter(variable)(variable.values)
        check_dimensions(incoming.path, self.document, incoming.document)
        check_same_meaning(incoming.path, self.document, incoming.document)
        scratch = self.session.fork()
        incoming.as_new_array().apply(scratch)
        return np.asarray(zarr.open_array(scratch.store, path=incoming.path, mode="r", zarr_format=3)[...])

    def holds(self, incoming: Incoming) -> bool:
        """Whether the array has these very values."""
        try:
            new, old = self.as_stored(incoming), self.read()
        except VirtualAccessError as error:
            raise VirtualAccessError(
                f"{incoming.path!r} must equal the stored variable, but they cannot be compared. "
                f"Leave it out with drop_vars, or allow its sources. {error}"
            ) from error
        return np.array_equal(new, old, equal_nan=old.dtype.kind in "fcmM")

    def require_equal(self, incoming: Incoming, why: str) -> None:
        if not self.holds(incoming):
            raise TxstoreError(
                f"{incoming.path!r} differs from the stored variable, {why}. Make the data match (with sel or sortby, "
                "if the order differs), or leave the variable out with drop_vars if the difference does not matter."
            )
