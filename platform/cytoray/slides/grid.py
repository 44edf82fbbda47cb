"""The tiles of a slide. Their cores cover it exactly once, and a margin shows the cells at a core's edge whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

Place = tuple[int, int]
"""Row and column."""
Rectangle = tuple[int, int, int, int]
"""x0, y0, x1, y1."""

_BLOCK = 8
_FEWEST_ACROSS = 3  # So that a small slide, too, keeps several cores busy.


@dataclass(frozen=True)
class Grid:
    """All in the pixels of the slide after its zoom."""

    size: tuple[int, int]
    side: int
    margin: int

    @property
    def shape(self) -> tuple[int, int]:
        return -(-self.size[1] // self.side), -(-self.size[0] // self.side)

    def place_of(self, x: float, y: float) -> Place:
        rows, columns = self.shape
        return min(max(0, int(y // self.side)), rows - 1), min(max(0, int(x // self.side)), columns - 1)

    def core(self, place: Place) -> Rectangle:
        return self._rectangle(place, 0)

    def window(self, place: Place) -> Rectangle:
        return self._rectangle(place, self.margin)

    def blocks(self) -> Iterator[Rectangle]:
        """Squares of neighbouring tiles, counted in tiles. One task reads one."""
        rows, columns = self.shape
        side = min(_BLOCK, -(-max(rows, columns) // _FEWEST_ACROSS))
        for top, left in product(range(0, rows, side), range(0, columns, side)):
            yield left, top, min(columns, left + side), min(rows, top + side)

    def places(self, block: Rectangle) -> Iterator[Place]:
        return product(range(block[1], block[3]), range(block[0], block[2]))

    def area(self, block: Rectangle) -> Rectangle:
        """All that a block's tiles show."""
        return *self.window((block[1], block[0]))[:2], *self.window((block[3] - 1, block[2] - 1))[2:]

    def _rectangle(self, place: Place, margin: int) -> Rectangle:
        y, x = (index * self.side for index in place)
        width, height = self.size
        return (
            max(0, x - margin),
            max(0, y - margin),
            min(width, x + self.side + margin),
            min(height, y + self.side + margin),
        )
