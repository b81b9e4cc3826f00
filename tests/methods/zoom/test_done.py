"""Under partial boxes, a region that is done is firm background, and a small one is a hard negative."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nextlook import Box
from nextlook.methods.zoom import losses
from nextlook.methods.zoom.detection import detection_error
from nextlook.methods.zoom.mining import Level
from nextlook.methods.zoom.supervision import Supervision
from nextlook.methods.zoom.views import Views
from nextlook.training.batches import SceneBatch

DECOY, BOX, NONE = Box(36, 8, 12, 12), Box(4, 44, 8, 8), [torch.nan] * 4


def batch_of(boxes, done, labels):
    """Scenes of 64 pixels, with several labels."""
    return SceneBatch(
        sensor=None,
        scenes=[],
        labels=torch.tensor(labels)[:, None],
        sizes=np.full((len(boxes), 2), 64),
        generator=torch.Generator().manual_seed(0),
        boxes=torch.tensor(boxes).float()[:, None],
        box_labels=torch.zeros(len(boxes), 1, dtype=torch.long),
        done=torch.tensor(done).float()[:, None],
        notes={"leads": torch.zeros(len(boxes), 1, 6)},
    )


def known_of(batch):
    return Supervision.of(batch, torch.tensor([0, 1]), is_partial=True)


def test_a_scene_is_open_unless_it_is_all_done_or_has_only_a_label():
    everywhere = Box(0, 0, 999, 999)
    batch = batch_of(
        [BOX, BOX, NONE, NONE, NONE],
        [DECOY, everywhere, everywhere, NONE, NONE],
        [True, True, False, False, True],
    )
    known = known_of(batch)
    assert known.is_open.tolist() == [True, False, False, True, False]
    assert known.is_known.tolist() == [False, True, True, False, False]


@pytest.mark.parametrize("head", ["objects", "evidence"])
def test_a_likely_thing_is_let_be_until_it_is_rejected(head):
    views = Views(
        torch.zeros(1, 1, 64, 64, 1),
        torch.full((1, 1, 2), 32.0),
        torch.eye(2)[None, None],
        torch.zeros(1, 1, 1),
    )
    known, slopes = known_of(batch_of([BOX], [DECOY], [True])), []
    for each in (
        replace(known, done=torch.tensor([[NONE]])),
        known,
        replace(known, is_open=~known.is_open, is_known=known.is_open),
    ):
        outputs = torch.full((1, 1, 256, 6), -6.0)
        outputs[0, 0, 10 * 16 + 3, 0] = 3  # at row 40 and column 12
        outputs.requires_grad_()
        if head == "objects":
            detection_error(outputs, views, each, None).backward()
        else:
            sight = losses.Sight(views, [outputs[..., :2]], views.spots(4))
            losses.evidence_error(sight, Level(None, 0, 64, 0.5), each.boxes, each, False).backward()
        slopes.append(float(outputs.grad[0, 0, 10 * 16 + 3, 0]))
    assert abs(slopes[0]) < 1e-6 < slopes[1] == pytest.approx(slopes[2])


def test_half_of_the_views_go_to_a_rejected_find_and_none_to_a_scene_that_is_all_done():
    batch = batch_of([NONE] * 3, [DECOY, Box(0, 0, 64, 64), NONE], [False] * 3)
    picks = losses._with_decoys(batch, torch.zeros(3, 200, 4))
    assert 70 < (picks[0] == torch.tensor([42, 14, 12, 12])).all(dim=1).sum() < 130
    assert not picks[1:].any()
