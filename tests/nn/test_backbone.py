"""Pretrained backbones. The Hugging Face one here is tiny and untrained, so nothing is downloaded."""

import json
import shutil
import signal
import sys
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import nextlook
from nextlook import NextlookWarning, UsageError
from nextlook.core.geometry import Grid
from nextlook.nn import backbone as backbones
from nextlook.progress import quietly
from nextlook.training.batches import FeatureBatch
from nextlook.training.features import Encoding
from nextlook.training.folder import last_metrics

from toys import assert_same_trace, run, same_weights, save_dino, train_tiny
from toys import prepared as prepare

pytestmark = pytest.mark.slow


def convolutions(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Tanh())


def trained(data, backbone, config=None, method="gain", **options):
    return train_tiny(data, config, method, backbone=backbone, **options)


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    return save_dino(tmp_path_factory.mktemp("dino"))


@pytest.fixture
def encoded(monkeypatch):
    """The pictures that any backbone is given."""
    found, resized = [], backbones._resized
    monkeypatch.setattr(
        backbones, "_resized", lambda pictures, side: found.extend(pictures) or resized(pictures, side)
    )
    return found


@pytest.mark.learns
def test_a_module_is_learned_from_and_left_as_it_was(data, tmp_path):
    module = convolutions()
    model = trained(data, module, epochs=20, out=tmp_path)
    assert nextlook.evaluate(model, data).accuracy[-1] > 0.95
    assert module.training
    assert all(map(torch.equal, module.state_dict().values(), convolutions().state_dict().values()))
    again = nextlook.load(tmp_path, backbone=convolutions())
    assert_same_trace(again.look(data[0][0], seed=0), model.look(data[0][0], seed=0))
    for wrong, message in ((None, "needs the torch module Sequential"), (convolutions(1), "not the one")):
        with pytest.raises(UsageError, match=message):
            nextlook.load(tmp_path, backbone=wrong)


@pytest.mark.parametrize("method", ["gain", "random"])
@pytest.mark.parametrize("sensor", [{}, {"scales": 2}, {"sensor": "retina", "periphery": 2, "hexagons": 6}])
def test_nothing_unseen_leaks_through_a_backbone(data, method, sensor):
    model, scene = (
        trained(data, convolutions(), {"cached_positions": 4, **sensor}, method, epochs=1),
        data[0][0],
    )
    trace, changed = model.look(scene, seed=3), 255 - scene
    for box in trace.boxes:
        changed[box.slices] = scene[box.slices]
    assert trace.area[-1] < 1
    assert_same_trace(trace, model.look(changed, seed=3))
    assert not np.allclose(trace.probabilities, model.look(255 - scene, seed=3).probabilities)


def test_cached_features_are_those_of_inference_and_a_subset_is_fair(data, dino, encoded):
    prepared = prepare(data, backbone=dino, glimpse=4, steps=3, backbone_side=14)
    sensor = prepared.config.build(backbone=prepared.backbone).sensor
    encoding = Encoding(prepared, sensor, quietly)
    with encoding.claimed_store() as store:
        features = encoding.run(store, 150, 5, 5, lambda: len(encoded) / 100)
    assert (len(features), prepared.train.labels[features.images[:20]].sum()) == (24, 10)
    positions = Grid(sensor.geometry).positions[features.cells[7]].numpy()
    crops = [
        prepared.train.canvases[features.images[7]][top : top + 4, left : left + 4] for top, left in positions
    ]
    sensed = sensor.sense(crops, positions, np.array([[12, 16]] * 5))
    torch.testing.assert_close(features.of(np.array([7]))[0], sensed, atol=1e-4, rtol=0)
    expected = (crops[-1] / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4]
    np.testing.assert_allclose(encoded[-1].movedim(0, -1), expected, atol=1e-5)


def test_a_position_that_is_not_cached_is_refused():
    cached, features = torch.tensor([[[0, 0], [4, 8]]] * 2), torch.arange(12.0).view(2, 2, 3)
    shared = {"sensor": None, "labels": torch.zeros(2), "sizes": None, "generator": torch.Generator()}
    batch = FeatureBatch(**shared, positions=cached, features=features, dropout=0)
    assert batch.glimpses(torch.tensor([[[4, 8]], [[0, 0]]])).tolist() == [[[3, 4, 5]], [[6, 7, 8]]]
    with pytest.raises(UsageError, match="not encoded"):
        batch.glimpses(torch.tensor([[[4, 8]], [[4, 0]]]))
    with pytest.raises(UsageError, match="whole images"):
        batch.whole()


def test_a_second_run_encodes_only_its_validation(data, dino, encoded, monkeypatch):
    monkeypatch.setattr("nextlook.training.validation.Validation._against_random_places", lambda *_: None)
    config = {"backbone_side": 28, "cached_positions": 4}
    first = trained(data, dino, config)
    assert len(encoded) == 2 + 4 * 150 + 3 * 20
    encoded.clear()
    assert same_weights(first, trained(data, dino, config))
    assert len(encoded) == 2 + 3 * 20


@pytest.mark.parametrize(("given", "side"), [({}, 98), ({"backbone_side": 15}, 28)])
def test_a_glimpse_is_resized_to_whole_patches_and_grey_is_taken(data, dino, given, side):
    with pytest.warns(NextlookWarning, match="only"):
        model = trained((data[0][:8, ..., 0], data[1][:8]), dino, given, epochs=1)
    assert model._classifier.config.backbone.side == side


@pytest.mark.parametrize("stop_at", [100, 650])
def test_a_run_stopped_while_encoding_or_after_goes_on_exactly(data, tmp_path, stop_at):
    module, seen = convolutions(), []

    def interrupt(_, pictures):
        seen.extend(pictures[0])
        if len(seen) - len(pictures[0]) < stop_at <= len(seen):
            signal.raise_signal(signal.SIGINT)

    module.register_forward_pre_hook(interrupt)
    config = {"cached_positions": 4, "validate_every": 1}
    with pytest.raises(KeyboardInterrupt, match="Nothing is trained" if stop_at < 600 else "model so far"):
        trained(data, module, config, out=tmp_path, epochs=3)
    resumed = nextlook.train(data, out=tmp_path, backbone=convolutions(), resume=True, progress=False)
    assert same_weights(resumed, trained(data, convolutions(), config, epochs=3))


def test_minutes_cover_the_features_and_are_left_once_there_are_enough_epochs(data, tmp_path):
    with pytest.warns(NextlookWarning, match="encode only 4 of the 150"):
        trained(data, convolutions(), minutes=1e-6)
    trained(data, convolutions(), {"enough_epochs": 2, "stride": 2}, minutes=600, out=tmp_path)
    row = last_metrics(tmp_path)
    assert (row["epoch"], row["encoded_images"], row["cached_positions"]) == (2, 150, 35)


def test_a_model_names_its_backbone_and_refuses_any_other(photos, tmp_path):
    folder, model = save_dino(tmp_path / "dino"), tmp_path / "model"
    (tmp_path / "small.toml").write_text("backbone_side = 14\ncached_positions = 2")
    flags = "--epochs", 1, "--steps", 2, "--config", tmp_path / "small.toml"
    assert run("train", photos, "--out", model, "--backbone", folder, *flags).exit_code == 0
    predict = "predict", model, photos / "dark" / "000.png", "--seed", 0, "--json"
    before = run(*predict).stdout
    moved = shutil.move(folder, tmp_path / "moved")
    assert "no backbone folder" in run(*predict).stderr
    assert json.loads(run(*predict, "--backbone", moved).stdout) == json.loads(before)
    save_dino(folder, seed=1)
    assert "not the one" in run(*predict).stderr
    assert run("train", photos, "--out", model, "--resume", "--backbone", moved).exit_code == 0
    assert run(*predict).stdout == before


def test_a_backbone_that_would_differ_each_time_is_refused(data, tmp_path):
    weights = save_dino(tmp_path) / "model.safetensors"
    renamed = {
        f"module.{name}": value for name, value in safetensors.torch.load(weights.read_bytes()).items()
    }
    safetensors.torch.save_file(renamed, weights)
    with pytest.raises(UsageError, match="no weights for"):
        trained(data, tmp_path)
    noisy = convolutions()
    noisy.register_forward_hook(lambda _, __, output: output + torch.randn_like(output))
    with pytest.raises(UsageError, match="is random"):
        trained(data, noisy)


def test_a_hub_model_is_pinned_to_its_commit(data, dino, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        huggingface_hub,
        "snapshot_download",
        lambda name, revision, **_: asked.append((name, revision)) or dino,
    )
    trained(data, "someone/tiny", {"backbone_side": 14, "cached_positions": 3}, epochs=1, out=tmp_path)
    nextlook.load(tmp_path)
    assert asked == [("someone/tiny", None), ("someone/tiny", dino.name)]


def test_a_mirror_that_lists_no_files_still_gives_the_backbone(dino, monkeypatch):
    def refuse(*_, **__):
        raise huggingface_hub.errors.HfHubHTTPError("404", response=Mock())

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, file, revision: dino / file)
    digests = {backbones.open_backbone(source).identity["digest"] for source in ("someone/tiny", dino)}
    assert len(digests) == 1


def test_a_backbone_runs_no_code_and_no_pickle_of_its_own(tmp_path):
    folder = save_dino(tmp_path / "dino")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = (folder / "config.json").read_text()
    remote = {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}
    (folder / "config.json").write_text(json.dumps(json.loads(config) | remote))
    with pytest.raises(UsageError, match="Cannot open"):
        backbones.open_backbone(folder)
    (folder / "config.json").write_text(config)
    torch.save(backbones.open_backbone(folder).network.state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(UsageError, match="Cannot open"):
        backbones.open_backbone(folder)
    assert not (tmp_path / "ran").exists()


def test_what_cannot_work_is_refused(data, dino, model_folder, monkeypatch):
    with pytest.raises(UsageError, match="'ram' takes no backbone"):
        trained(data, dino, method="ram")
    with pytest.raises(UsageError, match="cannot turn pictures of 3×4×4"):
        trained(data, nn.Conv2d(5, 5, 1))
    with pytest.raises(UsageError, match="has no backbone"):
        nextlook.load(model_folder, backbone=dino)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UsageError, match="'backbone' extra"):
        trained(data, dino)


OWN = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.25, 0.5, 2]}


@pytest.mark.parametrize(
    "stated",
    [
        OWN,
        OWN | {"do_normalize": False},
        {"do_rescale": False},
        {"feature_extractor_type": "MobileViTFeatureExtractor", "do_flip_channels": True},
        {"image_processor_type": "MobileViTImageProcessor", "do_flip_channel_order": False},
        {"image_processor_type": "ViTImageProcessor", "do_flip_channel_order": True},
        {"image_processor_type": "CLIPImageProcessor"},
        {"image_processor_type": "EfficientNetImageProcessor", **OWN},
        {
            "image_processor_type": "EfficientNetImageProcessor",
            "rescale_factor": 1 / 127.5,
            "rescale_offset": True,
        },
    ],
)
def test_a_backbone_gets_the_colours_that_its_processor_would_give(dino, tmp_path, stated):
    from transformers import AutoImageProcessor

    folder = shutil.copytree(dino, tmp_path / "dino")
    (folder / "preprocessor_config.json").write_text(json.dumps(stated))
    config, colour = backbones.open_backbone(folder).configured(14, 3, True, 14), np.uint8([200, 30, 90])
    wanted = AutoImageProcessor.from_pretrained(folder)(np.tile(colour, (40, 40, 1)))["pixel_values"][0]
    ours = ((colour / 255 - config.mean) / config.deviation)[:: -1 if config.is_bgr else 1]
    np.testing.assert_allclose(ours, wanted[:, 99, 99], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("file", ["preprocessor_config.json", "processor_config.json"])
def test_a_processor_that_cannot_run_is_followed_by_its_file(data, dino, tmp_path, encoded, file):
    folder = shutil.copytree(dino, tmp_path / "dino", ignore=shutil.ignore_patterns("prepro*"))
    stated = {"image_processor_type": "Unknown", "do_flip_channel_order": True, **OWN}
    (folder / file).write_text(json.dumps(stated if file.startswith("pre") else {"image_processor": stated}))
    model = trained(
        (data[0][:12], data[1][:12]), folder, {"backbone_side": 14, "cached_positions": 3}, epochs=1
    )
    model.look(np.full((12, 16, 3), [51, 102, 255], np.uint8))
    np.testing.assert_allclose(encoded[-1][:, 0, 0], [0.35, 0.4, 0.4], rtol=1e-4)


def test_a_missing_normalisation_is_announced_and_its_arrival_spoils_nothing(data, dino, tmp_path):
    folder = shutil.copytree(dino, tmp_path / "dino", ignore=shutil.ignore_patterns("prepro*"))
    with pytest.warns(NextlookWarning, match="without a usable preprocessor_config"):
        model = trained(data, folder, {"backbone_side": 14}, out=tmp_path / "model")
    shutil.copy(dino / "preprocessor_config.json", folder)
    assert_same_trace(
        nextlook.load(tmp_path / "model").look(data[0][0], seed=0), model.look(data[0][0], seed=0)
    )


def test_registers_are_not_pooled():
    tokens = torch.tensor([1.0, 100, 100, 3, 5]).view(1, 5, 1)
    assert backbones._pooled(tokens, registers=2).tolist() == [[1, 3]]


def test_int8_changes_only_the_backbone_and_only_a_little(data, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(48, 64), nn.Tanh(), nn.Linear(64, 64))
    exact = trained(data, module, out=tmp_path).look(data[0][0], seed=0, steps=1)
    rough = nextlook.load(tmp_path, backbone=module, precision="int8").look(data[0][0], seed=0, steps=1)
    assert 0 < abs(rough.probabilities - exact.probabilities).max() < 0.02
