"""What a comparison's `results.json` holds."""

from pydantic import BaseModel, Field

from nextlook.studies.driver import Record, RunKey

Interval = tuple[float, float]


class Curve(BaseModel):
    """Each list has an entry for each glimpse."""

    images: int
    accuracy: list[float]
    interval: list[Interval]
    area: list[float]
    pixels_read: list[float] = Field(default_factory=list)
    found: float | None = None  # the share of the images with boxes in which a read met one
    # After the last glimpse:
    balanced_accuracy: float | None = None
    auc: float | None = None
    auc_interval: Interval | None = None
    recall: dict[str, float] = Field(default_factory=dict)  # by class


class Difference(BaseModel):
    """In accuracy: the first's minus the second's, on the same images."""

    first: str
    second: str
    difference: list[float]
    interval: list[Interval]


class BySamples(BaseModel):
    """The accuracy at one P of EXPAC, averaged over glimpses."""

    samples: int
    accuracy: float
    interval: Interval


class Run(Curve, RunKey):
    images_per_second: float
    training_seconds: float | None  # unknown for a model without its metrics
    epochs: float | None


class Summary(Curve):
    """Means over a method's seeds."""

    name: str
    method: str
    seeds: list[int]
    reads_whole: bool
    parameters: int
    images_per_second: float
    training_seconds: float | None
    epochs: float | None
    views: dict[str, Curve]
    advantages: list[Difference]  # of its own policy over other views
    by_samples: list[BySamples]
    gain_peak: list[float | None]  # the mean of the gain maps' greatest value, in nats
    several_peaks: list[float | None]  # the share of those maps with more than one peak
    notes: list[str]


class Comparison(Record):
    """What `nextlook.compare` found, as in its `results.json`, which is written after each run.

    Each of a method's `views` is the same model, scored in another way:

    - `own`: on its own policy, and `train`: the same on training images.
    - `random` and `fixed`: on random glimpses, and on its best fixed order.
    - `led-by-NAME`: its observer, on the glimpses that the method NAME chose, if their grid and steps agree.
    - `interpolated`, and `samples-P` with P = 1, 4, 20 and 40: for `expac` and `expac-pixels`.
    - `occluded` and `occluded-interpolated`: the first `cnn`'s accuracy with the model's glimpses filled in
      the mean colour. It starts at no glimpse, and a gist covers nothing. Folds have no such view.

    `train`, `samples-P` and `occluded` use at most 2,000 images.

    Attributes:
        runs: For each method and seed: `name`, `seed`, `images`, `images_per_second`, `training_seconds` and
            `epochs`. By glimpse, `accuracy`, `interval`, `area` and `pixels_read`. At the end,
            `balanced_accuracy`, `auc`, `auc_interval` and each class's `recall`. With boxes, `found`.
        methods: The same over `seeds`, with `views`, the paired `advantages` of `own` over the other views,
            `by_samples`, `gain_peak`, `several_peaks` and `notes`.
        differences: For each pair of methods, `first` minus `second` by glimpse, with its `interval`.
        claims: For a paper's experiment, each with `text`, `holds` and what was `measured`.
        protocol, recipe: The conditions in words, and what must stay the same to go on.
        sources: A digest of the file of each method of your own.

    `nextlook.compare` has an example.
    """

    title: str
    protocol: list[str] = Field(default_factory=list)
    runs: list[Run] = Field(default_factory=list)
    methods: list[Summary] = Field(default_factory=list)
    differences: list[Difference] = Field(default_factory=list)
    sources: dict[str, str] = Field(default_factory=dict)  # for a user's own methods, a digest of each file
