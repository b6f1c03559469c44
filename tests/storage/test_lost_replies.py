"""A failed request does not say whether the write happened. Whatever became of it, a commit lands exactly once."""

import math
from datetime import timedelta

import numpy as np
import pytest
import zarr

import txstore
from tests.support.counters import counters, create_counters, messages, session_that_sets
from tests.support.proxy import Fault, Proxy

LOG = "/log/"
NO_RETRIES = {"max_retries": 0}


def impatient(location, fault):
    if fault is not Fault.STORED_THEN_TIMEOUT:
        return location
    return location.with_options(client_options={"timeout": timedelta(seconds=1)})


@pytest.mark.slow(keep_one_in=3)
@pytest.mark.parametrize("options", [{}, {"retry_config": NO_RETRIES}], ids=["retries", "no retries"])
@pytest.mark.parametrize("fault", Fault, ids=lambda fault: fault.name)
def test_a_commit_lands_once(proxied_s3, s3_proxy, fault, options):
    repo = create_counters(proxied_s3.create(), 2)
    session = session_that_sets(impatient(proxied_s3, fault).with_options(**options).open(), 0, 1)
    s3_proxy.inject(fault, path=LOG)
    snapshot_id = session.commit("Disturbed")
    assert s3_proxy.traffic.faults == [fault]
    assert repo.lookup_branch("main") == snapshot_id
    assert (messages(repo), counters(repo)) == (["Create", "Disturbed"], [1, 0])


@pytest.mark.parametrize("fault", [Fault.CONFLICT_409, Fault.STORED_THEN_500, Fault.STORED_THEN_RESET])
def test_creating_a_repository_or_a_tag_does_not_collide_with_itself(proxied_s3, s3_proxy, fault):
    s3_proxy.inject(fault, path=LOG)
    repo = proxied_s3.create()
    s3_proxy.inject(fault, path=LOG)
    repo.create_tag("v1")
    assert s3_proxy.traffic.faults == [fault, fault]
    assert set(proxied_s3.open().list_tags()) == {"v1"}


@pytest.mark.parametrize("fault", [Fault.CONFLICT_409, Fault.STORED_THEN_RESET])
def test_azure_too_lands_a_commit_once(azure_server, serve, fault):
    proxy = serve(Proxy(azure_server.url))
    repo = create_counters(azure_server.location(proxy.url).create())
    proxy.inject(fault, path=LOG)
    session_that_sets(repo, 0, 1).commit("Disturbed")
    assert (proxy.traffic.faults, messages(repo)) == ([fault], ["Create", "Disturbed"])


@pytest.mark.parametrize(
    ("fault", "order"),
    [(Fault.STORED_THEN_RESET, ["Ours", "Rival"]), (Fault.UNAVAILABLE_503, ["Rival", "Ours"])],
    ids=["it had landed", "it had not"],
)
def test_an_unknown_outcome_is_settled_by_committing_again(proxied_s3, s3_proxy, fault, order):
    rival = create_counters(proxied_s3.create(), 2)
    session = session_that_sets(proxied_s3.with_options(retry_config=NO_RETRIES).open(), 0, 1)
    slot = f"/log/0/{2:012}"
    s3_proxy.inject(fault, path=slot, times=math.inf)
    s3_proxy.inject(Fault.UNAVAILABLE_503, method="GET", path=slot, times=math.inf, after=fault)
    with pytest.raises(txstore.CommitOutcomeUnknownError, match="commit\\(\\) again"):
        session.commit("Ours")
    s3_proxy.heal()
    session_that_sets(rival, 1, 2).commit("Rival")
    session.commit("Ours")
    assert (messages(rival), counters(rival)) == (["Create", *order], [1, 2])


@pytest.mark.parametrize("area", ["/chunks/", "/snapshots/"])
def test_a_failed_upload_blocks_the_commit_until_it_is_tried_again(proxied_s3, s3_proxy, area):
    repo = proxied_s3.with_options(retry_config=NO_RETRIES).create()
    values, session = np.random.default_rng(0).random(1000), repo.writable_session()
    s3_proxy.inject(Fault.UNAVAILABLE_503, path=area, times=math.inf)
    zarr.create_array(session.store, name="values", data=values)
    with pytest.raises(txstore.StorageError, match=area):
        session.commit("Upload")
    assert messages(repo) == []
    s3_proxy.heal()
    session.commit("Upload")
    stored = zarr.open_array(proxied_s3.open().readonly_session().store, path="values", mode="r")
    assert np.array_equal(stored[:], values)


def test_a_commit_does_not_depend_on_the_hint(proxied_s3, s3_proxy):
    repo = create_counters(proxied_s3.with_options(retry_config=NO_RETRIES).create(), 2)
    s3_proxy.inject(Fault.UNAVAILABLE_503, path="/latest", times=math.inf)
    session_that_sets(repo, 0, 1).commit("Unhinted")
    assert counters(proxied_s3.open()) == [1, 0]


def test_an_outage_is_not_taken_for_the_end_of_the_log(proxied_s3, s3_proxy):
    reader = create_counters(proxied_s3.with_options(retry_config=NO_RETRIES).create())
    session_that_sets(proxied_s3.open(), 0, 1).commit("Newer")
    s3_proxy.inject(Fault.UNAVAILABLE_503, method="GET", path=LOG, times=math.inf)
    with pytest.raises(txstore.StorageError):
        counters(reader)
