"""`nextlook find`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import nextlook
from nextlook.cli import groups
from nextlook.cli.batch import Report, episode_seed, image_paths, output_names, outside_of
from nextlook.cli.flags import AsJson, Device, ModelFolder
from nextlook.errors import UsageError, printable
from nextlook.progress import progress_bar, tell

if TYPE_CHECKING:
    from nextlook import Finds, Model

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


@groups.made_by(episodes=groups.only(groups.episodes, "read_cost", "travel_cost", "forbid", "pixel_size"))
def find(
    model: ModelFolder,
    scenes: Annotated[list[Path], Argument(metavar="SCENE...", help="Images, or folders of them.")],
    episodes: groups.Episodes,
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
    as_json: AsJson = False,
) -> None:
    """Find objects and count them, in scenes of any size. An unreadable one gives exit status 1."""
    from nextlook.model.finder import finder_of
    from nextlook.model.model import classifier_of

    loaded = nextlook.load(model, device=device)
    classes = loaded.findable or list(finder_of(classifier_of(loaded)).classes)  # which says why it has none
    files = [*{file.absolute(): file for file in image_paths(scenes)}.values()]  # each is counted once
    how = {"scan": scan, "max_reads": max_reads, "min_gain": min_gain, "seed": episode_seed(seed)}
    inputs = [*scenes, *files, *episodes.files, *filter(None, [coco_ids])]
    asked = {"--geojson": geojson, "--geotiff": geotiff, "--picture": picture}
    outputs = _outputs_of_scenes({flag: out for flag, out in asked.items() if out}, scenes, files, inputs)
    report, meanings = Report(as_json, in_words), set[str]()
    with ExitStack() as stack:
        tables = _tables(stack, csv, coco, coco_ids, files, classes, inputs)
        try:
            for file in files:
                report.add(finds := _search(loaded, file, episodes, **how))
                meanings.add(meaning_of(finds))
                for table, stream in tables:
                    stream.write(table.rows(finds))
                for out in outputs[file] if finds.error is None and finds.held is None else ():
                    nextlook.write_finds(finds, out, model=loaded)
        except KeyboardInterrupt:
            stack.close()  # which keeps the rows so far
            raise
    if not as_json and (meaning := max(meanings, key=len)):
        print(f"\n{meaning}")
    if written := [str(out) for out in (*asked.values(), csv, coco) if out and out.exists()]:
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

    if not finds.counts:
        return ""
    is_calibrated = any(each.true_estimate is not None for each in finds.counts.values())
    lines = [IN_ALL]
    return "\n".join(lines * (finds.stop_reason != "scanned") + [_TRUE_COUNT[is_calibrated]])


def _search(model: "Model", file: Path, episodes: groups.Episodes, **how: Any) -> "Finds":
    try:
        options = episodes.on(file)
    except UsageError as error:  # regions that do not fit one scene cost only its answer
        return nextlook.Finds(path=str(file), error=str(error))
    with progress_bar(True) as show:
        return model.find(file, options=options, progress=show, **how)


def _outputs_of_scenes(
    asked: dict[str, Path], given: list[Path], files: list[Path], inputs: list[Path]
) -> dict[Path, list[Path]]:
    """All are checked before any search. Their endings keep them apart from a user's own files."""
    from nextlook.files import make_folder
    from nextlook.outputs.writing import check_output

    name_of, outside = output_names(given), outside_of(inputs)
    outputs: dict[Path, list[Path]] = {file: [] for file in files}
    for flag, out in asked.items():
        is_file = not out.is_dir() and (out.exists() or out.suffix.lower() in _FILES)
        if is_file and len(files) > 1:
            raise UsageError(
                f"Each of the {len(files):,} scenes gets a file of its own. Give {flag} a folder."
            )
        for file in files:
            outputs[file].append(out if is_file else out / f"{name_of(file)}.finds{_SUFFIXES[flag][0]}")
            check_output(outside(flag, outputs[file][-1]), _SUFFIXES[flag])
        make_folder(out.parent if is_file else out)
    return outputs


def _tables(
    stack: ExitStack,
    csv: Path | None,
    coco: Path | None,
    ids: Path | None,
    files: list[Path],
    classes: list[str],
    inputs: list[Path],
) -> list[tuple[Any, Any]]:
    """Each with its open file, which appears when the stack closes."""
    from nextlook.files import atomic_file, make_folder
    from nextlook.outputs.tables import CocoResults, CsvTable
    from nextlook.outputs.writing import check_output

    if ids and not coco:
        raise UsageError("--coco-ids gives the ids for --coco. Add --coco results.json.")
    tables = []
    for flag, out, suffix in (("--csv", csv, ".csv"), ("--coco", coco, ".json")):
        if out is not None:
            check_output(outside_of(inputs)(flag, out), (suffix,))
            table = CsvTable() if out is csv else CocoResults.of([*map(str, files)], classes, ids)
            make_folder(out.parent)
            (stream := stack.enter_context(atomic_file(out))).write(table.start)
            stack.callback(stream.write, table.end)
            tables.append((table, stream))
    return tables
