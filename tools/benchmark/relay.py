"""Delays and counts the requests to a loopback server.

The tests' proxy parses each message, in a thread for each connection, and so is slower than a client with many requests
in flight. This passes bytes along in one thread. HTTP clients take turns with the server on a connection, so a request
begins with the first bytes after an answer.
"""

import asyncio
import threading
from urllib.parse import urlsplit

from tests.support.loopback import HOST

_BACKLOG = 1024


class Relay:
    """Serves at `url` for the length of a `with` block.

    `received` counts the bytes of the answers' bodies, and `sent` all those of the requests. `round_trips` is the
    longest chain of requests in which each began after the one before was answered.
    """

    def __init__(self, upstream_url, delay):
        self.upstream = urlsplit(upstream_url)
        self.delay = delay
        self.requests = self.round_trips = self.received = self.sent = 0
        self.transports = set()

    def __enter__(self):
        self.loop = asyncio.new_event_loop()
        listening = self.loop.create_server(lambda: _ClientSide(self), HOST, 0, backlog=_BACKLOG)
        self._server = self.loop.run_until_complete(listening)
        self.url = f"http://{HOST}:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self._server.close()
        for transport in list(self.transports):
            transport.abort()
        self.loop.run_until_complete(asyncio.sleep(self.delay))
        self.loop.close()


class _ClientSide(asyncio.Protocol):
    def __init__(self, relay):
        self._relay = relay
        self._held = []
        self._round_trip = None  # That of the request which awaits its answer.

    def connection_made(self, transport):
        self.transport, relay = transport, self._relay
        relay.transports.add(transport)
        transport.pause_reading()
        self._connecting = relay.loop.create_task(self._connect())

    async def _connect(self):
        relay = self._relay
        self._upstream, _ = await relay.loop.create_connection(
            lambda: _ServerSide(self), relay.upstream.hostname, relay.upstream.port
        )
        relay.transports.add(self._upstream)
        self.transport.resume_reading()

    def data_received(self, data):
        relay = self._relay
        relay.sent += len(data)
        if self._round_trip is None:
            relay.requests += 1
            self._round_trip = relay.round_trips + 1
            self._held = [data]
            relay.loop.call_later(relay.delay, self._release)
        elif self._held:
            self._held.append(data)
        else:
            self._upstream.write(data)

    def _release(self):
        self._upstream.write(b"".join(self._held))
        self._held = []

    def answer(self, data):
        relay = self._relay
        relay.received += len(data)
        if self._round_trip is not None:
            relay.received -= data.find(b"\r\n\r\n") + 4
            relay.round_trips = max(relay.round_trips, self._round_trip)
            self._round_trip = None
        if not self.transport.is_closing():
            self.transport.write(data)


class _ServerSide(asyncio.Protocol):
    def __init__(self, client):
        self._client = client

    def data_received(self, data):
        self._client.answer(data)

    def connection_lost(self, error):
        self._client.transport.close()
