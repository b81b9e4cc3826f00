"""The task: what an answer is."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from nextlook.core.boxes import Box
from nextlook.core.schema import Schema
from nextlook.errors import UsageError, listed

MAX_CLASSES = 32_768

Answers = NDArray[Any]  # (..., *the shape of one), given or true
Probabilities = NDArray[np.float32]  # (..., classes)


class Labelled(Protocol):
    """What is known of one scene."""

    @property
    def label(self) -> str: ...

    @property
    def is_one_name(self) -> bool: ...  # whatever its label holds, as a folder's is

    @property
    def boxes(self) -> Sequence[tuple[Box, str]]: ...


class Task(Schema):
    """Turns labels into targets, and an observer's output into a loss, probabilities and an answer.

    A target and an answer have one form, which only the task interprets: a class's index, say, or a flag for
    each class. A subclass's fields are saved with the model. `nextlook.tasks` registers them.
    """

    name: ClassVar[str]
    is_exclusive: ClassVar[bool] = False  # whether an answer is the most probable class

    classes: tuple[str, ...]

    # Training

    @classmethod
    @abstractmethod
    def suits(cls, examples: Sequence[Labelled]) -> bool:
        """Whether data like this asks for this task."""

    @classmethod
    def names_in(cls, example: Labelled) -> Iterable[str]:
        """The classes that one scene has."""
        return [example.label]

    @classmethod
    def of(cls, examples: Sequence[Labelled], known: Sequence[str] = ()) -> Self:
        """For this data. The classes `known` to an earlier model keep their places."""
        names = {name for example in examples for name in cls.names_in(example)}
        check_classes(len(names))
        return cls.parse({"classes": [*dict.fromkeys([*known, *sorted_classes(names)])]})

    @property
    def outputs(self) -> int:
        """How many log-probabilities the observer gives."""
        return len(self.classes)

    @property
    def is_trivial(self) -> bool:
        """Whether the answer is the same for every scene, so that there is nothing to measure in it."""
        return False

    @abstractmethod
    def targets(self, examples: Sequence[Labelled]) -> Answers:
        """The true answers (examples, ...)."""

    def repeats(self, targets: Answers, balance: float) -> tuple[int, ...]:
        """For each class, how often an epoch holds its scenes, if not once. The targets must be classes."""
        return ()

    @abstractmethod
    def loss(self, log_belief: Tensor, targets: Tensor) -> Tensor:
        """(batch, ...), in nats, from the observer's (batch, ..., outputs) and the targets (batch, ...)."""

    # Answering

    def probabilities(self, log_belief: NDArray[np.float32]) -> Probabilities:
        """Those of the classes, from the observer's (..., outputs)."""
        return np.exp(log_belief)

    @abstractmethod
    def decide(self, probabilities: Probabilities) -> Answers:
        """The answers (..., *the shape of one)."""

    @abstractmethod
    def chance(self, probabilities: Probabilities, answer: Answers) -> NDArray[np.float32]:
        """How probable (...) one answer is."""

    @abstractmethod
    def holds(self, answers: Answers, index: int) -> NDArray[np.bool_]:
        """Which answers (...) name the class at that index."""

    def is_sure(self, probabilities: Probabilities, threshold: float) -> NDArray[np.bool_]:
        """Which episodes (batch,) `stop_at` ends."""
        return np.array([self.chance(each, self.decide(each)) >= threshold for each in probabilities])

    @abstractmethod
    def names(self, answer: Answers) -> list[str]:
        """The classes of one answer."""

    def label(self, answer: Answers) -> str:
        """One answer in words, as the data would have it."""
        return ";".join(self.names(answer))

    def details(self, answer: Answers) -> dict[str, Any]:
        """What a prediction says beside its label, as JSON."""
        return {}

    def score(self, log_belief: NDArray[np.float32]) -> float | None:
        """From the observer's (outputs,), where one number sums an answer up."""
        return None

    @abstractmethod
    def log_odds(self, log_belief: NDArray[np.float32], answer: Answers) -> NDArray[np.float64]:
        """Those (...) of one answer, from the observer's (..., outputs). Evidence is what raises them."""

    # Calibration

    @abstractmethod
    def choices(self, probabilities: Probabilities) -> NDArray[np.float32]:
        """The independent choices that make up an answer, as (..., choices, options).

        Flattened, a target holds the index of each choice's true option.
        """

    @abstractmethod
    def tempered(self, probabilities: Probabilities, temperature: ArrayLike) -> Probabilities:
        """With each choice's logarithms divided by the temperatures (...)."""

    @abstractmethod
    def promised(self, belief: Probabilities, fitted: Any) -> tuple[int | None, list[str] | None]:
        """A trace's `answer` and `label_set`, from its last belief (classes,) and a `Calibration`."""

    # Evaluation

    def is_right(self, answers: Answers, targets: Answers) -> NDArray[np.bool_]:
        """Which of the answers (n, ...) count as their targets (n or 1, ...)."""
        return (answers == targets).reshape(len(answers), -1).all(axis=1)

    def scores(self, probabilities: Probabilities) -> NDArray[np.float32]:
        """(..., classes), by which the scenes are ranked for each class's AUC."""
        return probabilities

    def confusion(self, answers: Answers, targets: Answers) -> NDArray[np.int64] | None:
        """Counts (classes, classes), with a row for each true class, where those mean anything."""
        return None

    def metrics(self, answers: Answers, targets: Answers) -> dict[str, float]:
        """Figures of its own, beside the accuracy and each class's recall, precision and AUC."""
        return {}

    # Checks

    def check_labels(self, examples: Iterable[Labelled]) -> None:
        if unknown := {name for each in examples for name in self.names_in(each)} - set(self.classes):
            raise UsageError(
                f"The data has classes that the model lacks: {listed(sorted(unknown))}. "
                f"Leave those out, or name them as the model does: {listed(self.classes, 12)}."
            )

    def check_one_label(self, what: str) -> None:
        """For `what`, which takes an answer to be the most probable class."""
        if not self.is_exclusive:
            raise UsageError(f"{what} needs one label a scene, and here a scene may have several, or none.")

    def saved(self) -> dict[str, Any]:
        """The `classes` and the `task` of a model's config."""
        own = self.model_dump(mode="json", exclude={"classes"})
        return {"classes": self.classes, "task": {"name": self.name, **own}}


def sorted_classes(labels: Iterable[str]) -> list[str]:
    """Numbers first and by value, then names."""
    return sorted(set(labels), key=lambda name: (int(name) if name.isdecimal() else float("inf"), name))


def check_classes(count: int) -> None:
    if count > MAX_CLASSES:
        raise UsageError(
            f"The data has {count:,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that the labels are classes, not names or measurements."
        )
