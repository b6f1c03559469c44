import pytest

from tests.support.import_sources import new_session


@pytest.fixture
def session(tmp_path):
    return new_session(tmp_path)
