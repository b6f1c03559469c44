"""Real Icechunk does random things, and every snapshot must come over key for key."""

import contextlib
import os
import random
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import icechunk
import pytest
import zarr

import txstore
from tests.support.icechunk import create, keys_and_bytes

pytestmark = pytest.mark.filterwarnings("ignore:Some sources")

CHUNK = 600
NAMES = ["a", "b", "g/c"]


class Driver:
    def __init__(self, seed, folder):
        self.random, self.sources = random.Random(seed), folder / "sources"
        self.version, self.is_in_memory = 1 + seed % 2, seed % 5 == 4
        self.sources.mkdir()
        self.files = [self.sources / name for name in ("plain.bin", "a b%20é.bin", "changes.bin")]
        self.clock = 1_700_000_000
        for file in self.files:
            self.rewrite(file)
        self.path = str(folder / "icechunk")
        storage = icechunk.in_memory_storage() if self.is_in_memory else icechunk.local_filesystem_storage(self.path)
        self.repo = create(storage, self.sources, version=self.version, split=self.random.choice([None, 2]))
        self.commits, self.has_expired = 0, False

    def rewrite(self, file):
        file.write_bytes(self.random.randbytes(4 * CHUNK))
        self.clock += 10
        os.utime(file, (self.clock, self.clock))

    def step(self):
        choose, repo = self.random.choice, self.repo
        branch = choose(sorted(repo.list_branches()))
        past = choose(list(repo.ancestry(branch=branch)))
        match self.random.choices(["edit", "rearrange", "branch", "tag", "expire", "rewrite"], [14, 2, 2, 1, 1, 1])[0]:
            case "edit":
                session = repo.writable_session(branch)
                for _ in range(self.random.randint(1, 4)):
                    self.edit(session, choose(NAMES))
                self.commit(session)
            case "rearrange" if self.version == 2:
                session = repo.rearrange_session(branch)
                with contextlib.suppress(icechunk.IcechunkError, KeyError, ValueError):
                    session.move(*(f"/{name}" for name in self.random.sample(["a", "b", "g", "h"], 2)))
                    self.commit(session)
            case "branch":
                repo.create_branch(f"team-{self.random.getrandbits(30)}", past.id)
            case "tag":
                repo.create_tag(f"v{self.random.getrandbits(30)}", past.id)
            case "expire":
                self.has_expired |= bool(repo.expire_snapshots(past.written_at))
            case "rewrite":
                self.rewrite(self.files[-1])

    def commit(self, session):
        self.commits += 1
        session.commit(f"Commit {self.commits}", {"number": self.commits}, allow_empty=True)

    def edit(self, session, name):
        choose = self.random.choice
        try:
            array = zarr.open_array(session.store, path=name, mode="r+")
        except Exception:
            with contextlib.suppress(Exception):  # a move may have put an array above it
                options = {"shape": (4, 2 * CHUNK), "chunks": (1, CHUNK), "dtype": "u1", "overwrite": True}
                zarr.create_array(session.store, name=name, **options, compressors=choose([None, "auto"]))
            return
        row, column = self.random.randrange(array.shape[0]), self.random.randrange(2)
        match choose(
            ["write", "write", "refer", "refer", "refer", "fill", "resize", "shrink", "attribute", "shift", "delete"]
        ):
            case "write":
                values = choose([list(self.random.randbytes(CHUNK)), 7])
                array[row, column * CHUNK : (column + 1) * CHUNK] = values
            case "refer":
                self.refer(session, f"{name}/c/{row}/{column}")
            case "fill":
                array[row] = 0
            case "resize":
                array.resize((self.random.randint(1, 6), 2 * CHUNK))
            case "shrink":  # without deleting chunks, which Icechunk then hides
                zarr.core.sync.sync(array.async_array.resize((self.random.randint(1, 6), 2 * CHUNK), False))
            case "attribute":
                array.attrs["number"] = self.commits
            case "shift" if self.version == 2:
                session.shift_array(f"/{name}", [choose([-1, 1]), 0])
            case "delete" if self.random.random() < 0.5:
                zarr.core.sync.sync(session.store.delete_dir(name))

    def refer(self, session, key):
        choose = self.random.choice
        file = choose(self.files)
        now = datetime.fromtimestamp(self.clock, UTC)
        checksum = choose(
            [now, now, now if self.is_in_memory else "another etag", None if file != self.files[-1] else now]
        )
        prefix = choose([f"file://{self.sources}/", "vcc://archive/"][: self.version])
        session.store.set_virtual_ref(
            key, prefix + quote(file.name), offset=choose([0, CHUNK]), length=CHUNK, checksum=checksum
        )


def assert_same(original, repo, times_too):
    assert (repo.list_branches(), repo.list_tags()) == (original.list_branches(), original.list_tags())
    compared = set()
    for name in [*({"branch": each} for each in repo.list_branches()), *({"tag": each} for each in repo.list_tags())]:
        theirs, ours = list(original.ancestry(**name)), list(repo.ancestry(**name))
        by_id = {each.metadata.pop("icechunk_snapshot_id"): each for each in ours}
        assert [each.id for each in theirs] == [each for each in by_id if each in {one.id for one in theirs}]
        for snapshot in theirs:
            twin = by_id[snapshot.id]
            assert (twin.message, twin.metadata, twin.written_at) == (
                snapshot.message,
                snapshot.metadata,
                snapshot.written_at,
            )
            if snapshot.id not in compared:
                compared.add(snapshot.id)
                expected = keys_and_bytes(original.readonly_session(snapshot_id=snapshot.id).store)
                assert keys_and_bytes(repo.readonly_session(snapshot_id=twin.id).store) == expected, snapshot.message
            for moment in (
                (snapshot.written_at, snapshot.written_at + timedelta(microseconds=200))
                if "branch" in name and times_too
                else ()
            ):
                found = repo.lookup_snapshot(repo.readonly_session(**name, as_of=moment).snapshot_id)
                assert (
                    found.metadata["icechunk_snapshot_id"]
                    == original.readonly_session(**name, as_of=moment).snapshot_id
                )
    assert repo.verify().ok


@pytest.mark.slow(keep_one_in=10)
@pytest.mark.parametrize("seed", range(int(os.environ.get("TXSTORE_TEST_SEEDS", 10))))
def test_every_snapshot_comes_over_at_once_or_in_two_runs(tmp_path, seed):
    driver = Driver(seed, tmp_path)
    source = driver.repo if driver.is_in_memory or seed % 3 == 0 else driver.path
    for step in range(36):
        driver.step()
        if step == 17 and seed % 4 < 2:
            txstore.import_icechunk(source, tmp_path / "repo", allow_virtual=[driver.sources])
    txstore.import_icechunk(source, tmp_path / "repo", allow_virtual=[driver.sources])
    repo = txstore.Repository.open(tmp_path / "repo", allow_virtual=[driver.sources])
    repo.garbage_collect(grace=timedelta(0))
    # `as_of` tells where a branch was here, and an expiry there between two runs moves it as a reset would.
    assert_same(driver.repo, repo, times_too=not (seed % 4 < 2 and driver.has_expired))
