"""The command serve."""

from __future__ import annotations

import contextlib
import socket
from typing import TYPE_CHECKING

import click

from txstore._cli.options import command, repository
from txstore._cli.terminal import say, showing_log
from txstore._errors import TxstoreError

if TYPE_CHECKING:
    from txstore import Repository


@command(example="txstore serve weather --allow archive\ntxstore serve weather --cors https://viewer.example.org")
@repository(sources=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address. 0.0.0.0 lets the network read.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option("--cors", metavar="ORIGIN", multiple=True, help="Let the web pages of an origin, or with * all, read.")
@click.option("--allow-host", metavar="NAME", multiple=True, help="On loopback, answer to this name too.")
def serve(repo: Repository, host: str, port: int, cors: tuple[str, ...], allow_host: tuple[str, ...]) -> None:
    """Serve a web page, and every snapshot as plain Zarr.

    The server is read-only, and has no passwords.
    """
    from txstore._serve.app import asgi_app, require_installed

    require_installed("uvicorn", "starlette")
    import uvicorn

    from txstore._serve.visitors import is_loopback

    with showing_log("txstore", "uvicorn"), _listening(host, port) as listener:
        address, port = listener.getsockname()[:2]
        app = asgi_app(repo, cors=cors, allowed_hosts=[host, *allow_host] if is_loopback(address) else "*")
        name = socket.gethostname() if address in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        root, tip = f"http://{name}:{port}/", repo.lookup_branch("main")
        say(f"Serving {root} until Ctrl-C. As Zarr, main as it is now is {root}stored/{tip}")
        if not is_loopback(address):
            say("Anyone who can reach that address can read all of the repository's history.")
        settings = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2)
        with contextlib.suppress(KeyboardInterrupt):  # it is the way to stop
            uvicorn.Server(settings).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise TxstoreError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.") from None
    # asyncio does this only for a socket that it made. Without it, each small reply waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
