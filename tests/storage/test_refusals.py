"""What a bucket's refusal is said to mean."""

import pytest

import txstore
from tests.support.keys import commit, get
from tests.support.loopback import LoopbackServer


class Refusing(LoopbackServer):
    def __init__(self, status, code):
        super().__init__()
        self.status = status
        self.body = (
            f'<?xml version="1.0"?>\n<Error><Code>{code}</Code><Message>It&apos;s so</Message><Key>k</Key></Error>'
        )

    def answer(self, request):
        request.read_body()
        request.reply(self.status, self.body.encode())


@pytest.mark.parametrize(
    ("service", "status", "code"), [("s3", 403, "InvalidObjectState"), ("az", 409, "BlobArchived")]
)
def test_an_archived_source_is_said_to_be_that(repo, serve, service, status, code):
    with repo.transaction(message="Refer") as store:
        store.session.set_virtual_ref("key", f"{service}://bucket/file", 0, 4)
    allowed = {f"{service}://bucket/": {"endpoint": serve(Refusing(status, code)).url}}
    with pytest.raises(txstore.VirtualSourceError, match=f"{code}: It's so. The object is archived") as raised:
        get(txstore.Repository.open(repo.url, allow_virtual=allowed).readonly_session(), "key")
    assert "_KEY" not in str(raised.value)


def test_a_refused_write_is_put_in_words(minio_server, repo):
    place = minio_server.location()
    repo.push(place.url, storage_options=place.options)
    minio_server.make_public(place)
    commit(repo, {"key": b"new"})
    options = {"endpoint": minio_server.url, "skip_signature": True}
    with pytest.raises(txstore.StorageError, match=r"AccessDenied: Access Denied\. Use credentials that may") as raised:
        repo.push(place.url, storage_options=options)
    assert "<" not in str(raised.value)
