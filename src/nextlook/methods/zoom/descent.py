"""The search as an observer and a policy, which is how the loop takes it."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from nextlook.core.interfaces import Choice, First, Observer, Policy, Sensor, Situation
from nextlook.errors import UsageError
from nextlook.portable.search import Review, Search, Seen
from nextlook.portable.units import Array


class _Unpacked(NamedTuple):
    search: Search
    episodes: list[Seen]
    reviews: list[Review]

    @classmethod
    def of(cls, search: Search, episodes: list[Seen]) -> "_Unpacked":
        return cls(search, episodes, list(map(search.review, episodes)))


# A step asks for a state's belief, its next read and its update, so it is unpacked once while it lives.
_UNPACKED = WeakTensorKeyDictionary()


class SearchObserver(Observer):
    """Its state (batch, values) is each episode's `Seen`, laid flat. It takes no gradients."""

    runner: ClassVar[str]  # the module that runs its export

    @property
    @abstractmethod
    def search(self) -> Search: ...

    @abstractmethod
    def logits(self, depth: int, pixels: Tensor) -> Tensor:
        """What `Search.after` takes (n, rows, columns, classes), for reads (n, height, width, channels)."""

    @abstractmethod
    def exported(self) -> tuple[list[tuple[nn.Module, int]], dict[str, Any]]:
        """Each level's network with the side of its input, and what else its runner needs."""

    def start(self, batch: int) -> Tensor:
        return self._state([self.search.start()] * batch).to(next(self.parameters()).device)

    @torch.no_grad()
    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        (search, [*episodes], _), places = self.unpacked(state), positions.cpu().numpy()
        _UNPACKED.pop(state, None)  # training keeps every state, and a review is large
        for depth, level in enumerate(search.levels):
            if rows := np.flatnonzero(places[:, 0] == level).tolist():
                # Overviews are large, so they go one at a time.
                parts = glimpses[rows].split(len(rows) if depth else 1)
                maps = (each for part in parts for each in self.logits(depth, part).cpu().numpy())
                for row, logits in zip(rows, maps, strict=True):
                    episodes[row] = search.after(episodes[row], places[row], glimpses.shape[1:], logits)
        state = self._state(episodes).to(state.device)
        _UNPACKED[state] = _Unpacked.of(search, episodes)
        return state

    def log_belief(self, state: Tensor) -> Tensor:
        return state.new_tensor(np.array([review.log_belief for review in self.unpacked(state).reviews]))

    def unpacked(self, state: Tensor) -> _Unpacked:
        return _UNPACKED.get(state) or _Unpacked.of(self.search, self.seen(state))

    def seen(self, state: Tensor) -> list[Seen]:
        blank, episodes = self.search.start(), []
        for values in state.cpu().numpy():
            reads, rows, columns = values[:3].astype(int).tolist()
            shapes = (
                (reads, 3),
                (reads, blank.votes.shape[1]),
                (rows, columns),
                (reads, *blank.children.shape[1:]),
                (reads, blank.spots.shape[1]),
            )
            parts = np.split(values[3:], np.cumsum([math.prod(shape) for shape in shapes[:-1]]))
            positions, *others = (part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))
            episodes.append(Seen(positions.astype(np.int64), *others))
        return episodes

    def _state(self, episodes: list[Seen]) -> Tensor:
        def flat(seen: Seen) -> Array:
            return np.concatenate([[len(seen.positions)], seen.overview.shape, *seen], None, dtype=np.float32)

        return torch.from_numpy(np.stack(list(map(flat, episodes))))


class Descent(Policy):
    unit = "nats"
    first = "learned"
    may_stop = _is_trusted = True

    def variant(self, *, first: First | None = None, **options: Any) -> Policy:
        if first == "random":
            raise UsageError("The first read of `zoom` is always its overview. Leave out --first.")
        return super().variant(**options)

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        assert isinstance(observer, SearchObserver)
        state, history = situation.state, situation.history
        search, episodes, reviews = observer.unpacked(state)
        if situation.step == 0:
            return Choice(history.new_tensor([search.levels[0], 0, 0]).repeat(len(history), 1))
        steps = list(map(search.next, episodes, reviews, situation.sizes))
        return Choice(
            history.new_tensor(np.array([step.position for step in steps])),
            state.new_tensor(np.array([step.scores for step in steps])),
            is_settled=torch.tensor([step.is_settled for step in steps]),
        )
