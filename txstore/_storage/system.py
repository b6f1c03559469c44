"""Covers what Linux, macOS and Windows do differently with files. Their paths as URLs are in `local`."""

from __future__ import annotations

import errno
import os
import re
import stat
import sys
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

WINDOWS = sys.platform == "win32"
UNSUPPORTED = frozenset({errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.ENOSYS})
"""The error numbers by which a file system says that it lacks an operation, rather than that the operation failed."""

_PAUSES_WHILE_IN_USE = (0.001, 0.01, 0.05, 0.2, 0.5, 1.0)
_JUNCTION = 0xA0000003  # the reparse tag, which `stat` has only on Windows
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*\\\x00-\x1f]|[. ]$|^(CON|PRN|AUX|NUL|COM[1-9]|LPT[1-9]) *(\.|$)', re.IGNORECASE)

_flush_drive: Callable[[int], object] | None = None
if sys.platform == "darwin":
    import fcntl

    def _full_fsync(descriptor: int) -> None:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)

    _flush_drive = _full_fsync


def sync_file(descriptor: int) -> None:
    """Make a file's contents survive a power cut.

    On macOS, fsync alone leaves the data in the drive's cache, so the drive is flushed. Some network mounts cannot do
    that, and there fsync is the best to be had.
    """
    if _flush_drive is not None:
        try:
            _flush_drive(descriptor)
            return
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
    os.fsync(descriptor)


def sync_folder(folder: str) -> None:
    """Make the names in a folder survive a power cut.

    It does nothing where folders cannot be synced: on Windows, and on some network mounts.
    """
    if WINDOWS:
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync_file(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


def when_not_in_use(operation: Callable[..., T], *arguments: object) -> T:
    """Call a file operation, and on Windows try it again for a moment if it is denied.

    Windows will not replace or delete a file that is open, or open one that is being replaced. Both soon pass.
    """
    for pause in _PAUSES_WHILE_IN_USE if WINDOWS else ():
        try:
            return operation(*arguments)
        except PermissionError:
            time.sleep(pause)
    return operation(*arguments)


def is_link(path: str) -> bool:
    """Say whether a path is a symbolic link, or on Windows a junction."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION


def is_reserved(name: str) -> bool:
    """Say whether a file cannot be called this. On Windows `a:b` is a hidden part of `a`, and `nul` is a device."""
    return WINDOWS and _NOT_ON_WINDOWS.search(name) is not None
