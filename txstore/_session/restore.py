"""Making a node as it was in another snapshot. Its chunks are shared with that snapshot, which the commit borrows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from txstore._commit.descriptions import other_coordinate, other_descriptor
from txstore._commit.labels import relabelling
from txstore._dataset.tree_dataset import TreeDataset
from txstore._draft.draft import Draft
from txstore._errors import ConflictError, NotFoundError, TxstoreError
from txstore._format import keys
from txstore._format.entries import Ref
from txstore._format.records import Node
from txstore._session.reader import Reader
from txstore._session.writer import Writer
from txstore._tree.connection import Connection
from txstore._tree.tree import Tree

Replaced = list[tuple[str, Node | None, Node | None]]


def restore(reader: Reader, writer: Writer, path: str, ref: Ref) -> None:
    if writer.branch is None:
        raise TxstoreError("A fork cannot restore. Do that in the session, before forking.")
    connection = writer.connection

    def edit(draft: Draft) -> None:
        then, before = connection.tree(ref), draft.nodes.copy()
        replaced = _restore(connection, draft, then, path, ref)
        fit = _Fit(connection, path, *(TreeDataset(connection, nodes) for nodes in (then.nodes, before, draft.nodes)))
        for restored, _, _ in replaced:
            fit.require(restored)
        writer.generations.note_undoing(replaced)
        reader.depend_on(path)

    with reader.explaining(), connection.explaining(ref):
        writer.edit_behind_handles(edit)


def _restore(connection: Connection, draft: Draft, then: Tree, top: str, ref: Ref) -> Replaced:
    wanted = dict(then.subtree(top))
    if top and not wanted:
        raise NotFoundError(f"Cannot restore /{top}: snapshot {ref.id} has no array or group there.")
    for path in keys.ancestors(top):
        above, earlier = draft.nodes.get(path), then.nodes.get(path)
        if (above and above.index) or (earlier and earlier.index):
            raise TxstoreError(f"Cannot restore /{top}: /{path} is or was an array. Restore that instead.")
        if above is None and earlier is not None:
            wanted[path] = earlier

    present = dict(draft.subtree(top))
    pairs = ((path, present.get(path), wanted.get(path)) for path in sorted(present | wanted))
    replaced = [(path, old, new) for path, old, new in pairs if not connection.comparer.same_state(old, new)]
    for path, _, node in replaced:
        draft.replace_node(path, node)
    now, earlier_values = (dict(tree.values.items(keys.folder_prefix(top))) for tree in (draft, then))
    for key in sorted(now | earlier_values):
        if not connection.comparer.same_value(now.get(key), earlier_values.get(key)):
            draft.set_value(key, earlier_values.get(key))
    draft.borrowed |= {ref}
    return replaced


@dataclass
class _Fit:
    """Whether the nodes at and below `top`, put back as they were `then`, fit those around them."""

    connection: Connection
    top: str
    then: TreeDataset
    before: TreeDataset
    after: TreeDataset

    def require(self, path: str) -> None:
        rules = [
            self._other_labels,
            self._other_descriptions,
            self._mislabelled_by,
            self._other_lengths,
            self._other_order,
        ]
        for misfit, group in itertools.chain.from_iterable(rule(path) for rule in rules):
            raise ConflictError(
                f"Cannot restore /{self.top} alone: {misfit}. Restore the group /{group}, or read the old values and "
                "write them with to_store(..., along=...)."
            )

    def _other_labels(self, path: str) -> Iterator[tuple[str, str]]:
        for labelling in self.after.labellings_of(path):
            if change := relabelling(labelling, self.then, self.after):
                yield f"since /{path} was written, changes to /{labelling.path} have {change}", labelling.group

    def _other_descriptions(self, path: str) -> Iterator[tuple[str, str]]:
        if self.after.node(path).kind != "array":
            return
        if change := other_coordinate(path, self.then, self.after, self.after, may_lose=False):
            yield f"since /{path} was written, a change {change}", ""
        if descriptor := other_descriptor(path, self.then, self.before, self.after):
            yield f"/{descriptor} has changed since /{path} was written", descriptor.rpartition("/")[0]

    def _mislabelled_by(self, path: str) -> Iterator[tuple[str, str]]:
        """Yield a misfit for each array outside the restore that this restored coordinate would mislabel.

        An array that has not changed since still fits the old labels, as when a mistake in the labels alone is undone.
        """
        for labelling in self.after.labellings_in(path):
            if self._is_restored(labelling.group):
                continue
            if not relabelling(labelling, self.before, self.after):
                continue
            for other in self.after.labelled_by(labelling):
                old, new = self.then.nodes.get(other), self.after.nodes.get(other)
                if not (old and new and self.connection.comparer.same_chunks(old, new)):
                    yield f"/{other} has since been written for other coordinates", labelling.group

    def _other_lengths(self, path: str) -> Iterator[tuple[str, str]]:
        for axis in self.after.axes_of(path):
            home = self.after.home_of(axis)
            group = home.rpartition("/")[0]
            if self._is_restored(group) or len(self.before.lengths(home)) > 1:  # as in a pyramid of images
                continue
            for length, other in self.after.lengths(home).items():
                if length != axis.length:
                    yield f"/{path} had length {axis.length:,} along {axis.name!r}, and /{other} has {length:,}", group

    def _other_order(self, path: str) -> Iterator[tuple[str, str]]:
        """Yield a misfit where a dimension without a coordinate was reordered, and other arrays have followed."""
        group = path.rpartition("/")[0]
        bare = [axis.name for axis in self.after.axes_of(path) if not self.after.coordinate_of(path, axis.name)]
        if not bare or self._is_restored(group):
            return
        from txstore._commit.reordering import was_reordered  # it needs zarr

        same_chunks = self.connection.comparer.same_chunks
        for name in bare:
            along = [each.path for each in self.after.arrays_in(group).values() if name in each.dimensions]
            nodes = ((each, self.then.nodes.get(each), self.after.nodes.get(each)) for each in along)
            changed = [each for each, old, new in nodes if not (old and new and same_chunks(old, new))]
            if changed and any(was_reordered(each, name, self.then, self.before) for each in (path, *changed)):
                yield (
                    f"{name!r} has no coordinate, and /{changed[0]} may since have been written in another order",
                    group,
                )

    def _is_restored(self, path: str) -> bool:
        return keys.is_within(path, self.top)
