"""Two processes on the CPU, which torchrun starts and which talk over loopback. ranks.py is what they run."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import nextlook
from nextlook import UsageError
from nextlook.analysis.scoring import Scorer
from nextlook.core.seeds import derive
from nextlook.distributed import ALONE
from nextlook.model.classifier import Case
from nextlook.training.batches import VALIDATION
from nextlook.training.checkpoint import read_checkpoint

from ranks import KILLED_AT, KINDS, SPLIT, digest, gradient, scored
from toys import corner_images, prepared, run, same_weights, train_tiny, write_folders

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")]


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    command = [*launcher, "--master-addr=127.0.0.1", f"--master-port={port}", *map(str, arguments)]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        try:
            printed = process.communicate(timeout=300)
        finally:
            process.terminate()  # unlike a kill, this has torchrun end its workers
    return subprocess.CompletedProcess(command, process.returncode, *printed)


@pytest.fixture(scope="module")
def root(tmp_path_factory, model):
    root = tmp_path_factory.mktemp("ranks")
    write_folders(root / "files", *corner_images(600, seed=3))
    model.save(root / "model")
    (root / "broken.png").write_text("no image")
    result = torchrun(Path(__file__).with_name("ranks.py"), root)
    assert (root / "kill.0.json").exists(), result.stderr  # the last scene
    return root


def seen(root, scene):
    return [json.loads((root / f"{scene}.{rank}.json").read_text()) for rank in range(2)]


def agreed(root, scene):
    first, second = seen(root, scene)
    assert first == second
    return first


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def state(run):
    return read_checkpoint(run / "checkpoint.safetensors").state


def validation_seeds(images):
    return sorted(derive(0, VALIDATION, index) for index in range(images))


@pytest.mark.parametrize("kind", KINDS)
def test_the_ranks_hold_the_same_weights_after_every_batch_and_as_saved(root, kind):
    run = agreed(root, kind)
    assert len({weights for _, weights in run["batches"]}) == 10
    model = nextlook.load(root / kind, method=KINDS[kind][0])
    assert run["weights"] == digest(model._classifier.agent.state_dict().values())
    assert {row["world_size"] for row in metrics(root / kind)} == {2}


def test_uneven_parts_give_the_whole_batchs_gradient(root):
    run = agreed(root, "uneven_parts")
    assert run["world_size"] == 2
    assert run["gradient"] == pytest.approx([6, 12, 4]) == gradient(ALONE)


def test_an_epoch_and_a_validation_each_take_every_image_once(root):
    first, second = seen(root, "images")
    images = len(nextlook.load(root / "images")._classifier.splits["train"])
    assert sorted(first["trained"] + second["trained"]) == list(range(images))
    assert sorted(first["scored"] + second["scored"]) == validation_seeds(301)
    assert (len(first["scored"]), len(second["scored"])) == (151, 150)
    assert not (root / "images" / "unused").exists()


def test_validation_totals_are_those_of_one_process(root):
    options = read_checkpoint(root / "images" / "checkpoint.safetensors").recipe.model_dump()
    images, model = prepared(SPLIT, **options).validation, nextlook.load(root / "images")
    scorer = Scorer(model._classifier)
    labels = enumerate(images.labels.tolist())
    scorer.add([Case(images.canvases[at], label, derive(0, VALIDATION, at)) for at, label in labels])
    (row,) = metrics(root / "images")
    assert row["validation_images"] == 301
    assert row["validation_accuracy"] == pytest.approx(scorer.accuracy)
    assert row["validation_cross_entropy"] == pytest.approx(sum(scorer.cross_entropy) / 3, rel=1e-5)


def test_a_validation_that_one_rank_cuts_short_ends_on_both(root):
    first, second = seen(root, "slow_validation")
    assert sorted(first["scored"] + second["scored"]) == validation_seeds(256)
    assert [row["validation_images"] for row in metrics(root / "slow_validation")] == [256]


def test_stages_and_minutes_end_together_though_the_clocks_differ(root):
    stages = [stage for stage, _ in agreed(root, "minutes")["batches"]]
    assert stages == ["classifier"] * 15 + ["vae"] * 8 + ["joint"] * 7


def test_the_ranks_train_on_as_many_features_as_the_first_had_time_for(root):
    run = agreed(root, "backbone")
    assert run["batches"]
    assert "error" not in run
    assert 4 < metrics(root / "backbone")[-1]["encoded_images"] < 140


def test_ctrl_c_on_one_rank_stops_both_and_one_process_can_go_on(root, data, tmp_path):
    run = agreed(root, "interrupt")
    assert run["error"].startswith("KeyboardInterrupt: The model so far")
    assert len(run["batches"]) == state(root / "interrupt").batches == 7
    out = shutil.copytree(root / "interrupt", tmp_path / "run")
    nextlook.train(data, out=out, resume=True, progress=False)
    assert state(out).batches == 20
    assert [row["world_size"] for row in metrics(out)][:: len(metrics(out)) - 1] == [2, 1]


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        ("taken_folder", "already holds a run"),
        ("other_data", "Ranks 0 and 1 differ in their data"),
        ("other_seed", "Ranks 0 and 1 differ in their seed"),
        ("small_batch", "too small for 2 processes"),
        ("shared_device", "cannot share the device 'mps'"),
        ("nan", "Training diverged"),
        ("full_disk", "No space left"),
    ],
)
def test_a_fault_stops_both_ranks_with_the_same_message(root, scene, message):
    assert message in agreed(root, scene)["error"]


def test_after_a_rank_is_killed_resuming_loses_only_the_work_since_the_checkpoint(root, photos):
    out, survivor = root / "kill", json.loads((root / "kill.0.json").read_text())
    assert not (root / "kill.1.json").exists()
    assert "lost contact" in survivor["error"]
    assert (len(survivor["batches"]), state(out).batches) == (KILLED_AT, 10)
    before = metrics(out)

    result = torchrun("-m", "nextlook", "train", photos, "--out", out, "--resume")
    assert result.returncode == 0, result.stderr
    assert result.stdout == f"The model is in {out}.\n"
    assert result.stderr.count("Training expac in 2 processes") == 1
    assert "find_unused_parameters" not in result.stderr
    assert metrics(out)[: len(before)] == before  # with their seconds, so that work was not done again
    assert [row["loss"] for row in metrics(out)] == [row["loss"] for row in metrics(root / "unbroken")]
    assert same_weights(nextlook.load(out), nextlook.load(root / "unbroken"))


def test_decoding_is_shared_and_scoring_and_calibration_are_those_of_one_process(root):
    alone = scored(root / "model", root / "files")
    for each in seen(root, "many_scenes"):
        assert 300 <= each.pop("decoded") <= 300 + 101  # half, and the sample that sizes the canvas
        assert each == alone


def test_predict_prints_and_writes_what_one_process_does(root, tmp_path):
    alone = run(
        "predict", root / "model", root / "broken.png", root / "files/dark", "--csv", tmp_path / "a.csv"
    )
    first, second = seen(root, "predict")
    assert (first["printed"], first["status"], second["printed"]) == (alone.stdout, 1, "")
    assert (root / "predict.csv").read_bytes() == (tmp_path / "a.csv").read_bytes()
    assert len(alone.stdout.splitlines()) == 300


def test_half_a_launch_is_refused(data, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(UsageError, match=r"MASTER_ADDR.*torchrun"):
        train_tiny(data)
