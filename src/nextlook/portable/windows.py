"""The lattice that a search for objects reads on.

Each level is cut into square *cells*. A cell (level, row, column) is read through a *window* of twice its
side, and answers for the objects that are centred in it. A scan reads every cell, and a search some.
"""

from collections import OrderedDict
from collections.abc import Generator, Iterator
from itertools import product

import numpy as np

from nextlook.portable.surveying import Request
from nextlook.portable.units import Array, extents

Cell = tuple[int, int, int]

_KEPT_BLOCKS = 4096
_STRIP = 64  # columns of cells that a scan takes together, so that the row above is still kept


class Windows:
    """A window is four *blocks*, which its neighbours share. Recent blocks are not asked for again."""

    def __init__(self, size: Array, levels: tuple[int, ...], side: int) -> None:
        self.size, self.side, self.stride = size, side, side // 2
        self.shapes = {level: (-(-extents(size, level) // self.stride)).tolist() for level in levels}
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
                return level, number // columns, number % columns
            number -= rows * columns
        raise IndexError(number)

    def cells_at(self, places: Array, levels: Array) -> list[Cell]:
        """Those that hold places (n, 2) of the scene, or lie nearest."""
        indices = places.clip(0, self.size - 1).astype(np.int64) // (self.stride << levels[:, None])
        return list(map(tuple, np.c_[levels, indices].tolist()))

    def corner(self, cell: Cell) -> Array:
        """Its window's, in its level's pixels."""
        return np.array(cell[1:]) * self.stride - self.stride // 2

    def centre(self, cell: Cell) -> Array:
        """In the scene's pixels."""
        return (self.corner(cell) + self.stride) << cell[0]

    def read(self, cells: list[Cell], kind: str) -> Generator[list[Request], list[Array], Array]:
        """Their windows (cells, side, side, channels), with 0 beyond the scene. Each takes a read at most."""
        spans, wanted = [], set[Cell]()
        for level, row, column in cells:
            blocks = list(product([level], (row, row + 1), (column, column + 1)))
            for block in self._blocks.keys() & blocks:
                self._blocks.move_to_end(block)
            if missing := [block for block in blocks if block not in self._blocks and block not in wanted]:
                wanted.update(missing)
                _, rows, columns = zip(*missing, strict=True)
                spans.append(((level, min(rows), min(columns)), (level, max(rows) + 1, max(columns) + 1)))
        requests = [self._request(kind, *span) for span in spans]
        inside = [request for request in requests if min(request.height, request.width) > 0]
        pictures = dict(zip(inside, (yield inside) if inside else [], strict=True))
        for span, request in zip(spans, requests, strict=True):
            self._keep(*span, request, pictures.get(request, np.zeros((0, 0, 1), np.float32)))
        windows = np.stack(list(map(self._window, cells)))
        while len(self._blocks) > _KEPT_BLOCKS:
            self._blocks.popitem(last=False)
        return windows

    def request_for(self, cell: Cell) -> Request:
        """Its whole window."""
        return self._request("search", cell, (cell[0], cell[1] + 2, cell[2] + 2))

    def _request(self, kind: str, first: Cell, end: Cell) -> Request:
        """For the blocks from `first` up to `end`, as far as they lie in the scene."""
        start = self.corner(first).clip(min=0)
        sides = np.minimum(self.corner(end), extents(self.size, first[0])) - start
        return Request(kind, first[0], *start.tolist(), *sides.tolist())

    def _keep(self, first: Cell, end: Cell, request: Request, picture: Array) -> None:
        (level, top, left), stride = first, self.stride
        canvas = np.zeros((*(self.corner(end) - self.corner(first)), picture.shape[2]), np.float32)
        down, across = np.array(request[2:4]) - self.corner(first)
        canvas[down : down + len(picture), across : across + picture.shape[1]] = np.nan_to_num(picture)
        for row, column in np.ndindex(end[1] - top, end[2] - left):
            self._blocks[level, top + row, left + column] = canvas[row * stride :, column * stride :][
                :stride, :stride
            ]

    def _window(self, cell: Cell) -> Array:
        level, row, column = cell
        blocks = np.broadcast_arrays(*(self._blocks[level, row + y, column + x] for y, x in np.ndindex(2, 2)))
        return np.vstack([np.hstack(blocks[:2]), np.hstack(blocks[2:])])
