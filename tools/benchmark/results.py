"""The figures of every run, kept in a JSON file, and what follows from them."""

import json
import os
import platform
import statistics
from collections import defaultdict
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from tools.benchmark.rows import ICECHUNK, ROWS

_PACKAGES = ["txstore", "icechunk", "tensorstore", "zarr", "obstore", "virtualizarr", "xarray", "netCDF4"]
_PACKAGES += ["eccodes", "kerchunk", "cfgrib", "rioxarray", "zarrs", "dask"]


class Results:
    """New measurements replace those of the same row and system, and leave the others. Unknown rows are dropped."""

    def __init__(self, path, scale):
        self.path = path
        self.scale = scale
        self._started = datetime.now(UTC).isoformat(timespec="seconds")
        kept = json.loads(path.read_text()) if path.exists() else {"scale": scale, "settings": {}, "rows": {}}
        if kept["scale"] != scale:
            raise SystemExit(f"{path} holds results at scale {kept['scale']}. Name another file with --results.")
        self._settings = kept["settings"]
        self._rows = {name: cells for name, cells in kept["rows"].items() if name in ROWS}

    def record(self, name, runs_by_system):
        cells = {system: {"started": self._started, "runs": runs} for system, runs in runs_by_system.items()}
        self._rows.setdefault(name, {}).update(cells)
        starts = {cell["started"] for row in self._rows.values() for cell in row.values()}
        known = self._settings | {self._started: _describe_setting()}
        self._settings = {started: known[started] for started in sorted(starts)}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        document = {"scale": self.scale, "settings": self._settings, "rows": self._rows}
        self.path.write_text(json.dumps(document, indent=1) + "\n")

    def rows(self):
        """The scenario and row of everything measured, in the table's order."""
        return [ROWS[name] for name in ROWS if name in self._rows]

    def rows_by_setting(self):
        """The versions and machines that txstore was measured on, each with its rows. The commonest is first."""
        found = defaultdict(list)
        for _, row in self.rows():
            cells = self._rows[row.name]
            found[self._settings[cells.get("txstore", next(iter(cells.values())))["started"]]].append(row)
        return sorted(found.items(), key=lambda item: -len(item[1]))

    def title(self, row):
        return row.title.format(size=f"{self._size(row):,}")

    def runs(self, row, system):
        """None if the system was not measured, and empty if it failed."""
        return self._rows.get(row.name, {}).get(system, {}).get("runs")

    def is_from_one_run(self, row):
        return len({cell["started"] for cell in self._rows[row.name].values()}) == 1

    def figure(self, row, name, system="txstore"):
        """The median of a figure, or None where it was not measured."""
        if name == "bytes_each":
            return _ratio(self.figure(row, "bytes", system), self._size(row))
        if name == "requests_each":
            return _ratio(self.figure(row, "requests", system), self.figure(row, "samples", system))
        if name == "overfetch":
            return _ratio(self.figure(row, "received", system), self.figure(row, "needed", system))
        if measured := {"time_ratio": "seconds", "memory_ratio": "memory", "requests_ratio": "requests"}.get(name):
            return row.base and _ratio(self.figure(row, measured), self.figure(ROWS[row.base][1], measured))
        values = [run[name] for run in self.runs(row, system) or [] if name in run]
        return statistics.median(values) if values else None

    def better_icechunk(self, row):
        """The faster configuration, once all that apply to the row have been measured."""
        systems = [system for system in ROWS[row.name][0].systems(row) if system in ICECHUNK]
        if not systems or not all(self.runs(row, system) for system in systems):
            return None
        return min(systems, key=lambda system: self.figure(row, "seconds", system))

    def speedup(self, row, rival="icechunk"):
        """How many times faster txstore is than a rival. "icechunk" stands for the better configuration."""
        system = self.better_icechunk(row) if rival == "icechunk" else rival
        return _ratio(self.figure(row, "seconds", system), self.figure(row, "seconds"))

    def _size(self, row):
        return ROWS[row.name][0].size_at(self.scale)


def _ratio(above, below):
    return None if above is None or below is None else above / below


def _describe_setting():
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name.lower()]}" for name in _PACKAGES if name.lower() in installed)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    hardware = f"{platform.system()}, {cores} cores ({_processor()}), {memory:.0f} GiB of memory"
    return f"Python {platform.python_version()}, {versions}; {hardware}"


def _processor():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")), platform.machine())
