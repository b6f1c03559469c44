"""Finds the snapshots that a merge of any two branches would need as bases, so that expiry can spare them.

`graph.merge_bases` walks the history for one pair, which is too slow for the half million pairs of a thousand branches.
Here a set of snapshots is an int with a bit for each, so the common ancestors of a pair take one `&`. Only the
*candidates* have bits: the tips, and the snapshots at which history divides.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Set
from functools import reduce
from operator import or_

from txstore._format.entries import Ref
from txstore._log.graph import DEEPEST_CRISS_CROSS

Parents = Mapping[Ref, tuple[Ref, ...]]
"""The parents of every snapshot. The newest snapshot comes first."""

_MOST_STEPS = 2_000_000
"""The search gives up after a few seconds' worth of steps.

Only thousands of merges at random among hundreds of branches take more.
"""


def needed_as_bases(parents: Parents, tips: Set[Ref], among: Set[Ref]) -> set[Ref]:
    """Return the snapshots in `among` that merging some two tips would need as a base, or as a base of bases.

    If the search runs out of steps, every candidate in `among` counts as needed.
    """
    candidates = _candidates(parents, tips)
    lineages = _lineages(parents, candidates)
    sought = sum(1 << number for number, ref in enumerate(candidates) if ref in among)
    of_tips = [lineage for ref, lineage in zip(candidates, lineages, strict=True) if ref in tips]

    search = _Search(lineages, sought)
    for left, right in itertools.combinations(of_tips, 2):
        if not search.unfound or search.has_given_up:
            break
        search.find_bases(left & right, depth=0)
    needed = sought if search.has_given_up else sought & ~search.unfound
    return {ref for number, ref in enumerate(candidates) if needed >> number & 1}


def _candidates(parents: Parents, tips: Set[Ref]) -> list[Ref]:
    """Return the tips, and the snapshots with several children that could be bases, oldest first.

    Such a snapshot is no base if one child leads to every candidate that it leads to, as that child is always the
    nearer common ancestor. That leaves out most of a long history, and so keeps the sets small.
    """
    candidates: list[Ref] = []
    led_to_by_children: dict[Ref, list[int]] = defaultdict(list)
    for ref, its_parents in parents.items():
        by_child = led_to_by_children.pop(ref, [])
        led_to = reduce(or_, by_child, 0)
        if ref in tips or (led_to and led_to not in by_child):
            led_to |= 1 << len(candidates)
            candidates.append(ref)
        if led_to:
            for parent in its_parents:
                led_to_by_children[parent].append(led_to)
    return candidates[::-1]


def _lineages(parents: Parents, candidates: list[Ref]) -> list[int]:
    """Return for each candidate the set of itself and the candidates among its ancestors. Bit 0 is the oldest."""
    numbers = {ref: number for number, ref in enumerate(candidates)}
    lineages: dict[Ref, int] = {}
    for ref in reversed(list(parents)):
        inherited = [lineages.get(parent, 0) for parent in parents[ref]]
        lineages[ref] = reduce(or_, inherited) if inherited else 0  # a line of commits shares one int
        if ref in numbers:
            lineages[ref] |= 1 << numbers[ref]
    return [lineages[ref] for ref in candidates]


class _Search:
    """Follows what a merge does with its bases, and crosses each one that it meets off `unfound`."""

    def __init__(self, lineages: list[int], sought: int) -> None:
        self.unfound = sought
        self.has_given_up = False
        self._lineages = lineages
        self._least_depths: dict[int, int] = {}
        self._steps = 0

    def find_bases(self, common: int, depth: int) -> None:
        """Cross off the bases of two sides, and the bases of those. Their `common` ancestors alone decide which."""
        if not common & self.unfound or self._least_depths.get(common, depth + 1) <= depth:
            return
        if self._steps > _MOST_STEPS:
            self.has_given_up = True
            return
        self._least_depths[common] = depth
        # The newest common ancestor that is not behind the bases so far is the next base.
        behind_bases = 0
        while remaining := common ^ behind_bases:
            self._steps += 1
            base = remaining.bit_length() - 1
            self.unfound &= ~(1 << base)
            if depth < DEEPEST_CRISS_CROSS:  # a merge joins each base to those before it, which takes bases too
                self.find_bases(behind_bases & self._lineages[base], depth + 1)
            behind_bases |= self._lineages[base]
