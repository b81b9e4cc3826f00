"""`nextlook predict` and `nextlook explain`."""

import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import nextlook
from nextlook.cli import groups, output
from nextlook.cli.batch import Report, episode_seed, image_paths, output_names, outside_of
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

    with joined(device) as (ranks, place), ExitStack() as stack:
        with ranks.together():
            loaded = nextlook.load(
                model, device=str(place), backbone=backbone, method=method, precision=precision
            )
            files, classes = image_paths(images), loaded.classes
            answer = partial(_prediction, loaded, episode_seed(seed), episodes)
            _check_outputs(csv, geojson, images)
            more = [] if classifier_of(loaded).task.is_exclusive else ["labels"]
            if table := csv and ranks.leads and stack.enter_context(atomic_file(csv)):
                table.write(as_csv([[*_COLUMNS, *(f"p({name})" for name in classes), *_LAST_COLUMNS, *more]]))
        if (fitted := classifier_of(loaded).calibration) and not fitted.familiarity:
            warn("This model's calibration is old, and cannot tell an unfamiliar scene. Calibrate it again.")
        report, name_of, outside = (
            Report(as_json, output.prediction),
            output_names(images),
            outside_of(images),
        )
        try:
            for each in ranks.mapped(answer, files, _ROUND):
                if not ranks.leads:
                    continue
                report.add(each)
                if table:
                    table.write(
                        as_csv([[*_row(each, len(classes)), *[each.label] * len(more)]], starts_file=False)
                    )
                if geojson and each.error is None:
                    # The ending keeps it apart from a user's own annotations.
                    file = geojson / f"{name_of(Path(str(each.path)))}.reads.geojson"
                    save(outside("--geojson", file), json.dumps(each.geojson).encode())
        except KeyboardInterrupt:
            stack.close()  # which keeps the rows so far
            raise
    report.end()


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
        [*image_paths(images)],
    )
    options, *others = map(episodes.on, files)
    if any(each != options for each in others):
        raise UsageError("These images differ in their forbidden regions. Explain one at a time.")
    traces = nextlook.explain(loaded, *files, out=out, seed=episode_seed(seed), options=options)
    for path, trace in zip(files, traces, strict=True):
        print(output.prediction(nextlook.Prediction.of(trace, str(path))))
        for number, reason in enumerate(trace.reasons, start=1):
            output.say(f"  {number}. {reason}")
    output.say(f"The explanation is in {out}.")


def _prediction(model: "Model", seed: int, episodes: groups.Episodes, image: Path) -> "Prediction":
    try:
        options = episodes.on(image)
    except UsageError as error:  # regions that do not fit one image cost only its row
        return nextlook.Prediction(path=str(image), error=str(error))
    return model.predict(image, seed=seed, options=options)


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
        if out:
            outside_of(images)(flag, out)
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
