"""Why each glimpse was taken, in words."""

import numpy as np
from numpy.typing import NDArray

NEAR_TIE = 0.05  # of the best score's height above the map's floor


def is_near_tie(scores: NDArray[np.float32] | None, unit: str | None) -> bool:
    """Whether another place on the map scored nearly as well."""
    if scores is None or len(open_scores := scores[np.isfinite(scores)]) < 2:
        return False
    second, best = np.partition(open_scores, -2)[-2:]
    floor = 0 if (unit or "").startswith("nats") else open_scores.min()
    return bool(best - second <= NEAR_TIE * (best - floor))


def believed(classes: list[str], belief: NDArray[np.float32] | None) -> str:
    if belief is None:
        return "It had seen nothing yet."
    second, first = np.argsort(belief, kind="stable")[-2:]
    return f"It believed {', and '.join(f'{classes[at]!r} at {belief[at]:.0%}' for at in (first, second))}."


def expected(scores: NDArray[np.float32], unit: str | None) -> str:
    best = float(scores.max())
    if (unit or "").startswith("nats"):
        text = f"It expected to learn most here: {best:.2g} {unit}."
    elif unit == "log-probability":
        text = f"It expected this place to leave the true class most probable, at {min(1, np.exp(best)):.0%}."
    else:
        text = f"This place had the best score, {best:.2g}."
    return text + " A near-tie: another place scored almost as well." * is_near_tie(scores, unit)


def changed(classes: list[str], before: NDArray[np.float32] | None, after: NDArray[np.float32]) -> str:
    leader = int(after.argmax())
    name, now = classes[leader], f"{after[leader]:.0%}"
    if before is None:
        return f"Then '{name}' led, at {now}."
    if leader != before.argmax():
        return f"It changed its mind to '{name}', at {now}."
    if now == f"{before[leader]:.0%}":
        return "Little changed."
    return f"'{name}' {'rose' if after[leader] > before[leader] else 'fell'} to {now}."
