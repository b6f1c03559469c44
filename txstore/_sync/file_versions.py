"""Which versions of each file the sender refers to. A file has one copy, which can be of only one of them.

To find out takes a walk over all references, so it is done only when a question needs it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from txstore._format.entries import Ref
from txstore._format.records import Source, Stamp
from txstore._log.hidden_branches import visible_branches
from txstore._sync.scope import End
from txstore._tree.walk import visit_sources

_Versions = dict[str, set[tuple[Stamp | None, int | None]]]
"""For each URL, the stamps that references to it have, with the times that they are held to."""


class FileVersions:
    """`tips` are the snapshots that the receiver's branches will be at, and `sent` all those that it lacks."""

    def __init__(self, sender: End, tips: Sequence[Ref], sent: Sequence[Ref]) -> None:
        self._sender, self._tips = sender, tips
        self._sent = [ref for ref in sent if sender.is_live(ref)]
        self._branches = list(dict.fromkeys(visible_branches(sender.state).values()))

    def is_at_a_tip(self, source: Source) -> bool:
        """Say whether a branch of the transfer refers to this version of a file."""
        return (source.stamp, source.held_to) in self._at_tips.get(source.url, ())

    def is_latest(self, source: Source, commit: Ref) -> bool:
        """Say whether a version is the only one on the sender's branches, or if they have none, in the commits sent."""
        if self._branches == [commit]:
            return True
        versions = self._on_branches.get(source.url) or self._in_sent.get(source.url, set())
        is_among_them = not versions or (source.stamp, source.held_to) in versions
        return is_among_them and all(stamp == source.stamp for stamp, _ in versions)

    @cached_property
    def _at_tips(self) -> _Versions:
        return self._gather(self._tips)

    @cached_property
    def _on_branches(self) -> _Versions:
        return self._gather(self._branches)

    @cached_property
    def _in_sent(self) -> _Versions:
        return self._gather(self._sent)

    def _gather(self, refs: Sequence[Ref]) -> _Versions:
        found: _Versions = defaultdict(set)
        visit_sources(self._sender.connection, refs, lambda each: found[each.url].add((each.stamp, each.held_to)))
        return found
