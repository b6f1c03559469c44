"""What is measured, on what, and the targets."""

from dataclasses import dataclass, field

KB, MB, GB = 10**3, 10**6, 10**9
NOISE = 1.2
DELAY_SECONDS = 0.030

ICECHUNK = ("icechunk", "icechunk-split")
OTHERS = {
    "tensorstore": "TensorStore",
    "tensorstore-plain": "TensorStore on plain Zarr",
    "zarr": "plain Zarr",
    "zarrs": "zarrs' pipeline on plain Zarr",
    "netcdf": "the netCDF4 file",
    "kerchunk": "kerchunk's `scan_grib`",
    "cfgrib": "cfgrib",
    "rioxarray": "rioxarray",
    "txstore-unplanned": "txstore with zarr's own pipeline",
    "txstore-clone": "txstore's `clone`",
    "txstore-export": "uvicorn on the exported folder",
}
SYSTEMS = ("txstore", *ICECHUNK, *OTHERS)


@dataclass(frozen=True)
class Row:
    """One measurement. `{size}` in the title is the scenario's size, and `work` names a function in workloads/."""

    name: str
    title: str
    work: str
    writes: bool = True
    icechunk: bool = True
    speedup: float | None = None
    """The target against the better Icechunk."""
    others: dict[str, float | None] = field(default_factory=dict)
    """The other rivals, each with the target against it, if there is one."""
    limits: dict[str, float] = field(default_factory=dict)
    """The most that each of these figures of txstore may be."""
    base: str | None = None
    """The smaller row, against which "time_ratio", "memory_ratio" and "requests_ratio" are taken."""
    call: str | None = None
    """The call that is timed. Only rows that name theirs are shown in the README."""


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
    remote_sources: bool = False
    split: int | None = None
    """Chunks along the first axis to a manifest, for Icechunk's second run. None where splits cannot help."""
    smallest: int = 1
    step: int = 1
    """The size is a multiple of this."""
    growth: bool = False

    def size_at(self, scale):
        size = max(round(self.size * scale / self.step) * self.step, self.step, self.smallest)
        return max(round(size, -3), 1000) if self.archive else size

    def systems(self, row):
        rivals = () if self.growth or not row.icechunk else ICECHUNK if self.split else ICECHUNK[:1]
        return ("txstore", *rivals, *row.others)


_PLACES = {"local": "local", "s3": "MinIO"}
_FIELDS = {"small": (20_000, 100, "4 KiB"), "large": (1024, 4, "1 MiB")}
_WAYS = {
    "plain": ("`to_zarr` and commit", "read with `open_zarr`"),
    "zarr": ("write a zarr array, commit", "read a zarr array"),
    "xarray": ("`to_store` and commit", "read through the engine"),
}


def _chunks(kind, storage, way, speedups=(None, None), calls=(None, None), **options):
    """A write and a read. `speedups` are their targets against Icechunk."""
    size, step, chunk = _FIELDS[kind]
    rows = [
        Row(
            f"{kind}-{storage}-{way}-{verb}",
            f"{{size}} chunks of {chunk}, {_PLACES[storage]}: {words}",
            f"chunks:{verb}_{kind}_{way}",
            writes=verb == "write",
            speedup=speedup,
            limits={"files": 50} if (kind, verb) == ("small", "write") else {},
            call=call,
            **options,
        )
        for verb, words, speedup, call in zip(("write", "read"), _WAYS[way], speedups, calls, strict=True)
    ]
    return Scenario(size, rows, storage=storage, step=step)


def _small_reads():
    def row(name, title, **options):
        return Row(name, title, f"small_reads:{name.replace('-', '_')}", writes=False, **options)

    one = "One random chunk of 16 KiB out of {size}, through"
    rows = [
        row("one-zarr", f"{one} zarr", speedup=3, others={"zarrs": None}, call="`array[t, y0:y1, x0:x1]`"),
        row("one-engine", f"{one} the engine", others={"tensorstore-plain": 0.5}),
        row(
            "dask-mean",
            "A mean over {size} chunks of 16 KiB, with a Dask task for each",
            speedup=1.5,
            others={"zarrs": None},
            call="`xr.open_zarr(store).air.mean()`",
        ),
    ]
    return Scenario(10_000, rows, "small_reads:create", step=100)


def _samples():
    rows = [
        Row(
            f"sample-{name}-{way}",
            f"{title} of {{size}} chunks, {words}",
            f"samples:{name}_{way}",
            writes=False,
            others={"zarr": 1},
            limits={"overfetch": 1.2},
        )
        for name, title in [("crops", "60 random crops out"), ("shuffled", "A shuffled 100")]
        for way, words in [("zarr", "through zarr"), ("xarray", "through the engine")]
    ]
    rows.append(
        Row(
            "sample-epoch",
            "A second epoch over {size} chunks, with `cache_dir`, in a new process",
            "samples:second_epoch",
            writes=False,
            icechunk=False,
            limits={"chunk_requests": 0},
        )
    )
    return Scenario(4096, rows, "samples:create", storage="s3", delayed=True, step=64, smallest=128)


def _daily_push(size, **options):
    title = "A day's push of 300 chunks, after {size} such days"
    row = Row(f"push-day-{size}", title, "transfers:push_a_day", writes=False, icechunk=False, **options)
    return Scenario(size, [row], "transfers:push_daily", storage="s3", delayed=True)


def _first_push(size, name, title, setup, **options):
    targets = {"others": {"txstore-clone": 1 / 1.3}, "limits": {"memory": 500 * MB}}
    row = Row(name, title, "transfers:copy_everything", writes=False, icechunk=False, **targets)
    return Scenario(size, [row], setup, storage="s3", delayed=True, **options)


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
_FILES = "Import and commit {size} daily netCDF4 files"
_CUBE = "Import and commit a cube of {size} netCDF4 files"
_ADD_A_RUN = "Add a run of 100 files to those {size}, given its folder"
_APPEND = "Append 1,000 references along the last axis of {size}"
_RECHUNK = "Rechunk {size} chunks of 1 MiB from maps to time series"
_LINEAR = {"time_ratio": 10 * NOISE}
_STEADY = {"slowdown": NOISE, "memory_growth": 10 * MB}

SCENARIOS = [
    _chunks(
        "small",
        "local",
        "plain",
        (7, 7),
        ("`ds.to_zarr(store)`", "`xr.open_zarr(store, chunks=None)`"),
        others={"zarrs": 1, "tensorstore": None},
    ),
    _small_reads(),
    _chunks("small", "local", "zarr", (2.5, 2.5), others={"tensorstore": None, "txstore-unplanned": 6}),
    _chunks(
        "small", "local", "xarray", (8, 15), (None, '`xr.open_dataset(engine="txstore")`'), others={"tensorstore": 1}
    ),
    _chunks("small", "s3", "zarr", (6, 3)),
    _chunks("small", "s3", "xarray", others={"tensorstore": None}),
    _chunks("large", "local", "xarray", calls=("`txstore.to_store(ds, store)`", None), others={"tensorstore": 0.9}),
    _chunks("large", "s3", "xarray", others={"tensorstore": 0.9}),
    Scenario(
        400, [Row("rechunk", _RECHUNK, "chunks:rechunk", icechunk=False)], "chunks:write_large_in_tenths", step=40
    ),
    Scenario(
        10_000_000,
        [
            Row(
                "import",
                _IMPORT,
                "references:import_parquet",
                speedup=15,
                limits={"memory": 500 * MB, "bytes_each": 3},
                call="`txstore.import_kerchunk`",
            ),
            Row("read-one", _READ_ONE, "references:read_one_chunk", writes=False, speedup=1),
            Row(
                "write-one",
                _WRITE_ONE,
                "references:write_one_chunk",
                speedup=3,
                limits={"bytes": 16 * KB},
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
    Scenario(
        6400,
        [
            Row(
                "netcdf-read",
                "A netCDF4 file of {size} chunks of 16 KB: read by reference",
                "sources:read_netcdf",
                writes=False,
                others={"netcdf": 1},
            )
        ],
        setup="sources:refer_to_netcdf",
        step=80,
    ),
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
            (
                "series-xarray",
                "{size} references: one point of every file, through the engine",
                "sources:read_archive_series",
            ),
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
    Scenario(
        1000,
        [
            Row(
                "remote-series",
                "One point of each of {size} remote files, through the engine",
                "sources:read_remote_series",
                writes=False,
                speedup=4,
            )
        ],
        setup="sources:refer_to_remote_files",
        storage="s3",
        delayed=True,
        remote_sources=True,
    ),
    _samples(),
    Scenario(
        4096,
        [
            Row(
                "sample-shards",
                "A shuffled 400 of {size} chunks, in shards of 256, through zarr",
                "samples:from_shards",
                writes=False,
                limits={"requests_each": 1.1},
            )
        ],
        "samples:create_shards",
        storage="s3",
        delayed=True,
        step=256,
    ),
    _daily_push(10, limits={"oversend": 1.1}),
    _daily_push(400, limits={"oversend": 1.1, "requests_ratio": 1.1}, base="push-day-10"),
    _first_push(
        1400, "push-first", "A first push of {size} chunks in one commit", "transfers:one_large_commit", step=4
    ),
    _first_push(365, "push-first-days", "A first push of {size} commits of 64 chunks", "transfers:many_days"),
    Scenario(
        1000,
        [
            Row(
                "serve",
                "`txstore serve`, 64 clients beside a writer: {size} chunks of 64 KiB",
                "serving:read_beside_a_writer",
                writes=False,
                icechunk=False,
                others={"txstore-export": 0.5},
                limits={"server_growth": 10 * MB},
            )
        ],
        setup="serving:create",
        smallest=64,
    ),
    Scenario(
        1_000_000,
        [
            Row(
                "icechunk-history",
                "Import an Icechunk history of 200 appends that reaches {size} references",
                "switching:import_history",
                icechunk=False,
            )
        ],
        setup="switching:append_in_icechunk",
        step=200,
    ),
    Scenario(1000, [Row("files", _FILES, "files:import_folder", speedup=2)], smallest=10),
    Scenario(
        2000,
        [
            Row("cube", _CUBE, "cube:import_folder", speedup=3, call="`txstore.import_files`"),
            Row("cube-add", _ADD_A_RUN, "cube:add_a_run", icechunk=False),
        ],
        step=100,
    ),
    Scenario(
        200,
        [
            Row(
                "grib-scan", "Import and commit {size} GRIB2 files", "grib:scan", icechunk=False, others={"kerchunk": 3}
            ),
            Row(
                "grib-read",
                "{size} GRIB2 files: read by reference",
                "grib:read",
                writes=False,
                icechunk=False,
                others={"cfgrib": 1},
            ),
        ],
        smallest=2,
    ),
    Scenario(
        256,
        [
            Row(
                "cog-read",
                "A COG of {size} tiles of 512 KiB: read by reference",
                "cog:read",
                writes=False,
                icechunk=False,
                others={"rioxarray": 1},
            )
        ],
        setup="cog:refer_to",
        step=16,
    ),
    Scenario(
        10_000,
        [
            Row("growth-files", _FILES, "files:import_folder", limits={"memory": GB, **_LINEAR}, base="files"),
            Row(
                "growth-files-add",
                "Add one file to those {size}, given the whole folder",
                "files:add_a_day",
                limits={"time_ratio": 0.1},
                base="growth-files",
            ),
        ],
        smallest=100,
        growth=True,
    ),
    Scenario(
        20_000,
        [
            Row("growth-cube", _CUBE, "cube:import_folder", limits={"memory": GB, **_LINEAR}, base="cube"),
            Row("growth-cube-add", _ADD_A_RUN, "cube:add_a_run", limits={"time_ratio": NOISE}, base="cube-add"),
            Row("growth-cube-list", "Add a run to those {size}, given the whole folder", "cube:add_a_run_by_listing"),
        ],
        step=100,
        growth=True,
    ),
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
    Scenario(
        200_000,
        [
            Row(
                "growth-small-local-xarray-read",
                "{size} chunks of 4 KiB, local: read through the engine",
                "chunks:read_small_xarray",
                writes=False,
                limits=_LINEAR,
                base="small-local-xarray-read",
            )
        ],
        setup="chunks:write_small_xarray",
        step=100,
        growth=True,
    ),
    _grown(
        10_240,
        "large-local-xarray-write",
        "{size} chunks of 1 MiB, local: `to_store` ten times and commit",
        "chunks:write_large_in_tenths",
        {"memory_ratio": NOISE, **_LINEAR},
        step=40,
    ),
    _grown(
        4000,
        "rechunk",
        _RECHUNK,
        "chunks:rechunk",
        {"memory_ratio": NOISE, **_LINEAR},
        setup="chunks:write_large_in_tenths",
        step=40,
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
