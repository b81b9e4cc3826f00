"""`nextlook.calibrate`: fit a model's temperatures, its promises, and what it finds familiar."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextlook.analysis import doubts, guarantees
from nextlook.analysis.calibration_data import Images, Pool, find_pool, with_images
from nextlook.analysis.cases import Selection, read_for
from nextlook.analysis.counting import fit_counts
from nextlook.analysis.estimates import numbered
from nextlook.analysis.guarantees import Played, Probabilities
from nextlook.analysis.promises import Promises
from nextlook.core.calibration import Calibration, Recall
from nextlook.core.options import USUAL_OPTIONS, EpisodeOptions, costs_of, takes_options
from nextlook.core.seeds import COMMAND_SEED, given_or_drawn
from nextlook.core.trace import as_read
from nextlook.data.dataset import UNSPLIT, Splits, class_name
from nextlook.data.readers import output_path
from nextlook.data.splitting import CALIBRATED
from nextlook.distributed import ALONE, Ranks, joined
from nextlook.errors import UsageError, listed, warn
from nextlook.files import save
from nextlook.model.classifier import Case, Classifier
from nextlook.model.finder import findable, finder_of
from nextlook.model.model import Model, classifier_of, model_of
from nextlook.plots.reliability import reliability_plot
from nextlook.portable.promises import has_promises
from nextlook.progress import Show, progress_bar

_MOST_FOR_FAMILIARITY = 10_000
_CHUNK = 256


class Episodes(NamedTuple):
    """One image's, through the whole budget, under each run's seed."""

    image: int
    label: Any  # its target
    size: tuple[int, int]
    probabilities: Probabilities  # (runs, steps, classes), uncalibrated
    appearance: NDArray[np.float32]  # (runs, steps, counts)
    is_held: NDArray[np.bool_]  # (runs, steps)


@dataclass(frozen=True)
class Record:
    """What is kept of all the episodes. Of one label a scene, it does not grow with the classes."""

    temperatures: list[float]
    for_temperatures: int  # the first so many images
    images: Images
    played: Played
    targets: NDArray[Any]  # (images, ...)
    answers: NDArray[Any]  # like those, after the whole budget
    raw_sureness: Probabilities  # (images, steps), before the temperatures
    sizes: NDArray[np.int64]  # (images, 2)
    appearance: NDArray[np.float32]  # (images, runs, steps, counts), of the first few thousand


class Rules(NamedTuple):
    thresholds: Probabilities | None
    recall: Recall | None
    set_floor: float | None


def fit_rules(for_rule: Played, of_class: Played, for_sets: Played, promises: Promises) -> Rules:
    """The sets come last, and are fitted where episodes stop. Fitted by step, they would cover less."""
    thresholds, recall, floor, confidence = None, None, None, promises.confidence
    if promises.max_loss is not None:
        watched = None if promises.recall is None else int(of_class.labels[0])
        thresholds = guarantees.fit_thresholds(for_rule, promises.max_loss, confidence, watched)
    if promises.recall is not None:
        recall = guarantees.fit_recall(of_class, promises.recall, confidence, promises.max_loss is not None)
        if len(others := for_rule[for_rule.labels != recall.label]):
            alarms = others.named(others.stops(thresholds, recall), recall) == recall.label
            recall = recall.model_copy(update={"false_alarms": float(alarms.mean(axis=0).max())})
    if promises.coverage is not None:
        floor = guarantees.fit_set_floor(for_sets, for_sets.stops(thresholds, recall), promises.coverage)
    return Rules(thresholds, recall, floor)


def fit_model(
    model: Classifier,
    splits: Splits,
    split: str | None,
    promises: Promises,
    options: EpisodeOptions,
    seed: int,
    show: Show,
    ranks: Ranks = ALONE,
) -> tuple[Classifier, Record, list[int]]:
    """With the rows of the record that the temperatures did not see, or else those that they did."""
    _check_promises(model, promises)
    pool = find_pool(
        model, splits, split, given_or_drawn(seed), promises.watched, per_group=promises.per_group
    )
    record = play(model, pool, promises, options, seed, show, ranks)
    # The model may have refused some images, so only now is it known how many there are.
    pool = pool.among(record.images)
    first, for_rule, of_class, for_sets = pool.shared_out(promises)
    if len(first) != record.for_temperatures:
        record = play(model, pool, promises, options, seed, show, ranks)
    row_of, played = {image: row for row, image in enumerate(record.images.tolist())}, record.played
    rows = [[row_of[image] for image in images.tolist()] for images in (for_rule, of_class, for_sets)]
    _check_labels(model, record, promises)
    thresholds, recall, floor = fit_rules(played[rows[0]], played[rows[1]], played[rows[2]], promises)
    stops = played.stops(thresholds, recall)
    judged = np.flatnonzero(~guarantees.at(played.is_held, stops).any(axis=1))
    some = judged[judged < len(record.appearance)]
    groups = numbered([pool.examples[pool.index_of[image]].group for image in record.images[some].tolist()])
    calibration = Calibration(
        temperatures=tuple(record.temperatures),
        thresholds=None if thresholds is None else thresholds.tolist(),
        sure_by="lead",
        max_loss=promises.max_loss,
        confidence=promises.confidence,
        coverage=promises.coverage,
        set_floor=floor,
        recall=recall,
        familiarity=guarantees.fit_familiarity(guarantees.at(record.appearance[some], stops[some]), groups),
        images=(len(first), 0 if promises.max_loss is None else len(for_rule), len(for_sets)),
        per="group" if promises.per_group else "scene",
        largest_group=pool.largest_group,
        policy=model.identity.text if model.identity else None,
        precision=model.precision or "float32",
        read_cost=costs_of(options).read,
        travel_cost=costs_of(options).travel,
        smallest=record.sizes[judged].min(axis=0).tolist(),
        largest=record.sizes[judged].max(axis=0).tolist(),
    )
    _warn_of_weak_promises(model, calibration)
    fitted_on = np.concatenate([first, for_rule[: calibration.images[1]], of_class, for_sets])
    used = np.setdiff1d(fitted_on, pool.validation)
    calibrated = with_images(model.with_calibration(calibration), used, adds=bool(model.config.miscounts))
    return calibrated, record, rows[0] + rows[2] or list(range(len(first)))


def play(
    model: Classifier,
    pool: Pool,
    promises: Promises,
    options: EpisodeOptions,
    seed: int,
    show: Show,
    ranks: Ranks = ALONE,
) -> Record:
    """The temperatures' images go first, so that the others' beliefs need not be kept."""
    for_temperatures = pool.shared_out(promises).temperatures  # too few are refused before any is played
    is_validated = len(np.intersect1d(for_temperatures, pool.validation)) > 0
    order = [*pool.validation.tolist() * is_validated, *pool.fresh.tolist(), *pool.watched.values()]
    episodes = _episodes(model, pool, [*dict.fromkeys(order)], options, seed, show, ranks)
    first, task = list(islice(episodes, len(for_temperatures))), model.task
    if len(judged := [each for each in first if not each.is_held.any()]) < len(first) / 2:
        raise UsageError(
            f"The model holds {len(first) - len(judged):,} of the first {len(first):,} images, since they "
            "are unlike those that it learned from. `predict` says why."
        )
    if not first:
        pool.among(pool.fresh[:0]).shared_out(promises)  # which says how many it needs
    choices = np.concatenate([task.choices(each.probabilities[0]).swapaxes(0, 1) for each in judged])
    truths = np.array([each.label for each in judged], np.int64).ravel()
    temperatures = guarantees.fit_temperatures(choices, truths).tolist()
    watched = 0 if promises.watched is None else model.classes.index(promises.watched)
    rest, parts, facts, appearances = chain(first, episodes), [], [], list[NDArray[np.float32]]()
    while chunk := list(islice(rest, _CHUNK)):
        images, labels, sizes, beliefs, appearance, is_held = map(np.array, zip(*chunk, strict=True))
        raw, beliefs = task.choices(beliefs[:, 0]), task.tempered(beliefs, temperatures)
        part = (
            Played.of(beliefs, labels, watched)
            if task.is_exclusive
            else Played.of_flags(task.choices(beliefs), labels)
        )
        parts.append(replace(part, is_held=is_held))
        facts.append((images, labels, task.decide(beliefs[:, 0, -1]), raw.max(axis=-1).prod(axis=-1), sizes))
        appearances += [appearance] * (len(appearances) * _CHUNK < _MOST_FOR_FAMILIARITY)
    images, targets, answers, raw, sizes = map(np.concatenate, zip(*facts, strict=True))
    played, appearance = Played.joined(parts), np.concatenate(appearances)
    return Record(temperatures, len(first), images, played, targets, answers, raw, sizes, appearance)


def _episodes(
    model: Classifier,
    pool: Pool,
    images: list[int],
    options: EpisodeOptions,
    seed: int,
    show: Show,
    ranks: Ranks = ALONE,
) -> Iterator[Episodes]:
    """A promise that holds on average over first glimpses may fail for the one that the commands always take.

    So each image is played from a seed of its own, and from theirs.
    """
    image_at, validation = {pool.index_of[image]: image for image in images}, set(pool.validation.tolist())
    model, options = (
        replace(model.with_calibration(None), describes=True),
        replace(options, stop_early=False),
    )

    def runs(batch: list[Case]) -> list[Episodes]:
        played = [model.play(batch, options)]
        if model.agent.policy.first == "random" and not model.reads_whole:
            played.append(model.play([replace(case, seed=COMMAND_SEED) for case in batch], options))
        return [
            Episodes(
                image_at[case.index],
                case.label,
                as_read(traces[0]).size,
                *(
                    np.array([getattr(each, name) for each in traces])
                    for name in ("probabilities", "appearance", "_held_by_step")
                ),
            )
            for case, *traces in zip(batch, *played, strict=True)
        ]

    copies, selection = 0, Selection(UNSPLIT, pool.examples, [*image_at], seed, options=options)
    for done, (case, episodes) in enumerate(selection.played(model, runs, ranks, expects_overlap=True)):
        if case.part not in (None, CALIBRATED) and episodes.image not in validation:
            copies += 1
        else:
            yield episodes
        show("Calibrating", done / len(images))
    if copies:
        warn(f"{copies:,} image(s) are left out: they are the model's own, saved again in another type.")


def _check_options(options: EpisodeOptions) -> None:
    fixed = vars(replace(options, read_cost=None, travel_cost=None, pixel_size=None))
    if others := [name for name, value in fixed.items() if value != getattr(USUAL_OPTIONS, name)]:
        raise UsageError(
            f"A calibration holds for the model's own episodes, at any costs. Leave out {listed(others)}."
        )


def _check_aims(model: Classifier, fits_labels: bool, has_boxes: bool, plots: bool) -> None:
    if fits_labels and model.task.is_trivial and findable(model):
        raise UsageError(
            "This model's training scenes all had the same labels, so only its counts can be calibrated. "
            + ("Leave out the promises." if has_boxes else "Add --boxes FILE.")
        )
    if not fits_labels:
        finder_of(model)
        if plots:
            raise UsageError(
                "The plot is of the labels, and boxes alone calibrate the counts. Leave out `plot`."
            )


def _check_promises(model: Classifier, promises: Promises) -> None:
    if promises.recall is not None:
        model.task.check_one_label("--recall, unlike --coverage,")
    if promises.max_loss is not None and model.steps == 1:
        raise UsageError("This model reads just once, so it cannot stop earlier. Leave out --max-loss.")
    if promises.watched is not None and promises.watched not in model.classes:
        raise UsageError(
            f"--recall names '{promises.watched}', and the classes are: {listed(model.classes, 12)}."
        )


def _check_labels(model: Classifier, record: Record, promises: Promises) -> None:
    task, is_held = model.task, record.played.is_held[:, 0, -1]
    targets = record.targets[record.for_temperatures * has_promises(promises) :]
    present = {name for target in np.unique(targets, axis=0) for name in task.names(target)}
    if len(present) == 1 and has_promises(promises) and task.is_exclusive:
        raise UsageError(
            f"All these images are of one class, '{present.pop()}', so no promise would hold for "
            "the others. Give a fair sample of the scenes that the model will meet."
        )
    if absent := [name for name in model.classes if name not in present]:
        warn(
            f"These classes have no calibration image, so it says nothing of their scenes: {listed(absent)}."
        )
    if is_held.any():
        warn(f"The model holds {is_held.sum():,} of these images. The promises count those as wrong.")
    doubts.check_labels(record.targets[~is_held], record.answers[~is_held], task)


def _warn_of_weak_promises(model: Classifier, calibration: Calibration) -> None:
    if calibration.max_loss is not None and calibration.thresholds is None:
        warn("No early stop could be vouched for, so the model takes every glimpse. More images would help.")
    if (recall := calibration.recall) and (recall.false_alarms or 0) > 0.5:
        warn(
            f"That recall makes the label '{model.classes[recall.label]}' for {recall.false_alarms:.0%} of "
            "the other scenes too. Train a better model, add images of that class, or promise less."
        )
    if has_promises(calibration) and model.identity and not model.identity.is_sure:
        warn(
            f"{type(model.leader).__name__} holds something, such as a lambda, that cannot be told from "
            "another of its kind, so no episode is guaranteed. Keep its data in numbers, arrays or tensors."
        )


@takes_options
def calibrate(
    model: Model,
    data: Any,
    *,
    max_loss: float | None = None,
    confidence: float = 0.95,
    coverage: float | None = None,
    recall: Mapping[str, float] | None = None,
    per_group: bool = False,
    boxes: str | os.PathLike[str] | None = None,
    split: str | None = None,
    read_cost: float = 1.0,
    travel_cost: float = 0.0,
    plot: str | os.PathLike[str] | None = None,
    seed: int = 0,
    progress: bool = False,
    options: EpisodeOptions | None = None,
    distributed: bool = False,
) -> Model:
    """A copy of a model, with calibrated probabilities and any promises asked for. `save` keeps it.

    The temperatures come from the model's validation images, and from at most 5,000. If `data` has fewer than
    30 of those, they take a fifth of the others, or a twentieth beside a recall. Of what is left, the label
    sets get a quarter beside `max_loss`, and a tenth, up to 1,000, beside a recall. The stop rule and the
    recall share the rest. Copies of an image count once.

    A group's images are alike, so at most one of each is used and, for a recall, one of its class. To count
    scenes, a group is kept with a chance of its size over the largest. What is kept is then a fair sample of
    scenes, however alike a group's are.

    With `boxes`, it scans up to 300 of the model's validation scenes and new scenes. It never takes a
    training scene, and takes test scenes only with `split="test"`. A mosaic is cut into areas. The errors of
    a group's scenes count as one cluster, and the rates are of objects, not of groups. Each kind of error has
    a rate, with a gamma distribution for its uncertainty that the spread between the scenes widens. Each end
    of the interval also allows for one more bad scene than the sample showed, and is read from 2,000 draws.

    Args:
        model: A trained model. An earlier calibration of its labels, or of its counts, is replaced.
        data: The data that it was trained on, for the part that was set aside, or new labelled images.
        max_loss: Stop as early as possible, but lose at most this much accuracy against the full budget.
        confidence: How surely the loss and the recall hold, over the draw of the calibration images.
        coverage: Give each episode a set of labels that holds the true one at least this often.
        recall: One class and a share, such as {"defect": 0.99}. The label is then that class for at least
            this share of its scenes.
        per_group: Where the data names groups, let each count once in the promises, whatever its size.
            By default each scene does, which takes more images if the groups differ in size.
        boxes: Every object in the scenes, as for `train`. They give `Model.find` an interval for the true
            count. The labels' calibration then stays as it is, unless a promise is asked for too.
        split: Use this split. By default, all images that were not for training, validation or test.
        read_cost, travel_cost: As in `EpisodeOptions`. They become the model's own.
        plot: A `.png`, `.svg` or `.pdf` file for the reliability plot of the labels.
        seed: Shares out the images, and gives each its seed.
        progress: Show a progress bar on standard error.
        options: Its costs stand in for those, and it may have a `pixel_size`. Anything else would void the
            promises, and is refused.
        distributed: As for `evaluate`.

    >>> careful = nextlook.calibrate(model, (new_images, new_labels), coverage=0.9)
    >>> careful.look(images[0], seed=0).guaranteed
    True
    """
    promises = Promises.of(max_loss, confidence, coverage, recall, per_group)
    promises = replace(promises, watched=class_name(promises.watched)) if recall else promises
    _check_options(options := options or USUAL_OPTIONS)
    plot, fitted, record = output_path(plot, data, "`plot`"), classifier_of(model), None
    fits_labels = boxes is None or has_promises(promises)
    _check_aims(fitted, fits_labels, boxes is not None, plot is not None)
    with joined("cpu", distributed) as (ranks, _), progress_bar(progress and ranks.leads) as show:
        with ranks.together(patient=True):
            splits = read_for(fitted, data, progress and ranks.leads, boxes)
        if fits_labels:
            fitted, record, rows = fit_model(fitted, splits, split, promises, options, seed, show, ranks)
        if boxes is not None and (findable(fitted) or not fits_labels):
            fitted = fit_counts(fitted, splits, split, options, given_or_drawn(seed), show, ranks)
    if plot is not None and record and ranks.leads:
        shown = record.played[rows]
        before, after = record.raw_sureness[rows], shown.sureness[:, 0]
        save(plot, reliability_plot(before, after, shown.is_right[:, 0], record.temperatures, plot.suffix))
    return model_of(fitted)
