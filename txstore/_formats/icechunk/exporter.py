"""Export as an Icechunk repository with one commit."""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import posixpath
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from zarr.buffer import default_buffer_prototype

from txstore._api.door import Item, chunk_items, session_of
from txstore._api.source_access import SourceAccess, source_urls
from txstore._errors import TxstoreError
from txstore._export.listing import Listing
from txstore._export.outputs import new_folder
from txstore._format.keys import Coords, Layout, join
from txstore._format.records import Inline, Native, Source
from txstore._formats.icechunk.places import as_location, container_for, icechunk, options_of, storage_at
from txstore._lazy import txstore
from txstore._model.codecs import named
from txstore._model.consolidated import without_summary
from txstore._model.dtypes import NoV3FormError
from txstore._model.metadata import Metadata
from txstore._model.untrusted import dump_json
from txstore._model.v2_to_v3 import convert_array
from txstore._runtime import PARALLEL_REQUESTS, Progress, no_progress
from txstore._storage.input_files import in_batches
from txstore._storage.urls import Url
from txstore._upstream import sync

if TYPE_CHECKING:
    from txstore._api.session import Session

_CHUNKS_AT_ONCE = 50_000


def export_icechunk(
    store: txstore.Store,
    url: str | os.PathLike[str],
    *,
    storage_options: Mapping[str, Any] | None = None,
    embed: bool = False,
    keep_virtual: bool = False,
    progress: Progress | None = None,
) -> list[str]:
    """Write a session's store as a new Icechunk repository, and return the prefixes that its readers must authorize.

    By default it refers to this repository's own files, so tag the snapshot, and to the sources of virtual chunks. With
    `embed` every chunk is copied and it stands alone. With `keep_virtual` too, only virtual chunks stay references.

    Zarr v2 becomes v3. Keys that are neither metadata nor chunks are left out, with a warning. Raises
    AlreadyExistsError if something is at `url`.
    """
    library, session = icechunk(), session_of(store)
    export = _IcechunkExport(session, embed, keep_virtual, progress or no_progress)
    config = library.RepositoryConfig.default()
    for prefix in export.prefixes:
        options = SourceAccess(session.repository).options_for(prefix)
        config.set_virtual_chunk_container(container_for(prefix, options))
    with new_folder(session, url, storage_options) as place:
        try:
            repository = library.Repository.create(storage_at(place, options_of(url, storage_options)), config)
            target = repository.writable_session("main")
            export.write(target.store)
            target.commit(
                f"Export snapshot {session.snapshot_id} from txstore", {"txstore_snapshot_id": session.snapshot_id}
            )
        except library.IcechunkError as error:
            raise TxstoreError(f"Icechunk refused the export: {str(error).strip().partition(chr(10))[0]}") from error
    if others := export.listing.other_keys:
        warnings.warn(
            f"Icechunk holds only Zarr, so {len(others):,} keys such as {others[0]!r} were left out.", stacklevel=2
        )
    return [as_location(prefix) for prefix in export.prefixes]


class _IcechunkExport:
    def __init__(self, session: Session, embed: bool, keep_virtual: bool, progress: Progress) -> None:
        self.listing, self._session, self._progress = Listing(session).check_for_references(), session, progress
        home = Url(session.repository.url)
        self._nodes = {path: _in_v3(path, node) for path, node in self.listing.nodes.items()}
        stats = [session.chunk_stats(path) for path in self.listing.arrays]
        self._done, self._total = 0, sum(each.inline + each.native + each.virtual for each in stats)
        self._refers_to_native = not (embed or home.is_memory or session.has_uncommitted_changes)
        self._refers_to_virtual = not embed or keep_virtual
        urls = sorted(source_urls(session, "")) if self._refers_to_virtual else []
        self.prefixes = _prefixes(urls)
        if self._refers_to_native and any(each.native for each in stats):
            [own] = _prefixes([f"{home.without_secrets.rstrip('/')}/chunks"])
            self.prefixes += [] if own.startswith(tuple(self.prefixes)) else [own]

    def write(self, target: Any) -> None:
        for path, (document, _) in self._nodes.items():
            _set(target, [(join(path, "zarr.json"), dump_json(document))])
        for path, array in self.listing.arrays.items():
            grid, chunks = array.grid_shape, chunk_items(self._session, path)
            while batch := list(itertools.islice(chunks, _CHUNKS_AT_ONCE)):
                inside = [
                    item for item in batch if all(at < count for at, count in zip(item[0], grid or (), strict=False))
                ]
                self._write_chunks(target, path, inside)
                self._done += len(batch)
                self._progress("Exporting chunks", self._done, self._total)

    def _write_chunks(self, target: Any, path: str, chunks: Sequence[tuple[Coords, Item]]) -> None:
        recode, layout = self._nodes[path][1], self.listing.arrays[path].layout
        assert layout is not None
        references, copied = [], []
        for coords, item in chunks:
            is_referred_to = self._refers_to_native if isinstance(item.value, Native) else self._refers_to_virtual
            if isinstance(item.value, Inline) or recode or not is_referred_to:
                copied.append(coords)
            else:
                references.append(self._reference(coords, item))
        if references and (refused := target.set_virtual_refs(f"/{path}", references)):
            raise TxstoreError(
                f"Icechunk cannot refer to the source of chunk {refused[0]} of /{path}. Embed the chunks."
            )
        keys = [join(path, Layout.of(layout.rank, "c/").spell(coords)) for coords in copied]
        stored = self.listing.read(join(path, layout.spell(coords)) for coords in copied)
        for part, values in in_batches(recode(data) if recode else data for _, data in stored):
            _set(target, list(zip(keys[part], values, strict=True)))

    def _reference(self, coords: Coords, item: Item) -> Any:
        assert not isinstance(item.value, Inline)
        file, spec = item.holder(), icechunk().VirtualChunkSpec
        return spec(list(coords), as_location(file.url), item.value.offset, item.size, **_checksum(file))


def _checksum(source: Source) -> dict[str, Any]:
    """Return the arguments with which Icechunk, too, notices that a source has changed. It keeps whole seconds."""
    if source.stamp and source.stamp.etag:
        return {"etag_checksum": f'"{source.stamp.etag}"' if Url(source.url).is_web else source.stamp.etag}
    if source.stamp and source.stamp.modified_ns:
        return {"last_updated_at_checksum": datetime.fromtimestamp(-(-source.stamp.modified_ns // 10**9), UTC)}
    if source.held_to is not None:
        return {"last_updated_at_checksum": datetime.fromtimestamp(source.held_to + 2, UTC)}  # with our slack
    return {}


def _in_v3(path: str, node: Metadata) -> tuple[dict[str, Any], Callable[[bytes], bytes] | None]:
    """Return a node's document in Zarr v3, and the function that converts each chunk, if they need one."""
    for name, value in node.attributes.items():
        try:
            json.dumps(value, allow_nan=False)
        except ValueError:
            raise TxstoreError(
                f"Icechunk cannot hold the attribute {name!r} of /{path}, which has NaN or infinity. Change or delete "
                "it in a session, which need not commit, and export that."
            ) from None
    if node.kind == "group":
        return {"zarr_format": 3, "node_type": "group", "attributes": node.attributes}, None
    try:
        if node.layout is None:
            raise NoV3FormError("its chunk keys are of an unknown kind")
        document, recode = (
            convert_array(node, None) if node.zarr_format == 2 else (without_summary(node.document), None)
        )
    except (NoV3FormError, ValueError) as reason:
        raise TxstoreError(f"Icechunk cannot hold the array {path!r}: {reason}. Export plain Zarr instead.") from None
    return document | {"chunk_key_encoding": named("default", separator="/")}, recode


def _prefixes(urls: Iterable[str]) -> list[str]:
    """Return the prefixes for Icechunk's containers: the deepest shared folder in each bucket or host.

    On disk there is one for each top folder, as Icechunk takes no container at the root.
    """
    folders: dict[tuple[str, str], str] = {}
    for url in map(Url, urls):
        folder = posixpath.dirname(Url(url.without_query).path)
        # Icechunk matches no location to a prefix that had to be percent-encoded.
        while not url.is_web and quote(folder) != folder:
            folder = posixpath.dirname(folder)
        if url.is_local and folder == "/":
            raise TxstoreError(
                f"Icechunk cannot refer to {url.path}, as it cannot name its top folder. Embed the chunks."
            )
        top = url.origin, folder.split("/")[1] if url.is_local else ""
        folders[top] = posixpath.commonpath([folders.get(top, folder), folder])
    return sorted(f"{origin}{folder.rstrip('/')}/" for (origin, _), folder in folders.items())


def _set(target: Any, values: Sequence[tuple[str, bytes]]) -> None:
    as_buffer = default_buffer_prototype().buffer.from_bytes

    async def set_all() -> None:
        for start in range(0, len(values), PARALLEL_REQUESTS):
            batch = values[start : start + PARALLEL_REQUESTS]
            await asyncio.gather(*(target.set(key, as_buffer(data)) for key, data in batch))

    sync(set_all())
