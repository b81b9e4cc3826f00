import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch

import nextlook
from nextlook import UsageError

from toys import corner_images, run, spot_scenes, train_tiny


def exported(model, folder):
    nextlook.export(model, folder)
    return runpy.run_path(folder / "runner.py")["Runner"](folder)


def convolution():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Tanh())


def assert_agrees(runner, model, images):
    for seed, image in enumerate(images):
        result, trace = runner.look(image, seed), model.look(image, seed=seed)
        assert result.pop("probability") == pytest.approx(trace.probability, abs=1e-4)
        assert result == {name: getattr(trace, name) for name in result}


@pytest.mark.parametrize(
    "options",
    [
        {"scales": 3, "glimpse": 3, "first": "learned"},
        {"sensor": "retina", "config": {"planning": 0.5}},
        {"backbone": convolution()},
    ],
)
def test_the_runner_agrees_on_any_sensor_size_and_type(data, options, tmp_path):
    model, images = train_tiny(data, method="gain", **options), corner_images(12, 31, 23, seed=1)[0]
    others = [
        *images,
        images[0] / 255,
        images[1].astype(np.uint16) * 257,
        images[2, :7, :9, 0],
        *data[0][:12],
    ]
    assert_agrees(exported(model, tmp_path), model, others)


@pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")
def test_a_calibrated_zoom_with_a_middle_level_descends_as_in_the_library(tmp_path):
    scenes, labels, _ = spot_scenes(90, channels=3)
    model = train_tiny((scenes[:24], labels[:24]), {"levels": [2, 1, 0], "steps": 7}, "zoom")
    model = nextlook.calibrate(model, (scenes[24:], labels[24:]), max_loss=0.3)
    others = spot_scenes(6, 131, 101, channels=3, seed=1)[0]
    noise = np.random.default_rng(0).integers(0, 5, others.shape, dtype=np.uint8)  # so that no places tie
    assert_agrees(exported(model, tmp_path), model, [*(others + noise), (others + noise)[0] / 255])


def test_the_command_exports_the_stop_rule_and_a_runner_that_stands_alone(data, tmp_path):
    model = train_tiny(data, method="gain", epochs=12)
    model = nextlook.calibrate(
        model, corner_images(200, seed=1), max_loss=0.1, coverage=0.95, travel_cost=0.2
    )
    model.save(tmp_path / "model")
    out = tmp_path / "out"
    assert run("export", tmp_path / "model", "--out", out).exit_code == 0
    runner = runpy.run_path(out / "runner.py")["Runner"](out)
    assert_agrees(runner, model, [*data[0][:40], data[0][0].repeat(2, 0)])
    assert len({len(runner.look(data[0][0], seed)["boxes"]) for seed in range(20)}) > 1
    assert b"site-packages" not in (out / "step.onnx").read_bytes()
    with pytest.raises(ValueError, match="was read as"):
        runner.run(12, 16, lambda *box: data[0][0])

    np.save(tmp_path / "image.npy", data[0][0])
    without = "import sys, runpy; sys.modules.update(torch=None, nextlook=None); sys.argv.pop(0)"
    command = f"{without}; runpy.run_path(sys.argv[0], run_name='__main__')"
    printed = subprocess.check_output(
        [sys.executable, "-c", command, out / "runner.py", tmp_path / "image.npy"]
    )
    answer = json.loads(printed)
    assert answer["label"] == model.look(data[0][0], seed=answer["seed"]).label
    (out / "step.onnx").write_bytes(b"of an earlier export")
    with pytest.raises(ValueError, match="not from one export"):
        type(runner)(out)


def test_other_methods_and_other_peoples_files_are_refused(model, data, tmp_path):
    with pytest.raises(UsageError, match="Only `gain`"):
        nextlook.export(model, tmp_path)
    (tmp_path / "runner.py").write_text("mine")
    with pytest.raises(UsageError, match="no export to replace"):
        nextlook.export(train_tiny(data, method="gain"), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
