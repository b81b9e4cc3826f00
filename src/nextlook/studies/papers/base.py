"""What an experiment is, and what its runs are given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.analysis.evaluation import evaluate
from nextlook.data.dataset import Example
from nextlook.data.problems import Problem
from nextlook.errors import UnreadableImageError, UsageError, listed
from nextlook.model.model import Model, load
from nextlook.portable.units import to_channels
from nextlook.scenes.images import name_of
from nextlook.studies.driver import Claim
from nextlook.studies.papers.results import Run
from nextlook.training.folder import last_metrics
from nextlook.training.train import train


class Labelled(NamedTuple):
    images: NDArray[np.uint8]  # (n, height, width)
    labels: NDArray[np.str_]


Data = Mapping[str, Labelled]  # "train", "validation" and "test"
Features = Mapping[str, tuple[Tensor, Tensor]]  # for the same splits, vectors (n, features) and classes (n,)


@dataclass(frozen=True)
class Outcome:
    accuracy: list[float]
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Bench:
    """The data and the options of one `reproduce`."""

    data: Data
    out: Path
    epochs: int | None  # in place of each network's own
    seed: int
    device: str

    def trained(self, name: str, config: Mapping[str, Any], seed: int) -> Model:
        """A model that has finished is only loaded, and one that was stopped goes on."""
        folder = self._folder(name, seed)
        config = {**config, "calibration": False, "balance": 0}  # every training image trains, once an epoch
        train(
            self.data,
            out=folder,
            config=config,
            epochs=self.epochs,
            seed=seed,
            device=self.device,
            resume=True,
        )
        return load(folder, device=self.device)

    def tested(self, name: str, config: Mapping[str, Any], seed: int, **options: Any) -> Outcome:
        result = evaluate(self.trained(name, config, seed), self.data, seed=seed, **options)
        last = last_metrics(self._folder(name, seed))
        return Outcome(
            result.accuracy, {"epochs": last["epoch"], "seconds": last["seconds"], "area": result.area}
        )

    def features(self, extract: Callable[[Tensor], Tensor]) -> Features:
        """`extract` takes a few images (n, height, width, 1), as floats from 0 to 255."""
        classes = np.unique(np.concatenate([labels for _, labels in self.data.values()]))

        @torch.no_grad()
        def vectors_of(images: Tensor) -> Tensor:
            # Filled in place, since joining the parts would hold gigabytes twice.
            vectors = torch.empty(len(images), extract(images[:1].float()).shape[1])
            for few, rows in zip(images.split(128), vectors.split(128), strict=True):
                rows.copy_(extract(few.float()))
            return vectors

        return {
            name: (vectors_of(torch.tensor(images)[..., None]), torch.tensor(classes.searchsorted(labels)))
            for name, (images, labels) in self.data.items()
        }

    def _folder(self, name: str, seed: int) -> Path:
        return self.out / f"{name}-seed-{seed}"


@dataclass(frozen=True)
class Job:
    name: str
    seed: int
    run: Callable[[], Outcome]
    paper: float | None = None  # its accuracy


@dataclass(frozen=True)
class Experiment:
    title: str
    data_set: str | None  # what --data must hold
    read: Callable[..., Data]  # from the splits of --data, if there is any
    jobs: Callable[[Bench], list[Job]]
    claims: Callable[[list[Run]], list[Claim]]
    has_svms: bool = True


def grey_squares(examples: list[Example], side: int, data_set: str) -> Labelled:
    """All of the images, which must be 8-bit and of this side. To skip one would move a split."""
    skipped: list[Problem] = []
    images = np.empty((len(examples), side, side), np.uint8)
    for index, example in enumerate(examples):
        try:
            scene = example.open(loaded=True)
        except UnreadableImageError as error:
            skipped.append(Problem(name_of(example.source, index), str(error)))
            continue
        if scene.size != (side, side) or scene.dtype != np.uint8:
            raise UsageError(
                f"This is not {data_set}, whose images are 8-bit and {side}×{side}. Check --data."
            )
        images[index] = to_channels(scene.read().astype(np.float32), 1)[..., 0].round()
    if skipped:
        raise UsageError(f"Some images cannot be read. Restore them: {listed(skipped, 3)}")
    return Labelled(images, np.array([example.label for example in examples]))


def pixel_vectors(images: Tensor) -> Tensor:
    return images.flatten(1) / 255
