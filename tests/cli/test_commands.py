import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

import nextlook
from nextlook.errors import printable

from toys import TINY, corner_images, run, same_weights, spot_scenes, train_tiny, write_folders, write_scenes


@pytest.fixture
def config(tmp_path):
    (tmp_path / "tiny.json").write_text(json.dumps(TINY["expac"]))
    return tmp_path / "tiny.json"


def test_train_takes_flags_over_the_config(photos, config, tmp_path):
    geometry = ["--size", 10, 14, "--glimpse", 5, "--stride", 2, "--steps", 4]
    flags = ["--method", "expac-pixels", "--epochs", 1, *geometry]
    assert run("train", photos, "--out", tmp_path / "run", "--config", config, *flags).exit_code == 0
    saved = json.loads((tmp_path / "run" / "config.json").read_text())
    assert saved["geometry"] == {
        "height": 10,
        "width": 14,
        "glimpse": 5,
        "stride": 2,
        "scales": 1,
        "retina": None,
        "whole": False,
    }
    assert (saved["method"], saved["stop"]["steps"], saved["settings"]["hidden"]) == ("expac-pixels", 4, 16)


@pytest.mark.slow
def test_a_generated_task_trains_by_default_with_gain_and_is_audited(tmp_path):
    bars, model = tmp_path / "bars.npz", tmp_path / "run"
    assert "48 train" in run("generate", "bars", "--out", bars).stdout
    flags = ["--glimpse", 5, "--scales", 2, "--steps", 2, "--first", "learned", "--flip", "--epochs", 1]
    assert run("train", bars, "--out", model, *flags).exit_code == 0
    saved = json.loads((model / "config.json").read_text())
    assert (saved["method"], saved["geometry"]["scales"], saved["settings"]["flip"]) == ("gain", 2, True)
    assert "first glimpse is learned" in run("eval", model, bars).stdout
    assert json.loads(run("eval", model, bars, "--first", "random", "--json").stdout)["first"] == "random"
    assert "Realised KL" in run("audit", model, bars).stdout
    assert json.loads(run("audit", model, bars, "--json").stdout)["chosen"]["overall"]["glimpses"] == 96


def test_eval_prints_json_or_a_table(model, model_folder, photos):
    expected = nextlook.evaluate(model, photos, seed=2, limit=20, interpolate=True)
    arguments = "eval", model_folder, photos, "--seed", 2, "--limit", 20, "--interpolate"
    printed = json.loads(run(*arguments, "--json").stdout)
    assert (printed["images"], printed["accuracy"], printed["area"]) == (20, expected.accuracy, expected.area)
    assert printed["images_per_second"] > 0
    last_row = run(*arguments).stdout.splitlines()[4].split()
    columns = expected.accuracy, expected.balanced_accuracy, expected.area, expected.pixels_read
    assert last_row == ["3", *(f"{column[2]:.1%}" for column in columns)]


def test_predict_goes_on_past_an_unreadable_file(model, model_folder, photos, tmp_path):
    (tmp_path / "a.png").write_text("not a picture")
    good = shutil.copy(photos / "dark" / "000.png", tmp_path / "b.png")
    result = run("predict", model_folder, tmp_path, "--seed", 4, "--json")
    failure, success = map(json.loads, result.stdout.splitlines())
    trace = model.look(good, seed=4)
    assert (result.exit_code, set(failure), failure["path"]) == (
        1,
        {"path", "error"},
        str(tmp_path / "a.png"),
    )
    assert (success["path"], success["label"], success["probability"]) == (
        str(good),
        trace.label,
        trace.probability,
    )
    assert [nextlook.Box(**box) for box in success["boxes"]] == trace.boxes


@pytest.mark.slow
def test_explain_writes_a_picture(model_folder, photos, tmp_path):
    assert (
        run("explain", model_folder, photos / "dark" / "000.png", "--out", tmp_path / "a.png").exit_code == 0
    )
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train {tmp}/nope --out {tmp}/run", "no data at"),
        ("train {photos} --out {tmp}/run --steps 99", "99 steps"),
        ("train {photos} --out {tmp}/run --preset huge", "--preset cannot be"),
        ("train {photos} --out {tmp}/run --config {photos}/dark/000.png", "not text"),
        ("train {photos} --out {model}/config.json", "Cannot make the folder"),
        ("train {photos} --out {model}", "--overwrite"),
        ("demo --out {model}", "--overwrite"),
        ("eval {photos} {photos}", "not a model"),
        ("eval {model} {tmp}", "no labelled images"),
        ("predict {model} {tmp}", "no image files"),
        ("predict {model} {photos} --seed -1", "seed"),
        ("explain {model} {tmp}/nope.png --out {tmp}/a.png", "nope.png"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(model_folder, photos, tmp_path, command, message):
    result = run(*(word.format(tmp=tmp_path, photos=photos, model=model_folder) for word in command.split()))
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert message in result.stderr


@pytest.mark.slow
def test_help_does_not_wait_for_torch():
    code = "import sys, nextlook.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
def test_the_demo_runs_twice_in_one_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs" / "demo").mkdir(parents=True)
    result = run("demo", "--minutes", 0.02)
    assert result.exit_code == 0
    assert "Random glimpses" in result.stdout
    assert nextlook.load("runs/demo-2").classes == list("0123456789")
    assert {"explanation.png", "explanation.gif"} <= {
        path.name for path in (tmp_path / "runs/demo-2").iterdir()
    }


@pytest.mark.slow
def test_a_killed_then_interrupted_process_resumes_to_the_same_weights(photos, config, tmp_path):
    def command(out):
        arguments = [
            "train",
            photos,
            "--out",
            tmp_path / out,
            "--config",
            config,
            "--epochs",
            "16",
            "--resume",
        ]
        return [sys.executable, "-m", "nextlook", *arguments]

    def rows():
        path = tmp_path / "broken" / "metrics.jsonl"
        return path.read_text().count("\n") if path.exists() else 0

    def listen_for_ctrl_c():  # a shell's background jobs inherit it ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    stops = [(signal.SIGKILL, 2, -signal.SIGKILL), (signal.SIGINT, 5, 130), (signal.SIGTERM, 8, 143)]
    for stop, after_rows, status in stops:
        with subprocess.Popen(
            command("broken"),
            stderr=subprocess.PIPE,
            preexec_fn=listen_for_ctrl_c,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        ) as process:
            while rows() < after_rows and process.poll() is None:
                time.sleep(0.005)
            process.send_signal(stop)
            assert b"Traceback" not in process.communicate()[1]
        assert process.returncode == status
        assert nextlook.load(tmp_path / "broken").classes == ["dark", "light"]
    for out in ("broken", "unbroken"):
        assert run(*command(out)[3:]).exit_code == 0
    assert same_weights(nextlook.load(tmp_path / "broken"), nextlook.load(tmp_path / "unbroken"))


@pytest.mark.slow
def test_control_codes_in_names_stay_text(tmp_path):
    images, labels = corner_images(60)
    names = [f"{label}\x1b]0;title\x07\x9b\n\u202e" for label in labels]
    photos, out = write_folders(tmp_path / "photos\x1b[2J", images, names), tmp_path / "run\x1b[31m"
    (photos / names[0] / "broken\x1b[5m.png").write_text("no picture")
    (config := tmp_path / "tiny.json").write_text(json.dumps(TINY["gain"]))
    for command in [
        ("check", photos),
        ("train", photos, "--out", out, "--config", config, "--epochs", 1),
        (
            "calibrate",
            out,
            write_folders(tmp_path / "new", corner_images(60, seed=1)[0], names),
            "--recall",
            f"{names[0]}=0.5",
        ),
        ("eval", out, photos, "--split", "all"),
        ("predict", out, photos),
        ("eval", out, photos / "none\x1b"),
    ]:
        said = run(*command).output
        assert "\\x1b" in said
        assert printable(said.replace("\n", "")) == said.replace("\n", "")


def test_a_files_answer_depends_on_neither_the_run_nor_the_other_files(finished, photos):
    def answers(*arguments):
        return run("predict", finished, *arguments, "--json").stdout.splitlines()

    file = photos / "dark" / "004.png"
    assert answers(file) == answers(file, "--seed", 0) == answers(photos / "light" / "001.png", file)[1:]
    assert len({nextlook.load(finished).look(file).seed for _ in range(3)}) == 3


def test_a_pixel_size_reaches_every_command_that_reads_scenes(tmp_path):
    scenes, model = write_scenes(tmp_path, *spot_scenes(8))[0], tmp_path / "model"
    train_tiny(scenes, method="zoom", epochs=1, pixel_size=1e-6, out=model)
    answers = [
        run("predict", model, scenes / "down", "--json", *flags).stdout
        for flags in ([], ["--pixel-size", "1um"], ["--pixel-size", "2um"])
    ]
    assert answers[0] == answers[1] != answers[2]
    out = "--out", tmp_path / "out.png"
    for words in (
        *([name, model, scenes] for name in ("predict", "eval", "audit", "calibrate")),
        ["explain", model, scenes / "down", *out],
        ["train", scenes, *out],
        ["compare", scenes, "--methods", "zoom", *out],
    ):
        assert "'1ft' is not a length" in run(*words, "--pixel-size", "1ft").stderr
