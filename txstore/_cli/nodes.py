"""The command ls, which draws a snapshot's groups and arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from txstore._cli import options
from txstore._cli.options import command, repository
from txstore._cli.terminal import heading, joined, print_json, say, table, text
from txstore._display import size
from txstore._errors import NotFoundError
from txstore._tables import tree_lines

if TYPE_CHECKING:
    from txstore import NodeInfo, Repository, Session

KINDS = ("inline", "native", "virtual")


@command(example="txstore ls weather v1 --path forecasts")
@repository()
@options.rev(default="main")
@click.option("--path", default="", help="Show only this group or array.")
@click.option("--depth", type=click.IntRange(0), metavar="N", help="Go only N levels down.")
@options.as_json
def ls(repo: Repository, rev: str, path: str, depth: int | None, as_json: bool) -> None:
    """Draw the tree of groups and arrays.

    For each array, it counts the chunks that are inline, native and virtual.
    """
    session, top = repo.readonly_session(rev=rev), path.strip("/")
    nodes = {node.path: node for node in session.nodes(top, depth=depth)}
    if top and not nodes:
        raise NotFoundError(f"There is no group or array at /{top} in {rev}. Leave out --path to see what there is.")
    if as_json:
        print_json([_describe(session, node) for node in nodes.values()])
    elif not nodes:
        say(f"There are no groups or arrays in {rev}.")
    else:
        rows = (_row(session, lines, name, nodes.get(below)) for lines, name, below in tree_lines(top, nodes))
        table([heading("", "type", "shape", "chunk shape", *KINDS), *rows], right=[4, 5, 6])


def _describe(session: Session, node: NodeInfo) -> dict[str, Any]:
    from txstore._api.overviews import data_type_of, dimension_names_of

    described = {"path": node.path, "kind": node.kind, "zarr_format": node.zarr_format, "attributes": node.attributes}
    if node.kind == "group":
        return described
    return described | {
        "data_type": data_type_of(node),
        "shape": node.shape,
        "chunk_shape": node.chunk_shape,
        "dimension_names": dimension_names_of(node),
        "chunks": vars(session.chunk_stats(node.path)),
    }


def _row(session: Session, lines: str, name: str, node: NodeInfo | None) -> list[object]:
    from txstore._api.overviews import array_cells

    if node is None or node.kind == "group":
        return [joined(text(lines, dim=True), text(name.removesuffix("/") + "/", "blue", bold=True))]
    chunk_shape = "irregular" if node.chunk_shape is None else f"({', '.join(map(str, node.chunk_shape))})"
    chunks = chunk_cells(vars(session.chunk_stats(node.path)))
    return [joined(text(lines, dim=True), name), *array_cells(node), chunk_shape, *chunks]


def chunk_cells(stats: dict[str, int]) -> list[object]:
    return [
        f"{stats[kind]:,} ({size(stats[f'{kind}_bytes'])})" if stats[kind] else text("-", dim=True) for kind in KINDS
    ]
