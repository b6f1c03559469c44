"""An input that lists a Zarr store's keys, as a Part.

Its rows may be far too many to hold, so it goes through them whenever the writer asks for chunks. The first time, it
also counts them for the report.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from txstore._api.door import SessionDataset, all_or_nothing, set_key
from txstore._errors import Message, Option, TxstoreError
from txstore._format.records import TO_THE_END
from txstore._format.rows import Ints
from txstore._formats.files.known_files import KnownFiles
from txstore._formats.files.returns import note_returns
from txstore._formats.keyed.nodes import Converted, InputNodes, arrays_of, no_v3_form
from txstore._formats.keyed.rows import Chunks, Keyed
from txstore._formats.url_resolver import UrlResolver
from txstore._ingest.applier import Outcome, write
from txstore._ingest.destination import Destination
from txstore._ingest.gap_counts import with_gaps
from txstore._ingest.nodes import in_the_way
from txstore._ingest.report import ImportedArray, ImportReport, report_of
from txstore._ingest.request import Along, Existing, Request, dimensions_in
from txstore._model.array_info import describe_arrays
from txstore._model.chunk_refs import ChunkRefs, chunk_numbers
from txstore._model.new_arrays import describe_reshaped
from txstore._model.part import Part, Variable
from txstore._model.reshaping import reshape
from txstore._model.roles import roles_of
from txstore._model.untrusted import brief, reading
from txstore._runtime import Progress

if TYPE_CHECKING:
    from txstore._api.session import Session

Repeats = Literal["impossible", "last holds", "refused"]
"""What it means if an input gives one chunk twice."""


def import_request(
    destination: Destination,
    append_dim: str | None = None,
    allow_duplicates: bool = False,
    along: Along = None,
    existing: Existing = "error",
    allow_gaps: bool = False,
) -> Request:
    if destination.overwrite and (append_dim or along):
        raise TxstoreError(
            Message(
                Option("along" if along else "append_dim"),
                " and ",
                Option("overwrite"),
                " cannot be used together. Choose one.",
            )
        )
    mode = "w-" if append_dim is None and along is None else "a"
    return Request(
        mode,
        append_dim,
        None,
        allow_duplicates,
        dimensions_in(along),
        existing,
        allow_gaps,
        is_import=True,
        overwrite=destination.overwrite,
    )


class KeyedPart(Part):
    """`nodes` are as the input gives them, and `converted` has those that are to be stored, as they will be.

    `batches` goes through all `total` rows each time that it is called. If those only name what they hold, `resolve`
    gets that once they are known to be wanted. It is told whether they are chunks.
    """

    def __init__(
        self,
        destination: Destination,
        nodes: InputNodes,
        converted: Mapping[str, Converted],
        *,
        batches: Callable[[], Iterable[Chunks | Keyed]],
        total: int,
        urls: UrlResolver,
        repeats: Repeats,
        progress: Progress,
        resolve: Callable[[ChunkRefs, bool], Iterable[ChunkRefs]] | None = None,
    ) -> None:
        super().__init__(root=destination.group)
        self.arrays, self.batches, self.urls = arrays_of(nodes), batches, urls
        self._destination, self._converted, self._total = destination, converted, total
        self._repeats, self._progress, self._resolve = repeats, progress, resolve
        self._inner = {destination.path(path): path for path in self.arrays}
        to_store = {**nodes, **{path: each.metadata for path, each in converted.items()}}
        self.groups = {destination.path(path): node for path, node in to_store.items() if node.kind == "group"}
        infos = describe_arrays({path: to_store[inner] for path, inner in self._inner.items()})
        self.add(*(Variable(info, is_stored=self._inner[path] not in converted) for path, info in infos.items()))

        self._gained: dict[str, int] = {}
        """How many axes some arrays have in front of those that the input gives them."""
        self._is_counted = self._has_other_keys = False
        self._counts = dict.fromkeys(self.arrays, 0)
        self._chunk_numbers: dict[str, list[Ints]] = {}

    def load(self, request: Request, identity: str | None = None) -> ImportReport:
        """Write it into its destination, all or nothing. An `identity` is what to know it by in a later import."""
        destination = self._destination
        with all_or_nothing(destination.session):
            before = destination.before_overwriting()
            self._reshape(request.along)
            outcome = self._write(request, identity)
            if not self._is_counted:
                list(self.chunks(()))
            if self._has_other_keys:
                self._write_other_keys(keeps_stored=not request.creates_all)
            destination.require_labels_kept(before, self.variables)
            if not request.along:  # only coordinates are copied
                outcome.copied.clear()
            report = report_of(outcome, self._counted(), self.urls.prefixes, destination.notes)
            return (
                with_gaps(report, destination.session, destination.group, outcome.plan)
                if request.allow_gaps
                else report
            )

    def _write(self, request: Request, identity: str | None) -> Outcome:
        """Write it, but let it write data only once. Its sources may have changed, so a second time is refused.

        If it has given way to stored data, it is still to have its turn at replacing.
        """
        session, group = self._destination.session, self._destination.group
        if identity is None:
            outcome = write(session, [self], request)
            note_returns(session, request, outcome.plan)
            return outcome

        known = KnownFiles(session, group, request.along)
        was_taken = known.was_taken(identity) or known.was_formerly_taken(identity)
        self.is_remembered, self.returned = True, known.returned(self, identity)
        if was_taken or (known.knows(identity) and request.existing != "replace"):
            self.why_in_doubt = "has not changed since it was imported"
        outcome = write(session, [self], request)
        plan = outcome.plan
        note_returns(session, request, plan, known)
        if plan.updates_groups or outcome.has_written or self.returned or request.existing == "replace":
            afterwards = KnownFiles(session, group, request.along, known)
            afterwards.remember_input(self, identity, plan, is_taken=was_taken or not plan.skipped)
        return outcome

    def _reshape(self, along: Sequence[str]) -> None:
        """Give its arrays the dimensions that it is joined along. Their chunks stay, so those must have length one."""
        arrays, stored = (
            {path: each.info for path, each in self.variables.items()},
            SessionDataset(self._destination.session),
        )
        try:
            changes = (
                reshape(arrays, roles_of(arrays, along), along, stored.dimensions_at, spreads_scalars=False)
                if along
                else {}
            )
        except ValueError as error:
            raise TxstoreError(f"Cannot import along a dimension: {error}.") from None
        for path, (info, _, _) in changes.items():
            if math.prod(info.shape) == math.prod(arrays[path].shape) and info.has_regular_chunks:
                self._gained[path] = len(info.shape) - len(arrays[path].shape)
                self.add(Variable(describe_reshaped(info)))

    def chunks(self, paths: Collection[str]) -> Iterator[tuple[str, ChunkRefs]]:
        counts, self._is_counted = not self._is_counted, True
        done = 0
        self._progress("Importing chunks", done, self._total)
        for batch in self.batches():
            if isinstance(batch, Keyed):
                self._has_other_keys = True
            else:
                if counts:
                    self._count(batch)
                if (path := self._destination.path(batch.array)) in paths:
                    gained = self._gained.get(path, 0)
                    yield path, batch.refs.with_leading_axes(gained)
            done += len(batch.refs)
            self._progress("Importing chunks", done, self._total)
        if done != self._total:
            self._progress("Importing chunks", done, done)

    def fetch(self, path: str, refs: ChunkRefs) -> Iterator[ChunkRefs]:
        """Make URLs absolute, and convert the chunks of an array whose metadata could not be converted alone."""
        inner = self._inner[path]
        recoder = self._converted[inner].recoder if inner in self._converted else None
        for batch in [refs] if self._resolve is None else self._resolve(refs, True):
            if batch.is_reference.any():
                if recoder is not None:
                    reason = f"{recoder.reason}, and chunks that are only referenced cannot be rewritten"
                    raise no_v3_form(inner, reason)
                yield batch.where(batch.is_reference).with_urls(self.urls.resolve)
            if batch.has_data.any():
                with_data = batch.where(batch.has_data)
                if recoder is not None:
                    with reading(f"a chunk of the array {inner!r} in order to convert it (zarr_format=2 would not)"):
                        with_data = ChunkRefs.of_data(with_data.coords, list(map(recoder, with_data.data.to_pylist())))
                yield with_data

    def _write_other_keys(self, *, keeps_stored: bool) -> None:
        """Store the keys that are neither documents nor chunks. Most inputs have none, and are spared this pass."""
        destination = self._destination
        stored, written = set(destination.session.list_keys(destination.group, chunks=False)), set()
        for name, refs, row in self._other_rows():
            key = destination.path(name)
            if key in written and self._repeats == "refused":
                raise TxstoreError(f"The key {brief(key)} is given more than once. Keep one row for each key.")
            written.add(key)
            if key in stored and keeps_stored:
                continue
            if key in stored and not destination.overwrite:
                raise in_the_way(f"There is already a value at {key!r}")
            write_row(destination.session, key, refs, row, self.urls)

    def _other_rows(self) -> Iterator[tuple[str, ChunkRefs, int]]:
        for batch in self.batches():
            if isinstance(batch, Keyed):
                keys = iter(batch.keys.to_pylist())
                for refs in [batch.refs] if self._resolve is None else self._resolve(batch.refs, False):
                    rows = zip(range(len(refs)), refs.is_chunk, keys, strict=False)
                    yield from ((key, refs, row) for row, holds_something, key in rows if holds_something)

    # Counting

    def _count(self, chunks: Chunks) -> None:
        path, refs = chunks
        is_present = refs.has_file if self._resolve else refs.is_chunk
        self._counts[path] += int(is_present.sum())
        if self._repeats != "impossible":
            numbers = chunk_numbers(refs.coords[is_present], self.arrays[path].chunk_counts)
            self._chunk_numbers.setdefault(path, []).append(numbers)
            self._refuse_repeats(path, numbers)

    def _counted(self) -> Iterator[ImportedArray]:
        for path, array in self.arrays.items():
            found = self._counts[path] - self._count_repeats(path)
            if found or path in self._converted:
                expected = math.prod(array.chunk_counts)
                yield ImportedArray(self._destination.path(path), array.shape or (), found, expected)

    def _count_repeats(self, path: str) -> int:
        """Count the chunks that came in more than one batch."""
        batches = self._chunk_numbers.pop(path, [])
        if len(batches) < 2:
            return 0
        numbers = np.concatenate(batches)
        if self._repeats == "refused":
            self._refuse_repeats(path, numbers)
        return len(_repeated(numbers))

    def _refuse_repeats(self, path: str, numbers: Ints) -> None:
        if len(repeated := _repeated(numbers)):
            array = self.arrays[path]
            coords = tuple(map(int, np.unravel_index(repeated[0], array.chunk_counts)))
            name = array.layout.spell(coords) if array.layout else coords
            raise TxstoreError(f"The chunk {name} of the array {path!r} is given more than once. Keep one of them.")


def write_row(session: Session, key: str, refs: ChunkRefs, row: int, urls: UrlResolver) -> None:
    """Give one key what a row holds."""
    if refs.has_data[row]:
        set_key(session, key, refs.data[row].as_py())
    else:
        length = None if refs.lengths[row] == TO_THE_END else int(refs.lengths[row])
        session.set_virtual_ref(key, urls.resolve(refs.urls[int(refs.files[row])]), int(refs.offsets[row]), length)


def _repeated(numbers: Ints) -> Ints:
    ordered = np.sort(numbers)
    repeated: Ints = ordered[1:][ordered[1:] == ordered[:-1]]
    return repeated
