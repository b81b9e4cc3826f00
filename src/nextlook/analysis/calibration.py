"""`nextlook.calibrate`: fit a model's temperatures, stop rule and label sets."""

import os
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from nextlook.analysis import guarantees
from nextlook.analysis.calibration_data import Images, Pool, find_pool, share_out
from nextlook.analysis.cases import Selection
from nextlook.analysis.guarantees import Labels, Probabilities
from nextlook.core.calibration import Calibration, tempered
from nextlook.core.files import atomic_write, make_folder
from nextlook.core.options import Costs, EpisodeOptions, costs_of, options_among
from nextlook.core.progress import Show, progress_bar
from nextlook.core.seeds import given_or_drawn
from nextlook.data.dataset import UNSPLIT, Splits
from nextlook.data.readers import plot_path, read_data
from nextlook.data.splitting import CALIBRATED
from nextlook.errors import UsageError, listed, warn
from nextlook.model.classifier import Classifier
from nextlook.model.model import Model, classifier_of, model_of
from nextlook.plots.reliability import reliability_plot


@dataclass(frozen=True)
class Promises:
    max_loss: float | None = None
    confidence: float = 0.95
    coverage: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_fraction = isinstance(value, Real) and 0 < float(value) < 1
            if not is_fraction and (value is not None or name == "confidence"):
                raise UsageError(
                    f"--{name.replace('_', '-')} is a fraction between 0 and 1, not {value!r}. "
                    "Write 1% as 0.01, and 95% as 0.95."
                )


@dataclass(frozen=True)
class Beliefs:
    """Episodes that took every glimpse."""

    probabilities: Probabilities  # (images, steps, classes), uncalibrated
    labels: Labels  # (images,)

    def __getitem__(self, rows: Any) -> "Beliefs":
        return Beliefs(self.probabilities[rows], self.labels[rows])


@dataclass(frozen=True)
class Fit:
    model: Classifier
    calibration: Calibration
    held_out: Beliefs  # from the temperatures; or their own images, if there were no others


def fit_model(
    model: Classifier,
    splits: Splits,
    split: str | None,
    promises: Promises,
    costs: Costs,
    seed: int,
    show: Show,
) -> Fit:
    if promises.max_loss is not None and model.steps == 1:
        raise UsageError("This model reads just once, so it cannot stop earlier. Leave out --max-loss.")
    pool = find_pool(model, splits, split, given_or_drawn(seed))
    share_out(pool.validation, pool.fresh, **vars(promises))  # too few are refused before any is played
    played, row_of, sizes = _play(model.with_calibration(None), pool, costs, seed, show)
    # The model may have refused some images, so only now is it known how many there are.
    validation, fresh = (images[np.isin(images, list(row_of))] for images in (pool.validation, pool.fresh))
    shares = share_out(validation, fresh, **vars(promises))
    rows = [[row_of[image] for image in images.tolist()] for images in shares]
    calibration = Calibration(
        **fit_values(played[rows[0]], played[rows[1]], played[rows[2]], promises),
        **vars(promises),
        images=(len(rows[0]), 0 if promises.max_loss is None else len(rows[1]), len(rows[2])),
        policy=model.identity.text if model.identity else None,
        read_cost=costs.read,
        travel_cost=costs.travel,
        smallest=sizes.min(axis=0).tolist(),
        largest=sizes.max(axis=0).tolist(),
    )
    if promises.max_loss is not None and calibration.thresholds is None:
        warn("No early stop could be vouched for, so the model takes every glimpse. More images would help.")
    if calibration.has_promises and model.identity and not model.identity.is_sure:
        warn(
            f"{type(model.leader).__name__} holds something, such as a lambda, that cannot be told from "
            "another of its kind, so no episode is guaranteed. Keep its data in numbers, arrays or tensors."
        )
    fitted_on = np.concatenate(
        [images[:count] for images, count in zip(shares, calibration.images, strict=True)]
    )
    used = {CALIBRATED: np.setdiff1d(fitted_on, pool.validation)}
    calibrated = replace(model.with_calibration(calibration), splits=model.splits | used)
    return Fit(calibrated, calibration, played[rows[1] + rows[2] or rows[0]])


def fit_values(
    validation: Beliefs, for_rule: Beliefs, for_sets: Beliefs, promises: Promises
) -> dict[str, Any]:
    """The rule comes first, and the sets are fitted where it stops. Fitted by step, they would cover less."""
    temperatures = guarantees.fit_temperatures(validation.probabilities, validation.labels)
    thresholds, floor = None, None
    if promises.max_loss is not None:
        beliefs = tempered(for_rule.probabilities, temperatures)
        thresholds = guarantees.fit_thresholds(
            beliefs, for_rule.labels, promises.max_loss, promises.confidence
        )
    if promises.coverage is not None:
        beliefs = tempered(for_sets.probabilities, temperatures)
        stops = guarantees.stopping_steps(beliefs.max(axis=-1), thresholds)
        at_stop = beliefs[np.arange(len(stops)), stops]
        floor = guarantees.fit_set_floor(at_stop, for_sets.labels, promises.coverage)
    return {
        "temperatures": temperatures.tolist(),
        "thresholds": None if thresholds is None else thresholds.tolist(),
        "set_floor": floor,
    }


def _play(
    model: Classifier, pool: Pool, costs: Costs, seed: int, show: Show
) -> tuple[Beliefs, dict[int, int], Images]:
    """The episodes, each image's row among them, and the scenes' sizes (images, 2)."""
    image_at = {pool.index_of[image]: image for image in [*pool.validation.tolist(), *pool.fresh.tolist()]}
    selection = Selection(UNSPLIT, pool.examples, sorted(image_at), seed)
    cases = selection.cases(model, expects_overlap=True)
    probabilities, labels, sizes, row_of = [], [], [], dict[int, int]()
    for case, trace in model.episodes(
        cases, EpisodeOptions(read_cost=costs.read, travel_cost=costs.travel, stop_early=False)
    ):
        row_of[image_at[case.index]] = len(row_of)
        probabilities.append(trace.probabilities)
        labels.append(case.label)
        sizes.append(trace.size)
        show("Calibrating", len(labels) / selection.count)
    return Beliefs(np.array(probabilities), np.array(labels)), row_of, np.array(sizes)


def calibrate(
    model: Model,
    data: Any,
    *,
    max_loss: float | None = None,
    confidence: float = 0.95,
    coverage: float | None = None,
    split: str | None = None,
    read_cost: float = 1.0,
    travel_cost: float = 0.0,
    plot: str | os.PathLike[str] | None = None,
    seed: int = 0,
    progress: bool = False,
    options: EpisodeOptions | None = None,
) -> Model:
    """A copy of a model, with calibrated probabilities and any promises asked for. `save` keeps it.

    Args:
        model: A trained model. An earlier calibration is replaced.
        data: The data that it was trained on, for the part that was set aside, or new labelled images.
        max_loss: Stop as early as possible, but lose at most this much accuracy against the full budget.
        confidence: How surely the loss is that small, over the draw of the calibration images.
        coverage: Give each episode a set of labels that holds the true one at least this often.
        split: Use this split. By default, all images that were not for training, validation or test.
        read_cost, travel_cost: As in `EpisodeOptions`. They become the model's own.
        plot: A `.png` file for the reliability plot.
        seed: Shares out the images, and gives each its seed.
        progress: Show a progress bar on standard error.
        options: Its costs stand in for those. Anything else would void the promises, and is refused.

    >>> careful = nextlook.calibrate(model, (new_images, new_labels), coverage=0.9)
    >>> careful.look(images[0]).guaranteed
    True
    """
    promises = Promises(max_loss, confidence, coverage)
    given = {"read_cost": None if read_cost == 1 else read_cost, "travel_cost": travel_cost or None}
    options, usual = options_among({**given, "options": options}), vars(EpisodeOptions())
    if others := [
        name for name, value in vars(options).items() if value != usual[name] and name not in given
    ]:
        raise UsageError(
            f"A calibration holds for the model's own episodes, at any costs. Leave out {listed(others)}."
        )
    plot = plot_path(plot, data)
    with progress_bar(progress) as show:
        fit = fit_model(classifier_of(model), read_data(data), split, promises, costs_of(options), seed, show)
    if plot is not None:
        make_folder(plot.parent)
        atomic_write(
            plot,
            reliability_plot(fit.held_out.probabilities, fit.held_out.labels, fit.calibration.temperatures),
        )
    return model_of(fit.model)
