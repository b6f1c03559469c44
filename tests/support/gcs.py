"""As much of Google Cloud Storage's XML API as txstore uses. No emulator works with obstore."""

import itertools
import json
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import format_datetime
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from tests.support.locations import BUCKET, Location, unique_name
from tests.support.loopback import LoopbackServer


def service_account_key(endpoint):
    """A key that sends every request to `endpoint` and looks up no token."""
    blanks = dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
    return json.dumps({"gcs_base_url": endpoint, "disable_oauth": True, **blanks})


@dataclass
class _Object:
    data: bytes
    generation: int
    written_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def headers(self):
        return {
            "ETag": f'"{self.generation}"',
            "Last-Modified": format_datetime(self.written_at, usegmt=True),
            "x-goog-generation": self.generation,
        }


class GcsMock(LoopbackServer):
    """One bucket in memory. With `conditional=False` it ignores create-if-absent, as some emulators do."""

    def __init__(self, *, conditional=True):
        super().__init__()
        self.objects = {}
        self.conditional = conditional
        self._generations = itertools.count(1)
        self._lock = threading.Lock()

    def location(self, endpoint=None):
        options = {
            "service_account_key": service_account_key(endpoint or self.url),
            "client_options": {"allow_http": True},
        }
        return Location("gcs", f"gs://{BUCKET}/{unique_name()}", options)

    def answer(self, request):
        body = request.read_body()
        url = urlsplit(request.path)
        name = unquote(url.path).removeprefix(f"/{BUCKET}").removeprefix("/")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        if not name:
            return request.reply(200, self._listing(query.get("prefix", ""), query.get("delimiter")).encode())
        if request.command == "POST":
            return request.reply(501, b"This mock has no multipart uploads.")
        if request.command == "PUT":
            return self._put(request, name, body)
        found = self.objects.pop(name, None) if request.command == "DELETE" else self.objects.get(name)
        if found is None:
            return request.reply(404)
        if request.command == "DELETE":
            return request.reply(204)
        return request.reply_with_object(found.data, found.headers)

    def _put(self, request, name, body):
        only_if_absent = self.conditional and request.headers.get("x-goog-if-generation-match") == "0"
        with self._lock:
            if only_if_absent and name in self.objects:
                return request.reply(412)
            self.objects[name] = _Object(body, next(self._generations))
            return request.reply(200, headers=self.objects[name].headers)

    def _listing(self, prefix, delimiter):
        files, folders = [], set()
        for name, found in sorted(self.objects.copy().items()):
            if not name.startswith(prefix):
                continue
            if delimiter and delimiter in name[len(prefix) :]:
                folders.add(name[: name.index(delimiter, len(prefix)) + 1])
                continue
            files.append(
                f"<Contents><Key>{escape(name)}</Key><Size>{len(found.data)}</Size><ETag>{found.headers['ETag']}</ETag>"
                f"<LastModified>{found.written_at.isoformat()}</LastModified></Contents>"
            )
        common = [f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>" for name in sorted(folders)]
        return f"<ListBucketResult>{''.join(files + common)}</ListBucketResult>"
