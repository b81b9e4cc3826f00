"""What every method must do, as checks that its author can run. docs/architecture.md has the rules."""

import tempfile
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from nextlook.core.scene import Pixels
from nextlook.core.trace import Trace
from nextlook.data.readers import read_data
from nextlook.errors import NextlookError, NextlookWarning
from nextlook.methods.registry import MethodSource
from nextlook.model.classifier import Case
from nextlook.model.model import Model, classifier_of, load
from nextlook.scenes.images import open_scene
from nextlook.training.train import train

Sizes = Sequence[tuple[int, int]]

_SIZE = 28, 36  # of the made-up training images
_NEAR_TIE = 1e-6  # rounding differs between batch sizes, and may settle such a tie either way


def check_method(method: MethodSource, data: Any = None, **options: Any) -> None:
    """Train a method briefly, and raise `NextlookError` for the first rule of nextlook's that it breaks.

    Args:
        method: As for `train`.
        data: By default, small made-up images.
        options: Any others of `train`'s.

    >>> nextlook.parts.check_method("random", steps=3)
    """
    if data is None:
        data = np.random.default_rng(0).integers(0, 256, (160, *_SIZE, 3), np.uint8), np.arange(160) % 3
    budget = {} if "minutes" in options else {"epochs": 2}
    with warnings.catch_warnings(action="ignore", category=NextlookWarning):
        model = train(data, **{"progress": False, **budget, **options, "method": method})
    first = next(iter(read_data(data).values()))[0]
    height, width = classifier_of(model).space.framed(np.array(first.open().size)).tolist()
    sizes = [(height, width), (4 * height - 3, 2 * width + 1), (height - height // 3, width - width // 3)]
    for rule in RULES:
        rule(model, sizes)


def unseen_pixels_change_nothing(model: Model, sizes: Sizes) -> None:
    for seed, scene in enumerate(_scenes(model, sizes)):
        trace, changed = model.look(scene, seed=seed), _scenes(model, [scene.shape[:2]], seed=99)[0]
        for box in trace.boxes:
            changed[box.slices] = scene[box.slices]
        _require_same(model.look(changed, seed=seed), trace, "A trace changed with pixels outside its boxes")


def an_episode_depends_on_its_seed_alone(model: Model, sizes: Sizes) -> None:
    scene, traces = _scenes(model, sizes)[0], []
    for seed in (1, 2):
        with torch.random.fork_rng(devices=[]):
            before = torch.default_generator.manual_seed(seed).get_state()
            traces.append(model.look(scene, seed=3))
            if not torch.get_rng_state().equal(before):
                raise NextlookError(
                    "An episode drew from torch's global generator. Use `situation.step_seeds`."
                )
    _require_same(
        traces[0], traces[1], "The same seed gave another trace: a part keeps state, or draws its own noise"
    )


def seen_pixels_matter(model: Model, sizes: Sizes) -> None:
    one, other = (model.look(_scenes(model, sizes, seed)[0], seed=0) for seed in (0, 1))
    if np.array_equal(one.probabilities, other.probabilities):
        raise NextlookError(
            "Two different scenes gave the very same beliefs, so the observer ignores its glimpses."
        )


def a_trace_is_well_formed(model: Model, sizes: Sizes) -> None:
    for scene in _scenes(model, sizes):
        trace = model.look(scene, seed=0, stop_early=False)
        beliefs = trace.probabilities
        if beliefs.shape != (model.steps, len(model.classes)) or not np.allclose(
            beliefs.sum(axis=1), 1, atol=1e-4
        ):
            raise NextlookError("`log_belief` must give log-probabilities (batch, classes).")
        for box in trace.boxes:
            if min(box[:2]) < 0 or min(box[2:]) < 1 or scene[box.slices].shape[:2] != box[2:]:
                raise NextlookError(f"{box} does not lie inside a scene of {trace.size}.")


def a_live_episode_equals_look(model: Model, sizes: Sizes) -> None:
    for scene in _scenes(model, sizes):
        episode = model.start(scene.shape[0], scene.shape[1], seed=5)
        while not episode.done:
            episode.observe(box := episode.next(), scene[box.slices].copy())
        _require_same(
            episode.trace, model.look(scene, seed=5), "A live episode differs from `look`", tolerance=1e-5
        )


def the_batch_changes_nothing(model: Model, sizes: Sizes) -> None:
    cases = [Case(open_scene(scene), 0, seed) for seed, scene in enumerate(_scenes(model, [*sizes, *sizes]))]
    for batch in (cases, cases[::-1], cases[1::2]):
        for case, trace in zip(batch, classifier_of(model).play(batch), strict=True):
            alone = model.look(case.scene, seed=case.seed)
            if not _parts_at_a_near_tie(alone, trace):
                _require_same(trace, alone, "An episode depends on the others in its batch", tolerance=1e-4)


def a_reloaded_model_gives_the_same_trace(model: Model, sizes: Sizes) -> None:
    method, scene = classifier_of(model).method, _scenes(model, sizes)[0]
    sensor = method.sensor.plain
    own: dict[str, Any] = {"sensor": type(sensor)} if classifier_of(model).config.sensor else {}
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        trace = load(folder, method=type(method), device=str(method.device), **own).look(scene, seed=1)
    _require_same(
        trace,
        model.look(scene, seed=1),
        "A reloaded model differs: keep what is learned in parameters or buffers",
    )


RULES: list[Callable[[Model, Sizes], None]] = [
    a_trace_is_well_formed,
    an_episode_depends_on_its_seed_alone,
    unseen_pixels_change_nothing,
    seen_pixels_matter,
    a_live_episode_equals_look,
    the_batch_changes_nothing,
    a_reloaded_model_gives_the_same_trace,
]


def _scenes(model: Model, sizes: Sizes, seed: int = 0) -> list[Pixels]:
    """Noise, in units that any model takes."""
    units, random = classifier_of(model).config.preprocessing, np.random.default_rng(seed)
    if units.white is None:
        return [random.normal(units.mean, units.deviation, (*size, units.channels)) for size in sizes]
    return [random.integers(0, 256, (*size, units.channels), np.uint8) for size in sizes]


def _parts_at_a_near_tie(one: Trace, other: Trace) -> bool:
    for scores, position, others in zip(one.scores, one.positions, other.positions, strict=False):
        if (position != others).any():
            return scores is not None and float(np.ptp(np.sort(scores, axis=None)[-2:])) < _NEAR_TIE
    return False


def _require_same(one: Trace, other: Trace, fault: str, tolerance: float = 0.0) -> None:
    pairs = [(one.probabilities, other.probabilities), *zip(one.scores, other.scores, strict=False)]
    if one.boxes != other.boxes or not all(
        a is b if a is None or b is None else np.allclose(a, b, rtol=0, atol=tolerance) for a, b in pairs
    ):
        raise NextlookError(f"{fault}.")
