import pytest

from tests.support.keys import array, commit, noise
from tests.support.transfers import pushed


@pytest.fixture
def repo(repo):
    commit(repo, {"a/zarr.json": array([500]), **{f"a/c/{number}": noise(number) for number in range(40)}})
    return repo


@pytest.fixture
def other(repo, tmp_path):
    """A second repository, which has had one push."""
    return pushed(repo, tmp_path / "other")
