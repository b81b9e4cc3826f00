import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import one_hot

from nextlook.methods.zoom.exemplars import Bank, auc, best_matches, emptiest


def bank_of(labels, empty=None, seed=0):
    """Noise, in which place 7 of each scene holds its class's mark, and place 9 an unusual decoy."""
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(len(labels), 40, 32, generator=generator)
    features[torch.arange(len(labels)), 7, labels] += 9 * (labels != empty)
    features[:, 9, -1] += 9
    return Bank(16, features.half(), features.norm(dim=-1), torch.zeros(len(labels), 40, 2), torch.eye(32))


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1, max_size=12))
def test_the_auc_is_the_share_of_pairs_in_the_right_order(rows):
    pairs = [np.sign(one - other) / 2 + 0.5 for one, good in rows for other, bad in rows if good and not bad]
    scores, is_positive = (torch.tensor(column)[:, None] for column in zip(*rows, strict=True))
    assert auc(scores.float(), is_positive).item() == pytest.approx(np.mean(pairs or [0.5]))


@pytest.mark.parametrize(
    ("counts", "empty"),
    [((150, 50), 1), ((150, 50), 0), ((30, 30), None), ((20, 60, 40), 0), ((40,) * 5, None)],
)
def test_the_evidence_is_found_and_the_data_decides_which_class_is_empty(counts, empty):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    is_own = one_hot(labels).bool()
    matches = best_matches(bank_of(labels, empty), is_own, torch.Generator().manual_seed(0))
    scores, classes = matches.amax(dim=1)[None], torch.arange(len(counts))
    assert emptiest(scores, is_own, classes >= 0) == empty
    assert emptiest(scores, is_own, classes != (empty or 0)) is None  # as if that class had boxes
    best = matches[torch.arange(len(labels)), :, labels].argmax(dim=1)
    assert (best[labels != (-1 if empty is None else empty)] == 7).float().mean() > 0.95


def test_a_scene_does_not_match_itself():
    """Otherwise a detector made of a rare class's few scenes would seem to have found their evidence."""
    labels = (torch.arange(120) < 20).long()
    bank, is_own = bank_of(torch.zeros_like(labels), empty=0), one_hot(labels).bool()
    assert auc(best_matches(bank, is_own, torch.Generator().manual_seed(0)).amax(dim=1), is_own).max() < 0.9
