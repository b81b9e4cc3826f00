"""`nextlook predict` and `nextlook explain`."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import nextlook
from nextlook.cli import groups, output
from nextlook.cli.flags import (
    AsJson,
    BackbonePrecision,
    Device,
    EpisodeSeed,
    ModelFolder,
    MovedBackbone,
    OwnMethod,
)
from nextlook.data.spreadsheets import Row, as_csv
from nextlook.errors import UsageError, warn
from nextlook.progress import tell

if TYPE_CHECKING:
    from nextlook import Model, Prediction

_COLUMNS = ("path", "label", "probability", "reads", "pixels_read", "cost", "stop_reason", "guaranteed")
_LAST_COLUMNS = ("unfamiliar", "label_set", "boxes", "remarks", "error", "held")
_ROUND = 16  # images that each of several processes takes between two exchanges


@groups.made_by(episodes=groups.episodes)
def predict(
    model: ModelFolder,
    images: Annotated[
        list[Path], Argument(metavar="IMAGE_OR_FOLDER...", help="Folders are read to any depth.")
    ],
    episodes: groups.Episodes,
    seed: EpisodeSeed = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="A .csv file, with a row for each image.")
    ] = None,
    geojson: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="For each image's reads and evidence, as QuPath and QGIS open them."),
    ] = None,
    backbone: MovedBackbone = None,
    method: OwnMethod = None,
    device: Device = "cpu",
    precision: BackbonePrecision = "float32",
    as_json: AsJson = False,
) -> None:
    """Classify images. A held one gets no label. An unreadable one gives exit status 1 at the end."""
    from nextlook.distributed import joined
    from nextlook.files import atomic_file, save
    from nextlook.model.model import classifier_of
    from nextlook.scenes.conversions import Tally

    with joined(device) as (ranks, place), ExitStack() as stack:
        with ranks.together():
            loaded = nextlook.load(
                model, device=str(place), backbone=backbone, method=method, precision=precision
            )
            files, classes = _image_paths(images), loaded.classes
            usual = None if episodes.depend_on_the_image else episodes.on()
            answer = partial(_prediction, loaded, _episode_seed(seed), usual or episodes)
            _check_outputs(csv, geojson, images)
            if table := csv and ranks.leads and stack.enter_context(atomic_file(csv)):
                table.write(as_csv([[*_COLUMNS, *(f"p({name})" for name in classes), *_LAST_COLUMNS]]))
        if (fitted := classifier_of(loaded).calibration) and not fitted.familiarity:
            warn("This model's calibration is old, and cannot tell an unfamiliar scene. Calibrate it again.")
        has_failed, remarks = False, Tally()
        try:
            for each in ranks.mapped(answer, files, _ROUND):
                has_failed |= each.error is not None
                if not ranks.leads:
                    continue
                remarks.note(str(each.path), each.remarks, at_once=True)
                _show(each, as_json)
                if table:
                    table.write(as_csv([_row(each, len(classes))], starts_file=False))
                if geojson and each.error is None:
                    name = _geojson_name(Path(str(each.path)), images)
                    save(geojson / name, json.dumps(each.geojson).encode())
        except KeyboardInterrupt:
            stack.close()  # which keeps the rows so far
            raise
        remarks.warn_of_losses(more_than=1)
    if has_failed and ranks.leads:
        raise typer.Exit(1)


@groups.made_by(episodes=groups.episodes)
def explain(
    model: ModelFolder,
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Image files, or folders of a few.")],
    out: Annotated[
        Path, Option(help="A .png, .svg or .pdf sheet, a .gif animation, or an .html page to step through.")
    ],
    episodes: groups.Episodes,
    seed: EpisodeSeed = None,
    backbone: MovedBackbone = None,
    method: OwnMethod = None,
    device: Device = "cpu",
) -> None:
    """Draw, for each step, the gain map, the chosen box, the glimpses so far and the belief."""
    loaded, files = (
        nextlook.load(model, device=device, backbone=backbone, method=method),
        [*_image_paths(images)],
    )
    options, *others = map(episodes.on, files if episodes.depend_on_the_image else files[:1])
    if any(each != options for each in others):
        raise UsageError("These images differ in their forbidden regions. Explain one at a time.")
    traces = nextlook.explain(loaded, *files, out=out, seed=_episode_seed(seed), options=options)
    for path, trace in zip(files, traces, strict=True):
        print(output.prediction(nextlook.Prediction.of(trace, str(path))))
        for number, reason in enumerate(trace.reasons, start=1):
            output.say(f"  {number}. {reason}")
    output.say(f"The explanation is in {out}.")


def _prediction(
    model: "Model", seed: int, options: "nextlook.EpisodeOptions | groups.Episodes", image: Path
) -> "Prediction":
    try:
        options = options.on(image) if isinstance(options, groups.Episodes) else options
    except UsageError as error:  # regions that do not fit one image cost only its row
        return nextlook.Prediction(path=str(image), error=str(error))
    return model.predict(image, seed=seed, options=options)


def _show(prediction: "Prediction", as_json: bool) -> None:
    if as_json or prediction.error is None:
        print(json.dumps(prediction.as_printed()) if as_json else output.prediction(prediction), flush=True)
    else:
        tell(f"Error: {prediction.path}: {prediction.error}")


def _row(answer: "Prediction", classes: int) -> Row:
    if answer.error is not None:
        return [answer.path, *[None] * (len(_COLUMNS) + classes + len(_LAST_COLUMNS) - 3), answer.error, None]
    figures = answer.probability, len(answer.boxes), answer.pixels_read[-1], answer.cost
    chances: Row = [float(f"{each:.7g}") for each in answer.probabilities]
    return [
        *(answer.path, answer.label, *figures, answer.stop_reason, answer.guaranteed),
        *(chances or [None] * classes),
        answer.unfamiliar,
        " | ".join(answer.label_set or ()),
        json.dumps(answer.boxes),
        "; ".join(answer.remarks),
        None,
        answer.held,
    ]


def _check_outputs(csv: Path | None, geojson: Path | None, images: list[Path]) -> None:
    from nextlook.files import make_folder

    for flag, out in (("--csv", csv), ("--geojson", geojson)):
        if out and (inside := [each for each in images if out.resolve().is_relative_to(each.resolve())]):
            raise UsageError(f"{out} is inside the images, {inside[0]}. Give {flag} a place outside them.")
    if csv is not None:
        if csv.suffix.lower() != ".csv" or csv.is_dir():
            raise UsageError(f"Cannot write {csv}. Give --csv a file name that ends in .csv.")
        if csv.exists() and csv.stat().st_size:
            with csv.open("rb") as file:
                if not file.read(200).startswith(as_csv([_COLUMNS]).rstrip()):
                    raise UsageError(
                        f"{csv} exists, and is not a table of predictions. Give --csv another file."
                    )
        make_folder(csv.parent)
    if geojson is not None and len(
        {*map(str.casefold, names := [each.resolve().name for each in images])}
    ) < len(names):
        raise UsageError(
            "Two of these have one name, and so would their GeoJSON files. Give the folder above them."
        )


def _geojson_name(image: Path, given: list[Path]) -> Path:
    """As below the folder that was given. The ending keeps it apart from a user's own annotations."""
    root = next(each for each in given if image.is_relative_to(each))
    is_alone = len(given) == 1 and root != image
    name = image.relative_to(root) if is_alone else root.resolve().name / image.relative_to(root)
    return name.with_name(f"{name.name}.reads.geojson")


def _episode_seed(seed: int | None) -> int:
    """A constant one by default, so that a file's answer depends on nothing else."""
    from nextlook.core.seeds import COMMAND_SEED, given_or_drawn

    return COMMAND_SEED if seed is None else given_or_drawn(seed)


def _image_paths(paths: list[Path]) -> Iterator[Path]:
    """Found as they are needed."""
    from nextlook.data.listing import image_files
    from nextlook.scenes.ome_zarr import is_zarr

    def found(path: Path) -> Iterator[Path]:
        return image_files(path) if path.is_dir() and not is_zarr(path) else iter([path])

    for path in paths:
        if next(found(path), None) is None:
            raise UsageError(f"There are no image files in {path}. Check the path.")
    return chain.from_iterable(map(found, paths))
