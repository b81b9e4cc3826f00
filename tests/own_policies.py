"""Policies of a user's own. Their names and attributes are part of the fixtures in saved/own-policy-*."""

import torch

from nextlook import parts


class Listed(parts.Policy):
    """Everything about it is a plain attribute or a tensor."""

    is_adaptive = False

    def __init__(self, geometry, cells=(3, 5, 0)):
        super().__init__()
        self.grid = parts.Grid(geometry)
        self.cells = cells

    def choose(self, situation, observer, sensor):
        return parts.Choice(
            self.grid.positions[torch.full([len(situation.state)], self.cells[situation.step])]
        )


class Tabled(Listed):
    """Keeps its order in a dict, which the first version of a policy's digest passed over."""

    def __init__(self, geometry, cells=(3, 5, 0)):
        super().__init__(geometry, dict(enumerate(cells)))
