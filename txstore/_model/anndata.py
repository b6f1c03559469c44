"""How AnnData labels its arrays: the *index* of a data frame labels the frame's columns.

The indexes of the frames `obs` and `var` also label the matrices beside them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from txstore._format.keys import ancestors, folder_prefix, join
from txstore._model.metadata import Metadata

NodeAt = Callable[[str], Metadata]

_SPARSE_PARTS = frozenset({"data", "indices", "indptr"})
_FRAMES = {
    "X": ("obs", "var"),
    "layers": ("obs", "var"),
    "obsm": ("obs",),
    "obsp": ("obs",),
    "raw": ("obs",),
    "varm": ("var",),
    "varp": ("var",),
}
"""For each member of an AnnData, the frames whose rows it follows."""


def frames_of(path: str, node_at: NodeAt) -> Iterator[str]:
    """Yield the paths of the data frames whose indexes label an array."""
    node = node_at(path)
    is_element = _kind(node) or path.rpartition("/")[2] in _SPARSE_PARTS
    if not is_element or node.kind != "array":
        return
    for group in ancestors(path):
        kind = _kind(node_at(group))
        if kind == "dataframe":
            yield group
        elif kind in ("anndata", "raw"):
            member = path.removeprefix(folder_prefix(group)).partition("/")[0]
            frames = (join(group, name) for name in _FRAMES.get(member, ()))
            yield from (frame for frame in frames if _kind(node_at(frame)) == "dataframe")


def index_of(frame: str, node_at: NodeAt) -> str:
    """Return the path of the array that holds a data frame's index."""
    column = join(frame, str(node_at(frame).attributes.get("_index")))
    kind = _kind(node_at(column))
    if kind == "categorical":
        return join(column, "codes")
    return join(column, "values") if kind.startswith("nullable-") else column


def _kind(node: Metadata) -> str:
    return str(node.attributes.get("encoding-type", ""))
