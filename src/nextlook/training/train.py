"""`nextlook.train`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from nextlook.core.geometry import Geometry
from nextlook.data.columns import columns_of
from nextlook.data.formats.boxes import with_boxes
from nextlook.data.formats.tables import origin_of
from nextlook.data.problems import refuse, warn_of
from nextlook.data.readers import read_data, refuse_inside_data
from nextlook.data.splitting import FEWEST_FOR_CALIBRATION, SPLITS
from nextlook.distributed import Ranks, joined
from nextlook.errors import Terminated, UsageError, listed, warn
from nextlook.files import claimed
from nextlook.methods.base import Method
from nextlook.methods.layout import GRID_STEPS
from nextlook.methods.registry import MethodSource, find_method
from nextlook.model.config import ModelConfig, OwnCode
from nextlook.model.model import Model
from nextlook.model.storage import CHECKPOINT
from nextlook.nn.backbone import Backbone, Source, needed_backbone, open_backbone
from nextlook.progress import progress_bar, tell
from nextlook.sensors.patch import PatchSensor
from nextlook.training import folder
from nextlook.training.callbacks import Callback, tensorboard_log
from nextlook.training.checkpoint import Checkpoint
from nextlook.training.interrupts import deferred_interrupt
from nextlook.training.options import Config, Options, decoding_of, merged, parse_options, read_config
from nextlook.training.origin import Origin
from nextlook.training.precision import check_precision
from nextlook.training.prepare import Prepared, cache_for, prepare
from nextlook.training.trainer import Trainer


def train(
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    method: MethodSource | None = None,
    preset: str | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    size: tuple[int, int] | None = None,
    glimpse: int | None = None,
    stride: int | None = None,
    scales: int | None = None,
    sensor: str | type[PatchSensor] | None = None,
    steps: int | None = None,
    backbone: Source | None = None,
    boxes: str | os.PathLike[str] | None = None,
    keep: str | Sequence[str] | None = None,
    series: int | None = None,
    nodata: float | None = None,
    first: str | None = None,
    flip: bool | None = None,
    turn: bool | None = None,
    jitter: float | None = None,
    start_from: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    config: Config = None,
    device: str = "cpu",
    precision: str | None = None,
    callbacks: Sequence[Callback] = (),
    tensorboard: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    strict: bool = False,
    progress: bool = True,
) -> Model:
    """Train a model, and return it with its best weights on validation data.

    An option left out comes from `config`, then from the run being resumed, then from its default.
    Ctrl-C and SIGTERM save to `out`, and then interrupt. Without `out`, Ctrl-C returns the model so far.
    Under `torchrun`, the processes share one run. Each must make the same call, and gets the same model.

    Args:
        data: A path or a `Table`, a pair (images, labels), a torch data set, or a dict of those by split.
        out: A folder for the model, its checkpoint and its metrics. Without it only the cache is written.
        method: "gain" (the default), "zoom" for small evidence in large scenes, "expac", "expac-pixels",
            "rbm", or one of the baselines "ram", "gram", "random", "cnn", "soft-attention", "downscale" and
            "scan". Or your own: a subclass of `nextlook.parts.Method`, "FILE.py:NAME" or "module:NAME".
        preset: "cpu" (the default), sized for two cores, or "paper".
        minutes: The budget in time, which covers everything after decoding.
        epochs: The budget in passes over the data. Unlike `minutes`, it is repeatable.
        size: The canvas's height and width. By default the images' median size, up to 128² pixels, or
            224² with a backbone.
        glimpse: A glimpse's side in canvas pixels. By default 8, or a quarter of the shorter side if more.
        stride: The spacing of positions. By default half a glimpse.
        scales: Patches in a glimpse, each of twice the side at half the resolution. By default 1.
        sensor: "patch" (the default), "retina" for a round fovea among growing hexagons, or "fovea" alone.
            Or your own subclass of `nextlook.parts.PatchSensor`.
        steps: Glimpses an episode. By default 7.
        backbone: A pretrained network to encode each glimpse: a hub name such as "facebook/dinov2-small", a
            folder, or a torch module from pictures (n, channels, height, width) to features.
        boxes: Where the evidence is, in any share of the images, for "zoom" and its baselines: a CSV or COCO
            file, or a folder of YOLO, Pascal VOC or GeoJSON files, or of masks.
        keep: What decoding would drop: "alpha" or "pages" as bands, a palette's "indices", or ImageJ's "lut".
        series: Which picture of a file that holds several, from 0.
        nodata: The value that marks a pixel without data, in place of a file's own.
        first: "random", or "learned" to have the model choose its first glimpse too ("rbm" and "gram" do).
        flip: Mirror half of the training images. It helps with photographs, and harms digits and text.
        turn: Turn training images by quarters, for scenes that have no upright.
        jitter: From 0 to 1, how much to vary their brightness, contrast and colour. By default the preset's.
        start_from: A trained model's folder. Its weights, method, layout and settings are taken over, and its
            classes are kept beside any new ones.
        seed: Decides the split, the first weights and the batches. By default 0.
        config: A TOML or JSON file, or a dict, of these options and of the method's settings.
        device: A torch device. Under `torchrun`, "cuda" gives each process a GPU of its own.
        precision: "float32" (the default), or "bfloat16" for mixed precision. The model is float32 in both.
        callbacks: Functions that get each row of the metrics, after each validation. One that returns True
            ends the stage, which for most methods is the run. Under `torchrun`, only rank 0 calls them.
        tensorboard: A folder in which to log those rows for TensorBoard.
        resume: Go on from the checkpoint in `out`, if there is one.
        overwrite: Replace the run in `out`.
        strict: Stop at an unreadable image, an unmatched row or a doubtful label, and not just warn.
        progress: Show progress on standard error.

    >>> nextlook.train((images, labels), method="ram", glimpse=4, steps=3, epochs=1, progress=False)
    Model(method='ram', classes=2, steps=3)
    """
    own = OwnCode(sensor=None if isinstance(sensor, str) else sensor)
    settings = {"first": first, "flip": flip, "turn": turn, "jitter": jitter}
    arguments = {
        "method": method,
        "preset": preset,
        "minutes": minutes,
        "epochs": epochs,
        "size": size,
        "glimpse": glimpse,
        "stride": stride,
        "scales": scales,
        "sensor": None if own.sensor else sensor,
        "steps": steps,
        "backbone": _name_of(backbone),
        "precision": precision,
        "seed": seed,
        "keep": keep,
        "series": series,
        "nodata": nodata,
        "settings": {name: value for name, value in settings.items() if value is not None},
    }
    out = None if out is None else Path(out)
    if out is not None and start_from is not None and Path(start_from).resolve() == out.resolve():
        raise UsageError("The new run would replace the model in --from as it begins. Choose another --out.")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise UsageError("`callbacks` is a list of functions, each of which takes a row of the metrics.")
    report = refuse if strict else warn_of
    with joined(device) as (ranks, torch_device), ExitStack() as claim:
        progress = progress and ranks.leads
        earlier, origin = None, Origin()
        with ranks.together(patient=True):
            given = merged(read_config(config), arguments)
            if ranks.leads:  # the others' machines need not have the folder
                goes_on = resume and out is not None and (out / CHECKPOINT).exists()
                origin = origin if start_from is None or goes_on else Origin.read(start_from)
                _refuse_before_reading(origin.options(given), data, out, resume, overwrite)
                if tensorboard is not None:
                    refuse_inside_data(Path(tensorboard), data, "--tensorboard")
                    callbacks = [*callbacks, claim.enter_context(tensorboard_log(tensorboard))]
        with ranks.together(patient=True):
            decoding = decoding_of(given)
            splits = with_boxes(read_data(data, report, decoding), boxes)
            if out is not None and ranks.leads:
                claim.enter_context(claimed(out))
                earlier = folder.earlier_run(out, resume=resume, overwrite=overwrite)
        earlier, origin = ranks.from_leader((earlier, origin))
        named_backbone, given = given.get("backbone"), origin.options(given)
        origin = origin if earlier is None else Origin(earlier.config, splits=earlier.origin_splits)
        with ranks.together(patient=True):
            if origin.config and (inherited := decoding_of(given, origin.config.decoding)) != decoding:
                splits = with_boxes(read_data(data, lambda *_: None, inherited), boxes)
        if origin.config is not None and origin.config.sensor != own.sensor_name:
            began_with = origin.config.sensor or "a built-in sensor"
            raise UsageError(
                f"The run in {out if earlier else start_from} began with {began_with}. Pass the same "
                "`sensor` to go on."
            )
        if ranks.size > 1:
            with (
                ranks.together(patient=True),
                warnings.catch_warnings(action="ignore"),
            ):  # `prepare` gives them
                cache, canvas = cache_for(splits, *_options(given, earlier), origin)
            with progress_bar(progress) as show:
                cache.fill(canvas, ranks, show)
        # One process on each machine goes first, and decodes whatever could not be shared.
        for is_turn in (ranks.local_rank == 0, ranks.local_rank > 0):
            with ranks.together(patient=True):
                if is_turn:
                    options, method_class = _options(given, earlier)
                    check_precision(options.precision, torch_device)
                    network = _network(backbone if backbone is not None else named_backbone, origin.config)
                    with progress_bar(progress) as show:
                        own = replace(own, method=method_class)
                        prepared = prepare(
                            splits, options, show, report, network, own, origin, columns_of(data)
                        )
        _refuse_different_runs(ranks, options, prepared)
        if earlier is not None and earlier.data_digest != prepared.digest:
            raise UsageError(
                f"The data has changed since the run in {out} began. Restore it, with any --boxes, "
                "or start a new run."
            )
        if progress and (tables := origin_of(splits)):
            tell(f"Labels: {tables}.")
        if boxes is not None and not method_class.takes_boxes:
            warn(
                f"'{options.method}' learns from labels alone, so the boxes are not used. Use --method zoom."
            )
        if progress:
            tell(*_summary(prepared, ranks, options.calibration))

        def save(checkpoint: Checkpoint) -> None:
            if out is not None:
                folder.write_run(out, checkpoint, prepared.splits)

        with deferred_interrupt() as interrupted, progress_bar(progress) as show:
            trainer = Trainer(
                prepared, options, torch_device, earlier, save, ranks, callbacks if ranks.leads else ()
            )
            model = trainer.run(show, interrupted)
    interrupted.pass_on()
    stop = Terminated if interrupted.terminates else KeyboardInterrupt
    if not trainer.finished:
        if network is not None and not trainer.has_trained:
            raise stop(f"Nothing is trained yet.{' Add --resume to go on.' * (out is not None)}")
        if out is not None:
            raise stop(f"The model so far is in {out}. Add --resume to go on.")
        if ranks.leads:
            warn("Training was interrupted, so the model is only partly trained.")
    elif trainer.warning and ranks.leads:
        warn(trainer.warning)
    if interrupted.terminates:
        raise Terminated("" if out is None else f"The finished model is in {out}.")
    return model


def _refuse_before_reading(
    given: Mapping[str, Any], data: Any, out: Path | None, resume: bool, overwrite: bool
) -> None:
    if resume and (overwrite or out is None):
        raise UsageError("To resume, give the run's folder as --out, and leave out --overwrite.")
    # The options of a run that goes on are judged beside its own.
    if out is None or not (resume and (out / CHECKPOINT).exists()):
        parse_options(given)
    if out is not None:
        refuse_inside_data(out, data)


def _options(given: Mapping[str, Any], earlier: Checkpoint | None) -> tuple[Options, type[Method]]:
    if earlier is None:
        return parse_options(given)
    method = earlier.config.method_class(find_method(given["method"]) if "method" in given else None)
    _refuse_changed_options(given, earlier, method)
    return earlier.options, method


def _network(source: Source | None, earlier: ModelConfig | None) -> Backbone | None:
    if earlier is not None:
        return needed_backbone(earlier.backbone, source)
    return None if source is None else open_backbone(source)


def _refuse_different_runs(ranks: Ranks, options: Options, prepared: Prepared) -> None:
    """Machines may keep a backbone in different places, so it is judged by its digest."""
    backbone = prepared.config.backbone
    own = options.model_dump() | {"backbone": backbone and backbone.digest, "data": prepared.digest}
    first, *others = ranks.gathered(own | {"canvas": prepared.config.geometry})
    for rank, other in enumerate(others, start=1):
        if names := [name for name in first if first[name] != other[name]]:
            raise UsageError(
                f"Ranks 0 and {rank} differ in their {listed(names)}. Give all the same data and options."
            )


def _name_of(backbone: Source | None) -> str | None:
    if isinstance(backbone, str | os.PathLike):
        return os.fspath(backbone)
    return None if backbone is None else type(backbone).__name__


def _refuse_changed_options(given: Mapping[str, Any], earlier: Checkpoint, method: type[Method]) -> None:
    """An option may be left out or repeated, also where the run had left it to its default."""
    options, (space, settings) = earlier.options, earlier.config.parsed_for(method)
    defaults: dict[str, Any] = {"steps": earlier.config.stop.steps, "size": space.canvas}
    if isinstance(space, Geometry):
        defaults |= {
            "steps": GRID_STEPS,
            "glimpse": space.glimpse,
            "stride": space.stride,
            **dict(space.retina or ()),
        }
    was = options.model_copy(
        update={
            **{name: getattr(options, name) or value or None for name, value in defaults.items()},
            # A backbone may have moved, so it is judged by its digest.
            "backbone": options.backbone and given.get("backbone", options.backbone),
            "settings": settings.model_dump(mode="json"),
        }
    ).model_dump(mode="json")
    now = parse_options({**merged(was, given), "method": method})[0].model_dump(mode="json")
    for values in (was, now):
        values.update(values.pop("settings"))
    if changes := [
        f"{name} was {was.get(name)}, not {value}" for name, value in now.items() if value != was.get(name)
    ]:
        raise UsageError(
            f"Cannot resume with changed settings: {'; '.join(changes)}. Undo that, or start a new run."
        )


def _summary(prepared: Prepared, ranks: Ranks, has_calibration: bool) -> list[str]:
    config = prepared.config
    counts = ", ".join(f"{count:,} {name}" for name in SPLITS if (count := len(prepared.splits[name])))
    what = config.method + (f" in {ranks.size} processes" if ranks.size > 1 else "")
    reads = config.describe(prepared.space)
    if boxed := len(prepared.train.boxes):
        counts += f"; {boxed:,} of those for training have boxes"
    if (empty := config.settings.get("empty_class", -1)) >= 0:
        reads += f". '{config.classes[empty]}' is taken to mean that there is nothing to find ('empty_class')"
    lines = [f"{len(config.classes)} classes; images: {counts}.", f"Training {what}: {reads}."]
    lines += [f"Converted: {prepared.conversions}."] * bool(prepared.conversions)
    if rare := [
        f"'{name}' {times} times"
        for name, times in zip(config.classes, config.repeats, strict=False)
        if times > 1
    ]:
        lines.append(
            f"An epoch holds the images of {listed(rare)}. The probabilities are corrected for that."
        )
    if has_calibration and not len(prepared.splits["calibration"]):
        lines.append(
            f"No images are set aside for `calibrate`, which takes {FEWEST_FOR_CALIBRATION:,} distinct ones "
            "to train on. It will need new labelled images, or --split test."
        )
    elif has_calibration and prepared.for_calibration < min(100, len(prepared.splits["calibration"])):
        lines.append(
            f"`calibrate` counts one image a group, so it has {prepared.for_calibration}. It may need new "
            "ones."
        )
    return lines
