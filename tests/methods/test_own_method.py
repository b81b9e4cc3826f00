"""A trainable method, and a kind of looking, from outside the package."""

import ast
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import nextlook
from nextlook import Box, EpisodeOptions, NextlookError, NextlookWarning, UsageError, parts

from scholar import Votes
from toys import ROOT, assert_same_trace, corner_images, run, same_weights

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")

EXAMPLE = ROOT / "examples" / "own_method.py"
SPEC = f"{EXAMPLE}:OwnMethod"
OwnMethod = runpy.run_path(EXAMPLE)["OwnMethod"]
SMALL = {"glimpse": 4, "stride": 4, "steps": 3, "batch_size": 32, "learning_rate": 0.02}


def trained(data, method=OwnMethod, **options):
    return nextlook.train(data, method=method, config=SMALL, progress=False, **{"epochs": 1} | options)


def imported_names(path):
    nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
    return [
        (node.module, each.name)
        for node in nodes
        if node.module.startswith("nextlook")
        for each in node.names
    ]


def test_the_example_is_short_public_and_keeps_the_contract():
    assert len(EXAMPLE.read_text().splitlines()) < 100
    assert imported_names(EXAMPLE) == [("nextlook", "parts")]
    parts.check_method(SPEC)


def test_the_built_in_methods_use_only_public_names_and_plain_networks():
    root = Path(nextlook.__file__).parent
    shared = ("nextlook.methods.recurrent", "nextlook.methods.presets", "nextlook.nn.", "nextlook.portable")
    networks = [
        path for path in root.glob("nn/*.py") if path.stem not in ("backbone", "pretrained", "resnet")
    ]
    for path in [
        *root.glob("methods/*/*.py"),
        root / "methods/recurrent.py",
        root / "methods/presets.py",
        *networks,
    ]:
        for module, name in imported_names(path):
            is_its_own = module.startswith((*shared, f"nextlook.methods.{path.parent.name}"))
            assert is_its_own or name in (*parts.__all__, *nextlook.__all__), f"{path}: {name}"


@pytest.mark.slow
def test_parts_is_an_attribute_of_the_package():
    subprocess.check_call([sys.executable, "-c", "import nextlook; nextlook.parts.Method"])


@pytest.mark.learns
def test_the_example_learns(data):
    assert nextlook.evaluate(trained(data, epochs=25), corner_images(100, seed=1)).accuracy[-1] > 0.9


@pytest.mark.slow
def test_every_command_takes_it_and_no_saved_file_names_its_code(photos, tmp_path):
    model, image, own = tmp_path / "model", photos / "dark" / "000.png", ("--method", SPEC)
    assert run("train", photos, "--out", model, "--epochs", 1, "--glimpse", 4, *own).exit_code == 0
    assert not any(b"own_method.py" in path.read_bytes() for path in model.iterdir())
    for command in (
        ("eval", model, photos),
        ("predict", model, image),
        ("explain", model, image, "--out", tmp_path / "why.png"),
        ("audit", model, photos),
        ("calibrate", model, photos, "--split", "test"),
        ("train", photos, "--out", model, "--resume"),
    ):
        assert "Add --method FILE.py:OwnMethod" in run(*command).stderr
        assert run(*command, *own).exit_code == 0
    assert "was OwnMethod, not gain" in run("eval", model, photos, "--method", "gain").stderr
    compared = run("compare", photos, "--out", tmp_path / "compared", "--model", model, *own, "--limit", 4)
    assert compared.exit_code == 0
    assert not (tmp_path / "compared" / "models").exists()


@pytest.mark.slow
def test_compare_puts_it_beside_a_built_in_method_and_notices_an_edit(data, tmp_path):
    (copy := tmp_path / "mine.py").write_text(EXAMPLE.read_text())
    config = SMALL | {"OwnMethod": {"width": 8}}

    def compared():
        methods = ["random", f"{copy}:OwnMethod"]
        return nextlook.compare(data, methods=methods, epochs=1, limit=4, config=config, out=tmp_path / "out")

    results = compared()
    assert [each.method for each in results.methods] == ["random", "OwnMethod"]
    assert results.methods[1].views.keys() == {"train", "random", "fixed", "led-by-random"}
    assert "OwnMethod" in (tmp_path / "out" / "report.html").read_text()
    assert "mine.py" not in (tmp_path / "out" / "results.json").read_text()
    assert (
        json.loads((tmp_path / "out/models/OwnMethod-seed-0/config.json").read_text())["settings"]["width"]
        == 8
    )
    copy.write_text(EXAMPLE.read_text().replace("0.3", "0.4"))
    with pytest.warns(NextlookWarning, match="'OwnMethod' has changed"):
        compared()


def test_a_file_never_has_code_run(data, tmp_path):
    (trap := tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    trained(data, out=tmp_path / "model")
    config = tmp_path / "model" / "config.json"
    for is_own in (True, False):
        values = json.loads(config.read_text()) | {"method": f"{trap}:X", "own_method": is_own}
        config.write_text(json.dumps(values))
        with pytest.raises(UsageError):
            nextlook.load(tmp_path / "model")
    with pytest.raises(UsageError, match="names code to run"):
        nextlook.train(data, config=config)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "no file"),
        ("import math\n1 / 0", "at line 2. ZeroDivisionError"),
        ("class Other: ...", "has no 'Mine'"),
        ("class Mine: ...", "subclass of `nextlook.parts.Method`"),
        ("from nextlook import parts\nclass Mine(parts.Method): ...", "must also define: build, stages"),
        (
            "from nextlook import parts\nclass Mine(parts.Method): build = stages = lambda _: 0",
            "`self.observer`",
        ),
    ],
)
def test_a_method_that_cannot_be_used_gets_one_error(data, tmp_path, code, message):
    if code is not None:
        (tmp_path / "mine.py").write_text(code)
    with pytest.raises(UsageError, match=message):
        trained(data, f"{tmp_path / 'mine.py'}:Mine")


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (lambda self: [], "at least one"),
        (lambda self: [parts.Stage("a", self.loss, self)] * 2, "less than 1"),
        (lambda self: [parts.Stage("a", self.loss, nn.Linear(1, 1))], "put on `self`"),
        (
            lambda self: [parts.Stage("a", lambda batch: self.loss(batch).total, self)],
            "`parts.Loss`, not Tensor",
        ),
    ],
)
def test_unsound_stages_are_refused(data, stages, message):
    with pytest.raises(UsageError, match=message):
        trained(data, type("Mine", (OwnMethod,), {"stages": stages}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda self, state: state + torch.randn_like(state), "global generator"),
        (lambda self, state: state + np.random.default_rng().random(), "another trace"),
        (lambda self, state: state + state.mean(dim=0), "others in its batch"),
        (
            lambda self, state: state + vars(self).setdefault("lot", np.random.default_rng().random()),
            "reloaded",
        ),
        (lambda self, state: 0 * state, "ignores its glimpses"),
    ],
)
def test_the_contract_catches_a_broken_observer(spoil, message):
    class Broken(OwnMethod):
        def build(self):
            super().build()
            update = self.observer.update
            self.observer.update = lambda *given: spoil(self, update(*given))

    with pytest.raises(NextlookError, match=message):
        parts.check_method(Broken, steps=3, epochs=1)


class Quadtree(parts.Space):
    """Position (depth, row, column) is one of 2^depth × 2^depth tiles. A read offers its four quarters."""

    axes = 3
    side: int

    def candidates(self, history, sizes):
        if not history.shape[1]:
            return np.zeros((1, 1, 3), np.int64)
        quarters = np.array([[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]])
        return (history[:, :, None] * [1, 2, 2] + quarters).reshape(len(history), -1, 3)

    def contains(self, positions, sizes):
        return (positions[..., 0] <= 2) & (positions[..., 1:] < 2 ** positions[..., :1]).all(axis=-1)

    def boxes(self, positions, sizes):
        start, end = ((positions[..., 1:] + edge) * sizes // 2 ** positions[..., :1] for edge in (0, 1))
        return np.concatenate([start, end - start], axis=-1)

    def shapes(self, positions, sizes):
        return np.full((*positions.shape[:-1], 2), self.side)

    def costs(self, positions, sizes):
        return 1.0 + positions[..., 0]


class TopRight(parts.Policy):
    unit, first, is_adaptive = "nats", "learned", False

    def choose(self, situation, observer, sensor):
        candidates, is_open = sensor.space.open_candidates(situation.history.numpy(), situation.sizes)
        scores = torch.from_numpy(np.where(is_open, 4.0 + candidates[..., 2] - candidates[..., 1], -np.inf))
        return parts.Choice(torch.tensor(candidates)[range(len(scores)), scores.argmax(dim=1)], scores)


class Descent(parts.Method):
    space_class = Quadtree

    @classmethod
    def layout(cls, options, survey):
        return Quadtree(side=options.glimpse or 2), options.steps or 3

    def build(self):
        self.observer = Votes(self.sensor.space.side**2 * self.sensor.channels, self.classes)
        self.policy = TopRight()

    def stages(self):
        return [parts.Stage("classifier", self.loss, self)]

    def loss(self, batch):
        state = parts.rollout(self.observer, self.policy, batch, self.steps).states[-1]
        return parts.Loss(nn.functional.nll_loss(self.observer.log_belief(state), batch.labels))


@pytest.fixture(scope="module")
def mixed():
    """Scenes of two sizes."""
    (small, labels), (large, _) = corner_images(100), corner_images(100, 20, 16, seed=1)
    return [*small, *large], [*labels, *labels]


@pytest.fixture(scope="module")
def descent(mixed):
    return trained(mixed, Descent, epochs=6)


@pytest.mark.learns
def test_a_new_space_keeps_the_contract_and_learns_from_scenes_at_their_own_size(descent, mixed):
    parts.check_method(Descent, mixed, epochs=1)
    assert nextlook.evaluate(descent, mixed).accuracy[-1] == 1
    assert len(nextlook.evaluate(descent, mixed, policy="random").accuracy) == 3
    trace = descent.look(np.zeros((40, 80, 3), np.uint8))
    assert trace.boxes == [Box(0, 0, 40, 80), Box(0, 40, 20, 40), Box(0, 60, 10, 20)]
    assert trace.cost == 1 + 2 + 3


def test_a_new_space_has_live_episodes_that_fail_save_and_resume(descent, mixed, tmp_path):
    scene, episode = mixed[0][0], descent.start(12, 16, seed=0)
    episode.observe(box := episode.next(), scene[box.slices].repeat(2, 0).repeat(2, 1))
    np.testing.assert_allclose(
        episode.trace.probabilities[0], descent.look(scene).probabilities[0], atol=0.01
    )
    episode.fail(episode.next())
    assert episode.next() == Box(0, 0, 6, 8)
    episode.save(tmp_path / "episode")
    descent.save(tmp_path / "model")
    resumed = nextlook.load(tmp_path / "model", method=Descent).resume(tmp_path / "episode")
    assert resumed.next() == episode.next()
    assert_same_trace(resumed.trace, episode.trace)


@pytest.mark.slow
def test_a_new_space_has_costs_and_is_drawn_audited_calibrated_and_compared(descent, mixed, tmp_path):
    dear = descent.look(mixed[0][0], options=EpisodeOptions(min_gain=2.4))
    assert (dear.steps, dear.stop_reason) == (2, "gain")  # 5 nats for 2, and then 7 for 3 or 4 for 2
    for name in ("why.png", "why.html"):
        nextlook.explain(descent, mixed[0][0], out=tmp_path / name)
    assert Image.open(tmp_path / "why.png").width > 500
    assert nextlook.audit(descent, mixed).chosen.overall.predicted == pytest.approx((4 + 5 + 7) / 3)
    assert nextlook.calibrate(descent, corner_images(60, seed=2), coverage=0.9).look(mixed[0][0]).guaranteed
    results = nextlook.compare(mixed, methods=[Descent, "cnn"], epochs=1, limit=4, out=tmp_path / "out")
    assert [each.name for each in results.methods] == ["Descent", "cnn"]
    own, fixed = (nextlook.evaluate(descent, mixed, policy=each) for each in ("own", "fixed"))
    assert fixed.accuracy[-1] == own.accuracy[-1]


def test_a_finished_run_of_ones_own_resumes_to_the_same_weights(mixed, tmp_path):
    first = trained(mixed, Descent, out=tmp_path)
    assert same_weights(trained(mixed, Descent, out=tmp_path, resume=True), first)
