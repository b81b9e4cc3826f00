import numpy as np
import pytest
import torch
from PIL import Image
from torch.distributions import Normal

import nextlook
from nextlook import Box, UsageError
from nextlook.methods.ram.losses import discounted, reinforce
from nextlook.scenes.resample import resize, resize_batch

from toys import batch, batch_of, build, corner_images, train_tiny


def reached(method, term, **changes):
    """The parts of the agent that one term's gradient reaches."""
    agent, stages = build(method, **changes)
    stages["joint"].loss(batch()).terms[term].backward()
    names = [name for name, value in agent.named_parameters() if value.grad is not None and value.grad.any()]
    return {name.split(".")[2 if name.startswith("policy") else 0] for name in names}


def test_where_rams_gradients_stop():
    assert reached("ram", "cross_entropy") == {"observer"}
    assert reached("ram", "baseline_error") == {"expect"}
    assert reached("ram", "reinforce", shared_gradient=0) == {"locate"}
    assert reached("ram", "reinforce", shared_gradient=1) == {"locate", "observer"}


def test_where_grams_gradients_stop():
    assert reached("gram", "cross_entropy") == {"observer"}
    assert reached("gram", "baseline_error") == {"expect"}
    assert reached("gram", "reinforce") == {"locate", "from_gist", "from_state", "from_context", "norm"}


def test_reinforce_has_the_gradient_of_the_gaussians_log_density():
    torch.manual_seed(0)
    means, noise, advantages = (
        torch.randn(5, 3, 2, requires_grad=True),
        torch.randn(5, 3, 2),
        torch.randn(5, 3),
    )
    log_density = Normal(means, 0.3).log_prob(means.detach() + 0.3 * noise).sum(dim=-1)
    (exact,) = torch.autograd.grad(-(advantages * log_density).sum(dim=1).mean(), means)
    (ours,) = torch.autograd.grad(reinforce(means, noise, advantages), means)
    torch.testing.assert_close(ours, exact * 0.3 / advantages.square().mean(dim=0).sqrt()[:, None])


@pytest.mark.parametrize(("discount", "expected"), [(0, [1, 2, 4]), (0.5, [3, 4, 4]), (1, [7, 6, 4])])
def test_a_return_holds_only_this_reward_and_later_ones(discount, expected):
    assert discounted(torch.tensor([[1.0, 2, 4]]), discount).tolist() == [expected]


def test_the_papers_reward_is_one_for_a_right_answer_at_the_end():
    loss = build("ram", reward="correct")[1]["joint"].loss
    beliefs = torch.tensor([[[0.9, 0.1]] * 2 + [[0.2, 0.8]]] * 2).log()
    assert loss.rewards(beliefs, torch.tensor([0, 1])).tolist() == [[0, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("method", ["ram", "gram"])
def test_inference_takes_the_mean_that_training_explores_around(method, data):
    model = train_tiny(data, method=method, first="learned")
    agent = model._classifier.method
    few = batch_of(agent.sensor, agent.sensor.normalise(torch.from_numpy(data[0][:4])), torch.zeros(4).long())
    played = agent.stages()[0].loss.play(few, torch.zeros(4, 3, 2)).positions
    for seed in (0, 1):
        assert [model.look(image, seed=seed).positions.tolist() for image in data[0][:4]] == played.tolist()


def ends(count, is_top):
    """A column whose top or bottom third is dark or light, which is the class. The rest is grey."""
    images, labels = np.full((count, 18, 4), 128, np.uint8), np.arange(count) % 2
    images[is_top, :6], images[~is_top, 12:] = (255 * labels[rows, None, None] for rows in (is_top, ~is_top))
    return images, labels


@pytest.mark.learns
@pytest.mark.parametrize(("method", "top_share"), [("ram", 1), ("gram", 0.5)])
def test_reinforce_learns_where_the_class_shows(method, top_share):
    """RAM's only glimpse must leave the middle. GRAM's must also follow its gist: no one place beats 75%."""
    data = ends(600, np.random.default_rng(0).random(600) < top_share)
    model = train_tiny(data, {"steps": 1}, method, epochs=12, first="learned")
    assert nextlook.evaluate(model, data).accuracy[-1] > 0.95


def test_the_gist_is_a_counted_read_that_is_coarse_and_never_classified(data):
    model, scene = train_tiny(data, {"gist": 4, "steps": 1}, "gram", first="random"), data[0][0]
    trace = model.look(scene, seed=0)
    assert (trace.kinds, trace.boxes[0], trace.gist_size) == (["gist", "glimpse"], Box(0, 0, 12, 16), (3, 4))
    assert (trace.cost, trace.area.tolist()) == (2, [1])
    changed = 255 - scene
    changed[trace.boxes[1].slices] = scene[trace.boxes[1].slices]
    assert np.array_equal(model.look(changed, seed=0).probabilities, trace.probabilities)


def test_a_batch_is_resized_like_a_single_image():
    canvases = torch.rand(2, 7, 10, 3)
    expected = np.stack([resize(canvas.numpy(), 3, 4) for canvas in canvases])
    np.testing.assert_allclose(resize_batch(canvases, 3, 4), expected, atol=1e-6)


def test_a_first_glimpse_that_was_never_learned_is_refused(data):
    with pytest.raises(UsageError, match="never learned"):
        train_tiny(data, method="ram", epochs=1).look(data[0][0], first="learned")


@pytest.mark.parametrize("method", ["cnn", "soft-attention"])
@pytest.mark.learns
@pytest.mark.slow
def test_a_whole_image_baseline_reads_everything_once(method, tmp_path):
    data = corner_images(200, 12, 90)
    model = train_tiny(data, method=method, epochs=15, out=tmp_path, scales=2)
    result = nextlook.evaluate(model, data)
    assert (result.accuracy, result.area) == ([1], [1])
    assert model.look(np.zeros((50, 31), np.uint8)).boxes == [Box(0, 0, 50, 31)]
    train_tiny(data, method=method, epochs=15, out=tmp_path, resume=True)  # with options that do not apply


@pytest.mark.parametrize("method", ["ram", "gram", "random", "cnn"])
@pytest.mark.slow
def test_each_baseline_can_be_explained(method, data, tmp_path):
    nextlook.explain(train_tiny(data, method=method, epochs=1), data[0][0], out=tmp_path / "why.png")
    assert Image.open(tmp_path / "why.png").width > 300
