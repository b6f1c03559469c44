"""Where one side has changed a descriptor, and whether an array has changed there too. `descriptions.py` has the rule.

Places are positions in the base, dimension by dimension. Only chunks that differ are read.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from txstore._dataset.boxes import Box, positions_with, slabs_of
from txstore._dataset.comparison import Budget, Comparison
from txstore._dataset.tree_dataset import TreeDataset
from txstore._dataset.versions import Version, is_unreadable
from txstore._errors import TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._model.differences import differing
from txstore._model.likeness import is_mapping, why_another_thing


class DescriptorChange:
    """What a side has done to the descriptor at a path, which the base has too."""

    def __init__(self, path: str, base: TreeDataset, side: TreeDataset) -> None:
        self._path, self._base, self._side = path, base, side

    def came_with(self, path: str) -> bool:
        """Say whether the side that changed it has also created an array, or changed the array's cells there."""
        return self._places is not None and self._has_changed_there(path, self._side)

    def meets(self, path: str, writer: TreeDataset) -> bool:
        """Say whether another side, which has written an array, did so there. A scalar holds for new steps too."""
        return self._places is not None and (not self._places or self._has_changed_there(path, writer))

    @cached_property
    def _places(self) -> dict[str, Ints] | None:
        """By dimension, the positions at which it has changed. None if it has not, or only where it was empty."""
        old, new = Version.of(self._base, self._path), Version.of(self._side, self._path)
        assert old is not None and new is not None
        if is_mapping(old.info):
            return {} if why_another_thing(new.info, old.info) else None
        try:
            comparison = Comparison.by_label(new, old)
            if not old.shape:
                return {} if comparison.differing_in([]).any() else None
            found: list[list[Ints]] = [[] for _ in old.shape]
            boxes = (box for suspects in comparison.shared_suspects() for box in comparison.boxes(suspects))
            for slab in (slab for box in boxes for slab in slabs_of(comparison.shared_cells(box), old.inner_shape)):
                if (is_changed := _replaced_in(comparison, slab)).any():
                    for axis, positions in enumerate(found):
                        positions.append(positions_with(is_changed, slab, axis))
        except TxstoreError as error:
            if not is_unreadable(error):
                raise
            return {}
        names = map(str, old.info.dimensions)
        return (
            {name: np.unique(np.concatenate(own)) for name, own in zip(names, found, strict=True)} if found[0] else None
        )

    def _has_changed_there(self, path: str, side: TreeDataset) -> bool:
        old, new = Version.of(self._base, path), Version.of(side, path)
        if old is None or new is None or not old.shape:
            return True
        places = self._places or {}
        among = {axis: places[name] for axis, name in enumerate(old.info.dimensions) if name in places}
        try:
            comparison, budget = Comparison.by_label(new, old), Budget.for_a_conflict()
            if not among:
                return len(comparison.changed_along(0, None, budget).positions) > 0
            within = {axis: positions[positions < old.shape[axis]] for axis, positions in among.items()}
            return all(len(comparison.changed_along(*each, budget).positions) for each in within.items())
        except TxstoreError as error:
            if not is_unreadable(error):
                raise
            return True


def _replaced_in(comparison: Comparison, slab: Box) -> Mask:
    """Say which cells of a slab had a value in the base, the comparison's new version, and have another now."""
    own, base = comparison.read_both(slab)
    was_empty = base.decoded().missing | (base.numbers == comparison.new.array.fill_value)
    return np.asarray(differing(own.decoded(), base.decoded()) & ~was_empty).reshape([*map(len, slab)])
