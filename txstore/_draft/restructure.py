"""Deletes, moves, copies and shifts whole nodes and folders. None of that reads or writes a chunk's bytes.

`delete_folder` and `move_or_copy` take several steps, so call them through `Draft.at_once`.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from txstore._draft.draft import Draft
from txstore._draft.key_edits import NODE_ID_BYTES, check_key, set_bytes
from txstore._errors import AlreadyExistsError, NotFoundError, TxstoreError
from txstore._format import keys
from txstore._format.keys import Layout
from txstore._format.records import Index, Node
from txstore._format.rows import Rows
from txstore._model.metadata import parse_metadata
from txstore._tree import index
from txstore._tree.compaction import write_run
from txstore._tree.tree import Tree

_EMPTY_GROUPS = {
    2: (".zgroup", b'{"zarr_format": 2}'),
    3: ("zarr.json", b'{"attributes": {}, "zarr_format": 3, "node_type": "group"}'),
}


def node_path(path: str) -> str:
    """Turn a path as users give it into the stored form, with no slash at either end. Refuse one that is invalid."""
    check_key(path)
    stripped = path.strip("/")
    if not keys.is_node_path(stripped) or {".", ".."} & set(stripped.split("/")):
        raise TxstoreError(f"{path!r} is not a valid node path: it has an empty, '.' or '..' part.")
    return stripped


def indexed_array(tree: Tree, path: str) -> tuple[Node, Index]:
    """Return the array at a path, and its index. Raise if there is no array, or we cannot spell its chunk keys."""
    node = tree.nodes.get(path)
    if node is None or node.index is None:
        kind = parse_metadata(node.documents).kind if node else None
        if kind == "array":
            raise TxstoreError(f"The array /{path} has a chunk key encoding that txstore does not know. Use its keys.")
        advice = "It is a group." if kind else "Check the path, or create the array first."
        raise NotFoundError(f"There is no array at /{path}. {advice}")
    return node, node.index


def writable_array(tree: Tree, path: str) -> tuple[Node, Index]:
    """Return an array and its index, for writing chunks by their coordinates.

    That needs the index to be the home of every key that it can spell, so refuse if another array lies among them.
    """
    node, found = indexed_array(tree, path)
    prefix = keys.folder_prefix(path)
    for inner, nested in tree.nodes.items(prefix) if found.layout.spelling[-1] == "/" else ():
        if inner != path and nested.index and found.layout.parse_folder(inner[len(prefix) :]) is not None:
            raise TxstoreError(f"The array /{inner} lies among the chunks of /{path}. Delete one of them first.")
    return node, found


def array_as_opened(tree: Tree, path: str, layout: Layout) -> Index:
    """Return the index of an array that had this layout when it was opened. Raise if it has another now."""
    _, found = writable_array(tree, path)
    if found.layout != layout:
        raise TxstoreError(f"The array /{path} has been replaced since it was opened. Open it again.")
    return found


def delete_folder(draft: Draft, folder: str) -> None:
    """Delete every key below a folder, which may also be a folder of chunks within an array."""
    for path, found, leading in list(draft.enclosing_indexes(folder)):
        doomed = (Rows.tombstones(rows.axes) for rows in index.scan(draft.reader, found.runs, leading))
        draft.edit_node(path, written=write_run(draft.writer, doomed))
        draft.drop_unused_index(path)
    for path, _ in list(draft.subtree(folder)):
        draft.replace_node(path, None)
    for key, _ in list(draft.values.items(keys.folder_prefix(folder))):
        draft.set_value(key, None)


def move_or_copy(draft: Draft, old: str, new: str, *, keep_original: bool) -> None:
    """Move or copy a node and all below it, making any groups that the new place lacks above it."""
    nodes = _check_new_place(draft, old, new, "copy" if keep_original else "move")
    values = list(draft.values.items(keys.folder_prefix(old)))
    if not keep_original:
        delete_folder(draft, old)
    for path, node in nodes:
        node_id = draft.writer.runtime.random_bytes(NODE_ID_BYTES) if keep_original else node.id
        draft.replace_node(new + path[len(old) :], replace(node, id=node_id))
    for key, value in values:
        draft.set_value(new + key[len(old) :], value)
    name, empty_group = _EMPTY_GROUPS[parse_metadata(nodes[0][1].documents).zarr_format or 3]
    for path in keys.ancestors(new):
        if draft.nodes.get(path) is None:
            set_bytes(draft, keys.join(path, name), empty_group)


def _check_new_place(draft: Draft, old: str, new: str, verb: str) -> list[tuple[str, Node]]:
    """Refuse a move or copy that cannot be made, and otherwise return the nodes that it takes."""
    if draft.nodes.get(old) is None:
        raise NotFoundError(f"Cannot {verb} /{old}: there is no array or group there.")
    if keys.is_within(new, old):
        raise TxstoreError(f"Cannot {verb} /{old} to /{new}, which is within it. Choose a place outside it.")
    if next(draft.keys(keys.folder_prefix(new)), None) is not None:
        raise AlreadyExistsError(f"Cannot {verb} /{old} to /{new}, which is taken. Delete what is there first.")
    for path in (*keys.ancestors(old), *keys.ancestors(new)):
        if (node := draft.nodes.get(path)) and node.index:
            raise TxstoreError(f"Cannot {verb} /{old} to /{new}: /{path} is an array, and only groups hold nodes.")
    return list(draft.subtree(old))


def shift(draft: Draft, path: str, chunk_offset: Sequence[int]) -> None:
    """Move an array's chunks by a number of chunks along each axis. Those that leave the grid are dropped."""
    node, found = writable_array(draft, path)
    grid, offsets = _check_shift(path, node, chunk_offset)
    if not any(offsets):
        return
    limits = np.array(grid, np.int64)[:, None]
    steps = np.array([max(-size, min(size, offset)) for size, offset in zip(grid, offsets, strict=True)])[:, None]

    def shifted() -> Iterator[Rows]:
        for rows in index.scan(draft.reader, found.runs):
            kept = rows[((rows.axes < limits) & (rows.axes + steps >= 0) & (rows.axes + steps < limits)).all(axis=0)]
            kept.axes[...] += steps
            yield kept

    empty = Index(found.layout, (), draft.writer.runtime.random_bytes(NODE_ID_BYTES))
    draft.replace_node(path, replace(node, index=empty), write_run(draft.writer, shifted()))


def _check_shift(path: str, node: Node, chunk_offset: Sequence[int]) -> tuple[Sequence[int], list[int]]:
    """Refuse a shift that would misplace data, and otherwise return the shape of the chunk grid and the offsets."""
    metadata = parse_metadata(node.documents)
    shape, chunk_shape, grid = metadata.shape, metadata.chunk_shape, metadata.grid_shape
    if shape is None or chunk_shape is None or grid is None:
        raise TxstoreError(f"Cannot shift /{path}: its chunk grid is not regular, so chunks would not fit their slots.")
    try:
        offsets = [operator.index(offset) for offset in chunk_offset]
    except TypeError:
        offsets = None
    if offsets is None or len(offsets) != len(shape):
        raise TxstoreError(f"Cannot shift /{path} by {chunk_offset!r}: give {len(shape)} integers, one for each axis.")
    for axis, offset in enumerate(offsets):
        if offset and shape[axis] % chunk_shape[axis]:
            raise TxstoreError(
                f"Cannot shift /{path} along axis {axis}: its length {shape[axis]} is not a multiple of the chunk "
                f"length {chunk_shape[axis]}, so padding and data would change places. Resize it to a multiple first."
            )
    return grid, offsets
