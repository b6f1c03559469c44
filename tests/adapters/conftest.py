from contextlib import contextmanager

import pytest

import txstore
from tests.support.archive import Archive


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path / "archive")


@pytest.fixture
def repo(tmp_path, archive):
    return txstore.Repository.create(tmp_path / "repo", allow_virtual=[str(archive.folder)])


@pytest.fixture
def session(repo):
    return repo.writable_session()


@pytest.fixture
def refused(session):
    """`with refused(pattern):` expects that error, and that the session holds just what it held before."""

    def contents():
        return {key: session.store.get_sync(key).to_bytes() for key in session.list_keys()}

    @contextmanager
    def expect(pattern, error=txstore.TxstoreError):
        before = contents()
        with pytest.raises(error, match=f"(?s){pattern}"):
            yield
        assert contents() == before

    return expect
