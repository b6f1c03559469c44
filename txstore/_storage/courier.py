"""Makes the remote requests of a forked process, in which obstore would hang, from a process that was started afresh.

That process is the *courier*. A forked process starts one with its first request, and the courier ends when it does.
Each request under way has a socket of its own, and a thread in the courier. Over it go the pickled storage, the name of
a method and its arguments, and back comes the result or the error.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from functools import lru_cache
from multiprocessing.connection import Connection as Channel
from typing import Any

from txstore._errors import StorageError, TxstoreError, without_secrets
from txstore._runtime import new_lock
from txstore._upstream import at_workers_exit

_STORAGES_KEPT = 256
_ITEMS_AT_ONCE = 1000

_lock = new_lock()
_couriers: dict[int, _Courier] = {}
"""By the id of the process that each works for, since a fork inherits this too."""


def ask(url: str, storage: bytes, method: str, *arguments: Any, **options: Any) -> Any:
    """Have the courier call a method of a pickled storage, and return the result. `url` names it in errors."""
    [result] = ask_for_each(url, storage, method, *arguments, **options)
    return result


def ask_for_each(url: str, storage: bytes, method: str, *arguments: Any, **options: Any) -> Iterator[Any]:
    """Do as `ask` does, for a method that yields its results."""
    try:
        with _own_courier().channel() as channel:
            channel.send_bytes(_pickled((storage, method, arguments, options)))
            is_last = False
            while not is_last:
                results, error, is_last = channel.recv()
                yield from results
    except (EOFError, OSError):
        raise StorageError(
            f"Cannot reach {url}: the process that makes the requests of this forked one has ended, or cannot start. "
            "Try again, or start workers with multiprocessing.get_context('spawn')."
        ) from None
    if error is not None:
        raise error


def _own_courier() -> _Courier:
    with _lock:
        courier = _couriers.get(os.getpid())
        if courier is None or courier.has_ended:
            courier = _couriers[os.getpid()] = _Courier()
        return courier


class _Courier:
    """The forked process's end."""

    def __init__(self) -> None:
        self._idle: list[Channel] = []
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # so that Ctrl-C at a terminal is left to the program
            )
        # It would end anyway, but in a container there may be nobody else to collect it.
        at_workers_exit(self._stop)

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    @contextlib.contextmanager
    def channel(self) -> Iterator[Channel]:
        """Lend a channel for one request. It is used again only if the whole reply was read."""
        try:
            channel = self._idle.pop()
        except IndexError:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
                channel = Channel(ours.detach())
        try:
            yield channel
        except BaseException:
            channel.close()
            raise
        self._idle.append(channel)

    def _stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._control.close()


def serve() -> None:
    """Be a courier, until the process at the other end of the standard input has ended."""
    control = socket.socket(fileno=sys.stdin.fileno())
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        threading.Thread(target=_answer, args=[Channel(descriptors[0])], daemon=True).start()
    os._exit(0)  # without waiting for requests whose answers nobody will read


def _answer(channel: Channel) -> None:
    with channel, contextlib.suppress(EOFError, OSError):
        while True:
            for reply in _replies(*channel.recv()):
                channel.send_bytes(_pickled(reply))


def _replies(
    storage: bytes, method: str, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Iterator[tuple[list[Any], TxstoreError | None, bool]]:
    """Yield the messages that answer a request. Each has some results, any error, and whether it is the last."""
    try:
        result = getattr(_unpickled(storage), method)(*arguments, **options)
        if not isinstance(result, Iterator):
            yield [result], None, True
            return
        while batch := list(itertools.islice(result, _ITEMS_AT_ONCE)):
            yield batch, None, False
        yield [], None, True
    except TxstoreError as error:
        yield [], error, True
    except Exception as error:
        yield [], StorageError(f"A request of a forked process failed: {without_secrets(repr(error))}"), True


_unpickled = lru_cache(_STORAGES_KEPT)(pickle.loads)
"""So that a storage keeps its connections from one request to the next."""


def _pickled(message: object) -> memoryview:
    pickler = pickle.Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {memoryview: lambda view: (bytes, (view.tobytes(),))}
    pickler.dump(message)
    return stream.getbuffer()
