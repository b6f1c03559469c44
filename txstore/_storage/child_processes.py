"""Tells whether this process was forked after obstore had started its threads.

Those threads do not survive a fork. A request from the child would hang, and can crash the parent, so it is left to a
`courier`.
"""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

import obstore
from obstore.store import MemoryStore

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
_SECONDS_TO_START = 2

_user: int | None = None
"""The id of the process in which obstore works, or None before the first request.

It is 0 if that is an unknown process which we were forked from.
"""


def obstore_works_here() -> bool:
    """Say whether this process can make requests itself. Ask before every one."""
    global _user
    if _user is None:
        _user = 0 if _is_forked() and not _obstore_has_threads() else os.getpid()
    return _user == os.getpid()


def _is_forked() -> bool:
    """Say whether this process was forked, and has not started a new program since.

    Only Linux tells, and only there is forking the usual way to start a worker. Elsewhere the answer is False.
    """
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _obstore_has_threads() -> bool:
    """Make a call that starts obstore's threads, and see whether they appear in this process.

    They do not if another library had the parent start them. The call needs none of them, so it cannot hang.
    """
    with contextlib.suppress(FileNotFoundError):
        obstore.head(MemoryStore(), "absent")
    deadline = time.monotonic() + _SECONDS_TO_START
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):  # some other thread has just ended
            if any(name.read_bytes().startswith(b"tokio") for name in Path("/proc/self/task").glob("*/comm")):
                return True
        time.sleep(0.002)
    return False
