"""The interface that every storage implements, and all that txstore needs of one.

A storage holds *objects*: named strings of bytes, each of which appears whole or not at all. The one thing that commits
rest on is `create`, which stores an object only if its name is free.
"""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from txstore._errors import RESTORE_ADVICE, CorruptionError, StorageError
from txstore._runtime import PARALLEL_REQUESTS, Runtime, about_to_block
from txstore._storage.gate import Gate
from txstore._storage.urls import Url

T = TypeVar("T")
R = TypeVar("R")

Bytes = bytes | memoryview
Options = Mapping[str, Any] | None
"""What a caller gives as `storage_options`."""

LARGEST_REQUEST_BYTES = 16 << 20
"""An object larger than this moves in parts, so that a failure costs little. `create` cannot use parts."""


class MissingObjectError(CorruptionError):
    """The storage says that there is no such object. Callers for whom that is normal catch it."""

    @classmethod
    def at(cls, url: str) -> MissingObjectError:
        """Build the error for a URL, with advice that suits where it is."""
        if Url(url).is_web:
            return cls(
                f"The server says that {url} is missing. A cache in front of it may be out of date, so try again "
                "later. If it goes on, ask the publisher to run `txstore verify`."
            )
        return cls(f"{url} is missing.{RESTORE_ADVICE}")


class AccessDeniedError(StorageError):
    """The credentials are missing or were refused."""


class ObjectInfo(NamedTuple):
    """What a storage says about a whole object. Not every storage knows an ETag or a time."""

    size: int
    etag: str | None = None
    modified_ns: int | None = None
    is_compressed: bool = False
    """Whether a web server sent it compressed, with a Content-Encoding."""
    placed_ns: int | None = None
    """On disk, when the file was last written, renamed or given other permissions. No copy can set this back."""

    @property
    def version(self) -> tuple[int, str | None, int | None, bool]:
        """What differs if its contents do. Records of imported files depend on its `repr`."""
        return self.size, self.etag, self.modified_ns, self.is_compressed


class Storage(ABC):
    """Named, whole objects below one root. Names are relative, with `/` between their parts.

    Failures raise StorageError, and a missing object raises MissingObjectError.
    """

    url: str
    runtime = Runtime()
    gate = Gate()
    """Limits how many remote requests are under way at once. A repository shares its gate with its sources."""
    remote = False
    """Whether requests take long enough to be worth making in parallel, or ahead of need."""
    is_quick = False
    """Whether small reads are over sooner than a thread could be handed them, as they are not on a cold disk."""
    writable = True
    process_local = False
    """Whether it lives in this process's memory, where other processes cannot reach it."""

    @property
    def service(self) -> str:
        """The server or account that holds it, which tells it from another place with the same URL. It may be empty."""
        return ""

    @property
    def address(self) -> str:
        """Text that tells this place from every other, and stays the same when a signature in its URL is renewed."""
        return f"{self.service} {Url(self.url).split_signature()[0]}"

    @abstractmethod
    def fetch(self, name: str, start: int = 0, length: int | None = None) -> tuple[Bytes, ObjectInfo]:
        """Return a range of an object, and facts about the whole object.

        With no `length`, the range runs to the end. It is shorter than was asked for if the object ends first.
        """

    @abstractmethod
    def stat(self, name: str) -> ObjectInfo: ...

    @abstractmethod
    def create(self, name: str, data: Bytes) -> bool:
        """Store an object atomically and durably unless the name is taken, and return whether this call stored it.

        Only True proves what happened. After False or an error, the object may still be ours, from a request whose
        reply was lost.
        """

    @abstractmethod
    def put(self, name: str, data: Bytes, *, durable: bool = True) -> None:
        """Store an object atomically, replacing any other of that name."""

    @abstractmethod
    def delete(self, names: Sequence[str]) -> None:
        """Remove objects, whether or not they exist."""

    @abstractmethod
    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        """Yield the name and size of every object below a folder, in no particular order."""

    def list_versions(self) -> Iterator[tuple[str, ObjectInfo | None]]:
        """Yield the name of every object, with what `stat` would say of it if the listing has that."""
        return ((name, None) for name, _ in self.list())

    @abstractmethod
    def children(self, prefix: str = "") -> Iterator[str]:
        """Yield the last part of the name of each object and folder directly in a folder."""

    def make_durable(self, name: str) -> None:  # noqa: B027
        """Make sure that an object which can be read will survive a power cut."""

    def prune(self, folder: str) -> None:  # noqa: B027
        """Remove the empty folders at and below one that will not be written to again."""

    def for_hints(self) -> Storage:
        """Return this storage as it should be used for an object that can be done without.

        Requests through it are hardly retried, and a refusal of one does not slow the others.
        """
        return self

    def as_sent(self) -> Storage:
        """Return this storage, but leaving on a web server's Content-Encoding. Such a file can only be read whole."""
        return self

    def read_each(self, name: str, spans: Sequence[tuple[int, int]]) -> builtins.list[bytes]:
        """Read some ranges of an object, each given by its start and length, and nothing else of it."""
        return [*self.map(lambda span: bytes(self.read(name, *span)), spans)]

    def read(self, name: str, start: int = 0, length: int | None = None) -> Bytes:
        return self.fetch(name, start, length)[0]

    def read_if_present(self, name: str, start: int = 0, length: int | None = None) -> Bytes | None:
        try:
            return self.read(name, start, length)
        except MissingObjectError:
            return None

    def stat_if_present(self, name: str) -> ObjectInfo | None:
        try:
            return self.stat(name)
        except MissingObjectError:
            return None

    def moved_to(self, url: str) -> Storage:
        """Return a storage for another URL on the same server, with the same keys. A ready store reaches no other."""
        raise MissingObjectError.at(url)

    def url_of(self, name: str) -> str:
        return Url(self.url).below(name)

    def map(self, request: Callable[[T], R], items: Sequence[T], ahead: int = PARALLEL_REQUESTS) -> Iterator[R]:
        """Make a request for each item, and yield the results in order. Remote ones go up to `ahead` at a time."""
        if not self.remote or len(items) < 2:
            return map(request, items)
        about_to_block()
        return self.runtime.map(request, items, ahead)
