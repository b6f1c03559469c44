"""Short runs of the simulation of push and pull, and proof that it can fail."""

import pytest

import txstore
from tests.simulation.two_repositories import TwoRepositories
from txstore._objects.writer import ObjectWriter
from txstore._sync.arrivals import Arrivals


@pytest.mark.slow(keep_one_in=6)
@pytest.mark.parametrize("first", range(0, 150, 25))
def test_nothing_is_lost_or_damaged_on_either_side(first):
    runs = [TwoRepositories(seed).run() for seed in range(first, first + 25)]
    reports = [report for run in runs for report in run.reports]
    assert sum(report.snapshots for report in reports) > 50
    assert any("already expired" in note for report in reports for note in report.notes)
    assert sum(run.has_converged for run in runs) > 12
    assert {"crashes", "refused", "lost", "delayed"} <= {
        word for run in runs for line in run.world.trace for word in line.split()
    }


def test_a_seed_replays_exactly():
    first, again, other = (TwoRepositories(seed).run().world.trace for seed in (7, 7, 8))
    assert first == again != other


def without_planning_again(monkeypatch):
    monkeypatch.setattr(Arrivals, "_catch_up", lambda self, state: None)


def without_expiring_stand_ins(monkeypatch):
    monkeypatch.setattr(Arrivals, "_expire_stand_ins", lambda self: None)


def without_stating_births(monkeypatch):
    monkeypatch.setattr(ObjectWriter, "oldest_birth", 10**9)


@pytest.mark.parametrize("weaken", [without_planning_again, without_expiring_stand_ins, without_stating_births])
def test_it_goes_wrong_without_any_one_of_the_rules_of_a_transfer(monkeypatch, weaken):
    TwoRepositories(0).run()
    weaken(monkeypatch)
    with pytest.raises((AssertionError, txstore.TxstoreError)):
        for seed in range(150):
            TwoRepositories(seed).run()
