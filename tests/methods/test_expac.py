"""EXPAC's mathematics, against brute force on tiny models."""

import copy
import json
import math
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence
from zuko.transforms import MonotonicRQSTransform

import nextlook
from nextlook.core import seeds
from nextlook.core.geometry import Geometry, Grid
from nextlook.core.loop import Loop
from nextlook.core.options import EpisodeOptions
from nextlook.core.policies import information_gain
from nextlook.core.recorder import Terms
from nextlook.methods.expac import policy as policy_module
from nextlook.methods.expac.content import FeatureContent, PixelContent, Seen, masked_log_likelihood
from nextlook.methods.expac.decoders import ConvDecoder
from nextlook.methods.expac.policy import interpolate_gain
from nextlook.methods.expac.posterior import ActNorm, FlowPosterior, Spline, sampled_divergence
from nextlook.methods.registry import METHODS
from nextlook.model.model import classifier_of
from nextlook.nn.recurrent import maxima_in, running_maxima

from toys import GEOMETRY, batch, batch_of, build, corner_images, settings_for, train_tiny


@pytest.fixture(params=["expac", "expac-pixels"])
def method(request):
    return request.param


@pytest.mark.parametrize("decoder", ["mlp", "conv"])
@pytest.mark.parametrize("chunk_bytes", [1, 3000, 1 << 30])
@torch.no_grad()
def test_batched_gain_equals_a_loop_over_positions_and_samples(method, decoder, chunk_bytes, monkeypatch):
    monkeypatch.setitem(policy_module.CHUNK_BYTES, "cpu", chunk_bytes)
    agent, _ = build(method, decoder=decoder)
    observer, policy = agent.observer, agent.policy
    states, step_seeds = torch.randn(2, 16), np.array([7, 8], dtype=np.uint64)
    expected = torch.zeros(2, len(policy.grid))
    for image, state in enumerate(states[:, None]):
        before = Categorical(logits=observer.log_belief(state))
        for sample in range(policy.samples):
            z, _ = policy.posterior(state, seeds.seeded_normal(seeds.splitmix(step_seeds[image], sample), 3))
            imagined = policy.decoder(z)
            for cell, (top, left) in enumerate(policy.grid.positions.tolist()):
                if method == "expac":
                    row, column = divmod(cell, GEOMETRY.grid_shape[1])
                    ahead = observer.fold(state, imagined[:, row, column])
                else:
                    patch = imagined[:, top : top + 4, left : left + 4]
                    ahead = observer.update(state, patch, torch.tensor([[top, left]]))
                after = Categorical(logits=observer.log_belief(ahead))
                expected[image, cell] += kl_divergence(after, before).item() / policy.samples
    assert expected.std(dim=1).min() > 1e-4
    gain = policy.expected_gain(states, step_seeds, observer, agent.sensor)
    torch.testing.assert_close(gain, expected, atol=2e-6, rtol=1e-4)
    some = torch.tensor([7, 0, 4])
    narrowed = policy.expected_gain(states, step_seeds, observer, agent.sensor, some)
    torch.testing.assert_close(narrowed, expected[:, some], atol=2e-6, rtol=1e-4)


def test_gain_stays_finite_when_a_class_underflows():
    after, before = torch.tensor([0.0, -5000.0]), torch.tensor([0.5, 0.5]).log()
    assert information_gain(after, before).item() == pytest.approx(math.log(2))


@pytest.mark.parametrize("layers", [0, 1, 3])
@pytest.mark.parametrize("training", [False, True])
def test_the_flows_log_determinant_equals_autograds(layers, training):
    torch.manual_seed(layers)
    flow = FlowPosterior(hidden=6, latents=5, layers=layers, width=12, bins=4).double()
    states, noise = torch.randn(8, 6).double(), 2 * torch.randn(8, 5).double()
    flow(states, noise)  # sets ActNorm
    flow.train(training)
    for parameter in flow.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    z, log_det = flow(states, noise)
    whole = torch.autograd.functional.jacobian(lambda noise: flow(states, noise)[0], noise)
    jacobians = torch.stack([whole[row, :, row] for row in range(8)])
    torch.testing.assert_close(log_det, jacobians.slogdet().logabsdet)
    if layers > 1:  # the flips let every latent depend on every other
        assert (jacobians.abs().sum(dim=0) > 0).all()
    assert not torch.allclose(flow(states.roll(1, 0), noise)[0], z)


@torch.no_grad()
def test_the_sampled_divergence_averages_to_the_exact_one():
    torch.manual_seed(0)
    mean, scale, noise = torch.tensor([1.0, -0.5]), torch.tensor([0.3, 1.5]), torch.randn(200_000, 2)
    estimate = sampled_divergence(noise, mean + scale * noise, scale.log().sum()).mean().item()
    assert estimate == pytest.approx(kl_divergence(Normal(mean, scale), Normal(0, 1)).sum().item(), abs=0.02)


def test_the_spline_is_zukos():
    torch.manual_seed(0)
    parameters, values = (
        (3 * torch.randn(40, 6, 14).double()).split([5, 5, 4], dim=-1),
        3 * torch.randn(40, 6),
    )
    expected = MonotonicRQSTransform(*parameters).call_and_ladj(values)
    torch.testing.assert_close(Spline(*parameters).call_and_ladj(values), expected)


def test_training_episodes_follow_the_policy_that_inference_runs(method):
    agent, stages = build(method)
    losses, images = stages["joint"].loss.__self__, batch().canvases
    guided = agent.with_policy(agent.policy.variant(samples=1))
    loop = Loop(guided, Terms(agent.task, 3), [(9, 12)] * 6, batch().seeds(), EpisodeOptions())
    expected = [[[box.top, box.left] for box in trace.boxes] for trace in loop.run(images.numpy())]
    assert losses._own_positions(batch()).tolist() == expected


def test_training_on_few_candidates_still_never_revisits():
    losses = build("expac", training_candidates=1)[1]["joint"].loss.__self__
    assert all(len(episode.unique(dim=0)) == 3 for episode in losses._own_positions(batch()))


def test_actnorm_standardises_its_first_training_batch_only():
    norm, first = ActNorm(3), 4 + 2 * torch.randn(50, 3)
    assert torch.equal(norm.eval()(first)[0], first)
    result, _ = norm.train()(first)
    torch.testing.assert_close(torch.std_mean(result, dim=0), (torch.ones(3), torch.zeros(3)))
    norm(10 * first)
    assert torch.equal(norm(first)[0], result)


def test_looking_ahead_changes_no_statistics_and_keeps_no_gradients(method):
    agent, _ = build(method, decoder="conv")
    before = copy.deepcopy(agent.train().state_dict())
    state = torch.randn(4, 16, requires_grad=True)
    gain = agent.policy.expected_gain(state, np.arange(4, dtype=np.uint64), agent.observer, agent.sensor)
    torch.testing.assert_close(agent.state_dict(), before, rtol=0, atol=0)
    assert not gain.requires_grad
    assert all(part.training for part in agent.modules())


def test_joint_training_updates_statistics_from_real_glimpses_alone(method):
    agent, stages = build(method, decoder="conv")
    agent.train()
    stages["joint"].loss(batch())
    assert agent.observer.feature_norm.num_batches_tracked == 1
    assert agent.policy.decoder.after_resizing[2].num_batches_tracked == 3  # the ELBO's sample at each step


F_AND_R = (
    "observer.what",
    "observer.where",
    "observer.feature_norm",
    "observer.from_",
    "observer.state_norm",
)
C, S, D = ("observer.classifier",), ("policy.posterior",), ("policy.decoder",)


@pytest.mark.parametrize(
    ("stage", "term", "parts"),
    [
        ("classifier", None, F_AND_R + C),
        ("vae", None, S + D),
        ("joint", None, F_AND_R + C + S + D),
        ("joint", "cross_entropy", F_AND_R + C),
        ("joint", "reconstruction", F_AND_R + S + D),
        ("joint", "divergence", F_AND_R + S),
    ],
)
def test_each_loss_reaches_just_its_parameters(method, stage, term, parts):
    agent, stages = build(method)
    loss = stages[stage].loss(batch())
    (loss.total if term is None else loss.terms[term]).backward()
    names = {parameter: name for name, parameter in agent.named_parameters()}
    reached = {name for value, name in names.items() if value.grad is not None and value.grad.any()}
    assert reached == {name for name in names.values() if name.startswith(parts)}
    if term is None:
        assert reached == {names[parameter] for parameter in stages[stage].trains.parameters()}


def test_the_joint_loss_is_minus_the_elbo_plus_weighted_cross_entropy(method):
    loss = build(method, class_weight=7)[1]["joint"].loss(batch())
    terms = loss.terms
    torch.testing.assert_close(
        loss.total, terms["reconstruction"] + terms["divergence"] + 7 * terms["cross_entropy"]
    )


def test_the_pixel_likelihood_counts_each_seen_pixel_once():
    grid, cells = Grid(GEOMETRY), torch.tensor([[3, 6, 3], [0, 8, 5]])  # with an overlap and a revisit
    predicted, canvases = torch.randn(2, 2, 9, 12, 2)
    mask = torch.zeros(2, 9, 12, 1)
    for image, positions in enumerate(grid.positions[cells]):
        for top, left in positions:
            mask[image, top : top + 4, left : left + 4] = 1
    expected = -0.5 * (mask * (predicted - canvases) ** 2).sum(dim=(1, 2, 3))
    torch.testing.assert_close(
        PixelContent().log_likelihood(predicted, Seen(canvases, grid.positions[cells], None), grid), expected
    )


def test_the_feature_likelihood_covers_visited_cells_and_detaches_its_targets():
    predicted, features = (
        torch.randn(1, 3, 3, 4, requires_grad=True),
        torch.randn(1, 2, 4, requires_grad=True),
    )
    value = FeatureContent().log_likelihood(
        predicted, Seen(None, torch.tensor([[[4, 8], [5, 0]]]), features), Grid(GEOMETRY)
    )
    errors = torch.stack([predicted[0, 1, 2], predicted[0, 2, 0]]) - features[0]
    torch.testing.assert_close(value[0], -0.5 * errors.square().sum())
    value.backward()
    assert features.grad is None


@pytest.mark.parametrize("shape", [(7, 7, 5), (1, 1, 2), (3, 11, 4), (28, 28, 1)])
def test_the_papers_decoder_makes_any_shape(shape):
    assert ConvDecoder(latents=3, width=4, shape=shape)(torch.randn(2, 3)).shape == (2, *shape)


@pytest.mark.parametrize("size", [(32, 32), (9, 14), (4, 13)])
def test_interpolation_keeps_each_cells_value_at_its_position(size):
    coarse, fine = (Grid(Geometry(height=size[0], width=size[1], glimpse=4, stride=s)) for s in (4, 1))
    gain = torch.rand(2, len(coarse))
    values = interpolate_gain(gain, coarse, fine).unflatten(1, fine.geometry.grid_shape)
    torch.testing.assert_close(values[:, coarse.positions[:, 0], coarse.positions[:, 1]], gain)
    assert values.min() >= 0


def test_each_glimpse_is_the_peak_of_its_map_and_only_pixels_may_revisit(model, pixel_model, data):
    for trained, bans in ((model, True), (pixel_model, False)):
        trace = trained.look(data[0][0], seed=0)
        assert (trace.scores[0], trace.score_unit) == (None, "nats")
        for step in (1, 2):
            row, column = np.unravel_index(trace.scores[step].argmax(), (3, 4))
            assert trace.boxes[step] == (4 * row, 4 * column, 4, 4)
            assert np.isinf(trace.scores[step]).sum() == (step if bans else 0)


@pytest.mark.learns
def test_the_policy_learns_where_the_class_shows(method, data):
    trained = train_tiny(data, method=method, epochs=60)
    fresh = corner_images(200, seed=1)
    assert nextlook.evaluate(trained, fresh).accuracy[1] > 0.9
    assert nextlook.evaluate(trained, fresh, policy="random").accuracy[1] < 0.7


@pytest.mark.filterwarnings("ignore:There are only")
def test_the_paper_preset_trains_at_the_papers_sizes(method):
    trained = nextlook.train(corner_images(12, 10, 10), method=method, preset="paper", steps=2, epochs=2)
    settings = trained._classifier.config.settings
    assert (settings["class_weight"], settings["samples"], settings["learning_rate"]) == (500, 20, 1e-3)
    assert trained._classifier.space.stride == (4 if method == "expac" else 1)
    assert len(trained.look(np.zeros((10, 10, 3), np.uint8)).boxes) == 2


def test_the_neural_process_term_is_the_log_ratio_of_the_two_posteriors_over_z():
    policy = build("expac", objective="neural-process")[0].policy.double()
    scenes, states, noise = (torch.randn(1, *shape).double() for shape in ((3, 3, 8), (1, 16), (1, 3)))

    def log_density(to_z, source):
        jacobian = torch.autograd.functional.jacobian(to_z, source).view(3, 3)
        return Normal(0, 1).log_prob(source).sum() - jacobian.slogdet().logabsdet

    informed, divergence = policy.scene_encoder(scenes, states, noise)
    knowing = log_density(
        lambda e: policy.posterior(states, policy.scene_encoder(scenes, states, e)[0])[0], noise
    )
    guessing = log_density(lambda e: policy.posterior(states, e)[0], informed)
    assert divergence.item() == pytest.approx((knowing - guessing).item())


@pytest.mark.parametrize(
    ("objective", "terms"),
    [
        ("partial-vae", {"reconstruction", "divergence"}),
        ("neural-process", {"unseen_reconstruction", "scene_divergence"}),
        ("both", {"reconstruction", "divergence", "unseen_reconstruction", "scene_divergence"}),
    ],
)
def test_each_objective_sums_its_own_terms(method, objective, terms):
    loss = build(method, objective=objective)[1]["vae"].loss(batch())
    assert set(loss.terms) == terms
    assert loss.total.item() == pytest.approx(sum(loss.terms.values()).item())


def test_the_seen_and_unseen_likelihoods_make_up_the_whole(method):
    agent, _ = build(method)
    policy, canvases = agent.policy, batch().canvases
    positions = batch().random_positions(policy.grid, 2)
    seen = Seen(
        canvases, positions, agent.observer.features(agent.sensor.cut(canvases, positions), positions)
    )
    whole = policy.content.whole(seen, policy.grid, agent.observer, agent.sensor)
    predicted = torch.randn_like(whole)
    unseen = masked_log_likelihood(predicted, whole, ~policy.content.mask(seen, policy.grid))
    total = policy.content.log_likelihood(predicted, seen, policy.grid) + unseen
    torch.testing.assert_close(total, -0.5 * (predicted - whole).square().sum(dim=(1, 2, 3)))


def test_the_joint_stage_has_a_rate_of_its_own(data, tmp_path):
    train_tiny(data, {"schedule": "constant", "joint_rate": 0.25}, out=tmp_path)
    rows = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert {row["stage"]: row["learning_rate"] for row in rows} == {
        "classifier": 0.01,
        "vae": 0.01,
        "joint": 0.0025,
    }


def pooling_with(**changes):
    """Untrained, at the `cpu` preset but for its size."""
    config = {"method": "expac", "features": 6, "encoder_widths": [8], **changes}
    settings = settings_for(config, GEOMETRY, 3, channels=2, classes=3, images=100)
    return METHODS["expac"](settings, batch().sensor, 3, 3).eval()


@pytest.fixture
def pooling():
    return pooling_with()


@torch.no_grad()
@pytest.mark.parametrize("guide_width", [0, 8])
def test_the_aggregator_starts_as_a_running_maximum_that_counts_no_glimpse_twice(guide_width):
    observer, features = pooling_with(guide_width=guide_width).observer, 3 * torch.rand(5, 4, 6)
    states = observer.unroll(features)
    # LeakyReLU lets a hundredth of each shortfall through.
    torch.testing.assert_close(maxima_in(states), features.cummax(dim=1).values, rtol=0, atol=0.1)
    fast = observer.log_belief(running_maxima(features))
    torch.testing.assert_close(observer.log_belief(states), fast, rtol=0, atol=0.01)
    again = observer.log_belief(observer.fold(states[:, 0], features[:, 0]))
    assert information_gain(again, fast[:, 0]).max() < 1e-4


@torch.no_grad()
def test_a_fixed_maximum_folds_as_the_papers_layers_do(pooling):
    observer, features = pooling.observer, 3 * torch.randn(5, 4, 6)
    layers, state = pooling_with(guide_width=0).observer, observer.start(5)
    for each in features.unbind(dim=1):
        by_layers, state = layers.fold(state, each), observer.fold(state, each)
        for measure in (maxima_in, observer.log_belief):  # in which LayerNorm's shift cancels
            torch.testing.assert_close(measure(state), measure(by_layers), rtol=0, atol=0.02)


@torch.no_grad()
def test_the_belief_after_imagined_features_is_that_of_the_folded_state(pooling):
    observer, imagined = pooling.observer, 3 * torch.randn(5, 9, 6)
    states = observer.unroll(3 * torch.randn(5, 2, 6))[:, -1:]
    expected = observer.log_belief(observer.fold(states, imagined))
    torch.testing.assert_close(observer.log_belief_after(states, imagined), expected)


def test_the_vae_learns_cells_that_the_guide_never_chooses():
    method = pooling_with(exploration=0, elbo_batches=1)
    decoder, last = method.policy.decoder, len(method.policy.grid) - 1
    method.guide.layers[-1].bias.data[last] = -1e3
    first = method.policy.grid.positions[0]
    for seed in range(20):
        each = replace(batch(), generator=torch.Generator().manual_seed(seed))
        with patch.object(type(each), "random_positions", return_value=first.expand(len(each), 1, 2)):
            method.stages()[-1].loss(each).total.backward()
    assert decoder.means.grad[last].any()


@pytest.mark.parametrize("objective", ["partial-vae", "neural-process", "both"])
def test_every_guided_batch_reports_the_same_terms_and_only_a_share_trains_the_vae(objective):
    config = {"method": "expac", "features": 6, "encoder_widths": [8], "objective": objective}
    settings = settings_for(config | {"elbo_batches": 0.3}, GEOMETRY, 3, channels=2, classes=3, images=100)
    joint = METHODS["expac"](settings, batch().sensor, 3, 3).stages()[-1].loss
    rows = [joint(replace(batch(), progress=step / 40)).terms for step in range(40)]
    assert len({tuple(terms) for terms in rows}) == 1
    assert 5 < sum(bool(terms["guide_error"]) for terms in rows) < 22


@pytest.mark.learns
def test_the_guide_learns_the_sampled_gain_and_inference_does_without_it(data):
    config = {"method": "expac", "features": 16, "encoder_widths": [8, 16], "batch_size": 32, "shift": 0}
    trained = nextlook.train(data, config=config, glimpse=4, stride=4, steps=3, epochs=60, progress=False)
    method, (images, labels) = classifier_of(trained).method, corner_images(100, seed=1)
    fresh = batch_of(method.sensor, method.sensor.normalise(torch.tensor(images).float()), torch.zeros(100))
    positions = method.guide.positions(method.observer, method.policy.grid, fresh, 2, torch.zeros(100, 1))
    assert (positions == method.policy.grid.positions[3]).all(dim=-1).any(dim=1).float().mean() > 0.9
    method.guide = None
    assert nextlook.evaluate(trained, (images, labels)).accuracy[1] > 0.9


@torch.no_grad()
def test_the_local_decoder_gives_single_cells_as_in_its_whole_map(pooling):
    decoder, z = pooling.policy.decoder, torch.randn(4, pooling.settings.latents)
    decoder.loadings.normal_(), decoder.means.normal_()
    cells = torch.randint(len(pooling.policy.grid), (4, 3))
    torch.testing.assert_close(
        decoder.at(z, cells), decoder(z).flatten(1, 2)[torch.arange(4)[:, None], cells]
    )


def test_the_local_posteriors_log_determinant_is_its_jacobians(pooling):
    posterior, state = pooling.policy.posterior.double(), torch.randn(13).double()
    noise = torch.randn(posterior.latents).double()
    jacobian = torch.autograd.functional.jacobian(lambda each: posterior(state, each)[0], noise)
    torch.testing.assert_close(posterior(state, noise)[1], jacobian.slogdet()[1])
