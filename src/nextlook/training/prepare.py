"""From a data set to what the trainer works on."""

from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import islice
from statistics import median_low
from typing import Any

import numpy as np

from nextlook.core.calibration import Calibration
from nextlook.core.geometry import Geometry
from nextlook.core.space import Ints, Space
from nextlook.data.areas import in_areas
from nextlook.data.catalog import Catalog, Extents, Facts
from nextlook.data.columns import Columns
from nextlook.data.dataset import Described, Splits, evenly_spaced, known_by_index
from nextlook.data.formats.boxes import empty_class
from nextlook.data.formats.good_parts import good_class
from nextlook.data.formats.tables import origin_of
from nextlook.data.problems import UNREADABLE, Report, warn_of
from nextlook.data.readers import read_data
from nextlook.data.splitting import SPLITS, SplitRecord
from nextlook.data.stored import Form, Stored
from nextlook.data.units import odd_channels
from nextlook.distributed import ALONE, Ranks
from nextlook.errors import UnreadableImageError, UsageError, listed
from nextlook.methods.base import Workload
from nextlook.methods.layout import Survey
from nextlook.methods.registry import is_own
from nextlook.model.config import ModelConfig, StopConfig
from nextlook.model.ordinary import with_record
from nextlook.nn.backbone import Backbone, BackboneConfig
from nextlook.progress import Show, quietly
from nextlook.scenes.areas import Area
from nextlook.tasks.several_labels import SeveralLabels
from nextlook.training import checks, good_parts
from nextlook.training.images import Images
from nextlook.training.partition import Partition, given_splits
from nextlook.training.request import Request

_SIZE_SAMPLE = 101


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
    promise: Calibration | None = None  # that holds once the method has concluded


@dataclass(frozen=True)
class _Outline:
    """What a sample of the scenes decides."""

    catalog: Catalog
    request: Request
    survey: Survey
    space: Space
    steps: int
    backbone: Backbone | None

    def workload(self, channels: int, classes: list[str], images: int) -> Workload:
        return self.request.workload(self.space, self.steps, channels, classes, images, self.survey)

    def backbone_config(self, channels: int, white: float | None) -> BackboneConfig | None:
        if self.backbone is None:
            return None
        side, asked = self.space.backbone_side(), self.request.recipe.backbone_side
        return self.backbone.configured(side, channels, white in (1, 255), asked)


def read_for_training(
    data: Any, boxes: Any, request: Request, report: Report = warn_of
) -> tuple[Splits, Request]:
    """The data, with huge scenes cut into areas, and the request with what the data settles."""
    splits = read_data(data, report, request.decoding, labelling=(labelling := request.labelling(boxes)))
    request = request.for_labels(good_class(splits))
    if isinstance(splits, Described) and splits.point_size:
        request = request.assuming(point_size=splits.point_size)
    if boxes is not None and sum(map(len, splits.values())) == 1:  # people seldom box all of a mosaic
        request = request.assuming(partial=True)
    return in_areas(splits, labelling, is_partial=request.partial), request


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
        several = isinstance(request.task(examples), SeveralLabels)  # unusable labels are refused at once
        checks.check_labelling(request, given["train"], several)
        outline = _outlined(given, Catalog(examples), request, several, show)
    catalog, space = outline.catalog, outline.space
    form = Form(space.canvas, outline.request.method.levels_read(space))
    needed = range(len(examples) - len(given.get("test", ())))  # of the test images, only the fingerprints
    if ranks.size > 1:
        catalog.share(form, needed, ranks, show)
    with ranks.together(patient=True):
        stored, facts = catalog.keep(form, needed, show)
        report(UNREADABLE, facts.problems)
        facts.conversions.warn_of_losses()
        _check_sizes(space, catalog, facts.sizes)
        scaled = iter(catalog.examples)  # whose boxes are at the model's pixel size
        given = {name: list(islice(scaled, len(some))) for name, some in given.items()}
        partition = Partition.of(
            given,
            facts.fingerprints,
            request.recipe,
            request.origin.splits,
            several=several,
            partial=request.partial,
            sets_aside=request.good is None,
        )
        if request.good is not None:
            seed, known = request.recipe.seed_of_split, request.origin.splits
            partition = good_parts.with_held_out(partition, request.good, request.false_alarms, seed, known)
        prepared = _assembled(outline, partition, stored, columns or {})
    side = splits.point_size if isinstance(splits, Described) else None
    points = side and f"each stands for a square of {side} pixels. --point-size sets another"
    areas = [each.source for each in examples if isinstance(each.source, Area)]
    cut = (
        areas
        and f"{len({each.origin for each in areas}):,} scene(s) gave {len(areas):,}, which count as images"
    )
    sources = {
        "Labels": origin_of(splits),
        "Points": points,
        "Areas": cut,
        "Converted": facts.conversions.harmless,
    }
    told = [f"{what}: {text}." for what, text in sources.items() if text]
    return replace(prepared, summary=[*told, *_summary(prepared, partition, ranks)])


def _outlined(given: Splits, catalog: Catalog, request: Request, several: bool, show: Show) -> _Outline:
    """It decodes only a sample, and refuses what is past a limit."""
    training, empty = given["train"], request.recipe.empty
    places, earlier = evenly_spaced(len(training), _SIZE_SAMPLE), request.origin.config
    rough, finds = _glanced(catalog, places, show), several and any(each.boxes for each in training)
    request = request.for_scenes(_survey(catalog, len(training), empty, several, rough).sizes, finds)
    method = request.method
    if not issubclass(method.space_class, Geometry):  # so the scenes keep their own pixels
        if stated := rough.pixel_sizes[rough.pixel_sizes > 0].tolist():
            catalog = catalog.at_pixel_size((earlier and earlier.pixel_size) or median_low(stated))
            rough = _glanced(catalog, places, show)
        space, _ = _layout(request, _survey(catalog, len(training), empty, several, rough))
        _check_sizes(space, catalog, catalog.headers().sizes)  # first, since large scenes decode slowly
    sample = _decoded(catalog, places, show)
    survey = _survey(catalog, len(training), empty, several, sample)
    space, steps = _layout(request, survey)
    if earlier is None:
        checks.warn_of_shrinking(request, space, survey)
    checks.check_layout(request, space, steps)
    checks.warn_of_idle_boxes(request, survey)
    outline = _Outline(catalog, request, survey, space, steps, request.frozen_backbone())
    if not (earlier or outline.backbone or is_own(method)):
        checks.check_limits(
            request,
            outline.workload(odd_channels(sample.bands[sample.bands > 0])[0], ["", "1"], len(training)),
        )
    return outline


def _layout(request: Request, survey: Survey) -> tuple[Space, int]:
    """An earlier model keeps its own, since even renaming a file can change the sample of sizes."""
    if earlier := request.origin.config:
        return request.method.layout_after(earlier.parsed_for(request.method)[0], survey), earlier.stop.steps
    return request.method.layout(request.layout, survey)


def _glanced(catalog: Catalog, places: list[int], show: Show) -> Extents:
    """By their headers, if they have any."""
    headers = catalog.headers(places)
    return headers if headers.sizes.any() else _decoded(catalog, places, show)


def _decoded(catalog: Catalog, places: list[int], show: Show) -> Facts:
    if not (sample := catalog.survey(places, show)).sizes.any():
        raise UsageError(f"The training images cannot be read: {listed(sample.problems, 3)}")
    return sample


def _survey(catalog: Catalog, training: int, empty: str | None, several: bool, sample: Extents) -> Survey:
    """Of the first examples, which are for training."""
    examples = catalog.examples[:training]
    return Survey(
        [(height, width) for height, width in sample.sizes.tolist() if height],
        [box for example in examples for box, _ in example.boxes],
        empty_class(list(examples)) if empty is None and not several else empty,
        any(example.boxes for example in catalog.examples),
        len({name for each in examples for name in (each.names if several else [each.label])}),
        several,
    )


def _check_sizes(space: Space, catalog: Catalog, sizes: Ints) -> None:
    for place in np.unique(sizes, axis=0, return_index=True)[1].tolist():
        try:
            if sizes[place].all():  # or it is unreadable
                space.check_size(tuple(sizes[place].tolist()))
        except UnreadableImageError as error:
            raise UsageError(f"{catalog.name(place)}: {error}") from error


def _assembled(outline: _Outline, partition: Partition, stored: Stored, columns: Columns) -> Prepared:
    request, trained = outline.request, outline.request.origin.trained
    every = partition.examples_at(np.concatenate([*partition.members.values()]))
    task = request.task(every)
    classes = list(task.classes)
    number = {name: index for index, name in enumerate(classes)}
    if request.good is None:  # the training images alone must suit the task too
        task.of(partition.examples_at(partition.members["train"]))
    else:
        number = {name: 1 for each in every for _, name in each.boxes}

    def images(places: Ints) -> Images:
        examples = partition.examples_at(places)
        return Images.of(
            examples,
            stored.among(places),
            task.targets(examples),
            number if request.method.takes_boxes else {},
        )

    train, in_use = images(partition.members["train"]), stored.among(partition.used)
    channels, white = checks.common_units(in_use, partition.examples_at(partition.used), trained)
    workload = outline.workload(channels, classes, len(train))
    remedies, budget = request.method.remedies(workload), "--epochs" if request.recipe.epochs else "--minutes"
    if request.good is None:
        checks.check_amounts(partition, task, request.method.takes_boxes, _it_would_help(remedies))
    settings, backbone, space = request.settings(workload), outline.backbone, outline.space
    checks.check_settings(settings, workload, backbone is not None, partition.examples)
    network, repeats = (
        outline.backbone_config(channels, white),
        task.repeats(train.labels.numpy(), settings.balance),
    )
    config = ModelConfig(
        method=request.method_name,
        own_method=is_own(request.method),
        **task.saved(),
        geometry=space.model_dump(mode="json"),
        preprocessing=trained.preprocessing if trained else train.canvases.preprocessing(channels, white),
        backbone=network,
        sensor=request.own.sensor_name,
        stop=StopConfig(steps=outline.steps),
        settings=settings.model_dump(mode="json"),
        known_by_index=known_by_index(partition.examples),
        types=tuple(sorted({*in_use.types, *(trained.types if trained else ())})),
        repeats=() if request.method.knows_frequencies else repeats,
        decoding=partition.examples[0].decoding.model_copy(update={"pixel_size": None}),
        columns=columns,
        **(
            {"pixel_size": size}
            if (size := outline.catalog.pixel_size)
            else checks.pixel_sizes(in_use, space)
        ),
    )
    rare_first = bool(config.repeats) or outline.survey.several_labels
    validation = images(partition.validation_order(request.recipe.seed, rare_first=rare_first))
    if request.origin.checkpoint:  # it goes on as it began, though its backbone may have moved
        config = request.origin.checkpoint.config.model_copy(update={"backbone": network})
    else:
        config = with_record(config, request.own, train.canvases)
    record, digest = partition.record(request.origin.splits), _digest(partition, train)
    advice = request.method.advice or _it_would_help([f"raise {budget}", *remedies])
    rate, steps = request.false_alarms, outline.steps
    promise = None if request.good is None else good_parts.promise_of(train, validation, rate, steps)
    return Prepared(request, config, space, backbone, train, validation, record, digest, advice, [], promise)


def _it_would_help(remedies: list[str]) -> str:
    return f"It may help to {', or to '.join(remedies)}." if remedies else ""


def _digest(partition: Partition, train: Images) -> str:
    contents = {
        name: [(int(partition.fingerprints[place]), partition.examples[place].label) for place in places]
        for name, places in partition.members.items()
    }
    if train.boxes:
        contents["boxes"] = [
            (at, repr(sorted(map(tuple, each.tolist())))) for at, each in train.boxes.items()
        ]
    return blake2b(repr(contents).encode(), digest_size=16).hexdigest()


def _of_boxes(partition: Partition, is_partial: bool) -> list[str]:
    counts = {
        name: sum(len(each.boxes) for each in partition.examples_at(places))
        for name, places in partition.members.items()
    }
    rest = (
        "is unknown. If everything is boxed, add --no-partial"
        if is_partial
        else "is empty ground. If things were left out, add --partial"
    )
    told = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return [f"Boxes: {told}. What is not boxed {rest}."]


def _summary(prepared: Prepared, partition: Partition, ranks: Ranks) -> list[str]:
    config, request, members = prepared.config, prepared.request, partition.members
    counts = ", ".join(f"{count:,} {name}" for name in SPLITS if (count := len(members[name])))
    if boxed := len(prepared.train.boxes):
        counts += f"; {boxed:,} of those for training have boxes"
    if isinstance(config.task_of, SeveralLabels):
        lines = [f"Any number of these in a scene: {listed(config.classes, 12)}. Images: {counts}."]
        lines += _of_boxes(partition, request.partial) if boxed else []
    else:
        lines = [
            f"Images: {counts}." if prepared.promise else f"{len(config.classes)} classes; images: {counts}."
        ]
    if request.reason:
        lines.append(f"The method is {config.method}, since {request.reason}. --method chooses another.")
    what = config.method + (f" in {ranks.size} processes" if ranks.size > 1 else "")
    lines.append(f"Training {what}: {config.describe(prepared.space)}.")
    if prepared.promise:
        return lines + good_parts.summary_of(
            prepared.promise, config.classes[0], int(prepared.train.labels.sum())
        )
    if (empty := config.settings.get("empty_class", -1)) in range(len(config.classes)):
        why = (
            "as you said" if {"empty_class"} & request.recipe.settings.keys() or request.recipe.empty else ""
        )
        why = why or (
            "as in the earlier run"
            if request.origin.config
            else "since they have no boxes. --empty names another class"
        )
        lines.append(f"Images of '{config.classes[empty]}' hold nothing to find, {why}.")
    repeated = zip(config.classes, config.repeats, strict=False)
    if rare := [f"'{name}' {times} times" for name, times in repeated if times > 1]:
        lines.append(
            f"An epoch holds the images of {listed(rare)}. The probabilities are corrected for that."
        )
    return lines
