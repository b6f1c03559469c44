"""Fixtures for the whole suite. A server starts when a test first needs it, once in each pytest process."""

import os
from collections import Counter
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

import txstore
from tests.support import servers
from tests.support.gcs import GcsMock
from tests.support.locations import Location, unique_name
from tests.support.no_cloud import no_cloud
from tests.support.proxy import Proxy
from tests.support.static_host import StaticHost

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow or exhaustive")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("slow"):
        for item in list(_slow_cases(items)):
            item.add_marker(pytest.mark.skip(reason="slow: pass --slow"))


def _slow_cases(items):
    """Yields what the quick run leaves out. With `slow(keep_one_in=n)`, it keeps cases 0, n, 2n and so on."""
    cases_seen = Counter()
    for item in items:
        if item.get_closest_marker("exhaustive"):
            yield item
        elif marker := item.get_closest_marker("slow"):
            test, step = item.nodeid.partition("[")[0], marker.kwargs.get("keep_one_in")
            if not step or cases_seen[test] % step:
                yield item
            cases_seen[test] += 1


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("slow"):
        terminalreporter.write_line("Slow tests are skipped: pass --slow to run them too.")
    if _in_ci():
        return
    if not os.environ.get(servers.MINIO_VARIABLE):
        terminalreporter.write_line(f"S3 tests use moto, not MinIO: {servers.MINIO_VARIABLE} names no program.")
    if not os.environ.get(servers.AZURITE_VARIABLE):
        terminalreporter.write_line(f"Azure tests are skipped: {servers.AZURITE_VARIABLE} names no program.")


def _in_ci():
    return os.environ.get("CI") == "true"


def _server_program(variable):
    program = os.environ.get(variable)
    if not program and _in_ci():
        pytest.fail(f"CI must test on the real servers: set {variable} to the program's path.", pytrace=False)
    return program


@pytest.fixture(scope="session", autouse=True)
def dead_end():
    """Where a cloud client ends up if a test gives it no endpoint or no keys."""
    with no_cloud() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server(dead_end, tmp_path_factory):
    program = _server_program(servers.MINIO_VARIABLE)
    with servers.minio(program, tmp_path_factory.mktemp("minio")) if program else servers.moto() as server:
        yield server


@pytest.fixture(scope="session")
def minio_server(request):
    """For what moto cannot show: it checks no keys, and its create-if-absent is not known to be atomic."""
    if not _server_program(servers.MINIO_VARIABLE):
        pytest.skip(f"needs MinIO: set {servers.MINIO_VARIABLE}")
    return request.getfixturevalue("s3_server")


@pytest.fixture(scope="session")
def azure_server(dead_end):
    program = _server_program(servers.AZURITE_VARIABLE)
    if not program:
        pytest.skip(f"needs Azurite: set {servers.AZURITE_VARIABLE}")
    with servers.azurite(program) as server:
        yield server


@pytest.fixture(scope="session")
def installed():
    """`installed(variable)` is the path of a program from tools/install_servers.sh. Without it, the test is skipped."""
    return lambda variable: _server_program(variable) or pytest.skip(f"needs {variable}")


@pytest.fixture
def serve():
    """`serve(server)` runs a loopback server until the test ends, and returns it."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def gcs_server(serve):
    return serve(GcsMock())


@pytest.fixture
def http_server(serve):
    """`http_server(folder, **options)` serves a folder and returns its URL. `StaticHost` lists the options."""
    return lambda folder, **options: serve(StaticHost(folder, **options)).url


@pytest.fixture
def s3_proxy(serve, s3_server):
    return serve(Proxy(s3_server.url))


@pytest.fixture
def proxied_s3(s3_server, s3_proxy):
    """An empty location that is reached through `s3_proxy`."""
    return s3_server.location(s3_proxy.url)


@pytest.fixture
def s3(s3_server):
    return s3_server.location()


@pytest.fixture(params=["local", "memory", "s3", "azure"])
def location(request, tmp_path):
    """An empty location of each kind. Parametrise it indirectly to choose kinds, "gcs" among them."""
    if request.param == "local":
        return Location("local", str(tmp_path / "location"))
    if request.param == "memory":
        return Location("memory", f"memory://{unique_name()}")
    return request.getfixturevalue(f"{request.param}_server").location()


@pytest.fixture
def repo(tmp_path):
    return txstore.Repository.create(tmp_path / "repo")
