import numpy as np
import pytest

from nextlook import NextlookError, NextlookWarning, UsageError
from nextlook.microscope import Microscope

from simulated import simulated_core
from toys import assert_same_trace, spot_scenes, train_tiny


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


def test_an_objective_of_unknown_pixel_size_is_refused(descent):
    core, _ = simulated_core(descent[1])
    assert core.getPixelSizeUm() == 0
    with pytest.raises(UsageError, match="no pixel size"):
        Microscope(core, (100, 200), 0.5).run(descent[0].start(96, 128))
