"""What `train` refuses or warns of in a data set, each as early as it can be known."""

from collections import Counter
from typing import Any

import numpy as np

from nextlook.core.preprocessing import Preprocessing
from nextlook.core.space import Space
from nextlook.core.task import Task, sorted_classes
from nextlook.data.dataset import Example, known_by_index
from nextlook.data.formats.boxes import FEW_BOXES
from nextlook.data.stored import Stored
from nextlook.data.units import dim_type, odd_channels
from nextlook.errors import UsageError, listed, warn
from nextlook.methods.base import Settings, Workload
from nextlook.methods.layout import Survey
from nextlook.model.config import ModelConfig, StopConfig
from nextlook.portable.scales import ALIKE_SCALES, length_in_words
from nextlook.scenes.images import name_of
from nextlook.tasks.normality import Normality
from nextlook.tasks.one_label import OneLabel
from nextlook.tasks.several_labels import SeveralLabels
from nextlook.training.partition import Partition
from nextlook.training.request import Request

_TINY = 100
_MOST_SHRINKING = 4
_MOST_UNLIKE = 3  # the ratio of two types' brightest values


def check_layout(request: Request, space: Space, steps: int) -> None:
    if type(space) is not request.method.space_class:
        raise UsageError(
            f"{request.method.__name__}.layout gives a {type(space).__name__}. Set `space_class` to that."
        )
    space.check_steps(steps)
    if request.own.sensor:
        space.check_own_sensor()
    if request.recipe.has_backbone and not request.method.owns_backbone:
        space.backbone_side()


def check_limits(request: Request, workload: Workload) -> None:
    """Build the method once, so that what it refuses does not wait for the images."""
    settings, channels = request.settings(workload), workload.channels
    workload.space.check_batch(min(workload.images, settings.batch_size), channels)
    ModelConfig(
        method=request.method_name,
        classes=tuple(map(str, range(workload.classes))),
        task={"name": OneLabel.name if request.good is None else Normality.name},
        geometry=workload.space.model_dump(mode="json"),
        preprocessing=Preprocessing(white=1, mean=(0,) * channels, deviation=(1,) * channels),
        stop=StopConfig(steps=workload.steps),
        settings=settings.model_dump(mode="json"),
    ).build()


def warn_of_shrinking(request: Request, space: Space, survey: Survey) -> None:
    if (factor := survey.shrinking(space)) > _MOST_SHRINKING and request.method_name != "downscale":
        warn(
            f"'{request.method_name}' shrinks these scenes {factor:.1f} times, so small details are lost. "
            "If they decide the class, use --method zoom."
        )


def warn_of_idle_boxes(request: Request, survey: Survey) -> None:
    if survey.has_boxes and not request.method.takes_boxes:
        warn(
            f"'{request.method_name}' learns from labels alone, so the boxes are not used. Use --method zoom."
        )
    elif survey.has_boxes and not survey.boxes and request.good is None:
        warn("None of the boxes is on a training image, so training has only the labels.")


def check_settings(settings: Settings, workload: Workload, is_frozen: bool, examples: list[Example]) -> None:
    """Beside the data, and beside a frozen backbone if there is one."""
    if (getattr(settings, "empty_class", None) or 0) > (last := workload.classes - 1):
        raise UsageError(f"'empty_class' must be a class's index, up to {last}, or -1 for none.")
    if not is_frozen:
        workload.space.check_batch(
            min(workload.images, settings.batch_size), workload.channels, settings.turn
        )
        return
    if settings.flip or settings.turn or settings.shift or settings.jitter:
        warn("A backbone encodes each glimpse once, so 'flip', 'turn', 'shift' and 'jitter' have no effect.")
    if known_by_index(examples):
        warn("With a backbone, the data set's own augmentation is drawn just once for each image.")


def pixel_sizes(images: Stored, space: Space) -> dict[str, Any]:
    """A config's `pixel_size` and `pixel_range`, if the files state any."""
    stated = images.rows[images.rows["pixel_size"] > 0]
    if not len(stated):
        return {}
    scales = [space.scale_of(size, width) for size, width in stated[["pixel_size", "width"]].tolist()]
    if (most := max(scales)) > ALIKE_SCALES**2 * (least := min(scales)):
        warn(
            f"The images differ in magnification: the model sees from {length_in_words(least)} to "
            f"{length_in_words(most)} a pixel. None is resampled, so check that this does not give the class "
            "away."
        )
    return {"pixel_size": float(np.median(scales)), "pixel_range": (least, most)}


def common_units(
    images: Stored, examples: list[Example], trained: ModelConfig | None
) -> tuple[int, float | None]:
    """The channels and the white that all are brought to. A trained model keeps its own."""
    (channels, odd), white = odd_channels(images.rows["bands"]), images.white
    if len(odd):
        others = (f"{name_of(examples[at].source, at)} has {images.rows['bands'][at]}" for at in odd)
        raise UsageError(
            f"The images differ in their number of channels: most have {channels}, but {listed(others, 3)}. "
            "Only grey and RGB mix."
        )
    if trained:
        if {channels, takes := trained.preprocessing.channels} not in ({channels}, {1, 3}):
            raise UsageError(f"The images have {channels} channel(s), and the model in --from takes {takes}.")
        channels, white = takes, trained.preprocessing.white
    _refuse_mixed_units(images, examples, white)
    return channels, white


def _refuse_mixed_units(canvases: Stored, examples: list[Example], white: float | None) -> None:
    """Such a model would learn the files' types. Without a common white, none is rescaled."""
    rows = canvases.rows
    types = rows["type"].astype(str)
    if white is not None and (dim := dim_type(types, rows["peak"] / rows["white"])):
        raise UsageError(f"{name_of(examples[dim[1]].source, dim[1])}: {dim[0]}")
    if white is None:
        peaks = {kind: abs(np.quantile(rows["peak"][types == kind], 0.9)) for kind in np.unique(types)}
        if max(peaks.values()) > _MOST_UNLIKE * min(peaks.values()):
            reaches = listed(f"{peak:.4g} as {np.dtype(kind).name}" for kind, peak in peaks.items())
            odd = (name_of(examples[at].source, int(at)) for at in np.flatnonzero(np.isnan(rows["white"])))
            raise UsageError(
                f"The images seem to be in different units: they reach {reaches}. None is rescaled, since "
                f"these have values outside the usual range: {listed(odd, 3)}. Save them all in one type."
            )


def check_labelling(request: Request, training: list[Example], several: bool) -> None:
    empty, labels = request.recipe.empty, sorted_classes(each.label for each in training)
    if empty is not None and several:
        raise UsageError("In this data, a scene with nothing to find has no label. Leave out --empty.")
    if empty is not None and empty not in labels:
        raise UsageError(
            f"No training image is of the class '{empty}'. Choose --empty from: {listed(labels)}."
        )
    if len(training) < 2:
        raise UsageError(
            "Training needs two images, or one that is several times as wide as its boxes. Add more."
        )
    if request.partial and not any(each.boxes for each in training):
        raise UsageError("--partial is about boxes, and no training image has any. Give --boxes.")


def check_amounts(partition: Partition, task: Task, takes_boxes: bool, advice: str) -> None:
    train, validation, test = (
        partition.examples_at(partition.members[name]) for name in ("train", "validation", "test")
    )
    counts = Counter(name for each in train for name in task.names_in(each))
    boxes = Counter(name for each in train for _, name in each.boxes) if takes_boxes else Counter()
    by_boxes = bool(boxes) and isinstance(task, SeveralLabels)  # then it is the things that teach
    if len(train) < _TINY and not by_boxes:
        warn(f"There are only {len(train)} training images, so expect the model to be unreliable. {advice}")
    if single := [name for name in task.classes if counts[name] == 1 and not by_boxes]:
        warn(f"These classes have only one training image: {listed(single)}.")
    if absent := [name for name in task.classes if counts[name] == 0]:
        warn(f"These classes have no training image, and will not be recognised: {listed(absent)}.")
    if boxes:
        _warn_of_few_boxes({name: boxes[name] for name in (counts if by_boxes else boxes)}, validation)
    if not test and partition.wants_test:
        warn("There are too few images or groups to spare any for a test, so `eval` needs other data.")
    if not validation:
        warn("There are too few images or groups to spare any for validation, so the last weights are kept.")


def _warn_of_few_boxes(counts: dict[str, int], validation: list[Example]) -> None:
    if few := [f"'{name}' ({count})" for name, count in sorted(counts.items()) if count < FEW_BOXES]:
        warn(
            f"These classes have too few boxes to train on, so `find` may miss them: {listed(few, 12)}. "
            f"Box at least {2 * FEW_BOXES} of each, in different places, or merge them with a like class."
        )
    held = {name for each in validation for _, name in each.boxes}
    if validation and (
        lacking := [name for name in sorted(counts) if counts[name] >= FEW_BOXES and name not in held]
    ):
        warn(
            f"No validation image has a box of these classes, so the probabilities of their finds are "
            f"unchecked: {listed(lacking, 12)}. Box some in more images."
        )
