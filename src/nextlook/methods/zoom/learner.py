"""How `zoom` and its baselines learn: a pretrained start, a teacher, the one loss, and a last fit."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nextlook.core.interfaces import Observer
from nextlook.core.pyramid import Pyramid
from nextlook.errors import UsageError
from nextlook.methods.base import Method, Stage, Workload
from nextlook.methods.batch import Batch
from nextlook.methods.layout import Preset
from nextlook.methods.lessons import Allowance, Lessons
from nextlook.methods.zoom import teacher
from nextlook.methods.zoom.losses import EvidenceLoss
from nextlook.methods.zoom.mining import Level
from nextlook.methods.zoom.networks import Detector, fastest_products
from nextlook.methods.zoom.quantising import prepare_for_int8
from nextlook.methods.zoom.settings import ZoomSettings, is_pretrained, preset
from nextlook.methods.zoom.supervision import flags_of
from nextlook.methods.zoom.tally import TallyWeights
from nextlook.methods.zoom.views import find_symmetries, in_all_ways, windows_around
from nextlook.nn.backbone import Source
from nextlook.nn.resnet import PRETRAINED, WIDTH, ResNet, published_weights

_MIRRORED_SCENES = 256  # from which symmetries are judged
_CONCLUDING_SCENES = 16, 512  # the fewest whatever the time, and the most
_EMPHASES = (0.5, 10.0), (0.15, 20.0)  # see `EvidenceLoss`: with one label a scene, and with several
_FEW_BOXES = 200
_LONGEST_WAIT = 0.5
_MEMORABLE = 1000  # scenes; twice as many are safe
_MIRRORS = "top to bottom", "left to right", "along the diagonal", "at any angle"


def take_pretrained(trunks: list[ResNet], backbone: Source | None, width: int) -> None:
    if not is_pretrained(backbone, width):
        return
    if not isinstance(backbone, str | os.PathLike | None):
        raise UsageError(f"This method starts from {PRETRAINED}, and takes no torch module as its backbone.")
    if width != WIDTH:
        raise UsageError(f"A pretrained network's 'width' is {WIDTH}. For another, add --backbone none.")
    weights = published_weights(backbone or PRETRAINED)
    for trunk in trunks:
        trunk.take(weights)


class EvidenceObserver(Observer):
    """It holds all that is learned."""

    def __init__(self, levels: list[Level], classes: int) -> None:
        """The levels go from the coarsest. The last one's network is the reader."""
        super().__init__()
        self.levels, self.networks = levels, nn.ModuleList(level.network for level in levels)
        self.numbers = TallyWeights(classes)


class EvidenceLearner(Method):
    settings_class = ZoomSettings
    owns_backbone = takes_boxes = keeps_last = varies_itself = knows_frequencies = takes_any_task = True
    concluding_share = 0.05

    settings: ZoomSettings
    observer: EvidenceObserver

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._seed = int(torch.randint(2**62, ()))

    @property
    def levels(self) -> list[Level]:
        return self.observer.levels

    @property
    def tally(self) -> TallyWeights:
        return self.observer.numbers

    def take_task(self) -> None:
        self.tally.is_several = not self.task.is_exclusive

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        return preset(workload)

    @property
    def finding(self) -> Pyramid | None:
        """Its pyramid, if it learns to find objects too."""
        return None

    def detector(self, *, stages: int, zoom: int, cell: int, finds: bool = False) -> Detector:
        sizes = self.sensor, self.settings.width, self.classes
        return Detector(*sizes, stages=stages, zoom=zoom, cell=cell, finds=finds)

    def load_pretrained(self, backbone: Source | None) -> None:
        take_pretrained([level.network.trunk for level in self.levels], backbone, self.settings.width)

    def compute_in(self, precision: str) -> None:
        for level in self.levels:
            level.network.precision = precision

    def study(self, lessons: Lessons, allowance: Allowance) -> dict[str, Tensor]:
        generator = torch.Generator().manual_seed(self._seed)
        leads, empty = self._taught(lessons, allowance, generator)
        if self.settings.empty_class is None and lessons.labels.ndim == 1:
            found = "Every class seems to have evidence of its own"
            if empty is not None:
                found = f"'{self.task.classes[empty]}' seems to mean that there is nothing to find"
            allowance.say(f"{found}. --empty overrides that.")
        for level in self.levels:
            level.network.bar(empty)
            level.network.ranges.zero_()  # those of --from, whose weights are about to change
        usual = np.median(self.sensor.space.framed(lessons.sizes).prod(axis=1))
        self.tally.expect(lessons.labels, empty, float(usual))
        symmetries = self._symmetries(lessons, leads, self.classes - (empty is not None), generator)
        if ways := [way for way, holds in zip(_MIRRORS, symmetries, strict=True) if holds]:
            allowance.say(f"Training mirrors the evidence: {', '.join(ways)}.")
        waits = torch.full((len(lessons),), self._wait(lessons) if leads[..., 4].any() else 0.0)
        return {"leads": leads, "symmetries": symmetries.expand(len(lessons), -1), "wait": waits}

    def stages(self) -> list[Stage]:
        rates: dict[Tensor, float] = {}
        if (rate := self.settings.head_rate) != 1:
            rates = {each: rate for name, each in self.named_parameters() if ".trunk." not in name}
        for_labels, for_objects = _EMPHASES[self.tally.is_several]
        if self.settings.width != WIDTH and not self.tally.is_several:
            for_objects /= 5  # from scratch, the objects' terms would swamp the labels'
        loss = EvidenceLoss(self.levels, self.settings, self.finding, for_labels, for_objects)
        return [Stage("evidence", loss, self, rates=rates, judged_steps=slice(-1, None))]

    def conclude(self, validation: Lessons, training: Lessons, allowance: Allowance) -> None:
        for level in self.levels:
            prepare_for_int8(level, training)

    def held_out(self, validation: Lessons, allowance: Allowance, share: float = 1) -> Iterator[Batch]:
        """One scene at a time, for that share of the time that is left."""
        count, end = (
            min(len(validation), _CONCLUDING_SCENES[1]),
            0.98 * share + allowance.spent() * (1 - share),
        )
        for index in range(count):
            if index >= _CONCLUDING_SCENES[0] and allowance.spent() > end:
                return
            allowance.show("Fitting the probabilities", index / count)
            yield validation.batch([index])

    def _wait(self, lessons: Lessons) -> float:
        """The share of the training for which the reader's trunk stays frozen, if leads stand in for boxes.

        Until the maps propose real evidence, it would learn to tell a few scenes by their colour casts.
        """
        has_evidence = flags_of(lessons.labels, self.classes)[:, self.tally.has_evidence.cpu() > 0].any(dim=1)
        unboxed = max(0, 1 - len(lessons.boxes) / max(int(has_evidence.sum()), 1))
        return _LONGEST_WAIT * unboxed * min(1, max(0, 2 - len(lessons) / _MEMORABLE))

    def _taught(
        self, lessons: Lessons, allowance: Allowance, generator: torch.Generator
    ) -> tuple[Tensor, int | None]:
        """The leads, and the empty class. The teacher is asked only if some evidence has no box."""
        given, reader = self.settings.empty_class, self.levels[-1]
        may_be_empty = torch.full((self.classes,), given is None)
        for boxes in lessons.boxes.values():
            may_be_empty[boxes[:, 4].long()] = False
        empty = None if given == -1 else given
        if (is_inherited := may_be_empty & (self.tally.has_evidence.cpu() == 0)).any():  # by --from
            empty = int(is_inherited.nonzero()[0])
        empty = self.classes - 1 if lessons.labels.ndim > 1 else empty
        labels = flags_of(lessons.labels, self.classes).int().argmax(dim=1).tolist()
        if all(label == empty or at in lessons.boxes for at, label in enumerate(labels)):
            return torch.zeros(len(lessons), teacher.LEADS, 6), empty
        top = max(self.levels[0].level, 2)
        scales = range(max(reader.level, top - 2), top + 1)
        with fastest_products([reader.network], self.settings.mixed):
            found = teacher.teach(lessons, reader.network, scales, empty, may_be_empty, allowance, generator)
        if found.scanned:
            allowance.say(f"A scan of {found.scanned:,} training scenes suggested where their evidence is.")
        return found.leads, found.empty_class

    @torch.no_grad()
    def _symmetries(self, lessons: Lessons, leads: Tensor, kinds: int, generator: torch.Generator) -> Tensor:
        """(4,), as `find_symmetries` gives them, but for those that the user has settled."""
        reader, patches, classes = self.levels[-1], [], []
        order = torch.randperm(len(lessons), generator=generator).tolist()
        marked = [index for index in order if index in lessons.boxes or leads[index, 0, 4] > 0]
        for index in marked[:_MIRRORED_SCENES]:
            batch = lessons.batch([index])
            box = lessons.boxes[index][0] if index in lessons.boxes else leads[index, 0]
            centre = (box[:2] + box[2:4] / 2)[None, None].to(self.device)
            level = torch.full((1, 1, 1), reader.level, device=self.device)
            patches.append(windows_around(batch, centre, level, reader.side * 3 // 2)[0][0])
            classes.append(int(box[-1]))
        found = [False] * 4
        if patches:
            mirrored = in_all_ways(torch.cat(patches), reader.side)
            features = torch.stack([reader.network.features(each).mean(dim=(1, 2)) for each in mirrored])
            are_boxed = all(index in lessons.boxes for index in marked)
            found = find_symmetries(features.cpu(), torch.tensor(classes), kinds, are_boxed).tolist()
        flip, turn = self.settings.flip, self.settings.turn
        # Turning blurs a box's shape, which only a few examples make up for.
        is_scarce = 0 < sum(map(len, lessons.boxes.values())) < _FEW_BOXES and len(marked) < _FEW_BOXES
        asked = turn, turn or flip, turn, all(found) and turn is not False and is_scarce
        return torch.tensor(
            [holds if given is None else given for holds, given in zip(found, asked, strict=True)]
        )
