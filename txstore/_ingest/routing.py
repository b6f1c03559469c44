"""Turns an intent into a target: decides, step by step, what is written, what is compared and what stays a gap."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from txstore._display import counted, listed
from txstore._errors import Message, Option, TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._ingest import refusals
from txstore._ingest.intent import Alignment, Intent, Planning, first_of
from txstore._ingest.plan import Fill, GapRule, Refusal, Target
from txstore._ingest.request import quoted
from txstore._ingest.stored_gaps import allows_gaps, have_chunks, place_in_words
from txstore._ingest.stretches import Stretches
from txstore._model import limits
from txstore._model.converter import Rounding
from txstore._model.gaps import fill_is_missing, may_hide_gaps, missing_fill, steps_share_chunks
from txstore._model.part import Part, Variable
from txstore._model.route import Positions, Route, selection, take

_NOBODY = -1
_GAPS_NAMED = 5


class Routing:
    """The target's encoding is still to be chosen."""

    def __init__(self, planning: Planning, intent: Intent) -> None:
        self._planning, self._intent, stored = planning, intent, intent.stored
        self._like = like = stored or first_of(intent.variables).info
        self._axes: list[Alignment | None] = [intent.alignments.get(name or "") for name in like.dimensions]
        self._labels = {axis: each.labels for axis, each in enumerate(self._axes) if each and each.labels is not None}
        self._named_labels = {str(like.dimensions[axis]): labels for axis, labels in self._labels.items()}
        self._shape = tuple(each.length if each else own for each, own in zip(self._axes, like.shape, strict=True))
        self._kept = Route.to(self._places([each.stored if each else None for each in self._axes])) if stored else None

        can_have_gaps = bool(self._labels) and not like.is_coordinate
        self._is_marked = can_have_gaps and stored is not None and allows_gaps(planning.stored, stored)
        has_fields = any(variable.covered is not None for variable in intent.variables.values())
        expects_gaps = self._is_marked or (can_have_gaps and (planning.request.allow_gaps or has_fields))
        self._gap_axes = (
            tuple(self._labels) if expects_gaps and (stored is None or missing_fill(stored) is not None) else ()
        )
        self._parts: list[Part] = []
        self._fills: list[Fill] = []
        self._checks: list[Fill] = []

    def target(self) -> Target:
        intent, like, kept = self._intent, self._like, self._kept
        self._require_dimensions_once()
        # Where Parts overlap, the last one holds if it may replace, and otherwise the first.
        parts = reversed(list(intent.variables)) if intent.existing == "replace" else intent.variables
        routes = {part: self._route(part) for part in self._without_repeats(parts)}
        self._parts = list(routes)
        stretches = self._stretches(list(routes.values()))
        is_covered = np.zeros(stretches.shape, bool)
        if kept is not None:
            is_covered[stretches.index(kept)] = True
        is_stored = self._without_gaps(is_covered, stretches, list(routes.values()))
        is_kept = is_covered.copy()

        givers = np.full(stretches.shape, _NOBODY, np.int32)
        for number, (part, route) in enumerate(routes.items()):
            places, has_data = stretches.index(route), self._has_data(part, route)
            earlier = givers[places]
            is_guarded = is_kept[places] & self._may_be_blanked(part, route, stretches)
            flags = is_stored[places], earlier, self._has_had_its_turn(part, route, stretches)
            for piece, (guarded, *own) in stretches.pieces(route, is_guarded, *flags):
                if guarded.any():
                    self._add_guarded_fills(part, piece, has_data & guarded, *own)
                self._add_fills(part, self._fill(part, piece), has_data & ~guarded, *own)
            gives = has_data & (is_stored[places] | ~is_guarded)
            givers[places], is_covered[places] = np.where((earlier == _NOBODY) & gives, number, earlier), True
        new_gaps = self._count_gaps(stretches, ~is_covered)

        if intent.variables and first_of(intent.variables).is_stored:
            return Target(like, fills=self._fills)
        old = intent.stored or (None if self._planning.request.creates_all else self._planning.stored.member(like.path))
        new = like if self._shape == like.shape else replace(like, shape=self._shape)
        target = Target(new, old, kept, kept is None, self._fills, self._checks, intent.is_labels)
        return replace(target, new_gaps=new_gaps, allows_gaps=self._is_marked)

    # Routes

    def _without_repeats(self, parts: Iterable[Part]) -> Iterator[Part]:
        """Leave out the Parts that bring the very same coordinates for the same places as an earlier one."""
        seen = set()
        for part in parts:
            variable = self._intent.variables[part]
            if variable.digest is not None and variable.role != "data":
                places = (each.parts.get(part) for each in self._axes if each)
                spelled = tuple(each.tobytes() if isinstance(each, np.ndarray) else each for each in places)
                key = variable.digest, self._was_taken(part), spelled
                if key in seen:
                    continue
                seen.add(key)
            yield part

    def _places(self, aligned: Sequence[Positions | None]) -> list[Positions]:
        return [range(own) if each is None else each for each, own in zip(aligned, self._like.shape, strict=True)]

    def _route(self, part: Part) -> Route:
        info = self._intent.variables[part].info
        for name, each, count in zip(info.dimensions, self._axes, info.shape, strict=True):
            if each and (part not in each.parts or len(each.parts[part]) != count):
                raise TxstoreError(
                    f"Cannot write {info.path!r} along {name!r}: {part.name} does not have one coordinate value "
                    f"for each of its {count:,} steps."
                )
        return Route.to(self._places([each.parts[part] if each else None for each in self._axes]))

    def _stretches(self, routes: list[Route]) -> Stretches:
        kept, grid = self._kept, self._like.grid
        routes = [*routes, *filter(None, [kept])]
        edges = {}
        for axis in self._labels.keys() - routes[0].listed:
            ranges = [put for route in routes if isinstance(put := route.put[axis], range)]
            ends = [0, self._shape[axis], *(end for each in ranges for end in (each.start, each.stop))]
            if kept is not None and self._gap_axes:  # each stored chunk may be there or not
                ends += (ranges[-1].start + grid.starts(axis, np.arange(grid.counts[axis]))).tolist()
            for returned in (each[axis] for each in map(self._returned, self._parts) if axis in each):
                ends += np.setxor1d(returned, returned + 1).tolist()
            edges[axis] = np.unique(ends)
        stretches = Stretches(self._shape, routes[0].listed, edges)
        if (count := math.prod(stretches.shape)) > limits.STEPS:
            raise TxstoreError(
                f"Cannot write {self._like.path!r} along {quoted(self._named_labels)}: it would have {count:,} "
                f"combinations of steps, and the limit is {limits.STEPS:,}. Name only the dimensions on which the "
                "inputs differ."
            )
        return stretches

    # What is there already

    def _without_gaps(self, is_kept: Mask, stretches: Stretches, routes: list[Route]) -> Mask:
        """Return the stored steps, less those of the routes' that have no chunk."""
        is_stored, is_asked = is_kept.copy(), np.zeros_like(is_kept)
        if self._kept is None or not (self._gap_axes and self._like.has_regular_chunks and fill_is_missing(self._like)):
            return is_stored
        for route in routes:
            is_asked[stretches.index(route)] = True
        if (is_asked := is_asked & is_kept).any():
            positions = zip(stretches.axes, stretches.positions(is_asked), strict=True)
            old = np.array([np.searchsorted(self._kept.put[axis], new) for axis, new in positions])
            is_stored[is_asked] = have_chunks(self._planning.stored.open(self._like), stretches.axes, old)
        # A file that has had its turn must not undo a correction that blanked its step.
        for part, route in zip(self._parts, routes, strict=True):
            if self._was_taken(part):
                places = stretches.index(route)
                is_stored[places] |= is_kept[places] & self._has_had_its_turn(part, route, stretches)
        return is_stored

    def _was_taken(self, part: Part) -> bool:
        return part.was_taken or self._like.path in part.taken_arrays

    def _is_in_doubt(self, part: Part) -> bool:
        return bool(part.why_in_doubt and self._labels) and not self._was_taken(part)

    def _has_had_its_turn(self, part: Part, route: Route, stretches: Stretches) -> Mask:
        """Say for each step of a Part whether it was written before, and has not been trimmed since."""
        return self._has_stayed(part, route, stretches) & self._was_taken(part)

    def _may_be_blanked(self, part: Part, route: Route, stretches: Stretches) -> Mask:
        """Say for each step of a Part that is in doubt whether a gap there may be a correction."""
        return self._has_stayed(part, route, stretches) & (bool(self._gap_axes) and self._is_in_doubt(part))

    def _has_stayed(self, part: Part, route: Route, stretches: Stretches) -> Mask:
        if returned := self._returned(part):
            return ~stretches.begin_among(route, returned)
        return np.ones(stretches.shape_of(route), bool)

    def _returned(self, part: Part) -> dict[int, Ints]:
        """Return, by axis, where the labels will be at which a Part may fill gaps though it was taken."""
        own, dimensions = part.returned.get(self._like.path), self._like.dimensions
        if not own or self._kept is None or not (self._was_taken(part) or part.why_in_doubt):
            return {}
        axes = {axis: name for axis in self._labels if (name := str(dimensions[axis])) in own}
        return {axis: np.asarray(self._kept.put[axis])[own[name]] for axis, name in axes.items()}

    def _has_data(self, part: Part, route: Route) -> Mask:
        """Say for which steps of its route a Part has data. One that has all may say so with one flag."""
        covered = self._intent.variables[part].covered
        if covered is None or covered.all() or route.listed != tuple(range(covered.ndim)):
            return np.array(True)
        return take(covered, selection(route.taken[: covered.ndim]))

    # Fills

    def _add_fills(self, part: Part, fill: Fill, has_data: Mask, is_stored: Mask, givers: Ints, had_turn: Mask) -> None:
        """Decide what becomes of each step of a Part, given which are stored and which an earlier Part has given."""
        existing = "skip" if self._was_taken(part) and self._labels else self._intent.existing
        is_given, is_stored, route = (givers != _NOBODY) & has_data, is_stored & has_data, fill.route
        may_fill_hidden_gaps = bool(fill.gaps and fill.gaps.are_hidden) and not had_turn.all()
        # What is stored settles it for a Part that was taken. Elsewhere it must take its turn like any other.
        is_contested = is_given & ~is_stored if self._was_taken(part) else is_given
        if is_contested.any():
            self._contest(part, fill, np.where(is_contested, givers, _NOBODY), may_fill_hidden_gaps)

        wanted = has_data & ~is_given
        if existing == "replace" and self._is_remembered_data(part) and wanted.any():
            self._planning.plan.heard.add(part)
        is_in_doubt = existing == "replace" and self._is_in_doubt(part)
        if (existing == "error" or is_in_doubt) and is_stored.any():
            fill = replace(fill, refusal=self._refusal(part, route, None), mends=self._intent.mends or is_in_doubt)
        elif existing == "skip" and may_fill_hidden_gaps:
            wanted &= ~(is_stored & had_turn)
            fill = replace(
                fill, refusal=partial(refusals.give_way, None if self._was_taken(part) else self._noting(part))
            )
        elif existing == "skip":
            wanted &= ~is_stored
            if is_stored.any() and not self._was_taken(part) and (note := self._noting(part)):
                note()
        for box, steps in route.boxes(wanted):
            is_compared = existing != "overwrite" and is_stored[steps].any()
            is_as_planned = box is route and not is_compared
            known = is_stored[steps] if is_compared else None
            self._fills.append(fill if is_as_planned else replace(fill, route=box, known=known))

    def _add_guarded_fills(
        self, part: Part, route: Route, has_data: Mask, is_stored: Mask, givers: Ints, had_turn: Mask
    ) -> None:
        """Do the same for steps at which it must fill no gap. It may have nothing for a gap, so that is compared."""
        fill, guard = self._fill(part, route), self._guard(part, route)
        assert fill.gaps is not None
        fill = replace(fill, gaps=fill.gaps._replace(guard=guard))
        is_gap = has_data & ~is_stored & (givers == _NOBODY)
        self._add_fills(part, fill, has_data & ~is_gap, is_stored, givers, had_turn)
        at_gaps = replace(fill, refusal=guard, gaps=GapRule(self._gap_axes, True, guard))
        self._fills += (replace(at_gaps, route=box, known=box.each_step(True)) for box, _ in route.boxes(is_gap))

    def _contest(self, part: Part, fill: Fill, givers: Ints, may_fill_hidden_gaps: bool) -> None:
        """Deal with the steps of a Part that others have given before it."""
        existing, note = self._intent.existing, self._noting(part)
        if existing == "error":
            for giver in np.unique(givers[givers != _NOBODY]).tolist():
                refusal = self._refusal(part, fill.route, self._parts[giver])
                self._add_checks(replace(fill, refusal=refusal, mends=self._intent.mends), givers == giver)
        elif existing == "skip" and may_fill_hidden_gaps:
            self._add_checks(replace(fill, refusal=partial(refusals.give_way, note)), givers != _NOBODY)
        elif note is not None:
            note()

    def _noting(self, part: Part) -> Callable[[], None] | None:
        """Return what notes that some of a Part's data gives way to other data. None if nobody will ask."""
        plan = self._planning.plan
        noted = plan.overruled if self._intent.existing == "replace" else plan.skipped
        return partial(noted.add, part) if self._is_remembered_data(part) else None

    def _is_remembered_data(self, part: Part) -> bool:
        return part.is_remembered and not self._intent.is_labels and self._intent.variables[part].role == "data"

    def _may_hide_gaps(self, variable: Variable) -> bool:
        array = self._intent.stored or variable.info
        if array.metadata is None:  # its chunks are still to be chosen
            return not self._named_labels.keys() <= set(self._planning.steps)
        return (may_hide_gaps if self._intent.stored else steps_share_chunks)(array, self._gap_axes)

    def _add_checks(self, fill: Fill, is_given: Mask) -> None:
        # A check fills what it finds to be a gap, and the next one must see that. Placed chunks would come too late.
        fill = replace(fill, chunks="copied") if fill.gaps and fill.gaps.are_hidden else fill
        self._checks += (replace(fill, route=box, known=box.each_step(True)) for box, _ in fill.route.boxes(is_given))

    def _fill(self, part: Part, route: Route) -> Fill:
        intent, variable = self._intent, self._intent.variables[part]
        gaps = GapRule(self._gap_axes, self._may_hide_gaps(variable)) if self._gap_axes else None
        if variable.has_chunks:
            is_made_for_it = intent.stored is None and not self._labels and intent.chunks != "copied"
            return Fill(variable, route, chunks="added" if is_made_for_it else intent.chunks, gaps=gaps)
        rounding = intent.rounding
        if rounding is None and intent.stored is None:
            # An encoding that the caller gave is an order. One that came with the data must hold it as it is.
            rounding = Rounding.NONE if variable.order is None else Rounding.WHOLE
        return Fill(variable, route, rounding=rounding, gaps=gaps)

    # Refusals

    def _refusal(self, part: Part, route: Route, other: Part | None) -> Refusal:
        """`other` is the Part that has given the same steps, if it is not the stored ones that are meant."""
        path = self._like.path
        if not self._labels:
            return partial(refusals.differs, path, self._intent.why_equal)
        own = self._own_labels(part, route)
        if self._intent.why_equal:
            return partial(refusals.is_not_shared, path, own, self._intent.why_equal)
        if other is None and part.why_in_doubt:
            return partial(refusals.may_be_a_correction, path, refusals.Doubt.about(part), own)
        if other is None:
            return partial(refusals.is_stored_already, path, part.name, own)
        return partial(refusals.is_given_twice, path, other, part, own)

    def _guard(self, part: Part, route: Route) -> Refusal:
        """Return what keeps a Part that is in doubt out of a gap. Only a file, which is reported, gives way."""
        if part.is_file and self._intent.existing == "skip":
            return partial(refusals.give_way, self._noting(part))
        own = self._own_labels(part, route)
        return partial(refusals.may_be_blanked, self._like.path, refusals.Doubt.about(part), own)

    def _own_labels(self, part: Part, route: Route) -> refusals.OwnLabels:
        aligned = [(axis, each) for axis, each in enumerate(self._axes) if each and axis in self._labels]
        places = [each.parts[part] if axis in route.listed else route.put[axis] for axis, each in aligned]
        return refusals.OwnLabels(self._named_labels, places)

    def _require_dimensions_once(self) -> None:
        like = self._like
        for name in self._intent.alignments.keys() & {*self._planning.along, self._planning.request.append_dim}:
            if like.dimensions.count(name) > 1:
                raise TxstoreError(f"Cannot add to {like.path!r} along {name!r}, which it has twice. Write it whole.")

    def _count_gaps(self, stretches: Stretches, is_gap: Mask) -> int:
        """Count the steps that get no data, and refuse them unless they are allowed."""
        count = stretches.steps(is_gap) if is_gap.any() else 0
        if not count or self._planning.request.allow_gaps:
            return count
        labels = self._named_labels
        places = [place_in_words(labels, each) for each in stretches.positions(is_gap).T[:_GAPS_NAMED].tolist()]
        places = places if len(labels) == 1 else [f"({each})" for each in places]
        named = listed(places + ["others"] * (count > len(places)))
        raise TxstoreError(
            Message(
                f"Cannot write {self._like.path!r} along {quoted(labels)}: it would have no data at {named}, "
                f"which makes {counted(count, 'gap')}. Bring the data that is lacking, or pass ",
                Option("allow_gaps", True),
                " to have it read as missing until it comes.",
            )
        )
