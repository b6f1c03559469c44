"""The private names of other libraries are all in `_upstream`, and the installed releases still have them."""

import ast
import re
import threading
from pathlib import Path

import dask.base
import numpy as np
import pytest
import xarray as xr
import zarr
from virtualizarr.manifests import ChunkManifest

import txstore
from txstore import _upstream

PACKAGE = Path(txstore.__file__).parent

PUBLIC_MODULES = re.compile(
    r"zarr(\.(abc\.\w+|api\.\w+|buffer(\.cpu)?|codecs|dtype|errors|registry|storage))?"
    r"|xarray(\.backends)?|dask(\.(array|local|threaded))?|virtualizarr(\.manifests)?"
)
"""These libraries keep private modules under plain names, so their public ones are listed. Others use underscores."""


@pytest.mark.parametrize("name", _upstream.HOMES)
def test_a_name_is_still_there(name):
    assert getattr(_upstream, name) is not None


def test_zarr_still_shows_its_event_loop():
    zarr.create_group({})
    assert _upstream.zarr_loop().is_running()


@pytest.mark.skipif(zarr.__version__.startswith("3.1."), reason="Zarr 3.1 has no fused pipeline")
def test_zarr_still_shows_the_pool_of_its_fused_pipeline():
    settings = {"path": "zarr.core.codec_pipeline.FusedCodecPipeline", "max_workers": 2}
    with zarr.config.set({f"codec_pipeline.{key}": value for key, value in settings.items()}):
        zarr.create_array({}, shape=(4,), chunks=(1,), dtype="u1")[:] = 1
    pool, size = _upstream.fused_pipeline_pool()
    assert pool.submit(int).result() == 0 and size >= 2


async def test_zarrs_stores_can_still_be_opened_and_unwrapped(tmp_path):
    store = zarr.storage.LocalStore(tmp_path / "new")
    await _upstream.ensure_open(store)
    assert (tmp_path / "new").is_dir()
    assert _upstream.wrapped_store(zarr.storage.WrapperStore(store)) is store


def test_xarray_still_shows_the_array_of_a_lazy_variable():
    values = np.arange(2)
    variable = xr.Variable("x", _upstream.LazilyIndexedArray(values))
    assert _upstream.backend_array(variable).shape == values.shape


def test_dask_still_shows_when_it_is_tokenizing():
    seen = []

    class Watcher:
        def __reduce__(self):
            seen.append(_upstream.dask_is_tokenizing())
            return int, ()

    dask.base.tokenize(Watcher())
    assert set(seen) == {True} and not _upstream.dask_is_tokenizing()


def test_virtualizarr_still_shows_a_manifests_columns():
    manifest = ChunkManifest({"0": {"path": "s3://archive/a", "offset": 1, "length": 2}})
    assert [column.tolist() for column in _upstream.manifest_columns(manifest)] == [["s3://archive/a"], [1], [2]]
    assert _upstream.manifest_inlined(manifest) == {}


def test_python_can_still_free_a_lock():
    lock = threading.RLock()
    lock.acquire()
    _upstream.free_after_fork(lock)
    with pytest.raises(RuntimeError):
        lock.release()


def test_a_name_that_has_gone_is_reported_with_its_library_and_version(repo, monkeypatch):
    session = repo.writable_session()
    txstore.to_store(xr.Dataset({"a": 1}), session.store)
    monkeypatch.delattr("xarray.backends.StoreBackendEntrypoint")
    with pytest.raises(txstore.TxstoreError, match=re.escape(f"Entrypoint, which xarray {xr.__version__} does not")):
        xr.open_dataset(session, engine="txstore")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_a_private_module(module):
    library, *below = module.split(".")
    if library == "txstore":
        return False
    if PUBLIC_MODULES.fullmatch(library):
        return not PUBLIC_MODULES.fullmatch(module)
    return any(map(is_private, [library, *below]))


def private_uses(source):
    """What a module imports of other libraries' private parts, or reaches through a library's own name."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if is_a_private_module(alias.name))
        elif isinstance(node, ast.ImportFrom) and not node.module.startswith("txstore"):
            for name in (alias.name for alias in node.names):
                is_listed = _upstream.HOMES.get(name) == node.module
                if is_a_private_module(node.module) or is_private(name) or is_listed or name == "core":
                    yield f"{node.module}.{name}"
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            is_library = node.value.id in ("zarr", "xr", "xarray", "dask", "h5py", "asyncio")
            if is_library and (node.attr == "core" or is_private(node.attr)):
                yield ast.unparse(node)


@pytest.mark.parametrize(
    "line",
    ["import zarr.core.sync", "from xarray import core", "from h5py._hl import base", "zarr.core.sync.sync(work)"],
)
def test_the_search_finds_a_private_use(line):
    assert list(private_uses(line))


def test_no_other_module_uses_a_private_module_of_another_library():
    others = (path for path in PACKAGE.rglob("*.py") if path.name != "_upstream.py")
    found = [f"{path.relative_to(PACKAGE)}: {use}" for path in others for use in private_uses(path.read_text("utf-8"))]
    assert found == []
