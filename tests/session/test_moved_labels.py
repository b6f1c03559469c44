"""Arrays and lazy datasets that were opened before their labels moved."""

import contextlib
import gc
import itertools
import threading

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.series import as_dict, by_label, create, series, write

START = {10: 10, 20: 20, 30: 30}


def roll(store):
    txstore.trim(store, "t", before=20)
    write(store, {40: 40})


def in_a_fork(session):
    fork = session.fork()
    roll(fork.store)
    session.merge(fork)


def by_a_colleague(session):
    with session.repository.transaction(message="Roll") as store:
        roll(store)
    session.commit("Unrelated", allow_empty=True)


def by_restoring(session):
    repo = session.repository
    repo.create_branch("rolled")
    with repo.transaction("rolled", message="Roll") as store:
        roll(store)
    session.restore("", "rolled")


MOVES = {
    "insert": lambda session: write(session.store, {5: 5}),
    "insert with Dask": lambda session: txstore.to_store(series({5: 5}).chunk(), session.store, along="t"),
    "roll": lambda session: roll(session.store),
    "cut and append": lambda session: (txstore.trim(session.store, "t", after=20), write(session.store, {35: 35})),
    "replace": lambda session: txstore.to_store(series({20: 20, 30: 30, 40: 40}), session.store, mode="w"),
    "fork": in_a_fork,
    "rebase": by_a_colleague,
    "restore": by_restoring,
}
OPENERS = {
    "engine": lambda store: xr.open_dataset(store, engine="txstore", cache=False).a,
    "open_zarr": lambda store: xr.open_zarr(store, consolidated=False).a,
    "zarr": lambda store: zarr.open_array(store, path="a"),
}


@pytest.fixture
def session(repo):
    return create(repo, START).writable_session()


@pytest.mark.slow(keep_one_in=5)
@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("move", MOVES)
def test_what_was_opened_before_a_move_refuses_and_what_is_opened_after_it_reads(session, move, opener):
    store = session.store
    before = OPENERS[opener](store)
    assert np.asarray(before[2]).tolist() == [30, 30]
    MOVES[move](session)
    after = OPENERS[opener](session.store if move == "rebase" else store)
    assert np.asarray(after[:, 0]).tolist() == [*by_label(session)]
    with pytest.raises(txstore.ConflictError, match="Open it again"):
        np.asarray(before[2])


@pytest.mark.parametrize("move", MOVES)
def test_an_array_from_before_a_move_cannot_write_under_another_label(session, move):
    array = zarr.open_array(session.store, path="a")
    MOVES[move](session)
    with pytest.raises(txstore.ConflictError):
        array[2] = -1
    assert all(label == value for label, value in by_label(session).items())


@pytest.mark.parametrize("undo", ["discard", "failed block"])
def test_a_dataset_from_between_a_move_and_its_undoing_refuses(session, undo):
    with contextlib.suppress(KeyError), session.atomic():
        roll(session.store)
        opened = xr.open_dataset(session, engine="txstore")
        if undo == "failed block":
            raise KeyError
    if undo == "discard":
        session.discard_changes()
    assert by_label(session) == START
    with pytest.raises(txstore.ConflictError):
        as_dict(opened)


def test_appends_corrections_and_failed_writes_leave_a_dataset_readable(session):
    opened = xr.open_dataset(session, engine="txstore")
    write(session.store, {40: 40, 20: 21})
    with pytest.raises(txstore.AlreadyExistsError):
        txstore.to_store(series({5: 5, 10: 11}), session.store, along="t")
    assert as_dict(opened) == START | {20: 21}


def test_an_array_from_before_an_append_cannot_take_it_back(session):
    array = zarr.open_array(session.store, path="a")
    write(session.store, {40: 40})
    array[0] = 11
    with pytest.raises(txstore.ConflictError):
        array.attrs["title"] = "With the old shape"
    assert by_label(session) == START | {10: 11, 40: 40}


@pytest.mark.parametrize("wrap", [zarr.storage.WrapperStore, zarr.storage.LoggingStore])
def test_an_array_that_is_open_through_a_wrapper_is_stopped_too(repo, wrap):
    session = create(repo, START).writable_session()
    wrapper = wrap(session.store)
    array = zarr.open_array(wrapper, path="a")
    roll(session.store)
    with pytest.raises(txstore.ConflictError):
        array[0]
    assert zarr.open_array(wrapper, path="a")[:, 0].tolist() == [20, 30, 40]


class Prefixed(zarr.abc.store.Store):
    """A program's own store, which shows a folder of another."""

    supports_writes = supports_deletes = supports_listing = True
    __eq__ = get_partial_values = exists = delete = list = list_prefix = list_dir = None

    def __init__(self, inner, prefix):
        super().__init__()
        self.inner, self.prefix = inner, prefix

    async def get(self, key, prototype, byte_range=None):
        return await self.inner.get(self.prefix + key, prototype, byte_range)

    async def set(self, key, value):
        await self.inner.set(self.prefix + key, value)


@pytest.mark.parametrize(("prefix", "path"), [("", "a"), ("a/", "")])
def test_an_array_that_is_open_through_a_programs_own_store_is_stopped_too(repo, prefix, path):
    session = create(repo, START).writable_session()
    store = session.store
    array = zarr.open_array(Prefixed(store, prefix), path=path, mode="r+")
    roll(store)
    with pytest.raises(txstore.ConflictError):
        array[0]
    with pytest.raises(txstore.ConflictError):
        array[0] = 11
    assert zarr.open_array(Prefixed(session.store, prefix), path=path, mode="r+")[:, 0].tolist() == [20, 30, 40]
    del array
    gc.collect()  # or the next tests would find it open


def test_a_shift_stops_an_open_array_once_its_labels_have_moved(repo):
    session = repo.writable_session()
    txstore.to_store(series(START), session.store, encoding={"a": {"chunks": (1, 2)}, "t": {"chunks": (1,)}})
    array = zarr.open_array(session.store, path="a")
    session.shift_array("a", (-1, 0))
    assert array[0, 0] == 20
    session.shift_array("t", (-1,))
    with pytest.raises(txstore.ConflictError):
        array[0]


@pytest.mark.parametrize("move", ["insert", "roll"])
@pytest.mark.parametrize("attempt", range(5))
def test_other_threads_are_stopped_while_steps_move(repo, move, attempt):
    session = create(repo, START).writable_session()
    array, lazy = (
        zarr.open_array(session.store, path="a"),
        xr.open_dataset(session.store, engine="txstore", cache=False),
    )
    seen, written, under_way = set(), [30], threading.Barrier(3)

    def until_refused(step):
        with contextlib.suppress(txstore.ConflictError):
            for number in itertools.count(1000):
                step(number)
                if number == 1000 + attempt:
                    under_way.wait()

    def write_at_30(number):
        array[2] = number
        written.append(number)

    steps = [write_at_30, lambda _: seen.add(lazy.a.sel(t=20)[0].item())]
    threads = [threading.Thread(target=until_refused, args=[step]) for step in steps]
    [thread.start() for thread in threads]
    under_way.wait()
    MOVES[move](session)
    [thread.join() for thread in threads]
    assert (seen, by_label(session)[20], by_label(session)[30]) == ({20}, 20, written[-1])


def test_an_array_is_stopped_when_another_dataset_is_moved_into_its_place(repo):
    session = repo.writable_session()
    for group, values in (("current", START), ("next", {20: 20, 30: 30, 40: 40})):
        txstore.to_store(series(values), session.store, group=group)
    lazy = xr.open_dataset(session.store, engine="txstore", group="current")
    session.move("current", "old")
    session.move("next", "current")
    with pytest.raises(txstore.ConflictError):
        lazy.a.load()


def test_open_arrays_stay_good_however_often_an_insert_fails(repo):
    session = create(repo, START).writable_session()
    lazy = xr.open_dataset(session.store, engine="txstore", cache=False)
    for _ in range(2):
        with pytest.raises(txstore.TxstoreError, match="other data"):
            txstore.to_store(series({5: 5, 10: 11}), session.store, along="t")
        assert as_dict(lazy) == START


def test_an_array_that_the_collector_has_frozen_is_stopped_too(repo):
    session = create(repo, START).writable_session()
    array = zarr.open_array(session.store, path="a")
    gc.freeze()
    try:
        roll(session.store)
    finally:
        gc.unfreeze()
    with pytest.raises(txstore.ConflictError):
        array[0]


@pytest.mark.parametrize("engine", ["txstore", "zarr"])
def test_a_shift_of_the_data_stops_a_lazy_dataset_and_not_a_plain_array(repo, engine):
    session = repo.writable_session()
    days = xr.Dataset({"v": ("time", [10, 20, 30])}, {"time": [1, 2, 3]})
    txstore.to_store(days, session.store, encoding={"v": {"chunks": (1,)}})
    lazy = xr.open_dataset(session.store, engine=engine, consolidated=False)
    group = zarr.open_group(session.store)
    plain = group["v"]
    session.shift_array("v", (-1,))
    group["time"][:], plain[2] = [2, 3, 4], 40
    with pytest.raises(txstore.ConflictError, match="Open it again"):
        lazy.v.load()
    assert xr.open_dataset(session.store, engine=engine, consolidated=False).v.sel(time=[2, 4]).values.tolist() == [
        20,
        40,
    ]
