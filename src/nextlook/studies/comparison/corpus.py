"""A comparison's data, with every image identified by its content."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nextlook.analysis.cases import Selection, select
from nextlook.data.catalog import Catalog
from nextlook.data.columns import Labelling
from nextlook.data.dataset import UNSPLIT, Example
from nextlook.data.formats.tables import origin_of
from nextlook.data.readers import AlreadyRead, read_data
from nextlook.data.splitting import SPLITS, folds_of
from nextlook.errors import UsageError
from nextlook.model.classifier import Classifier
from nextlook.progress import progress_bar, tell
from nextlook.remote.urls import located
from nextlook.scenes.conversions import USUAL, Decoding
from nextlook.scenes.images import name_of
from nextlook.studies.comparison.outcomes import digest
from nextlook.tasks import task_for
from nextlook.tasks.several_labels import SeveralLabels


class Corpus:
    def __init__(
        self,
        data: Any,
        progress: bool,
        boxes: str | os.PathLike[str] | None = None,
        pools: bool = False,
        decoding: Decoding = USUAL,
    ) -> None:
        """If it `pools` them, the data's own splits are set aside."""
        splits = read_data(data, decoding=decoding, labelling=Labelling(boxes))
        if progress and (tables := origin_of(splits)):
            tell(f"Labels: {tables}.")
        self.splits, self.progress = AlreadyRead(splits), progress
        self._examples = [example for examples in self.splits.values() for example in examples]
        if SeveralLabels.suits(self._examples):
            task_for(self._examples).check_one_label("`compare`")
        if pools:
            self.splits = AlreadyRead({UNSPLIT: self._examples})
        paths = [
            located(each)
            for each in (data.values() if isinstance(data, Mapping) else [data])
            if isinstance(each, str | os.PathLike)
        ]
        self._roots = [Path(path if path.is_dir() else path.parent) for path in paths]
        with progress_bar(progress) as show:
            found = Catalog(self._examples).fingerprints(show).tolist()
        self._fingerprints = dict(zip(map(id, self._examples), found, strict=True))

    @cached_property
    def digest(self) -> str:
        """Like training's, it ignores names and order."""
        return digest({name: self.contents(examples) for name, examples in self.splits.items()})

    def identity(self, selection: Selection) -> str:
        """Changes with anything that a score on these images depends on, but the model."""
        contents, groups = self._contents(selection.examples), [each.group for each in selection.examples]
        return digest(self.digest, contents, groups, selection.indices, selection.seed)

    def folds(self, count: int, seed: int) -> list[tuple[AlreadyRead, Selection]]:
        """For each, the splits to train on, and its own images."""
        examples, images = self._examples, np.array([*self._fingerprints.values()]).clip(min=0)
        labels, groups = [each.label for each in examples], [each.group for each in examples]
        fold_of, folds = folds_of(images, labels, groups, count, seed), []
        if len(set(fold_of.tolist())) < count:
            raise UsageError(f"There are too few images or groups for {count} folds. Lower --folds.")
        for fold in range(count):
            test, others = (np.flatnonzero(side).tolist() for side in (fold_of == fold, fold_of != fold))
            splits = AlreadyRead(train=[examples[at] for at in others], test=[examples[at] for at in test])
            folds.append((splits, Selection("folds", examples, test, seed)))
        return folds

    def test_images(self, model: Classifier, seed: int, skips_known: bool) -> Selection:
        """Those that `eval` would score."""
        test = select(model, self.splits, None, None, seed)
        if not skips_known:
            return test
        known = set(self.among(test, model, SPLITS).indices)
        if len(known) == test.count:
            raise UsageError(
                "Every image is from the models' own data, so none is left to score. Check --data."
            )
        return replace(test, indices=[index for index in test.indices if index not in known])

    def part(self, model: Classifier, name: str, seed: int) -> Selection:
        """The images here that the model had in that split."""
        known = [example for example in self._examples if example.label in model.config.classes]
        return self.among(Selection(name, known, list(range(len(known))), seed), model, [name])

    def among(self, selection: Selection, model: Classifier, parts: Collection[str]) -> Selection:
        """The selection's images that are in those splits of the model's data."""
        recorded = set(
            np.concatenate([model.splits[name] for name in parts if name in model.splits]).tolist()
        )
        images = (self._fingerprints[id(selection.examples[index])] for index in selection.indices)
        pairs = zip(selection.indices, images, strict=True)
        return replace(selection, indices=[index for index, image in pairs if image in recorded])

    def name(self, selection: Selection, index: int) -> str:
        """Without the path to the data, since reports are passed on."""
        name = Path(name_of(selection.examples[index].source, index))
        return str(next((name.relative_to(root) for root in self._roots if name.is_relative_to(root)), name))

    def contents(self, examples: list[Example]) -> list[tuple[Any, ...]]:
        return sorted(self._contents(examples))

    def _contents(self, examples: list[Example]) -> list[tuple[Any, ...]]:
        return [(self._fingerprints[id(example)], example.label, *example.boxes) for example in examples]
