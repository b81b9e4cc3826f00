"""The three methods, put together. None has a stage of gradient descent."""

import math
from typing import Any, cast

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from nextlook.core.geometry import Geometry
from nextlook.core.policies import RandomPolicy
from nextlook.core.pyramid import Pyramid
from nextlook.core.space import Space
from nextlook.errors import UsageError
from nextlook.methods.base import Method, Stage, Workload
from nextlook.methods.batch import rollout
from nextlook.methods.layout import LayoutOptions, Preset, Survey
from nextlook.methods.lessons import Allowance, Lessons
from nextlook.methods.zoom.baselines import ScanningObserver, shrunk_like
from nextlook.methods.zoom.descent import Descent, SearchObserver
from nextlook.methods.zoom.learner import take_pretrained
from nextlook.methods.zoom.mining import Level
from nextlook.methods.zoom.networks import Detector
from nextlook.methods.zoom.normal import defects
from nextlook.methods.zoom.normal.gallery import Gallery
from nextlook.methods.zoom.normal.remembering import Remembering
from nextlook.methods.zoom.normal.surprise import CELL, PATCH, PICTURE, Surprise, SurpriseAt, surprise_of
from nextlook.methods.zoom.normal.threshold import threshold_of
from nextlook.methods.zoom.settings import ZoomSettings, check_options, is_pretrained
from nextlook.methods.zoom.tally import TallyWeights
from nextlook.nn.backbone import Source
from nextlook.nn.resnet import WIDTH
from nextlook.portable.inspecting import Inspection, Place
from nextlook.recipe import USUAL_FALSE_ALARMS

_SHARE, _SMALL_SHARE = 0.148, 0.75  # of the median scene's pixels that an episode reads, and of a small one's
_SMALL, _ENLARGED, _LARGEST_OVERVIEW = 400, 160, 724  # sides: of a small scene, and of overviews
_PATCHES, _SMALLEST_PATCH = (64, 112), 40  # sides: in a small scene and in another, and the least
_READS, _MOST_VIEWS = (3, 48), 800  # the fewest patches and the most
# Of `Tally`. A place counts most where both levels agree, and a tenth more surprise at both adds about 1.
_WEIGHTS = 0.08, 0.1, 0.26, -2, 0, 0.08, 0
_PER_LOG_ODDS = 0.35  # that is, the score that a place's log-odds at both levels add
_ROUNDING = 1e-3  # by which a score may differ on another machine
_LISTED, _ODD = 5, 1.4  # good scenes that look least so, and the surprise at which one is worth a look


class NormalSettings(ZoomSettings):
    views: PositiveInt = _MOST_VIEWS  # of good scenes, at most
    enlarges: bool = False  # its overviews, if they are small


def pyramid_for(options: LayoutOptions, survey: Survey) -> tuple[Pyramid, int]:
    """With the steps of an episode."""
    check_options(options)
    side = math.sqrt(pixels := np.median(survey.sizes, axis=0).prod())
    top = 1 if side < _SMALL else max(2, math.ceil(math.log2(side / _LARGEST_OVERVIEW)))
    levels = options.settings.get("levels") or (top, max(top - 2, min(1, top - 1)))
    if len(levels) != 2:
        raise UsageError("To learn from good scenes alone, 'levels' needs just two, such as [2, 0].")
    patch = options.glimpse or _PATCHES[top > 1]
    if patch < _SMALLEST_PATCH:
        raise UsageError(
            f"A model of good scenes judges a patch's middle. Raise --glimpse to {_SMALLEST_PATCH}."
        )
    pyramid, share = Pyramid.parse({"levels": levels, "patch": patch}), _SMALL_SHARE if top == 1 else _SHARE
    if options.steps == 1:
        raise UsageError("`zoom` reads each of its levels in turn, so it needs --steps 2 or more.")
    patches = pixels * (share - 4.0 ** -levels[0]) // patch**2
    return pyramid, options.steps or 1 + int(np.clip(patches, *_READS))


class InspectingObserver(SearchObserver):
    runner = "nextlook.portable.normal_runner"

    def __init__(self, surprise: Surprise, pyramid: Pyramid, steps: int) -> None:
        super().__init__()
        self.surprise, self.numbers, self._pyramid, self._steps = surprise, TallyWeights(2), pyramid, steps

    @property
    def search(self) -> Inspection:
        """It never settles early, since the threshold is for whole episodes."""
        layout = self._pyramid.levels, self._pyramid.patch, self._steps
        return Inspection(*layout, 1, 0, self.numbers.tally, self.numbers.gain.cpu().numpy())

    def network(self, depth: int) -> SurpriseAt:
        return SurpriseAt(self.surprise, None if depth else self._pyramid.cell(0))

    def logits(self, depth: int, pixels: Tensor) -> Tensor:
        return self.network(depth)(pixels)

    def exported(self) -> tuple[list[tuple[nn.Module, int]], dict[str, Any]]:
        networks: list[tuple[nn.Module, int]] = [
            (self.network(0), 200),
            (self.network(1), self._pyramid.patch),
        ]
        return networks, {"nextlook_export": 2, "tally": self.numbers.exported()}

    def _suspects(self, state: Tensor, size: tuple[int, int]) -> list[Place]:
        return self.search.places(self.seen(state[None])[0], size)


class _Normal(Method):
    settings_class, space_class = NormalSettings, Pyramid
    owns_backbone = takes_boxes = keeps_last = varies_itself = knows_frequencies = True
    concluding_share = 0.2

    settings: NormalSettings
    observer: InspectingObserver | ScanningObserver

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._seed, self._worst = int(torch.randint(2**62, ())), dict[str, float]()

    @property
    def surprise(self) -> Surprise:
        return next(each for each in self.observer.modules() if isinstance(each, Surprise))

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        size = workload.space.framed(np.median(workload.survey.sizes or [(1, 1)], axis=0).astype(np.int64))
        level = workload.space.levels_read[0] if workload.space.canvas is None else 0
        views = _MOST_VIEWS if workload.minutes else (workload.epochs or 1) * workload.images
        return {
            "width": WIDTH if is_pretrained(workload.backbone, workload.given.get("width", WIDTH)) else 24,
            "empty_class": 0,
            "false_alarms": USUAL_FALSE_ALARMS,
            "views": min(views, _MOST_VIEWS),
            "enlarges": bool(size.prod() < (_ENLARGED << level) ** 2),
        }

    @classmethod
    def levels_read(cls, space: Space) -> tuple[int, ...]:
        """The cache rounds coarser copies, and the threshold needs the very pixels that an episode reads."""
        return (0,)

    def load_pretrained(self, backbone: Source | None) -> None:
        take_pretrained([self.surprise.trunk], backbone, self.settings.width)

    def compute_in(self, precision: str) -> None:
        if precision == "int8":
            raise UsageError("A model of good scenes computes in float32 or bfloat16, not int8.")
        self.surprise.is_mixed = precision == "bfloat16"

    def stages(self) -> list[Stage]:
        return []

    @torch.no_grad()
    def study(self, lessons: Lessons, allowance: Allowance) -> None:
        area = float(np.median(self.sensor.space.framed(lessons.sizes).prod(axis=1)))
        self.observer.numbers.expect(torch.arange(2), 0, area)
        self.observer.numbers.weights.copy_(torch.tensor(_WEIGHTS))
        self.observer.numbers.area[1] = _PER_LOG_ODDS
        generator = torch.Generator().manual_seed(self._seed)
        remembering = Remembering(self.surprise, lessons, allowance, generator, self.settings.views)
        self._remember(remembering, allowance)
        self._worst = {lessons.name(index): worst for index, worst in remembering.worst.items()}
        if defective := lessons.labels.nonzero()[:, 0].tolist():
            self._learn_defects(lessons, defective, allowance, generator)

    @torch.no_grad()
    def conclude(self, validation: Lessons, training: Lessons, allowance: Allowance) -> None:
        """Every held-out scene is played, whatever the time, since the promise counts on them."""
        self.observer.numbers.weights[-1], scores = 0, np.zeros(len(validation))
        for index in range(len(validation)):
            allowance.show("Setting the threshold", index / len(validation))
            good, anomaly = self.observer.log_belief(self._played(validation, index))[0].tolist()
            scores[index] = anomaly - good
        threshold = threshold_of(scores, validation.groups, self.settings.false_alarms or USUAL_FALSE_ALARMS)
        self.observer.numbers.weights[-1] = -threshold - _ROUNDING
        held_out = map(validation.name, range(len(validation)))
        self._list_the_odd(
            dict(zip(held_out, surprise_of((scores - np.median(scores)) / _PER_LOG_ODDS), strict=True)),
            allowance,
        )

    def _ways(self, remembering: Remembering, allowance: Allowance) -> Tensor:
        """In which (8,) the good scenes may be mirrored, but for those that the user has settled."""
        flip, turn = self.settings.flip, self.settings.turn
        ways = remembering.ways() if turn is None else torch.full((8,), turn)
        ways[0], ways[1] = True, bool(ways[1]) if flip is None else flip
        if (count := int(ways.sum())) > 1:
            allowance.say(f"The good scenes are also remembered turned or mirrored, in {count - 1} way(s).")
        return ways

    def _remember(self, remembering: Remembering, allowance: Allowance) -> None:
        raise NotImplementedError

    def _learn_defects(
        self, lessons: Lessons, defective: list[int], allowance: Allowance, generator: torch.Generator
    ) -> None:
        raise UsageError("Only a `zoom` model of good scenes learns from defects. Leave them out.")

    def _played(self, lessons: Lessons, index: int) -> Tensor:
        return rollout(self.observer, self.policy, lessons.batch([index]), self.steps).states[-1]

    def _list_the_odd(self, held_out: dict[str, float], allowance: Allowance) -> None:
        ranked = sorted((self._worst | held_out).items(), key=lambda each: -each[1])
        count = min(4 * _LISTED, max(_LISTED, sum(worst > _ODD for _, worst in ranked)))
        allowance.say("These good scenes look least so. If one has a defect, move it away and train again:")
        for name, worst in ranked[:count]:
            allowance.say(f"  {name}: {worst:.2f} times as surprising as usual")


class NormalZoom(_Normal):
    observer: InspectingObserver

    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        return pyramid_for(options, survey)

    def build(self) -> None:
        pyramid, width = Pyramid.model_validate(self.sensor.space), self.settings.width
        surprise = Surprise(self.sensor, width, self.settings.enlarges, reads_patches=True)
        self.observer, self.policy = InspectingObserver(surprise, pyramid, self.steps), Descent()
        self.gallery, self._pyramid = Gallery(pyramid.patch, self.sensor.channels, width), pyramid

    def _remember(self, remembering: Remembering, allowance: Allowance) -> None:
        if remembering.is_first:
            self.gallery.ways.copy_(self._ways(remembering, allowance))
        remembering.pictures(self.gallery.ways, until=0.28)
        level, cell = self._pyramid.levels[1], self._pyramid.cell(0)
        remembering.patches(self.gallery, level, cell, self.steps - 1, until=0.72)
        # A level counts for more the less the good scenes differ at it.
        overview, patch = ((float(self.surprise.memories[kind].fence) - 1) ** 2 for kind in (PICTURE, PATCH))
        shift = _PER_LOG_ODDS * float(np.clip(patch / (overview + patch) - 0.5, -0.2, 0.2))
        self.observer.numbers.weights[[0, 5]] += self.observer.numbers.weights.new_tensor([-shift, shift])

    def _learn_defects(
        self, lessons: Lessons, defective: list[int], allowance: Allowance, generator: torch.Generator
    ) -> None:
        """Without a box, a scene's defect is taken to be its most suspicious place."""
        views = []
        for done, index in enumerate(defective):
            if done >= _LISTED and allowance.spent() > 0.8:
                allowance.say(f"There was time for only {done} of the defective scenes. Raise --minutes.")
                break
            allowance.show("Learning the defects", done / len(defective))
            if (boxes := lessons.boxes.get(index)) is None:
                places = self.observer._suspects(self._played(lessons, index)[0], tuple(lessons.sizes[index]))
                boxes = torch.tensor([each[:4] for each in places[:1]])
            if len(boxes):
                batch, level = lessons.batch([index], index), self._pyramid.levels[1]
                views.append(defects.views_of(self.surprise, self.gallery, batch, boxes[:, :4], level))
        if any(map(len, views)):
            defects.learn(self.surprise, torch.cat(views), generator)


class _WholeNormal(_Normal):
    def build(self) -> None:
        network = SurpriseAt(Surprise(self.sensor, self.settings.width, False, reads_patches=False), CELL)
        level = self.sensor.space.levels_read[0] if self.sensor.space.canvas is None else 0
        self.observer = ScanningObserver([Level(cast(Detector, network), level, 10 * CELL, 0)], 2)
        self.policy = RandomPolicy(self.sensor.space)  # there is one position to choose from

    def _remember(self, remembering: Remembering, allowance: Allowance) -> None:
        ways = self._ways(remembering, allowance) if remembering.is_first else torch.arange(8) == 0
        remembering.pictures(ways, until=0.7)


class NormalScan(_WholeNormal):
    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        pyramid, _ = pyramid_for(options.model_copy(update={"steps": None}), survey)
        return Pyramid(levels=pyramid.levels[-1:], patch=pyramid.patch), 1


class NormalDownscale(_WholeNormal):
    space_class = Geometry  # type: ignore[assignment]

    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        return shrunk_like(pyramid_for, options, survey), 1
