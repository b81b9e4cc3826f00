"""The lattice that a search for objects reads on.

Each level is cut into square *cells*. A cell (level, row, column) is read through a *window* of twice its
side, and answers for the objects that are centred in it. So a scan is every cell, and a search is some of them.
"""

from collections import OrderedDict
from collections.abc import Generator, Iterator
from itertools import product

import numpy as np

from nextlook.portable.surveying import Request, extent
from nextlook.portable.units import Array

Cell = tuple[int, int, int]

_KEPT_BLOCKS = 4096
_STRIP = 64  # columns of cells that a scan takes together, so that the row above is still kept


class Windows:
    """A window is four *blocks*, which its neighbours share. Recent blocks are not asked for again."""

    def __init__(self, size: Array, levels: tuple[int, ...], side: int) -> None:
        self._size, self.side, self.stride = size, side, side // 2
        self.shapes = {level: (-(-extent(size, level) // self.stride)).tolist() for level in levels}
        self._blocks = OrderedDict[Cell, Array]()

    def __len__(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes.values())

    def __iter__(self) -> Iterator[Cell]:
        for level, (rows, columns) in self.shapes.items():
            for start in range(0, columns, _STRIP):
                yield from product([level], range(rows), range(start, min(start + _STRIP, columns)))

    def numbered(self, number: int) -> Cell:
        for level, (rows, columns) in self.shapes.items():
            if number < rows * columns:
                return level, *divmod(number, columns)
            number -= rows * columns
        raise IndexError(number)

    def cells_at(self, places: Array, levels: Array) -> list[Cell]:
        """Those that hold places (n, 2) of the scene, or lie nearest."""
        indices = places.clip(0, self._size - 1).astype(np.int64) // (self.stride << levels[:, None])
        return list(map(tuple, np.c_[levels, indices].tolist()))

    def corner(self, cell: Cell) -> Array:
        """Its window's, in its level's pixels."""
        return np.array(cell[1:]) * self.stride - self.stride // 2

    def centre(self, cell: Cell) -> Array:
        """In the scene's pixels."""
        return (self.corner(cell) + self.stride) << cell[0]

    def read(self, cells: list[Cell], kind: str) -> Generator[list[Request], list[Array], Array]:
        """Their windows (cells, side, side, channels), with 0 beyond the scene. A cell takes at most one read."""
        asked, wanted, stride = [], set[Cell](), self.stride
        for level, row, column in cells:
            blocks = list(product([level], (row, row + 1), (column, column + 1)))
            for block in self._blocks.keys() & blocks:
                self._blocks.move_to_end(block)
            if missing := [block for block in blocks if block not in self._blocks and block not in wanted]:
                wanted.update(missing)
                first, last = np.min(missing, axis=0)[1:], np.max(missing, axis=0)[1:] + 1
                asked.append((level, first, last))
        requests = [self._request(kind, *each) for each in asked]
        inside = [request for request in requests if request.height > 0 and request.width > 0]
        pictures = iter((yield inside) if inside else [])
        for (level, first, last), request in zip(asked, requests, strict=True):
            canvas = np.zeros((*(last - first) * stride, 1), np.float32)
            if request.height > 0 and request.width > 0:
                top, left = np.array(request[2:4]) - self.corner((level, *first))
                picture = np.nan_to_num(next(pictures))
                canvas = canvas.repeat(picture.shape[2], axis=2)
                canvas[top : top + request.height, left : left + request.width] = picture
            for row, column in np.ndindex(*last - first):
                block = canvas[row * stride : (row + 1) * stride, column * stride : (column + 1) * stride]
                self._blocks[level, int(first[0]) + row, int(first[1]) + column] = block
        windows = np.stack(list(map(self._window, cells)))
        while len(self._blocks) > _KEPT_BLOCKS:
            self._blocks.popitem(last=False)
        return windows

    def _request(self, kind: str, level: int, first: Array, last: Array) -> Request:
        start = self.corner((level, *first)).clip(min=0)
        end = np.minimum(self.corner((level, *last)), extent(self._size, level))
        return Request(kind, level, *start.tolist(), *(end - start).tolist())

    def _window(self, cell: Cell) -> Array:
        level, row, column = cell
        blocks = np.broadcast_arrays(*(self._blocks[level, row + y, column + x] for y, x in np.ndindex(2, 2)))
        return np.vstack([np.hstack(blocks[:2]), np.hstack(blocks[2:])])
