"""Regions to ignore are neither evidence nor background."""

import json

import pytest
import torch
from PIL import Image

import nextlook
from nextlook import Box
from nextlook.data.areas import in_areas
from nextlook.data.columns import Labelling
from nextlook.data.readers import read_data
from nextlook.methods.zoom import losses
from nextlook.methods.zoom.detection import detection_error
from nextlook.methods.zoom.mining import Level
from nextlook.methods.zoom.supervision import Supervision
from nextlook.methods.zoom.views import Marks, Views

from toys import spot_scenes, train_tiny

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")

CROWD = Box(30, 0, 34, 22)


@pytest.mark.parametrize("head", ["objects", "evidence"])
def test_no_cell_in_one_is_taught_anything_and_all_others_are(head):
    """One mirrored view of 64 pixels, in 16×16 cells, with a box far from the crowd."""
    marks = Marks(torch.tensor([[[4.0, 44, 8, 8]]]), torch.zeros(1, 1, dtype=torch.long), torch.ones(1, 1))
    mirror, yes = torch.tensor([[[[1.0, 0], [0, -1]]]]), torch.tensor([True])
    views = Views(torch.zeros(1, 1, 64, 64, 1), torch.full((1, 1, 2), 32.0), mirror, torch.zeros(1, 1, 1))
    known = Supervision(marks, marks, torch.tensor([[True, False]]), yes, ~yes, True, torch.tensor([[CROWD]]))
    outputs = torch.zeros(1, 1, 256, 6, requires_grad=True)
    if head == "objects":
        detection_error(outputs, views, known, None).backward()
    else:
        sight = losses.Sight(views, [outputs[..., :2]], views.spots(4))
        losses.evidence_error(sight, Level(None, 0, 64, 0.5), marks, known, False).backward()
    inside = torch.zeros(16, 16, dtype=torch.bool)
    inside[8:, 11:] = True  # whose places are rows 32 to 60, and columns 20 down to 4
    assert ((outputs.grad[0, 0, :, 1].view(16, 16).abs() < 1e-12) == inside).all()


def boxed(path, rows):
    annotations = [
        {
            "image_id": at,
            "category_id": 1,
            "bbox": [box.left, box.top, box.width, box.height],
            "iscrowd": crowd,
        }
        for at, box, crowd in rows
    ]
    images = [{"id": at, "file_name": f"{at}.png"} for at in {row[0] for row in rows}]
    path.write_text(json.dumps({"images": images, "annotations": annotations}))
    return path


def test_each_area_of_a_scene_has_its_part_of_one(tmp_path):
    Image.effect_noise((400, 400), 40).save(tmp_path / "0.png")
    rows = [(0, Box(top, left, 8, 8), 0) for top in range(20, 400, 100) for left in range(20, 400, 100)]
    labelling = Labelling(boxed(tmp_path / "all.json", [*rows, (0, Box(90, 50, 30, 200), 1)]))
    covered = torch.zeros(400, 400)
    for area in in_areas(read_data(tmp_path / "0.png", labelling=labelling), labelling)["all"]:
        for box, _ in area.ignored:
            covered[area.source.box.slices][box.slices] += 1
    assert covered.sum() == covered[90:120, 50:250].count_nonzero() == 30 * 200


def test_they_reach_the_loss_and_the_evaluation(tmp_path, monkeypatch):
    (data := tmp_path / "images").mkdir()
    scenes, _, boxes = spot_scenes(14)
    for at, scene in enumerate(scenes):
        Image.fromarray(scene[..., 0]).save(data / f"{at}.png")
    whole = Box(0, 0, 96, 128)
    path = boxed(
        tmp_path / "all.json",
        [(at, *each) for at, box in enumerate(boxes) for each in ((box, 0), (whole, 1))],
    )
    seen, real = set(), Supervision.ignores
    monkeypatch.setattr(
        Supervision,
        "ignores",
        lambda self, *given: seen.add((*self.ignored[0, 0].tolist(),)) or real(self, *given),
    )
    config = {"levels": [2, 0], "width": 8, "batch_size": 4, "places": 2}
    model = train_tiny(data, config, "zoom", boxes=path, epochs=1)
    assert seen == {whole}
    found = nextlook.evaluate(model, data, boxes=path, split="all", limit=2).detection
    assert (found.objects, found.false_finds) == (2, [])
