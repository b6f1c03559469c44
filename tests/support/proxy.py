"""An HTTP proxy in front of a loopback server, which counts, delays, throttles and breaks requests."""

import enum
import http.client
import re
import socket
import struct
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from tests.support.loopback import LoopbackServer

_BLOCK_BYTES = 64 * 1024
_PATIENCE_SECONDS = 120
_HOP_HEADERS = {"connection", "keep-alive", "transfer-encoding", "content-length", "expect"}
_CONFLICT_BODY = b"<Error><Code>ConditionalRequestConflict</Code></Error>"


class Fault(enum.Enum):
    """What becomes of a request. After a STORED fault the server has carried it out; after the others it has not."""

    CONFLICT_409 = enum.auto()
    UNAVAILABLE_503 = enum.auto()
    STORED_THEN_CLOSED = enum.auto()
    STORED_THEN_500 = enum.auto()
    STORED_THEN_503 = enum.auto()
    STORED_THEN_RESET = enum.auto()
    STORED_THEN_TIMEOUT = enum.auto()


@dataclass
class Request:
    """`round_trip` is 1 more than that of the deepest request which had been answered when this one arrived."""

    method: str
    path: str
    round_trip: int
    sent: int
    received: int = 0
    status: int | None = None
    fault: Fault | None = None


@dataclass
class Traffic:
    """Requests in order of arrival. Bytes are those of the bodies, as the client sees them."""

    requests: list[Request] = field(default_factory=list)
    round_trips: int = 0

    @property
    def sent(self):
        return sum(request.sent for request in self.requests)

    @property
    def received(self):
        return sum(request.received for request in self.requests)

    @property
    def faults(self):
        return [request.fault for request in self.requests if request.fault]

    def __len__(self):
        return len(self.requests)

    def __repr__(self):
        return "\n".join(f"{r.round_trip}: {r.method} {r.path} -> {r.status}, {r.received} B" for r in self.requests)


@dataclass
class _Rule:
    fault: Fault
    method: str
    path: str
    remaining: float
    after: Fault | None


class Proxy(LoopbackServer):
    """`delay` (seconds a request) and `bytes_per_second` (shared by all connections) may be changed at any time.

    Requests that a client sends together count as one round trip only if they overlap, so count with a delay.
    """

    def __init__(self, upstream_url, *, delay=0.0, bytes_per_second=None):
        super().__init__()
        self.delay = delay
        self.bytes_per_second = bytes_per_second
        self.traffic = Traffic()
        self._upstream = urlsplit(upstream_url).netloc
        self._rules = []
        self._link_free_at = 0.0
        self._lock = threading.Lock()

    @contextmanager
    def recording(self):
        """Yields the `Traffic` of the block."""
        self.traffic = Traffic()
        try:
            yield self.traffic
        finally:
            self.traffic = Traffic()

    def inject(self, fault, *, method="PUT", path="", times=1, after=None):
        """Breaks the next requests whose decoded path holds the pattern `path`.

        `times` may be `math.inf`. With `after`, the rule waits until that other fault has happened.
        """
        self._rules.append(_Rule(fault, method, path, times, after))

    def heal(self):
        self._rules = []

    def answer(self, client):
        traffic = self.traffic
        with self._lock:
            request = Request(client.command, unquote(client.path), traffic.round_trips + 1, client.body_length)
            request.fault = self._take_fault(request)
            traffic.requests.append(request)
        body = self._receive(client)
        time.sleep(self.delay)
        status, headers, reply = self._reply_to(client, body, request.fault)
        with self._lock:
            request.status, request.received = status, len(reply)
            traffic.round_trips = max(traffic.round_trips, request.round_trip)
        if status is None:
            _hang_up(client, request.fault)
            return
        client.send_head(status, headers or [("Content-Length", len(reply))])
        for start in range(0, len(reply), _BLOCK_BYTES):
            client.wfile.write(self._throttled(reply[start : start + _BLOCK_BYTES]))

    def _take_fault(self, request):
        for rule in self._rules:
            is_active = rule.remaining and (rule.after is None or rule.after in self.traffic.faults)
            if is_active and rule.method == request.method and re.search(rule.path, request.path):
                rule.remaining -= 1
                return rule.fault
        return None

    def _receive(self, client):
        body = bytearray()
        while len(body) < client.body_length:
            block = client.rfile.read(min(_BLOCK_BYTES, client.body_length - len(body)))
            if not block:
                raise ConnectionAbortedError("The client gave up in mid-request.")
            body += self._throttled(block)
        return body

    def _throttled(self, block):
        if rate := self.bytes_per_second:
            with self._lock:
                now = time.monotonic()
                self._link_free_at = done_at = max(self._link_free_at, now) + len(block) / rate
            time.sleep(done_at - now)
        return block

    def _reply_to(self, client, body, fault):
        """The status (None for no reply at all), headers and body that the client is to get."""
        if fault is Fault.CONFLICT_409:
            return 409, None, _CONFLICT_BODY
        if fault is Fault.UNAVAILABLE_503:
            return 503, None, b""
        reply = self._forward(client, body)
        if fault is None:
            return reply
        return {Fault.STORED_THEN_500: 500, Fault.STORED_THEN_503: 503}.get(fault), None, b""

    def _forward(self, client, body):
        with closing(http.client.HTTPConnection(self._upstream, timeout=_PATIENCE_SECONDS)) as upstream:
            # The client's own Host header goes along, because its signature covers it.
            upstream.request(client.command, client.path, body or None, dict(client.headers))
            response = upstream.getresponse()
            reply = response.read()
        length = response.getheader("Content-Length", 0) if client.command == "HEAD" else len(reply)
        headers = [(name, value) for name, value in response.getheaders() if name.lower() not in _HOP_HEADERS]
        return response.status, [*headers, ("Content-Length", length)], reply


def _hang_up(client, fault):
    client.close_connection = True
    if fault is Fault.STORED_THEN_TIMEOUT:
        # Stays silent until the client gives up.
        client.connection.settimeout(_PATIENCE_SECONDS)
        client.connection.recv(1)
    elif fault is Fault.STORED_THEN_RESET:
        # Closing with a linger time of zero sends a reset instead of an orderly end.
        client.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.connection.close()
