"""Pushes from a repository on disk to MinIO."""

import numpy as np
import xarray as xr
import zarr

import txstore
from tools.benchmark.field import LARGE, SAMPLED, SMALL
from tools.benchmark.relay import Relay
from tools.benchmark.rows import DELAY_SECONDS

DAYS_MEASURED = 8
"""A push appends four entries, so one of eight writes a checkpoint."""
VARIABLES = ("air", "rain", "wind")


def _source(trial):
    return txstore.Repository.open_or_create(trial.archive.folder / "source")


def _add_day(repo, field, day, names):
    """Commits one step of each variable, and returns the bytes of the new chunks."""
    planes = field.planes([day + number / len(names) for number in range(len(names))])
    data = xr.Dataset({name: (("time", "y", "x"), plane[None]) for name, plane in zip(names, planes, strict=True)})
    encoding = None if day else {name: {"chunks": field.chunks} for name in names}
    with repo.transaction(message=f"Day {day}") as store:
        before = sum(store.session.chunk_stats(name).native_bytes for name in names) if day else 0
        txstore.to_store(data.assign_coords(time=[day]), store, along="time", encoding=encoding)
        return sum(store.session.chunk_stats(name).native_bytes for name in names) - before


def _check(trial, copy, path):
    source, copy = _source(trial), copy.open()
    assert [each.id for each in source.ancestry()] == [each.id for each in copy.ancestry()]
    ours, theirs = (zarr.open_array(each.readonly_session().store, path=path, mode="r") for each in (source, copy))
    assert all(np.array_equal(ours[step], theirs[step]) for step in (0, ours.shape[0] // 2, -1))


def push_daily(trial):
    repo = _source(trial)
    for day in range(trial.size):
        _add_day(repo, SMALL, day, VARIABLES)
        repo.push(trial.direct.url, storage_options=trial.direct.options)


def push_a_day(trial):
    new_bytes, first = 0, len(list(_source(trial).ancestry())) - 1
    with Relay(trial.direct.options["endpoint"], DELAY_SECONDS) as relay:
        there = trial.direct.with_options(endpoint=relay.url)
        for day in range(first, first + DAYS_MEASURED):
            new_bytes += _add_day(_source(trial), SMALL, day, VARIABLES)
            with trial.timed():
                _source(trial).push(there.url, storage_options=there.options)
    _check(trial, trial.direct, VARIABLES[0])
    each_day = {name: getattr(relay, name) / DAYS_MEASURED for name in ("requests", "round_trips", "received")}
    trial.figures.update(each_day, operations=DAYS_MEASURED, oversend=relay.sent / new_bytes)


def one_large_commit(trial):
    if len(list((repo := _source(trial)).ancestry())) == 1:
        with repo.transaction(message="All") as store:
            zarr.create_array(store, name="air", data=LARGE.values(LARGE.steps(trial.size)), chunks=LARGE.chunks)


def many_days(trial):
    if len(list((repo := _source(trial)).ancestry())) == 1:
        for day in range(trial.size):
            _add_day(repo, SAMPLED, day, ["air"])


def copy_everything(trial):
    there, direct = (place.child(str(trial.repeat)) for place in (trial.location, trial.direct))
    with trial.timed():
        repo = _source(trial)
        (repo.clone if trial.system == "txstore-clone" else repo.push)(there.url, storage_options=there.options)
    _check(trial, direct, "air")
    sizes = direct.sizes()
    trial.figures.update(bytes=sum(sizes.values()), files=len(sizes))
    direct.objects().delete(list(sizes))
