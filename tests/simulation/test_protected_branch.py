"""Short runs of the simulation of a protected branch, and proof that it can fail."""

import pytest

from tests.simulation.protected_branch import ProtectedBranch
from txstore import TxstoreError
from txstore._commit.checks.checker import Checker
from txstore._commit.checks.guard import Guard
from txstore._log import state


@pytest.mark.slow(keep_one_in=5)
@pytest.mark.parametrize("first", range(0, 100, 20))
def test_nothing_bad_reaches_the_branch_while_it_is_protected(first):
    runs = [ProtectedBranch(seed).run() for seed in range(first, first + 20)]
    assert all(sum(run.counts[name] for run in runs) > 15 for name in ("refusals", "moves that were checked"))
    assert {"crashes", "lost"} <= {word for run in runs for line in run.world.trace for word in line.split()}


def test_a_seed_replays_exactly():
    first, again, other = (ProtectedBranch(seed).run().world.trace for seed in (7, 7, 8))
    assert first == again != other


def checking_only_the_first_attempt(monkeypatch):
    check = Guard.__call__
    monkeypatch.setattr(Guard, "__call__", lambda guard, *attempt: guard._passes or check(guard, *attempt))


def protecting_a_tip_that_has_moved_unchecked(monkeypatch):
    failures = Checker.failures

    def unless_it_is_a_second_try(checker, nodes, **options):
        return [] if options.get("passed") and "like" not in options else failures(checker, nodes, **options)

    monkeypatch.setattr(Checker, "failures", unless_it_is_a_second_try)


def without_keeping_history(monkeypatch):
    monkeypatch.setattr(state, "require_history_kept", lambda *arguments: None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "weaken", [checking_only_the_first_attempt, protecting_a_tip_that_has_moved_unchecked, without_keeping_history]
)
def test_it_goes_wrong_without_any_one_of_the_rules_of_protection(monkeypatch, weaken):
    weaken(monkeypatch)
    with pytest.raises(AssertionError, match="LogEntry"):
        for seed in range(300):
            try:
                ProtectedBranch(seed).run()
            except TxstoreError as error:  # where the branch has checks, a second guard stops a reset
                assert "has checks, which this operation cannot run" in str(error)
