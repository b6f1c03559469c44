"""xarray opens repositories through the engine."""

import pickle
import subprocess
import sys
import warnings
from datetime import UTC, datetime

import pytest
import xarray as xr
import zarr
from xarray.testing import assert_identical

import txstore
from tests.support.archive import packed, weather


def commit(repo, data, **options):
    session = repo.writable_session()
    txstore.to_store(data, session.store, **options)
    return session.commit("Write")


def run(program):
    subprocess.run([sys.executable, "-W", "error::ImportWarning", "-c", program], check=True)


@pytest.mark.parametrize("chunks", [None, {}])
def test_any_revision_opens(repo, chunks):
    first = commit(repo, weather(0))
    repo.create_tag("v1")
    between = datetime.now(UTC)
    commit(repo, weather(4), append_dim="time")
    assert_identical(xr.open_dataset(repo.url, engine="txstore", chunks=chunks), weather(0, 8))
    for which in ({"rev": "v1"}, {"rev": first}, {"rev": "main~1"}, {"as_of": between}):
        opened = xr.open_dataset(repo.url, engine="txstore", chunks=chunks, **which)
        assert_identical(opened, weather(0))
        assert opened.encoding["snapshot_id"] == first


def test_a_folder_is_recognised_and_a_repository_object_accepted(repo, tmp_path):
    commit(repo, weather())
    assert_identical(xr.open_dataset(tmp_path / "repo"), weather())
    assert_identical(xr.open_dataset(repo, engine="txstore", chunks={}), weather())


def test_a_bucket_opens_with_its_options(s3):
    commit(s3.create(), weather())
    assert_identical(xr.open_dataset(s3.url, engine="txstore", storage_options=s3.options, chunks={}), weather())


def test_opening_is_lazy_and_sources_must_be_allowed(repo, archive):
    commit(repo, archive.virtual(weather()))
    blind = xr.open_dataset(repo.url, engine="txstore", chunks={})
    assert blind.air.chunks == ((2, 2), (2,), (3,))
    with pytest.raises(txstore.VirtualAccessError):
        blind.load()
    assert_identical(xr.open_dataset(repo.url, engine="txstore", allow_virtual=[str(archive.folder)]), weather())


def test_check_sources_can_be_turned_off(repo, archive):
    path = archive.save(weather())
    commit(repo, archive.open(path))
    path.touch()
    options = {"engine": "txstore", "allow_virtual": [str(archive.folder)]}
    with pytest.raises(txstore.VirtualSourceError):
        xr.load_dataset(repo.url, **options)
    assert_identical(xr.load_dataset(repo.url, check_sources=False, **options), weather())


def test_decoding_options_apply(repo):
    commit(repo, weather(), encoding={"air": packed()})
    raw = xr.open_dataset(repo.url, engine="txstore", decode_cf=False, drop_variables="lon")
    assert (raw.air.dtype, raw.time.dtype, "lon" in raw.variables) == ("int16", "int64", False)


def test_trees_and_groups_open(repo):
    tree = xr.DataTree.from_dict({"/": weather().drop_vars("air"), "a/b": weather(), "c": weather() * 2})
    commit(repo, tree)
    assert_identical(xr.open_datatree(repo.url, engine="txstore", chunks={}), tree)
    assert set(xr.open_groups(repo.url, engine="txstore")) == {"/", "/a", "/a/b", "/c"}
    assert set(xr.open_datatree(repo.url, engine="txstore", group="a").groups) == {"/", "/b"}
    assert (xr.open_dataset(repo.url, engine="txstore", group="c").air == weather().air.data * 2).all()


@pytest.mark.parametrize(
    "open_main",
    [
        lambda repo: xr.open_dataset(repo.url, engine="txstore", chunks={}),
        lambda repo: xr.open_datatree(repo.url, engine="txstore", chunks={}).to_dataset(),
        lambda repo: xr.open_zarr(repo.readonly_session().store),
    ],
)
def test_dask_tells_two_versions_of_a_branch_apart(repo, open_main):
    commit(repo, weather().round())
    before = open_main(repo)
    commit(repo, weather().round() + 1, mode="r+")
    assert ((open_main(repo).air - before.air) == 1).all()


def test_a_pickled_dataset_is_small_and_stays_at_its_snapshot(repo):
    commit(repo, weather())
    pickled = pickle.dumps(xr.open_dataset(repo.url, engine="txstore"))
    commit(repo, weather() + 1, mode="w")
    assert_identical(pickle.loads(pickled), weather())
    assert len(pickled) < 10_000


def test_what_the_engine_opens_can_be_saved_again(repo, tmp_path):
    commit(repo, weather())
    xr.open_dataset(repo.url, engine="txstore").to_netcdf(tmp_path / "copy.nc")
    commit(repo, xr.open_dataset(repo.url, engine="txstore", chunks={}), group="copy")
    assert_identical(xr.load_dataset(tmp_path / "copy.nc"), weather())
    assert (xr.open_dataset(repo.url, engine="txstore", group="copy") == weather()).air.all()


def test_what_cannot_be_opened_is_named(repo, tmp_path):
    with pytest.raises(txstore.NotFoundError, match="no group '/' in 'main'"):
        xr.open_dataset(repo.url, engine="txstore")
    commit(repo, weather())
    with pytest.raises(txstore.NotFoundError, match="no group 'air'"):
        xr.open_datatree(repo.url, engine="txstore", group="air")
    with pytest.raises(txstore.NotFoundError, match="nope"):
        xr.open_dataset(repo.url, engine="txstore", rev="nope")
    with pytest.raises(txstore.NotFoundError):
        xr.open_dataset(tmp_path / "absent", engine="txstore")
    with pytest.raises(txstore.TxstoreError, match="open_zarr"):
        xr.open_dataset(zarr.storage.MemoryStore(), engine="txstore")
    with pytest.raises(txstore.TxstoreError, match="snapshot already"):
        xr.open_dataset(repo.readonly_session(), engine="txstore", rev="main")
    with pytest.raises(txstore.TxstoreError, match="allow_virtual to Repository.open"):
        xr.open_dataset(repo, engine="txstore", allow_virtual=["/data"])


def test_the_engine_is_light():
    run("""
import sys, xarray
before = set(sys.modules)
import txstore._xarray.engine
assert all(name.startswith("txstore") for name in set(sys.modules) - before), set(sys.modules) - before
""")


def test_a_missing_xarray_is_named_with_its_install_command(session, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(txstore.TxstoreError, match=r'pip install "\.\[xarray\]"'):
        txstore.to_store(None, session.store)


@pytest.mark.filterwarnings("error:Numcodecs codecs")
def test_opening_what_has_netcdfs_compression_warns_of_nothing(repo):
    with warnings.catch_warnings(action="ignore"), repo.transaction(message="Add") as store:
        zlib = {"name": "numcodecs.zlib", "configuration": {"level": 1}}
        zarr.create_array(store, name="a", shape=(2,), dtype="u1", compressors=[zlib], dimension_names=["x"])[:] = 7
    assert xr.open_dataset(repo, engine="txstore").a.values.tolist() == [7, 7]
    assert xr.open_datatree(repo, engine="txstore").a.values.tolist() == [7, 7]
