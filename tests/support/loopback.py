"""The base of the small HTTP servers that run in a thread of the calling process."""

import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST = "127.0.0.1"


class Handler(BaseHTTPRequestHandler):
    """Hands each request to its server's `answer`, and knows how to reply."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if not self.server.quirk(self):
            self.server.answer(self)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_PROPFIND = do_GET

    def log_message(self, *arguments):
        pass

    @property
    def body_length(self):
        return int(self.headers.get("Content-Length", 0))

    def read_body(self):
        return self.rfile.read(self.body_length)

    def send_head(self, status, headers):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status, body=b"", headers=None):
        self.send_head(status, {**(headers or {}), "Content-Length": len(body)}.items())
        if self.command != "HEAD":
            self.wfile.write(body)

    def refuse(self, status, body=b"", headers=None):
        """For a quirk: answers in the server's place."""
        self.read_body()
        self.reply(status, body, headers)
        return True

    def reply_with_object(self, data, headers, *, ranges=True):
        """Answers a GET or HEAD of `data`, honouring If-Match and, unless told otherwise, Range."""
        wanted_etag = self.headers.get("If-Match")
        if wanted_etag and "ETag" in headers and wanted_etag != headers["ETag"]:
            return self.reply(412)
        bounds = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if not (ranges and bounds):
            return self.reply(200, data, headers)
        first, last = bounds.groups()
        start = int(first) if first else max(len(data) - int(last), 0)
        stop = min(int(last) + 1, len(data)) if first and last else len(data)
        if start >= stop:
            return self.reply(416, headers={"Content-Range": f"bytes */{len(data)}"})
        content_range = f"bytes {start}-{stop - 1}/{len(data)}"
        return self.reply(206, data[start:stop], {**headers, "Content-Range": content_range})


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free loopback port for the length of a `with` block. Subclasses define `answer(request)`.

    To make one misbehave, set `quirk(request)`. It sees each request first, and returns True if it has answered.
    """

    request_queue_size = 512
    block_on_close = False

    def __init__(self):
        super().__init__((HOST, 0), Handler)
        self.quirk = lambda request: False
        self.address = f"{HOST}:{self.server_port}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        # Clients hang up whenever they time out or are killed.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)
