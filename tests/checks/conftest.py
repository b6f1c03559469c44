import pytest

from tests.support.weather import CHECKS, days, write


@pytest.fixture
def week(repo):
    write(repo, days(*range(7)))
    return repo


@pytest.fixture
def guarded(week):
    week.protect("main", CHECKS)
    return week
