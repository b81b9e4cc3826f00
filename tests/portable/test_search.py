import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextlook.core.pyramid import Pyramid
from nextlook.portable import search
from nextlook.portable.search import Search, Tally

TALLY = Tally(
    np.array([1, 0.5, 1, 0, 1, 0.2, 0]), np.log([0.5, 0.3, 0.2]), np.array([0, 1, 1]), np.array([20, 1])
)


def episode(levels, size, seed, steps=8):
    """What was seen before each step, on random logits."""
    finder, random = Search(levels, 16, steps, 0.95, 0.02, TALLY, np.zeros(7)), np.random.default_rng(seed)
    pyramid, seen, position = Pyramid(levels=levels, patch=16), finder.start(), np.array([levels[0], 0, 0])
    for step in range(steps):
        shape = (16, 16) if step else pyramid.overview_shape(size)
        seen = finder.after(seen, position, shape, random.normal(0, 2, (*shape, 3)).astype(np.float32))
        yield finder, pyramid, seen
        position = finder.next(seen, finder.review(seen), size).position


@given(
    st.sampled_from([(2, 0), (3, 0), (2, 1), (3, 1, 0), (5, 4, 2, 0)]),
    st.integers(9, 150),
    st.integers(9, 150),
)
def test_it_reads_the_best_candidate_that_exists_and_has_not_been_seen(levels, height, width):
    for finder, pyramid, seen in episode(levels, size := np.array([height, width]), height):
        candidates = pyramid.candidates(seen.positions[None], size[None])[0]
        logits = np.append(seen.overview, seen.children[1:])
        for level, top, left in seen.positions:
            apart = abs(candidates[:, 1:] - (top, left)).max(axis=1)
            logits[(candidates[:, 0] == level) & (apart <= 8)] = -np.inf
        logits[~pyramid.contains(candidates, size)] = -np.inf
        step = finder.next(seen, finder.review(seen), size)
        assert step.logits.tolist() == logits.tolist()
        if logits.max() > -np.inf:
            assert step.position.tolist() == candidates[logits.argmax()].tolist()
            assert step.scores.max() == pytest.approx(step.nats)
        else:
            assert (step.is_settled, step.nats) == (True, 0)


def test_the_terms_are_what_their_names_say():
    *_, (finder, pyramid, seen) = episode((2, 0), size := np.array([90, 120]), 0)
    terms, odds, places = finder.review(seen).terms, np.exp(seen.votes[1:]), pyramid.overview_children(size)
    context = [seen.overview.ravel()[(places == each).all(axis=1)] for each in seen.positions[1:]]
    np.testing.assert_allclose(np.exp(terms[search.FOUND]), odds.sum(axis=0), rtol=1e-4)
    np.testing.assert_allclose(
        np.exp(terms[search.IN_CONTEXT]), (odds * np.exp(context)).sum(axis=0), rtol=1e-4
    )
    np.testing.assert_allclose(np.exp(terms[search.OVERALL]).sum(), np.exp(seen.overview).sum(), rtol=1e-4)
    unread = np.exp(finder.next(seen, finder.review(seen), size).logits).sum() / np.exp(seen.overview).sum()
    np.testing.assert_allclose(np.exp(terms[search.UNREAD]), unread, rtol=1e-4)


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(0, 1)), min_size=1, max_size=8))
def test_a_thing_counts_once_however_often_it_is_read(reads):
    things, chances = map(np.array, zip(*reads, strict=True))
    expected = sum(chances[things == thing].max() for thing in set(things))
    assert search.counted(chances[:, None], things[:, None] == things)[0] == pytest.approx(expected)


def test_reading_a_patch_again_changes_no_belief():
    *_, (finder, _, seen) = episode((2, 0), np.array([40, 40]), 0, steps=3)
    again = finder.after(seen, seen.positions[-1], (16, 16), seen.votes[-1][None, None])
    np.testing.assert_allclose(finder.review(again).log_belief, finder.review(seen).log_belief)
