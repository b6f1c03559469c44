import pytest
import xarray as xr

from tests.support.grib import Messages


@pytest.fixture
def message():
    return Messages()


@pytest.fixture
def write(archive):
    def save(name, *messages):
        (archive.folder / name).write_bytes(b"".join(messages))
        return archive.folder / name

    return save


@pytest.fixture
def opened(session):
    return lambda group="surface/instant": xr.load_dataset(session, engine="txstore", group=group)


@pytest.fixture
def variables(session):
    """Returns the paths of the data variables."""

    def find():
        groups = xr.open_groups(session, engine="txstore")
        return sorted(f"{group[1:]}/{name}" for group, dataset in groups.items() for name in dataset.data_vars)

    return find
