"""A plain web host for a folder: no listing and no writing."""

from email.utils import formatdate
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.support.loopback import LoopbackServer


class StaticHost(LoopbackServer):
    """`ranges=False` ignores Range, `validators=False` sends no ETag or date, `missing=403` hides what is absent."""

    def __init__(self, folder, *, ranges=True, validators=True, missing=404):
        super().__init__()
        self._folder = Path(folder).resolve()
        self._ranges = ranges
        self._validators = validators
        self._missing = missing

    def answer(self, request):
        request.read_body()
        if request.command not in ("GET", "HEAD"):
            return request.reply(405)
        path = (self._folder / unquote(urlsplit(request.path).path).lstrip("/")).resolve()
        if not (path.is_relative_to(self._folder) and path.is_file()):
            return request.reply(self._missing)
        stat = path.stat()
        validators = {
            "ETag": f'"{stat.st_mtime_ns:x}-{stat.st_size:x}"',
            "Last-Modified": formatdate(stat.st_mtime, usegmt=True),
        }
        return request.reply_with_object(path.read_bytes(), validators if self._validators else {}, ranges=self._ranges)
