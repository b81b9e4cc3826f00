"""One value holds an episode's options, and every verb takes it."""

import numpy as np
import pytest
import torch

import nextlook
from nextlook import Box, EpisodeOptions, UsageError, parts
from nextlook.core.seeds import derive

from toys import assert_same_trace, corner_images, train_tiny

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")

FRESH = corner_images(24, seed=1)
KINDS = {
    "steps": {"steps": 2},
    "forbidden": {"forbidden": [Box(0, 12, 4, 4)]},
    "blocked": {"forbidden": [Box(4, 0, 8, 16), Box(0, 0, 4, 8)]},
    "costs": {"read_cost": 2, "travel_cost": 5},
    "min_gain": {"min_gain": 0.02},
    "stop_at": {"stop_at": 0.6, "first": "learned", "interpolate": True},
}


@pytest.fixture(scope="module")
def gain(data):
    return train_tiny(data, method="gain", epochs=6)


def looks(model, **options):
    return [model.look(image, seed=derive(0, index), **options) for index, image in enumerate(FRESH[0])]


@pytest.mark.parametrize("given", KINDS.values(), ids=KINDS)
def test_evaluate_and_explain_play_the_episodes_that_look_does(gain, given, tmp_path):
    options, traces = EpisodeOptions(**given), looks(gain, **given)
    explained = nextlook.explain(
        gain, FRESH[0][0], out=tmp_path / "why.html", seed=traces[0].seed, options=options
    )
    assert_same_trace(explained[0], traces[0])
    result = nextlook.evaluate(gain, FRESH, options=options)
    unstopped = looks(gain, **{name: given[name] for name in given.keys() - {"min_gain", "stop_at"}})
    assert len(result.accuracy) == given.get("steps", 3)
    assert result.accuracy[-1] == pytest.approx(np.mean([each.label for each in unstopped] == FRESH[1]))
    assert result.area[-1] == pytest.approx(np.mean([each.area[-1] for each in unstopped]))
    if given.keys() <= {"steps", "forbidden"}:
        assert result.stopped is None
    else:
        means = np.mean([(each.steps, each.cost) for each in traces], axis=0)
        assert (result.stopped.mean_glimpses, result.stopped.cost) == pytest.approx(means)


def test_an_argument_overrides_the_value(gain):
    options = EpisodeOptions(steps=2, read_cost=3)
    assert gain.look(FRESH[0][0], options=options, steps=1).cost == 3
    strict = EpisodeOptions(stop_early=False, interpolate=True, forbidden=[Box(0, 0, 12, 12)])
    usual = {"stop_early": True, "interpolate": False, "forbidden": (), "stop_at": 0.01, "seed": 0}
    assert_same_trace(gain.look(FRESH[0][0], options=strict, **usual), gain.look(FRESH[0][0], **usual))
    with pytest.raises(UsageError, match="EpisodeOptions"):
        gain.start(12, 16, options={"steps": 2})


def test_an_audit_under_costs_reports_gains_in_nats(gain):
    dear, free = (
        nextlook.audit(
            gain, FRESH, options=EpisodeOptions(steps=2, read_cost=4, travel_cost=cost)
        ).chosen.overall
        for cost in (1e-9, 0)
    )
    assert (dear.glimpses, dear.predicted) == (24, pytest.approx(free.predicted, rel=1e-4))


def test_calibration_takes_costs_and_refuses_what_would_void_it(gain):
    fresh = corner_images(60, seed=1)
    thrifty = nextlook.calibrate(gain, fresh, coverage=0.9, options=EpisodeOptions(travel_cost=0.5))
    assert (thrifty.look(fresh[0][0]).travel_cost, thrifty.look(fresh[0][0]).guaranteed) == (0.5, True)
    with pytest.raises(UsageError, match="Leave out steps"):
        nextlook.calibrate(gain, fresh, options=EpisodeOptions(steps=2))


class Explorer(parts.Policy):
    """Its map prefers the last cells, but it takes the first."""

    unit = "nats"

    def __init__(self, geometry):
        super().__init__()
        self.grid = parts.Grid(geometry)

    @property
    def score_grid(self):
        return self.grid

    def choose(self, situation, observer, sensor):
        scores = torch.arange(1.0, 13).expand(len(situation.state), -1)
        maps = parts.best_unvisited(scores, self.grid, situation.history).scores
        return parts.Choice(self.grid.positions[situation.step].repeat(len(maps), 1), maps)


@pytest.mark.parametrize(
    "given", [{"forbidden": [Box(99, 99, 5, 5)]}, {"forbidden": [Box(4, 4, 4, 4)]}, {"min_gain": 0}]
)
def test_a_legal_choice_stands_though_it_is_not_the_best_score(gain, given):
    assert gain.with_policy(Explorer).look(FRESH[0][0], **given).positions.tolist() == [
        [0, 0],
        [0, 4],
        [0, 8],
    ]


def test_an_illegal_choice_gives_way_to_the_best_score(gain):
    episode = gain.with_policy(Explorer).start(12, 16)
    episode.fail(episode.next())
    assert episode.next() == Box(8, 12, 4, 4)
    episode.observe(episode.next(), FRESH[0][0][:4, :4])
    assert episode.next() == Box(0, 4, 4, 4)


@pytest.mark.parametrize("how", ["forbidden", "failed", "elsewhere"])
def test_the_rbm_is_told_where_its_preliminary_read_really_was(data, how):
    model, scene, centre = train_tiny(data, method="rbm"), data[0][0], Box(4, 4, 4, 4)
    episode = model.start(12, 16, forbidden=[centre] * (how == "forbidden"))
    if how == "failed":
        episode.fail(episode.next())
    box = episode.next()._replace(**{"top": 8} if how == "elsewhere" else {})
    episode.observe(box, scene[box.slices])
    episode.observe(episode.next(), scene[episode.next().slices])
    assert box != centre
    agent, position = model._classifier.agent, torch.tensor([box[:2]])
    glimpse = agent.sensor.normalise(torch.from_numpy(scene[box.slices]))[None]
    state = agent.observer.update(agent.observer.start(1), glimpse, position)
    expected, scores = (
        agent.policy.scores(state, torch.zeros(1, 0, 2))[0].detach(),
        episode.trace.scores[0].ravel(),
    )
    np.testing.assert_allclose(scores[np.isfinite(scores)], expected[np.isfinite(scores)], rtol=1e-5)
