"""Pictures, imports and exports, and the whole API under generated requests."""

import io
import json
import shlex
import zipfile

import numpy as np
import pytest
import schemathesis
import tifffile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from servers import serving

import nextlook
from nextlook.data.drawn_ground import as_mosaic
from nextlook.remote.urls import located
from nextlook.workbench import demo
from nextlook.workbench.launch import opened

from desks import HOSTILE, NAMES, TRUTH, Api, studio_on
from toys import ground, run, write_folders

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")


def pixels(content):
    return np.asarray(Image.open(io.BytesIO(content)))


def test_tiles_show_any_band_at_any_contrast_and_no_data_as_clear(tmp_path):
    values = np.random.default_rng(0).uniform(100, 300, (300, 280, 5)).astype(np.float32)
    values[260:, :10] = np.nan
    tifffile.imwrite(tmp_path / "bands.tif", values, photometric="minisblack", planarconfig="contig")
    with studio_on(tmp_path / "bands.tif", tmp_path / "project") as api:
        shown = pixels(api.get("scenes/1/tiles/0/0/1?bands=4,0,2&black=0.25&white=0.75"))
        expected = ((values[:256, 256:, [4, 0, 2]] - 150) * 2.55).clip(0, 255)
        assert abs(shown - expected).max() < 3
        assert (pixels(api.get("scenes/1/tiles/0/1/0?bands=1"))[..., 1] == 0).sum() == 400
        assert pixels(api.get("scenes/1/tiles/1/0/0")).shape[:2] == (150, 140)
        for path in ("tiles/0/2/0", "tiles/0/0/0?bands=5", "crop?box=0,0,301,9"):
            api.get(f"scenes/1/{path}", 422)


def test_a_remote_scene_is_fetched_only_where_it_is_viewed_and_its_secret_is_kept(tmp_path):
    scene = np.random.default_rng(0).integers(0, 256, (1_536, 1_536, 3), np.uint8)
    (tmp_path / "far.tif").write_bytes(as_mosaic(Image.fromarray(scene)))
    with (
        serving(tmp_path) as server,
        studio_on(located(f"{server.url}/far.tif?sig=hush"), tmp_path / "p") as api,
    ):
        assert (pixels(api.get("scenes/1/tiles/0/2/3")) == scene[512:768, 768:1_024]).all()
        assert (api.get("scenes/1")["pixel_size"], server.bytes_sent < scene.size / 5) == (0.5, True)
        assert "hush" not in json.dumps([api.get(path) for path in ("state", "scenes", "commands")])
    assert b"hush" not in (tmp_path / "p/labels.sqlite").read_bytes()


def test_a_damaged_scene_costs_only_its_own_view(tmp_path):
    (tmp_path / "scenes").mkdir()
    (tmp_path / "scenes/cut.png").write_bytes(b"\x89PNG\r\n")
    with studio_on(tmp_path / "scenes", tmp_path / "project") as api:
        assert api.get("scenes/1", 422)["error"].startswith("cut.png cannot be read.")
        assert api.get("scenes")[0]["name"] == "cut.png"


def test_another_site_and_a_foreign_host_are_refused(fresh):
    fresh.post("classes", {"name": "a"}, 403, headers={"origin": "http://127.0.0.1:9"})
    fresh.post("classes", {"name": "a"}, 400, headers={"host": "other.invalid"})
    assert fresh.client.get("/page/%2e%2e/project.py").status_code == 404
    assert fresh.get("state")["classes"] == []


@pytest.mark.parametrize("name", ["labels.json", "labels.zip"])
def test_exported_labels_import_as_they_were_and_only_once(searched, squares, tmp_path, name):
    for each in NAMES[-3:]:
        searched.box_all(each)
    searched.add(NAMES[-1], "rejected", [0, 0, 5, 5])
    upload = {"files": {"files": (name, searched.get(f"exports/{name}"))}, "data": {"done": "true"}}
    with studio_on(squares, tmp_path / "other") as other:
        assert [len(other.post("imports/boxes", **upload)["added"]) for _ in range(2)] == [15, 0]
        classes = other.desk.project.classes()
        for each in NAMES[-3:]:
            marks = other.marks(each, "object")
            assert sorted((tuple(mark["box"]), classes[mark["label"]]) for mark in marks) == sorted(
                TRUTH[each]
            )
            assert {mark["origin"] for mark in marks} == {"imported"}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.zip", b"PK", "not a zip"),
        ("a.json", b'{"images": [', "a.json"),
        ("../../a.csv", b"file,xmin,ymin,xmax,ymax\n0.png,1,1,9,9\n/etc/a.png,1,1,9,9", "Line 3 of a.csv"),
    ],
)
def test_a_bad_import_says_why_and_adds_nothing(fresh, name, content, words):
    assert words in fresh.post("imports/boxes", status=422, files={"files": (name, content)})["error"]
    assert fresh.get("state")["classes"] == []


def test_a_folders_own_labels_import_and_its_test_split_is_held_out(tmp_path):
    for at, split in enumerate(("train", "test")):
        write_folders(
            tmp_path / "data" / split, [ground(64, 1, 2 * at + each)[0] for each in (0, 1)], ["=1+1", "ok"]
        )
    with studio_on(tmp_path / "data", tmp_path / "project") as api:
        api.post("imports/labels")
        rows = api.get("exports/labels.csv").decode("utf-8-sig").splitlines()
    assert rows[1:4:2] == ["test/=1+1/000.png,'=1+1,test", "train/=1+1/000.png,'=1+1,train"]


@pytest.mark.slow
def test_each_command_gives_what_its_download_does(searched, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    searched.box_all(NAMES[-1])
    searched.add(NAMES[-1], "ignore", [0, 0, 9, 9])
    commands = searched.get("commands?after=1")
    for name in ("labels.json", "finds.csv", "finds.zip"):
        assert run(*shlex.split(commands[name])[1:]).exit_code == 0
    assert searched.get("exports/labels.json") == (tmp_path / "labels.json").read_bytes()
    assert searched.get("rounds/1/exports/finds.csv") == (tmp_path / "finds.csv").read_bytes()
    with zipfile.ZipFile(io.BytesIO(searched.get("rounds/1/exports/finds.zip"))) as archive:
        assert (
            archive.read(name := f"{HOSTILE}.png.finds.geojson") == (tmp_path / "finds" / name).read_bytes()
        )
    coco = COCO(tmp_path / "labels.json")
    assert [len(coco.getAnnIds(iscrowd=flag)) for flag in (0, 1)] == [4, 2]
    zipfile.ZipFile(io.BytesIO(searched.get("rounds/1/exports/model.zip"))).extractall(tmp_path)
    assert nextlook.load(tmp_path / "model").findable == ["blue", "red"]


def test_the_demo_starts_with_labels_to_train_on_and_keeps_its_edits(tmp_path, monkeypatch):
    for name, value in {"_SCENES": 8, "_SIDE": 384, "_SHARE": 1, "_LABELLED": 2, "_MOSAIC_SIDE": 384}.items():
        monkeypatch.setattr(demo, name, value)
    for is_first in (True, False):
        with opened(tmp_path / "scenes", tmp_path / "project", demo.OPTIONS, demo=True) as desk:
            api = Api(desk)
            assert (api.get("plan")["goal"], bool(api.marks("field-01.png", "done"))) == ("objects", is_first)
            api.post("edits", {"changes": [{"before": each} for each in api.marks("field-01.png", "done")]})


@pytest.mark.slow
def test_no_generated_request_breaks_the_server(searched, monkeypatch):
    monkeypatch.setattr(searched.desk.jobs, "_start", lambda _: None)
    searched.box_all(searched.free[0])
    schema = schemathesis.openapi.from_dict(searched.app.openapi())
    schema.app = searched.app
    schema.config.update(base_url="http://127.0.0.1")
    kept = [not_a_server_error, checks.status_code_conformance, checks.content_type_conformance]
    modes, statuses = st.sampled_from(schemathesis.GenerationMode), set()

    @settings(max_examples=4, suppress_health_check=list(HealthCheck))
    @given(data=st.data())
    def holds(operation, data):
        case = data.draw(modes.flatmap(lambda mode: operation.as_strategy(generation_mode=mode)))
        for name in (
            {"scene", "number"} & {*(case.path_parameters or ())} if data.draw(st.integers(0, 4)) < 4 else ()
        ):
            case.path_parameters[name] = 1  # which exists
        statuses.add(case.call_and_validate(checks=kept).status_code)

    for operation in schema.get_all_operations():
        holds(operation.ok())
    assert {200, 404, 422} <= statuses
