"""Two repositories that push and pull beside writers and collectors, and what must hold afterwards."""

import functools
import re
from datetime import UTC, datetime, timedelta

import txstore
from tests.simulation.scenario import EXPECTED_ERRORS, TURNS
from tests.simulation.world import SECOND, Crash, Place, World
from tests.support.keys import array, commit, noise, put, stored
from tests.support.transfers import history

SIDES = ("east", "west")


@functools.cache
def starting_objects():
    """West has had one push, and east has since gone three commits ahead."""
    world = World("start", calm=True)
    client = world.client("founder", skewed=False)
    east = txstore.Repository.create(Place(client, "east"))
    commit(east, {"a/zarr.json": array([4]), **{f"a/c/{number}": noise(number) for number in range(4)}})
    east.push(Place(client, "west"))
    for number in range(3):
        commit(east, {"a/c/0": noise(f"ahead {number}")})
    return world.objects


class TwoRepositories:
    def __init__(self, seed):
        self.world = World(seed, starting_objects())
        self.world.now_ns += 60 * SECOND
        self.random = self.world.random
        self.commits = {side: set() for side in SIDES}
        """The ids that each side's main has been said to hold."""
        self.tags = {side: {} for side in SIDES}
        self.reports = []
        self.has_converged = False

    def run(self):
        jobs = [(job, side) for job in (self.write, self.transfer, self.transfer, self.keep_house) for side in SIDES]
        self.world.run([functools.partial(self.act, number, *job) for number, job in enumerate(jobs)])
        self.check()
        return self

    def acknowledged(self):
        return {"acknowledged transfers": len(self.reports), "seeds whose last pull merged": self.has_converged}

    def act(self, number, job, side):
        for turn in range(TURNS):
            for _ in range(self.random.randrange(60)):
                self.world.pause(surely=True)
            client = self.world.client(f"{job.__name__}-{number}")
            try:
                job(txstore.Repository.open(Place(client, side)), side, client, f"{number}.{turn}")
            except (*EXPECTED_ERRORS, Crash):
                continue

    def write(self, repo, side, client, token):
        """Each commit has a key of its own, which must last, and overwrites a chunk, which makes garbage."""
        chunk = self.random.choice([0, 1, 1, 1] if side == "east" else [0, 2, 3, 3])
        values = {f"own/{token}": noise(token), f"a/c/{chunk}": noise(f"chunk {token}")}
        snapshot_id = put(repo.writable_session(), values).commit(token, on_conflict="ours")
        self.commits[side].add(snapshot_id)
        if self.world.chance(0.3):
            repo.create_tag(token, snapshot_id)
            self.tags[side][token] = snapshot_id

    def transfer(self, repo, side, client, token):
        other = SIDES[side == "east"]
        branch, is_push = self.random.choice(["main", None]), self.world.chance(0.5)
        sender, receiver = (side, other) if is_push else (other, side)
        due = set(self.commits[sender])
        if is_push:
            report = repo.push(Place(client, other), branch)
        else:
            report = repo.pull(Place(client, other), branch, on_conflict="theirs")
        self.commits[receiver] |= due
        self.tags[receiver] |= {name: self.tags[sender][name] for name in report.tags if name in self.tags[sender]}
        self.reports.append(report)

    def keep_house(self, repo, side, client, token):
        if self.world.chance(0.3):
            repo.repack()
        if self.world.chance(0.5):
            repo.expire_snapshots(datetime.fromtimestamp(self.world.now_ns / SECOND + 10**9, UTC))
        repo.garbage_collect(grace=timedelta(seconds=self.random.choice([0, 0, 10])))

    def check(self):
        client = self.world.client("checker", skewed=False)
        east, west = repos = [txstore.Repository.open(Place(client, side)) for side in SIDES]
        self.check_each(repos)
        try:
            east.pull(Place(client, "west"), on_conflict="theirs")
        except txstore.ConflictError as error:
            assert re.search(r"merge base \w+ has expired|several merge bases conflict", str(error))
            return
        east.push(Place(client, "west"))
        self.commits = dict.fromkeys(SIDES, set().union(*self.commits.values()))
        self.check_each(repos)
        assert stored(east) == stored(west)
        self.has_converged = True

    def check_each(self, repos):
        as_read, as_described = {}, {}
        for side, repo in zip(SIDES, repos, strict=True):
            assert repo.list_branches() == {"main"}
            assert {name: repo.lookup_tag(name) for name in self.tags[side]} == self.tags[side]
            snapshots, tip = list(repo.ancestry()), stored(repo)
            assert len(snapshots) == len(history(repo)), "A commit is in the history twice."
            assert self.commits[side] <= history(repo).keys()
            for snapshot_id, description in history(repo).items():
                assert as_described.setdefault(snapshot_id, description) == description
            for snapshot in snapshots:
                if snapshot.message[0].isdigit():
                    assert tip[f"own/{snapshot.message}"] == noise(snapshot.message)
                if not snapshot.expired:
                    found = stored(repo, snapshot.id)
                    assert "a/zarr.json" in found or not snapshot.parent_ids
                    assert as_read.setdefault(snapshot.id, found) == found
            report = repo.verify()
            assert report.ok, report.problems
