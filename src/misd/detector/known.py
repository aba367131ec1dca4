"""The labelled images that a detector remembers: their directions and places, but no pixels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from misd.arrays import Floats, Ints, unit

# One image embedded twice differs by rounding alone. Narrow vectors come this close by chance.
_SAME_COSINE, _WIDE, _ROWS_A_BLOCK = 0.9999, 128, 1024


def directions(features: Floats) -> Floats:
    return unit(features).astype(np.float16)


class Lookup:
    """Finds an image among others, whatever its file is called."""

    def __init__(self, stored: Floats) -> None:
        """`stored` comes from `directions`."""
        self.places = {row.tobytes(): place for place, row in enumerate(stored)}
        self.unit = unit(stored).astype(np.float32)

    def find(self, features: Floats) -> Ints:
        """The place of each row, or -1."""
        return self.find_directions(directions(features))

    def find_directions(self, rounded: Floats) -> Ints:
        places = np.array([self.places.get(row.tobytes(), -1) for row in rounded], np.int64)
        if len(self.unit) and rounded.shape[1] >= _WIDE:
            for start in range(0, len(places), _ROWS_A_BLOCK):
                block = slice(start, start + _ROWS_A_BLOCK)
                cosines = unit(rounded[block]).astype(np.float32) @ self.unit.T
                near = (places[block] < 0) & (cosines.max(1) >= _SAME_COSINE)
                places[block] = np.where(near, cosines.argmax(1), places[block])
        return places


@dataclass(frozen=True, eq=False)
class Known:
    directions: Floats
    labels: Ints
    roles: Ints
    paths: list[str]
    """Absolute, and empty where the image is no file."""

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.directions)
