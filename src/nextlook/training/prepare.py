"""From a data set to what the trainer works on."""

from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np

from nextlook.core.space import Ints, Space
from nextlook.data.cache import UNKNOWN, ImageCache, conversions_in
from nextlook.data.canvases import Stored, odd_channels
from nextlook.data.columns import Columns
from nextlook.data.dataset import (
    Splits,
    check_classes,
    evenly_spaced,
    known_by_index,
    sorted_classes,
)
from nextlook.data.formats.boxes import empty_class
from nextlook.data.formats.tables import origin_of
from nextlook.data.problems import UNREADABLE, Report, warn_of
from nextlook.data.splitting import FEWEST_FOR_CALIBRATION, SPLITS, SplitRecord
from nextlook.distributed import ALONE, Ranks
from nextlook.errors import UnreadableImageError, UsageError, listed
from nextlook.methods.base import Workload
from nextlook.methods.layout import Survey
from nextlook.methods.registry import is_own
from nextlook.model.config import ModelConfig, StopConfig
from nextlook.nn.backbone import Backbone
from nextlook.progress import Show, quietly
from nextlook.scenes.images import name_of
from nextlook.training import checks
from nextlook.training.images import Images
from nextlook.training.partition import Partition, given_splits
from nextlook.training.request import Request

_SIZE_SAMPLE = 101
_MOST_REPEATS = 16


@dataclass(frozen=True)
class Prepared:
    request: Request  # with its method chosen
    config: ModelConfig
    space: Space
    backbone: Backbone | None  # a frozen one
    train: Images
    validation: Images  # shuffled, so that any first few stand for them all
    splits: SplitRecord
    digest: str  # changes with any image, label or split
    advice: str  # in case the model ends at chance
    summary: list[str]  # for the user


@dataclass(frozen=True)
class _Outline:
    """What a sample of the scenes decides."""

    request: Request
    survey: Survey
    space: Space
    steps: int
    backbone: Backbone | None

    def workload(self, channels: int, classes: list[str], images: int) -> Workload:
        return self.request.workload(self.space, self.steps, channels, classes, images, self.survey)


def prepare(
    splits: Splits,
    request: Request,
    show: Show = quietly,
    report: Report = warn_of,
    ranks: Ranks = ALONE,
    columns: Columns | None = None,
) -> Prepared:
    with ranks.together(patient=True):
        given = given_splits(splits)
        examples = [example for some in given.values() for example in some]
        check_classes(len({example.label for example in examples}))
        cache = ImageCache(examples)
        outline = _outlined(given, cache, request, show)
    if ranks.size > 1:
        cache.fill(outline.space.canvas, ranks, show)
    with ranks.together(patient=True):
        decoded = cache.decoded(outline.space.canvas, show)
        report(UNREADABLE, decoded.problems)
        (conversions := conversions_in(decoded.canvases.rows, examples)).warn_of_losses()
        sizes = decoded.canvases.rows[["height", "width"]].tolist()
        for size, place in {sizes[at]: at for at in np.flatnonzero(decoded.fingerprints != UNKNOWN)}.items():
            try:
                outline.space.check_size(size)
            except UnreadableImageError as error:
                raise UsageError(f"{name_of(examples[place].source, int(place))}: {error}") from error
        partition = Partition.of(given, decoded.fingerprints, request.recipe, request.origin.splits)
        prepared = _assembled(outline, partition, decoded.canvases, columns or {})
    sources = {"Labels": origin_of(splits), "Converted": conversions.harmless}
    told = [f"{what}: {text}." for what, text in sources.items() if text]
    return replace(prepared, summary=[*told, *_summary(prepared, partition, ranks)])


def _outlined(given: Splits, cache: ImageCache, request: Request, show: Show) -> _Outline:
    """It decodes only a sample, and refuses what is past a limit."""
    training, empty = given["train"], request.recipe.empty
    if empty is not None and empty not in (labels := sorted_classes(each.label for each in training)):
        raise UsageError(
            f"No training image is of the class '{empty}'. Choose --empty from: {listed(labels)}."
        )
    rows, problems = cache.survey(evenly_spaced(len(training), _SIZE_SAMPLE), show)
    if not len(rows := rows[rows["fingerprint"] != UNKNOWN]):
        raise UsageError(f"The training images cannot be read: {listed(problems, 3)}")
    survey = Survey(
        rows[["height", "width"]].tolist(),
        [box for example in training for box, _ in example.boxes],
        empty_class(training) if empty is None else empty,
        any(example.boxes for some in given.values() for example in some),
    )
    request = request.for_scenes(survey.sizes)
    method, earlier = request.method, request.origin.config
    if earlier is None:
        space, steps = method.layout(request.layout, survey)
        checks.warn_of_shrinking(request, space, survey)
    else:  # it keeps its layout, since even renaming a file can change the sample of sizes
        space, steps = earlier.parsed_for(method)[0], earlier.stop.steps
    checks.check_layout(request, space, steps)
    checks.warn_of_idle_boxes(request, survey)
    outline = _Outline(request, survey, space, steps, request.frozen_backbone())
    if not (earlier or outline.backbone or is_own(method)):
        checks.check_limits(
            request, outline.workload(odd_channels(rows["bands"])[0], ["", "1"], len(training))
        )
    return outline


def _assembled(outline: _Outline, partition: Partition, stored: Stored, columns: Columns) -> Prepared:
    request, trained, labels = outline.request, outline.request.origin.trained, partition.labels
    classes = sorted_classes(label for some in labels.values() for label in some)
    classes = [*dict.fromkeys([*(trained.classes if trained else ()), *classes])]
    number = {name: index for index, name in enumerate(classes)}

    def images(places: Ints) -> Images:
        examples = partition.examples_at(places)
        numbers = np.array([number[example.label] for example in examples], np.int64)
        return Images.of(
            examples, stored.among(places), numbers, number if request.method.takes_boxes else {}
        )

    train, in_use = images(partition.members["train"]), stored.among(partition.used)
    channels, white = checks.common_units(in_use, partition.examples_at(partition.used), trained)
    workload = outline.workload(channels, classes, len(train))
    remedies, budget = request.method.remedies(workload), "--epochs" if request.recipe.epochs else "--minutes"
    checks.check_amounts(labels, classes, partition.wants_test, _it_would_help(remedies))
    settings, backbone, space = request.settings(workload), outline.backbone, outline.space
    network = None
    if backbone is None:
        space.check_batch(min(len(train), settings.batch_size), channels, settings.turn)
    else:
        checks.warn_of_idle_augmentation(settings, partition.examples)
        side, least = space.backbone_sides()
        network = backbone.configured(side, channels, white in (1, 255), request.recipe.backbone_side, least)
    config = ModelConfig(
        method=request.method_name,
        own_method=is_own(request.method),
        classes=tuple(classes),
        geometry=space.model_dump(mode="json"),
        preprocessing=trained.preprocessing if trained else train.canvases.preprocessing(channels, white),
        backbone=network,
        sensor=request.own.sensor_name,
        stop=StopConfig(steps=outline.steps),
        settings=settings.model_dump(mode="json"),
        known_by_index=known_by_index(partition.examples),
        types=tuple(sorted({*in_use.types, *(trained.types if trained else ())})),
        repeats=_repeats(train.labels.bincount(minlength=len(classes)).tolist(), settings.balance),
        decoding=partition.examples[0].decoding,
        columns=columns,
        pixel_size=checks.common_pixel_size(in_use, space),
    )
    validation = images(partition.validation_order(request.recipe.seed, rare_first=bool(config.repeats)))
    if request.origin.checkpoint:  # it goes on as it began, though its backbone may have moved
        config = request.origin.checkpoint.config.model_copy(update={"backbone": network})
    record, digest = partition.record(request.origin.splits), _digest(partition, train)
    advice = request.method.advice or _it_would_help([f"raise {budget}", *remedies])
    return Prepared(request, config, space, backbone, train, validation, record, digest, advice, [])


def _it_would_help(remedies: list[str]) -> str:
    return f"It may help to {', or to '.join(remedies)}." if remedies else ""


def _repeats(counts: list[int], balance: float) -> tuple[int, ...]:
    """Whole numbers, so that every epoch is alike, and Bayes' rule undoes them exactly."""
    repeats = [
        min(_MOST_REPEATS, max(1, int(balance * max(counts) / count))) if count else 1 for count in counts
    ]
    return tuple(repeats) if max(repeats) > 1 else ()


def _digest(partition: Partition, train: Images) -> str:
    contents = {
        name: list(zip(partition.fingerprints[places].tolist(), partition.labels[name], strict=True))
        for name, places in partition.members.items()
    }
    if train.boxes:
        contents["boxes"] = [
            (at, repr(sorted(map(tuple, each.tolist())))) for at, each in train.boxes.items()
        ]
    return blake2b(repr(contents).encode(), digest_size=16).hexdigest()


def _summary(prepared: Prepared, partition: Partition, ranks: Ranks) -> list[str]:
    config, request, members = prepared.config, prepared.request, partition.members
    counts = ", ".join(f"{count:,} {name}" for name in SPLITS if (count := len(members[name])))
    if boxed := len(prepared.train.boxes):
        counts += f"; {boxed:,} of those for training have boxes"
    lines = [f"{len(config.classes)} classes; images: {counts}."]
    if request.reason:
        lines.append(f"The method is {config.method}, since {request.reason}. --method chooses another.")
    what = config.method + (f" in {ranks.size} processes" if ranks.size > 1 else "")
    lines.append(f"Training {what}: {config.describe(prepared.space)}.")
    if (empty := config.settings.get("empty_class", -1)) >= 0:
        lines.append(f"'{config.classes[empty]}' is taken to mean that there is nothing to find (--empty).")
    repeated = zip(config.classes, config.repeats, strict=False)
    if rare := [f"'{name}' {times} times" for name, times in repeated if times > 1]:
        lines.append(
            f"An epoch holds the images of {listed(rare)}. The probabilities are corrected for that."
        )
    aside = members["calibration"].tolist()
    groups = len({partition.examples[place].group or place for place in aside})
    if request.recipe.calibration and not aside:
        lines.append(
            f"No images are set aside for `calibrate`, which takes {FEWEST_FOR_CALIBRATION:,} distinct ones "
            "to train on. It will need new labelled images, or --split test."
        )
    elif groups < min(100, len(aside)):
        lines.append(f"`calibrate` counts one image a group, so it has {groups}. It may need new ones.")
    return lines
