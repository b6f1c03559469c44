"""One repository reads the same from every backend, and from a plain web host however little that offers."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import txstore
from tests.support.locations import Location

VALUES = np.random.default_rng(0).integers(2**63, size=300_000)
LAYOUTS = {
    "inline": (40, {"chunks": (10,)}),
    "packed": (20_000, {"chunks": (1000,)}),
    "alone": (300_000, {"chunks": (300_000,)}),
    "sharded": (20_000, {"chunks": (1000,), "shards": (10_000,)}),
}
HOSTS = {
    "http": {},
    "http without ranges": {"ranges": False},
    "http without validators": {"validators": False},
    "http with 403 for missing": {"missing": 403},
}


def fill(repo):
    with repo.transaction("main", message="Write") as store:
        for name, (length, layout) in LAYOUTS.items():
            zarr.create_array(store, name=f"group/{name}", data=VALUES[:length], compressors=None, **layout)
    repo.create_tag("first")
    repo.create_branch("edited")
    with repo.transaction("edited", message="Edit") as store:
        zarr.open_array(store, path="group/packed")[0] = -1


def read(repo, name, rev="main"):
    return zarr.open_array(repo.readonly_session(rev=rev).store, path=f"group/{name}", mode="r")


@pytest.fixture(params=["local", "memory", "s3", "azure", "gcs", *HOSTS])
def published(request, tmp_path, http_server):
    """Where a filled repository is written, and where it is read."""
    kind = request.param
    if kind in ("s3", "azure", "gcs"):
        home = request.getfixturevalue(f"{kind}_server").location()
    else:
        home = Location(kind, f"memory://{tmp_path.name}") if kind == "memory" else Location("local", str(tmp_path))
    fill(home.create())
    return home, Location("http", http_server(tmp_path, **HOSTS[kind])) if kind in HOSTS else home


def test_every_layout_ref_and_later_commit_reads_back(published):
    home, public = published
    repo = public.open()
    for name, (length, _) in LAYOUTS.items():
        assert_array_equal(read(repo, name)[13:17], VALUES[13:17])
        assert_array_equal(read(repo, name)[:], VALUES[:length])
    assert set(zarr.open_group(repo.readonly_session().store, path="group", mode="r")) == set(LAYOUTS)
    assert (set(repo.list_branches()), set(repo.list_tags())) == ({"main", "edited"}, {"first"})
    assert [read(repo, "packed", rev)[0] for rev in ("edited", "edited~1", "first")] == [-1, VALUES[0], VALUES[0]]

    with home.open().transaction("main", message="Later") as store:
        zarr.open_array(store, path="group/inline")[0] = 7
    assert read(repo, "inline")[0] == 7
    assert [snapshot.message for snapshot in repo.ancestry(branch="main")][:2] == ["Later", "Write"]


@pytest.mark.parametrize(
    "published", ["local", "s3", "azure", "gcs", "http", "http with 403 for missing"], indirect=True
)
def test_the_hint_may_be_lost_but_a_lost_chunk_is_an_error(published):
    home, public = published
    for name in home.sizes():
        if name == "latest" or name.startswith("chunks/"):
            home.objects().delete(name)
    repo = public.open()
    assert_array_equal(read(repo, "inline", "edited")[:], VALUES[:40])
    for name in ("packed", "alone", "sharded"):
        with pytest.raises(txstore.TxstoreError, match="chunks/"):
            read(repo, name)[13:17]


def test_a_web_host_cannot_be_written(repo, tmp_path, http_server):
    url = http_server(tmp_path)
    with pytest.raises(txstore.TxstoreError, match="read-only"):
        txstore.Repository.open(f"{url}/repo").create_branch("new")
    with pytest.raises(txstore.TxstoreError, match="read-only"):
        txstore.Repository.create(f"{url}/another")
    assert set(repo.list_branches()) == {"main"}
