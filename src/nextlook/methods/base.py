"""What a method is: parts for the loop, and stages for the trainer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from nextlook.core.geometry import Geometry
from nextlook.core.interfaces import Agent, Observer, Policy, Sensor
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.pyramid import Pyramid
from nextlook.core.space import Space
from nextlook.errors import UsageError
from nextlook.methods.batch import Batch
from nextlook.methods.layout import GRID_STEPS, LayoutOptions, Preset, Survey
from nextlook.methods.lessons import Allowance, Lessons
from nextlook.nn.backbone import Backbone, BackboneConfig, Source
from nextlook.recipe import NO_BACKBONE, Variation
from nextlook.sensors.backbone import BackboneSensor
from nextlook.sensors.multiscale import MultiScaleSensor
from nextlook.sensors.patch import PatchSensor, WholeSensor
from nextlook.sensors.pyramid import PyramidSensor
from nextlook.sensors.region import RegionSensor
from nextlook.sensors.retina import RetinaSensor


class Settings(Variation):
    """What every method's settings hold.

    A subclass adds the method's own. Users set any of them in `config`, and all are saved with the model.

    A method's preset may choose other values than the defaults here. `--preset paper` gives EXPAC and its
    baselines batches of 64, Adam at 0.001, the `plateau` schedule and no weight decay.

    Attributes:
        batch_size: Under `torchrun`, the total over all processes.
        optimiser: "adam"; "sgd", without momentum; or "muon", which orthogonalises the updates of wide
            layers, and leaves the rest to Adam.
        learning_rate: The full rate, which the schedule scales.
        weight_decay: Decoupled, on matrices and kernels.
        schedule: "linear" warms up, and falls to the stage's end. "plateau" falls to a tenth after five
            validations without a gain. Or "constant".
        hold: The share of a linear schedule that stays at the full rate.
        gradient_norm: Gradients are clipped to it. 0 for no clipping.
        averaging: Above 0, the model is an average of the weights, which decays by this factor each batch.
        validate_every: In epochs.
        patience: Above 0, the run ends after this many epochs without a better validation.
        balance: An epoch repeats the images of a rare class a whole number of times, at most 16, up to this
            share of the commonest class's count. A new run takes 0.5, so a class is rare if it has at most a
            quarter as many. 0 is for never, and validates by plain accuracy. Gain maps, `audit` and a trace's
            `log_beliefs` stay at the repeated frequencies, at which a rare class is worth looking for.
        shift: The most that a training image is moved, as a fraction of each side. By default 1/32.
        jitter: The most that its contrast and brightness change, in deviations. Its tint changes 0.4 as much.
        feature_dropout: The share of a frozen backbone's features that training drops: 0.5 with one.
        enough_epochs: Ends a budget in minutes early; 0 for never. With a frozen backbone it is from 20 to
            300, more for fewer images.

    >>> class Mine(Settings):
    ...     width: int = 64
    >>> Mine.parse({"widht": 32})
    Traceback (most recent call last):
    nextlook.errors.UsageError: Unknown setting 'widht'. Did you mean 'width'?
    """

    batch_size: int = Field(256, ge=2)  # batch normalisation needs two
    optimiser: Literal["adam", "muon", "sgd"] = "muon"
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.05
    schedule: Literal["linear", "plateau", "constant"] = "linear"
    hold: float = Field(0.0, ge=0, le=0.9)
    gradient_norm: NonNegativeFloat = 10.0
    averaging: float = Field(0.0, ge=0, lt=1)
    validate_every: PositiveInt = 1
    patience: NonNegativeInt = 0
    balance: float = Field(0.0, ge=0, le=1)
    feature_dropout: float = Field(0.0, ge=0, lt=1)
    enough_epochs: NonNegativeInt = 0


@dataclass(frozen=True)
class Workload:
    """What a preset may fit itself to. The run ends when either budget is spent.

    >>> space = Geometry(height=8, width=8, glimpse=4, stride=2)
    >>> Workload(space, steps=3, channels=1, classes=10, images=500, minutes=5, epochs=None).images
    500
    """

    space: Space
    steps: int
    channels: int
    classes: int
    images: int  # to train on
    minutes: float | None
    epochs: int | None
    has_backbone: bool = False  # whether the user named one
    survey: Survey = field(default_factory=lambda: Survey([]))
    empty_class: int | None = None  # the survey's, by its index
    given: Mapping[str, Any] = field(default_factory=dict)  # the user's settings, which override the preset
    backbone: str | None = None  # as in `LayoutOptions`

    @property
    def geometry(self) -> Geometry:
        """The space, for a method on a grid."""
        return self.space.as_grid("`Workload.geometry`")

    def images_seen(self, per_minute: float) -> float:
        """How many images the budget trains on at that rate, counting each in every pass."""
        return min((self.minutes or math.inf) * per_minute, (self.epochs or math.inf) * self.images)


@dataclass(frozen=True)
class Loss:
    """What a stage's loss gives for one batch.

    `Method` has an example.
    """

    total: Tensor  # the scalar to minimise
    terms: Mapping[str, Tensor] = field(default_factory=dict)  # scalars for the metrics file


@dataclass(frozen=True)
class Stage:
    """A share of the budget that is spent on one loss. The last stage's best weights are kept.

    `Method` has an example.
    """

    name: str
    loss: Callable[[Batch], Loss]
    trains: nn.Module  # everything outside it is frozen
    _: KW_ONLY
    share: float = 1.0  # the last stage takes whatever is left
    validation_policy: Policy | None = None  # in place of the method's own
    rate: float = 1.0  # its multiple of the learning rate
    rates: Mapping[Tensor, float] = field(default_factory=dict)  # for some parameters, a further multiple
    # The steps whose validation picks the weights.
    judged_steps: slice = field(default_factory=lambda: slice(None))


class Method(Agent, ABC):
    """A way of looking and of learning to: a torch module with an observer, a policy and stages of training.

    A subclass writes `build` and `stages`. They may use `settings`, `sensor`, and the numbers of `classes`
    and `steps`. Every parameter and buffer on `self` is saved. docs/extending.md has more.

    Attributes:
        settings_class: A subclass of `Settings` with the method's own fields, which users set in `config`.
        space_class: That of what `layout` gives.
        takes_scales, takes_backbone, takes_boxes: Whether it accepts `--scales`, `--backbone` or `--boxes`.
        takes_any_task: Whether its losses go by `task`, and not by one label a scene.
        owns_backbone: Whether it fine-tunes a pretrained network, which `load_pretrained` then loads.
        keeps_last: Whether the last weights are kept, so that it validates only as a stage ends.
        concluding_share: The share of the minutes that is reserved for `conclude`.
        advice: A fixed text in place of `remedies`.

    >>> from nextlook import parts
    >>> class Votes(parts.Observer):
    ...     def __init__(self, values, classes):
    ...         super().__init__()
    ...         self.logits = nn.Linear(values, classes)
    ...     def start(self, batch):
    ...         return self.logits.bias.expand(batch, -1)
    ...     def update(self, state, glimpses, positions):
    ...         return state + self.logits(glimpses.flatten(-3))
    ...     def log_belief(self, state):
    ...         return state.log_softmax(dim=-1)
    >>> class RandomVotes(parts.Method):
    ...     def build(self):
    ...         self.observer = Votes(np.prod(self.sensor.glimpse_shape), self.classes)
    ...         self.policy = parts.RandomPolicy(self.sensor.space)
    ...     def stages(self):
    ...         return [parts.Stage("classifier", self.loss, trains=self)]
    ...     def loss(self, batch):
    ...         last = parts.rollout(self.observer, self.policy, batch, self.steps).states[-1]
    ...         return parts.Loss(nn.functional.nll_loss(self.observer.log_belief(last), batch.labels))
    >>> nextlook.train((images, labels), method=RandomVotes, epochs=1, steps=3, progress=False)
    Model(method='RandomVotes', classes=2, steps=3)
    """

    settings_class: ClassVar[type[Settings]] = Settings
    space_class: ClassVar[type[Space]] = Geometry  # of what `layout` gives
    takes_scales: ClassVar[bool] = False  # whether its observer takes the glimpses of --scales
    takes_backbone: ClassVar[bool] = False  # and features, so that its losses never ask for whole images
    takes_boxes: ClassVar[bool] = False  # whether its losses use `Batch.boxes`
    takes_any_task: ClassVar[bool] = False  # whether its losses go by `task`, and not by one label a scene
    owns_backbone: ClassVar[bool] = False  # whether a pretrained network is among its own modules
    keeps_last: ClassVar[bool] = False  # its last weights, so that it validates only as a stage ends
    varies_itself: ClassVar[bool] = False  # so its canvases come without `shift`, `flip`, `turn` and `jitter`
    knows_frequencies: ClassVar[bool] = False  # so its beliefs need no correction for repeated rare classes
    concluding_share: ClassVar[float] = 0.1  # of a budget in minutes, if it has a `conclude`
    advice: ClassVar[str | None] = None  # in place of `remedies`, if training finds no evidence

    def __init__(self, settings: Settings, sensor: Sensor, classes: int, steps: int) -> None:
        super().__init__(sensor)
        self.settings, self.classes, self.steps = settings, classes, steps
        self.build()
        for name, kind in (("observer", Observer), ("policy", Policy)):
            if not isinstance(getattr(self, name, None), kind):
                raise UsageError(
                    f"{type(self).__name__}.build must set `self.{name}` to a `parts.{kind.__name__}`."
                )

    @abstractmethod
    def build(self) -> None:
        """Set `self.observer` and `self.policy`, untrained, and any other module that training needs."""

    @abstractmethod
    def stages(self) -> list[Stage]:
        """In order. A method that learns all in its `study` may have none."""

    def take_task(self) -> None:
        """Called just after `build`, once `task` is set."""

    def load_pretrained(self, backbone: Source | None) -> None:
        """If it `owns_backbone`, put the pretrained weights into its modules, as a new run begins.

        `backbone` is the user's option, which is `None` if they gave none, and "none" to start from scratch.
        """

    def compute_in(self, precision: str) -> None:
        """If it `owns_backbone`, make that compute in the precision that `load` was given."""
        if precision != "float32":
            raise UsageError("This model has no backbone to speed up. Leave out --precision.")

    def study(self, lessons: Lessons, allowance: Allowance) -> dict[str, Tensor] | None:
        """One pass over the training scenes before the stages, which share the budget that it leaves.

        Under `torchrun`, rank 0 studies and concludes, and the others get the results.

        It may set the method's parameters and buffers. It may give tensors (scenes, ...), whose rows each
        loss then finds in `Batch.notes`. Those are kept in the checkpoint, and not in the model.

        >>> def study(self, lessons, allowance):
        ...     means = []
        ...     for index in range(len(lessons)):
        ...         allowance.show("Measuring brightness", index / len(lessons))
        ...         means.append(lessons.batch([index]).whole().mean())
        ...     return {"brightness": torch.stack(means)}
        """
        return None

    def conclude(self, validation: Lessons, training: Lessons, allowance: Allowance) -> None:
        """Last changes to the weights that are kept, such as a temperature. `validation` may be empty."""

    @classmethod
    def remedies(cls, workload: Workload) -> list[str]:
        """What a user could do about a weak model, given what they did. Each completes "It may help to"."""
        survey = workload.survey
        applies = {
            "add labelled images": True,
            "show where the evidence is in a few images with --boxes": (
                cls.takes_boxes and not survey.has_boxes
            ),
            "leave out --backbone none": cls.owns_backbone and workload.backbone == NO_BACKBONE,
            "add a pretrained --backbone": cls.takes_backbone
            and not (cls.owns_backbone or workload.backbone),
            "search for small evidence with --method zoom": survey.shrinking(workload.space) > 1,
        }
        return [remedy for remedy, holds in applies.items() if holds]

    @classmethod
    def levels_read(cls, space: Space) -> tuple[int, ...]:
        """Off a grid, the levels that the cache keeps for training. Others can be read, but slowly."""
        return space.levels_read

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        """The settings that depart from their class's defaults, for this preset and `workload`."""
        return {}

    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        """The space and the steps of an episode, for scenes like these. By default, a grid."""
        return options.grid(survey), options.steps or GRID_STEPS

    @classmethod
    def layout_after(cls, space: Space, survey: Survey) -> Space:
        """The space of a model that goes on from one in `space`, with scenes like these."""
        return space

    @classmethod
    def with_backbone(cls, sensor: Sensor, config: BackboneConfig, backbone: Backbone | None) -> Sensor:
        """With a frozen network behind it, so that its glimpses are features."""
        return BackboneSensor(sensor, config, backbone)

    @classmethod
    def sensor_for(cls, space: Space, preprocessing: Preprocessing) -> Sensor:
        """By default the one that the space describes."""
        match space:
            case Pyramid():
                return PyramidSensor(space, preprocessing)
            case Geometry(whole=True):
                return WholeSensor(space, preprocessing)
            case Geometry(retina=retina, scales=scales):
                kind = RetinaSensor if retina else MultiScaleSensor if scales > 1 else PatchSensor
                return kind(space, preprocessing)
        return RegionSensor(space, preprocessing)
