"""One label a scene."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import model_validator
from torch import Tensor

from nextlook.core.task import Answers, Labelled, Probabilities, Task
from nextlook.errors import listed
from nextlook.portable import promises

_MOST_REPEATS = 16
_MOST_CONFUSED = 1_000  # classes; with more, the matrix is left out


class OneLabel(Task):
    """An answer is the index of the most probable class, and the loss is the cross-entropy."""

    name = "label"
    is_exclusive = True

    @model_validator(mode="after")
    def _has_a_choice(self) -> Self:
        if len(self.classes) < 2:
            raise ValueError(
                f"Training needs at least two classes, and found only: {listed(self.classes)}. Add another."
            )
        return self

    @classmethod
    def suits(cls, examples: Sequence[Labelled]) -> bool:
        return True

    def targets(self, examples: Sequence[Labelled]) -> Answers:
        index = {name: at for at, name in enumerate(self.classes)}
        return np.array([index[example.label] for example in examples], np.int64)

    def repeats(self, targets: Answers, balance: float) -> tuple[int, ...]:
        """Whole numbers, so that every epoch is alike, and Bayes' rule undoes them exactly."""
        counts = np.bincount(targets, minlength=len(self.classes)).tolist()
        most = balance * max(counts)
        repeats = [min(_MOST_REPEATS, max(1, int(most / count))) if count else 1 for count in counts]
        return tuple(repeats) if max(repeats) > 1 else ()

    def loss(self, log_belief: Tensor, targets: Tensor) -> Tensor:
        truth = targets.view(-1, *[1] * (log_belief.ndim - 1)).expand(*log_belief.shape[:-1], 1)
        return -log_belief.gather(-1, truth)[..., 0]

    def decide(self, probabilities: Probabilities) -> Answers:
        return probabilities.argmax(axis=-1)

    def chance(self, probabilities: Probabilities, answer: Answers) -> NDArray[np.float32]:
        return probabilities[..., answer]

    def holds(self, answers: Answers, index: int) -> NDArray[np.bool_]:
        return answers == index

    def is_sure(self, probabilities: Probabilities, threshold: float) -> NDArray[np.bool_]:
        return probabilities.max(axis=-1) >= threshold

    def names(self, answer: Any) -> list[str]:
        return [self.classes[answer]]

    def log_odds(self, log_belief: NDArray[np.float32], answer: Answers) -> NDArray[np.float64]:
        """They still rise where the probability has rounded to 1."""
        logs = log_belief.astype(np.float64)
        return logs[..., answer] - np.logaddexp.reduce(np.delete(logs, answer, axis=-1), axis=-1)

    def choices(self, probabilities: Probabilities) -> NDArray[np.float32]:
        return probabilities[..., None, :]

    def tempered(self, probabilities: Probabilities, temperature: ArrayLike) -> Probabilities:
        return promises.tempered(probabilities, temperature)

    def promised(self, belief: Probabilities, fitted: Any) -> tuple[int, list[str] | None]:
        return promises.promised_answer(belief, fitted), promises.label_set(belief, fitted, self.classes)

    def scores(self, probabilities: Probabilities) -> NDArray[np.float32]:
        """Each class's log-odds against the rest, which still differ where probabilities round to 1."""
        exact = probabilities.astype(np.float64)
        rest = exact.sum(axis=-1, keepdims=True) - exact
        return (np.log(exact + 1e-45) - np.log(rest + 1e-45)).astype(np.float32)

    def confusion(self, answers: Answers, targets: Answers) -> NDArray[np.int64] | None:
        if (count := len(self.classes)) > _MOST_CONFUSED:
            return None
        return np.bincount(targets * count + answers, minlength=count**2).reshape(count, count)
