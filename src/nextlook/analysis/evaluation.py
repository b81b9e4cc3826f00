"""Score a model on a data set."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from nextlook.analysis.cases import select
from nextlook.analysis.fixed_order import best_fixed_policy
from nextlook.analysis.scoring import Scorer
from nextlook.analysis.tallies import ClassResult, ClassTally, Stopped, StopTally, has_found
from nextlook.core.interfaces import First
from nextlook.core.options import Costs, EpisodeOptions, costs_of, has_stop_rule, options_among
from nextlook.core.policies import RandomPolicy, chosen_variant
from nextlook.core.progress import progress_bar
from nextlook.core.scene import LazyPixels
from nextlook.data.dataset import Splits
from nextlook.data.formats.boxes import with_boxes
from nextlook.data.readers import read_data
from nextlook.errors import UsageError, warn
from nextlook.model.classifier import Classifier
from nextlook.model.model import Model, classifier_of

PolicyName = Literal["own", "random", "fixed"]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Entry t of `accuracy` and `area` follows t + 1 glimpses. Both are fractions, averaged over images.

    `balanced_accuracy` is the mean accuracy of the classes that occur. `per_class` and `confusion` follow
    the last glimpse, in the order of the model's classes. A row of `confusion` is a true class, and a column
    a predicted one; it is `None` for more than 1,000 classes. All these ignore stop rules, and the
    costs of a calibration. `stopped` has the outcome under them, if there are any.

    `pixels_read` is the pixels that the reads have returned after each glimpse, over the scene's. `found` is
    the share of the scenes with boxes in which a read met one. `tiles_fetched` and `bytes_fetched` are means
    over the scenes that were read from tiled files. These three are `None` without such scenes.

    >>> nextlook.evaluate(model, (images, labels)).per_class['dark'].images
    15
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
    pixels_read: list[float] = field(default_factory=list)
    found: float | None = None
    tiles_fetched: float | None = None
    bytes_fetched: float | None = None


def evaluate(
    model: Model,
    data: Any,
    *,
    split: str | None = None,
    policy: PolicyName = "own",
    first: First | None = None,
    samples: int | None = None,
    interpolate: bool = False,
    boxes: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    batch_size: int = 256,
    seed: int = 0,
    progress: bool = False,
    options: EpisodeOptions | None = None,
) -> Evaluation:
    """Accuracy and area after each glimpse, from one episode an image.

    Args:
        model: A trained model.
        data: Anything that `train` takes.
        split: A split of the data, or one that training recorded. By default the test images.
        policy: "random" runs the same model on random glimpses, from the same random first ones. "fixed"
            runs it on the best single order of positions, found on the validation images.
        first: "random" or "learned": who chooses the first glimpse. By default as in training.
        samples: EXPAC's P, in place of the model's own.
        interpolate: Interpolate the gain map, and choose among all positions, as iEXPAC does.
        boxes: A CSV table of where the evidence is, as for `train`.
        limit: Score only this many images, evenly spaced through the split.
        batch_size: Changes only speed. It is capped to bound memory.
        seed: Each image's seed derives from this and the image's index.
        progress: Show a progress bar on standard error.
        options: A budget, costs, forbidden regions or a stop rule for every episode.

    >>> result = nextlook.evaluate(model, (images, labels))
    >>> result.split, result.images, len(result.accuracy)
    ('test', 30, 3)
    """
    options, classifier = options_among(locals()), classifier_of(model)
    if batch_size < 1:
        raise UsageError(f"The batch size must be at least 1, not {batch_size}.")
    splits = with_boxes(read_data(data), boxes)
    selection = select(classifier, splits, split, limit, seed)
    cases = selection.cases(classifier)
    led = led_by_policy(
        classifier, splits, seed, policy, options.first, samples=samples, interpolate=options.interpolate
    )
    options = replace(options, first=None, interpolate=False)  # the leading policy now has them
    scorer = Scorer(led, options)
    tally, stops = ClassTally(model.classes, scorer.steps), StopTally()
    found, fetched = [], []
    may_stop = (
        model.calibrated or has_stop_rule(options) or (led.agent.policy.may_stop and options.stop_early)
    )
    with progress_bar(progress) as show:
        for batch, traces in scorer.over(cases, batch_size):
            for case, trace in zip(batch, traces, strict=True):
                tally.add(case.label, scorer.by_step(trace.probabilities.argmax(axis=1)))
                found += [has_found(trace, case.boxes, led.space)] if case.boxes else []
                fetched += [case.scene.fetched] if isinstance(case.scene, LazyPixels) else []
            if may_stop or costs_of(options) != Costs():
                for case, trace in zip(batch, led.play(batch, options), strict=True):
                    stops.add(trace.classes[case.label], trace)
            show("Scoring", scorer.images / selection.count)
    if collapse := scorer.collapse:
        warn(collapse)
    tiles, stored = np.mean(np.array(fetched), axis=0).tolist() if fetched else (None, None)
    return Evaluation(
        split=selection.split,
        images=scorer.images,
        first=led.agent.policy.first,
        accuracy=scorer.accuracy,
        area=scorer.area,
        images_per_second=scorer.images / scorer.seconds,
        balanced_accuracy=tally.balanced_accuracy,
        per_class=tally.per_class,
        confusion=tally.confusion,
        stopped=stops.result,
        pixels_read=scorer.pixels_read,
        found=float(np.mean(found)) if found else None,
        tiles_fetched=tiles,
        bytes_fetched=stored,
    )


def led_by_policy(
    model: Classifier,
    splits: Splits,
    seed: int,
    policy: str = "own",
    first: First | None = None,
    **variant: Any,
) -> Classifier:
    """The model under the policy that `evaluate`'s options ask for."""
    if policy not in get_args(PolicyName):
        raise UsageError(f"There is no policy '{policy}'. Choose 'own', 'random' or 'fixed'.")
    own, random = model.agent.policy, RandomPolicy(model.space)
    if policy == "own":
        return model.led_by(chosen_variant(own, first=None if first == own.first else first, **variant))
    if policy == "random":
        return model.led_by(chosen_variant(random, first=first, **variant))
    chosen_variant(random, **variant)  # a fixed order has no more options than it, and the search is slow
    return model.led_by(best_fixed_policy(model, splits, first or own.first, seed))
