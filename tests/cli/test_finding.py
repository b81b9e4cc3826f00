"""`nextlook find`: its words, its exit status and its files. The searches are scripted."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import nextlook
from nextlook import Box, Count, Finds, Found
from nextlook.cli import demo
from nextlook.cli.finding import in_words, meaning_of

from toys import run

SHIP = Found(label="ship", probability=0.9, top=8, left=4, height=10, width=30)
COUNT = Count(found=412, estimate=431.2, low=405, high=462)
FINDS = Finds(path="a.tif", size=(32, 48), objects=[SHIP], counts={"ship": COUNT}, pixels_read=0.06)


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """What a model was asked that holds "blank", cannot read "broken", and is interrupted at "stop"."""
    calls = []

    def find(file, **how):
        calls.append(how)
        if file.stem == "stop":
            raise KeyboardInterrupt
        odd = {"blank": Finds(held="it is blank"), "broken": Finds(error="The file is empty.")}
        return odd.get(file.stem, FINDS).model_copy(update={"path": str(file)})

    monkeypatch.chdir(tmp_path)
    for name in ("north/a", "south/a", "south/blank", "south/broken", "stop"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(np.zeros((32, 48), np.uint8)).save(f"{name}.png")
    monkeypatch.setattr(nextlook, "load", lambda *_, **__: SimpleNamespace(find=find, findable=["ship"]))
    monkeypatch.setattr("nextlook.batches.journal._facts_of", lambda _: [])
    return calls


def files_in(folder):
    return sorted(str(each.relative_to(folder)) for each in Path(folder).rglob("*.*"))


def test_a_count_is_told_with_what_its_intervals_are_for():
    assert in_words(FINDS) == "a.tif: ship: 412 found, about 431 in all (405 to 462), from 6% of the pixels"
    assert "a full scan would count" in meaning_of(FINDS)
    assert "`nextlook calibrate --boxes`" in meaning_of(FINDS)
    true = COUNT.model_copy(update={"true_estimate": 440, "true_low": 398, "true_high": 1490})
    scanned = FINDS.model_copy(update={"counts": {"ship": true, "\x1b[2J": true}, "stop_reason": "scanned"})
    assert in_words(scanned).splitlines()[2] == "  \\x1b[2J: 412 found; true count about 440 (398 to 1,490)"
    assert meaning_of(scanned).startswith("The true count")


def test_a_partial_count_names_its_places():
    unread = [(Box(1024, 256 * number, 256, 256), "A tile is damaged.") for number in range(7)]
    lines = in_words(FINDS.model_copy(update={"unread": unread, "stop_reason": "budget"})).splitlines()
    assert ("limit" in lines[1], "partial. It leaves out 7" in lines[2], "--json" in lines[-1]) == (True,) * 3
    assert lines[4] == "    top 1,024, left 256, 256 high and 256 wide: A tile is damaged."


def test_held_and_unreadable_scenes_are_reported_and_the_others_written(asked):
    result = run("find", "m", "south", "--geojson", "out", "--csv", "all.csv", "--coco", "all.json")
    assert result.exit_code == 1
    assert "blank.png: held, with no count: it is blank" in result.stdout
    assert "Error: south/broken.png: The file is empty." in result.stderr
    assert files_in("out") == ["a.png.finds.geojson"]
    assert [row["path"] for row in csv.DictReader(Path("all.csv").read_text("utf-8-sig").splitlines())] == [
        "south/a.png"
    ]
    assert [each["image_id"] for each in json.loads(Path("all.json").read_text())] == [1]


def test_the_flags_reach_the_search_and_json_is_a_line_a_scene(asked):
    flags = "--scan --max-reads 9 --seed 3 --read-cost 2 --travel-cost 0.5 --forbid 0,0,8,8 --pixel-size 30cm"
    result = run(
        "find", "m", "north", "south/blank.png", "north/a.png", "--json", "--min-gain", 1, *flags.split()
    )
    first, second = map(json.loads, result.stdout.splitlines())
    assert (result.exit_code, second["held"]) == (0, "it is blank")
    assert first == FINDS.as_printed() | {"path": "north/a.png"}
    options = nextlook.EpisodeOptions(read_cost=2, travel_cost=0.5, forbidden=[(0, 0, 8, 8)], pixel_size=0.3)
    assert [asked[0][name] for name in ("scan", "max_reads", "min_gain", "seed")] == [True, 9, 1, 3]
    assert asked[0]["options"] == options


def test_scenes_with_one_name_keep_their_outputs_apart(asked):
    for _ in range(2):
        assert run("find", "m", "north/a.png", "south/a.png", "--geotiff", "out").exit_code == 0
    assert files_in("out") == ["north/a.png.finds.tif", "south/a.png.finds.tif"]
    run("find", "m", "north/a.png", "--geojson", "one/ships.geojson")
    assert files_in("one") == ["ships.geojson"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("north/a.png --picture north/a.png", "is the input"),
        ("north/a.png --picture south/a.png", "not an earlier output"),
        ("north --geotiff north/maps", "inside the images"),
        ("north south --geojson .", "inside the images"),
        ("north --csv north/all.csv", "inside the images"),
        ("north --coco truth.json --coco-ids truth.json", "is the input"),
        ("north --coco all.json --coco-ids truth.json", "is no COCO file"),
        ("north --coco-ids truth.json", "Add --coco"),
        ("south --geojson all.geojson", "a file of its own"),
        ("north --picture finds.jpg", "ends in .png or .svg"),
    ],
)
def test_a_bad_output_is_refused_before_any_search(asked, flags, cause):
    Path("truth.json").write_text("[]\n")
    before = {name: Path(name).read_bytes() for name in files_in(".")}
    result = run("find", "m", *flags.split())
    assert (result.exit_code, cause in result.stderr, asked) == (2, True, [])
    assert {name: Path(name).read_bytes() for name in files_in(".")} == before


def test_an_interrupt_leaves_the_finished_tables_and_keeps_the_results_so_far(asked):
    flags = "--coco", "all.json", "--csv", "all.csv"
    run("find", "m", "north", "south/a.png", *flags)
    finished = [Path(name).read_bytes() for name in flags[1::2]]
    assert run("find", "m", "north", "stop.png", *flags).exit_code == 130
    assert [Path(name).read_bytes() for name in flags[1::2]] == finished
    assert (run("find", "m", "north", "south/a.png", *flags, "--resume").exit_code, len(asked)) == (0, 5)
    assert [Path(name).read_bytes() for name in flags[1::2]] == finished


def test_a_model_that_cannot_find_says_what_would_let_it(model_folder, photos):
    result = run("find", model_folder, photos)
    assert (result.exit_code, "--boxes" in result.stderr) == (2, True)


@pytest.mark.slow
def test_the_demo_ends_with_a_count_a_picture_and_a_map_that_the_command_repeats(tmp_path, monkeypatch):
    monkeypatch.setenv("NEXTLOOK_CACHE", "")  # which the demo sets, and this puts back
    for name, value in (("_GROUND_SCENES", 24), ("_MOSAIC_SIDE", 768), ("_MOSAIC_SHARE", 0.4)):
        monkeypatch.setattr(demo, name, value)
    printed = run("demo", "--find", "--minutes", 0.01, "--out", out := tmp_path / "demo").stdout
    assert {"finds.png", "finds.geojson", "looked.tif"} <= {*files_in(out)}
    assert "EPSG::32633" in (out / "finds.geojson").read_text()
    again = run("find", out, out / "mosaic.tif", "--geojson", tmp_path / "again.geojson")
    assert again.stdout.splitlines()[0] in printed.splitlines()
    assert (tmp_path / "again.geojson").read_bytes() == (out / "finds.geojson").read_bytes()
