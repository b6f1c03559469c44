"""Writers, a merger, a resetter and a collector beside somebody who protects `main`, and what must hold afterwards.

The array has steps of four cells, each a chunk, of which one may be missing. So two writes that each pass may fail
together.
"""

import functools
from collections import Counter
from datetime import UTC, datetime, timedelta

import txstore
from tests.simulation.scenario import EXPECTED_ERRORS, TURNS
from tests.simulation.world import SECOND, Crash, World
from tests.support.keys import array, commit, put, stored

CHECKS = {"arrays": {"a": {"range": [1, 9], "max_missing": 0.25}}}
STEPS = [[f"a/c/{step}/{cell}" for cell in range(4)] for step in range(2)]


def passes(values):
    cells = [[values[key][0] for key in step if key in values] for step in STEPS]
    return all(len(step) >= 3 and max(step) <= 9 for step in cells)


@functools.cache
def starting_objects():
    """A repository whose log is a few entries short of its first checkpoint."""
    world = World("start", calm=True)
    repo = txstore.Repository.create(world.client("founder", skewed=False))
    chunks = {key: bytes([5]) for step in STEPS for key in step}
    commit(repo, {"a/zarr.json": array([2, 4], attributes={"missing_value": 0}), **chunks})
    repo.create_branch("side")
    for number in range(22):
        repo.create_tag(f"v{number}")
    return world.objects


class ProtectedBranch:
    def __init__(self, seed):
        self.world = World(seed, starting_objects())
        self.world.now_ns += 60 * SECOND
        self.random = self.world.random
        self.counts = Counter()
        self.refused = set()
        """The messages of the commits that were refused by checks."""

    def run(self):
        jobs = [self.write, self.write, self.write, self.merge, self.protect, self.collect]
        self.world.run([functools.partial(self.act, number, job) for number, job in enumerate(jobs)])
        self.check()
        return self

    def acknowledged(self):
        return self.counts

    def act(self, number, job):
        for turn in range(TURNS):
            for _ in range(self.random.randrange(30)):
                self.world.pause(surely=True)
            try:
                job(txstore.Repository.open(self.world.client(f"{job.__name__}-{number}")), f"{number}.{turn}")
            except txstore.CheckError as error:
                assert {failure.check for failure in error.failures} <= {"range", "max_missing"}, str(error)
                self.counts["refusals"] += 1
                self.refused.add(f"{number}.{turn}")
            except (*EXPECTED_ERRORS, Crash):
                continue

    def write(self, repo, token):
        key = self.random.choice(self.random.choice([STEPS[0], *STEPS]))
        value = self.random.choice([None, None, None, bytes([3]), bytes([4]), bytes([5]), bytes([99])])
        session = put(repo.writable_session(self.random.choice(["main", "main", "side"])), {key: value})
        for _ in range(self.random.choice([0, 40])):  # a slow job
            self.world.pause(surely=True)
        if self.world.chance(0.1) and session.repository.lookup_snapshot(session.snapshot_id).parent_ids:
            session.amend(token)
        else:
            session.commit(token, allow_empty=True)

    def merge(self, repo, token):
        source, target = self.random.sample(["main", "side"], 2)
        if self.world.chance(0.25):
            repo.reset_branch(target, source)
        else:
            repo.merge_branch(source, into=target, message=token, on_conflict="theirs")

    def protect(self, repo, token):
        if self.world.chance(0.15):
            repo.unprotect("main")
        else:
            repo.protect("main", CHECKS)

    def collect(self, repo, token):
        if self.world.chance(0.3):
            repo.expire_snapshots(datetime.fromtimestamp(self.world.now_ns / SECOND + 10**9, UTC))
        repo.garbage_collect(grace=timedelta(seconds=self.random.choice([0, 600])))

    def check(self):
        """Go through the log. While `main` is protected, it only gains commits, and each of its tips passes."""
        repo = txstore.Repository.open(self.world.client("checker", skewed=False))
        is_protected, tip = False, None
        for entry in reversed([entry for entry in repo.ops_log() if entry.name == "main"]):
            assert entry.message not in self.refused
            if entry.operation in ("protect", "unprotect"):
                is_protected = entry.operation == "protect"
            elif is_protected:
                assert tip in {commit.id for commit in repo.ancestry(rev=entry.snapshot_id)}, entry
                self.counts["moves that were checked"] += 1
            tip = entry.snapshot_id or tip
            if is_protected and not repo.lookup_snapshot(tip).expired:
                assert passes(stored(repo, tip)), entry
        assert repo.list_protected() == ({"main": CHECKS} if is_protected else {})
        assert repo.check(checks=CHECKS).ok == passes(stored(repo))
        report = repo.verify()
        assert report.ok, report.problems
