"""One split's images, as training reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from nextlook.analysis.estimates import numbered
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.scene import Scene
from nextlook.core.space import Ints
from nextlook.data.dataset import Example
from nextlook.data.formats.torch_dataset import Item
from nextlook.data.stored import Stored, to_canvas


@dataclass(frozen=True)
class Images:
    canvases: Stored
    labels: Tensor  # (images,)
    boxes: dict[int, Tensor]  # by place: each box's top, left, height, width and class (n, 5)
    fresh: dict[int, Example]  # by place, those that a torch data set augments anew for each batch
    ignored: dict[int, Tensor] = field(default_factory=dict)  # by place, the regions to ignore (n, 4)
    done: dict[int, Tensor] = field(default_factory=dict)  # and those in which all is boxed
    examples: Sequence[Example] = ()

    @classmethod
    def of(
        cls, examples: Sequence[Example], canvases: Stored, labels: Ints, box_classes: Mapping[str, int]
    ) -> "Images":
        """Only the boxes of `box_classes` are kept."""
        boxes = {
            place: torch.tensor(
                [(*box, box_classes[label]) for box, label in example.boxes if label in box_classes]
            ).view(-1, 5)
            for place, example in enumerate(examples)
            if example.boxes and box_classes
        }
        fresh = {place: each for place, each in enumerate(examples) if isinstance(each.source, Item)}
        ignored = {
            place: torch.tensor([box for box, _ in example.ignored])
            for place, example in enumerate(examples)
            if example.ignored and box_classes
        }
        done = {place: torch.tensor(each.done) for place, each in enumerate(examples) if each.done}
        return cls(canvases, torch.from_numpy(labels), boxes, fresh, ignored, done, examples)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def groups(self) -> Ints:
        """(images,), numbered from 0."""
        return numbered([each.group for each in self.examples])

    def padded_boxes(self, places: Ints) -> tuple[Tensor, Tensor]:
        """As `Batch` has them, in the scenes' own pixels."""
        padded = _padded(self.boxes, places, 1, 5)
        return padded[..., :4], padded[..., 4].nan_to_num().long()

    def padded_regions(self, places: Ints) -> dict[str, Tensor]:
        return {"ignored": _padded(self.ignored, places, 0, 4), "done": _padded(self.done, places, 0, 4)}

    def scenes(self, places: Ints, seed: int | None) -> list[Scene]:
        """With a seed for their augmentation, a torch data set's are read afresh."""
        return [
            replace(example, source=replace(example.source, seed=seed)).open()
            if seed is not None and (example := self.fresh.get(place))
            else self.canvases[place]
            for place in places.tolist()
        ]

    def stacked(self, places: Ints, units: Preprocessing, seed: int | None = None) -> Tensor:
        """Canvases (places, height, width, channels) in those units. The seed is as for `scenes`."""
        stored = self.canvases
        assert stored.form.canvas
        if seed is None or not self.fresh:
            stacked = stored.stacked(places, units.channels, units.white)
            return torch.from_numpy(units.filled(stacked.numpy())) if stacked.is_floating_point() else stacked
        fresh = (to_canvas(scene, *stored.form.canvas) for scene in self.scenes(places, seed))
        return torch.from_numpy(
            np.stack([units.conform(each.astype(np.float32), each.dtype) for each in fresh])
        )


def _padded(by_place: Mapping[int, Tensor], places: Ints, fewest: int, columns: int) -> Tensor:
    """(places, n, columns), with NaN for the rows that an image lacks."""
    given = {row: by_place[place] for row, place in enumerate(places.tolist()) if place in by_place}
    padded = torch.full((len(places), max([fewest, *map(len, given.values())]), columns), torch.nan)
    for row, boxes in given.items():
        padded[row, : len(boxes)] = boxes
    return padded
