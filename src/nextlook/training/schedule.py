"""The budget, and the learning rate over it."""

from dataclasses import dataclass

from nextlook.core.schema import Schema

VALIDATION_SHARE = 0.02  # of a budget in minutes: the most that one validation takes
ENCODING_SHARE = 0.85  # of a budget in minutes: the most that a backbone's features take

_WARM_UP = 0.05
_PATIENCE = 5  # validations without a gain before the rate is divided by ten
_LEAST_PLATEAU_FACTOR = 1e-3


@dataclass(frozen=True)
class Budget:
    """Seconds, batches, or whichever of the two runs out first."""

    seconds: float | None
    batches: int | None
    reserved: float = 0.0  # the share of the seconds that is kept for after the stages

    def spent(self, seconds: float, batches: int, start: float = 0.0) -> float:
        """The fraction used of what was left at `start`. It reaches 1 in time for the last validation."""
        by_time = 0.0
        if self.seconds is not None:
            # What comes before the stages can overrun, and they still need their time.
            whole = self.seconds * (1 - self.reserved)
            left = whole * (1 - VALIDATION_SHARE) - min(start, whole * ENCODING_SHARE)
            by_time = (seconds - start) / left
        return max(by_time, 0.0 if self.batches is None else batches / self.batches)


def linear_factor(fraction: float, hold: float) -> float:
    """A short warm-up, a hold, and a straight fall to the stage's end. Never zero, so every batch counts."""
    return max(0.01, min(1, fraction / _WARM_UP, (1 - fraction) / (1 - _WARM_UP - hold)))


class Plateau(Schema):
    """The paper's schedule: divide the rate by ten whenever validation stops improving."""

    factor: float = 1.0
    best: float = -1.0
    waited: int = 0

    def after(self, accuracy: float) -> "Plateau":
        if accuracy > self.best:
            return Plateau(factor=self.factor, best=accuracy)
        if self.waited + 1 < _PATIENCE:
            return Plateau(factor=self.factor, best=self.best, waited=self.waited + 1)
        return Plateau(factor=max(_LEAST_PLATEAU_FACTOR, 0.1 * self.factor), best=self.best)
