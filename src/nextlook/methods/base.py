"""What a method is: parts for the loop, and stages for the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from nextlook.core.geometry import Geometry, as_grid
from nextlook.core.interfaces import Agent, First, Observer, Policy, Sensor
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.pyramid import Pyramid
from nextlook.core.schema import Schema
from nextlook.core.space import Space
from nextlook.errors import UsageError
from nextlook.methods.batch import Batch
from nextlook.methods.layout import GRID_STEPS, LayoutOptions, Preset, Survey
from nextlook.sensors.multiscale import MultiScaleSensor
from nextlook.sensors.patch import PatchSensor, WholeSensor
from nextlook.sensors.pyramid import PyramidSensor
from nextlook.sensors.region import RegionSensor
from nextlook.sensors.retina import RetinaSensor


class Settings(Schema):
    """What every method's settings hold. docs/training.md describes them.

    A subclass adds the method's own. Users set any of them in `config`, and all are saved with the model.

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
    hold: float = Field(0.0, ge=0, le=0.9)  # the share of a linear schedule that stays at the full rate
    gradient_norm: NonNegativeFloat = 10.0  # the most; 0 for no clipping
    averaging: float = Field(0.0, ge=0, lt=1)  # the decay of the weights' average, each batch; 0 for none
    validate_every: PositiveInt = 1  # epochs
    patience: NonNegativeInt = 0  # epochs without a better validation that end the run; 0 for never
    shift: float = Field(1 / 32, ge=0, le=0.5)  # of each side
    flip: bool = False
    turn: bool = False
    # A rare class's images are repeated, up to this share of the commonest class's. A new run takes a half.
    balance: float = Field(0.0, ge=0, le=1)
    jitter: float = Field(0.0, ge=0, lt=1)
    feature_dropout: float = Field(0.0, ge=0, lt=1)  # of a backbone's features
    enough_epochs: NonNegativeInt = 0  # after which a budget in minutes is left unspent; 0 for never
    first: First = "random"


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
    has_backbone: bool = False
    survey: Survey = field(default_factory=lambda: Survey([]))
    empty_class: int | None = None  # the survey's, by its index
    given: Mapping[str, Any] = field(
        default_factory=dict
    )  # the user's settings, which will override the preset

    @property
    def geometry(self) -> Geometry:
        """The space, for a method on a grid."""
        return as_grid(self.space, "`Workload.geometry`")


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
    advice: ClassVar[str | None] = None  # what would help, if training finds no evidence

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
        """In order."""

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        """The settings that depart from their class's defaults, for this preset, data and budget."""
        return {}

    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        """The space and the steps of an episode, for scenes like these. By default, a grid."""
        return options.grid(survey), options.steps or GRID_STEPS

    @classmethod
    def sensor_for(cls, space: Space, preprocessing: Preprocessing) -> Sensor:
        """By default the one that the space describes."""
        if isinstance(space, Pyramid):
            return PyramidSensor(space, preprocessing)
        if not isinstance(space, Geometry):
            return RegionSensor(space, preprocessing)
        if space.whole:
            return WholeSensor(space, preprocessing)
        kind = RetinaSensor if space.retina else MultiScaleSensor if space.scales > 1 else PatchSensor
        return kind(space, preprocessing)
