"""What was fetched once is not fetched again, and what is served is never wrong."""

import os
import pickle
import resource
import signal
import stat
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.pipelines import zarrs_own_pipeline
from tests.support.static_host import StaticHost

VALUES = np.random.default_rng(0).integers(0, 256, (64, 6000), np.uint8)
ROW_BYTES = VALUES.shape[1]
LAYOUTS = {"chunks": {"chunks": (1, 6000)}, "shards": {"chunks": (1, 6000), "shards": (16, 6000)}}


class CountingHost(StaticHost):
    def __init__(self, folder, **options):
        super().__init__(folder, **options)
        self.folder, self.asked = folder, []

    def answer(self, request):
        self.asked.append(request.path)
        return super().answer(request)

    def requests_for_data(self):
        """Counts those since the last call."""
        asked, self.asked = self.asked, []
        return sum(any(part in path for part in ("/chunks/", "/manifests/", ".bin")) for path in asked)


@pytest.fixture
def host(serve, tmp_path):
    (tmp_path / "site").mkdir()
    return serve(CountingHost(tmp_path / "site"))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def publish(host, values=VALUES, name="repo", **layout):
    with txstore.Repository.create(host.folder / name).transaction(message="Create") as store:
        zarr.create_array(store, name="a", data=values, dimension_names=["t", "x"], **layout or LAYOUTS["chunks"])
    return f"{host.url}/{name}"


def refer(host, path, **options):
    """A repository on disk whose rows are in a file on the host."""
    (host.folder / "a.bin").write_bytes(VALUES.tobytes())
    repo = txstore.Repository.create(path, allow_virtual=[host.url], **options)
    with repo.transaction(message="Refer") as store:
        zarr.create_array(store, name="a", shape=VALUES.shape, chunks=(1, ROW_BYTES), dtype="u1", compressors=None)
        refer_again(host, store.session)
    return path


def refer_again(host, session):
    for row in range(len(VALUES)):
        session.set_virtual_ref(f"a/c/{row}/0", f"{host.url}/a.bin", row * ROW_BYTES, ROW_BYTES)


def rewrite_source(host):
    (host.folder / "a.bin").write_bytes(VALUES[::-1].tobytes())
    os.utime(host.folder / "a.bin", (time.time() + 10,) * 2)


def array_in(repo):
    return zarr.open_array(repo.readonly_session().store, path="a")


def opened(url, **options):
    return array_in(txstore.Repository.open(url, **options))


def whole(array):
    assert np.array_equal(array[:], VALUES)


def shuffled(array):
    for row in np.random.default_rng().permutation(len(VALUES)).tolist():
        assert np.array_equal(array[row], VALUES[row])


def in_batches(array):
    for rows in np.random.default_rng().permutation(len(VALUES)).reshape(4, -1):
        assert np.array_equal(array.oindex[rows], VALUES[rows])


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def disk_used_by(folder):
    return sum(path.stat().st_blocks * 512 for path in files_in(folder))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("first", [whole, shuffled, in_batches])
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_second_epoch_makes_no_request_in_whatever_order_it_reads(host, cache, layout, first, on_disk):
    url, options = publish(host, **LAYOUTS[layout]), {"cache_dir": cache} if on_disk else {}
    first(array := opened(url, **options))
    assert host.requests_for_data()
    for second in (whole, shuffled, in_batches):
        second(opened(url, **options) if on_disk else array)
    assert host.requests_for_data() == 0


def test_zarrs_own_pipeline_and_the_engine_share_the_cache(host, cache, monkeypatch):
    url = publish(host)
    with zarrs_own_pipeline():
        whole(opened(url, cache_dir=cache))
    host.requests_for_data()
    whole(xr.open_dataset(url, engine="txstore", cache_dir=cache).a)
    monkeypatch.setenv("TXSTORE_CACHE_DIR", str(cache))
    whole(opened(url))
    assert host.requests_for_data() == 0


def test_index_pages_and_the_chunks_in_them_are_kept_on_disk(host, cache):
    tiny = np.random.default_rng(0).integers(0, 256, (3000, 100), np.uint8)
    url = publish(host, tiny, chunks=(1, 100))
    assert np.array_equal(opened(url, cache_dir=cache)[:], tiny) and host.requests_for_data()
    assert np.array_equal(opened(url, cache_dir=cache)[:], tiny) and not host.requests_for_data()


def test_random_samples_from_shards_take_one_request_each_even_when_chunks_come_and_go(host):
    array = opened(publish(host, **LAYOUTS["shards"]), cache_bytes=100_000)
    array[::16, 0]
    host.requests_for_data()
    shuffled(array)
    assert host.requests_for_data() <= len(VALUES)


@pytest.mark.parametrize(("cache_bytes", "fetches_again"), [(0, True), (200_000, True), (500_000, False)])
def test_chunks_are_kept_within_cache_bytes(host, cache_bytes, fetches_again):
    array = opened(publish(host), cache_bytes=cache_bytes)
    shuffled(array)
    host.requests_for_data()
    shuffled(array)
    assert (host.requests_for_data() > 0) == fetches_again


def test_what_a_caller_does_to_its_values_does_not_reach_the_cache(host):
    array = opened(publish(host, chunks=(1, 6000), compressors=None))
    array[3][:] = 0
    whole(array)


@pytest.mark.parametrize("read", [whole, shuffled])
def test_the_folder_stays_within_its_size_and_keeps_the_newest(host, cache, read):
    url = publish(host)
    (cache / "notes").mkdir(parents=True)
    for _ in range(3):
        read(opened(url, cache_dir=cache, cache_dir_bytes=150_000))
        assert 50_000 < disk_used_by(cache) <= 150_000
    opened(url, cache_dir=cache, cache_dir_bytes=150_000)[5]
    host.requests_for_data()
    assert np.array_equal(opened(url, cache_dir=cache)[5], VALUES[5]) and host.requests_for_data() <= 1  # its page
    assert (cache / "notes").is_dir()


def flip(path, others):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def swap(path, others):
    path.write_bytes(next(other for other in others if other != path).read_bytes())


@pytest.mark.parametrize("damage", [flip, swap, lambda path, _: os.truncate(path, 5), lambda path, _: path.unlink()])
def test_a_damaged_entry_is_fetched_again_and_mended(host, cache, tmp_path, damage):
    path, options = refer(host, tmp_path / "repo"), {"cache_dir": cache, "allow_virtual": [host.url]}
    whole(opened(path, **options))
    entries = sorted(files_in(cache), key=lambda file: -file.stat().st_size)
    for file in entries:
        damage(file, entries)
    whole(opened(path, **options))
    host.requests_for_data()
    whole(opened(path, **options))
    assert host.requests_for_data() == 0


@pytest.mark.parametrize("layout", LAYOUTS)
def test_damage_in_the_storage_is_not_kept_and_the_cache_does_not_hide_it_from_verify(host, cache, layout):
    repo = txstore.Repository.open(publish(host, **LAYOUTS[layout]), cache_dir=cache)
    [pack] = files_in(host.folder / "repo" / "chunks")
    sound = pack.read_bytes()
    flip(pack, ())
    with pytest.raises(txstore.CorruptionError):
        shuffled(array_in(repo))
    pack.write_bytes(sound)
    whole(array_in(repo))
    flip(pack, ())
    assert not repo.verify().ok


def test_a_source_that_is_not_allowed_is_not_served(host, cache, tmp_path):
    path = refer(host, tmp_path / "repo")
    whole(opened(path, cache_dir=cache, allow_virtual=[host.url]))
    for read in (whole, shuffled):
        with pytest.raises(txstore.VirtualAccessError):
            read(opened(path, cache_dir=cache))


def by_reading_on(host, repo):
    with pytest.raises(txstore.VirtualSourceError):
        array_in(repo)[40]


def by_verifying(host, repo):
    assert not repo.verify(sources=True).ok


@pytest.mark.parametrize("notice", [by_reading_on, by_verifying])
@pytest.mark.parametrize("change", [rewrite_source, lambda host: (host.folder / "a.bin").unlink()])
def test_a_source_that_is_known_to_have_changed_is_not_served_here_or_elsewhere(host, cache, tmp_path, notice, change):
    path, options = refer(host, tmp_path / "repo"), {"cache_dir": cache, "allow_virtual": [host.url]}
    repo = txstore.Repository.open(path, **options)
    array_in(repo)[:2]
    change(host)
    assert np.array_equal(array_in(repo)[0], VALUES[0])  # as it was referenced
    notice(host, repo)
    for array in (array_in(repo), opened(path, **options)):
        with pytest.raises(txstore.VirtualSourceError):
            array[0]


@pytest.mark.parametrize("checks", ["stamped", "held", "no validators", "off"])
def test_a_source_that_is_referenced_again_gives_its_new_values(serve, cache, tmp_path, checks):
    (tmp_path / "site").mkdir()
    host = serve(CountingHost(tmp_path / "site", validators=checks != "no validators"))
    path = refer(host, tmp_path / "repo", check_sources=checks != "off")
    writer = txstore.Repository.open(
        path, allow_virtual=[] if checks == "held" else [host.url], check_sources=checks != "off"
    )
    reader = txstore.Repository.open(path, cache_dir=cache, allow_virtual=[host.url])
    whole(array_in(reader))
    (host.folder / "a.bin").write_bytes(VALUES[::-1].tobytes())
    with writer.transaction(message="Again") as store:
        refer_again(host, store.session)
    assert np.array_equal(array_in(reader)[:], VALUES[::-1])


def test_versions_that_are_held_to_the_same_second_are_told_apart(host, tmp_path):
    path = refer(host, tmp_path / "repo")
    writer = txstore.Repository.open(path, allow_virtual=[])
    reader = txstore.Repository.open(path, allow_virtual=[host.url])
    for shift in range(1, 5):
        (host.folder / "a.bin").write_bytes((VALUES + shift).tobytes())
        session = writer.writable_session()
        session.set_virtual_ref("a/c/0/0", f"{host.url}/a.bin", 0, ROW_BYTES)
        session.commit("Again", allow_empty=True)
        assert np.array_equal(array_in(reader)[0], VALUES[0] + shift)


def test_a_session_that_refers_to_a_source_again_is_not_given_its_old_chunks(host, tmp_path):
    session = txstore.Repository.open(refer(host, tmp_path / "repo"), allow_virtual=[host.url]).writable_session()
    array = zarr.open_array(session.store, path="a")
    refer_again(host, session)
    whole(array)
    rewrite_source(host)
    refer_again(host, session)  # with the stamp that it took the first time
    with pytest.raises(txstore.VirtualSourceError):
        array[0]


def test_two_repositories_with_the_same_names_do_not_share_entries(host, cache):
    first = publish(host, name="first", chunks=(1, 6000), compressors=None)
    whole(opened(first, cache_dir=cache))
    subprocess.run(["cp", "-r", host.folder / "first", host.folder / "second"], check=True)
    for pack in files_in(host.folder / "second" / "chunks"):
        pack.unlink()
    with pytest.raises(txstore.CorruptionError):
        opened(f"{host.url}/second", cache_dir=cache)[0]


def test_nobody_else_can_open_the_cache_even_in_a_shared_folder(host, cache):
    url, umask = publish(host), os.umask(0)
    try:
        cache.mkdir(0o777)
        whole(opened(url, cache_dir=cache))
    finally:
        os.umask(umask)
    assert {stat.S_IMODE(path.stat().st_mode) for path in cache.rglob("*")} == {0o600, 0o700}
    [own] = cache.iterdir()
    own.chmod(0o755)
    with pytest.raises(txstore.TxstoreError, match="only this user"):
        opened(url, cache_dir=cache)


@pytest.mark.parametrize("options", [{"cache_dir": __file__}, {"cache_dir": "s3://a/b"}, {"cache_dir": 5}], ids=str)
def test_a_cache_dir_that_is_no_folder_is_refused_before_anything_is_made(tmp_path, options):
    with pytest.raises(txstore.TxstoreError, match="folder"):
        txstore.Repository.create(tmp_path / "repo", **options)
    assert not (tmp_path / "repo").exists()


def test_the_folder_may_be_deleted_while_it_is_in_use(host, cache):
    array = opened(publish(host), cache_dir=cache, cache_bytes=0)
    whole(array)
    subprocess.run(["rm", "-r", cache], check=True)
    whole(array)
    host.requests_for_data()
    whole(array)
    assert host.requests_for_data() == 0


READER = """
import itertools, pickle, sys, numpy as np
array, values, rounds = pickle.load(sys.stdin.buffer)
for _ in itertools.islice(itertools.count(), rounds):
    for row in np.random.default_rng().permutation(len(values)).tolist():
        assert np.array_equal(array[row], values[row])
    print(flush=True)
"""


def start_reader(array, rounds, **options):
    process = subprocess.Popen([sys.executable, "-c", READER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
    with process.stdin:
        process.stdin.write(pickle.dumps((array, VALUES, rounds)))
    return process


def finish(process):
    with process:
        process.stdout.read()
    return process.returncode


@pytest.mark.slow
def test_workers_inherit_the_folder_and_fill_it_together(host, cache):
    array = opened(publish(host), cache_dir=cache)
    assert [finish(each) for each in [start_reader(array, 1) for _ in range(3)]] == [0] * 3
    host.requests_for_data()
    assert finish(start_reader(array, 1)) == 0
    assert host.requests_for_data() == 0


@pytest.mark.slow
def test_readers_that_are_killed_leave_a_cache_that_is_right_and_within_its_size(host, cache):
    url, limit = publish(host), 200_000
    array = opened(url, cache_dir=cache, cache_dir_bytes=limit, cache_bytes=0)
    for _ in range(2):
        readers = [start_reader(array, None) for _ in range(3)]
        for reader in readers:
            assert reader.stdout.readline()
        for reader in readers:
            reader.kill()
        assert [finish(reader) for reader in readers] == [-signal.SIGKILL] * 3
        shuffled(array)
        assert disk_used_by(cache) <= limit


@pytest.mark.slow
def test_a_full_disk_only_means_that_less_is_kept(host, cache):
    array = opened(publish(host), cache_dir=cache, cache_bytes=0)
    full = start_reader(array, 2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))
    assert finish(full) == 0
    assert all(path.stat().st_size < 1000 for path in files_in(cache))
    shuffled(array)
