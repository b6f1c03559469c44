"""Realistic values: a smooth float32 field with noise, over time."""

from dataclasses import dataclass

import numpy as np

AXES = ("time", "y", "x")


@dataclass(frozen=True)
class Field:
    """Each time step is a `plane`, cut into chunks of `tile`."""

    plane: tuple[int, int]
    tile: tuple[int, int]

    @property
    def chunks(self):
        return (1, *self.tile)

    @property
    def tiles(self):
        return self.plane[0] // self.tile[0], self.plane[1] // self.tile[1]

    def steps(self, chunks):
        return chunks // (self.tiles[0] * self.tiles[1])

    def planes(self, steps):
        """The values at each of these time steps. No two chunks are equal."""
        y, x = np.ogrid[: self.plane[0], : self.plane[1]]
        noise = np.random.default_rng(0).normal(0, 0.1, self.plane)
        first = (280 + 15 * np.sin(y / 90) * np.cos(x / 130) + noise).astype("f4")
        return (first + np.float32(step / 100) for step in steps)

    def values(self, steps):
        return np.fromiter(self.planes(range(steps)), ("f4", self.plane), steps)

    def selection_of(self, step, row, column):
        """The index that selects one chunk."""
        height, width = self.tile
        return step, slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width)

    def shuffled_chunks(self, steps, count=None):
        """The selections of so many distinct chunks, or of all."""
        chunks = np.random.default_rng(0).permutation(list(np.ndindex(steps, *self.tiles)))[:count]
        return [self.selection_of(*chunk) for chunk in chunks.tolist()]

    def check(self, array, steps):
        for step, plane in zip(steps, self.planes(steps), strict=True):
            assert np.array_equal(array[step], plane), f"Time step {step} differs."


SMALL = Field((320, 320), (32, 32))
LARGE = Field((1024, 1024), (512, 512))
NETCDF = Field((400, 800), (50, 80))
MEDIUM = Field((640, 640), (64, 64))
SAMPLED = Field((1024, 1024), (128, 128))
REMOTE = Field((128, 128), (32, 128))
