"""Score a model on a data set."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field, fields, replace
from itertools import starmap, zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from nextlook.analysis import doubts, tallies
from nextlook.analysis.cases import Selection, read_for, select
from nextlook.analysis.detection import Detection, detection_of
from nextlook.analysis.estimates import MOST_RANKED, Interval, mean, numbered, share
from nextlook.analysis.fixed_order import best_fixed_policy
from nextlook.analysis.scoring import Scorer
from nextlook.analysis.searches import Search, Searched, findings, worst
from nextlook.analysis.tallies import (
    Answers,
    ClassResult,
    Kind,
    Mistake,
    Stopped,
    Subset,
    has_found,
    reported,
)
from nextlook.core.interfaces import First
from nextlook.core.options import (
    USUAL_OPTIONS,
    Costs,
    EpisodeOptions,
    costs_of,
    has_stop_rule,
    takes_options,
    without_stopping,
)
from nextlook.core.policies import RandomPolicy, chosen_variant
from nextlook.core.seeds import derive
from nextlook.core.trace import Trace
from nextlook.data.dataset import Splits
from nextlook.data.readers import output_path
from nextlook.data.spreadsheets import as_csv
from nextlook.distributed import Ranks, joined
from nextlook.errors import UsageError, warn
from nextlook.files import save
from nextlook.model.classifier import Case, Classifier
from nextlook.model.finder import findable, finder_of
from nextlook.model.forbidding import Forbidding
from nextlook.model.model import Model, classifier_of
from nextlook.plots.curves import Curves, curves_plot, operating_points
from nextlook.progress import Show, progress_bar
from nextlook.scenes.images import name_of

PolicyName = Literal["own", "random", "fixed"]
Regions = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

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

    `held` is the share of the images that got no label. They count as wrong at every step, and are not in
    `confusion`. `auc` ranks them with the rest. `metrics` has any figures of the model's task.

    With several labels a scene, `accuracy` asks for exactly the right labels, and `balanced_accuracy` is its
    mean over the combinations that occur. `auc` leaves out a class that is in every scene or in none.
    `confusion` is `None`, and `metrics` has `hamming`, the share of the yes-or-no answers that are wrong.

    Each class in `per_class` has its `images`, `accuracy` (its recall), `precision`, `auc` and `intervals`.
    Each of `mistakes` has its `image`, `label`, `answer` (`None` if held), `probability`, `group`, `site`,
    and the `seed` that repeats it in `explain`. A read *meets* a box if it is at the finest level used, and
    has its centre in the box or covers half of it.

    For a model of good scenes, `per_kind` has each other label's recall, and `on_defect` is the share of the
    scenes with boxes or masks whose most suspicious place lies in a box.

    If the model can find objects and the scenes have boxes, `detection` says how well, and `ap50` and
    `centre_ap` are its own. Otherwise the three are `None`. Where the labels say nothing, since all training
    scenes had the same, or the scenes are too large to be given one, only finds are measured. `accuracy` is
    then empty, and `pixels_read` has one entry, that of the search.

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
    held: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)
    per_kind: dict[str, Kind] = field(default_factory=dict, repr=False)
    on_defect: float | None = None
    ap50: float | None = None
    centre_ap: float | None = None
    detection: Detection | None = field(default=None, repr=False)


@takes_options
def evaluate(
    model: Model,
    data: Any,
    *,
    split: str | None = None,
    policy: PolicyName = "own",
    first: First | None = None,
    samples: int | None = None,
    interpolate: bool = False,
    pixel_size: float | None = None,
    forbid: Regions = (),
    boxes: str | os.PathLike[str] | None = None,
    scan: bool = False,
    max_reads: int | None = None,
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
        interpolate, pixel_size: As in `EpisodeOptions`.
        forbid: Masks, GeoJSON files or folders of those, which are fitted to each image as `--forbid` is.
        boxes: Where the evidence or the objects are, as for `train`.
        scan, max_reads: As for `Model.find`.
        plot: A `.png`, `.svg` or `.pdf` file for the curves, and for any worst misses and false finds.
        mistakes: A `.csv` file for the mistakes, with a row for each image.
        limit: Score only this many images, evenly spaced through the split.
        batch_size: Changes only speed. It is capped to bound memory.
        seed: Each image's seed derives from this and the image's index.
        progress: Show a progress bar on standard error.
        options: A budget, costs, forbidden regions or a stop rule for every episode.
        distributed: Under `torchrun`, share the images among the processes. Each must make the same call.

    >>> nextlook.evaluate(model, (images, labels)).split
    'test'
    """
    options, classifier = options or USUAL_OPTIONS, classifier_of(model)
    plot, mistakes = _checked_outputs(plot, mistakes, data, len(model.classes))
    search = _search_for(classifier, Search(options, scan, max_reads), boxes, policy, mistakes)
    forbidding = Forbidding([forbid] if isinstance(forbid, str | os.PathLike) else forbid) if forbid else None
    with joined("cpu", distributed) as (ranks, _):
        with ranks.together(patient=True):
            splits = read_for(classifier, data, progress and ranks.leads, boxes)
            selection = select(classifier, splits, split, limit, seed)
            selection = replace(
                selection, options=replace(options, first=None, interpolate=False), forbidding=forbidding
            )
            variant = {"samples": samples, "interpolate": options.interpolate}
            led = led_by_policy(classifier, splits, seed, policy, options.first, **variant)
        with progress_bar(progress and ranks.leads) as show:
            measured = _finds_and_labels(led, selection, search, options, ranks, batch_size, show)
    return _saved(*measured, plot, mistakes) if ranks.leads else measured[0]


def _saved(
    result: Evaluation,
    whole: Answers | None,
    scenes: list[Searched],
    plot: Path | None,
    mistakes: Path | None,
) -> Evaluation:
    if mistakes is not None:
        save(mistakes, _mistakes_table(result.mistakes))
    if plot is not None:
        save(plot, _plot(result, whole, scenes, plot))
    return result


def _checked_outputs(plot: Any, mistakes: Any, data: Any, classes: int) -> tuple[Path | None, Path | None]:
    plot, mistakes = output_path(plot, data, "--plot"), output_path(mistakes, data, "--mistakes", (".csv",))
    if plot is not None and classes > MOST_RANKED:
        raise UsageError(f"Curves are drawn for at most {MOST_RANKED} classes. Leave out --plot.")
    if mistakes and mistakes.exists() and not mistakes.read_bytes().startswith(_mistakes_table([])):
        raise UsageError(f"{mistakes} exists, and is not a table of mistakes. Choose another file.")
    return plot, mistakes


def _search_for(model: Classifier, search: Search, boxes: Any, policy: str, mistakes: Any) -> Search | None:
    """Unless there are no finds to measure."""
    only_finds = model.task.is_trivial and findable(model)
    if only_finds or search.scan or search.max_reads is not None:
        finder_of(model)
        why = "This model's training scenes all had the same labels" if only_finds else "You ask for a search"
        if boxes is None or policy != "own":
            raise UsageError(
                f"{why}, so its finds are measured. That needs --boxes FILE, and its own policy."
            )
        if only_finds and mistakes:
            raise UsageError(
                f"{why}, so no label is a mistake. --plot shows the worst misses and false finds."
            )
    return search if boxes is not None and policy == "own" and findable(model) else None


def _finds_and_labels(
    led: Classifier,
    selection: Selection,
    search: Search | None,
    options: EpisodeOptions,
    ranks: Ranks,
    batch_size: int,
    show: Show,
) -> tuple[Evaluation, Answers | None, list[Searched]]:
    began = time.perf_counter()
    scenes, selection = search.over(led, selection, ranks, show) if search else ([], selection)
    if not scenes:
        return *_measured(led, selection, options, ranks, batch_size, show), scenes
    misses, false_finds = ([slip for _, slip in worst(scenes, kind)] for kind in (True, False))
    found = replace(detection_of([each.matched for each in scenes]), misses=misses, false_finds=false_finds)
    if selection.count and not led.task.is_trivial:
        if large := {each.case.index for each in scenes} - {*selection.indices}:
            warn(f"{len(large):,} scene(s) are too large to be given a label, so only their finds count.")
        result, whole = _measured(led, selection, options, ranks, batch_size, show)
    else:
        whole = None
        result = Evaluation(
            split=selection.split,
            images=len(scenes),
            first=led.agent.policy.first,
            accuracy=[],
            area=[],
            images_per_second=len(scenes) / ranks.largest(time.perf_counter() - began)[0],
            pixels_read=[found.pixels_read],
            held=sum(each.is_held for each in scenes) / len(scenes),
        )
    return replace(result, ap50=found.ap50, centre_ap=found.centre_ap, detection=found), whole, scenes


class _Played(NamedTuple):
    """One image's episodes."""

    whole: Trace  # through the whole budget
    stopped: Trace | None
    unstopped: Trace | None  # under a calibration's floor and costs, if it has any and promises a loss
    at_random: Trace | None
    fetched: tuple[int, int] | None


class _Row(NamedTuple):
    """The few numbers that are kept of one image."""

    place: int  # in its split
    target: Any
    verdict: tuple[Any, bool, float]
    scores: Any
    found: int  # −1 without boxes
    on_defect: int  # the same
    area: float
    pixels_read: float
    fetched: tuple[int, int] | None
    stopped: tuple[Any, bool, float] | None
    ending: dict[str, float]


def _rows(
    led: Classifier, scorer: Scorer, selection: Selection, options: EpisodeOptions, ranks: Ranks, size: int
) -> Iterator[_Row]:
    """Plays the images in batches of that size, and ends by warning of any doubt."""
    race, task = doubts.Race(led, options), led.task
    raced = set(selection.indices[: race.wanted])
    may_stop = led.calibration or has_stop_rule(options) or (led.agent.policy.may_stop and options.stop_early)

    fitted = led.calibration
    replays = fitted and fitted.max_loss and (fitted.recall or fitted.travel_cost)

    def play(batch: list[Case]) -> list[_Played]:
        whole = scorer.play(batch)
        fetched = [case.scene.fetched for case in batch]
        if scorer.plays_as_asked:
            stopped = whole
        else:
            stopped = led.play(batch, options) if may_stop or costs_of(options) != Costs() else []
        unstopped = led.play(batch, without_stopping(options)) if replays else []
        runs = whole, stopped, unstopped, race.play([case for case in batch if case.index in raced])
        if ranks.size > 1 or led.is_slow:  # the maps of a large scene are large
            runs = tuple([replace(each, scores=[]) for each in run] for run in runs)  # type: ignore[assignment]
        return list(starmap(_Played, zip_longest(*runs, fetched)))

    for case, (trace, stopped, unstopped, at_random, fetched) in selection.played(led, play, ranks, size):
        if at_random:
            race.count(case.label, trace, at_random)
        yield _Row(
            case.index,
            case.label,
            tallies.verdict(trace),
            task.scores(trace.probabilities[-1]) if len(task.classes) <= MOST_RANKED else (),
            has_found(trace, case.boxes, led.space) if case.boxes else -1,
            tallies.is_on_defect(trace, case.boxes),
            scorer.count(case.label, trace, not case.forbidden),
            trace.pixels_read[-1],
            fetched,
            tallies.verdict(stopped) if stopped else None,
            tallies.ending(stopped, unstopped or trace, case.label) if stopped else {},
        )
    for doubt in filter(None, [race.doubt, scorer.collapse]):
        warn(doubt)


def _measured(
    led: Classifier, selection: Selection, options: EpisodeOptions, ranks: Ranks, batch_size: int, show: Show
) -> tuple[Evaluation, Answers]:
    options = replace(options, first=None, interpolate=False)  # the leading policy has them
    scorer, rows = Scorer(led, options), []
    for row in _rows(led, scorer, selection, options, ranks, batch_size):
        rows.append(row)
        show("Scoring", scorer.images / selection.count)
    places, targets, verdicts, scores, found, hits, areas, read, fetched, stops, endings = zip(
        *rows, strict=True
    )
    examples, met = [selection.examples[place] for place in places], np.array(found)
    is_on = np.array(hits)
    groups = numbered([example.group for example in examples])

    def answers(some: Any) -> Answers:
        given, is_held, sureness = map(np.array, zip(*some, strict=True))
        return Answers(led.task, np.array(targets), given, is_held, sureness, np.array(scores), groups)

    whole = answers(verdicts)
    given = answers(stops) if stops[0] else whole
    figures = reported(
        **whole.headline(),
        held=share(whole.is_held, groups),
        found=share(met[met >= 0], groups[met >= 0]),
        on_defect=share(is_on[is_on >= 0], groups[is_on >= 0]),
        area=mean(np.array(areas), groups),
        pixels_read=mean(np.array(read), groups),
    )
    if not led.config.good_class:  # whose threshold is not set for accuracy
        _warn_if_at_chance(scorer, figures["intervals"].get("auc"))
    tiled = [each for each in fetched if each]
    tiles, stored = np.mean(tiled, axis=0).tolist() if tiled else (None, None)
    result = Evaluation(
        split=selection.split,
        images=scorer.images,
        first=led.agent.policy.first,
        accuracy=scorer.accuracy,
        area=scorer.area,
        images_per_second=scorer.images / ranks.largest(scorer.seconds)[0],
        balanced_accuracy=scorer.balanced_accuracy,
        per_class=whole.per_class(),
        stopped=tallies.stopped(endings, given, led.calibration) if stops[0] else None,
        pixels_read=scorer.pixels_read,
        tiles_fetched=tiles,
        bytes_fetched=stored,
        **whole.of_the_task(),
        **{name: figures[name] for name in ("held", "found", "on_defect", "auc", "intervals")},
        per_kind=tallies.per_kind(given, [each.label for each in examples], is_on)
        if led.config.good_class
        else {},
        per_group=given.by([example.group for example in examples], np.arange(len(examples))),
        per_site=given.by([example.site for example in examples], groups),
        mistakes=[*_mistakes(given, selection, places)],
    )
    return result, whole


def _warn_if_at_chance(scorer: Scorer, auc: Interval | None) -> None:
    if (doubt := scorer.doubt()) and auc and auc[0] > 0.5:
        warn(
            "The model's probabilities tell the classes apart, as the AUC shows, but the most probable class "
            "does not. `calibrate --recall` can use them."
        )
    elif doubt:
        warn(doubt)


def _mistakes(given: Answers, selection: Selection, places: Sequence[int]) -> Iterator[Mistake]:
    for row in sorted(np.flatnonzero(~given.is_right).tolist(), key=lambda row: -given.sureness[row]):
        example = selection.examples[place := places[row]]
        yield Mistake(
            image=name_of(example.source, place),
            label=given.task.label(given.targets[row]),
            answer=None if given.is_held[row] else given.task.label(given.answers[row]),
            probability=float(given.sureness[row]),
            group=example.group,
            site=example.site,
            seed=derive(selection.seed, place),
        )


def _mistakes_table(mistakes: list[Mistake]) -> bytes:
    rows = ([*astuple(each)[:-1], str(each.seed)] for each in mistakes)  # a spreadsheet would round the seed
    return as_csv([[each.name for each in fields(Mistake)], *rows])


def _plot(result: Evaluation, answers: Answers | None, scenes: list[Searched], path: Path) -> bytes:
    curves, shown = _curves(result, answers) if answers else {}, None
    if found := result.detection:
        areas = sorted((each.ap50, name) for name, each in found.per_class.items() if each.ap50 is not None)
        shown = findings(scenes, {name: area for area, name in areas[:_MOST_CURVES]}, found.recall_by_pixels)
    elif not curves:
        raise UsageError("These images all have the same labels, so they have no curves. Leave out --plot.")
    note = f", the {_MOST_CURVES} weakest classes" * (
        len(found.per_class if found else result.per_class) > _MOST_CURVES
    )
    title = f"{result.images:,} images ({result.split}){', after the last glimpse' * (not found)}{note}"
    return curves_plot(title, curves, path.suffix, shown)


def _curves(result: Evaluation, answers: Answers) -> Curves:
    """Of two classes that exclude each other the rarer, and of many the weakest."""
    areas = [(each.auc, each.images, at, name) for at, (name, each) in enumerate(result.per_class.items())]
    drawn = sorted(each for each in areas if each[0] is not None)
    if len(drawn) == len(areas) == 2 and answers.task.is_exclusive:
        drawn = [min(drawn, key=lambda each: each[1])]
    return {
        name: (
            operating_points(answers.scores[:, index], answers.task.holds(answers.targets, index)),
            area or 0,
        )
        for area, _, index, name in drawn[:_MOST_CURVES]
    }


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
