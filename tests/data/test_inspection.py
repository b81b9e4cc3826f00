"""`check`, `--strict`, and results by class."""

import json
import shutil
from collections import defaultdict

import numpy as np
import pytest
import tifffile
from PIL import Image
from sklearn import metrics

import nextlook
from nextlook.core.seeds import derive
from nextlook.training import train as training

from toys import corner_images, run, train_tiny, write_folders

IMAGES, NAMES = corner_images(8)


@pytest.fixture
def messy(tmp_path):
    train, valid = (
        write_folders(tmp_path / "data" / name, IMAGES[at::4], NAMES[:2])
        for at, name in enumerate(["train", "valid"])
    )
    Image.fromarray(IMAGES[2][:8]).convert("CMYK").save(train / "dark" / "print.png", "JPEG")
    Image.fromarray(IMAGES[3][..., 0]).save(train / "light" / "grey.PNG")
    (train / "dark" / "cut.png").write_bytes((train / "dark" / "000.png").read_bytes()[:200])
    tifffile.imwrite(train / "dark" / "holes.tif", np.full((4, 4), np.nan, np.float32))
    Image.fromarray(IMAGES[0]).save(valid / "dark" / "again.bmp")
    shutil.copy(train / "light" / "001.png", train / "light" / "copy.png")
    shutil.copy(train / "light" / "001.png", train / "dark" / "mislabelled.png")
    for clutter in ("Thumbs.db", "._000.png", "notes.txt"):
        (train / "dark" / clutter).write_text("clutter")
    return tmp_path / "data"


def test_check_reports_what_is_there_and_every_problem(messy):
    tifffile.imwrite(messy / "train" / "dark" / "bands.tif", np.ones((12, 16, 5), np.uint16))
    found = json.loads(run("check", messy, "--json").stdout)
    assert (found["images"], found["classes"]) == (10, ["dark", "light"])
    assert found["splits"] == {"train": {"dark": 4, "light": 3}, "validation": {"dark": 2, "light": 1}}
    assert found["sizes"] == {"12×16": 9, "8×16": 1}
    assert found["formats"] == {"3 × uint8": 8, "1 × uint8": 1, "5 × uint16": 1}
    assert found["conversions"] == {"CMYK to RGB": 1, "not the format that its extension names": 1}
    assert sorted(map(len, found["duplicates"])) == [2, 3]
    reasons = defaultdict(str)
    for problem in found["problems"]:
        reasons[problem["path"].rpartition("/")[2]] += problem["reason"]
    expected = {
        "cut.png": "truncated",
        "holes.tif": "NaN",
        "bands.tif": "5 channel",
        "again.bmp": "across splits",
    }
    expected |= {"001.png": "another label", "copy.png": "another label"}
    assert set(reasons) == set(expected)
    assert all(words in reasons[name] for name, words in expected.items())
    text = run("check", messy).stdout
    assert all(problem["path"] in text for problem in found["problems"])


def test_training_skips_what_is_unreadable_unless_strict(messy, tmp_path):
    with pytest.warns(nextlook.NextlookWarning) as warned:
        assert len(train_tiny(messy, method="random")._classifier.splits["train"]) == 6
    assert any(
        "Skipped 2 unreadable" in str(each.message) and "cut.png" in str(each.message) for each in warned
    )
    result = run("train", messy, "--out", tmp_path / "run", "--steps", 2, "--strict")
    assert (result.exit_code, "cut.png" in result.stderr) == (2, True)


def test_too_many_classes_are_refused(monkeypatch):
    monkeypatch.setattr("nextlook.core.task.MAX_CLASSES", 7)
    for command in (nextlook.check, nextlook.train):
        with pytest.raises(nextlook.UsageError, match="8 classes, and the limit is 7"):
            command((IMAGES, np.arange(8)))


def test_results_by_class_are_those_of_scikit_learn(model, data):
    images, labels = 255 - data[0][:60, ::-1], np.where(np.arange(60) % 5, "dark", "light")
    result = nextlook.evaluate(model, (images, labels))
    answers = [model.look(image, seed=derive(0, index)).label for index, image in enumerate(images)]
    assert result.confusion == metrics.confusion_matrix(labels, answers).tolist()
    assert result.balanced_accuracy[-1] == pytest.approx(metrics.balanced_accuracy_score(labels, answers))
    precision, recall, _, counts = metrics.precision_recall_fscore_support(labels, answers)
    found = [(each.precision, each.accuracy, each.images) for each in result.per_class.values()]
    np.testing.assert_allclose(found, np.stack([precision, recall, counts], axis=1))


def test_a_class_that_is_missing_from_the_data_shifts_nothing(model, data):
    result = nextlook.evaluate(model, (data[0][1:40:2, :, 1:], data[1][1:40:2]))
    assert result.balanced_accuracy == result.accuracy
    assert (result.per_class["dark"].accuracy, result.confusion[0], sum(result.confusion[1])) == (
        None,
        [0, 0],
        20,
    )


def test_eval_skips_an_image_with_other_channels(model, data):
    with pytest.warns(nextlook.NextlookWarning, match="image 0 .*5 channel"):
        assert nextlook.evaluate(model, ([np.ones((9, 9, 5)), *data[0][:3, 1:]], data[1][:4])).images == 3


def test_types_that_cannot_be_brought_to_one_scale_are_refused(data):
    with pytest.raises(nextlook.UsageError, match="different units"):
        train_tiny(([*data[0][:100], *(data[0][100:] / 255 - 1)], data[1]), method="random", epochs=1)


def test_resuming_keeps_the_canvas_when_a_stray_file_would_change_it(tmp_path, monkeypatch):
    monkeypatch.setattr("nextlook.training.prepare._SIZE_SAMPLE", 1)
    root = write_folders(tmp_path / "data", [IMAGES[0].repeat(2, 0), *IMAGES[1:]], NAMES)
    with pytest.warns(nextlook.NextlookWarning):
        train_tiny(root, method="random", out=tmp_path / "run")
    (root / "dark" / "000.png").rename(root / "dark" / "z.png")
    prepared, prepare = [], training.prepare
    monkeypatch.setattr(training, "prepare", lambda *given: prepared.append(prepare(*given)) or prepared[0])
    with pytest.warns(nextlook.NextlookWarning):
        nextlook.train(root, out=tmp_path / "run", resume=True)
    assert prepared[0].train.canvases.form.canvas[0] == 24
