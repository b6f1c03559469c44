"""A snapshot as a read-only fsspec file system: `txstore://@REV/path::REPO`."""

from __future__ import annotations

import errno
import io
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn
from urllib.parse import unquote

from fsspec.asyn import AsyncFileSystem
from fsspec.spec import AbstractBufferedFile

from txstore._api.door import Item
from txstore._api.repository import ACCESS_OPTIONS, Repository
from txstore._errors import TxstoreError
from txstore._export.view import View
from txstore._format.keys import join
from txstore._runtime import in_thread
from txstore._storage.urls import Url

_SCHEME = "txstore://"


class FileSystem(AsyncFileSystem):  # type: ignore[misc]
    """One snapshot as files. Which one is settled when it is made, and its pickles show the same.

    `repo` names the repository if the URL does not. `view` and `consolidated` are as for `export_zarr`, and the other
    options as for `Repository.open`. Only a key that is absent raises FileNotFoundError, which zarr reads as fill.
    """

    protocol = "txstore"
    cachable = False  # or opening a branch again after a commit would give the old snapshot

    def __init__(
        self,
        fo: str | None = None,
        target_protocol: str | None = None,
        target_options: Mapping[str, Any] | None = None,
        *,
        repo: Any = None,
        rev: str | None = None,
        as_of: datetime | None = None,
        view: str = "stored",
        consolidated: bool = True,
        asynchronous: bool = False,
        loop: Any = None,
        **access: Any,
    ) -> None:
        super().__init__(asynchronous=asynchronous, loop=loop)
        if unknown := sorted({*access, *(target_options or ())} - set(ACCESS_OPTIONS)):
            raise TxstoreError(
                f"A txstore URL has no option {unknown[0]!r}. Those for a bucket go in "
                "storage_options={'txstore': {'storage_options': {...}}}."
            )
        if (repo is None) == (fo is None):
            raise TxstoreError("Name the repository once: as in 'txstore://@main::./weather', or with the option repo.")
        if repo is None:
            is_whole = target_protocol in (None, "file", "local") or Url(str(fo)).scheme
            repo = fo if is_whole else f"{target_protocol}://{str(fo).lstrip('/')}"  # fsspec strips the scheme
        opened = repo if isinstance(repo, Repository) else Repository.open(repo, **access)
        session = opened.readonly_session(rev=rev, as_of=as_of)
        self._view = View(session, view, consolidated=consolidated)
        self._revs = {rev or "main", session.snapshot_id}
        self._pinned = {"rev": session.snapshot_id, "view": view, "consolidated": consolidated, **access}
        self._pinned["repo"] = opened.url if repo is not opened and (fo or Url(opened.url).is_local) else repo
        self._strip_protocol = self._path_in_snapshot  # type: ignore[method-assign]

    # fsspec and zarr make pickles, twins and Dask's tokens from these three, so each must name the snapshot.

    @property
    def storage_options(self) -> dict[str, Any]:
        return self._pinned | {"asynchronous": self.asynchronous}

    @storage_options.setter
    def storage_options(self, given: dict[str, Any]) -> None:
        pass

    @property
    def storage_args(self) -> tuple[()]:
        return ()

    @storage_args.setter
    def storage_args(self, given: tuple[Any, ...]) -> None:
        pass

    @property
    def _fs_token(self) -> str:
        return f"{self._view.session.snapshot_id}-{self._view.name}-{self._pinned['consolidated']}"

    @staticmethod
    def _get_kwargs_from_urls(url: str) -> dict[str, str]:
        rev, _ = _split(url)
        return {} if rev is None else {"rev": rev}

    @classmethod
    def _strip_protocol(cls, url: Any) -> Any:
        return [_split(str(each))[1] for each in url] if isinstance(url, list) else _split(str(url))[1]

    def _path_in_snapshot(self, url: Any) -> Any:
        if isinstance(url, list):
            return [self._path_in_snapshot(each) for each in url]
        rev, path = _split(str(url))
        if rev is not None and rev not in self._revs:
            raise TxstoreError(f"This file system shows another snapshot than {rev!r}. Open that URL by itself.")
        return path

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None, **ignored: Any) -> bytes:
        return await in_thread(self.read_part, path, start, end)

    async def _info(self, path: str, **ignored: Any) -> dict[str, Any]:
        return await in_thread(self._describe, self._path_in_snapshot(path))

    async def _exists(self, path: str, **ignored: Any) -> bool:
        try:
            await self._info(path)
        except FileNotFoundError:
            return False
        return True

    async def _ls(self, path: str, detail: bool = True, **ignored: Any) -> list[Any]:
        return await in_thread(self._list, self._path_in_snapshot(path), detail)

    async def _get_file(self, rpath: str, lpath: str, **ignored: Any) -> None:
        await in_thread(self._download, self._path_in_snapshot(rpath), lpath)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> io.IOBase:
        if mode != "rb":
            self._refuse()
        file: io.IOBase = _SnapshotFile(self, path, mode, size=self._item(path).size, **options)
        return file

    def _refuse(self) -> NoReturn:
        raise TxstoreError("A txstore URL is read-only. To write, use repository.transaction(branch, message=...).")

    async def _write(self, *arguments: Any, **options: Any) -> NoReturn:
        self._refuse()

    _pipe_file = _put_file = _cp_file = _rm_file = _rm = _write

    def _item(self, path: str) -> Item:
        item = self._view.find(self._path_in_snapshot(path).lstrip("/"))
        if item is None:
            raise FileNotFoundError(errno.ENOENT, "There is no such key in the snapshot", path)
        return item

    def read_part(self, path: str, start: int | None, end: int | None) -> bytes:
        return bytes(self._item(path).read(slice(start, end)))

    def _download(self, path: str, local: str) -> None:
        if self._describe(path)["type"] == "file":
            data = self.read_part(path, None, None)
            with open(local, "wb") as file:
                file.write(data)

    def _describe(self, path: str) -> dict[str, Any]:
        key = path.strip("/")
        if item := self._view.find(key):
            return {"name": path, "type": "file", "size": item.size}
        if key and not self._view.has_folder(key):
            raise FileNotFoundError(errno.ENOENT, "There is no such key or folder in the snapshot", path)
        return {"name": path, "type": "directory", "size": 0}

    def _list(self, path: str, detail: bool) -> list[Any]:
        # zarr 3.1 strips what it asked for as text, so a leading slash must come back.
        root, folder = "/" * path.startswith("/"), path.strip("/")
        names = [root + join(folder, name) for name in self._view.children(folder)] or [path]
        if names == [path] and self._describe(path)["type"] == "directory":
            return []
        return [self._describe(name) for name in names] if detail else names


class _SnapshotFile(AbstractBufferedFile):  # type: ignore[misc]
    def _fetch_range(self, start: int, end: int) -> bytes:
        data: bytes = self.fs.read_part(self.path, start, end)
        return data


def _split(url: str) -> tuple[str | None, str]:
    """Return the rev in a URL, if there is one, and the path. A bare path has no rev, as a key may begin with `@`."""
    path = url.removeprefix(_SCHEME)
    if path == url or not path.startswith("@"):
        return None, path.rstrip("/") or "/" * url.startswith("/")
    rev, _, path = path[1:].partition("/")
    return unquote(rev), path.rstrip("/")
