"""What a commit does when its write set collides with those of newer commits.

A commit is stricter than a merge: any chunk that both wrote is a conflict, since the session may have read it. So the
two are merged by label and by cell only if `on_conflict` has chosen a side, or if they merely changed different parts
of an attribute, or if they met in a dataset that allows gaps, which is made to be filled by many jobs at once.
Otherwise the merge is tried without writing, to describe the conflicts and to check the advice.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from txstore._commit.merging.metadata import merge_attributes
from txstore._commit.merging.sides import Role, Sides, other_than
from txstore._commit.merging.three_way import ThreeWay
from txstore._commit.resolution import RESOLVED_BY_CHOICE, OnConflict, refusal
from txstore._dataset.dataset import Labelling
from txstore._display import counted
from txstore._draft.draft import Draft
from txstore._errors import Conflict, ConflictError
from txstore._format import documents
from txstore._format.keys import ALLOWS_GAPS, is_bookkeeping
from txstore._model.attributes import AttributeMerge
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree


def merge_onto(
    connection: Connection,
    draft: Draft,
    tip: StoredTree,
    conflicts: Sequence[Conflict],
    on_conflict: OnConflict,
    branch: str,
) -> Draft:
    """Return a draft on the tip with the changes of one whose write set has these conflicts, or raise ConflictError."""

    def refuse(found: Sequence[Conflict], choices: Sequence[Role] = ()) -> ConflictError:
        failure = f"Cannot commit: these changes conflict with newer commits on {branch!r}"
        way_out = "Make them again in a new session, or let run_transaction do that."
        return refusal(failure, found, choices, way_out, ours="what you are committing")

    if any(conflict.kind in ("node", "meaning", "read") for conflict in conflicts):
        raise refuse([each for each in conflicts if on_conflict == "raise" or each.kind not in RESOLVED_BY_CHOICE])
    # The merge is made on the tip, so its "ours" is what a commit calls "theirs".
    sides = Sides.of(connection, draft.base, tip, draft)
    if appends := [conflict for conflict in conflicts if _are_two_appends(sides, conflict)]:
        raise refuse(conflicts if on_conflict == "raise" else appends)

    conflicts = [each for each in conflicts if not _are_different_parts(sides, each)]
    if on_conflict == "raise" and (conflicts := _without_those_among_gaps(sides, conflicts)):
        verdict = ThreeWay(sides).merge(None, None, is_refused=True)
        raise refuse(_described(sides, conflicts, verdict.conflicts), sorted(map(other_than, verdict.choices)))
    merged = Draft(tip, draft.writer)
    verdict = ThreeWay(sides).merge(None if on_conflict == "raise" else other_than(on_conflict), merged)
    if verdict.is_refused:
        raise refuse(verdict.conflicts, sorted(map(other_than, verdict.choices)))
    return merged


def _are_two_appends(sides: Sides, conflict: Conflict) -> bool:
    """Say whether both resized an axis that has no labels. Even if they look equal, they may be different steps."""
    shapes = [each.node(conflict.path).shape or () for each in (sides.base, sides.ours.dataset, sides.theirs.dataset)]
    return conflict.kind == "shape" and any(
        base not in (ours, theirs) and sides.theirs.dataset.labelling_along(conflict.path, axis) is None
        for axis, (base, ours, theirs) in enumerate(zip(*shapes, strict=False))
    )


def _are_different_parts(sides: Sides, conflict: Conflict) -> bool:
    """Say whether a conflict is over attributes in which each side has changed only keys that the other has not."""
    base = sides.base.nodes.get(conflict.path)
    ours, theirs = sides.ours.node(conflict.path), sides.theirs.node(conflict.path)
    if conflict.kind != "attributes" or not (base and ours and theirs):
        return False
    still_changed = {fact.name for fact in documents.changed_facts(base.documents, ours.documents)}
    merge = AttributeMerge(conflict.path, equal_changes_agree=False)
    return still_changed >= set(conflict.attributes) and not merge_attributes(merge, base, ours, theirs).conflicts


def _without_those_among_gaps(sides: Sides, conflicts: list[Conflict]) -> list[Conflict]:
    """Leave the conflicts over arrays that allow gaps to the merge, except where both sides corrected one value."""
    others = [each for each in conflicts if not _is_among_gaps(sides, each)]
    if len(others) == len(conflicts):
        return others
    from txstore._commit.merging.corrections import corrected_by_both

    return [*others, *corrected_by_both(sides)]


def _is_among_gaps(sides: Sides, conflict: Conflict) -> bool:
    """Say whether a conflict is over an array that allows gaps, over its labels, or over what is noted about those."""
    dataset, path = sides.theirs.dataset, conflict.path
    if conflict.kind == "key":
        return is_bookkeeping(path) and (path.endswith(ALLOWS_GAPS) or _labels_gaps(sides, path.rsplit("/", 2)[0]))
    if conflict.kind == "shape" and dataset.node(path).kind == "group":
        return any(map(sides.allow_gaps_in, dataset.paths_below(path)))
    return conflict.kind in ("chunks", "shape", "labels") and (sides.allow_gaps_in(path) or _labels_gaps(sides, path))


def _labels_gaps(sides: Sides, path: str) -> bool:
    dataset = sides.theirs.dataset
    labelled = dataset.labelled_by(Labelling("coordinate", path)) if dataset.is_coordinate(path) else ()
    return any(map(sides.allow_gaps_in, labelled))


def _described(sides: Sides, strict: Sequence[Conflict], by_cell: Sequence[Conflict]) -> list[Conflict]:
    """Return a commit's conflicts with the labels and cells that a merge has found, and any others that it has."""
    merged = {(conflict.path, conflict.kind): conflict for conflict in by_cell}
    described = []
    for conflict in strict:
        found = merged.get((conflict.path, conflict.kind))
        if conflict.kind == "chunks" and found and found.cell_count:
            described.append(replace(found, chunks=conflict.chunks, chunk_count=conflict.chunk_count))
        elif conflict.kind == "chunks":
            described.append(_by_label(sides, conflict))
        else:
            described.append(found if found and conflict.kind == "attributes" else conflict)
    known = {(conflict.path, conflict.kind) for conflict in strict}
    return described + [conflict for conflict in by_cell if (conflict.path, conflict.kind) not in known]


def _by_label(sides: Sides, conflict: Conflict) -> Conflict:
    """Say by the session's labels where the chunks are that both sides wrote."""
    from txstore._commit.merging.places import located_by_chunks
    from txstore._dataset.versions import Version

    version = Version.of(sides.theirs.dataset, conflict.path)
    in_words = replace(conflict, reason=f"both sides wrote {counted(conflict.chunk_count, 'chunk')}")
    found = located_by_chunks(in_words, version) if version else conflict
    return found if found.place else conflict
