"""Lets a Unix group share a repository: what one member makes is open to the rest, whatever that member's umask.

Each new file and folder gets the group, and the group's permissions, of the repository's root.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
from typing import NamedTuple

from txstore._storage import system

_GROUP_BITS = stat.S_IRWXG | stat.S_ISGID
_UNFINISHED_FOLDER = re.compile(r"\.[0-9a-f]{16}\.mkdir")


class Group(NamedTuple):
    """The group of a repository's root, and its permissions there."""

    id: int
    permissions: int

    @classmethod
    def sharing(cls, root: str) -> Group | None:
        """Return the group that shares a root, or None if the root is neither group-writable nor setgid.

        Raises FileNotFoundError if there is no root yet.
        """
        status = os.stat(root)
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_ISGID) and not system.WINDOWS
        return cls(status.st_gid, status.st_mode & _GROUP_BITS) if is_shared else None

    def admit(self, descriptor: int) -> None:
        """Give the group a new file or folder, before that has its final name."""
        status = os.fstat(descriptor)
        mode = stat.S_IMODE(status.st_mode)
        granted = self.permissions if stat.S_ISDIR(status.st_mode) else self.permissions & (stat.S_IRGRP | stat.S_IWGRP)
        wanted = mode & ~_GROUP_BITS | granted
        try:
            if status.st_gid != self.id:  # first, so that no other group is ever let in
                os.fchown(descriptor, -1, self.id)
            if mode != wanted:
                os.fchmod(descriptor, wanted)
        except OSError as error:
            # The writer is not a member, or the mount decides permissions itself.
            if not isinstance(error, PermissionError) and error.errno not in system.UNSUPPORTED:
                raise

    def make_folders(self, folder: str) -> None:
        """Make a folder and any that it lacks above it, open to the group.

        Each is prepared under another name, so that no crash or race leaves one closed to the group.
        """
        if os.path.isdir(folder):
            return
        parent = os.path.dirname(folder)
        self.make_folders(parent)
        unfinished = os.path.join(parent, f".{os.urandom(8).hex()}.mkdir")
        os.mkdir(unfinished)
        try:
            descriptor = os.open(unfinished, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                self.admit(descriptor)
            finally:
                os.close(descriptor)
            os.rename(unfinished, folder)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.rmdir(unfinished)
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):  # or else another writer was first
                raise


def is_unfinished_folder(name: str) -> bool:
    """Say whether a name is one that `make_folders` prepares a folder under.

    Such a folder is empty, and may be closed to everyone but its maker, so listings skip it.
    """
    return _UNFINISHED_FOLDER.fullmatch(name) is not None
