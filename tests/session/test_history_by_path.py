"""Listing the commits that changed a path, and restoring it."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import xarray as xr

import txstore
from tests.support.archive import weather
from tests.support.keys import GROUP, array, commit, contents, noise


@pytest.fixture
def repo(repo):
    commit(repo, {"zarr.json": GROUP, "a/zarr.json": array([8])}, message="Start")
    return repo


def test_restoring_a_group_copies_nothing_and_survives_the_expiry_of_its_source(repo):
    group = {"g/zarr.json": GROUP, "g/h/zarr.json": GROUP, "g/h/x/zarr.json": array([2]), "g/h/x/c/0": noise(0)}
    old = commit(repo, group | {"g/h/notes": noise(1)})
    wanted, session = contents(repo.readonly_session()), repo.writable_session()
    session.store.delete_dir_sync("g")
    session.commit("Oops")
    chunks = list(repo._connection.storage.list("chunks"))
    late = repo.writable_session()
    for each in (session, late):
        each.restore("/g/h", old)
    session.commit("Restore")
    assert list(repo._connection.storage.list("chunks")) == chunks
    session.restore("g", old)
    assert not session.has_uncommitted_changes
    repo.create_tag("kept", "main~1")
    repo.expire_snapshots(datetime.now(UTC))
    repo.garbage_collect(grace=timedelta(0))
    assert contents(txstore.Repository.open(repo.url).readonly_session()) == wanted
    repo.reset_branch("main", "kept")
    with pytest.raises(txstore.SessionExpiredError):
        late.commit("Too late")


def roll(store):
    txstore.to_store(weather(4, 1), store, group="w", along="time")
    txstore.trim(store, "time", before="2020-01-02", group="w")


@pytest.mark.parametrize(
    ("change", "path", "words"),
    [
        (lambda store: txstore.to_store(weather(4, 1), store, group="w", along="time"), "air", "length 4 along 'time'"),
        (
            lambda store: txstore.to_store(weather().isel(lat=[1, 0]), store, group="w", mode="a"),
            "air",
            "2 of the values",
        ),
        (roll, "air", "4 of the values"),
        (roll, "time", "/w/air has since been written"),
    ],
)
def test_restoring_an_array_that_no_longer_fits_its_dataset_is_refused(repo, change, path, words):
    with repo.transaction(message="Weather") as store:
        txstore.to_store(weather(), store, group="w", encoding={"air": {"chunks": (1, 2, 3)}})
    with repo.transaction(message="Change") as store:
        change(store)
    session = repo.writable_session()
    with pytest.raises(txstore.ConflictError, match=f"{words}.*Restore the group /w"):
        session.restore(f"w/{path}", "main~1")
    assert not session.has_uncommitted_changes
    session.restore("w", "main~1")
    xr.testing.assert_identical(xr.open_dataset(session, engine="txstore", group="w"), weather())


def test_a_mistake_in_the_labels_alone_is_undone_by_restoring_them(repo):
    with repo.transaction(message="Weather") as store:
        txstore.to_store(weather(), store, group="w")
    with repo.transaction(message="Mistake") as store:
        txstore.to_store(xr.Dataset(coords={"lat": [1.0, 2.0]}), store, group="w", mode="a")
    session = repo.writable_session()
    session.restore("w/lat", "main~1")
    xr.testing.assert_identical(xr.open_dataset(session, engine="txstore", group="w"), weather())


def test_history_by_path(repo):
    commit(repo, {"a2/zarr.json": array([2]), "a2/c/0": b"x"}, message="Neighbour")
    commit(repo, {"a/c/0": noise(0)}, message="Chunk")
    commit(repo, {"a/c/0": noise(0)}, message="The same")
    commit(repo, {"a/notes": b"x"}, message="Notes")
    commit(repo, {"a2/c/0": None}, message="Delete")

    def messages(path):
        return [each.message for each in repo.ancestry(path=path)]

    assert messages("/a") == ["Notes", "Chunk", "Start"]
    assert (messages("a2"), messages("a/notes"), messages("b")) == (["Delete", "Neighbour"], ["Notes"], [])
    repo.create_tag("kept", "main~3")
    repo.expire_snapshots(datetime.now(UTC))
    assert (messages("a"), messages("a2")) == (["Chunk"], ["Delete"])


def test_the_cost_follows_the_path(proxied_s3, s3_proxy):
    rng = np.random.default_rng(0)
    crowd = {f"crowd/{n}/zarr.json": array([1], attributes={"x": rng.bytes(2000).hex()}) for n in range(400)}
    start = commit(
        proxied_s3.create(), {"zarr.json": GROUP, "crowd/zarr.json": GROUP, "z/zarr.json": array([1]), **crowd}
    )
    commit(proxied_s3.open(), {key: value.replace(b'"x"', b'"y"') for key, value in crowd.items()} | {"z/c/0": b"1"})

    def bytes_read(work):
        with s3_proxy.recording() as traffic:
            work(proxied_s3.open())
        return traffic.received

    everything = bytes_read(lambda repo: list(repo.readonly_session().nodes()))
    assert [node.path for node in proxied_s3.open().readonly_session().nodes(depth=1)] == ["", "crowd", "z"]
    for work in (
        lambda repo: list(repo.readonly_session().nodes(depth=1)),
        lambda repo: list(repo.ancestry(path="z")),
        lambda repo: repo.writable_session().restore("z", start),
    ):
        assert bytes_read(work) < everything / 5
