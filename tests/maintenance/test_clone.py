"""Clones, whole and of one snapshot."""

import re
import shutil

import numpy as np
import pytest
import zarr
import zstandard

import txstore
from tests.support.folders import collect_everything, files, folder_of, reopened
from tests.support.keys import array, commit, noise, put, refer, stored


@pytest.fixture
def repo(repo):
    commit(repo, {"a/zarr.json": array([500]), **{f"a/c/{number}": noise(number) for number in range(300)}})
    repo.create_tag("v1")
    repo.create_branch("side")
    for number in range(3):
        commit(repo, {"a/c/400": noise(f"main {number}")})
    commit(repo, {"a/c/401": noise("side")}, "side")
    return repo


def everything(repo):
    return list(repo.ops_log()), {name: stored(repo, name) for name in repo.list_branches() | repo.list_tags()}


def test_a_clone_has_all_history_and_a_second_run_copies_only_what_is_new(repo, location):
    def clone(**options):
        return repo.clone(location.url, storage_options=location.options, **options)

    planned = clone(dry_run=True)
    assert not txstore.Repository.exists(location.url, storage_options=location.options)
    assert clone() == planned
    assert clone().objects_copied == 0
    commit(repo, {"a/c/402": noise("new")})
    assert clone().objects_copied == 3  # a pack, a snapshot and an entry
    assert everything(location.open()) == everything(repo)
    assert location.open().verify().ok


def test_a_clone_follows_expiry_and_can_come_from_a_web_host(repo, tmp_path, http_server):
    for number in range(40):
        commit(repo, {"key": noise(number)})
    collect_everything(repo)
    txstore.Repository.open(http_server(folder_of(repo))).clone(tmp_path / "clone")
    assert files(tmp_path / "clone") == files(folder_of(repo))


@pytest.mark.parametrize("rev", [None, "side"])
def test_an_interrupted_clone_resumes(repo, tmp_path, rev):
    total = repo.clone(tmp_path / "clone", rev=rev, dry_run=True).objects_copied
    for stop in range(1, total + 1):

        def interrupt(stage, done, _, stop=stop):
            if (stage, done) == ("Copying objects", stop):
                raise KeyboardInterrupt

        target = tmp_path / f"clone-{stop}"
        with pytest.raises(KeyboardInterrupt):
            repo.clone(target, rev=rev, progress=interrupt)
        assert repo.clone(target, rev=rev).objects_copied <= total - stop
        assert stored(txstore.Repository.open(target)) == stored(repo, rev or "main")


def test_a_clone_of_one_snapshot_holds_no_other_and_can_be_updated_and_written_to(repo, tmp_path):
    repo.clone(tmp_path / "clone", rev="main")
    clone = txstore.Repository.open(tmp_path / "clone")
    assert (stored(clone), clone.list_tags(), len(list(clone.ancestry()))) == (stored(repo), set(), 2)
    assert len(files(tmp_path / "clone", "chunks")) == 2
    assert [repo.clone(tmp_path / "clone", rev="side").objects_copied for _ in range(2)] in ([3, 0], [4, 0])
    commit(clone, {"key": noise(0)})
    collect_everything(clone)
    assert stored(reopened(clone)) == stored(repo, "side") | {"key": noise(0)}
    assert clone.verify().ok


def test_a_clone_of_one_snapshot_gives_away_nothing_that_was_withdrawn(repo, tmp_path):
    secrets = [noise("native"), noise("inline", 40), noise("key")]
    session = put(repo.writable_session(), {"b/zarr.json": array([900]), "notes": secrets[2]})
    put(session, {f"b/c/{number}": noise(number, 40 if number % 2 else 600) for number in range(800)})
    put(session, {"b/c/800": secrets[0], "b/c/801": secrets[1]})
    session.set_virtual_ref("b/c/802", "s3://archive/EMBARGOED.nc", 0, 1)
    session.commit("With secrets")
    repo.relocate_sources("s3://archive", "s3://moved")
    commit(repo, {"b/c/800": noise("corrected"), "b/c/801": None, "b/c/802": None, "notes": None})

    repo.clone(tmp_path / "clone", rev="main")
    clone = txstore.Repository.open(tmp_path / "clone")
    assert stored(clone) == stored(repo) and clone.verify().ok
    everything = b"".join(map(unpacked, files(tmp_path / "clone").values()))
    assert [secret for secret in [*secrets, b"EMBARGOED"] if secret in everything] == []
    original = b"".join(map(unpacked, files(folder_of(repo)).values()))
    assert all(secret in original for secret in [*secrets, b"EMBARGOED"])


def unpacked(data):
    """With the contents of any zstd frames in it."""
    frames = (data[found.start() :] for found in re.finditer(re.escape(zstandard.FRAME_HEADER), data))
    return b"".join([data, *(zstandard.ZstdDecompressor().decompressobj().decompress(frame) for frame in frames)])


def test_a_clone_of_one_snapshot_keeps_relocations(repo, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "source").write_bytes(b"virtual")
    repo = reopened(repo, allow_virtual=[tmp_path])
    with repo.transaction("main", message="Refer") as store:
        store.session.set_virtual_ref("key", tmp_path / "old" / "source")
    shutil.move(tmp_path / "old", tmp_path / "new")
    repo.relocate_sources(tmp_path / "old", tmp_path / "new")
    repo.clone(tmp_path / "clone", rev="main")
    assert stored(txstore.Repository.open(tmp_path / "clone", allow_virtual=[tmp_path]))["key"] == b"virtual"


@pytest.mark.parametrize("rev", [None, "main"])
@pytest.mark.parametrize("kind", ["changed clone", "other clone", "other repository", "other files", "itself"])
def test_a_place_with_anything_of_its_own_is_left_alone(repo, tmp_path, kind, rev):
    target = folder_of(repo) if kind == "itself" else tmp_path / "target"
    if kind == "changed clone":
        repo.clone(target, rev=rev)
    if kind == "other files":
        target.mkdir()
        (target / "notes.txt").write_text("Mine")
    elif kind == "other clone":
        txstore.Repository.create(tmp_path / "other").clone(target, rev=rev)
    else:
        commit(txstore.Repository.open_or_create(target), {"key": b"its own"})
    commit(repo, {"key": noise("newer")})
    before = files(target)
    with pytest.raises(txstore.TxstoreError, match=target.name):
        repo.clone(target, rev=rev)
    assert files(target) == before


@pytest.mark.parametrize("rev", [None, "main"])
def test_the_report_counts_the_files_that_were_written(repo, tmp_path, rev):
    known = {"txstore.json", "latest"}
    for start in (0, 100):
        refer(repo.writable_session(), "a", 300, start=start).commit("Only references")
        planned, report = (repo.clone(tmp_path / "clone", rev=rev, dry_run=dry_run) for dry_run in (True, False))
        new = {name: data for name, data in files(tmp_path / "clone").items() if name not in known}
        assert (report.objects_copied, report.bytes_copied) == (len(new), sum(map(len, new.values())))
        assert planned.objects_copied == report.objects_copied > 0
        known |= set(new)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_clone_of_one_snapshot_has_no_summary_of_an_array_that_was_withdrawn(tmp_path, zarr_format):
    group = zarr.create_group(tmp_path / "folder", zarr_format=zarr_format)
    group.create_array("public", data=np.arange(3))
    group.create_array("private", data=np.arange(3), attributes={"note": "EMBARGOED" * 100})
    zarr.consolidate_metadata(group.store)
    repo = txstore.Repository.create(tmp_path / "own")
    commit(repo, {key: data for key, data in files(tmp_path / "folder").items() if not key.startswith("private")})
    repo.clone(tmp_path / "clone", rev="main")
    assert b"EMBARGOED" in b"".join(stored(repo).values())
    assert b"EMBARGOED" not in b"".join(map(unpacked, files(tmp_path / "clone").values()))
    clone = txstore.Repository.open(tmp_path / "clone")
    assert list(zarr.open_group(clone.readonly_session().store, mode="r")) == ["public"] and clone.verify().ok
