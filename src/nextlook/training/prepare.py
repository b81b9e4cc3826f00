"""From a data set to what the trainer works on."""

from collections import Counter
from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.geometry import Geometry, as_grid
from nextlook.core.pyramid import Pyramid
from nextlook.core.scene import Scene
from nextlook.core.space import Space
from nextlook.data.cache import UNKNOWN, ImageCache, conversions_in
from nextlook.data.canvases import Canvases, Stored, odd_channels, to_canvas
from nextlook.data.columns import Columns
from nextlook.data.dataset import (
    UNSPLIT,
    Example,
    Splits,
    check_classes,
    evenly_spaced,
    known_by_index,
    sorted_classes,
    strangers,
)
from nextlook.data.formats.boxes import empty_class
from nextlook.data.formats.torch_dataset import Item
from nextlook.data.problems import UNREADABLE, Report, warn_of
from nextlook.data.splitting import (
    GROUPS,
    INHERITED,
    SPLITS,
    SplitRecord,
    group_keys,
    set_aside,
    shuffled,
    straddling_groups,
)
from nextlook.data.store import Index
from nextlook.errors import UnreadableImageError, UsageError, listed, warn
from nextlook.methods.base import Method
from nextlook.methods.layout import Survey
from nextlook.methods.registry import built_in, is_own
from nextlook.model.config import ModelConfig, OwnCode, StopConfig
from nextlook.nn.backbone import Backbone
from nextlook.progress import Show, quietly
from nextlook.scenes.conversions import Decoding
from nextlook.scenes.images import name_of
from nextlook.training.checks import (
    check_amounts,
    check_batch,
    check_layout,
    check_limits,
    check_sizes,
    common_channels,
    common_pixel_size,
    warn_of_mixed_units,
    warn_of_shrinking,
)
from nextlook.training.options import Options
from nextlook.training.origin import Origin

_SIZE_SAMPLE = 101
_MOST_REPEATS = 16
_LEADING = 16  # validation images, shared among the classes
_PATCH_SIDE = 56  # at least, for a backbone in a pyramid

Members = dict[str, NDArray[np.int64]]  # a split's name to its places among the examples


@dataclass(frozen=True)
class Images:
    canvases: Stored
    labels: Tensor  # (images,)
    items: dict[int, Item]  # by place, those that come from a torch data set
    boxes: dict[int, list[tuple[int, ...]]]  # by place: each box's top, left, height, width and class
    decoding: Decoding

    def __len__(self) -> int:
        return len(self.labels)

    def padded_boxes(self, places: NDArray[np.int64]) -> tuple[Tensor, Tensor]:
        """As `Batch` has them, in the scenes' own pixels."""
        given = [self.boxes.get(place, []) for place in places.tolist()] if self.boxes else []
        padded = torch.full((len(places), max([1, *map(len, given)]), 5), torch.nan)
        for row, boxes in enumerate(given):
            padded[row, : len(boxes)] = torch.tensor(boxes).view(-1, 5)
        return padded[..., :4], padded[..., 4].nan_to_num().long()

    def scenes(self, places: NDArray[np.int64], seed: int) -> list[Scene]:
        """A torch data set's are read afresh, with `seed` for their augmentation."""
        return [
            Example(replace(self.items[place], seed=seed), "", decoding=self.decoding).open()
            if place in self.items
            else self.canvases[place]
            for place in places.tolist()
        ]


@dataclass(frozen=True)
class Prepared:
    config: ModelConfig
    space: Space
    train: Images
    validation: Images  # shuffled, so that any first few stand for them all
    splits: SplitRecord
    digest: str  # changes with any image, label or split
    own: OwnCode
    backbone: Backbone | None
    origin: Origin
    for_calibration: int  # images set aside, or their groups
    conversions: str = ""  # those that lose nothing, in words

    def training_canvases(self, places: NDArray[np.int64], seed: int | None = None) -> Tensor:
        """(places, height, width, channels), in the training images' units. See `Images.scenes`."""
        units, stored = self.config.preprocessing, self.train.canvases
        assert isinstance(stored, Canvases)
        if seed is None or not self.train.items:
            stacked = stored.stacked(places, units.channels, units.white)
            return torch.from_numpy(units.filled(stacked.numpy())) if stacked.is_floating_point() else stacked
        fresh = (to_canvas(scene, *stored.size) for scene in self.train.scenes(places, seed))
        return torch.from_numpy(
            np.stack([units.conform(each.astype(np.float32), each.dtype) for each in fresh])
        )


def prepare(
    splits: Splits,
    options: Options,
    show: Show,
    report: Report = warn_of,
    backbone: Backbone | None = None,
    own: OwnCode | None = None,
    origin: Origin | None = None,
    columns: Columns | None = None,
) -> Prepared:
    """A run keeps its `origin`'s layout, since even renaming a file can change the sample of sizes."""
    own, origin = own or OwnCode(), origin or Origin()
    earlier, trained = origin.config, origin.config if origin.splits else None
    method, given = own.method or built_in(options.method), _given_splits(splits)
    examples = [example for some in given.values() for example in some]
    check_classes(len({example.label for example in examples}))
    cache, decoding = ImageCache(examples), examples[0].decoding
    survey, space, steps = _laid_out(given, cache, options, method, earlier, show)
    check_layout(method, space, steps, own, backbone)
    decoded = cache.decoded(space.canvas, show)
    report(UNREADABLE, decoded.problems)
    (conversions := conversions_in(decoded.canvases.rows, examples)).warn_of_losses()
    sizes = decoded.canvases.rows[["height", "width"]].tolist()
    for size, place in {
        sizes[each]: each for each in np.flatnonzero(decoded.fingerprints != UNKNOWN)
    }.items():
        try:
            space.check_size(size)
        except UnreadableImageError as error:
            raise UsageError(f"{name_of(examples[place].source, int(place))}: {error}") from error

    members = _assign_splits(given, examples, decoded.fingerprints, options, origin.splits)
    labels = {name: [examples[place].label for place in places] for name, places in members.items()}
    classes = sorted_classes(label for some in labels.values() for label in some)
    classes = [*dict.fromkeys([*(trained.classes if trained else ()), *classes])]
    check_amounts(labels, classes, wants_test=len(given) == 1)
    number = {name: index for index, name in enumerate(classes)}

    def images(places: NDArray[np.int64]) -> Images:
        numbers = [number[examples[place].label] for place in places]
        sources = enumerate(examples[place].source for place in places)
        items = {row: source for row, source in sources if isinstance(source, Item)}
        known = {
            row: [(*box, number[label]) for box, label in examples[place].boxes if label in number]
            for row, place in enumerate(places)
            if examples[place].boxes and method.takes_boxes
        }
        return Images(
            decoded.canvases.among(places), torch.tensor(numbers, dtype=torch.long), items, known, decoding
        )

    train, used = images(members["train"]), np.concatenate([members["train"], members["validation"]])
    in_use = decoded.canvases.among(used)
    channels = common_channels(in_use, [examples[place] for place in used])
    if trained and {channels, trained.preprocessing.channels} not in ({channels}, {1, 3}):
        raise UsageError(
            f"The images have {channels} channel(s), and the model in --from takes "
            f"{trained.preprocessing.channels}."
        )
    channels = trained.preprocessing.channels if trained else channels
    settings = options.settings_for(
        method,
        space,
        steps,
        channels,
        len(classes),
        len(train),
        survey=survey,
        empty_class=number.get(survey.empty_class or ""),
    )
    white = trained.preprocessing.white if trained else in_use.white
    warn_of_mixed_units(in_use, [examples[place] for place in used], white)
    network = None
    if backbone is not None and isinstance(space, Pyramid):
        # Nothing is cached, so the pictures stay small.
        network = backbone.configured(
            space.patch, channels, white in (1, 255), options.backbone_side, _PATCH_SIDE
        )
    elif backbone is not None:
        if settings.flip or settings.turn or settings.shift or settings.jitter:
            warn(
                "With a backbone, 'flip', 'turn', 'shift' and 'jitter' have no effect: each glimpse is "
                "encoded once."
            )
        if known_by_index(examples):
            warn("With a backbone, the data set's own augmentation is drawn just once for each image.")
        geometry = as_grid(space, "A backbone")
        side = geometry.footprint if geometry.retina else geometry.glimpse
        network = backbone.configured(side, channels, white in (1, 255), options.backbone_side)
    elif space.canvas is not None:
        check_batch(min(len(train), settings.batch_size), space.canvas, channels)
        if settings.turn and (canvas := space.canvas)[0] != canvas[1]:
            warn(
                f"A canvas of {canvas[0]}×{canvas[1]} takes only half turns. For quarters, give a square "
                "--size."
            )
    config = ModelConfig(
        method=options.method,
        own_method=is_own(method),
        classes=tuple(classes),
        geometry=space.model_dump(mode="json"),
        preprocessing=trained.preprocessing if trained else train.canvases.preprocessing(channels, white),
        backbone=network,
        sensor=own.sensor_name,
        stop=StopConfig(steps=steps),
        settings=settings.model_dump(mode="json"),
        known_by_index=known_by_index(examples),
        types=tuple(sorted({*in_use.types, *(trained.types if trained else ())})),
        repeats=_repeats(train.labels.bincount(minlength=len(classes)).tolist(), settings.balance),
        decoding=decoding,
        columns=columns or {},
        pixel_size=common_pixel_size(in_use, space),
    )
    record = {name: decoded.fingerprints[places] for name, places in members.items()}
    contents = {name: list(zip(record[name].tolist(), labels[name], strict=True)) for name in record}
    if train.boxes:
        contents["boxes"] = [(place, repr(sorted(each))) for place, each in train.boxes.items()]
    digest = blake2b(repr(contents).encode(), digest_size=16).hexdigest()
    held_out = members["validation"][shuffled(np.arange(len(members["validation"])), options.seed)]
    if config.repeats:
        held_out = _rare_first(held_out, [examples[place].label for place in held_out])
    groups = [
        group_keys(examples[place].group for place in used),
        origin.splits.get(GROUPS, record["train"][:0]),
    ]
    record |= {GROUPS: np.unique(np.concatenate(groups))} if any(map(len, groups)) else {}
    if trained:
        shaped = [origin.splits[name] for name in ("train", "validation", INHERITED) if name in origin.splits]
        record[INHERITED] = np.setdiff1d(np.concatenate(shaped), decoded.fingerprints[used])
    return Prepared(
        config,
        space,
        train,
        images(held_out),
        record,
        digest,
        own,
        backbone,
        origin,
        len({examples[place].group or place for place in members["calibration"].tolist()}),
        conversions.harmless,
    )


def cache_for(
    splits: Splits, options: Options, method: type[Method], origin: Origin
) -> tuple[ImageCache, tuple[int, int] | None]:
    """The cache and the canvas that `prepare` will use."""
    given = _given_splits(splits)
    cache = ImageCache([example for some in given.values() for example in some])
    return cache, _laid_out(given, cache, options, method, origin.config, quietly)[1].canvas


def _laid_out(
    given: Splits,
    cache: ImageCache,
    options: Options,
    method: type[Method],
    earlier: ModelConfig | None,
    show: Show,
) -> tuple[Survey, Space, int]:
    """With the steps. It decodes only a sample, and refuses what is past a limit."""
    examples = [example for some in given.values() for example in some]
    boxes = [box for example in given["train"] for box, _ in example.boxes]
    if method.takes_boxes and not boxes and any(example.boxes for example in examples):
        warn("None of the boxes is on a training image, so training has only the labels.")
    survey = Survey([], boxes, empty_class(given["train"]))
    if issubclass(method.space_class, Pyramid):
        check_sizes(method, options, earlier, examples, survey)
    sample = _sample(cache, len(given["train"]), show)
    survey = replace(survey, sizes=sample[["height", "width"]].tolist())
    if earlier is not None:
        return survey, earlier.parsed_for(method)[0], earlier.stop.steps
    space, steps = method.layout(options, survey)
    warn_of_shrinking(options, space, survey)
    if isinstance(space, Geometry) and not (options.backbone or is_own(method)):
        space.check_steps(steps)
        check_limits(method, options, space, steps, odd_channels(sample["bands"])[0], given["train"])
    return survey, space, steps


def _rare_first(places: NDArray[np.int64], labels: list[str]) -> NDArray[np.int64]:
    """A short validation scores only the first few images, which must hold every class."""
    met, each, is_late = Counter[str](), max(1, _LEADING // len(set(labels) or {""})), []
    for label in labels:
        met[label] += 1
        is_late.append(met[label] > each)
    return places[np.argsort(is_late, kind="stable")]


def _repeats(counts: list[int], balance: float) -> tuple[int, ...]:
    """Whole numbers, so that every epoch is alike, and Bayes' rule undoes them exactly."""
    repeats = [
        min(_MOST_REPEATS, max(1, int(balance * max(counts) / count))) if count else 1 for count in counts
    ]
    return tuple(repeats) if max(repeats) > 1 else ()


def _given_splits(splits: Splits) -> Splits:
    pool = [*splits.get("train", []), *splits.get(UNSPLIT, [])]
    if not pool:
        raise UsageError(
            f"The data has only: {listed(splits)}. Add a 'train' split, or give it without splits."
        )
    if straddling := straddling_groups(splits):
        found = listed(f"'{group}' ({' and '.join(names)})" for group, names in straddling.items())
        raise UsageError(
            f"These groups are in more than one split: {found}. Move each into one, or drop the split column."
        )
    if others := strangers({**splits, "train": pool}):
        theirs = sorted({example.label for example in splits[others[0]]})
        raise UsageError(
            f"The {others[0]} split shares no class with training: it has {listed(theirs)}. "
            "Give it a folder for each class or a table of labels, or move it away."
        )
    return {"train": pool} | {name: splits[name] for name in ("validation", "test") if name in splits}


def _sample(cache: ImageCache, pool: int, show: Show) -> Index:
    rows, problems = cache.survey(evenly_spaced(pool, _SIZE_SAMPLE), show)
    if not len(rows := rows[rows["fingerprint"] != UNKNOWN]):
        raise UsageError(f"The training images cannot be read: {listed(problems, 3)}")
    return rows


def _assign_splits(
    given: Splits,
    examples: list[Example],
    fingerprints: NDArray[np.int64],
    options: Options,
    known: SplitRecord,
) -> Members:
    """Keep the given splits, and take the missing ones out of the training images.

    Each is sorted by content, so that renaming or reordering files changes nothing.
    """
    members, start, images = {}, 0, fingerprints.tolist()
    for name, some in given.items():
        readable = (place for place in range(start, start + len(some)) if images[place] != UNKNOWN)
        members[name] = np.array(sorted(readable, key=lambda at: (images[at], examples[at].label)), np.int64)
        start += len(some)
    pool = members["train"]
    if not len(pool):
        raise UsageError("None of the training images can be read. `nextlook check` lists their faults.")
    wanted = ({"validation", "calibration"} if options.calibration else {"validation"}) - set(given)
    if len(given) == 1:
        wanted.add("test")
    labels, groups = [examples[place].label for place in pool], [examples[place].group for place in pool]
    made = set_aside(fingerprints[pool], labels, wanted, options.seed_of_split, groups, known)
    members |= {name: pool[np.isin(fingerprints[pool], part)] for name, part in made.items()}
    return {name: members.get(name, pool[:0]) for name in SPLITS}
