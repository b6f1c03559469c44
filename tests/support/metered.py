"""A repository on disk whose reads and writes are counted."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import txstore
from txstore._storage.local import LocalStorage


@dataclass
class Usage:
    """The name and size of each read that found something, and of each write."""

    reads: list = field(default_factory=list)
    writes: list = field(default_factory=list)

    def reads_in(self, area):
        return [size for name, size in self.reads if name.startswith(area)]

    @property
    def bytes_written(self):
        return sum(size for _, size in self.writes)


class _Metered(LocalStorage):
    def __init__(self, root, usage):
        super().__init__(str(root), confined=True)
        self._usage = usage

    def fetch(self, name, start=0, length=None):
        data, info = super().fetch(name, start, length)
        self._usage.reads.append((name, len(data)))
        return data, info

    def create(self, name, data):
        self._usage.writes.append((name, len(data)))
        return super().create(name, data)

    def put(self, name, data, *, durable=True):
        self._usage.writes.append((name, len(data)))
        super().put(name, data, durable=durable)


@contextmanager
def metered(repo, **options):
    """Yields the same repository opened afresh, and its Usage."""
    usage = Usage()
    yield txstore.Repository.open(_Metered(repo.url.removeprefix("file://"), usage), **options), usage
