"""How many requests must wait for one another on an object store, from opening the repository to the result."""

import time
from contextlib import contextmanager

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.keys import GROUP, array, commit, get, noise, put

DELAY_SECONDS = 0.15  # long enough that requests which are sent together overlap, even on a busy machine


@pytest.fixture
def publish(repo, proxied_s3, s3_proxy):
    """Clones `repo` to S3, and yields the traffic of the block."""

    @contextmanager
    def publish():
        repo.clone(proxied_s3.url, storage_options=proxied_s3.options)
        while not hint_is_current():
            time.sleep(0.05)
        s3_proxy.delay = DELAY_SECONDS
        with s3_proxy.recording() as traffic:
            yield traffic

    def hint_is_current():
        return proxied_s3.open()._log.likely_state.position == next(repo.ops_log()).position

    return publish


def test_opening_and_reading_one_chunk(repo, publish, proxied_s3):
    commit(repo, {"a/zarr.json": array([300]), **{f"a/c/{number}": noise(number) for number in range(300)}})
    with publish() as traffic:
        assert get(proxied_s3.open().readonly_session(), "a/c/7") == noise(7)
    assert (traffic.round_trips, len(traffic)) == (4, 8), traffic


def test_opening_and_committing_one_chunk(repo, publish, proxied_s3):
    commit(repo, {"a/zarr.json": array([300])})
    with publish() as traffic:
        commit(proxied_s3.open(), {"a/c/7": noise(7)})
        assert traffic.round_trips <= 5, traffic


def test_opening_a_hundred_variables_in_xarray(repo, publish, proxied_s3):
    coords = {name: np.random.default_rng(0).random(200) for name in ("time", "level", "lat", "lon")}
    dataset = xr.Dataset({f"variable{number}": ("time", np.zeros(200)) for number in range(100)}, coords)
    with repo.transaction("main", message="Write") as store:
        dataset.to_zarr(store)
    with publish() as traffic:
        opened = xr.open_zarr(proxied_s3.open().readonly_session().store, chunks=None)
    assert traffic.round_trips == 4, traffic
    xr.testing.assert_identical(opened.coords.to_dataset(), dataset.coords.to_dataset())


@pytest.mark.slow
def test_listing_a_long_history(repo, publish, proxied_s3):
    for number in range(70):
        commit(repo, {"zarr.json": GROUP, "count": str(number).encode()})
    for _ in range(3):  # a stall of this process can only add a round trip, so the best of a few counts
        with publish() as traffic:
            assert len(list(proxied_s3.open().ancestry())) == 71
        if traffic.round_trips == 2:
            break
    assert traffic.round_trips == 2, traffic
    assert len(traffic) < 16


def test_a_point_time_series_reads_pages_in_bulk(repo, publish, proxied_s3):
    session, coords = put(repo.writable_session(), {"a/zarr.json": array([300, 1000])}), np.indices((300, 1000))
    session.set_chunks("a", coords=coords.reshape(2, -1).T, values=[bytes([n // 1000 % 256]) for n in range(300_000)])
    session.commit("Write")
    with publish() as traffic:
        series = zarr.open_array(proxied_s3.open().readonly_session().store, path="a", mode="r")[:, 500]
    assert series.tolist() == [row % 256 for row in range(300)]
    assert traffic.round_trips <= 7, traffic
