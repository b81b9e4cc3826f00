"""From a user's data to the scenes that a model is measured on."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from nextlook.core import seeds
from nextlook.core.boxes import Box
from nextlook.core.options import USUAL_OPTIONS, EpisodeOptions
from nextlook.core.scene import Scene
from nextlook.data.areas import as_trained
from nextlook.data.catalog import UNKNOWN, Catalog
from nextlook.data.columns import Labelling
from nextlook.data.dataset import (
    UNSPLIT,
    Example,
    Splits,
    evenly_spaced,
    known_by_index,
    other_fingerprints,
    split_name,
)
from nextlook.data.formats.tables import origin_of
from nextlook.data.problems import UNREADABLE, Problem, warn_of
from nextlook.data.readers import read_data
from nextlook.data.splitting import CALIBRATED, INHERITED, SPLITS, SplitRecord, known_groups
from nextlook.distributed import ALONE, Ranks
from nextlook.errors import UnreadableImageError, UsageError, listed, warn
from nextlook.model.classifier import Case, Classifier
from nextlook.model.forbidding import Forbidding
from nextlook.portable.scales import scaled_size
from nextlook.progress import tell
from nextlook.scenes.areas import Area
from nextlook.scenes.arrays import ArrayScene
from nextlook.scenes.conversions import Tally
from nextlook.scenes.images import name_of
from nextlook.scenes.resample import resize

_NO_SCENE = ArrayScene(np.zeros((0, 0, 0), np.uint8))

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Selection:
    """Some images of a split. An image's index in the split gives its seed."""

    split: str
    examples: list[Example]
    indices: list[int]
    seed: int
    is_repeat: bool = False  # the user has already heard of its unreadable and familiar images
    options: EpisodeOptions = USUAL_OPTIONS  # that its images must be playable under
    forbidding: Forbidding | None = None

    @property
    def count(self) -> int:
        """Of images, readable or not."""
        return len(self.indices)

    def thinned(self, most: int | None) -> "Selection":
        return replace(self, indices=[self.indices[place] for place in evenly_spaced(self.count, most)])

    def cases(self, model: Classifier, expects_overlap: bool = False) -> Iterator[Case]:
        """Decodes the images one by one, and ends by warning of those skipped or known to the model."""
        opener = _Opener(model, self)

        def opened() -> Iterator[Case]:
            yield from opener.cases(self.indices)
            opener.conclude(ALONE, expects_overlap)

        return opened()

    def played(
        self,
        model: Classifier,
        work: Callable[[list[Case]], Sequence[Outcome]],
        ranks: Ranks = ALONE,
        batch_size: int = 256,
        expects_overlap: bool = False,
    ) -> Iterator[tuple[Case, Outcome]]:
        """What `work` makes of each case, which comes without its scene.

        The ranks take turns at the very batches that one process would have, and all get every outcome.
        """
        check_limit(batch_size, "batch_size")
        opener, size = (
            _Opener(model, self),
            min(batch_size, model.batch_size) if model.is_slow else batch_size,
        )

        def outcomes(indices: list[int]) -> list[tuple[Case, Outcome]]:
            return [
                (replace(case, scene=_NO_SCENE), outcome)
                for batch in model.batches(opener.cases(indices), size)
                for case, outcome in zip(batch, work(batch), strict=True)
            ]

        for some in ranks.mapped(
            outcomes, (self.indices[at : at + size] for at in range(0, self.count, size))
        ):
            yield from some
        opener.conclude(ranks, expects_overlap)

    def searched(
        self, model: Classifier, work: Callable[[Case], Outcome], ranks: Ranks, expects_overlap: bool
    ) -> Iterator[tuple[Case, Outcome]]:
        """As `played`, one scene at a time, and even if it is too large to be given a label."""
        opener = _Opener(model, self, checks_size=False)

        def outcomes(index: int) -> list[tuple[Case, Outcome]]:
            return [(replace(case, scene=_NO_SCENE), work(case)) for case in opener.cases([index])]

        yield from chain.from_iterable(ranks.mapped(outcomes, self.indices))
        opener.conclude(ranks, expects_overlap)


def check_size(model: Classifier, scene: Scene, options: EpisodeOptions = USUAL_OPTIONS) -> None:
    scale = model.magnified(scene.size, scene.pixel_size or options.pixel_size)
    model.space.check_size(scaled_size(scene.size, scale.factor))


def read_for(model: Classifier, data: Any, progress: bool = False, boxes: Any = None) -> Splits:
    """As the model's own data was read."""
    config, labelling = model.config, labelling_of(model, boxes)
    splits = read_data(data, decoding=config.decoding, usual_columns=config.columns, labelling=labelling)
    if progress and (tables := origin_of(splits)):
        tell(f"Labels: {tables}.")
    return as_trained(splits, labelling, model.splits, bool(config.settings.get("partial")))


def labelling_of(model: Classifier, boxes: Any = None) -> Labelling:
    return Labelling.of(model.task.name, model.classes, model.config.settings, boxes)


def select(model: Classifier, splits: Splits, split: str | None, limit: int | None, seed: int) -> Selection:
    """At most `limit` images of a split, which by default is the test images."""
    check_limit(limit)
    split, examples = _chosen_split(splits, split, model.splits)
    return Selection(split, examples, evenly_spaced(len(examples), limit), seeds.given_or_drawn(seed))


def canvases_of(model: Classifier, cases: Iterable[Case]) -> Tensor:
    """Whole scenes (cases, height, width, channels) as training has them: resized and normalised."""
    geometry, conform = model.agent.sensor.geometry, model.config.preprocessing.conform
    resized = [
        conform(resize(case.scene, geometry.height, geometry.width), case.scene.dtype) for case in cases
    ]
    return model.agent.sensor.normalise(torch.from_numpy(np.stack(resized)).to(model.agent.device))


def check_limit(limit: int | None, name: str = "limit") -> None:
    if limit is not None and limit < 1:
        raise UsageError(f"'{name}' must be at least 1, not {limit}.")


def _chosen_split(splits: Splits, asked: str | None, record: SplitRecord) -> tuple[str, list[Example]]:
    """The data's own split of that name, or else its images in the split that the model recorded."""
    name = "test" if asked is None else split_name(asked) or asked
    everything = [example for examples in splits.values() for example in examples]
    if name == UNSPLIT:
        return name, everything
    if name in splits:
        return name, splits[name]
    if name not in SPLITS:
        raise UsageError(f"There is no split '{asked}'. Choose from: {', '.join((*SPLITS, UNSPLIT))}.")
    found = dict(enumerate(Catalog(everything).fingerprints().tolist()))
    recorded = set(record[name].tolist())
    in_part = [everything[index] for index, image in found.items() if image in recorded]
    own = np.concatenate([record[each] for each in SPLITS if each in record])
    is_own_data = set(found.values()) - {UNKNOWN} == set(own.tolist())
    if in_part and (asked is not None or is_own_data):
        return name, in_part
    if asked is not None:
        raise UsageError(
            f"The data has no split '{asked}', nor the model's images of that split. Try '{UNSPLIT}'."
        )
    if "validation" in splits:
        return "validation", splits["validation"]
    has_new = {*found.values()} - {UNKNOWN, *own.tolist()}  # or the user picked some of the model's own
    return UNSPLIT, _unseen(everything, [*found.values()], record) if has_new else everything


def _unseen(examples: list[Example], images: list[int], record: SplitRecord) -> list[Example]:
    """Without the images and groups that the model learned from, unless there are no others."""
    parts = (record[name].tolist() for name in ("train", "validation", INHERITED) if name in record)
    known, groups = set(chain(*parts)), known_groups((each.group for each in examples), record)
    new = [
        each
        for each, image in zip(examples, images, strict=True)
        if image not in known and each.group not in groups
    ]
    if 0 < len(new) < len(examples):
        warn(
            f"Left out {len(examples) - len(new):,} image(s) that overlap the model's own training, or are "
            f"in groups of the same names. `eval --split {UNSPLIT}` scores them too."
        )
    return new or examples


class _Opener:
    """Turns a selection's images into cases, and keeps count of what a user should hear of."""

    def __init__(self, model: Classifier, selection: Selection, checks_size: bool = True) -> None:
        model.task.check_labels(selection.examples)
        self._model, self._selection, self._checks_size = model, selection, checks_size
        self._targets = model.task.targets(selection.examples)
        known = [
            *[CALIBRATED] * bool(model.calibration or model.config.miscounts),
            "validation",
            "train",
            INHERITED,
        ]
        self._part_of = {
            image: part for part in known for image in model.splits.get(part, np.zeros(0)).tolist()
        }
        self._overlap: Counter[str | None] = Counter()
        self._skipped: list[Problem] = []
        self._remarks = Tally()

    def cases(self, indices: list[int]) -> Iterator[Case]:
        model, examples, config = self._model, self._selection.examples, self._model.config
        for index in indices:
            example, name = examples[index], name_of(examples[index].source, index)
            try:
                scene = replace(example, decoding=config.decoding).open(loaded=not model.is_slow)
                config.preprocessing.conform(np.zeros((1, 1, scene.shape[2]), np.float32), scene.dtype)
                if self._checks_size:
                    check_size(model, scene, self._selection.options)
                forbidden = self._forbidden(example, scene)
                self._remarks.note(name, model.remarks(scene, self._selection.options))
            except UnreadableImageError as error:
                self._skipped.append(Problem(name, str(error)))
                continue
            self._overlap[part := self._part(index, scene)] += 1
            seed, boxes = seeds.derive(self._selection.seed, index), [box for box, _ in example.boxes]
            yield Case(scene, self._targets[index], seed, index, boxes, part, forbidden)

    def conclude(self, ranks: Ranks, expects_overlap: bool) -> None:
        overlap, skipped, remarks = Counter[str | None](), list[Problem](), Tally()
        for counts, problems, others in ranks.gathered((self._overlap, self._skipped, self._remarks)):
            overlap, skipped = overlap + counts, skipped + problems
            remarks.take_in(others)
        if not overlap:
            raise UsageError(
                f"None of the {self._selection.count} images could be used: {listed(skipped, 1)}"
            )
        if self._selection.is_repeat:
            return
        warn_of(UNREADABLE, skipped)
        remarks.warn_of_losses()
        if not expects_overlap:
            _warn_of_overlap(self._model, self._selection, overlap)

    def _forbidden(self, example: Example, scene: Scene) -> tuple[Box, ...]:
        """As in `predict`, regions that do not fit one image, or leave nothing of it, cost only that one."""
        model, forbidding, options = self._model, self._selection.forbidding, self._selection.options
        if forbidding is None:
            return ()
        try:
            regions = forbidding.regions_of(
                example.source if isinstance(example.source, Path | Area) else scene
            )
            options = replace(options, forbidden=[*options.forbidden, *regions])
        except UsageError as error:
            raise UnreadableImageError(str(error)) from None
        if regions and self._checks_size:
            scale = model.magnified(scene.size, scene.pixel_size or options.pixel_size)
            model.scaled_loop([scene.size], [0], options, scale)  # which refuses if nothing is left
        return tuple(regions)

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self._selection.examples)

    def _part(self, index: int, scene: Scene) -> str | None:
        """That of the model's own data which holds the image, or a converted copy of it."""
        if scene.is_lazy:  # its fingerprint takes every tile, so it is kept in the cache
            part = self._part_of.get(int(self._catalog.survey([index]).fingerprints[0]))
        else:
            units = self._model.config.preprocessing
            copies = other_fingerprints(scene.read(), self._model.config.types, units.white, units.channels)
            images = chain([self._selection.examples[index].identity(scene)], copies)
            part = next(filter(None, map(self._part_of.get, images)), None)
        return "train" if part == INHERITED else part


def _warn_of_overlap(model: Classifier, selection: Selection, overlap: Counter[str | None]) -> None:
    examples, indices = selection.examples, selection.indices
    warn_if_overlap_is_unknown(model, examples)
    if overlap["train"] or overlap["validation"]:
        warn(
            f"The scored images overlap the model's own: of {overlap.total()}, it was trained on "
            f"{overlap['train']} and validated on {overlap['validation']}. The accuracy may be too high."
        )
    elif groups := known_groups((examples[at].group for at in indices), model.splits):
        warn(
            "The model learned from groups of the same names, which may flatter it: "
            f"{listed(sorted(groups))}."
        )
    if overlap[CALIBRATED]:
        warn(f"The model was calibrated on {overlap[CALIBRATED]} of these images, so they cannot test that.")


def warn_if_overlap_is_unknown(model: Classifier, examples: list[Example]) -> None:
    """Images are told apart by their pixels, unless those change from one read to the next."""
    if not (known_by_index(examples) or model.config.known_by_index):
        return
    recorded = set(np.concatenate([*model.splits.values()]).tolist())
    if all(example.index_key in recorded for example in examples):
        warn(
            "This data set's pixels change from one read to the next, so overlap can be checked "
            "only by index. It has the labels of the model's own, in the same order, and is taken to be that."
        )
    else:
        whose = "This data set's" if known_by_index(examples) else "The training images'"
        warn(
            f"{whose} pixels change from one read to the next, so overlap cannot be checked. "
            "If the model was trained on any of these images, the result will flatter it."
        )
