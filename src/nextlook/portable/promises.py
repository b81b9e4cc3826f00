"""How an episode applies what `calibrate` fitted. `fitted` is a `core.calibration.Calibration`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_TINY = np.finfo(np.float32).tiny


def tempered(probabilities: NDArray[np.float32], temperature: ArrayLike) -> NDArray[np.float32]:
    """Probabilities (..., classes), with their logarithms divided by temperatures (...)."""
    logs = np.log(probabilities.clip(min=_TINY), dtype=np.float64) / np.asarray(temperature)[..., None]
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return (weights / weights.sum(axis=-1, keepdims=True)).astype(np.float32)


def leads(probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
    """The top class's share (...) of the top two. An answer changes only by losing to its best rival."""
    ranked = np.sort(probabilities, axis=-1)
    return ranked[..., -1] / (ranked[..., -1] + ranked[..., -2])


def in_label_set(probabilities: NDArray[np.float32], floor: float) -> NDArray[np.bool_]:
    """Which classes (..., classes) a conformal set holds. The most probable one is always among them."""
    return probabilities >= probabilities.max(axis=-1, keepdims=True).clip(max=floor)


def may_stop(beliefs: NDArray[np.float32], steps: int, fitted: Any) -> NDArray[np.bool_]:
    """Which beliefs (..., classes) are sure enough after so many glimpses, if there are thresholds."""
    sureness = leads(beliefs) if fitted.sure_by == "lead" else beliefs.max(axis=-1)
    is_sure = sureness >= fitted.thresholds[steps - 1]
    if (recall := fitted.recall) is None:
        return is_sure
    is_named = beliefs.argmax(axis=-1) == recall.label
    return is_sure & (is_named | (beliefs[..., recall.label] < recall.floors[steps - 1]))


def promised_answer(belief: NDArray[np.float32], fitted: Any) -> int:
    """The class to name, from probabilities (classes,)."""
    if fitted and (recall := fitted.recall) and belief[recall.label] >= recall.floors[-1]:
        return recall.label
    return int(belief.argmax())


def label_set(belief: NDArray[np.float32], fitted: Any, classes: Sequence[str]) -> list[str] | None:
    """The conformal set, most probable first, if a coverage is promised."""
    if not fitted or fitted.set_floor is None:
        return None
    is_member = in_label_set(belief, fitted.set_floor)
    is_member[promised_answer(belief, fitted)] = True
    return [classes[index] for index in np.argsort(-belief, kind="stable") if is_member[index]]


def flag_chances(log_belief: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of several labels (..., classes). A class's logit is its output less the last, spare one."""
    return np.exp(-np.logaddexp(0, log_belief[..., -1:] - log_belief[..., :-1]))


def flag_choices(chances: NDArray[np.float32]) -> NDArray[np.float32]:
    """No and yes (..., classes, 2). A chance that has rounded to 1 leaves half a rounding step to no."""
    return np.stack([(1 - chances).clip(min=2**-25), chances], axis=-1)


def flag_set(chances: NDArray[np.float32], fitted: Any, classes: Sequence[str]) -> list[str] | None:
    """As `label_set`, to hold all of a scene's several labels. It has the answer's, and may be empty."""
    if not fitted or fitted.set_floor is None:
        return None
    ranked = np.argsort(-chances, kind="stable")
    return [classes[index] for index in ranked if chances[index] >= min(fitted.set_floor, 0.5)]


def has_promises(fitted: Any) -> bool:
    return any(getattr(fitted, name, None) for name in ("max_loss", "coverage", "recall", "false_alarms"))


class Conditions(NamedTuple):
    """How an episode ran. The defaults are those of an episode that was given no options."""

    size: Sequence[int]  # the scene's height and width, at the model's pixel size
    departures: Sequence[str] = ()  # what else is known to differ from calibration, such as the policy
    precision: str = "float32"  # of any backbone
    steps: int | None = None
    has_own_stop: bool = False
    stop_early: bool = True
    costs: tuple[float, float] | None = None  # of a read, and of a pixel of travel
    forbids: bool = False


def standing(fitted: Any, ran: Conditions, unfamiliar: bool | None, held: str | None) -> dict[str, Any]:
    """An ended episode's `lapsed` and `guaranteed`. No other code decides whether the promises hold."""
    if not fitted:
        return {"lapsed": [], "guaranteed": False}
    (height, width), least, most = ran.size, fitted.smallest, fitted.largest
    # Choices depend on the two costs only through their ratio.
    has_its_costs = not ran.costs or math.isclose(
        ran.costs[1] / ran.costs[0], fitted.travel_cost / fitted.read_cost
    )
    differs = {
        "precision": ran.precision != (fitted.precision or "float32"),
        "budget": ran.steps not in (None, len(fitted.temperatures)),
        "stop rule": ran.has_own_stop or (not ran.stop_early and fitted.thresholds is not None),
        "costs": not has_its_costs,
        "forbidden regions": ran.forbids,
        "resolution": not (least[0] <= height <= most[0] and least[1] <= width <= most[1]),
    }
    lapsed = [*dict.fromkeys([*ran.departures, *filter(differs.get, differs)])]
    return {"lapsed": lapsed, "guaranteed": has_promises(fitted) and not (lapsed or unfamiliar or held)}
