"""What `results.json` holds."""

import math
from typing import Any

from pydantic import Field, computed_field
from scipy.stats import binomtest

from nextlook.studies.driver import Difference, Record, RunKey

_Z = 1.959964  # standard deviations that hold 95%


class Run(RunKey):
    images: int
    accuracy: list[float]  # after each glimpse; a whole-image baseline has one entry
    paper: float | None = None  # its figure for the last entry
    details: dict[str, Any] = Field(default_factory=dict)  # what validation chose, and the like

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> list[tuple[float, float]]:
        """Wilson's 95% interval for each accuracy. It covers the choice of test images, not of seeds."""
        tests = (binomtest(round(each * self.images), self.images) for each in self.accuracy)
        return [tuple(test.proportion_ci(method="wilson")) for test in tests]


class Results(Record):
    """The `results.json` of an `rbm-` experiment.

    Attributes:
        runs: For each: `name`, `seed`, `images`, `accuracy` after each glimpse, its 95% Wilson `interval`,
            the `paper`'s figure, and `details` such as the settings that validation chose.
        claims: The paper's claims, each with `text` and `holds`.
        experiment, recipe: Its name, and what must stay the same to go on: the data, seed and epochs.
    """

    runs: list[Run] = Field(default_factory=list)


def lead(first: float, second: float, images: int) -> Difference:
    """Like the paper, it takes the two accuracies as independent, which is cautious on shared images."""
    margin = _Z * math.sqrt((first * (1 - first) + second * (1 - second)) / images)
    return first - second, first - second - margin, first - second + margin
