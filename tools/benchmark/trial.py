"""One measurement, as the process that makes it sees it."""

import gc
import pkgutil
import resource
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.support.locations import Location
from tools.benchmark.archive import Archive
from tools.benchmark.systems import load_system


@dataclass
class Trial:
    """`location` may lead through the delaying relay. `direct` is the same place without it, for checking values."""

    system: str
    location: Location
    direct: Location
    size: int
    archive: Archive
    split: int | None
    repeat: int
    remote_sources: bool
    figures: dict = field(default_factory=dict)
    late_imports: set = field(default_factory=set)

    def run(self, work):
        """Runs the workload named "module:function", and returns its figures."""
        function = pkgutil.resolve_name(f"tools.benchmark.workloads.{work}")
        self.load()
        function(self)
        if self.late_imports:
            print(f"    imported on the clock: {', '.join(sorted(self.late_imports))}", file=sys.stderr)
        return self.figures

    def load(self):
        self._connect = load_system(self.system)
        # Otherwise the garbage of the imports is collected during some measurements and not others.
        gc.collect()

    def sources(self, location):
        """Where the source files are. Remote ones lie beside the repository, and are reached in the same way."""
        if self.remote_sources:
            return replace(location, url=f"{location.url}-sources")
        return Location("local", str(self.archive.folder))

    def create(self):
        return self._connect(self.location, self.sources(self.location), create=True, split=self.split)

    def open(self):
        return self._connect(self.location, self.sources(self.location))

    def reopen(self):
        """A new connection, which shares no cache with the one that was measured."""
        return self._connect(self.direct, self.sources(self.direct))

    @contextmanager
    def timed(self):
        """Adds the block's time to the measurement, and notes the process's peak memory so far."""
        modules = set(sys.modules)
        start = time.perf_counter()
        yield
        self.figures["seconds"] = self.figures.get("seconds", 0) + time.perf_counter() - start
        self.figures["memory"] = peak_memory()
        self.late_imports |= {".".join(name.split(".")[:2]) for name in set(sys.modules) - modules}


def peak_memory():
    status = Path("/proc/self/status")
    if status.exists():
        # On Linux, getrusage would include the peak of the parent process.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
