"""What `results.json` holds."""

import math
from typing import Any

from pydantic import BaseModel, Field, computed_field

from nextlook.studies.driver import Claim

_Z = 1.959964  # standard deviations that hold 95%


class Run(BaseModel):
    name: str
    seed: int
    images: int
    accuracy: list[float]  # after each glimpse; a whole-image baseline has one entry
    paper: float | None = None  # its figure for the last entry
    details: dict[str, Any] = Field(default_factory=dict)  # what validation chose, and the like

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> list[tuple[float, float]]:
        """Wilson's 95% interval for each accuracy. It covers the choice of test images, not of seeds."""
        prior = _Z**2 / self.images
        halves = [_Z * math.sqrt((p * (1 - p) + prior / 4) / self.images) for p in self.accuracy]
        return [
            (max(0, (p + prior / 2 - half) / (1 + prior)), min(1, (p + prior / 2 + half) / (1 + prior)))
            for p, half in zip(self.accuracy, halves, strict=True)
        ]


class Results(BaseModel):
    experiment: str
    recipe: dict[str, Any]  # whatever must stay the same for finished runs to be kept
    runs: list[Run] = Field(default_factory=list)
    claims: list[Claim] = Field(default_factory=list)  # empty until every run has finished


def ranking(first: float, second: float, images: int) -> int:
    """1 or −1 if the first accuracy is above or below the second at 95% confidence, and otherwise 0.

    Like the paper's intervals it takes the two as independent, which is cautious on shared images.
    """
    margin = _Z * math.sqrt((first * (1 - first) + second * (1 - second)) / images)
    return (first - second > margin) - (second - first > margin)
