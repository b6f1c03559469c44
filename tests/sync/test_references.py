"""References stay references, and a rewrite points them at true copies only."""

import io
import os
import shutil
import time

import pytest
from boto3.s3.transfer import TransferConfig

import txstore
from tests.support.folders import collect_everything, files, folder_of
from tests.support.keys import array, commit, get, noise, stored
from tests.support.static_host import StaticHost
from tests.support.transfers import assert_same


class Site:
    """A repository that refers to the files in `runs`, and a folder for their copies."""

    def __init__(self, folder):
        self.runs, self.copies, self.url = folder / "runs", folder / "copies", folder / "public"
        self.runs.mkdir()
        self.copies.mkdir()
        self.repo = txstore.Repository.create(folder / "own", allow_virtual=[self.runs])
        commit(self.repo, {"a/zarr.json": array([20])})

    def add(self, number, version=0):
        path = self.runs / f"{number}.bin"
        path.write_bytes(b"head" + noise((number, version), 50))
        os.utime(path, (1000 + version, 1000 + version))
        shutil.copyfile(path, self.copies / path.name)
        with self.repo.transaction(message="Refer") as store:
            store.session.set_virtual_ref(f"a/c/{number}", path, 4, 50)

    def refer_to(self, name, data, modified):
        (self.runs / name).write_bytes(data)
        os.utime(self.runs / name, (modified, modified))
        with self.repo.transaction(message="Refer") as store:
            store.session.set_virtual_ref("a/c/5", self.runs / name)

    def shift(self, repo=None):
        with (repo or self.repo).transaction(message="Shift") as store:
            store.session.shift_array("a", [1])

    def push(self, **options):
        return self.repo.push(self.url, rewrite={self.runs: self.copies}, **options)

    @property
    def public(self):
        return txstore.Repository.open(self.url, allow_virtual=[self.copies])


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.add(0)
    site.add(1)
    return site


def folders(repo):
    return {source.url.split("/")[-2] for source in repo.list_sources()}


def with_other_end(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def test_without_a_rewrite_references_are_as_they_were(site):
    assert site.repo.push(site.url).bytes_copied == 0
    assert_same(site.repo, txstore.Repository.open(site.url, allow_virtual=[site.runs]))


def test_a_rewrite_stamps_the_copies_and_leaves_the_sender_alone(site):
    before = files(folder_of(site.repo))
    assert site.push().notes == ()
    assert files(folder_of(site.repo)) == before
    assert_same(site.repo, site.public)
    assert folders(site.public) == {"copies"} and site.public.verify(sources=True).ok
    (site.copies / "0.bin").write_bytes(noise("other", 54))
    os.utime(site.copies / "0.bin", (5, 5))
    with pytest.raises(txstore.VirtualSourceError, match="has changed"):
        stored(site.public)


def test_copies_in_the_receivers_bucket_are_reached_with_its_options(site, s3, tmp_path):
    for path in site.copies.iterdir():
        s3.objects().put(f"runs/{path.name}", path.read_bytes())
    there, prefix = s3.child("repo"), f"{s3.url}/runs/"
    assert site.repo.push(there.url, storage_options=s3.options, rewrite={f"{site.runs}/": prefix}).notes == ()
    assert_same(site.repo, there.open(allow_virtual=[prefix]))

    laptop = txstore.Repository.create(tmp_path / "laptop", allow_virtual=[site.copies])
    laptop.pull(there.url, storage_options=s3.options, rewrite={prefix: site.copies})
    assert_same(site.repo, laptop)
    s3.objects().put("runs/0.bin", noise("other", 54))
    assert not there.open(allow_virtual=[prefix]).verify(sources=True).ok


def test_a_copy_in_a_bucket_that_ends_before_the_chunk_is_refused_by_its_size(site, s3):
    for path in site.copies.iterdir():
        s3.objects().put(f"runs/{path.name}", b"cut")
    with pytest.raises(txstore.VirtualSourceError, match="has 3 bytes and not 54"):
        site.repo.push(s3.child("repo").url, storage_options=s3.options, rewrite={site.runs: f"{s3.url}/runs"})


def test_copies_that_may_not_be_looked_at_are_held_to_their_size_and_to_now(site, http_server):
    url = http_server(site.copies)
    assert "not allowed" in site.repo.push(site.url, rewrite={site.runs: url}).notes[0]
    assert_same(site.repo, txstore.Repository.open(site.url, allow_virtual=[url]))
    os.utime(site.copies / "0.bin", (time.time() + 60,) * 2)
    assert not txstore.Repository.open(site.url, allow_virtual=[url]).verify(sources=True).ok


@pytest.mark.parametrize("copy", [None, noise("short", 40), noise("other", 54)], ids=["missing", "54", "other bytes"])
def test_a_push_waits_for_a_true_copy(site, copy, request):
    site.push()
    tip = site.public.lookup_branch("main")
    site.add(2)
    site.add(3)
    (site.copies / "2.bin").write_bytes(copy) if copy else (site.copies / "2.bin").unlink()
    with pytest.raises(txstore.VirtualSourceError, match=rf"copies/2\.bin, which .*{request.node.callspec.id}"):
        site.push()
    assert site.public.lookup_branch("main") == tip
    shutil.copyfile(site.runs / "2.bin", site.copies / "2.bin")
    site.push()
    assert_same(site.repo, site.public)


@pytest.mark.parametrize("originals", ["there", "gone"])
def test_an_older_version_of_a_file_is_not_read_from_the_copy_of_a_newer(site, originals):
    site.add(0, version=1)
    commit(site.repo, {"a/c/1": None})
    (site.copies / "1.bin").unlink()
    if originals == "gone":
        shutil.rmtree(site.runs)
    assert "will not read" in site.push().notes[0]
    assert stored(site.public)["a/c/0"] == noise((0, 1), 50)
    with pytest.raises(txstore.VirtualSourceError, match="has changed"):
        get(site.public.readonly_session(rev="main~2"), "a/c/0")


@pytest.mark.parametrize("original", ["older", "newer", "published before"])
def test_a_copy_that_differs_only_in_its_last_byte_is_refused(site, original):
    data = noise("big", 3 << 20)
    (site.copies / "big").write_bytes(with_other_end(data))
    if original == "published before":
        site.refer_to("big", with_other_end(data), modified=1000)
        site.push()
    site.refer_to("big", data, modified=time.time() + 60 if original == "newer" else 2000)
    with pytest.raises(txstore.VirtualSourceError, match="holds other bytes"):
        site.push()
    shutil.copyfile(site.runs / "big", site.copies / "big")
    site.push()
    assert stored(site.public) == stored(site.repo)


@pytest.mark.parametrize("part_mib", [16, 8, 5], ids=["one request", "the usual parts", "other parts"])
def test_a_copy_in_a_bucket_is_downloaded_only_if_its_etag_does_not_prove_it(
    tmp_path, s3_server, proxied_s3, s3_proxy, part_mib
):
    def upload(data):
        bucket, key = f"{prefix}/big".removeprefix("s3://").split("/", 1)
        parts = TransferConfig(multipart_threshold=part_mib << 20, multipart_chunksize=part_mib << 20)
        s3_server.client().upload_fileobj(io.BytesIO(data), bucket, key, Config=parts)

    site, data = Site(tmp_path), noise("big", 9 << 20)
    site.refer_to("big", data, modified=1000)
    there, prefix = proxied_s3.child("repo"), f"{proxied_s3.url}/runs"
    upload(with_other_end(data))
    with pytest.raises(txstore.VirtualSourceError, match="holds other bytes"):
        site.repo.push(there.url, storage_options=there.options, rewrite={site.runs: prefix})

    upload(data)
    laptop = txstore.Repository.create(tmp_path / "laptop", allow_virtual=[site.runs])
    with s3_proxy.recording() as traffic:
        site.repo.push(there.url, storage_options=there.options, rewrite={site.runs: prefix})
        laptop.pull(there.url, storage_options=there.options, rewrite={prefix: site.runs})
    downloaded = sum(request.received for request in traffic.requests if request.path.endswith("/runs/big"))
    assert downloaded == (2 * len(data) if part_mib == 5 else 0)
    assert stored(there.open(allow_virtual=[prefix])) == stored(laptop) == stored(site.repo)


def test_a_copy_that_was_not_renewed_is_noticed_even_if_the_original_has_gone(site):
    site.push()
    (site.copies / "0.bin").rename(site.copies / "kept")
    site.add(0, version=1)
    (site.copies / "kept").replace(site.copies / "0.bin")
    shutil.rmtree(site.runs)
    with pytest.raises(txstore.VirtualSourceError, match="copy of an earlier version"):
        site.push()


def test_a_file_that_has_changed_since_it_was_referenced_is_refused_unless_its_copy_has_the_stamp(site):
    os.utime(site.runs / "0.bin")
    with pytest.raises(txstore.VirtualSourceError, match="has changed since it was referenced"):
        site.push()
    os.utime(site.copies / "0.bin", (1000, 1000))
    site.push()
    assert stored(site.public)["a/c/0"] == noise((0, 0), 50)


def test_one_copy_is_not_taken_for_two_versions_of_a_file_that_has_gone(site):
    site.repo.create_branch("old")
    site.add(0, version=1)
    shutil.rmtree(site.runs)
    with pytest.raises(txstore.VirtualSourceError, match="several versions"):
        site.push(branch="old")


def test_a_prefix_that_fits_nothing_is_named(site):
    assert "No new reference was below" in site.repo.push(site.url, rewrite={"/rnus": site.copies}).notes[0]


def test_a_copy_that_has_changed_is_not_stamped_again_by_a_later_push(site):
    site.push()
    (site.runs / "0.bin").unlink()
    (site.copies / "0.bin").write_bytes(noise("other", 54))
    os.utime(site.copies / "0.bin", (5, 5))
    commit(site.repo, {"key": b"unrelated"})
    collect_everything(site.repo)
    site.push()
    with pytest.raises(txstore.VirtualSourceError, match="has changed"):
        stored(site.public)


@pytest.mark.parametrize("expiry", [False, True])
def test_references_that_move_keep_the_form_that_each_side_has_for_them(site, expiry):
    site.push()
    site.shift(site.public)
    collect_everything(site.public) if expiry else None
    site.repo.pull(site.url)
    site.shift()
    collect_everything(site.repo) if expiry else None
    site.repo.push(site.url)
    assert (folders(site.repo), folders(site.public)) == ({"runs"}, {"copies"})
    assert_same(site.repo, site.public)


@pytest.mark.parametrize("expiry", [False, True])
@pytest.mark.parametrize("side", ["sender", "receiver"])
def test_a_relocation_is_each_sides_own(site, side, expiry):
    site.repo.push(site.url)
    repo, public = (
        txstore.Repository.open(url, allow_virtual=[site.runs, site.copies]) for url in (site.repo.url, site.url)
    )
    (repo if side == "sender" else public).relocate_sources(site.runs, site.copies)
    site.shift()
    if expiry:
        collect_everything(repo)
    repo.push(site.url)
    expected = [{"copies"}, {"runs"}] if side == "sender" else [{"runs"}, {"copies"}]
    assert [folders(repo), folders(public)] == expected
    assert_same(repo, public)


def test_new_references_come_with_the_senders_relocations_and_without_the_receivers(site, tmp_path):
    site.repo.push(site.url)
    public = txstore.Repository.open(site.url, allow_virtual=[tmp_path])
    public.relocate_sources(site.runs, site.copies)
    site.add(2)
    (site.copies / "2.bin").unlink()
    site.repo.push(site.url)
    site.add(3)
    shutil.copytree(site.runs, tmp_path / "moved")
    repo = txstore.Repository.open(site.repo.url, allow_virtual=[tmp_path])
    repo.relocate_sources(site.runs, tmp_path / "moved")
    repo.push(site.url)
    assert folders(public) == {"copies", "runs", "moved"}
    assert_same(repo, public)


def test_a_copy_that_cannot_be_looked_at_is_not_taken_for_a_files_next_version(site):
    with StaticHost(site.copies) as host:
        site.repo.push(site.url, rewrite={site.runs: host.url})
        site.add(0, version=1)
        with pytest.raises(txstore.VirtualSourceError, match="0.bin, which is not allowed.*earlier version. Allow it"):
            site.repo.push(site.url, rewrite={site.runs: host.url})
        allowed = txstore.Repository.open(site.repo.url, allow_virtual=[site.runs, host.url])
        allowed.push(site.url, rewrite={site.runs: host.url})
        assert stored(txstore.Repository.open(site.url, allow_virtual=[host.url])) == stored(site.repo)
