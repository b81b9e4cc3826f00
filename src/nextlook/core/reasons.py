"""Why each glimpse was taken, in words."""

import numpy as np
from numpy.typing import NDArray

NEAR_TIE = 0.05  # of the best score's height above the map's floor


def is_near_tie(scores: NDArray[np.float32], distances: NDArray[np.float64], unit: str | None) -> bool:
    """Whether a place centred outside the best one scored nearly as well. The arrays are (candidates,)."""
    is_open = np.isfinite(scores)
    if not len(rivals := scores[is_open & (distances > 0.5)]):
        return False
    floor = 0 if (unit or "").startswith("nats") else scores[is_open].min()
    return bool(scores.max() - rivals.max() <= NEAR_TIE * (scores.max() - floor))


def _percent(probability: float) -> str:
    return "over 99%" if probability > 0.995 else "under 1%" if probability < 0.005 else f"{probability:.0%}"


def believed(classes: list[str], belief: NDArray[np.float32] | None) -> str:
    if belief is None:
        return "It had seen nothing yet."
    ranked = np.argsort(belief, kind="stable")[::-1]
    leaders = (f"{classes[at]!r} at {_percent(belief[at])}" for at in ranked[:2])
    return f"It believed {', and '.join(leaders)}."


def expected(scores: NDArray[np.float32], unit: str | None, is_tied: bool) -> str:
    best = float(scores.max())
    if (unit or "").startswith("nats"):
        text = f"It expected to learn most here: {best:.2g} {unit}."
    elif unit == "log-probability":
        text = f"It expected this place to leave the true class most probable, at {_percent(np.exp(best))}."
    else:
        text = f"This place had the best score, {best:.2g}."
    return text + " A near-tie: another place scored almost as well." * is_tied


def moved(classes: list[str], before: NDArray[np.float32] | None, after: NDArray[np.float32]) -> str:
    """Where the classes do not compete, what counts is the one that moved most."""
    if before is None:
        return f"Then '{classes[after.argmax()]}' was the most probable, at {_percent(after.max())}."
    at = int(abs(after - before).argmax())
    if (now := _percent(after[at])) == _percent(before[at]):
        return "Little changed."
    return f"'{classes[at]}' {'rose' if after[at] > before[at] else 'fell'} to {now}."


def changed(classes: list[str], before: NDArray[np.float32] | None, after: NDArray[np.float32]) -> str:
    leader = int(after.argmax())
    name, now = classes[leader], _percent(after[leader])
    if before is None:
        return f"Then '{name}' led, at {now}."
    if leader != before.argmax():
        return f"It changed its mind to '{name}', at {now}."
    return moved([name], before[[leader]], after[[leader]])
