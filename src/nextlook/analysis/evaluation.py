"""Score a model on a data set."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from nextlook.analysis.cases import select
from nextlook.analysis.fixed_order import best_fixed_policy
from nextlook.analysis.scoring import Scorer
from nextlook.analysis.tallies import ClassResult, ClassTally, Stopped, StopTally
from nextlook.core.interfaces import First, Policy
from nextlook.core.policies import RandomPolicy, check_first, chosen_variant
from nextlook.core.progress import progress_bar
from nextlook.data.dataset import Splits
from nextlook.data.readers import read_data
from nextlook.errors import UsageError, warn
from nextlook.model.model import Model

PolicyName = Literal["own", "random", "fixed"]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Entry t of `accuracy` and `area` follows t + 1 glimpses. Both are fractions, averaged over images.

    `balanced_accuracy` is the mean accuracy of the classes that occur. `per_class` and `confusion` follow
    the last glimpse, in the order of the model's classes. A row of `confusion` is a true class, and a column
    a predicted one; it is `None` for more than 1,000 classes. All these ignore stopping, and costs.
    `stopped` is what a calibrated model achieves under its own rule and costs.
    """

    split: str
    images: int
    first: First = "random"  # "learned" departs from the standard protocol
    accuracy: list[float]
    area: list[float]
    images_per_second: float  # in the loop, without start-up or decoding
    balanced_accuracy: list[float] = field(default_factory=list)
    per_class: dict[str, ClassResult] = field(default_factory=dict, repr=False)
    confusion: list[list[int]] | None = field(default=None, repr=False)
    stopped: Stopped | None = None


def evaluate(
    model: Model,
    data: Any,
    *,
    split: str | None = None,
    policy: PolicyName = "own",
    first: First | None = None,
    samples: int | None = None,
    interpolate: bool = False,
    limit: int | None = None,
    batch_size: int = 256,
    seed: int = 0,
    progress: bool = False,
) -> Evaluation:
    """Accuracy and area after each glimpse, from one episode an image.

    Args:
        model: A trained model.
        data: Anything that `train` takes.
        split: A split of the data, or a part that training recorded. By default the test images.
        policy: "random" runs the same model on random glimpses, from the same random first ones. "fixed"
            runs it on the best single order of positions, found on the validation images.
        first: "random" or "learned": who chooses the first glimpse. By default as in training.
        samples: EXPAC's P, in place of the model's own.
        interpolate: Interpolate the gain map, and choose among all positions, as iEXPAC does.
        limit: Score only this many images, evenly spaced through the split.
        batch_size: Changes only speed. It is capped to bound memory.
        seed: Each image's seed derives from this and the image's index.
        progress: Show a progress bar on standard error.
    """
    if batch_size < 1:
        raise UsageError(f"The batch size must be at least 1, not {batch_size}.")
    splits = read_data(data)
    selection = select(model, splits, split, limit, seed)
    cases = selection.cases(model)
    leader = leading_policy(model, splits, seed, policy, first, samples=samples, interpolate=interpolate)
    scorer = Scorer(model._agent.with_policy(leader), model.classes, model.steps)
    is_usual = (policy, leader.first, samples, interpolate) == ("own", model._agent.policy.first, None, False)
    tally, stops = ClassTally(model.classes, model.steps), StopTally()
    with progress_bar(progress) as show:
        for batch in scorer.batches(cases, batch_size):
            for case, trace in zip(batch, scorer.add(batch), strict=True):
                tally.add(case.label, trace.probabilities.argmax(axis=1))
            if model.calibrated:
                scenes, seeds = [case.scene for case in batch], [case.seed for case in batch]
                traces = model._look_at(scenes, seeds, model._terms(), policy=None if is_usual else leader)
                for case, trace in zip(batch, traces, strict=True):
                    stops.add(trace.classes[case.label], trace)
            show("Scoring", scorer.images / selection.count)
    if collapse := scorer.collapse:
        warn(collapse)
    return Evaluation(
        split=selection.split,
        images=scorer.images,
        first=leader.first,
        accuracy=scorer.accuracy,
        area=scorer.area,
        images_per_second=scorer.images / scorer.seconds,
        balanced_accuracy=tally.balanced_accuracy,
        per_class=tally.per_class,
        confusion=tally.confusion,
        stopped=stops.result,
    )


def leading_policy(
    model: Model, splits: Splits, seed: int, policy: str = "own", first: First | None = None, **options: Any
) -> Policy:
    """The policy that `evaluate`'s options ask for."""
    if policy not in get_args(PolicyName):
        raise UsageError(f"There is no policy '{policy}'. Choose 'own', 'random' or 'fixed'.")
    if policy == "own":
        return chosen_variant(model._agent.policy, first=first, **options)
    random = RandomPolicy(model._config.geometry)
    if policy == "random":
        return chosen_variant(random, first=first, **options)
    check_first(first)
    chosen_variant(random, **options)  # a fixed order has no more options than it, and the search is slow
    return best_fixed_policy(model, splits, first or model._agent.policy.first, seed)
