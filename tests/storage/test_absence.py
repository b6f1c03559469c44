"""Only a true not-found may end the log or stand for a missing chunk."""

import pytest

import txstore
from tests.support.counters import counters, create_counters, session_that_sets
from tests.support.small_array import VALUES, imported, values
from tests.support.static_host import StaticHost


@pytest.mark.parametrize("status", [200, 403, 404, 405, 501])
@pytest.mark.parametrize("virtual", [False, True])
def test_what_a_server_says_to_head_never_makes_a_chunk_absent(host, status, virtual):
    host.quirk = lambda request: request.command == "HEAD" and request.refuse(status)
    assert values(imported(f"{host.url}/data.zarr", [host.url], virtual=virtual)) == VALUES


@pytest.mark.parametrize("status", [401, 403, 405, 410])
def test_a_chunk_that_is_refused_stops_an_import(host, status):
    host.quirk = lambda request: request.path.endswith("c/1") and request.refuse(status)
    with pytest.raises(txstore.StorageError, match=str(status)):
        imported(f"{host.url}/data.zarr")


@pytest.mark.parametrize("denied", ["", "/log/0/000000000002"], ids=["everything", "the newest entry"])
def test_a_denial_is_not_the_end_of_the_log(proxied_s3, s3_proxy, tmp_path, denied):
    writer = create_counters(proxied_s3.create())
    reader = proxied_s3.open()
    late = session_that_sets(reader, 0, 5)
    session_that_sets(writer, 0, 1).commit("Newest")
    s3_proxy.quirk = lambda request: denied in request.path and request.refuse(403)
    for action in (reader.readonly_session, lambda: reader.clone(tmp_path / "copy"), lambda: late.commit("Late")):
        with pytest.raises(txstore.StorageError, match="403") as caught:
            action()
        assert "backup" not in str(caught.value)
    s3_proxy.quirk = lambda request: False
    assert counters(reader)[0] == 1


def test_a_host_that_hides_what_is_absent_is_read_until_access_lapses(serve, site):
    writer = create_counters(txstore.Repository.create(site / "repo"))
    host = serve(StaticHost(site, missing=403))
    reader = txstore.Repository.open(f"{host.url}/repo")
    session_that_sets(writer, 0, 1).commit("Second")
    assert counters(reader)[0] == 1
    host.quirk = lambda request: request.refuse(403)
    with pytest.raises(txstore.StorageError, match="403"):
        reader.readonly_session()


def test_a_host_that_has_said_404_never_means_that_by_403(host, site):
    writer = create_counters(txstore.Repository.create(site / "repo"))
    reader = txstore.Repository.open(f"{host.url}/repo")
    reader.readonly_session()
    session_that_sets(writer, 0, 1).commit("Second")
    host.quirk = lambda request: not request.path.endswith("000000000000") and request.refuse(403)
    with pytest.raises(txstore.StorageError, match="403"):
        reader.readonly_session()


def test_a_cached_404_in_the_log_is_not_called_loss(host, site):
    writer = create_counters(txstore.Repository.create(site / "repo"))
    hint = (site / "repo/latest").read_bytes()
    for value in (1, 2):
        session_that_sets(writer, 0, value).commit("More")
    (site / "repo/latest").write_bytes(hint)
    host.quirk = lambda request: request.path.endswith("000000000002") and request.refuse(404)
    with pytest.raises(txstore.StorageError, match="cache"):
        txstore.Repository.open(f"{host.url}/repo").readonly_session()
