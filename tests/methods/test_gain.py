import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nextlook
from nextlook import Box, NextlookError, UsageError
from nextlook.core.geometry import Geometry, Grid
from nextlook.data.generators import bars
from nextlook.methods.gain.encoder import Encoder
from nextlook.methods.gain.knots import Knots

from toys import batch_of, corner_images, settings_for, train_tiny

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")


def train_gain(data, config=None, **options):
    return train_tiny(data, config, method="gain", **options)


def loss_and_batch(model, images, progress, **settings):
    agent = model._classifier.method
    (stage,) = agent.stages()
    loss = replace(stage.loss, settings=agent.settings.model_copy(update=settings))
    canvases, labels = (
        agent.sensor.normalise(torch.from_numpy(images)),
        torch.zeros(len(images), dtype=torch.long),
    )
    return loss, batch_of(agent.sensor, canvases, labels, progress=progress)


@pytest.fixture(scope="module")
def model(data):
    return train_gain(data, epochs=30)


@pytest.fixture(scope="module")
def bar_models():
    images, labels = bars()
    data = {"train": (images.repeat(40, axis=0), labels.repeat(40)), "validation": bars()}
    sizes = {"glimpse": 5, "stride": 5, "steps": 2, "features": 64, "hidden": 64, "policy_width": 64}
    sizes |= {"batch_size": 128, "exploration": 0.5}
    return {
        planning: train_gain(data, sizes | {"planning": planning}, first="learned", epochs=16)
        for planning in (0, 1)
    }


@given(st.integers(4, 70), st.integers(4, 70), st.integers(1, 9), st.integers(1, 9))
def test_a_whole_map_equals_its_positions_one_by_one(height, width, stride, spacing):
    geometry = Geometry(height=height, width=width, glimpse=4, stride=stride)
    knots, grid = Knots(geometry, spacing), Grid(geometry)
    values = torch.rand(2, len(knots), generator=torch.Generator().manual_seed(0))
    weights = knots.weights(grid.positions)
    torch.testing.assert_close(weights.sum(dim=-1), torch.ones(len(grid)))
    torch.testing.assert_close(knots.on_grid(values, grid.tops, grid.lefts), values @ weights.T)


def test_a_knot_keeps_its_own_value_and_a_map_can_peak_between_knots():
    geometry = Geometry(height=20, width=8, glimpse=8, stride=1)
    knots, grid = Knots(geometry, spacing=4), Grid(geometry)
    along = knots.on_grid(torch.tensor([0.0, 1, 1, 0]), grid.tops, grid.lefts)
    torch.testing.assert_close(along[::4], torch.tensor([0.0, 1, 1, 0]))
    assert along.argmax() == 6


@pytest.mark.parametrize("filters", [(), (3,), (3, 4)])
@pytest.mark.parametrize("side", [*range(1, 20), 25, 32, 33, 50, 64])
def test_the_encoder_reads_every_pixel_of_any_glimpse(side, filters):
    encoder = Encoder(Geometry(height=64, width=64, glimpse=side, stride=8), 1, filters, 4, 2)
    for parameter in encoder.parameters():
        parameter.data.fill_(0.1)
    one_pixel_each = torch.eye(side * side)[[0, side - 1, -side, -1]].view(-1, side, side, 1)
    assert (encoder(one_pixel_each) > encoder(torch.zeros(1, side, side, 1))).all()


def test_the_state_ignores_order_and_repeats_and_broadcasts_over_candidates(model):
    observer = model._classifier.agent.observer
    glimpses = torch.randn(3, 1, 4, 4, 3, generator=torch.Generator().manual_seed(0))
    positions = torch.tensor([[[0, 0]], [[4, 8]], [[7, 3]]])

    def after(*order):
        state = observer.start(1)
        for index in order:
            state = observer.update(state, glimpses[index], positions[index])
        return state

    torch.testing.assert_close(after(0, 1, 2), after(2, 0, 1, 0), atol=1e-4, rtol=0)
    side_by_side = observer.update(after(0), glimpses[1:, 0], positions[1:, 0])
    torch.testing.assert_close(side_by_side, torch.cat([after(0, 1), after(0, 2)]), atol=1e-4, rtol=0)


@pytest.mark.learns
def test_the_map_is_the_mutual_information_of_a_tiny_world():
    """The left pixel is the label one time in four, and blank otherwise; the middle one is noise.

    So the left's median gain is 0, and its mean a quarter of ln 2.
    The right pixel is the label three times in four.
    """
    worlds = list(product((0, 1), range(4), (0, 1), range(4)))
    images = [
        [[2 * y if shown == 0 else 1, 2 * noise, 2 * (y ^ (lie == 0))]] for y, shown, noise, lie in worlds
    ]
    data = 100 * np.array(images * 4, dtype=np.uint8), [world[0] for world in worlds] * 4
    config = {"glimpse": 1, "stride": 1, "steps": 1, "batch_size": 256, "weight_decay": 0}
    config |= {"validate_every": 400}  # so that the last weights are kept, whatever one image says
    model = train_gain({"train": data, "validation": (data[0][:1], [0])}, config, epochs=400)
    expected = [math.log(2) / 4, 0, math.log(2) + 0.75 * math.log(0.75) + 0.25 * math.log(0.25)]
    np.testing.assert_allclose(model.look(data[0][0], first="learned").scores[0][0], expected, atol=0.02)


def test_the_size_follows_the_budget_and_the_data_and_a_setting_wins():
    def settings(images, channels=3, **options):
        geometry = Geometry(height=32, width=32, glimpse=8, stride=4)
        return settings_for({"method": "gain", **options}, geometry, 7, channels, 10, images)

    short, middling, long = (settings(50_000, minutes=minutes) for minutes in (1, 10, 60))
    assert short.features < middling.features < long.features == settings(50_000, epochs=200).features
    assert 0 == short.jitter < middling.jitter < long.jitter
    assert settings(50_000, channels=5, minutes=60).jitter == 0
    few = settings(500, minutes=60)
    assert (few.features, few.weight_decay) == (short.features, long.weight_decay)
    assert few.batch_size < short.batch_size
    assert settings(500, settings={"features": 7}).features == 7


def test_distillation_mixes_the_last_belief_into_the_earlier_targets(data):
    model = train_gain(data, {"late_emphasis": 0}, epochs=1)
    totals = []
    for share in (0, 0.25):
        loss, batch = loss_and_batch(model, data[0], progress=1, distillation=share)
        totals.append(loss(batch).total.item())
    loss, batch = loss_and_batch(model, data[0], progress=1)
    *earlier, last = loss.play(batch).log_beliefs.detach().unbind(dim=1)
    change = sum((log[:, 0] - (last.exp() * log).sum(dim=-1)).mean() for log in earlier)
    assert totals[1] - totals[0] == pytest.approx(0.25 * float(change) / model.steps, abs=1e-5)


@pytest.mark.learns
def test_it_looks_at_the_only_telling_corner(model):
    fresh = corner_images(100, seed=1)
    assert nextlook.evaluate(model, fresh).accuracy[1] == 1
    assert nextlook.evaluate(model, fresh, policy="random").accuracy[1] < 0.75


@pytest.mark.learns
def test_a_learned_first_glimpse_is_an_option_and_is_reported(model):
    fresh = corner_images(100, seed=1)
    learned, standard = nextlook.evaluate(model, fresh, first="learned"), nextlook.evaluate(model, fresh)
    assert (learned.first, learned.accuracy[0]) == ("learned", 1)
    assert (standard.first, standard.accuracy[0] < 0.75) == ("random", True)
    assert model.start(12, 16, first="learned").next() == Box(0, 12, 4, 4)


def test_interpolating_keeps_the_first_glimpse_and_the_grids_scores(model, data):
    plain, fine = (model.look(data[0][0], seed=1, interpolate=option) for option in (False, True))
    assert plain.boxes[0] == fine.boxes[0]
    np.testing.assert_allclose(fine.scores[1][::4, ::4], plain.scores[1], atol=1e-6)


@pytest.mark.learns
def test_only_planning_reads_the_bar_tasks_symbol(bar_models):
    centre, image = Box(5, 5, 5, 5), bars()[0][0]
    assert nextlook.evaluate(bar_models[1], bars(), split="all").accuracy == [0.5, 1]
    assert bar_models[1].look(image).boxes[0] == centre
    assert bar_models[1].look(image).scores[0][1, 1] == pytest.approx(math.log(2), abs=0.15)
    assert bar_models[0].look(image).boxes[0] != centre
    assert nextlook.evaluate(bar_models[0], bars(), split="all").accuracy[1] < 0.75


@pytest.mark.learns
def test_the_audit_of_a_planner_leaves_the_later_gains_out(bar_models):
    overall = nextlook.audit(bar_models[1], bars(), split="all").chosen.overall
    assert [overall.predicted, overall.kl, overall.fall] == pytest.approx([math.log(2) / 2] * 3, abs=0.08)


def test_training_plays_the_episodes_that_the_loop_does(bar_models):
    images, model = bars()[0][..., None], bar_models[1]
    loss, batch = loss_and_batch(model, images, progress=1, exploration=0)
    episodes = loss.play(batch)
    for image, positions, log_beliefs in zip(images, episodes.positions, episodes.log_beliefs, strict=True):
        trace = model.look(image)
        assert trace.positions.tolist() == positions.tolist()
        np.testing.assert_allclose(trace.probabilities, log_beliefs[1:].detach().exp(), atol=1e-4)


@pytest.mark.learns
def test_a_diverged_run_says_so(data):
    with pytest.raises(NextlookError, match="diverged"):
        train_gain(data, {"learning_rate": 1e30})


def test_random_training_glimpses_are_uniform_and_never_revisit(model, data):
    loss, batch = loss_and_batch(model, data[0].repeat(15, axis=0), progress=0)
    cells = (loss.play(batch).positions // 4 * torch.tensor([4, 1])).sum(dim=-1)
    assert all(len(set(episode)) == model.steps for episode in cells.tolist())
    for step in cells.T:
        np.testing.assert_allclose(step.bincount(), 250, atol=60)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"first": "best"}, "'random' or 'learned'"),
        ({"first": "learned", "policy": "random"}, "no learned first"),
        ({"samples": 5}, "'samples' is no option"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(model, data, options, message):
    with pytest.raises(UsageError, match=message):
        nextlook.evaluate(model, data, **options)


@pytest.mark.parametrize(
    ("options", "message"), [({"first": "learned"}, "--first"), ({"scales": 2}, "--scales")]
)
def test_expac_refuses_what_only_gain_has(data, options, message):
    with pytest.raises(UsageError, match=message):
        train_tiny(data, method="expac", **options)


def test_a_layer_whose_loss_is_off_does_not_stop_training(data):
    assert train_tiny(data, {"hidden": 32, "thumbnail_weight": 0}, "gain", epochs=1).steps == 3
