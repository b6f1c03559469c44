"""Other tests trust the proxy's counts and faults, so these check them with bare obstore."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from obstore.exceptions import AlreadyExistsError, GenericError

from tests.support.proxy import Fault


def test_requests_sent_together_are_one_round_trip(proxied_s3, s3_proxy):
    objects = proxied_s3.objects()
    s3_proxy.delay = 0.25
    with s3_proxy.recording() as traffic, ThreadPoolExecutor(3) as pool:
        objects.put("key", b"12345")
        list(pool.map(lambda _: objects.get_range("key", start=1, end=3), range(3)))
    assert (len(traffic), traffic.round_trips, traffic.sent, traffic.received) == (4, 2, 5, 6)


@pytest.mark.parametrize("fault", Fault)
def test_a_fault_fails_the_request_whether_or_not_it_was_stored(proxied_s3, s3_proxy, fault):
    timeout = "1s" if fault is Fault.STORED_THEN_TIMEOUT else "30s"
    impatient = proxied_s3.with_options(
        retry_config={"max_retries": 0}, client_options={"allow_http": True, "timeout": timeout}
    )
    s3_proxy.inject(fault)
    with pytest.raises(AlreadyExistsError if fault is Fault.CONFLICT_409 else GenericError):
        impatient.objects().put("key", b"12345", mode="create")
    assert proxied_s3.sizes() == ({"key": 5} if fault.name.startswith("STORED") else {})
