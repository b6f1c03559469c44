"""A *worker* is a process that parses files for this one, so that no file can crash or hang the user's program.

It also keeps the parsers' libraries out of that program, with their locks, their settings and what they print. It opens
local files itself, and asks this process for the bytes of any other, so it has no credentials.

Workers are plain subprocesses, because multiprocessing would either fork a process that has threads or run the user's
script again. Tasks and replies are pickled over their standard streams.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, TypeVar

from txstore._errors import TxstoreError
from txstore._formats.files.fetched import FetchedFiles
from txstore._formats.files.kinds import MissingParserError, OpenFile
from txstore._model.limits import MiB
from txstore._model.part import Part
from txstore._storage.base import Bytes, ObjectInfo, Storage
from txstore._storage.input_files import Readable
from txstore._storage.urls import Url

T = TypeVar("T")

Work = Callable[[OpenFile], T]
"""Something to find out about a file. It and its result must pickle."""

_GREETING = b"txstore worker\n"
_SECONDS_A_TASK = 30
_SECONDS_A_MIB = 2
_LIBRARY_VARIABLES = ("ECCODES_", "GDAL_", "GRIB_", "GTIFF_", "HDF5_", "PROJ_")


class CrashError(ValueError):
    """A worker ended in the middle of a task."""


class Place(NamedTuple):
    """Where a file is."""

    storage: Storage
    name: str
    """Empty if the storage is that one file, as for a web URL with special characters."""

    def as_a_worker_sees_it(self) -> tuple[Readable, str]:
        """Return a folder and a name in it, so that a worker can also name the files beside this one."""
        url = Url(self.storage.url)
        if url.is_local:
            return self
        if self.name:
            return _Relay(self.storage.url_of("")), self.name
        folder, _, name = url.without_query.rpartition("/")
        return _Relay(folder + url.query), name

    def beside(self, name: str) -> Place:
        """Return the place of the file that a worker means by a name."""
        if self.name:
            return Place(self.storage, name)
        folder, own_name = self.as_a_worker_sees_it()
        return self if name == own_name else Place(self.storage.moved_to(folder.url_of(name)), "")


class _Task(NamedTuple):
    source: Readable
    name: str
    work: Work[Any]


class _Request(NamedTuple):
    """What a worker asks of a file's storage: a `span`, or just some small `pieces`, or else its size and version."""

    name: str
    span: tuple[int, int | None] | None = None
    pieces: Sequence[tuple[int, int]] | None = None


class _Reply(NamedTuple):
    result: Any = None
    error: Exception | None = None

    def unwrapped(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.result


def circumstances() -> object:
    """Return all that a worker takes from this process as it starts. One that began under others must not be reused."""
    settings = {name: value for name, value in os.environ.items() if name.startswith(_LIBRARY_VARIABLES)}
    return list(sys.path), _barred_modules(), settings


def _barred_modules() -> list[str]:
    return [name for name, module in sys.modules.copy().items() if module is None]


class Worker:
    """This process's end of a worker. It takes one task at a time."""

    def __init__(self) -> None:
        self.circumstances = circumstances()
        self.is_ready = True
        """False while it has a task, and for good if that was cut short."""
        command = [sys.executable, "-P", "-c", f"import {__name__} as module; module.serve()", *_barred_modules()]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "OPENBLAS_NUM_THREADS": "1",
        }
        pipe = subprocess.PIPE
        cannot_start = MissingParserError(
            f"Files are parsed in another process, and {sys.executable!r} did not start as one. "
            "Check that sys.executable is a Python that can import txstore."
        )
        try:
            # In a session of its own, it does not get Ctrl-C. It ends when its input does.
            self._process: Any = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment, start_new_session=True
            )
        except OSError as error:
            raise cannot_start from error
        if not any(line.endswith(_GREETING) for line in self._process.stdout or ()):  # Python may print as it starts
            self.stop()
            raise cannot_start

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(self, place: Place, work: Work[T], fetched: FetchedFiles) -> T:
        """Do some work on a file. Raises a TxstoreError, or a ValueError that says what is wrong with the file."""
        self.is_ready = False
        message = self._exchange(_Task(*place.as_a_worker_sees_it(), work))
        while isinstance(message, _Request):
            message = self._exchange(_answer(message, place, fetched))
        self.is_ready = True
        result: T = message.unwrapped()
        return result

    def close_file(self) -> None:
        """Have it close the file of its last task, which it keeps open for the next."""
        self.is_ready = False
        with contextlib.suppress(ValueError):
            self._exchange(None)
            self.is_ready = True

    def stop(self) -> None:
        self.is_ready = False
        self._process.kill()
        with contextlib.suppress(OSError), self._process:
            pass

    def _exchange(self, message: object) -> Any:
        try:
            _send(message, self._process.stdin)
            return pickle.load(self._process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.stop()
        if hasattr(signal, "SIGPROF") and self._process.returncode == -signal.SIGPROF:
            raise ValueError("its parser did not finish, so it is probably damaged")
        raise CrashError("its parser crashed on it, so it is probably damaged")


def _answer(request: _Request, place: Place, fetched: FetchedFiles) -> _Reply:
    try:
        storage, name = place.beside(request.name)
        if request.pieces is not None:
            return _Reply(storage.read_each(name, request.pieces))
        if request.span is None:
            return _Reply(fetched.stat(storage, name))
        data, state = fetched.fetch(storage, name, *request.span)
        return _Reply((bytes(data), state))
    except TxstoreError as error:
        return _Reply(error=error)


def _send(message: object, stream: IO[bytes]) -> None:
    stream.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    stream.flush()


# The worker's own end

_replies: IO[bytes]


@dataclass(frozen=True)
class _Relay:
    """Stands in a worker for a storage that only its parent reaches."""

    url: str
    remote = True

    def url_of(self, name: str) -> str:
        return Url(self.url).below(name)

    def stat(self, name: str) -> ObjectInfo:
        state: ObjectInfo = self._ask(_Request(name))
        return state

    def fetch(self, name: str, start: int = 0, length: int | None = None) -> tuple[Bytes, ObjectInfo]:
        data, state = self._ask(_Request(name, (start, length)))
        return data, state

    def read_each(self, name: str, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        pieces: list[bytes] = self._ask(_Request(name, pieces=spans))
        return pieces

    def _ask(self, request: _Request) -> Any:
        _send(request, _replies)
        return pickle.load(sys.stdin.buffer).unwrapped()


def serve() -> None:
    """Run as a worker: answer each task from standard input until that ends.

    Standard output is kept for the replies, and whatever a parser prints goes to standard error instead.
    """
    global _replies
    _replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _replies.write(_GREETING)
    _replies.flush()
    sys.modules.update(dict.fromkeys(sys.argv[1:]))  # type: ignore[arg-type]
    opened: OpenFile | None = None
    with contextlib.suppress(EOFError):
        while True:
            task = pickle.load(sys.stdin.buffer)  # or else None, to have the file closed
            if opened is not None and (task is None or opened.url != task.source.url_of(task.name)):
                opened.close()
                opened = None
            if task is None:
                _send(_Reply(), _replies)
            else:
                opened = opened or OpenFile(task.source, task.name)
                _send(_within_time(task, opened), _replies)


def _within_time(task: _Task, opened: OpenFile) -> _Reply:
    """Do some work, or else die once it has had its share of the processor. Waiting for bytes does not count."""
    try:
        if hasattr(signal, "setitimer"):
            size = task.source.stat(task.name).size
            signal.setitimer(signal.ITIMER_PROF, _SECONDS_A_TASK + _SECONDS_A_MIB * size / MiB)
        return _Reply(task.work(opened))
    except TxstoreError as error:
        return _Reply(error=error)
    except Exception as error:  # parsers raise all manner of exceptions, and not all of those pickle
        return _Reply(error=ValueError(Part.failed(error).problem))
