"""Writers, mergers, ref movers, lease holders and two collectors on one repository, and what must hold afterwards."""

import contextlib
import functools
from collections import Counter
from datetime import UTC, datetime, timedelta

import txstore
from tests.simulation.world import SECOND, Crash, World
from tests.support.keys import array, commit, contents, noise, put

BRANCHES = ["main", "main", "side", "spare"]
KEYS = [*(f"a/c/{number}" for number in range(8)), "notes"]
TURNS = 4

EXPECTED_ERRORS = (
    txstore.AlreadyExistsError,
    txstore.CommitOutcomeUnknownError,
    txstore.ConflictError,
    txstore.NotFoundError,
    txstore.SessionExpiredError,
    txstore.StorageError,
)


@functools.cache
def starting_objects():
    """A repository whose log is a few entries short of its first checkpoint."""
    world = World("start", calm=True)
    repo = txstore.Repository.create(world.client("founder", skewed=False))
    commit(repo, {"a/zarr.json": array([8]), **{key: noise(key) for key in KEYS[:4]}}, message="Start")
    repo.create_branch("side")
    commit(repo, {KEYS[0]: noise("newer")}, message="Start")
    for _ in range(11):
        repo.create_branch("spare")
        repo.delete_branch("spare")
    return world.objects


class Scenario:
    def __init__(self, seed):
        self.world = World(seed, starting_objects())
        self.world.now_ns += 60 * SECOND
        self.random = self.world.random
        self.written = {}
        """By each commit's message, which is unique."""
        self.have_chosen = set()
        self.outcomes = {}
        """True for a commit or tag that was acknowledged, False for one that was refused, and None if unknown."""

    def run(self):
        jobs = [self.write, self.write, self.merge, self.move_refs, self.collect, self.collect]
        jobs.append(self.random.choice([self.write_under_lease, self.write_through_copies, self.write_through_fork]))
        self.world.run([functools.partial(self.act, number, job) for number, job in enumerate(jobs)])
        self.check()
        return self

    def acknowledged(self):
        return {"acknowledged commits and tags": sum(outcome is True for outcome in self.outcomes.values())}

    def act(self, number, job):
        repo = None
        for turn in range(TURNS):
            try:
                repo = repo or txstore.Repository.open(self.world.client(f"{job.__name__}-{number}"))
                job(repo, f"{number}.{turn}")
            except EXPECTED_ERRORS:
                pass
            except Crash:
                repo = None

    def new_values(self, token):
        keys = self.random.sample(KEYS, 2)
        # Some are what the key began with, so that a base which still has it is not given a second copy.
        self.written[token] = {
            key: self.random.choice([noise(token + key)] * 3 + [noise(key)] * 2 + [token.encode(), None])
            for key in keys
        }
        return self.written[token]

    @contextlib.contextmanager
    def noting(self, token):
        self.outcomes[token] = None
        try:
            yield
        except txstore.TxstoreError as error:
            self.outcomes[token] = None if isinstance(error, txstore.CommitOutcomeUnknownError) else False
            raise
        self.outcomes[token] = True

    def commit(self, session, token):
        for _ in range(self.random.choice([0, 0, 40])):  # a slow job
            self.world.pause(surely=True)
        for _ in range(3):
            with contextlib.suppress(txstore.CommitOutcomeUnknownError, txstore.StorageError), self.noting(token):
                choice = self.random.choice(["raise", "ours"])
                self.have_chosen |= {token} if choice == "ours" else set()
                session.commit(token, allow_empty=True, on_conflict=choice)
            if self.outcomes[token]:
                return

    def write(self, repo, token):
        self.commit(put(repo.writable_session(self.random.choice(BRANCHES)), self.new_values(token)), token)

    def write_under_lease(self, repo, token):
        with repo.lease(timedelta(seconds=self.random.choice([1, 600]))) as lease:
            session = put(repo.writable_session(), self.new_values(token))
            lease.renew()
            self.commit(session, token)

    def write_through_fork(self, repo, token):
        session = repo.writable_session()
        session.merge(put(session.fork(), self.new_values(token)))
        self.commit(session, token)

    def write_through_copies(self, repo, token):
        session = repo.writable_session()
        rebuild, arguments = session.__reduce__()  # a simulated storage cannot be pickled
        put(rebuild(*arguments), self.new_values(token))
        self.commit(session, token)

    def any_snapshot(self, repo):
        return self.random.choice(
            [
                entry.snapshot_id
                for entry in repo.ops_log()
                if entry.message == "Start" or entry.message in self.written
            ][:6]
        )

    def merge(self, repo, token):
        source, target = self.random.sample(["main", "side"], 2)
        match self.random.randrange(6):
            case 4:
                repo.merge_branch(source, into=target, on_conflict="theirs", squash=True)
            case 5:
                session = repo.writable_session(target)
                session.restore("a", self.any_snapshot(repo))
                self.commit(session, f"Restore {token}")
            case 0:
                repo.revert(self.any_snapshot(repo), branch=target, on_conflict="theirs")
            case 1:
                repo.cherry_pick(self.any_snapshot(repo), onto=target, message="Pick", on_conflict="theirs")
            case _:
                repo.merge_branch(source, into=target, on_conflict="theirs")

    def move_refs(self, repo, token):
        target = self.any_snapshot(repo)
        match self.random.randrange(5):
            case 0:
                with self.noting(token):
                    repo.create_tag(token, target)
            case 1:
                repo.create_branch("spare", target)
            case 2:
                repo.delete_branch("spare")
            case _:
                repo.reset_branch(self.random.choice(BRANCHES), target)

    def collect(self, repo, token):
        for _ in range(self.random.randrange(30)):
            self.world.pause(surely=True)
        if self.world.chance(0.7):
            repo.expire_snapshots(
                datetime.fromtimestamp(self.world.now_ns / SECOND + self.random.choice([-5, 10**9]), UTC)
            )
        repo.garbage_collect(grace=timedelta(seconds=self.random.choice([0, 0, 0, 10])))

    def check(self):
        repo = txstore.Repository.open(self.world.client("checker", skewed=False))
        entries = list(repo.ops_log())
        landed = Counter(entry.name if entry.operation == "create-tag" else entry.message for entry in entries)
        for token, outcome in self.outcomes.items():
            allowed = {True: [1], False: [0], None: [0, 1]}[outcome]
            assert landed[token] in allowed, f"{token} landed {landed[token]} times, and its outcome was {outcome}"

        snapshots = [repo.lookup_snapshot(each) for each in sorted({entry.snapshot_id for entry in entries} - {None})]
        live = {each.id: contents(repo.readonly_session(snapshot_id=each.id)) for each in snapshots if not each.expired}
        for name in sorted(repo.list_branches() | repo.list_tags()):
            assert contents(repo.readonly_session(rev=name)) == live.get(repo.lookup_snapshot(name).id)
        for snapshot in (each for each in snapshots if each.id in live and each.message in self.written):
            found, written = live[snapshot.id], self.written[snapshot.message]
            parent = live.get(snapshot.parent_ids[0], found)
            if snapshot.message in self.have_chosen:  # a value that the base may have had is no change, and gives way
                as_before = {key for key in written if found.get(key) == parent.get(key)}
                gave_way = {key for key in as_before if written[key] in (None, noise(key))}
                written = {key: value for key, value in written.items() if key not in gave_way}
            expected = parent | written
            assert found == {key: value for key, value in expected.items() if value is not None}, snapshot.message
        report = repo.verify()
        assert report.ok, report.problems
