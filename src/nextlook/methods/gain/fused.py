"""A trained `gain` model's step in few operations, for episodes. It computes what the modules do.

For one image the cost is in the calls and not in the arithmetic, and NumPy's calls are several times cheaper
than torch's. So the step is written once, in what both libraries understand, and small batches take NumPy.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Choice, Observer, Policy, Sensor, Situation
from nextlook.core.policies import random_start
from nextlook.methods.gain.encoder import Encoder
from nextlook.methods.gain.observer import CODE_RATE, PoolingObserver
from nextlook.methods.gain.policy import LearnedGainPolicy

MOST_CELLS = 1_024  # a finer grid's maps are cheaper to interpolate an axis at a time

_MOST_FOR_NUMPY = 4  # episodes
_CHUNK = 256  # glimpses, whose maps then fit a CPU's cache

Array = Any  # NumPy's or torch's


@dataclass(frozen=True, slots=True)
class _Layer:
    weight: Array  # (inputs, outputs)
    bias: Array
    windows: Array = None  # a convolution's, as in `Encoder.windows`

    @classmethod
    def of(cls, layer: nn.Module) -> Self:
        linear = cast(nn.Linear, layer)
        return cls(linear.weight.T.contiguous(), linear.bias.clone())

    def __call__(self, values: Array) -> Array:
        count, is_tensor = len(values), isinstance(values, Tensor)
        if self.windows is None:
            return (
                torch.addmm(self.bias, values, self.weight) if is_tensor else values @ self.weight + self.bias
            )
        if not is_tensor:
            maps = values.take(self.windows, axis=1).reshape(-1, len(self.weight)) @ self.weight
            return np.maximum.reduce(maps.reshape(count, len(self.windows), -1), axis=1) + self.bias
        if count > _CHUNK:
            return torch.cat(list(map(self, values.split(_CHUNK))))
        # With the batch last, the gather copies whole rows.
        rows = values.T.contiguous().index_select(0, self.windows.flatten()).view(-1, len(self.weight), count)
        maps = torch.bmm(self.weight.T.expand(len(rows), -1, -1), rows)
        return maps.view(len(self.windows), -1, count).amax(dim=0).add_(self.bias[:, None]).T


def _rectified(values: Array) -> Array:
    return values.relu_() if isinstance(values, Tensor) else np.maximum(values, 0, out=values)


@dataclass(frozen=True, slots=True)
class _Step:
    """Its state is the pooled evidence, the log-belief, the knots' coverage, and the head's first product."""

    encoder: list[_Layer]
    knots: Array  # (tops, lefts, knots), their weights at each whole position
    codes: _Layer  # to the gates, and the offsets
    summarise: _Layer  # with the layer normalisation's gain and shift taken in
    from_summary: _Layer  # to the logits, and the head's first layer
    from_others: Array  # the rest of that layer, which reads the belief and the coverage
    to_maps: _Layer  # with the interpolation taken in
    cell_at: Array  # (tops, lefts), or one more than the last for a position between the grid's
    positions: Array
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

    def update(self, state: Array, glimpses: Array, positions: Array) -> Array:
        (features, known, covered), content = self.edges, glimpses.reshape(len(glimpses), -1)
        for layer in self.encoder[:-1]:
            content = _rectified(layer(content))
        weights = self.knots[positions[:, 0], positions[:, 1]]
        codes, evidence = self.codes(weights), self.encoder[-1](content)
        evidence *= codes[:, :features]
        evidence += codes[:, features:]
        if isinstance(state, Tensor):
            pooled = torch.maximum(evidence, state[:, :features], out=evidence)
            normal: Array = torch.layer_norm(pooled, [features], eps=self.epsilon)
        else:
            pooled = np.maximum(evidence, state[:, :features])
            normal = pooled - np.add.reduce(pooled, axis=1, keepdims=True) / features
            normal /= np.sqrt(np.add.reduce(normal * normal, axis=1, keepdims=True) / features + self.epsilon)
        return self.state(pooled, _rectified(self.summarise(normal)), state[:, known:covered] + weights)

    def state(self, pooled: Array, summary: Array, coverage: Array) -> Array:
        both, classes = self.from_summary(summary), self.edges[1] - self.edges[0]
        logits, product = both[:, :classes], both[:, classes:]
        if isinstance(both, Tensor):
            return torch.cat([pooled, logits.log_softmax(dim=1), coverage, product], dim=1)
        log_belief = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        return np.concatenate([pooled, log_belief, coverage, product], axis=1)

    def choose(self, state: Array, history: Array) -> tuple[Array, Array]:
        """The positions (batch, 2), and the scores (batch, cells), with −inf at those visited."""
        xp: Any = torch if isinstance(state, Tensor) else np
        features, known, covered = self.edges
        belief = xp.exp(log_belief := state[:, features:known])
        hidden = (
            xp.concatenate([belief, state[:, known:covered]], axis=1) @ self.from_others + state[:, covered:]
        )
        logits = self.to_maps(_rectified(hidden))
        shares = logits.sigmoid_() if xp is torch else np.exp(-np.logaddexp(0, -logits))
        if self.planning:
            shares = shares[:, : len(self.positions)] + self.planning * shares[:, len(self.positions) :]
        entropy = -(belief * log_belief).sum(axis=1, keepdims=True)
        scores = xp.concatenate(
            [shares * entropy, entropy], axis=1
        )  # the last takes the bans that are off the grid
        scores[xp.arange(len(scores))[:, None], self.cell_at[history[:, :, 0], history[:, :, 1]]] = -np.inf
        return self.positions[scores[:, :-1].argmax(axis=1)], scores[:, :-1]


def _layers_of(encoder: Encoder) -> list[_Layer]:
    convolutions = [
        _Layer(
            Encoder.matrix_of(layer).contiguous(), cast(Tensor, layer.bias).repeat(windows.shape[1]), windows
        )
        for layer, windows in encoder.windows()
    ]
    return [*convolutions, _Layer.of(encoder.dense[0]), _Layer.of(encoder.dense[2])]


def _in_numpy(value: Any) -> Any:
    if isinstance(value, _Step | _Layer):
        return replace(value, **{each.name: _in_numpy(getattr(value, each.name)) for each in fields(value)})
    if isinstance(value, list):
        return list(map(_in_numpy, value))
    return value.numpy() if isinstance(value, Tensor) else value


class _FusedObserver(Observer):
    def __init__(self, step: _Step) -> None:
        super().__init__()
        self.step, self.small_step = step, _in_numpy(step) if step.knots.is_cpu else None
        widths = step.edges[0], len(step.summarise.bias), step.knots.shape[-1]
        self.blank = step.state(*(step.knots.new_zeros(1, width) for width in widths))

    def start(self, batch: int) -> Tensor:
        return self.blank.expand(batch, -1)

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        if self.small_step and state.shape[0] <= _MOST_FOR_NUMPY:
            return torch.from_numpy(
                self.small_step.update(state.numpy(), glimpses.numpy(), positions.numpy())
            )
        return self.step.update(state, glimpses, positions)

    def log_belief(self, state: Tensor) -> Tensor:
        """A copy, or a trace would keep the whole state."""
        start, end, _ = self.step.edges
        return (
            torch.from_numpy(state.numpy()[:, start:end].copy())
            if self.small_step
            else state[:, start:end].clone()
        )


class _FusedPolicy(Policy):
    unit = "nats"
    _is_trusted = True

    def __init__(self, observer: _FusedObserver, policy: LearnedGainPolicy) -> None:
        super().__init__()
        self.step, self.small_step, self.first = observer.step, observer.small_step, policy.first
        self.grids, self.shape = (policy.grid, policy.start_grid), (-1, *policy.grid.geometry.grid_shape)

    @property
    def score_grid(self) -> Grid:
        return self.grids[0]

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        if situation.step == 0 and self.first == "random":
            return random_start(self.grids[1], situation)
        if self.small_step and len(situation.seeds) <= _MOST_FOR_NUMPY:
            positions, scores = self.small_step.choose(situation.state.numpy(), situation.history.numpy())
            return Choice(torch.from_numpy(positions), torch.from_numpy(scores.reshape(self.shape)))
        positions, scores = self.step.choose(situation.state, situation.history)
        return Choice(positions, scores.reshape(self.shape))


@torch.no_grad()
def fused(observer: PoolingObserver, policy: LearnedGainPolicy) -> tuple[Observer, Policy]:
    fast = _FusedObserver(_Step.of(observer, policy))
    return fast, _FusedPolicy(fast, policy)
