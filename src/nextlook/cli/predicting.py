"""`nextlook predict` and `nextlook explain`."""

import json
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import nextlook
from nextlook.batches.batch import Batch, scenes_in
from nextlook.batches.jobs import Question
from nextlook.cli import batch, groups, output
from nextlook.cli.batch import Report, Running, episode_seed, output_names, outside_of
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
from nextlook.remote.urls import located

if TYPE_CHECKING:
    from nextlook import Prediction

_COLUMNS = ("path", "label", "probability", "reads", "pixels_read", "cost", "stop_reason", "guaranteed")
_LAST_COLUMNS = ("unfamiliar", "label_set", "boxes", "remarks", "error", "held")


@groups.made_by(running=batch.running, episodes=groups.episodes)
def predict(
    model: ModelFolder,
    images: Annotated[
        list[str],
        Argument(metavar="IMAGE_OR_FOLDER...", help="Paths or URLs. Folders are read to any depth."),
    ],
    episodes: groups.Episodes,
    running: Running,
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
    precision: BackbonePrecision = None,
    as_json: AsJson = False,
) -> None:
    """Label images.

    An image that is nothing like the training images is held: it gets a reason in place of a label. An
    unreadable one gives exit status 1, and the others are still labelled. With --json it prints a line for
    each image, whose keys are fields of nextlook.Prediction.
    """
    from nextlook.distributed import joined
    from nextlook.files import save
    from nextlook.model.model import classifier_of

    given, report, kept = [*map(located, images)], Report(as_json, output.prediction), None
    with joined(device) as (ranks, place), ExitStack() as stack:
        with ranks.together():
            if ranks.size > 1 and (running.resumes or not running.where.is_here):
                raise UsageError("--resume, --workers and --scheduler need no torchrun. Run without it.")
            loaded = nextlook.load(
                model, device=str(place), backbone=backbone, method=method, precision=precision
            )
            files, classes = scenes_in(given), loaded.classes
            question = Question("predict", {"seed": episode_seed(seed)}, episodes.options)
            _check_outputs(csv, geojson, given)
            more = [] if classifier_of(loaded).task.is_exclusive else ["labels"]
            more += ["score", "places"] * bool(classifier_of(loaded).config.good_class)
            if ranks.leads:
                kept = batch.journal_beside(csv or geojson, given, running.resumes)
            journal = stack.enter_context(batch.journal_at(kept, loaded, question, running.resumes, report))
            if table := csv and kept and stack.enter_context(batch.table_file(csv, kept, report)):
                table.write(as_csv([[*_COLUMNS, *(f"p({name})" for name in classes), *_LAST_COLUMNS, *more]]))
        if (fitted := classifier_of(loaded).calibration) and not (fitted.familiarity or fitted.false_alarms):
            warn("This model's calibration is old, and cannot tell an unfamiliar scene. Calibrate it again.")
        name_of, outside = output_names(given), outside_of(given)
        work = Batch(loaded, question, journal, episodes.on)
        jobs = work.run_on_ranks(files, ranks) if ranks.size > 1 else work.run(files, running.where)
        for job in stack.enter_context(closing(jobs)):
            if not ranks.leads:
                continue
            report.add(each := job.answer)
            if table:
                table.write(as_csv([[*_row(each, len(classes)), *_cells(each, more)]], starts_file=False))
            if geojson and each.error is None:
                # The ending keeps it apart from a user's own annotations.
                file = geojson / f"{name_of(job.scene)}.reads.geojson"
                save(outside("--geojson", file), json.dumps(each.geojson).encode())
    report.end()


@groups.made_by(episodes=groups.episodes)
def explain(
    model: ModelFolder,
    images: Annotated[
        list[str], Argument(metavar="IMAGE...", help="Image files or URLs, or folders of a few.")
    ],
    out: Annotated[
        Path, Option(help="A .png, .svg or .pdf sheet, a .gif animation, or an .html page to step through.")
    ],
    episodes: groups.Episodes,
    seed: EpisodeSeed = None,
    backbone: MovedBackbone = None,
    method: OwnMethod = None,
    device: Device = "cpu",
) -> None:
    """Show where a model looked, and why.

    For each step, it draws the gain map, the chosen box, the glimpses so far and the belief.
    """
    loaded, files = (
        nextlook.load(model, device=device, backbone=backbone, method=method),
        [*scenes_in([*map(located, images)])],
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


def _cells(answer: "Prediction", columns: list[str]) -> Row:
    """Of those that only some tasks have."""
    places = None if answer.score is None else json.dumps([each[:4] for each in answer.places])
    cells = {"labels": answer.label, "score": answer.score, "places": places}
    return [cells[name] for name in columns]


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
    if geojson is not None:
        make_folder(geojson)
