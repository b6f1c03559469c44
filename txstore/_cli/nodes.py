"""The command ls, which draws a snapshot's groups and arrays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from txstore._cli import options
from txstore._cli.options import command, repository
from txstore._cli.terminal import heading, joined, print_json, say, table, text
from txstore._display import size
from txstore._errors import NotFoundError

if TYPE_CHECKING:
    from txstore import NodeInfo, Repository, Session

KINDS = ("inline", "native", "virtual")

NodeFacts = dict[str, Any]


@command(example="txstore ls weather v1 --path forecasts")
@repository()
@options.rev(default="main")
@click.option("--path", default="", help="Show only this group or array.")
@click.option("--depth", type=click.IntRange(0), metavar="N", help="Go only N levels down.")
@options.as_json
def ls(repo: Repository, rev: str, path: str, depth: int | None, as_json: bool) -> None:
    """Draw the tree of groups and arrays, with how many chunks are inline, native and virtual."""
    session, top = repo.readonly_session(rev=rev), path.strip("/")
    nodes = {node.path: _describe(session, node) for node in session.nodes(top, depth=depth)}
    if top and not nodes:
        raise NotFoundError(f"There is no group or array at /{top} in {rev}. Leave out --path to see what there is.")
    if as_json:
        print_json(list(nodes.values()))
    elif not nodes:
        say(f"There are no groups or arrays in {rev}.")
    else:
        rows = (_row(lines, name, nodes.get(below)) for lines, name, below in _tree(top, list(nodes)))
        table([heading("", "type", "shape", "chunk shape", *KINDS), *rows], right=[4, 5, 6])


def _describe(session: Session, node: NodeInfo) -> NodeFacts:
    described = {"path": node.path, "kind": node.kind, "zarr_format": node.zarr_format, "attributes": node.attributes}
    if node.kind == "group":
        return described
    data_type = node.metadata.get("data_type", node.metadata.get("dtype"))
    return described | {
        "data_type": data_type.get("name") if isinstance(data_type, dict) else data_type,
        "shape": node.shape,
        "chunk_shape": node.chunk_shape,
        "dimension_names": node.metadata.get("dimension_names") or node.attributes.get("_ARRAY_DIMENSIONS"),
        "chunks": vars(session.chunk_stats(node.path)),
    }


def _tree(top: str, paths: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each path, and each folder on the way to one, as the lines to draw before it, its name and its path."""
    children: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        while path != top:
            children[path.rpartition("/")[0]].add(path)
            path = path.rpartition("/")[0]
    waiting = [("", "", top)]
    while waiting:
        lines, below, path = waiting.pop()
        yield lines, f"/{top}" if path == top else path.rpartition("/")[2], path
        for number, child in enumerate(sorted(children[path], reverse=True)):
            waiting.append((below + ("├── " if number else "└── "), below + ("│   " if number else "    "), child))


def _row(lines: str, name: str, node: NodeFacts | None) -> list[object]:
    if node is None or node["kind"] == "group":
        return [joined(text(lines, dim=True), text(name.removesuffix("/") + "/", "blue", bold=True))]
    shape, names = node["shape"] or (), node["dimension_names"]
    if isinstance(names, list) and len(names) == len(shape):
        shape = [f"{name}: {length}" if name else length for name, length in zip(names, shape, strict=True)]
    chunk_shape = "irregular" if node["chunk_shape"] is None else f"({', '.join(map(str, node['chunk_shape']))})"
    label = joined(text(lines, dim=True), name)
    return [label, node["data_type"], f"({', '.join(map(str, shape))})", chunk_shape, *chunk_cells(node["chunks"])]


def chunk_cells(stats: dict[str, int]) -> list[object]:
    return [
        f"{stats[kind]:,} ({size(stats[f'{kind}_bytes'])})" if stats[kind] else text("-", dim=True) for kind in KINDS
    ]
