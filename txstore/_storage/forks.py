"""obstore's threads do not survive a fork. A request from the child then hangs, and can crash the parent."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

import obstore
from obstore.store import MemoryStore

from txstore._errors import TxstoreError

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
_SECONDS_TO_START = 2

_user: int | None = None
"""The process in which obstore works. 0 if that is one which we were forked from."""


def refuse_forked_child(url: str) -> None:
    global _user
    if _user is None:
        _user = 0 if _is_forked() and not _obstore_has_threads() else os.getpid()
    if _user != os.getpid():
        raise TxstoreError(
            f"Cannot reach {url} from a process that was forked after its parent used an object store: the request "
            "would hang. Start workers with multiprocessing.get_context('spawn')."
        )


def _is_forked() -> bool:
    """Only Linux tells, and only there is forking the usual way to start a worker."""
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _obstore_has_threads() -> bool:
    """Any call starts them, unless another library had the parent start them. This call needs none of them."""
    with contextlib.suppress(FileNotFoundError):
        obstore.head(MemoryStore(), "absent")
    deadline = time.monotonic() + _SECONDS_TO_START
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):  # some other thread has just ended
            if any(name.read_bytes().startswith(b"tokio") for name in Path("/proc/self/task").glob("*/comm")):
                return True
        time.sleep(0.002)
    return False
