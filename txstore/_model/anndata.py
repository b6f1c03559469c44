"""How AnnData labels its arrays, and which of them belong together.

The *index* of a data frame labels the frame's columns. The indexes of the frames `obs` and `var` also label the
matrices beside them. A *composite* is a group whose arrays encode one thing, such as a sparse matrix.
"""

from __future__ import annotations

from collections.abc import Callable

from txstore._format.keys import ancestors, folder_prefix, join
from txstore._model.metadata import Metadata

NodeAt = Callable[[str], Metadata]

_CONTAINERS = frozenset({"anndata", "raw", "dict", "dataframe", "MuData"})
_FRAMES = {
    "X": ("obs", "var"),
    "layers": ("obs", "var"),
    "obsm": ("obs",),
    "obsp": ("obs", "obs"),
    "varm": ("var",),
    "varp": ("var", "var"),
}
"""For each member of an AnnData, the frame whose rows each of its axes follows."""


def frames_of(path: str, node_at: NodeAt) -> list[str]:
    """Return the paths of the data frames whose indexes label an array, or its composite, axis by axis."""
    if node_at(path).kind != "array" or not (is_element(node_at(path)) or composite_of(path, node_at) is not None):
        return []
    groups = [(group, _kind(node_at(group))) for group in ancestors(path)]
    own_frame = [group for group, kind in groups if kind == "dataframe"][:1]
    for group, kind in groups:
        if kind in ("anndata", "raw"):
            names = _FRAMES.get(path.removeprefix(folder_prefix(group)).partition("/")[0], ())
            outer = group.rpartition("/")[0] if kind == "raw" else group  # `raw` has no `obs` of its own
            frames = [join(outer if name == "obs" else group, name) for name in names]
            return frames if frames and all(_kind(node_at(each)) == "dataframe" for each in frames) else own_frame
    return own_frame


def composite_of(path: str, node_at: NodeAt) -> str | None:
    """Return the path of the outermost composite that a node is, or is part of. Return None if there is none.

    An index with a mask is not one, since no label is missing, and its values stand by themselves.
    """
    for each in [*reversed([*ancestors(path)]), path]:
        node = node_at(each)
        if node.kind == "group" and is_element(node) and _kind(node) not in _CONTAINERS:
            is_index = index_of(each.rpartition("/")[0], node_at) == join(each, "values")
            return None if is_index else each
    return None


def is_element(node: Metadata) -> bool:
    """Say whether AnnData wrote a node."""
    return bool(_kind(node))


def index_of(frame: str, node_at: NodeAt) -> str:
    """Return the path of the array that holds a data frame's index."""
    column = join(frame, str(node_at(frame).attributes.get("_index")))
    kind = _kind(node_at(column))
    if kind == "categorical":
        return join(column, "codes")
    return join(column, "values") if kind.startswith("nullable-") else column


def _kind(node: Metadata) -> str:
    return str(node.attributes.get("encoding-type", ""))
