"""Many clients reading chunks over HTTP, while another process commits."""

import asyncio
import contextlib
import multiprocessing
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import zarr

import txstore

CLIENTS = 64
SECONDS_PER_CHUNK = 0.06
COMMIT_SECONDS = 0.1
STATIC_SERVER = """
import sys, uvicorn, starlette.staticfiles
uvicorn.run(starlette.staticfiles.StaticFiles(directory=sys.argv[1]), port=int(sys.argv[2]), log_level="warning")
"""


def create(trial):
    system = trial.create()
    values = np.random.default_rng(0).normal(280, 5, (trial.size, 128, 128)).astype("f4")
    store = system.writer()
    zarr.create_array(store, name="field", data=values, chunks=(1, 128, 128))
    zarr.create_array(store, name="edited", shape=(1000, 1024), chunks=(1, 1024), dtype="f4")
    system.commit("Create the field")


def read_beside_a_writer(trial):
    """`seconds` is the mean time for as many replies as the field has chunks. Every byte is compared."""
    store = trial.open().reader()
    expected = [store.get_sync(f"field/c/{number}/0/0").to_bytes() for number in range(trial.size)]
    seconds = trial.size * SECONDS_PER_CHUNK
    with _server(trial, store) as (port, prefix, process), _writer(trial):
        replies, memory = asyncio.run(_load(port, prefix, expected, seconds, process))
    growth = max(memory[len(memory) // 2 :]) - max(memory[: len(memory) // 2])
    trial.figures.update(seconds=seconds * trial.size / replies, memory=max(memory), server_growth=max(growth, 0))


@contextlib.contextmanager
def _server(trial, store):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(dir=Path(trial.location.url).parent) as folder:
        command, prefix = ["-m", "txstore", "serve", trial.location.url, "--port", str(port)], "/stored/main"
        if trial.system == "txstore-export":
            txstore.export_zarr(store, folder)
            command, prefix = ["-c", STATIC_SERVER, folder, str(port)], ""
        with subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None and not _is_listening(port):
                    time.sleep(0.05)
                yield port, prefix, psutil.Process(process.pid)
            finally:
                process.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def _writer(trial):
    context = multiprocessing.get_context("spawn")
    started, done = context.Event(), context.Event()
    process = context.Process(target=_keep_committing, args=(trial.location.url, started, done))
    process.start()
    try:
        assert started.wait(60)
        yield
    finally:
        done.set()
        process.join()
    assert process.exitcode == 0


def _keep_committing(url, started, done):
    repo, generator = txstore.Repository.open(url), np.random.default_rng()
    while not done.wait(COMMIT_SECONDS):
        with repo.transaction(message="Edit") as store:
            zarr.open_array(store, path="edited")[generator.integers(1000)] = generator.random(1024)
        started.set()


async def _load(port, prefix, expected, seconds, process):
    deadline = time.monotonic() + seconds
    clients = asyncio.gather(*(_client(port, prefix, expected, deadline, seed) for seed in range(CLIENTS)))
    memory = []
    while not clients.done():
        await asyncio.sleep(seconds / 60)
        memory.append(process.memory_info().rss)
    return sum(await clients), memory


async def _client(port, prefix, expected, deadline, seed):
    """A bare HTTP client, so that most of the two cores goes to the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    choose, replies = random.Random(seed).randrange, 0
    while time.monotonic() < deadline:
        number = choose(len(expected))
        writer.write(f"GET {prefix}/field/c/{number}/0/0 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200") and b"content-length: %d\r\n" % len(expected[number]) in head, head
        assert await reader.readexactly(len(expected[number])) == expected[number]
        replies += 1
    writer.close()
    return replies
