"""Looking at a repository's files behind its back."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import txstore


def folder_of(repo):
    return Path(repo.url.removeprefix("file://"))


def files(folder, area=""):
    """The bytes of every file, by its name within the folder."""
    found = sorted(path for path in (folder / area).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def reopened(repo, **options):
    return txstore.Repository.open(repo.url, **options)


def collect_everything(repo):
    """Expire all that can expire, and collect with no grace period."""
    repo.expire_snapshots(datetime.now(UTC) + timedelta(seconds=1))
    return repo.garbage_collect(grace=timedelta(0))
