"""`explain`'s page for a large scene, in headless Chromium."""

import io
import json
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import nextlook
from nextlook.plots import scene_page

from desks import HOSTILE
from toys import SAVED, ground

pytestmark = pytest.mark.slow


def test_the_scene_is_large_and_zooms_and_its_evidence_is_numbered(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(scene_page, "_WHOLE_SIDES", (256, 256))
    scene, path = ground(768, 2, 1)[0], tmp_path / f"{HOSTILE}.png"
    Image.fromarray(scene).save(path)
    trace, _ = nextlook.explain(
        nextlook.load(SAVED / "finder-v2"), path, scene[:200], out=tmp_path / "why.html", seed=0
    )
    text = (tmp_path / "why.html").read_text()
    assert str(tmp_path) not in text
    numbers = [trace.boxes.index(box) + 1 for box in trace.evidence if box != trace.boxes[0]]
    page = visit(tmp_path / "why.html")
    expect(page.locator("#verdict")).to_contain_text(f"{HOSTILE}.png: {trace.label}")
    expect(page.locator("#position")).to_have_text(f"Read {numbers[0]} of {trace.steps}")
    expect(page.locator(".tag.evidence")).to_have_text([*map(str, sorted(numbers))])
    expect(page.locator("#reads .evidence")).to_have_count(len(trace.evidence))
    assert page.locator("#viewer").bounding_box()["width"] > 800
    assert "100.0%" not in page.inner_text("body")

    page.uncheck("#gain")
    page.click("#closer")
    expect(page.locator(".leaflet-tile:not(.leaflet-tile-loaded)")).to_have_count(0)
    shown = np.asarray(Image.open(io.BytesIO(page.locator("#viewer").screenshot())))[..., :3].astype(int)
    top, left, height, width = trace.boxes[numbers[0] - 1]
    assert (
        abs(shown[len(shown) // 2, shown.shape[1] // 2] - scene[top + height // 2, left + width // 2]).max()
        < 30
    )
    tiles = json.loads(re.search('application/json">(.*?)</script>', text)[1])[0]["tiles"]
    assert 0 < sum(name.startswith("0/") for name in tiles) < 9  # only around the reads

    page.keyboard.press("ArrowLeft")
    expect(page.locator("#reason")).to_have_text(trace.reasons[numbers[0] - 2])
    page.select_option("#scene", "1")
    page.reload()
    expect(page.locator("#verdict")).to_contain_text("image 2")


def test_an_episode_of_only_the_overview_gets_the_same_page(tmp_path):
    model, options = nextlook.load(SAVED / "finder-v2"), nextlook.EpisodeOptions(steps=1)
    nextlook.explain(model, ground(768, 2, 1)[0], out=tmp_path / "why.html", options=options)
    assert 'id="viewer"' in (tmp_path / "why.html").read_text()
