"""Short runs of the simulation, and proof that it can fail."""

import contextlib
import sys

import pytest

import txstore
from tests.simulation.scenario import Scenario
from txstore._format import names
from txstore._log import state
from txstore._maintenance import collect
from txstore._maintenance import live_objects as marking


@pytest.mark.slow(keep_one_in=4)
@pytest.mark.parametrize("first", range(0, 200, 50))
def test_nothing_is_lost_or_damaged(first):
    runs = [Scenario(seed).run() for seed in range(first, first + 50)]
    assert sum(outcome is True for run in runs for outcome in run.outcomes.values()) > 100
    events = {word for run in runs for line in run.world.trace for word in line.split("/")[0].split()}
    assert {"crashes", "refused", "lost", "delayed", "delete", "checkpoints", "staging"} <= events


def test_a_seed_replays_exactly():
    assert Scenario(7).run().world.trace == Scenario(7).run().world.trace != Scenario(8).run().world.trace


def replace_everywhere(monkeypatch, function, replacement):
    for module in [module for name, module in sys.modules.items() if name.startswith("txstore.")]:
        if vars(module).get(function.__name__) is function:
            monkeypatch.setattr(module, function.__name__, replacement)


def without_announcing(monkeypatch):
    announce = collect._announce
    monkeypatch.setattr(collect, "_announce", lambda connection, grace, dry_run: announce(connection, grace, True))


def marking_only_the_tips(monkeypatch):
    monkeypatch.setattr(marking, "live_snapshots", lambda history, now: [*now.branches.values(), *now.tags.values()])


def going_on_after_a_failed_read(monkeypatch):
    mark = marking.Marks.mark

    def carelessly(*arguments):
        with contextlib.suppress(txstore.TxstoreError):
            mark(*arguments)

    monkeypatch.setattr(marking.Marks, "mark", carelessly)


def deleting_whatever_its_birth(monkeypatch):
    birth_of = names.birth_of
    monkeypatch.setattr(names, "birth_of", lambda name: None if birth_of(name) is None else -1)


def without_checking_births(monkeypatch):
    replace_everywhere(monkeypatch, state.require_born_since_floor, lambda *arguments: None)


def without_checking_that_snapshots_are_live(monkeypatch):
    replace_everywhere(monkeypatch, state.require_live, lambda *arguments: None)


@pytest.mark.parametrize(
    "weaken",
    [
        without_announcing,
        marking_only_the_tips,
        going_on_after_a_failed_read,
        deleting_whatever_its_birth,
        without_checking_births,
        without_checking_that_snapshots_are_live,
    ],
)
def test_data_is_lost_without_any_one_of_the_collection_rules(monkeypatch, weaken):
    Scenario(0).run()
    weaken(monkeypatch)
    with pytest.raises(txstore.CorruptionError, match="is missing"):
        for seed in range(200):
            Scenario(seed).run()
