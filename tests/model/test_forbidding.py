"""`eval --forbid` fits a mask or a map to each image, as `predict` does."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import nextlook
from nextlook import Box
from nextlook.core.seeds import derive

from toys import corner_images, run, write_folders

IMAGES, LABELS = corner_images(6, seed=1)


def played(monkeypatch, *words):
    """The regions that each image's episodes were given."""
    seen, classifier = {}, nextlook.model.classifier.Classifier
    original = classifier._run

    def noting(self, scenes, seeds, options, *others):
        seen.update({scene.read().tobytes(): options.forbidden for scene in scenes})
        return original(self, scenes, seeds, options, *others)

    with monkeypatch.context() as patch:
        patch.setattr(classifier, "_run", noting)
        return seen, run(*words)


def test_a_mask_is_stretched_over_each_image(finished, tmp_path, monkeypatch):
    images = [each.repeat(1 + at % 3, 0).repeat(1 + at % 3, 1) for at, each in enumerate(IMAGES)]
    photos, mask = write_folders(tmp_path / "photos", images, LABELS), tmp_path / "mask.png"
    Image.fromarray(np.uint8([[0, 0, 0, 255], [0] * 4, [0] * 4])).save(mask)
    for command in ("eval", "predict"):
        seen, _ = played(monkeypatch, command, finished, photos, "--forbid", mask)
        assert seen == {
            each.tobytes(): (Box(0, 3 * (side := len(each) // 3), side, side),) for each in images
        }
    model, arrays = nextlook.load(finished), (IMAGES, LABELS)
    looks = [
        model.look(each, seed=derive(0, at), forbidden=[Box(0, 12, 4, 4)]) for at, each in enumerate(IMAGES)
    ]
    assert nextlook.evaluate(model, arrays, forbid=mask).accuracy[-1] == np.mean(
        [each.label for each in looks] == LABELS
    )


def test_a_map_is_placed_on_each_geotiff(finished, tmp_path, monkeypatch):
    for at, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (tmp_path / "tiles" / label).mkdir(parents=True, exist_ok=True)
        keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)
        tags = [
            (33550, "d", 3, (10, 10, 0)),
            (33922, "d", 6, (0, 0, 0, 500_000 - 20 * at, 5e6, 0)),
            (34735, "H", 12, keys),
        ]
        tifffile.imwrite(tmp_path / "tiles" / label / f"{at}.tif", image, extratags=tags)
    ring = [[500_000 + x, 5e6 - y] for x, y in ((0, 0), (30, 0), (30, 30), (0, 30), (0, 0))]
    cloud = {"type": "Feature", "properties": {}, "geometry": {"type": "Polygon", "coordinates": [ring]}}
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}
    (file := tmp_path / "cloud.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "crs": crs, "features": [cloud]})
    )
    scored, predicted = (
        played(monkeypatch, command, finished, tmp_path / "tiles", "--forbid", file)[0]
        for command in ("eval", "predict")
    )
    assert scored == predicted
    assert len({*scored.values()}) == 6


def test_an_image_whose_mask_is_missing_or_full_is_skipped(finished, tmp_path):
    photos = write_folders(tmp_path / "photos", IMAGES, LABELS)
    masks = write_folders(
        tmp_path / "masks", [np.full((12, 16), 255 * (at == 0), np.uint8) for at in range(5)], LABELS[:5]
    )
    with pytest.warns(nextlook.NextlookWarning, match="Skipped 2 .*Forbid less.*no regions for 005.png"):
        assert nextlook.evaluate(nextlook.load(finished), photos, forbid=masks).images == 4
