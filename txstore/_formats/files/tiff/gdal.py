"""Opens a TIFF file in GDAL, which gets to see only that file and its *sidecars*: those beside it that describe it."""

from __future__ import annotations

import contextlib
import io
import posixpath
import uuid
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import rasterio
import tifffile
from rasterio.abc import FileContainer
from rasterio.io import MemoryFile

from txstore._errors import TxstoreError
from txstore._formats.files.kinds import SIGNATURE_BYTES, kind_of
from txstore._formats.files.sidecars import AFTER_THE_NAME, AUXILIARY, ESRI_XML, MASK, PLACING
from txstore._storage.input_files import File

_REMOTE_READ_BYTES = 64 << 10
_SHOWN_STEM = "image"
_SHOWN_NAME = f"{_SHOWN_STEM}.tif"
_NOT_SHOWN = {b"<CategoryNames": "category names", b"<GDALRasterAttributeTable": "attribute tables"}
_LONGEST_SEARCHED_BYTES = 16 << 20
_LARGEST_PLACING_BYTES = 1 << 20
# People set the first two to save requests, and an import must not depend on who runs it.
_SETTINGS = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE", "GDAL_PAM_ENABLED": "YES", "GDAL_CACHEMAX": 128 << 20}
_SETTINGS |= {"GTIFF_REPORT_COMPD_CS": "YES", "PROJ_NETWORK": "OFF"}


class Folder(FileContainer):  # type: ignore[misc]
    """The file's folder as GDAL sees it. The file has a plain name there, as GDAL gives meaning to some characters."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._files: dict[str, File | None] = {_SHOWN_NAME: file}
        self._failure: TxstoreError | None = None

    @contextlib.contextmanager
    def asking(self) -> Iterator[None]:
        """Raise a failure of the storage in the block. GDAL would take it for a file that is not there."""
        try:
            yield
        finally:
            if self._failure is not None:
                raise self._failure

    def _find(self, path: str) -> File | None:
        if path not in self._files:
            try:
                self._files[path] = self._sidecar(path)
            except TxstoreError as error:
                self._files[path], self._failure = None, error
        return self._files[path]

    def _sidecar(self, path: str) -> File | None:
        if path == _SHOWN_STEM + ESRI_XML:
            return self._file.beside(posixpath.splitext(self._file.base_name)[0] + ESRI_XML)
        if (ending := path.removeprefix(_SHOWN_NAME)) not in AFTER_THE_NAME:
            return None
        found = self._file.beside(self._file.base_name + ending)
        # GDAL opens a mask in any of its formats, and some of those name other files and servers.
        if found is not None and ending.lower() == MASK and kind_of(found.read(0, SIGNATURE_BYTES)) != "tiff":
            raise TxstoreError(f"its mask {found} is not a TIFF file")
        return found

    def left_out(self) -> list[str]:
        """Return notes on what GDAL has read from a sidecar, and rasterio does not show."""
        sidecar = self._find(_SHOWN_NAME + AUXILIARY)
        text = b"" if sidecar is None else sidecar.read(0, _LONGEST_SEARCHED_BYTES)
        return [f"The {what} of a TIFF file's bands are left out." for tag, what in _NOT_SHOWN.items() if tag in text]

    def mask_versions(self) -> list[object]:
        """Return the version of any mask that GDAL has found beside the file."""
        return [file.info.version for path, file in self._files.items() if file and path.lower().endswith(MASK)]

    @property
    def has_sidecars(self) -> bool:
        """Whether GDAL has found any."""
        return any(file is not None for path, file in self._files.items() if path != _SHOWN_NAME)

    @property
    def has_esri_xml(self) -> bool:
        """Whether GDAL has found the sidecar that it takes a reference system from, if the image has none."""
        return self._files.get(_SHOWN_STEM + ESRI_XML) is not None

    def _existing(self, path: str) -> File:
        if (file := self._find(path)) is None:
            raise FileNotFoundError(path)
        return file

    def open(self, path: str, mode: str = "r", **_: Any) -> IO[bytes]:
        if mode.strip("rbt"):
            raise PermissionError(path)
        return self._existing(path).open(_REMOTE_READ_BYTES)

    def isfile(self, path: str) -> bool:
        return self._find(path) is not None

    def size(self, path: str) -> int:
        return self._existing(path).size

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


@contextlib.contextmanager
def opening(folder: Folder) -> Iterator[Any]:
    """Give the file's first image as a dataset of rasterio's. Raises RasterioIOError if GDAL cannot open it."""
    with rasterio.Env(**_SETTINGS), rasterio.open(_SHOWN_NAME, driver="GTiff", opener=folder) as dataset:
        # GDAL would open that as it looks for a mask, wherever it is.
        if dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
            raise ValueError("its metadata has GDAL open another file, as OVERVIEW_FILE. Take that item out")
        yield dataset


@contextlib.contextmanager
def placed_by_sidecars(file: File) -> Iterator[Any]:
    """Give a blank image that lies where a file's world file or the like puts it, or None if it has no such sidecar.

    GDAL cannot read lines of text through rasterio's openers. So those are put beside this stand-in, in memory.
    """
    stem, suffix = posixpath.splitext(file.base_name)
    endings = {ending: ending for ending in PLACING} | {f"{suffix.lower()}w": ".tifw"}
    with contextlib.ExitStack() as stack:
        folder, is_any = uuid.uuid4().hex, False
        for ending, shown in endings.items():
            if sidecar := file.beside(stem + ending) or file.beside(stem + ending.upper()):
                text, is_any = sidecar.read(0, _LARGEST_PLACING_BYTES), True
                stack.enter_context(MemoryFile(text or b" ", dirname=folder, filename=_SHOWN_STEM + shown))
        if not is_any:
            yield None
            return
        blank = io.BytesIO()
        tifffile.imwrite(blank, np.zeros((1, 1), np.uint8))
        image = stack.enter_context(MemoryFile(blank.getvalue(), dirname=folder, filename=_SHOWN_NAME))
        yield stack.enter_context(image.open(driver="GTiff"))
