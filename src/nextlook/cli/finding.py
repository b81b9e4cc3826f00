"""`nextlook find`."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import nextlook
from nextlook.batches.batch import Batch, scenes_in
from nextlook.batches.jobs import Job, Question
from nextlook.cli import batch, groups
from nextlook.cli.batch import Report, Running, episode_seed, output_names, outside_of
from nextlook.cli.flags import AsJson, BackbonePrecision, Device, ModelFolder
from nextlook.errors import UsageError, printable
from nextlook.progress import tell
from nextlook.remote.urls import is_url, located

if TYPE_CHECKING:
    from nextlook import Finds

# The first is the ending in a folder.
_SUFFIXES = {"--geojson": (".geojson",), "--geotiff": (".tif", ".tiff"), "--picture": (".png", ".svg")}
_FILES = (".geojson", ".json", ".tif", ".tiff", ".png", ".svg", ".pdf", ".jpg")  # not meant as folders
_PLACES_NAMED = 5
_TRUE_COUNT = {  # by whether the model is calibrated
    False: "Even a scan errs. `nextlook calibrate --boxes` adds an interval for the true count.",
    True: "The true count, with its 95% interval, allows for the model's own misses and false finds.",
}


def _each_scene(what: str) -> Any:
    return Option(metavar="FOLDER", help=f"For each scene, {what}. For one scene, it may be a file.")


@groups.made_by(
    running=batch.running,
    episodes=groups.only(groups.episodes, "read_cost", "travel_cost", "forbid", "pixel_size"),
)
def find(
    model: ModelFolder,
    scenes: Annotated[list[str], Argument(metavar="SCENE...", help="Images or URLs, or folders of them.")],
    episodes: groups.Episodes,
    running: Running,
    scan: Annotated[bool, Option("--scan", help="Read everything, with the same reader.")] = False,
    max_reads: Annotated[int | None, Option(help="At most this many patches of a scene.")] = None,
    min_gain: Annotated[
        float | None,
        Option(help="Read only where so many objects are expected per --read-cost. [default: 0.01 a read]"),
    ] = None,
    seed: Annotated[int | None, Option(help="Fixes the random reads. [default: 0]")] = None,
    geojson: Annotated[Path | None, _each_scene("its objects, as QGIS and QuPath open them")] = None,
    geotiff: Annotated[Path | None, _each_scene("a map of the reads, and of what is expected")] = None,
    picture: Annotated[Path | None, _each_scene("a picture of the finds and the counts")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="A .csv file, with a row an object.")] = None,
    coco: Annotated[Path | None, Option(metavar="FILE", help="A .json file of COCO results.")] = None,
    coco_ids: Annotated[
        Path | None, Option(metavar="FILE", help="The COCO file whose ids the results take.")
    ] = None,
    device: Device = "cpu",
    precision: BackbonePrecision = None,
    as_json: AsJson = False,
) -> None:
    """Find objects and count them, in scenes of any size.

    An unreadable scene gives exit status 1, and the others are still searched. A held scene and a partial
    count exit with 0. With --json it prints a line for each scene, whose keys are fields of nextlook.Finds.
    """
    from nextlook.model.finder import finder_of
    from nextlook.model.model import classifier_of

    # oneDNN keeps code for each shape that it meets. Scenes of many sizes would fill 0.3 GB with that.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
    loaded = nextlook.load(model, device=device, precision=precision)
    classes = loaded.findable or list(finder_of(classifier_of(loaded)).classes)  # which says why it has none
    files = _each_once(given := [*map(located, scenes)])
    how = {"scan": scan, "max_reads": max_reads, "min_gain": min_gain, "seed": episode_seed(seed)}
    outside = outside_of([*given, *episodes.files, *filter(None, [coco_ids])])
    asked = {"--geojson": geojson, "--geotiff": geotiff, "--picture": picture}
    tables = _tables(csv, coco, coco_ids, files, classes, outside)
    outputs = _outputs_of_scenes({flag: out for flag, out in asked.items() if out}, given, files, outside)
    kept = batch.journal_beside(csv or coco or geojson or geotiff or picture, given, running.resumes)
    report, meanings, question = (
        Report(as_json, in_words),
        set[str](),
        Question("find", how, episodes.options),
    )
    with batch.journal_at(kept, loaded, question, running.resumes, report) as journal, ExitStack() as stack:
        streams = [
            (table, stack.enter_context(batch.table_file(out, kept, report))) for out, table in tables if kept
        ]
        for table, stream in streams:
            stream.write(table.start)
        work = Batch(loaded, question, journal, episodes.on, shows_progress=True)
        for job in stack.enter_context(closing(work.run(map(located, files), running.where))):
            report.add(job.answer)
            meanings.add(meaning_of(job.answer))
            for table, stream in streams:
                stream.write(table.rows(job.answer))
            _write(work, job, outputs(job.scene))
        for table, stream in streams:
            stream.write(table.end)
    if not as_json and (meaning := max(meanings, key=len)):
        print(f"\n{meaning}")
    written = [str(out) for out in (*asked.values(), csv, coco) if out and out.exists()]
    if written and report.failures < report.scenes:
        tell(f"The outputs are in {', '.join(dict.fromkeys(written))}.")
    report.end()


def in_words(finds: "Finds") -> str:
    from nextlook.outputs.words import count_in_words, share_read, true_count_in_words

    if finds.held:
        return printable(f"{finds.path}: held, with no count: {finds.held}")
    is_scanned, (only, *others) = finds.stop_reason == "scanned", finds.counts.items()
    if others:
        lines = [f"{finds.path}: {len(finds.objects):,} found, {share_read(finds)}"]
        for name, count in finds.counts.items():
            words = filter(None, (count_in_words(count, is_scanned), true_count_in_words(count)))
            lines.append(f"  {name}: {'; '.join(words)}")
    else:
        words = filter(None, (share_read(finds), true_count_in_words(only[1])))
        lines = [f"{finds.path}: {only[0]}: {count_in_words(only[1], is_scanned)}, {'; '.join(words)}"]
    if finds.stop_reason == "budget":
        lines.append("  The search stopped at the limit on its reads.")
    if finds.partial:
        lines.append(f"  The count is partial. It leaves out {len(finds.unread):,} place(s):")
        for (top, left, height, width), cause in finds.unread[:_PLACES_NAMED]:
            lines.append(f"    top {top:,}, left {left:,}, {height:,} high and {width:,} wide: {cause}")
        lines += ["    --json lists them all."] * (len(finds.unread) > _PLACES_NAMED)
    return "\n".join(map(printable, lines))


def meaning_of(finds: "Finds") -> str:
    """What its intervals are for."""
    from nextlook.outputs.words import IN_ALL

    if all(each.estimate is None for each in finds.counts.values()):
        return ""
    is_calibrated = any(each.true_estimate is not None for each in finds.counts.values())
    lines = [IN_ALL]
    return "\n".join(lines * (finds.stop_reason != "scanned") + [_TRUE_COUNT[is_calibrated]])


def _each_once(given: list[Path]) -> list[Any]:
    """The scenes' files. A name takes a fraction of the memory of a path."""
    by_place = {str(each.absolute()): each if is_url(each) else str(each) for each in scenes_in(given)}
    return [*by_place.values()]


def _write(work: Batch, job: Job, outputs: list[Path]) -> None:
    """A picture is slow to draw, so `--resume` leaves what is in place."""
    for out in outputs if job.answer.error is None and job.answer.held is None else ():
        assert work.journal is not None
        if not work.journal.has_written(job, out):
            nextlook.write_finds(job.answer, out, scene=job.scene, model=work.model)
            work.journal.note_written(job, out)


def _outputs_of_scenes(
    asked: dict[str, Path], given: list[Path], files: list[Any], outside: Callable[[str, Path], Path]
) -> Callable[[Path], list[Path]]:
    """All are checked before any search. Their endings keep them apart from a user's own files."""
    from nextlook.files import make_folder
    from nextlook.outputs.writing import check_output

    name_of = output_names(given)
    is_file = {
        out: not out.is_dir() and (out.exists() or out.suffix.lower() in _FILES) for out in asked.values()
    }

    def output(flag: str, file: Path) -> Path:
        out = asked[flag]
        return out if is_file[out] else out / f"{name_of(file)}.finds{_SUFFIXES[flag][0]}"

    for flag, out in asked.items():
        if is_file[out] and len(files) > 1:
            raise UsageError(
                f"Each of the {len(files):,} scenes gets a file of its own. Give {flag} a folder."
            )
        for file in map(located, files):  # which may be a link out of its folder
            check_output(outside_of([file])(flag, outside(flag, output(flag, file))), _SUFFIXES[flag])
        make_folder(out.parent if is_file[out] else out)
    return lambda file: [output(flag, file) for flag in asked]


def _tables(
    csv: Path | None,
    coco: Path | None,
    ids: Path | None,
    files: list[Any],
    classes: list[str],
    outside: Callable[[str, Path], Path],
) -> list[tuple[Path, Any]]:
    from nextlook.files import make_folder
    from nextlook.outputs.tables import CocoResults, CsvTable
    from nextlook.outputs.writing import check_output

    if ids and not coco:
        raise UsageError("--coco-ids gives the ids for --coco. Add --coco results.json.")
    tables: list[tuple[Path, Any]] = []
    for flag, out, suffix in (("--csv", csv, ".csv"), ("--coco", coco, ".json")):
        if out is not None:
            check_output(outside(flag, out), (suffix,))
            tables.append(
                (out, CsvTable() if out is csv else CocoResults.of([*map(str, files)], classes, ids))
            )
            make_folder(out.parent)
    return tables
