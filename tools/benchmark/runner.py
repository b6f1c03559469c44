"""Runs scenarios: gives each measurement a place and a new process, and counts what it wrote and requested."""

import multiprocessing
import os
import shutil
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from tests.support.locations import Location, unique_name
from tools.benchmark.archive import CHUNKS_PER_FILE, Archive
from tools.benchmark.relay import Relay
from tools.benchmark.rows import DELAY_SECONDS
from tools.benchmark.trial import Trial

QUICK_SECONDS, SLOW_SECONDS = 2, 10


def default_repeats(seconds):
    """How many runs a measurement gets, by how long the process of its first run lasted."""
    return 5 if seconds < QUICK_SECONDS else 3 if seconds < SLOW_SECONDS else 1


class ScenarioRun:
    """`minio_folder` is where `s3_server` keeps its buckets; both are needed only by scenarios on S3."""

    def __init__(self, scenario, scale, folder, s3_server, minio_folder):
        self._scenario = scenario
        self._size = scenario.size_at(scale)
        self._folder = folder / unique_name()
        self._archive = Archive(self._folder / "archive", self._size // CHUNKS_PER_FILE)
        self._s3_server = s3_server
        self._minio_folder = minio_folder
        self._locations = {}

    def __enter__(self):
        self._archive.folder.mkdir(parents=True)
        if self._scenario.archive:
            self._archive.write()
        return self

    def __exit__(self, *exception):
        for system in list(self._locations):
            self._discard(system)
        shutil.rmtree(self._folder)

    def measure(self, row, systems, repeats=None):
        """The figures of each run, by system; no runs for a system that failed. The systems take turns."""
        runs = {system: [] for system in systems}
        wanted = dict.fromkeys(systems, repeats or 1)
        while waiting := [system for system in systems if len(runs[system]) < wanted[system]]:
            for system in waiting:
                try:
                    figures, lifetime = self._measure_once(row, system, len(runs[system]))
                except Exception:
                    print(f"{row.name} failed on {system}:\n{traceback.format_exc()}", file=sys.stderr)
                    runs[system], wanted[system] = [], 0
                    self._discard(system)
                    continue
                print(f"  {row.name:<34}{system:<16}{figures['seconds']:9.4f} s", file=sys.stderr)
                if not runs[system]:
                    wanted[system] = repeats or default_repeats(lifetime)
                runs[system].append(figures)
        return runs

    def _measure_once(self, row, system, repeat):
        self._prepare(row, system)
        location = self._locations[system]
        before = _inventory(location) if row.writes else {}
        # What earlier runs left unwritten must not be billed to this one's fsync.
        os.sync()
        start = time.perf_counter()
        figures = (self._run_delayed if self._scenario.delayed else self._run)(row.work, system, repeat)
        lifetime = time.perf_counter() - start
        if row.writes:
            sizes = [size for _, (size, _) in _inventory(location).items() - before.items()]
            figures.update(bytes=sum(sizes), files=len(sizes))
        operations = figures.pop("operations", 1)
        for name in figures.keys() & {"seconds", "bytes", "files"}:
            figures[name] /= operations
        return figures, lifetime

    def _prepare(self, row, system):
        """Gives a row that builds the repository an empty place, and any other row a built one."""
        builder = self._scenario.setup or self._scenario.rows[0].work
        if row.work != builder and system in self._locations:
            return
        self._discard(system)
        local = Location("local", str(self._folder / system))
        self._locations[system] = self._s3_server.location() if self._scenario.storage == "s3" else local
        if row.work != builder:
            self._run(builder, system, 0)

    def _discard(self, system):
        if location := self._locations.pop(system, None):
            on_minio = self._minio_folder / location.url.removeprefix("s3://")
            shutil.rmtree(location.url if location.kind == "local" else on_minio, ignore_errors=True)

    def _run(self, work, system, repeat, endpoint=None):
        location = self._locations[system]
        split = self._scenario.split if system == "icechunk-split" else None
        trial = Trial(
            system, location, location, self._size, self._archive, split, repeat, self._scenario.remote_sources
        )
        if endpoint:
            trial = replace(trial, location=location.with_options(endpoint=endpoint))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(trial.run, work).result()

    def _run_delayed(self, work, system, repeat):
        with Relay(self._s3_server.url, DELAY_SECONDS) as relay:
            figures = self._run(work, system, repeat, relay.url)
        # A workload that makes requests off the clock counts its own.
        return {"requests": relay.requests, "round_trips": relay.round_trips, "received": relay.received} | figures


def _inventory(location):
    if location.kind == "local" and not os.path.exists(location.url):
        return {}
    return {found["path"]: (found["size"], found["e_tag"]) for batch in location.objects().list() for found in batch}
