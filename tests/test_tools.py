"""Gymnasium, callbacks, TensorBoard, a microscope, and scikit-learn's own checks."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from sklearn.utils.estimator_checks import parametrize_with_checks
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.overrides import TorchFunctionMode

import nextlook
from nextlook import NextlookError, NextlookWarning, UsageError
from nextlook.gymnasium import GlimpseEnv
from nextlook.methods.registry import METHODS
from nextlook.microscope import Microscope
from nextlook.sklearn import GlimpseClassifier

from simulated import simulated_core
from toys import TINY, assert_same_trace, spot_scenes, train_tiny


@pytest.mark.filterwarnings("error")
def test_the_environment_passes_gymnasiums_checks_and_its_rewards_add_up(model, data):
    env = GlimpseEnv(model, data, read_cost=0.25)
    check_env(env, skip_render_check=True)
    first, facts = env.reset(seed=0)
    (_, one, is_over, _, _), (last, two, ends, _, _) = env.step(3), env.step(5)
    rise = np.log(last["belief"][facts["label"]] / first["belief"][facts["label"]])
    assert (one + two, is_over, ends) == (pytest.approx(rise - 0.5, abs=1e-4), False, True)
    assert last["seen"][[3, 5]].all()
    with pytest.raises(UsageError, match="reset"):
        env.step(0)


def test_callbacks_get_each_row_and_can_end_the_run(data, tmp_path):
    rows = []
    train_tiny(
        data,
        method="gain",
        epochs=9,
        callbacks=[rows.append, lambda row: row["epoch"] >= 3],
        tensorboard=tmp_path,
    )
    assert [row["epoch"] for row in rows] == [1, 2, 3]
    logged = EventAccumulator(str(tmp_path)).Reload().Scalars("validation_accuracy/glimpse_3")
    assert [(each.step, each.value) for each in logged] == [
        (row["batches"], pytest.approx(row["validation_accuracy"][2])) for row in rows
    ]


@pytest.fixture(scope="module")
def descent():
    scenes, labels, _ = spot_scenes(12)
    with pytest.warns(NextlookWarning):
        return train_tiny((scenes, labels), method="zoom", epochs=1), scenes[0, ..., 0] / np.float32(255)


def microscope_over(specimen):
    core, stage = simulated_core(specimen)
    lenses = {"turret": "turret", "objectives": {"20x": 0.5, "10x": 1.0}}
    return Microscope(core, (100, 200), 0.5, directions=(1, -1), **lenses), stage


@pytest.mark.parametrize("error", [0, 1])
def test_a_microscope_reads_what_look_does(descent, error):
    model, specimen = descent
    microscope, stage = microscope_over(specimen)
    stage.error = error
    trace = microscope.run(model.start(96, 128, seed=0, stop_early=False))
    assert_same_trace(trace, model.look(specimen, seed=0, stop_early=False), 1e-4)
    assert stage.moves == 4 + 3  # the weaker objective's frames for the overview, and one for each patch


def test_a_failed_read_is_passed_over_and_broken_hardware_loses_nothing(descent):
    model, specimen = descent
    (microscope, stage), episode = microscope_over(specimen), model.start(96, 128, stop_early=False)
    stage.jams = range(5, 8)
    with pytest.warns(NextlookWarning, match="stuck"), pytest.raises(NextlookError, match="3 reads in a row"):
        microscope.run(episode)
    assert (microscope.run(episode).steps, len(episode.trace.failed)) == (4, 2)


@pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")
@parametrize_with_checks(
    [
        GlimpseClassifier(
            image_shape=(1, -1), epochs=1, config=TINY["gain"] | {"glimpse": 1, "stride": 1, "steps": 1}
        )
    ]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


class _Doubles(TorchFunctionMode):
    """Notes where a float64 tensor is made, unless it was first asked onto the CPU."""

    def __init__(self):
        super().__init__()
        self.found, self.on_cpu = set(), []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        is_double = isinstance(result, torch.Tensor) and result.dtype == torch.float64
        if function is torch.Tensor.cpu:
            self.on_cpu = [result]
        elif is_double and not any(
            each is some or getattr(each, "dtype", 0) == torch.float64
            for each in args
            for some in [*self.on_cpu, None]
        ):
            self.found.add(Path(sys._getframe(1).f_code.co_filename).name)
        return result


@pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")
@pytest.mark.parametrize("method", METHODS)
def test_no_method_needs_float64_which_mps_lacks(data, method):
    images, labels = (
        spot_scenes(8)[:2] if method in ("zoom", "scan", "downscale") else (data[0][:40], data[1][:40])
    )
    with _Doubles() as doubles:
        model = train_tiny((images, labels), method=method, epochs=3)
        model.look(images[0], interpolate=method == "expac")
    # The training images' statistics and zuko's masks, both made on the CPU.
    assert doubles.found <= {"canvases.py", "nn.py"}
    assert torch.float64 not in {each.dtype for each in model._classifier.method.buffers()}


@pytest.mark.learns
def test_hiding_the_chosen_regions_costs_more_than_hiding_random_ones(model, data):
    found = nextlook.audit(model, data, split="train").faithfulness
    assert found.interval[0] > 0
    assert found.chosen > 0.2
