"""Expected information gain from imagined content (section 3.2, algorithm 1)."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import grid_sample

from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Choice, Observer, Policy, Sensor, Situation
from nextlook.core.policies import ban_revisits, information_gain, random_start
from nextlook.core.seeds import seeded_normal
from nextlook.errors import UsageError
from nextlook.methods.expac.content import EVERY_CELL, Cells, Content
from nextlook.methods.expac.decoders import Decoder
from nextlook.methods.expac.posterior import FlowPosterior
from nextlook.methods.expac.settings import MAX_SAMPLES
from nextlook.nn.layers import evaluating
from nextlook.nn.recurrent import RecurrentObserver
from nextlook.portable.grid import splitmix

# The size of a chunk's largest tensor. It bounds memory, and keeps the work inside a CPU's cache.
CHUNK_BYTES = {"cpu": 4 << 20, "accelerator": 256 << 20}


def _chunks(rows: Tensor, values_per_row: int) -> Iterator[slice]:
    size = max(1, CHUNK_BYTES["cpu" if rows.is_cpu else "accelerator"] // (4 * values_per_row))
    return (slice(start, start + size) for start in range(0, len(rows), size))


class SampledGainPolicy(Policy):
    """Looks where `samples` completions of the scene would, on average, move the belief most."""

    unit = "nats"

    def __init__(
        self,
        geometry: Geometry,
        content: Content,
        posterior: FlowPosterior,
        decoder: Decoder,
        samples: int,
        interpolate: bool = False,
    ) -> None:
        super().__init__()
        self.content = content
        self.posterior = posterior
        self.decoder = decoder
        self.samples = samples
        self.grid = Grid(geometry)
        self.fine_grid = Grid(geometry.interpolated()) if interpolate else None

    @property
    def score_grid(self) -> Grid:
        return self.grid if self.fine_grid is None else self.fine_grid

    def variant(
        self, *, samples: int | None = None, interpolate: bool = False, **options: Any
    ) -> "SampledGainPolicy":
        super().variant(**options)
        samples = self.samples if samples is None else samples
        if not 1 <= samples <= MAX_SAMPLES:
            raise UsageError(f"The number of samples must be from 1 to {MAX_SAMPLES:,}, not {samples}.")
        parts = self.grid.geometry, self.content, self.posterior, self.decoder
        return SampledGainPolicy(*parts, samples, interpolate).to(self.grid.positions.device)

    def choose(
        self, situation: Situation, observer: Observer, sensor: Sensor, cells: Cells = EVERY_CELL
    ) -> Choice:
        """Training may narrow the choice to `cells`, to save time."""
        if situation.step == 0:
            return random_start(self.grid, situation)
        assert isinstance(observer, RecurrentObserver)
        gain = situation.state.new_full((len(situation.state), len(self.grid)), -math.inf)
        gain[:, cells] = self.expected_gain(situation.state, situation.step_seeds, observer, sensor, cells)
        if self.fine_grid is not None:
            gain = interpolate_gain(gain, self.grid, self.fine_grid)
        grid = self.score_grid
        if not self.content.allows_revisits:
            gain = ban_revisits(gain, grid, situation.history)
        return Choice(
            positions=grid.positions[gain.argmax(dim=-1)],
            scores=gain.unflatten(-1, grid.geometry.grid_shape),
            completions=self._completions(situation),
        )

    @torch.no_grad()
    def expected_gain(
        self,
        state: Tensor,
        step_seeds: NDArray[np.uint64],
        observer: RecurrentObserver,
        sensor: Sensor,
        cells: Cells = EVERY_CELL,
    ) -> Tensor:
        """Equation 6, the mean over samples of KL[p(y | h, imagined glimpse) ‖ p(y | h)].

        States (batch, hidden) give gains (batch, cells).
        """
        total = state.new_zeros(len(state), len(self.grid.positions[cells]))
        with evaluating(self):
            for owners, predicted in self.imagine(state, step_seeds, self.samples):
                total.index_add_(
                    0, owners, self.look_ahead(state[owners], predicted, observer, sensor, cells)
                )
        return (total / self.samples).clamp(min=0)  # rounding can take a zero gain just below it

    def imagine(
        self, state: Tensor, step_seeds: NDArray[np.uint64], samples: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Predictions (n, *shape), a chunk at a time, each with the index (n,) of its state."""
        pairs = torch.arange(len(state) * samples, device=state.device)
        for flow_chunk in _chunks(pairs, self.posterior.values_per_sample):
            owners, draws = np.divmod(pairs[flow_chunk].cpu().numpy(), samples)
            noise = seeded_normal(splitmix(step_seeds[owners], draws), self.posterior.latents)
            rows = torch.from_numpy(owners).to(state.device)
            z, _ = self.posterior(state[rows], noise.to(state))
            for chunk in _chunks(z, self.decoder.values_per_sample):
                yield rows[chunk], self.decoder(z[chunk])

    @torch.no_grad()
    def look_ahead(
        self, state: Tensor, predicted: Tensor, observer: RecurrentObserver, sensor: Sensor, cells: Cells
    ) -> Tensor:
        """The gain (n, cells) of each glimpse, were predictions (n, *shape) true. States are (n, hidden)."""
        glimpse = sensor.geometry.footprint**2 * sensor.channels if self.content.is_picture else 0
        gain = state.new_empty(len(state), len(self.grid.positions[cells]))
        with evaluating(observer):
            before = observer.log_belief(state)[:, None]
            for chunk in _chunks(state, gain.shape[1] * max(observer.hidden, before.shape[-1], glimpse)):
                features = self.content.features(predicted[chunk], self.grid, cells, observer, sensor)
                after = observer.log_belief_after(state[chunk, None], features)
                gain[chunk] = information_gain(after, before[chunk])
        return gain

    def _completions(self, situation: Situation) -> Tensor | None:
        """The first few of the very samples that the gain was averaged over."""
        count = min(situation.completions, self.samples)
        if not count or not self.content.is_picture:
            return None
        chunks = [predicted for _, predicted in self.imagine(situation.state, situation.step_seeds, count)]
        return torch.cat(chunks).unflatten(0, (-1, count))


def interpolate_gain(gain: Tensor, coarse: Grid, fine: Grid) -> Tensor:
    """Bicubic values (batch, fine cells) of a map (batch, coarse cells).

    Each coarse cell keeps its value at its own position, also where the last stride is a short one.
    """

    def coordinates(wanted: Tensor, known: Tensor) -> Tensor:
        return torch.from_numpy(np.interp(wanted.cpu(), known.cpu(), np.linspace(-1, 1, len(known)))).float()

    points = torch.cartesian_prod(coordinates(fine.tops, coarse.tops), coordinates(fine.lefts, coarse.lefts))
    values = grid_sample(
        gain.view(1, -1, *coarse.geometry.grid_shape),
        points.flip(-1).to(gain)[None, None],
        mode="bicubic",
        padding_mode="border",
        align_corners=True,
    )
    return values[0, :, 0].clamp(min=0)  # cubics undershoot beside a peak, and a gain is never negative
