"""obstore's timeout covers a whole request, and is 30 s unless txstore says otherwise."""

import numpy as np
import pytest
import zarr

from tests.support.proxy import Proxy

MIB = 2**20


def write_one_chunk(location, size):
    values = np.random.default_rng(0).integers(256, size=size, dtype="u1")
    with location.create().transaction("main", message="One large chunk") as store:
        zarr.create_array(store, name="large", data=values, chunks=values.shape, compressors=None)
    return values


def read_back(location):
    return zarr.open_array(location.open().readonly_session().store, path="large", mode="r")[:]


@pytest.mark.parametrize("service", ["s3", "azure"])
def test_a_large_chunk_moves_in_parts_so_that_no_request_grows_with_it(service, request, serve):
    server = request.getfixturevalue(f"{service}_server")
    proxy = serve(Proxy(server.url, bytes_per_second=100 * MIB))
    location = server.location(proxy.url)
    values = write_one_chunk(location, 20 * MIB)
    assert np.array_equal(read_back(location), values)
    assert max(max(each.sent, each.received) for each in proxy.traffic.requests) <= 8 * MIB


@pytest.mark.exhaustive
def test_a_request_may_take_longer_than_30_seconds(proxied_s3, s3_proxy):
    s3_proxy.bytes_per_second = MIB / 33
    values = write_one_chunk(proxied_s3, MIB)
    assert np.array_equal(read_back(proxied_s3), values)
    assert [each.method for each in s3_proxy.traffic.requests if "/chunks/" in each.path] == ["PUT", "GET"]
