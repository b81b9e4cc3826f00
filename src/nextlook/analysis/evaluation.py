"""Score a model on a data set."""

import os
from collections import defaultdict
from dataclasses import astuple, dataclass, field, fields, replace
from itertools import starmap, zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from nextlook.analysis import doubts, tallies
from nextlook.analysis.cases import Selection, read_for, select
from nextlook.analysis.estimates import MOST_RANKED, Interval, log_odds, mean, numbered, share
from nextlook.analysis.fixed_order import best_fixed_policy
from nextlook.analysis.scoring import Scorer
from nextlook.analysis.tallies import Answers, ClassResult, Mistake, Stopped, Subset, has_found, reported
from nextlook.core.interfaces import First
from nextlook.core.options import Costs, EpisodeOptions, costs_of, has_stop_rule, options_among
from nextlook.core.policies import RandomPolicy, chosen_variant
from nextlook.core.seeds import derive
from nextlook.core.trace import Trace
from nextlook.data.dataset import Splits
from nextlook.data.formats.boxes import with_boxes
from nextlook.data.readers import output_path
from nextlook.data.spreadsheets import as_csv
from nextlook.distributed import Ranks, joined
from nextlook.errors import UsageError, warn
from nextlook.files import atomic_write, make_folder
from nextlook.model.classifier import Case, Classifier
from nextlook.model.model import Model, classifier_of
from nextlook.plots.curves import curves_plot, operating_points
from nextlook.progress import Show, progress_bar
from nextlook.scenes.images import name_of

PolicyName = Literal["own", "random", "fixed"]

_MOST_CURVES = 10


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

    `auc` is the mean area under the classes' ROC curves, after the last glimpse. It is `None` with one class
    present, or over 100 in the model. `intervals` holds a 95% one, which allows for groups, for `auc`,
    `found`, and the last `accuracy`, `balanced_accuracy`, `area` and `pixels_read`. `per_group`, `per_site`
    and `mistakes` go by the label that the model gives, under any stop rule or promised recall. The surest
    mistake comes first.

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
    auc: float | None = None
    intervals: dict[str, Interval] = field(default_factory=dict, repr=False)
    per_group: dict[str, Subset] = field(default_factory=dict, repr=False)
    per_site: dict[str, Subset] = field(default_factory=dict, repr=False)
    mistakes: list[Mistake] = field(default_factory=list, repr=False)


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
    plot: str | os.PathLike[str] | None = None,
    mistakes: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    batch_size: int = 256,
    seed: int = 0,
    progress: bool = False,
    options: EpisodeOptions | None = None,
    distributed: bool = False,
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
        boxes: Where the evidence is, as for `train`.
        plot: A `.png`, `.svg` or `.pdf` file for the ROC and precision-recall curves.
        mistakes: A `.csv` file for the mistakes, with a row for each image.
        limit: Score only this many images, evenly spaced through the split.
        batch_size: Changes only speed. It is capped to bound memory.
        seed: Each image's seed derives from this and the image's index.
        progress: Show a progress bar on standard error.
        options: A budget, costs, forbidden regions or a stop rule for every episode.
        distributed: Under `torchrun`, share the images among the processes. Each must make the same call.

    >>> result = nextlook.evaluate(model, (images, labels))
    >>> result.split, result.images, len(result.accuracy)
    ('test', 30, 3)
    """
    options, classifier = options_among(locals()), classifier_of(model)
    if batch_size < 1:
        raise UsageError(f"'batch_size' must be at least 1, not {batch_size}.")
    plot, mistakes = output_path(plot, data, "--plot"), output_path(mistakes, data, "--mistakes", (".csv",))
    if plot is not None and len(model.classes) > MOST_RANKED:
        raise UsageError(f"Curves are drawn for at most {MOST_RANKED} classes. Leave out --plot.")
    if (
        mistakes is not None
        and mistakes.exists()
        and not mistakes.read_bytes().startswith(_mistakes_table([]))
    ):
        raise UsageError(f"{mistakes} exists, and is not a table of mistakes. Choose another file.")
    with joined("cpu", distributed) as (ranks, _):
        with ranks.together(patient=True):
            splits = with_boxes(read_for(classifier, data, progress and ranks.leads), boxes)
            selection = select(classifier, splits, split, limit, seed)
            led = led_by_policy(
                classifier,
                splits,
                seed,
                policy,
                options.first,
                samples=samples,
                interpolate=options.interpolate,
            )
        options = replace(options, first=None, interpolate=False)  # the leading policy now has them
        with progress_bar(progress and ranks.leads) as show:
            result, whole = _measured(led, selection, options, ranks, batch_size, show)
    if mistakes is not None and ranks.leads:
        _write(mistakes, _mistakes_table(result.mistakes))
    if plot is not None and ranks.leads:
        _write(plot, _curves(result, whole, plot))
    return result


class _Played(NamedTuple):
    """One image's episodes."""

    whole: Trace  # through the whole budget
    stopped: Trace | None
    at_random: Trace | None
    fetched: tuple[int, int] | None


def _measured(
    led: Classifier, selection: Selection, options: EpisodeOptions, ranks: Ranks, batch_size: int, show: Show
) -> tuple[Evaluation, Answers]:
    scorer, race, classes = Scorer(led, options), doubts.Race(led, options), led.classes
    raced = set(selection.indices[: race.wanted])
    may_stop = led.calibration or has_stop_rule(options) or (led.agent.policy.may_stop and options.stop_early)

    def play(batch: list[Case]) -> list[_Played]:
        whole = scorer.play(batch)
        fetched = [case.scene.fetched for case in batch]
        stopped = led.play(batch, options) if may_stop or costs_of(options) != Costs() else []
        runs = whole, stopped, race.play([case for case in batch if case.index in raced])
        if ranks.size > 1 or led.is_slow:  # the maps of a large scene are large
            runs = tuple([replace(each, scores=[]) for each in run] for run in runs)  # type: ignore[assignment]
        return list(starmap(_Played, zip_longest(*runs, fetched)))

    rows, fetched, ends = [], [], defaultdict[str, list[float]](list)
    for case, played in selection.played(led, play, ranks, batch_size):
        trace = played.whole
        met = has_found(trace, case.boxes, led.space) if case.boxes else -1
        belief, reads = trace.probabilities[-1], (scorer.count(case.label, trace), trace.pixels_read[-1])
        scores = log_odds(belief) if len(classes) <= MOST_RANKED else ()
        rows.append((case.index, case.label, belief.argmax(), belief.max(), scores, met, *reads))
        fetched += [played.fetched] if played.fetched else []
        for name, value in (tallies.ending(played.stopped, case.label) if played.stopped else {}).items():
            ends[name].append(value)
        if played.at_random:
            race.count(case.label, trace, played.at_random)
        show("Scoring", scorer.images / selection.count)
    for doubt in filter(None, [doubts.of_answers(*scorer.by_class, classes), race.doubt, scorer.collapse]):
        warn(doubt)

    indices, labels, answers, sureness, scores, found, areas, read = map(np.array, zip(*rows, strict=True))
    examples, endings = (
        [selection.examples[index] for index in indices],
        {k: np.array(v) for k, v in ends.items()},
    )
    groups = numbered([example.group for example in examples])
    whole = Answers(labels, answers, scores, groups)
    given = replace(whole, answers=endings["answer"].astype(np.int64)) if endings else whole
    sureness = endings.get("probability", sureness)
    figures = reported(
        **whole.headline(),
        found=share(found[found >= 0], groups[found >= 0]),
        area=mean(areas, groups),
        pixels_read=mean(read, groups),
    )
    tiles, stored = np.mean(np.array(fetched), axis=0).tolist() if fetched else (None, None)
    recall = led.calibration.recall if led.calibration else None
    result = Evaluation(
        split=selection.split,
        images=scorer.images,
        first=led.agent.policy.first,
        accuracy=scorer.accuracy,
        area=scorer.area,
        images_per_second=scorer.images / ranks.largest(scorer.seconds)[0],
        balanced_accuracy=scorer.balanced_accuracy,
        per_class=whole.per_class(classes),
        confusion=whole.confusion(len(classes)),
        stopped=tallies.stopped(endings, given, recall) if endings else None,
        pixels_read=scorer.pixels_read,
        tiles_fetched=tiles,
        bytes_fetched=stored,
        **{name: figures[name] for name in ("found", "auc", "intervals")},
        per_group=given.by([example.group for example in examples], np.arange(len(examples))),
        per_site=given.by([example.site for example in examples], groups),
        mistakes=[
            Mistake(
                image=name_of(examples[row].source, int(indices[row])),
                label=examples[row].label,
                answer=classes[given.answers[row]],
                probability=float(sureness[row]),
                group=examples[row].group,
                site=examples[row].site,
                seed=derive(selection.seed, int(indices[row])),
            )
            for row in sorted(np.flatnonzero(given.answers != labels), key=lambda row: -sureness[row])
        ],
    )
    return result, whole


def _mistakes_table(mistakes: list[Mistake]) -> bytes:
    rows = ([*astuple(each)[:-1], str(each.seed)] for each in mistakes)  # a spreadsheet would round the seed
    return as_csv([[each.name for each in fields(Mistake)], *rows])


def _curves(result: Evaluation, answers: Answers, path: Path) -> bytes:
    """Of two classes the rarer, and of many the weakest."""
    areas = [(each.auc, each.images, at, name) for at, (name, each) in enumerate(result.per_class.items())]
    if not (drawn := sorted(each for each in areas if each[0] is not None)):
        raise UsageError("These images are all of one class, so they have no curves. Leave out --plot.")
    drawn = [min(drawn, key=lambda each: each[1])] if len(areas) == 2 else drawn
    note = f", the {_MOST_CURVES} weakest classes" * (len(drawn) > _MOST_CURVES)
    curves = {
        name: (operating_points(answers.scores[:, index], answers.labels == index), area or 0)
        for area, _, index, name in drawn[:_MOST_CURVES]
    }
    return curves_plot(
        f"{result.images:,} images ({result.split}), after the last glimpse{note}", curves, path.suffix
    )


def _write(path: Path, content: bytes) -> None:
    make_folder(path.parent)
    atomic_write(path, content)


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
