"""Decides what writing one dataset to one group takes, and refuses what would spoil data. It writes nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import xarray as xr
import zarr
from xarray.conventions import encode_dataset_coordinates

from txstore._errors import NotFoundError, TxstoreError
from txstore._format.keys import DOCUMENT_NAMES, ancestors, join
from txstore._format.metadata import declared_dimensions
from txstore._interop.metadata.placement import plan_append, plan_region
from txstore._interop.xarray.blocks import ValueWrite
from txstore._interop.xarray.documents import describe_stored, describe_virtual, json_attributes, with_inherited_units
from txstore._interop.xarray.manifests import is_manifest_array
from txstore._interop.xarray.references import ReferenceWrite
from txstore._interop.xarray.regions import Region, check_labels_are_new, find_region
from txstore._interop.xarray.stored import Incoming, Stored

if TYPE_CHECKING:
    from txstore._api.session import Session


@dataclass(frozen=True)
class Request:
    """The arguments of `to_store` that hold for every group."""

    mode: str
    append_dim: str | None
    region: Region | None
    allow_duplicates: bool
    zarr_format: int
    paths: frozenset[str]
    """Of all the variables that are written."""

    @property
    def replaces_arrays(self) -> bool:
        return self.mode == "a" and self.append_dim is None and self.region is None


@dataclass
class GroupPlan:
    path: str
    attributes: dict[str, Any] = field(default_factory=dict)
    region: dict[str, slice] = field(default_factory=dict)
    new_variables: dict[str, xr.Variable] = field(default_factory=dict)
    given_encodings: frozenset[str] = frozenset()
    values: list[ValueWrite] = field(default_factory=list)
    references: list[ReferenceWrite] = field(default_factory=list)


class Planner:
    """`group` is what the store has at `path`, or None if there is nothing there to keep."""

    def __init__(self, session: Session, path: str, group: zarr.Group | None, request: Request) -> None:
        self._session, self._request = session, request
        self._plan = GroupPlan(path)
        self._where = f"the group {path or '/'!r}"
        self._stored_attributes = {} if group is None else group.attrs.asdict()
        members = {} if group is None else dict(group.members())
        arrays = {name: member for name, member in members.items() if isinstance(member, zarr.Array)}
        self._subgroups = members.keys() - arrays.keys()
        attributes = {name: array.attrs.asdict() for name, array in arrays.items()}
        self._stored = {
            name: Stored(session, array, with_inherited_units(describe_stored(array), name, attributes))
            for name, array in arrays.items()
        }
        self._stored_sizes = {name: size for stored in self._stored.values() for name, size in stored.sizes.items()}
        self._sizes_after = {name: stored.sizes for name, stored in self._stored.items()}

    def plan(self, dataset: xr.Dataset, encoding: Mapping[str, Any], outer_region: Mapping[str, slice]) -> GroupPlan:
        """`outer_region` is the region of the parent group, whose coordinates this one inherits."""
        incoming = self._gather(dataset, encoding)
        append_dim = self._request.append_dim
        if append_dim in dataset.dims and append_dim not in self._stored_sizes:
            raise NotFoundError(
                f"Cannot append along {append_dim!r}: nothing in {self._where} has that dimension. "
                "Write the first part without append_dim."
            )
        if append_dim in dataset.dims and (heirs := self._heirs(str(append_dim))):
            raise TxstoreError(
                f"Cannot append along {append_dim!r}: {heirs[0]!r} takes that coordinate from {self._where}, and "
                "would be left shorter. Append the whole DataTree."
            )
        self._plan.region = {**outer_region, **self._resolve_region(dataset, incoming, outer_region)}
        for name, variable in incoming.items():
            if name not in self._stored:
                self._check_inherited_labels(name, variable)
                self._plan_new(name, variable)
            elif append_dim is None and self._request.region is None:
                self._plan_overwrite(name, variable, incoming)
            else:
                self._plan_part(name, variable)
        self._check_sizes_agree({str(dimension) for dimension in dataset.dims})
        return self._plan

    def _gather(self, dataset: xr.Dataset, encoding: Mapping[str, Any]) -> dict[str, Incoming]:
        """The variables with their encodings applied. Also decides the group's attributes."""
        dataset = dataset.copy()
        coordinates = set(str(dataset.attrs.pop("coordinates", "")).split())
        variables, attributes = encode_dataset_coordinates(dataset)
        coordinates |= {*attributes.pop("coordinates", "").split()}
        coordinates |= {*str(self._stored_attributes.get("coordinates", "")).split()}
        if self._stored:  # the stored variables' own attributes cannot name a coordinate that comes later
            coordinates |= {str(name) for name in dataset.coords if name not in {*dataset.dims, *self._stored}}
        if coordinates:
            attributes["coordinates"] = " ".join(sorted(coordinates))
        self._plan.attributes = json_attributes(self._plan.path, attributes)
        self._plan.given_encodings = frozenset(encoding)
        if unknown := sorted(encoding.keys() - variables.keys()):
            raise TxstoreError(f"The encoding names {unknown}, but the data for {self._where} has no such variables.")

        # Bounds keep the units that their times were read with, whatever encoding the times are given now.
        described = {name: variable.encoding | variable.attrs for name, variable in variables.items()}
        return {
            name: self._incoming(name, variable, encoding.get(name), described) for name, variable in variables.items()
        }

    def _incoming(
        self, name: Any, variable: xr.Variable, encoding: Mapping[str, Any] | None, described: Mapping[str, Any]
    ) -> Incoming:
        if not isinstance(name, str) or name in {"", ".", "..", *DOCUMENT_NAMES} or {"/", "\\"} & set(name):
            raise TxstoreError(f"{name!r} cannot be the name of a Zarr array. Rename the variable.")
        path = join(self._plan.path, name)
        if not isinstance(variable, xr.IndexVariable):
            variable = variable.copy(deep=False, data=variable.data)  # reads a lazy variable, once
        is_virtual = is_manifest_array(variable.data)
        if encoding is not None:
            if is_virtual or (name in self._stored and not self._request.replaces_arrays):
                why = "its chunks stay as its files have them" if is_virtual else "the stored array has one already"
                raise TxstoreError(f"Cannot apply an encoding to {path!r}: {why}. Leave it out of `encoding`.")
            variable.encoding = dict(encoding)
        if not is_virtual:
            return Incoming(path, variable, None)
        if self._request.zarr_format != 3:
            raise TxstoreError(f"Cannot write the virtual variable {path!r} among Zarr v2 data. Load it first.")
        return Incoming(path, variable, with_inherited_units(describe_virtual(path, variable), name, described))

    def _resolve_region(
        self, dataset: xr.Dataset, incoming: Mapping[str, Incoming], outer: Mapping[str, slice]
    ) -> dict[str, slice]:
        asked = self._request.region or {}
        region = {}
        for dimension, size in ((str(dimension), size) for dimension, size in dataset.sizes.items()):
            wanted = "auto" if asked == "auto" else asked.get(dimension)
            if wanted is None or dimension == self._request.append_dim:
                continue
            if dimension not in self._stored_sizes:
                raise NotFoundError(
                    f"Cannot write a region of {dimension!r}: nothing in {self._where} has that dimension. "
                    "Write the whole array first."
                )
            if isinstance(wanted, slice):
                region[dimension] = wanted
            elif dimension in self._stored and dimension in incoming and _is_index(dimension, incoming[dimension]):
                region[dimension] = find_region(incoming[dimension], self._stored[dimension])
            elif dimension in outer or size == self._stored_sizes[dimension]:
                region[dimension] = outer.get(dimension, slice(None))
            else:
                raise TxstoreError(
                    f"Cannot find the region of {dimension!r} in {self._where} without a coordinate on both sides. "
                    "Give a slice for it."
                )
        return region

    def _plan_new(self, name: str, incoming: Incoming) -> None:
        if self._request.mode == "r+":
            raise NotFoundError(f"{incoming.path!r} is not stored. Pass mode='a' to add it, or leave it out.")
        if name in self._subgroups:
            raise TxstoreError(f"Cannot write the variable {incoming.path!r}: a group has that name. Rename it.")
        self._sizes_after[name] = {str(dimension): size for dimension, size in incoming.variable.sizes.items()}
        if incoming.document is None:
            self._plan.new_variables[name] = incoming.variable
        else:
            self._plan.references.append(incoming.as_new_array())

    def _plan_overwrite(self, name: str, incoming: Incoming, everything: Mapping[str, Incoming]) -> None:
        stored = self._stored[name]
        if _is_index(name, incoming):
            kept = [other for other in self._stored if other not in everything and name in self._stored[other].sizes]
            kept += self._heirs(name)
            comes_with_data = any(name in other.variable.dims for other in everything.values() if other is not incoming)
            if kept and comes_with_data:
                stored.require_equal(incoming, f"and replacing it would mislabel {kept[0]!r}")
                if name not in self._plan.given_encodings:
                    return
        if name in self._plan.given_encodings or (incoming.document is not None and self._request.mode != "r+"):
            self._plan_new(name, incoming)
        else:
            self._place(name, incoming)

    def _plan_part(self, name: str, incoming: Incoming) -> None:
        """An existing variable, in an append or a region write."""
        stored, request = self._stored[name], self._request
        # The stored dimensions count too, so that a renamed one is reported as that.
        dimensions = {*incoming.variable.dims, *stored.sizes}
        if request.append_dim in dimensions:
            self._place(name, incoming)
            if _is_index(name, incoming) and not request.allow_duplicates:
                check_labels_are_new(incoming, stored)
        elif dimensions & self._plan.region.keys():
            if not _is_index(name, incoming):  # as in xarray, a region keeps its labels
                self._place(name, incoming)
        elif request.mode != "a-" or _is_index(name, incoming):
            stored.require_equal(incoming, "which this write does not cover and must not change")

    def _place(self, name: str, incoming: Incoming) -> None:
        stored, region, append_dim = self._stored[name], self._plan.region, self._request.append_dim
        sizes = stored.sizes
        if append_dim in sizes and append_dim in incoming.variable.dims:
            end = sizes[append_dim] + incoming.variable.sizes[append_dim]
            region = {**region, append_dim: slice(sizes[append_dim], end)}
            sizes[append_dim] = end
        self._sizes_after[name] = sizes
        if incoming.document is None:
            self._plan.values.append(ValueWrite.into(stored, incoming.variable, region, sizes))
            return
        if append_dim is not None and not self._plan.region:
            placement = plan_append(incoming.path, stored.document, incoming.document, append_dim)
        else:
            shape = list(sizes.values()) if append_dim in sizes else stored.document["shape"]
            placement = plan_region(incoming.path, stored.document | {"shape": shape}, incoming.document, region)
        self._plan.references.append(ReferenceWrite(incoming.path, incoming.variable.data.manifest, placement, False))

    def _heirs(self, dimension: str) -> list[str]:
        """The arrays in groups below that have this group's coordinate, and are not being written."""
        if not (self._subgroups and dimension in self._stored):
            return []
        top, size = self._plan.path, self._stored_sizes.get(dimension, -1)
        arrays = {node.path: node for node in self._session.nodes(top) if node.kind == "array"}

        def is_heir(path: str) -> bool:
            node, owners = arrays[path], [group for group in ancestors(path) if join(group, dimension) in arrays]
            names = declared_dimensions(node.metadata, node.attributes)
            is_below = next(ancestors(path)) != top and owners[0] == top
            return is_below and (dimension, size) in zip(names, node.shape or (), strict=False)

        return [path for path in arrays if path not in self._request.paths and is_heir(path)]

    def _check_inherited_labels(self, name: str, incoming: Incoming) -> None:
        """A coordinate that is new to the group would relabel the stored arrays, if they inherit one from above."""
        relabelled = (each for each in self._stored.values() if name in each.sizes)
        whole = self._request.append_dim is None and self._request.region is None
        if not _is_index(name, incoming) or all(
            whole and each.array.path in self._request.paths for each in relabelled
        ):
            return
        for group in ancestors(self._plan.path):
            with contextlib.suppress(FileNotFoundError, zarr.errors.NodeTypeValidationError):
                array = zarr.open_array(self._session.store, path=join(group, name), mode="r")
                inherited = Stored(self._session, array, describe_stored(array))
                if inherited.sizes == {name: self._stored_sizes[name]}:
                    inherited.require_equal(incoming, f"which {self._where} inherits from {group or '/'!r}")
                return

    def _check_sizes_agree(self, dimensions: set[str]) -> None:
        """xarray cannot open a group in which a dimension has two lengths."""
        first: dict[str, tuple[str, int]] = {}
        for name, sizes in self._sizes_after.items():
            for dimension in sizes.keys() & dimensions:
                other, size = first.setdefault(dimension, (name, sizes[dimension]))
                if size != sizes[dimension]:
                    raise TxstoreError(
                        f"In {self._where}, {dimension!r} would have length {size} in {other!r} but "
                        f"{sizes[dimension]} in {name!r}. Write all the variables that have it together, "
                        "or keep them in separate groups."
                    )


def _is_index(name: str, incoming: Incoming) -> bool:
    return incoming.variable.dims == (name,)
