"""Works out a plan. It reads labels and changes nothing, and it goes on after a problem so that all are found.

The rules of the request give each array an intent. From there on, every kind of write takes the same way: the intent's
alignments make routes, what the routes overlap decides what is written or compared, and an encoding is chosen.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from txstore._errors import AlreadyExistsError, Message, Option, TxstoreError
from txstore._format.keys import Coords
from txstore._format.rows import Mask
from txstore._ingest.by_label import intents_by_label
from txstore._ingest.by_position import intents_by_position
from txstore._ingest.encodings import choose_encodings
from txstore._ingest.intent import Alignment, Intent, Planning, first_of
from txstore._ingest.neighbours import check_groups
from txstore._ingest.nodes import plan_nodes
from txstore._ingest.plan import Fill, Plan, Refusal, Target
from txstore._ingest.runs import check_runs
from txstore._model.converter import Rounding
from txstore._model.labels import Labels
from txstore._model.part import Part, Variable
from txstore._model.route import Positions, Route


def make_plan(planning: Planning) -> Plan:
    plan, request = planning.plan, planning.request
    for part in planning.parts:
        if part.problem:
            plan.blame(part, part.problem)
    intents: list[Intent] = []
    with plan.collecting():
        intents += (intents_by_label if request.is_by_label else intents_by_position)(planning)
    for intent in intents:
        with plan.collecting():
            target = _Routing(planning, intent).target()
            plan.targets[target.path] = target
    if not plan.problems:
        with plan.collecting():
            check_runs(planning, intents)

    is_any_created = any(target.is_created for target in plan.targets.values())
    plan.updates_groups = bool(is_any_created or plan.labels_added) if request.is_by_label else request.mode != "r+"
    if not request.creates_all:
        check_groups(planning)
    choose_encodings(planning)
    with plan.collecting():
        plan_nodes(planning)
    return plan


class _Routing:
    """Turns one intent into a target, whose encoding is still to be chosen."""

    def __init__(self, planning: Planning, intent: Intent) -> None:
        self._planning, self._intent = planning, intent
        self._like = like = intent.stored or first_of(intent.variables).info
        self._axes: list[Alignment | None] = [intent.alignments.get(name or "") for name in like.dimensions]
        self._labels = [each.labels for each in self._axes if each and each.labels is not None]
        self._shape = tuple(each.length if each else own for each, own in zip(self._axes, like.shape, strict=True))
        self._fills: list[Fill] = []
        self._checks: list[Fill] = []

    def target(self) -> Target:
        intent, like = self._intent, self._like
        self._require_dimensions_once()
        routes = {part: self._route(part, variable) for part, variable in intent.variables.items()}
        is_stored = np.zeros(next(iter(routes.values())).steps_in(self._shape), bool)
        kept = None
        if intent.stored is not None:
            kept = Route.to(self._places([each.stored if each else None for each in self._axes]))
            is_stored[kept.places] = True

        # Where Parts overlap, the last one holds if it may replace, and otherwise the first.
        is_given = np.zeros_like(is_stored)
        for part in reversed(routes) if intent.existing == "replace" else routes:
            places = routes[part].places
            self._add_fills(part, routes[part], is_stored[places], is_given[places])
            is_given[places] = True
        self._require_covered(is_stored | is_given)

        if first_of(intent.variables).is_stored:
            return Target(like, fills=self._fills)
        old = intent.stored or (None if self._planning.request.creates_all else self._planning.stored.member(like.path))
        new = like if self._shape == like.shape else replace(like, shape=self._shape)
        return Target(new, old, kept, kept is None, self._fills, self._checks, intent.is_labels)

    def _places(self, aligned: Sequence[Positions | None]) -> list[Positions]:
        return [range(own) if each is None else each for each, own in zip(aligned, self._like.shape, strict=True)]

    def _route(self, part: Part, variable: Variable) -> Route:
        info = variable.info
        for name, each, count in zip(info.dimensions, self._axes, info.shape, strict=True):
            if each and (part not in each.parts or len(each.parts[part]) != count):
                raise TxstoreError(
                    f"Cannot write {info.path!r} along {name!r}: {part.name} does not have one label for each of its "
                    f"{count:,} steps."
                )
        return Route.to(self._places([each.parts[part] if each else None for each in self._axes]))

    def _add_fills(self, part: Part, route: Route, is_stored: Mask, is_given: Mask) -> None:
        """Decide what becomes of each step of a Part, given which are stored and which an earlier Part has given."""
        intent = self._intent
        existing = "skip" if part.was_taken and self._labels else intent.existing
        wanted = ~is_given & ~is_stored if existing == "skip" else ~is_given
        if existing == "skip" and not intent.is_labels and not wanted.all():
            self._planning.plan.skipped.add(part)

        fill = self._fill(part, route)
        if existing == "error" and (is_stored | is_given).any():
            fill = replace(fill, refusal=self._refusal(part), mends=intent.mends)
            self._checks += (replace(fill, route=box, known=box.each_step(True)) for box, _ in route.boxes(is_given))
        for box, steps in route.boxes(wanted):
            is_compared = existing != "overwrite" and is_stored[steps].any()
            is_as_planned = box is route and not is_compared
            known = is_stored[steps] if is_compared else None
            self._fills.append(fill if is_as_planned else replace(fill, route=box, known=known))

    def _fill(self, part: Part, route: Route) -> Fill:
        intent, variable = self._intent, self._intent.variables[part]
        if variable.has_chunks:
            is_made_for_it = intent.stored is None and not self._labels and intent.chunks != "copied"
            return Fill(variable, route, chunks="added" if is_made_for_it else intent.chunks)
        rounding = intent.rounding
        if rounding is None and intent.stored is None:
            # An encoding that the caller gave is an order. One that came with the data must hold it as it is.
            rounding = Rounding.NONE if variable.order is None else Rounding.WHOLE
        return Fill(variable, route, rounding=rounding)

    def _refusal(self, part: Part) -> Refusal:
        if not self._labels:
            return partial(_differs, self._like.path, self._intent.why_equal)
        own = [each.labels.select(each.parts[part]) for each in self._axes if each and each.labels is not None]
        return partial(_is_stored_already, self._like.path, part.name, own)

    def _require_dimensions_once(self) -> None:
        request, like = self._planning.request, self._like
        growing = request.along or request.append_dim
        if growing in self._intent.alignments and like.dimensions.count(growing) > 1:
            raise TxstoreError(f"Cannot add to {like.path!r} along {growing!r}, which it has twice. Write it whole.")

    def _require_covered(self, is_covered: Mask) -> None:
        if not is_covered.all():
            raise TxstoreError(
                f"Cannot write {self._like.path!r} along {self._planning.request.along!r}: it would have no data for "
                f"the label {_shown(self._labels, tuple(np.argwhere(~is_covered)[0].tolist()))}, as other variables "
                "have. Write all the variables that have that dimension together, for the same labels, or leave out "
                "that variable or that label."
            )


def _shown(labels: Sequence[Labels], position: Coords) -> str:
    return ", ".join(each.show(at) for each, at in zip(labels, position, strict=True))


def _is_stored_already(path: str, part: str, labels: Sequence[Labels], position: Coords) -> TxstoreError:
    return AlreadyExistsError(
        Message(
            f"{path!r} has other data for the label {_shown(labels, position)} than {part} has. Pass ",
            Option("existing", "replace"),
            " to take the new data, or ",
            Option("existing", "skip"),
            " to keep the old.",
        )
    )


def _differs(path: str, why: str, position: Coords) -> TxstoreError:
    return TxstoreError(
        f"{path!r} differs from the stored variable, {why}. Make the data match (with sel or sortby, if the order "
        "differs), leave the variable out with drop_vars, or write this data to a group of its own."
    )
