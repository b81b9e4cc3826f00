"""Where a loss's glimpses come from: augmented canvases, a backbone's cached features, or whole scenes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from nextlook.core.geometry import Grid
from nextlook.core.scene import Scene
from nextlook.core.seeds import derive
from nextlook.core.space import Ints
from nextlook.data.augment import augmented, jittered, turned
from nextlook.data.splitting import shuffled
from nextlook.distributed import Ranks
from nextlook.errors import UsageError
from nextlook.methods.base import Method
from nextlook.methods.batch import Batch
from nextlook.methods.lessons import Lessons
from nextlook.scenes.images import name_of
from nextlook.scenes.resample import resize_batch
from nextlook.training.features import Features
from nextlook.training.images import Images
from nextlook.training.prepare import Prepared

WEIGHTS, ORDER, BATCH, VALIDATION = range(4)  # what a derived seed is for


@dataclass(frozen=True, kw_only=True)
class CanvasBatch(Batch):
    canvases: Tensor  # (batch, height, width, channels), augmented and normalised

    def glimpses(self, positions: Tensor) -> Tensor:
        return self.sensor.cut(self.canvases, positions)

    def whole(self, size: tuple[int, int] | None = None) -> Tensor:
        return self.canvases if size is None else resize_batch(self.canvases, *size)

    def windows(self, positions: Tensor, shape: tuple[int, int]) -> Tensor:
        """The canvas is level 0, and all the positions are at one level."""
        side, indices = 1 << int(positions[0, 0, 0]), []
        level = pad(avg_pool2d(self.canvases.movedim(-1, 1), side, ceil_mode=True), (1, 1, 1, 1)).movedim(
            1, -1
        )
        for axis, count in enumerate(shape, start=1):  # what lies beyond an edge is taken from the padding
            wanted = positions[..., axis, None].cpu() + 1 + torch.arange(count)
            indices.append(wanted.clamp(0, level.shape[axis] - 1))
        return level[
            torch.arange(len(self))[:, None, None, None], indices[0][..., None], indices[1][..., None, :]
        ]


@dataclass(frozen=True, kw_only=True)
class FeatureBatch(Batch):
    positions: Tensor  # (batch, cached, 2), the only ones at which each image can be read
    features: Tensor  # (batch, cached, features)
    dropout: float

    def glimpses(self, positions: Tensor) -> Tensor:
        is_cached, slots = (positions[:, :, None] == self.positions[:, None]).all(dim=-1).max(dim=-1)
        if not is_cached.all():
            raise UsageError(
                "The loss asks for a position that the backbone has not encoded. "
                "Choose by `batch.among_available` or `batch.random_positions`."
            )
        glimpses = self.features.take_along_dim(slots[..., None], dim=1)
        return glimpses * (self.uniform(*glimpses.shape[1:]) >= self.dropout) / (1 - self.dropout)

    def among_available(self, scores: Tensor, grid: Grid) -> Tensor:
        return scores.where(grid.visited(self.positions), -math.inf)


@dataclass(frozen=True, kw_only=True)
class SceneBatch(Batch):
    """Reads as an episode does, so it suits any space."""

    scenes: Sequence[Scene]

    def glimpses(self, positions: Tensor) -> Tensor:
        each = positions.expand(len(self), -1, -1).cpu().numpy().swapaxes(0, 1)
        return torch.stack([self.sensor.read(self.scenes, places, self.sizes) for places in each], dim=1)

    def windows(self, positions: Tensor, shape: tuple[int, int]) -> Tensor:
        return self.sensor.windows(self.scenes, positions.cpu().numpy(), shape)


class PixelLessons(Lessons):
    """Makes batches of one split's pixels."""

    def __init__(self, images: Images, agent: Method, notes: Mapping[str, Tensor]) -> None:
        self._images, self._agent, self._notes = images, agent, notes
        self.labels, self.boxes, self.groups = images.labels, images.boxes, images.groups
        self.sizes = images.canvases.sizes(np.arange(len(images)))

    def name(self, index: int) -> str:
        return name_of(self._images.examples[index].source, int(self._images.canvases.places[index]))

    def batch(self, indices: Sequence[int] | Ints, seed: int = 0) -> Batch:
        return self.made(
            np.asarray(indices, np.int64), torch.Generator().manual_seed(seed), 0.0, varies=False
        )

    def made(self, places: Ints, generator: torch.Generator, progress: float, varies: bool = True) -> Batch:
        sensor, settings, device = self._agent.sensor, self._agent.settings, self._agent.device
        fields, seed = self._fields(places, generator, progress), generator.initial_seed() if varies else None
        if sensor.space.canvas is None:
            scenes = self._images.scenes(places, seed)
            fields["sizes"] = np.array([each.shape[:2] for each in scenes])  # a data set may crop afresh
            return SceneBatch(**fields, scenes=scenes)
        canvases = self._images.stacked(places, sensor.preprocessing, seed)
        counts = {name: fields[name].shape[1] for name in ("boxes", "ignored", "done")}
        boxes = torch.cat([fields[name] for name in counts], dim=1).cpu()  # which move together
        if varies := varies and not self._agent.varies_itself:
            canvases = augmented(canvases, settings.shift, settings.flip, generator, boxes)
            canvases = turned(canvases, generator, boxes) if settings.turn else canvases
        canvases = jittered(sensor.normalise(canvases.to(device)), settings.jitter * varies, generator)
        fields.update(zip(counts, boxes.to(device).split([*counts.values()], dim=1), strict=True))
        return CanvasBatch(**fields, canvases=canvases)

    def _fields(self, places: Ints, generator: torch.Generator, progress: float) -> dict[str, Any]:
        """Those that every `Batch` has."""
        sensor, device = self._agent.sensor, self._agent.device
        sizes, (boxes, box_labels) = (
            sensor.space.framed(self.sizes[places]),
            self._images.padded_boxes(places),
        )
        scales = torch.from_numpy(sizes / self.sizes[places]).float().repeat(1, 2)[:, None]
        tensors = {"labels": self.labels[places], "boxes": boxes * scales, "box_labels": box_labels}
        tensors |= {name: each * scales for name, each in self._images.padded_regions(places).items()}
        return {name: tensor.to(device) for name, tensor in tensors.items()} | {
            "sensor": sensor,
            "sizes": sizes,
            "generator": generator,
            "progress": progress,
            "indices": places,
            "notes": {name: rows[places].to(device) for name, rows in self._notes.items()},
        }


class Batches:
    """A batch is a function of the seed and its number alone, which is what makes resuming exact."""

    def __init__(self, data: Prepared, lessons: PixelLessons, size: int, among: Ints | None = None) -> None:
        """Of the training images, or of those `among` them."""
        self._lessons, self._seed = lessons, data.request.recipe.seed
        places = np.arange(len(lessons)) if among is None else among
        labels, config = lessons.labels.numpy(), data.config
        repeats = config.repeats or config.task_of.repeats(labels, config.settings.get("balance", 0))
        times = np.array(repeats)[labels[places]] if repeats else 1
        if labels.ndim > 1 and lessons.boxes:  # objects may be scarce, and no class stands for their scenes
            is_boxed = labels[places].any(axis=1)
            times = np.where(is_boxed, max(1, (~is_boxed).sum() // max(1, is_boxed.sum())), 1)
        self._places = places.repeat(times)
        self.images = images = len(self._places)
        # Batches are of nearly equal size, so none is left with a single image.
        self.per_epoch = min(math.ceil(images / size), images // 2)
        self._order: tuple[int, list[Ints]] = (-1, [])

    def check_sharing(self, ranks: Ranks) -> None:
        if (smallest := self.images // self.per_epoch) < 2 * ranks.size:
            raise UsageError(
                f"A batch of {smallest} images is too small for {ranks.size} processes, which need two each. "
                "Start fewer, or raise 'batch_size' in --config."
            )

    def at(self, number: int, progress: float, ranks: Ranks) -> tuple[Batch, float]:
        """This rank's part of a batch, and the fraction of the batch that it is."""
        epoch, place = divmod(number, self.per_epoch)
        if self._order[0] != epoch:
            order = shuffled(np.arange(self.images), derive(self._seed, ORDER, epoch))
            self._order = epoch, np.array_split(self._places[order], self.per_epoch)
        seed, places = derive(self._seed, BATCH, number), self._order[1][place]
        generator = torch.Generator().manual_seed(seed if ranks.leads else derive(seed, ranks.rank))
        own = places[ranks.rank :: ranks.size].copy()
        return self._lessons.made(own, generator, progress), len(own) / len(places)


class FeatureLessons(PixelLessons):
    """Makes batches of the images that a backbone has encoded."""

    def __init__(
        self, images: Images, agent: Method, notes: Mapping[str, Tensor], features: Features
    ) -> None:
        super().__init__(images, agent, notes)
        self._features, self._grid = features, Grid(agent.sensor.geometry)
        self._rows = np.full(len(images), len(features))  # past the end, for one that is not encoded
        self._rows[features.images] = np.arange(len(features))

    def made(self, places: Ints, generator: torch.Generator, progress: float, varies: bool = True) -> Batch:
        features, rows, device = self._features, self._rows[places], self._agent.device
        return FeatureBatch(
            **self._fields(places, generator, progress),
            positions=self._grid.positions[features.cells[rows]].to(device),
            features=features.sensor.standardise(features.of(rows).to(device)),
            dropout=self._agent.settings.feature_dropout,
        )
