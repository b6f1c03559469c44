"""Ctrl-C at every step of an operation, followed by what a user would do next: try again, or discard."""

import itertools
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr

import txstore
from tests.support.interrupts import interrupted
from tests.support.keys import array, commit, contents, get, noise, put, stored
from txstore._format import names
from txstore._storage.memory import MemoryStorage

# An interrupt that comes while Python closes a generator is reported and dropped.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

BEFORE = {"a/zarr.json": array([4]), "a/c/0": noise(0)}
MINE = {"a/c/1": noise(1), "notes": b"mine"}
THEIRS = {"a/zarr.json": array([6])}


class Bucket(MemoryStorage):
    """A request to it may arrive after the caller has given up."""

    remote = True


@pytest.fixture(scope="module")
def another_thread():
    pool = ThreadPoolExecutor(1)
    yield lambda work, *arguments: pool.submit(work, *arguments).result(20)
    pool.shutdown(wait=False)


@pytest.fixture(params=[pytest.param(7, id="sampled"), pytest.param(1, id="all", marks=pytest.mark.exhaustive)])
def stride(request):
    """Every step takes minutes, so the quick run samples them."""
    return request.param


def at_every_step(set_up, stride, storage=lambda: MemoryStorage("memory://")):
    """Yields a repository, a session, its interrupted work, and whether to try that again."""
    chance = random.Random(0)
    for step in itertools.count(1, stride):
        repo = txstore.Repository.create(storage())
        commit(repo, BEFORE, message="Before")
        session = repo.writable_session()
        work = set_up(repo, session)
        steps, came_out = interrupted(step, work)
        if steps < step:
            assert step > 10
            return
        if came_out:
            yield repo, session, work, chance.random() < 0.5


def times_landed(repo):
    return [snapshot.message for snapshot in repo.ancestry()].count("Mine")


def assert_sound(repo, session, expected, from_others={}):  # noqa: B006
    """The session holds just that, and can commit it."""
    assert contents(session) == expected
    put(session, {"last": noise("last")}).commit("Last")
    assert stored(repo) == expected | from_others | {"last": noise("last")}
    assert repo.verify().problems == []


@pytest.mark.slow(keep_one_in=4)
@pytest.mark.parametrize("how", ["plain", "staged", "rebased", "in a bucket"])
def test_an_interrupted_commit_lands_once_or_is_discarded(how, another_thread, stride):
    def set_up(repo, session):
        if how == "staged":
            pickle.dumps(session)
        put(session, MINE)
        if how == "rebased":
            commit(repo, THEIRS)
        return lambda: session.commit("Mine", allow_empty=True)

    storage = Bucket if how == "in a bucket" else MemoryStorage
    outcomes = set()
    for repo, session, work, again in at_every_step(set_up, stride, lambda: storage("memory://")):
        assert another_thread(get, session, "a/c/1") == MINE["a/c/1"]
        landed = times_landed(repo)
        outcomes.add((landed, again))
        if again:
            assert work() == repo.lookup_branch("main")
        else:
            session.discard_changes()
        assert times_landed(repo) == (landed or again)
        theirs = THEIRS if how == "rebased" else {}
        assert_sound(repo, session, BEFORE | MINE | theirs if landed or again else BEFORE, theirs)
    assert len(outcomes) == 4


def test_an_interrupted_commit_on_disk_leaves_no_half_written_object(tmp_path, stride):
    folders = (tmp_path / str(number) for number in itertools.count())

    def set_up(repo, session):
        put(session, MINE)
        return lambda: session.commit("Mine")

    # Most of the steps are the same as in memory, and each trial here waits for the disk.
    for repo, session, work, _ in at_every_step(set_up, 5 * stride, folders.__next__):
        work()
        assert (times_landed(repo), stored(repo), repo.verify().problems) == (1, BEFORE | MINE, [])
        assert not session.has_uncommitted_changes


@pytest.mark.parametrize("staged", [False, True])
def test_an_interrupted_discard_keeps_everything_or_nothing(staged, another_thread, stride):
    def set_up(repo, session):
        if staged:
            pickle.dumps(session)
        return put(session, MINE).discard_changes

    for repo, session, work, again in at_every_step(set_up, stride):
        found = another_thread(contents, session)
        assert found in (BEFORE, BEFORE | MINE)
        if again:
            work()
        assert_sound(repo, session, BEFORE if again else found)


def written_by_forks(repo, session):
    forks = [put(session.fork(), {key: value}) for key, value in MINE.items()]
    return lambda: session.merge(*forks)


def written_in_a_block(repo, session):
    def work():
        with session.atomic():
            put(session, MINE)

    return work


@pytest.mark.parametrize("set_up", [written_by_forks, written_in_a_block])
def test_an_interrupted_merge_of_forks_or_block_is_whole_or_nothing(set_up, another_thread, stride):
    for repo, session, work, again in at_every_step(set_up, stride):
        found = another_thread(contents, session)
        assert found in (BEFORE, BEFORE | MINE)
        work() if again else session.discard_changes()
        assert_sound(repo, session, BEFORE | MINE if again else BEFORE)


def test_an_interrupted_fork_can_be_made_and_sent_again(stride):
    def set_up(repo, session):
        put(session, MINE)
        return lambda: pickle.dumps(put(session.fork(), {"a/c/2": noise(2)}))

    for repo, session, work, again in at_every_step(set_up, stride):
        assert contents(session) == BEFORE | MINE
        session.merge(pickle.loads(work())) if again else session.discard_changes()
        assert_sound(repo, session, BEFORE | MINE | {"a/c/2": noise(2)} if again else BEFORE)


def test_an_interrupted_move_is_whole_or_nothing(stride):
    moved = {key.replace("a/", "b/"): value for key, value in (BEFORE | MINE).items()}
    for repo, session, _, _ in at_every_step(
        lambda _, session: put(session, MINE) and (lambda: session.move("a", "b")), stride
    ):
        found = contents(session)
        assert {key: found[key] for key in found if key != "zarr.json"} in (BEFORE | MINE, moved)
        assert_sound(repo, session, found)


@pytest.mark.slow
def test_an_interrupted_merge_of_branches_lands_once(stride):
    def set_up(repo, session):
        repo.create_branch("side")
        commit(repo, {"notes": b"side"}, "side")
        commit(repo, {"other": b"main"})
        return lambda: repo.merge_branch("side", into="main", message="Mine")

    for repo, _, work, _ in at_every_step(set_up, stride):
        work()
        assert (times_landed(repo), repo.verify().problems) == (1, [])
        assert stored(repo) == BEFORE | {"notes": b"side", "other": b"main"}


@pytest.mark.slow
def test_an_interrupted_to_store_is_whole_or_nothing(stride):
    dataset = xr.Dataset({"u": ("x", np.random.default_rng(0).random(200))})

    def set_up(repo, session):
        return lambda: txstore.to_store(dataset, session.store, group="g", mode="w", encoding={"u": {"chunks": (100,)}})

    whole = txstore.Repository.create("memory://").writable_session()
    set_up(None, whole)()
    written = BEFORE | contents(whole)
    for repo, session, work, again in at_every_step(set_up, stride):
        assert contents(session) in (BEFORE, written)
        work() if again else session.discard_changes()
        assert_sound(repo, session, written if again else BEFORE)


@pytest.mark.parametrize("arrives", ["before the discard", "after it"])
def test_a_request_that_is_still_on_its_way_cannot_publish_what_was_discarded(arrives):
    late = []

    class Slow(Bucket):
        def create(self, name, data):
            if name == names.entry(2) and not late:
                late.append(lambda: MemoryStorage.create(self, name, data))
                raise KeyboardInterrupt
            return super().create(name, data)

    repo = txstore.Repository.create(Slow("memory://"))
    commit(repo, BEFORE)
    session = put(repo.writable_session(), MINE)
    with pytest.raises(KeyboardInterrupt):
        session.commit("Mine")
    for step in [late[0], session.discard_changes][:: 1 if arrives == "before the discard" else -1]:
        step()
    assert_sound(repo, session, BEFORE | MINE if arrives == "before the discard" else BEFORE)
    assert times_landed(repo) == (arrives == "before the discard")
