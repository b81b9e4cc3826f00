"""A cheap stand-in for the policy, which only training uses."""

import torch
from torch import Tensor, nn

from nextlook.core.geometry import Grid
from nextlook.core.policies import ban_revisits
from nextlook.methods.batch import Batch
from nextlook.nn.layers import evaluating, mlp
from nextlook.nn.recurrent import RecurrentObserver, maxima_in


class Guide(nn.Module):
    """Predicts the log of each cell's sampled gain from the state, so that an episode needs no completion."""

    def __init__(self, features: int, width: int, cells: int) -> None:
        super().__init__()
        self.layers = mlp([features, width, width, cells], batch_norm=False)

    def forward(self, states: Tensor) -> Tensor:
        """From (..., hidden) to (..., cells)."""
        return self.layers(maxima_in(states.detach())) - 2

    def error(self, states: Tensor, gains: Tensor) -> Tensor:
        """Poisson's, which is least at the mean of noisy gains (n, cells)."""
        logs = self(states).clamp(max=5)
        return (logs.exp() - gains * logs).mean()

    @torch.no_grad()
    def positions(
        self, observer: RecurrentObserver, grid: Grid, batch: Batch, steps: int, exploration: Tensor
    ) -> Tensor:
        """Where (batch, steps, 2) it looks: at random first, and later with chances (batch, 1)."""
        history, state = batch.random_positions(grid, 1), observer.start(len(batch))
        with evaluating(observer):
            for _ in range(steps - 1):
                state = observer.update(state, batch.glimpses(history[:, -1:])[:, 0], history[:, -1])
                scores = self(state).where(batch.uniform(1) >= exploration, batch.uniform(len(grid)))
                best = ban_revisits(scores, grid, history).argmax(dim=-1)
                history = torch.cat([history, grid.positions[best, None]], dim=1)
        return history
