"""A folder that holds one small Zarr array, and a web host for it."""

import numpy as np
import pytest
import zarr

from tests.support.small_array import VALUES
from tests.support.static_host import StaticHost


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    zarr.create_array(folder / "data.zarr", data=np.array(VALUES, "u1"), chunks=(2,), compressors=None)
    return folder


@pytest.fixture
def host(serve, site):
    return serve(StaticHost(site))
