"""A trained `gain` model's step in few operations, for episodes. It computes what the modules do.

For one image the cost is in the calls and not in the arithmetic, and NumPy's calls on plain vectors are many
times cheaper than torch's. So a lone episode on the CPU has a step of its own, on the same weights.
"""

import math
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Choice, Observer, Policy, Sensor, Situation
from nextlook.core.policies import random_start
from nextlook.methods.gain.encoder import Encoder
from nextlook.methods.gain.observer import CODE_RATE, PoolingObserver
from nextlook.methods.gain.policy import LearnedGainPolicy

MOST_CELLS = 1_024  # a finer grid's maps are cheaper to interpolate an axis at a time

_CHUNK = 256  # glimpses, whose maps then fit a CPU's cache

Vector = NDArray[np.float32]
Ints = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class _Layer:
    weight: Tensor  # (inputs, outputs)
    bias: Tensor
    windows: Tensor | None = None  # a convolution's, as in `Encoder.windows`

    @classmethod
    def of(cls, layer: nn.Module) -> Self:
        linear = cast(nn.Linear, layer)
        return cls(linear.weight.T.contiguous(), linear.bias.clone())

    def __call__(self, values: Tensor) -> Tensor:
        count = len(values)
        if self.windows is None:
            return torch.addmm(self.bias, values, self.weight)
        if count > _CHUNK:
            return torch.cat(list(map(self, values.split(_CHUNK))))
        # With the batch last, the gather copies whole rows.
        rows = values.T.contiguous().index_select(0, self.windows.flatten()).view(-1, len(self.weight), count)
        maps = torch.bmm(self.weight.T.expand(len(rows), -1, -1), rows)
        return maps.view(len(self.windows), -1, count).amax(dim=0).add_(self.bias[:, None]).T


@dataclass(frozen=True, slots=True)
class _Step:
    """Its state is the pooled evidence, the log-belief, the knots' coverage, and the head's first product."""

    encoder: list[_Layer]
    knots: Tensor  # (tops, lefts, knots), their weights at each whole position
    codes: _Layer  # to the gates, and the offsets
    summarise: _Layer  # with the layer normalisation's gain and shift taken in
    from_summary: _Layer  # to the logits, and the head's first layer
    from_others: Tensor  # the rest of that layer, which reads the belief and the coverage
    to_maps: _Layer  # with the interpolation taken in
    cell_at: Tensor  # (tops, lefts), or one more than the last for a position between the grid's
    positions: Tensor
    edges: tuple[int, ...]  # of the state's parts
    epsilon: float
    planning: float

    @classmethod
    def of(cls, observer: PoolingObserver, policy: LearnedGainPolicy) -> Self:
        encoder, head, grid, knots = observer.encoder, policy.head, policy.grid, observer.knots
        norm, summarise = cast(nn.LayerNorm, observer.summarise[0]), _Layer.of(observer.summarise[1])
        classify, first, last = map(_Layer.of, (observer.classifier, head.layers[0], head.layers[2]))
        (features, hidden), to_cells = observer.sizes, knots.weights(grid.positions).T
        cell_at = grid.positions.new_full((len(knots.rows), len(knots.columns)), len(grid))
        cell_at[tuple(grid.positions.T)] = torch.arange(len(grid), device=cell_at.device)
        return cls(
            _layers_of(encoder) if isinstance(encoder, Encoder) else [_Layer.of(encoder)],
            (knots.rows[:, None, :, None] * knots.columns[:, None]).flatten(2),
            _Layer(
                CODE_RATE * torch.cat([observer.gates, observer.offsets], dim=1),
                torch.cat([torch.ones_like(norm.bias), torch.zeros_like(norm.bias)]),
            ),
            _Layer(norm.weight[:, None] * summarise.weight, norm.bias @ summarise.weight + summarise.bias),
            _Layer(
                torch.cat([classify.weight, first.weight[:hidden]], dim=1),
                torch.cat([classify.bias, first.bias]),
            ),
            first.weight[hidden:],
            _Layer(
                *(
                    (each.unflatten(-1, (head.maps, -1)) @ to_cells).flatten(-2)
                    for each in (last.weight, last.bias)
                )
            ),
            cell_at,
            grid.positions,
            tuple(np.cumsum([features, len(classify.bias), len(knots)]).tolist()),
            norm.eps,
            policy.planning,
        )

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        (features, known, covered), content = self.edges, glimpses.flatten(1)
        for layer in self.encoder[:-1]:
            content = layer(content).relu_()
        weights = self.knots[positions[:, 0], positions[:, 1]]
        gates, offsets = self.codes(weights).chunk(2, dim=1)
        evidence = self.encoder[-1](content).mul_(gates).add_(offsets)
        pooled = torch.maximum(evidence, state[:, :features], out=evidence)
        summary = self.summarise(torch.layer_norm(pooled, [features], eps=self.epsilon)).relu_()
        return self.state(pooled, summary, state[:, known:covered] + weights)

    def state(self, pooled: Tensor, summary: Tensor, coverage: Tensor) -> Tensor:
        both, classes = self.from_summary(summary), self.edges[1] - self.edges[0]
        return torch.cat([pooled, both[:, :classes].log_softmax(dim=1), coverage, both[:, classes:]], dim=1)

    def choose(self, state: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        """The positions (batch, 2), and the scores (batch, cells), with −inf at those visited."""
        (features, known, covered), cells = self.edges, len(self.positions)
        belief = (log_belief := state[:, features:known]).exp()
        others = torch.cat([belief, state[:, known:covered]], dim=1)
        shares = self.to_maps(torch.addmm(state[:, covered:], others, self.from_others).relu_()).sigmoid_()
        if self.planning:
            shares = shares[:, :cells] + self.planning * shares[:, cells:]
        entropy = -(belief * log_belief).sum(dim=1, keepdim=True)
        # One more column takes the bans that are off the grid.
        scores = torch.cat([shares * entropy, entropy], dim=1)
        scores = scores.scatter_(1, self.cell_at[history[..., 0], history[..., 1]], -math.inf)[:, :cells]
        return self.positions[scores.argmax(dim=1)], scores


class _LoneLayer:
    def __init__(self, layer: _Layer) -> None:
        self.weight, self.bias = layer.weight.numpy(), layer.bias.numpy()
        self.windows = None if layer.windows is None else layer.windows.numpy()

    def __call__(self, values: Vector) -> Vector:
        if self.windows is None:
            return values.dot(self.weight) + self.bias
        maps = values[self.windows].reshape(-1, len(self.weight)).dot(self.weight)
        return np.maximum.reduce(maps.reshape(len(self.windows), -1)) + self.bias


class _LoneStep:
    """`_Step` without the batch."""

    def __init__(self, step: _Step) -> None:
        self.edges, self.epsilon, self.planning = step.edges, step.epsilon, step.planning
        self.encoder = list(map(_LoneLayer, step.encoder))
        self.codes, self.summarise, self.from_summary, self.to_maps = map(
            _LoneLayer, (step.codes, step.summarise, step.from_summary, step.to_maps)
        )
        self.knots, self.from_others, self.cell_at, self.positions = (
            each.numpy() for each in (step.knots, step.from_others, step.cell_at, step.positions)
        )
        # By torch, since so large a product would leave NumPy's threads spinning beside torch's.
        self.cell_codes = step.codes(step.knots[*step.positions.T]).numpy()

    def update(self, state: Vector, content: Vector, top: int, left: int) -> Vector:
        (features, known, covered), weights, cell = self.edges, self.knots[top, left], self.cell_at[top, left]
        codes = self.cell_codes[cell] if cell < len(self.positions) else self.codes(weights)
        for layer in self.encoder[:-1]:
            content = np.maximum(layer(content), 0)
        pooled = np.maximum(self.encoder[-1](content) * codes[:features] + codes[features:], state[:features])
        normal = pooled - np.add.reduce(pooled) / np.float32(features)
        normal /= math.sqrt(float(normal.dot(normal)) / features + self.epsilon)
        both = self.from_summary(np.maximum(self.summarise(normal), 0))
        logits, product = both[: known - features], both[known - features :]
        coverage = state[known:covered] + weights
        return np.concatenate([pooled, logits - np.logaddexp.reduce(logits), coverage, product])

    def choose(self, state: Vector, history: Ints) -> tuple[Ints, Vector]:
        (features, known, covered), cells = self.edges, len(self.positions)
        belief = np.exp(log_belief := state[features:known])
        hidden = np.concatenate([belief, state[known:covered]]).dot(self.from_others) + state[covered:]
        shares = np.exp(-np.logaddexp(0, -self.to_maps(np.maximum(hidden, 0))))
        if self.planning:
            shares = shares[:cells] + self.planning * shares[cells:]
        scores = shares * -belief.dot(log_belief)
        for top, left in history.tolist():
            if (cell := self.cell_at[top, left]) < cells:
                scores[cell] = -math.inf
        return self.positions[scores.argmax()].copy(), scores


def _layers_of(encoder: Encoder) -> list[_Layer]:
    convolutions = [
        _Layer(
            Encoder.matrix_of(layer).contiguous(), cast(Tensor, layer.bias).repeat(windows.shape[1]), windows
        )
        for layer, windows in encoder.windows()
    ]
    return [*convolutions, _Layer.of(encoder.dense[0]), _Layer.of(encoder.dense[2])]


class _FusedObserver(Observer):
    def __init__(self, step: _Step) -> None:
        super().__init__()
        self.step, self.lone = step, _LoneStep(step) if step.knots.is_cpu else None
        widths = step.edges[0], len(step.summarise.bias), step.knots.shape[-1]
        self.blank = step.state(*(step.knots.new_zeros(1, width) for width in widths))

    def start(self, batch: int) -> Tensor:
        return self.blank.expand(batch, -1)

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        if self.lone and state.shape[0] == 1:
            after = self.lone.update(state.numpy()[0], glimpses.numpy().ravel(), *positions.tolist()[0])
            return torch.from_numpy(after[None])
        return self.step.update(state, glimpses, positions)

    def log_belief(self, state: Tensor) -> Tensor:
        """A copy, or a trace would keep the whole state."""
        start, end, _ = self.step.edges
        return (
            torch.from_numpy(state.numpy()[:, start:end].copy()) if self.lone else state[:, start:end].clone()
        )


class _FusedPolicy(Policy):
    unit = "nats"
    _is_trusted = True

    def __init__(self, observer: _FusedObserver, policy: LearnedGainPolicy) -> None:
        super().__init__()
        self.step, self.lone, self.first = observer.step, observer.lone, policy.first
        self.grids, self.shape = (policy.grid, policy.start_grid), (-1, *policy.grid.geometry.grid_shape)

    @property
    def score_grid(self) -> Grid:
        return self.grids[0]

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        if situation.step == 0 and self.first == "random":
            return random_start(self.grids[1], situation)
        if self.lone and len(situation.seeds) == 1:
            position, values = self.lone.choose(situation.state.numpy()[0], situation.history.numpy()[0])
            return Choice(torch.from_numpy(position[None]), torch.from_numpy(values.reshape(self.shape)))
        positions, scores = self.step.choose(situation.state, situation.history)
        return Choice(positions, scores.reshape(self.shape))


@torch.no_grad()
def fused(observer: PoolingObserver, policy: LearnedGainPolicy) -> tuple[Observer, Policy]:
    fast = _FusedObserver(_Step.of(observer, policy))
    return fast, _FusedPolicy(fast, policy)
