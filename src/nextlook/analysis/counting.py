"""Calibrate a model's counts: measure its reader's misses and false finds in scans of boxed scenes."""

from dataclasses import replace

import numpy as np

from nextlook.analysis.calibration_data import Pool, find_pool, with_images
from nextlook.analysis.cases import Selection, labelling_of
from nextlook.analysis.estimates import numbered
from nextlook.analysis.searches import Search, Searched
from nextlook.core.calibration import Miscounts
from nextlook.core.options import EpisodeOptions
from nextlook.data.areas import in_areas
from nextlook.data.dataset import UNSPLIT, Splits
from nextlook.data.splitting import GROUPS
from nextlook.distributed import Ranks
from nextlook.errors import UsageError, listed, warn
from nextlook.model.classifier import Classifier
from nextlook.model.finder import finder_of
from nextlook.portable.true_counts import fit_miscounts
from nextlook.progress import Show
from nextlook.scenes.areas import Area

_FEWEST_SCENES, _MOST_SCENES = 8, 300  # a scan is slow
_FEWEST_HITS = 5  # of a class


def fit_counts(
    model: Classifier,
    splits: Splits,
    split: str | None,
    options: EpisodeOptions,
    seed: int,
    show: Show,
    ranks: Ranks,
) -> Classifier:
    """A scan leaves nothing unread, so these errors are the reader's alone, and hold for any search."""
    classes, splits = finder_of(model).classes, in_areas(splits, labelling_of(model))
    pool = find_pool(model, splits, split, seed, whole_groups=True)
    image_at = {pool.index_of[image]: image for image in _unlearned(model, pool)[:_MOST_SCENES]}
    _check_amount(len(image_at))
    selection = Selection(UNSPLIT, pool.examples, [*image_at], seed)
    scenes = [
        each
        for each in Search(options, scan=True).over(model, selection, ranks, show, expects_overlap=True)[0]
        if each.case.part != "train" and not (each.is_held or each.is_partial)
    ]
    fitted = _by_class(scenes, classes)
    fitted_on = np.setdiff1d([image_at[each.case.index] for each in scenes], pool.validation)
    calibrated = replace(model, config=model.config.model_copy(update={"miscounts": fitted}))
    return with_images(calibrated, fitted_on, adds=model.calibration is not None)


def _unlearned(model: Classifier, pool: Pool) -> list[int]:
    """Of a scene whose areas it learned from, only those that were held out count, and only if fully boxed.

    Other boxes would cut that scene in other places, so an area may be new although its pixels are not.
    """
    record, is_partial = model.splits, model.config.settings.get("partial")
    learned = set(record[GROUPS].tolist()) if GROUPS in record else set()
    held_out = {image for name in ("validation", "calibration", "test") for image in record[name].tolist()}

    def counts(image: int) -> bool:
        source = pool.examples[pool.index_of[image]].source
        is_own = isinstance(source, Area) and source.scene_key in learned
        return not is_own or (image in held_out and not is_partial)

    return list(filter(counts, [*pool.fresh.tolist(), *pool.validation.tolist()]))


def _by_class(scenes: list[Searched], classes: list[str]) -> dict[str, Miscounts]:
    """The scenes of a group err alike, so they count as one."""
    groups = numbered([each.example.group for each in scenes])
    _check_amount(len(megapixels := np.bincount(groups, [each.megapixels for each in scenes])))
    fitted = {}
    for name in classes:
        tallies = np.zeros((len(megapixels), 3), np.int64)
        np.add.at(tallies, groups, [each.matched.tally(name) for each in scenes])
        if tallies[:, 0].sum() >= _FEWEST_HITS:
            fitted[name] = Miscounts(**fit_miscounts(tallies, megapixels))
    if rare := listed(name for name in classes if name not in fitted):
        fault = f"The model finds fewer than {_FEWEST_HITS} of the boxed objects of: {rare}."
        if not fitted:
            raise UsageError(f"{fault} Check that the boxes belong to these scenes, or add more.")
        warn(f"{fault} Those get no interval for the true count. Add scenes that hold them.")
    return fitted


def _check_amount(scenes: int) -> None:
    if scenes < _FEWEST_SCENES:
        raise UsageError(
            f"Calibrating counts needs at least {_FEWEST_SCENES} boxed scenes, or groups, that the model was "
            f"not trained or tested on, and there are {scenes}. Box more scenes, or use --split test, after "
            "which `eval` needs new ones."
        )
