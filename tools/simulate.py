"""Runs the simulation over many seeds: python -m tools.simulate 10000"""

import argparse
import os
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.protected_branch import ProtectedBranch
from tests.simulation.scenario import Scenario
from tests.simulation.two_repositories import TwoRepositories


def run(kind, seed):
    scenario = kind(seed)
    try:
        scenario.run()
    except Exception:
        print(f"Seed {seed} failed:\n{traceback.format_exc()}", flush=True)
        return Counter({"seeds failed": 1})
    trace = scenario.world.trace
    crashes, faults = sum(line.endswith("crashes") for line in trace), sum(line[0] == " " for line in trace)
    return Counter(
        {
            "seeds passed": 1,
            "requests": len(trace) - crashes - faults,
            "failed requests": faults,
            "crashes": crashes,
            "deletions": sum(" delete " in line for line in trace),
            **scenario.acknowledged(),
        }
    )


def replay(kind, seed):
    scenario = kind(seed)
    try:
        scenario.run()
    finally:
        print("\n".join(scenario.world.trace), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=1000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one seed, and print every request")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--transfers", action="store_true", help="simulate two repositories that push and pull")
    kinds.add_argument("--checks", action="store_true", help="simulate a branch that is protected beside writers")
    arguments = parser.parse_args()
    kind = TwoRepositories if arguments.transfers else ProtectedBranch if arguments.checks else Scenario
    if arguments.replay is not None:
        return replay(kind, arguments.replay)
    with ProcessPoolExecutor(arguments.processes) as pool:
        seeds = range(arguments.first, arguments.first + arguments.count)
        totals = sum(pool.map(partial(run, kind), seeds, chunksize=10), Counter())
    for name, count in {"seeds failed": 0, **totals}.items():
        print(f"{count:>12,} {name}")
    return bool(totals["seeds failed"])


if __name__ == "__main__":
    sys.exit(main())
