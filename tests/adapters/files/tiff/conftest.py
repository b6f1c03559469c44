import pytest
import xarray as xr


@pytest.fixture
def folder(archive):
    return archive.folder


@pytest.fixture
def image(session):
    return lambda **options: xr.load_dataset(session, engine="txstore", **options).band_data
