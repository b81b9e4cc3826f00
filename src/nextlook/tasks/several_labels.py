"""Several labels a scene, or none."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import model_validator
from torch import Tensor
from torch.nn import functional

from nextlook.core.task import Answers, Labelled, Probabilities, Task
from nextlook.portable import promises


class SeveralLabels(Task):
    """An answer is a flag for each class, and the loss is the sum of the classes' binary cross-entropies.

    A label is names joined by ";", or "" for none. A class's logit is its output less the last, spare one.

    Attributes:
        alike: Whether all training scenes had the same labels, so that only their boxes taught anything.
    """

    name = "labels"

    alike: bool = False

    @model_validator(mode="after")
    def _has_a_class(self) -> Self:
        if not self.classes:
            raise ValueError("Training needs a class, and no scene has a label or a box. Add some.")
        return self

    @classmethod
    def suits(cls, examples: Sequence[Labelled]) -> bool:
        labels = {example.label for example in examples}
        is_boxed = any(example.boxes for example in examples)
        has_lists = any(";" in example.label and not example.is_one_name for example in examples)
        return has_lists or (is_boxed and ("" in labels or len(labels) == 1))

    @classmethod
    def names_in(cls, example: Labelled) -> list[str]:
        parts = [example.label] if example.is_one_name else example.label.split(";")
        return list(dict.fromkeys(name for part in parts if (name := part.strip())))

    @classmethod
    def of(cls, examples: Sequence[Labelled], known: Sequence[str] = ()) -> Self:
        alike = len({frozenset(cls.names_in(example)) for example in examples}) == 1
        return super().of(examples, known).model_copy(update={"alike": alike})

    @property
    def outputs(self) -> int:
        return len(self.classes) + 1

    @property
    def is_trivial(self) -> bool:
        return self.alike

    def targets(self, examples: Sequence[Labelled]) -> Answers:
        index = {name: at for at, name in enumerate(self.classes)}
        flags = np.zeros((len(examples), len(index)), np.bool_)
        for row, example in enumerate(examples):
            flags[row, [index[name] for name in self.names_in(example)]] = True
        return flags

    def loss(self, log_belief: Tensor, targets: Tensor) -> Tensor:
        logits = log_belief[..., :-1] - log_belief[..., -1:]
        truth = targets.view(len(targets), *[1] * (logits.ndim - 2), -1).expand_as(logits).to(logits.dtype)
        return functional.binary_cross_entropy_with_logits(logits, truth, reduction="none").sum(-1)

    def probabilities(self, log_belief: NDArray[np.float32]) -> Probabilities:
        return promises.flag_chances(log_belief)

    def decide(self, probabilities: Probabilities) -> Answers:
        return probabilities > 0.5

    def chance(self, probabilities: Probabilities, answer: Answers) -> NDArray[np.float32]:
        """That every flag is right, if the classes are independent."""
        return np.where(answer, probabilities, 1 - probabilities).prod(axis=-1)

    def holds(self, answers: Answers, index: int) -> NDArray[np.bool_]:
        return answers[..., index]

    def names(self, answer: Answers) -> list[str]:
        return [self.classes[index] for index in np.flatnonzero(answer)]

    def details(self, answer: Answers) -> dict[str, Any]:
        return {"labels": self.names(answer)}

    def log_odds(self, log_belief: NDArray[np.float32], answer: Answers) -> NDArray[np.float64]:
        """That all the named classes are there. A read that only rules out the others is no evidence."""
        logits = log_belief[..., :-1].astype(np.float64) - log_belief[..., -1:]
        surprise = np.logaddexp(0, -logits[..., answer]).sum(axis=-1).clip(min=1e-300)
        return -surprise - np.log(-np.expm1(-surprise))

    def choices(self, probabilities: Probabilities) -> NDArray[np.float32]:
        return promises.flag_choices(probabilities)

    def tempered(self, probabilities: Probabilities, temperature: ArrayLike) -> Probabilities:
        return promises.tempered(self.choices(probabilities), np.asarray(temperature)[..., None])[..., 1]

    def promised(self, belief: Probabilities, fitted: Any) -> tuple[None, list[str] | None]:
        return None, promises.flag_set(belief, fitted, self.classes)

    def metrics(self, answers: Answers, targets: Answers) -> dict[str, float]:
        """The Hamming loss: the share of the flags that are wrong."""
        return {"hamming": float((answers != targets).mean())}
