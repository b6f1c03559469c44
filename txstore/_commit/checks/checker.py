"""Runs a set of checks on a tree, and gathers every failure."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from txstore._commit.checks.dimensions import check_dates_stay, check_dimension
from txstore._commit.checks.failures import Failures
from txstore._commit.checks.values import check_values
from txstore._dataset.tree_dataset import Nodes, TreeDataset
from txstore._dataset.versions import Version
from txstore._errors import CheckFailure
from txstore._format.entries import Ref
from txstore._model.array_info import ArrayInfo
from txstore._model.checks import ArrayChecks, Checks
from txstore._runtime import Progress, no_progress
from txstore._tree.connection import Connection


class Checker:
    def __init__(self, connection: Connection, checks: Checks, progress: Progress = no_progress) -> None:
        self._connection, self._checks, self._progress = connection, checks, progress

    def failures(
        self, nodes: Nodes, *, like: Ref | None = None, passed: Sequence[Ref] = (), now_ns: int | None = None
    ) -> list[CheckFailure]:
        """Return all the ways in which a tree fails.

        - `like`: the snapshot whose dimensions and units the arrays must keep.
        - `passed`: snapshots that have passed these very checks. What the tree shares with them is not read.
        - `now_ns`: the time at which to take the ages of labels. With None, `max_age` is not looked at.
        """
        dataset = TreeDataset(self._connection, nodes)
        others = {
            ref: TreeDataset(self._connection, self._connection.tree(ref).nodes) for ref in (like, *passed) if ref
        }
        standard, trusted = others[like] if like else None, [others[ref] for ref in passed]

        found: list[CheckFailure] = []
        for path, of_array in self._checks.arrays.items():
            with Failures(path, found) as failures:
                self._check_array(dataset, of_array, standard, trusted, failures)
        for path, of_dimension in self._checks.dimensions.items():
            with Failures(path, found) as failures:
                check_dimension(dataset, of_dimension, trusted[0] if trusted else None, now_ns, failures)
                if standard:
                    check_dates_stay(standard, dataset, failures)
        return found

    def _check_array(
        self,
        dataset: TreeDataset,
        checks: ArrayChecks,
        standard: TreeDataset | None,
        trusted: Sequence[TreeDataset],
        failures: Failures,
    ) -> None:
        path = failures.path
        if (array := Version.of(dataset, path)) is None:
            failures.add("exists", f"there is no such array{_suggestion(dataset, path)}")
            return
        if standard and (before := Version.of(standard, path)):
            _check_description(before.info, array.info, failures)
            self._check_homes(standard, dataset, failures)
        if checks != ArrayChecks():
            versions = [version for each in trusted if (version := Version.of(each, path))]
            check_values(array, checks, versions, failures, self._progress)

    def _check_homes(self, standard: TreeDataset, dataset: TreeDataset, failures: Failures) -> None:
        """Keep an array on the dimensions that are checked. A coordinate in a nearer group would take it off them."""
        homes = {axis.name: dataset.home_of(axis) for axis in dataset.axes_of(failures.path)}
        for axis in standard.axes_of(failures.path):
            home = standard.home_of(axis)
            if home in self._checks.dimensions and homes.get(axis.name, home) != home:
                failures.add("dimensions", f"it now goes by {homes[axis.name]!r}, and must go by {home!r}")


def _check_description(before: ArrayInfo, after: ArrayInfo, failures: Failures) -> None:
    if before.dimensions != after.dimensions:
        old, new = (", ".join(name or "unnamed" for name in each.dimensions) for each in (before, after))
        failures.add("dimensions", f"its dimensions are ({new}), and must stay ({old})")
    old_units, new_units = before.attributes.get("units"), after.attributes.get("units")
    if repr(old_units) != repr(new_units):
        old, new = ("none" if units is None else repr(units) for units in (old_units, new_units))
        failures.add("units", f"its units are {new}, and must stay {old}")


def _suggestion(dataset: TreeDataset, path: str) -> str:
    """Name an array that may have been meant: one of that name in another group, or one that is spelled much alike."""
    arrays = [each for each in dataset.paths_below("") if dataset.node(each).kind == "array"]
    close = [each for each in arrays if each.endswith(f"/{path}")] or difflib.get_close_matches(path, arrays, n=1)
    return f", though there is {close[0]!r}" if close else ""
