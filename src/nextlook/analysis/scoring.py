"""Run the loop over a stream of labelled scenes, and keep only running totals."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nextlook.analysis.collapse import collapse_message
from nextlook.core.interfaces import Agent
from nextlook.core.loop import Loop
from nextlook.core.scene import Scene
from nextlook.core.stopping import StopAtBudget
from nextlook.core.trace import Trace

# Whatever batch size is asked for, a batch ends at this many bytes of scenes, glimpses and score maps.
_BATCH_BYTES = 64 << 20
_MOST_EPISODES = 1024
_MOST_KEPT = 50_000  # episodes whose positions are kept, to judge a collapse


@dataclass(frozen=True)
class Case:
    scene: Scene
    label: int
    seed: int
    index: int = 0  # in its split


@dataclass(frozen=True)
class Totals:
    """What a scorer has counted, for another to take in."""

    images: int
    sums: NDArray[np.float64]  # (3, steps)
    positions: list[NDArray[np.int64]]  # each (episodes, steps, 2)


class Scorer:
    """Accuracy, cross-entropy and area (steps,) after each glimpse, ignoring early stopping."""

    def __init__(self, agent: Agent, classes: list[str], steps: int) -> None:
        self._agent = agent
        self._classes = classes
        self._steps = steps
        self._totals = np.zeros((3, steps))
        self._positions: list[NDArray[np.int64]] = []
        self.images = 0
        self.seconds = 0.0  # in the loop

    @property
    def accuracy(self) -> list[float]:
        return (self._totals[0] / self.images).tolist()

    @property
    def cross_entropy(self) -> list[float]:
        return (self._totals[1] / self.images).tolist()

    @property
    def area(self) -> list[float]:
        return (self._totals[2] / self.images).tolist()

    @property
    def collapse(self) -> str | None:
        """A warning, if the policy has collapsed."""
        return collapse_message(self._agent, np.concatenate(self._positions))

    @property
    def totals(self) -> Totals:
        return Totals(self.images, self._totals, self._positions)

    def pool(self, parts: list[Totals]) -> None:
        """Replace the totals with the sum of `parts`, in their order, so that all who pool them agree."""
        self.images = sum(part.images for part in parts)
        self._totals = np.sum([part.sums for part in parts], axis=0)
        self._positions = [positions for part in parts for positions in part.positions]

    def batches(self, cases: Iterable[Case], batch_size: int) -> Iterator[list[Case]]:
        grid, sensor = self._agent.policy.score_grid, self._agent.sensor
        geometry = sensor.geometry
        positions = geometry.positions if grid is None else len(grid)
        pixels = geometry.height * geometry.width if geometry.whole else geometry.scales * geometry.glimpse**2
        # Generous allowances: copies of each step's map, and an encoder's activations for each glimpse pixel.
        episode_bytes = 4 * (positions * (self._steps + 4) + pixels * 128)
        episode_bytes += sensor.working_bytes
        batch, size = [], 0
        for case in cases:
            batch.append(case)
            size += case.scene.nbytes + episode_bytes
            if len(batch) >= min(batch_size, _MOST_EPISODES) or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def play(self, batch: list[Case]) -> list[Trace]:
        sizes, seeds = [case.scene.shape[:2] for case in batch], [case.seed for case in batch]
        loop = Loop(self._agent, [StopAtBudget(self._steps)], self._classes, sizes, seeds)
        return loop.run([case.scene for case in batch])

    def add(self, batch: list[Case]) -> list[Trace]:
        began = time.perf_counter()
        traces = self.play(batch)
        self.seconds += time.perf_counter() - began
        if self.images < _MOST_KEPT:
            self._positions.append(np.array([trace.positions for trace in traces]))
        self.images += len(batch)
        for case, trace in zip(batch, traces, strict=True):
            truth = trace.probabilities[:, case.label].clip(min=np.finfo(np.float32).tiny)
            self._totals += [trace.probabilities.argmax(axis=1) == case.label, -np.log(truth), trace.area]
        return traces
