"""What is measured, on what, and the targets."""

from dataclasses import dataclass, field

KB, MB, GB = 10**3, 10**6, 10**9
NOISE = 1.2
DELAY_SECONDS = 0.030

ICECHUNK = ("icechunk", "icechunk-split")
FLOORS = ("memory", "txstore-fused", "memory-fused")
SYSTEMS = ("txstore", *ICECHUNK, "zarr", *FLOORS, "disk")


@dataclass(frozen=True)
class Row:
    """One measurement. `{size}` in the title is the scenario's size, and `work` names a function in workloads/."""

    name: str
    title: str
    work: str
    writes: bool = True
    extra_systems: tuple[str, ...] = ()
    speedup: float | None = None
    """The target against the better Icechunk, or against the bare disk where that is measured and slower."""
    limits: dict[str, float] = field(default_factory=dict)
    """The most that each of these figures of txstore may be."""
    base: str | None = None
    """The row with a tenth of the size, against which "time_ratio" and "memory_ratio" are taken."""
    headline: bool = False


@dataclass(frozen=True)
class Scenario:
    """Rows that share a repository for each system. `setup` builds it off the clock, or else the first row does."""

    size: int
    rows: list[Row]
    setup: str | None = None
    storage: str = "local"
    delayed: bool = False
    archive: bool = False
    """The size is the number of references in an archive, which is written first."""
    split: int | None = None
    """Chunks along the first axis to a manifest, for Icechunk's second run. None where arrays are small."""
    smallest: int = 1
    growth: bool = False

    def size_at(self, scale):
        size = max(round(self.size * scale), self.smallest)
        return max(round(size, -3), 1000) if self.archive else size

    def systems(self, row):
        rivals = () if self.growth else ICECHUNK if self.split else ICECHUNK[:1]
        return ("txstore", *rivals, *row.extra_systems)


def _small_chunks(storage, place, write_speedup, read_speedup, extra_systems):
    name, title = f"small-{storage}", f"{{size}} chunks of 4 KiB, {place}"
    shared = {"extra_systems": extra_systems, "headline": storage == "s3"}
    write = Row(
        f"{name}-write",
        f"{title}: write and commit",
        "chunks:write_small",
        speedup=write_speedup,
        limits={"files": 50},
        **shared,
    )
    read = Row(f"{name}-read", f"{title}: read", "chunks:read_small", writes=False, speedup=read_speedup, **shared)
    return Scenario(20_000, [write, read], storage=storage, split=1000)


def _large_chunks(storage, place, write_speedup, writers):
    name, title = f"large-{storage}", f"{{size}} chunks of 4 MiB, {place}"
    write = Row(
        f"{name}-write",
        f"{title}: write and commit",
        "chunks:write_large",
        speedup=write_speedup,
        extra_systems=writers,
    )
    read = Row(f"{name}-read", f"{title}: read", "chunks:read_large", writes=False, speedup=1, extra_systems=("zarr",))
    return Scenario(256, [write, read], storage=storage)


def _delayed(size, setup, rows, **options):
    rows = [Row(f"delay-{name}", title, work, writes=False, speedup=1) for name, title, work in rows]
    return Scenario(size, rows, setup, storage="s3", delayed=True, **options)


def _grown(size, name, title, work, limits, **options):
    row = Row(f"growth-{name}", title, work, limits=limits, base=name)
    return Scenario(size, [row], growth=True, **options)


_IMPORT = "Import and commit {size} Parquet references"
_READ_ONE = "{size} references: open cold, read one chunk"
_WRITE_ONE = "{size} references: open, write one chunk, commit"
_COMMITS = "The last of {size} one-chunk commits"
_CREATE_NODES = "Create {size} nodes and commit"
_EDIT_NODE = "{size} nodes: open, edit one attribute, commit"
_APPEND = "Append 1,000 references along the last axis of {size}"
_LINEAR = {"time_ratio": 10 * NOISE}
_STEADY = {"slowdown": NOISE, "memory_growth": 10 * MB}

SCENARIOS = [
    Scenario(
        10_000_000,
        [
            Row(
                "import",
                _IMPORT,
                "references:import_parquet",
                speedup=15,
                limits={"memory": 500 * MB, "bytes_each": 3},
                headline=True,
            ),
            Row("read-one", _READ_ONE, "references:read_one_chunk", writes=False, speedup=1, headline=True),
            Row(
                "write-one",
                _WRITE_ONE,
                "references:write_one_chunk",
                speedup=3,
                limits={"bytes": 16 * KB},
                headline=True,
            ),
        ],
        archive=True,
        split=30,
    ),
    Scenario(
        1_000_000,
        [
            Row(
                "to-store",
                "Write and commit a VirtualiZarr dataset of {size} references",
                "virtual_dataset:write",
                speedup=5,
                headline=True,
            )
        ],
        archive=True,
        split=30,
    ),
    Scenario(
        20_000,
        [
            Row(
                "many-arrays",
                "100 arrays of {size} references: add one to each, commit",
                "references:add_to_many_arrays",
                speedup=2,
                limits={"bytes": 50 * KB},
            )
        ],
        setup="references:create_many_arrays",
        archive=True,
        split=20,
    ),
    _small_chunks("local", "local", 2.5, 2.5, ("zarr", *FLOORS)),
    _small_chunks("s3", "MinIO", 6, 3, ("zarr",)),
    _large_chunks("local", "local", 1 / 1.2, ("zarr", "disk")),
    _large_chunks("s3", "MinIO", 1, ("zarr",)),
    Scenario(
        2000,
        [Row("commits", _COMMITS, "commits:commit_in_turn", speedup=1.5, limits={"bytes": 10 * MB, **_STEADY})],
        split=250,
        smallest=100,
    ),
    Scenario(
        10_000,
        [
            Row("nodes-create", _CREATE_NODES, "nodes:create"),
            Row("nodes-edit", _EDIT_NODE, "nodes:edit_one_attribute", speedup=2, limits={"bytes": 50 * KB}),
        ],
        smallest=100,
    ),
    Scenario(
        120,
        [
            Row(
                "writers",
                "8 processes, {size} commits to one branch, MinIO",
                "commits:commit_at_once",
                speedup=2,
                headline=True,
            )
        ],
        storage="s3",
        smallest=16,
    ),
    _delayed(
        1_000_000,
        "references:import_parquet",
        [
            ("read-one", _READ_ONE, "references:read_one_chunk"),
            ("series", "{size} references: open, read one point of every file", "references:read_time_series"),
            ("write-one", _WRITE_ONE, "references:write_one_chunk"),
        ],
        archive=True,
        split=30,
    ),
    _delayed(
        100,
        "variables:create",
        [("xarray", "`xr.open_zarr` of {size} variables", "variables:open_in_xarray")],
        smallest=100,
    ),
    _delayed(2000, "commits:create_history", [("log", "Open, and list {size} commits", "commits:read_history")]),
    _grown(100_000_000, "import", _IMPORT, "references:import_parquet", {"memory": GB, **_LINEAR}, archive=True),
    Scenario(
        10_000_000,
        [
            Row(
                "growth-json",
                "Import and commit {size} references from about 1 GB of JSON",
                "references:import_json",
                limits={"memory_per_byte": 3},
            )
        ],
        archive=True,
        growth=True,
    ),
    Scenario(
        100_000,
        [
            Row("growth-nodes-create", _CREATE_NODES, "nodes:create", limits=_LINEAR, base="nodes-create"),
            Row("growth-nodes-edit", _EDIT_NODE, "nodes:edit_one_attribute", limits=_LINEAR, base="nodes-edit"),
        ],
        smallest=1000,
        growth=True,
    ),
    _grown(20_000, "commits", _COMMITS, "commits:commit_in_turn", _STEADY, smallest=100),
    _grown(
        2560,
        "large-local-write",
        "{size} chunks of 4 MiB, local: write and commit",
        "chunks:write_large",
        {"memory_ratio": NOISE, **_LINEAR},
    ),
    *(
        Scenario(size, [row], setup="references:create_wide_array", archive=True, growth=True)
        for size, row in [
            (1_000_000, Row("append", _APPEND, "references:append_columns")),
            (
                10_000_000,
                Row("growth-append", _APPEND, "references:append_columns", limits={"time_ratio": NOISE}, base="append"),
            ),
        ]
    ),
]

ROWS = {row.name: (scenario, row) for scenario in SCENARIOS for row in scenario.rows}
