"""A snapshot's nodes, a folder at a time, and where their chunks are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from http import HTTPStatus
from typing import TYPE_CHECKING, NamedTuple

from txstore._api.door import SessionDataset, list_folder
from txstore._format.keys import DOCUMENT_NAMES, is_node_path, is_or_holds_bookkeeping, join
from txstore._model.metadata import Metadata
from txstore._serve.failures import PageError
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.pictures.dimensions import dimensions_of
from txstore._serve.pages.pictures.viewer import Subject
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore import Session

REFERENCES_SEARCHED = 20_000

_LONG_NAMES = ("long_name", "standard_name", "title")


class ChunkShare(NamedTuple):
    """How many of an array's chunks, and bytes, are of one kind: inline, native or virtual."""

    kind: str
    chunks: int
    bytes: int


class Member(NamedTuple):
    path: str
    name: str
    depth: int
    kind: str
    """An array, a group, a folder that has no metadata, or any other key."""
    array: BoundedArray | None
    places: list[ChunkShare]


class SourceFolder(NamedTuple):
    url: str
    chunks: int
    allowed: bool


def node_at(session: Session, path: str) -> Metadata:
    """Return the node at a path, which may be any text from a visitor. If there is none, the result has no kind."""
    return SessionDataset(session).node(path) if is_plain(path) else Metadata()


def subject_at(session: Session, path: str) -> Subject:
    if node_at(session, path).kind != "array":
        raise PageError(f"There is no array “/{path}” in this snapshot.", HTTPStatus.NOT_FOUND)
    array = BoundedArray(SessionDataset(session).array(path))
    return Subject(session.snapshot_id, array, dimensions_of(array))


def names_in(session: Session, folder: str) -> list[str]:
    names = list_folder(session, folder) if is_plain(folder) else []
    return [
        name
        for name in names
        if name and name not in DOCUMENT_NAMES and not is_or_holds_bookkeeping(join(folder, name))
    ]


def unfold(session: Session, folder: str, unfolded: Collection[str], depth: int = 0) -> Iterator[tuple[str, int]]:
    """Yield the path and depth of each row of the tree. Describing them takes time, so that is left to `describe`."""
    for name in sorted(names_in(session, folder)):
        path = join(folder, name)
        yield path, depth
        if path in unfolded and node_at(session, path).kind != "array":
            yield from unfold(session, path, unfolded, depth + 1)


def search(session: Session, folder: str, words: str) -> Iterator[tuple[str, int]]:
    """Do as `unfold` does for the nodes at any depth that have all of some words in their path or their long names."""
    wanted = words.casefold().split()
    for node in session.nodes(folder):
        names = [node.path.removeprefix(folder), *(node.attributes.get(name, "") for name in _LONG_NAMES)]
        text = " ".join(map(str, names)).casefold()
        if node.path != folder and is_plain(node.path) and all(word in text for word in wanted):
            yield node.path, 0


def describe(dataset: SessionDataset, path: str, name: str, depth: int) -> Member:
    session, node = dataset.session, node_at(dataset.session, path)
    if node.kind == "array":
        return Member(path, name, depth, "array", BoundedArray(dataset.array(path)), places_of(session, path))
    return Member(path, name, depth, node.kind or ("folder" if names_in(session, path) else "key"), None, [])


def places_of(session: Session, path: str) -> list[ChunkShare]:
    stats = session.chunk_stats(path)
    places = [
        ChunkShare("inline", stats.inline, stats.inline_bytes),
        ChunkShare("native", stats.native, stats.native_bytes),
        ChunkShare("virtual", stats.virtual, stats.virtual_bytes),
    ]
    return [place for place in places if place.chunks]


def source_folders(session: Session, path: str) -> list[SourceFolder]:
    """Return the folders that an array's first chunks refer to, the most used first."""
    urls: Counter[str] = Counter()
    left = REFERENCES_SEARCHED
    for batch in session.references(path):
        kinds, paths = (batch[column][:left].to_pylist() for column in ("kind", "path"))
        urls.update(url for kind, url in zip(kinds, paths, strict=True) if kind == "virtual")
        if (left := left - len(kinds)) <= 0:
            break
    folders: Counter[str] = Counter()
    example = {}
    for url, count in urls.items():
        folder = Url(url).without_secrets.rpartition("/")[0] + "/"
        folders[folder] += count
        example[folder] = url
    allows = session.repository.allows
    return [SourceFolder(folder, count, allows(example[folder])) for folder, count in folders.most_common()]


def is_plain(path: str) -> bool:
    """Say whether some text from a visitor could be the path of a node that the page shows."""
    is_text = path.encode(errors="replace").decode() == path and "\0" not in path
    return (
        is_text and is_node_path(path) and not {".", ".."} & set(path.split("/")) and not is_or_holds_bookkeeping(path)
    )
