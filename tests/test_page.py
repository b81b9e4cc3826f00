"""The HTML page, in headless Chromium."""

import json
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import nextlook

from toys import COMPARED, HOSTILE_CLASSES, run, train_tiny

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH, or its path in CHROMIUM")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a lone copy of a file, offline. Any error, dialog or request fails the test."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("/copy.html") or faults.append(request.url))

    def open_copy(path):
        page.goto(shutil.copy(path, tmp_path / "copy.html").as_uri())
        return page

    yield open_copy
    page.close()
    assert not faults


def test_the_table_and_the_curves_show_the_results(visit, comparison):
    page, methods = (
        visit(comparison[1] / "report.html"),
        json.loads((comparison[1] / "results.json").read_text())["methods"],
    )
    assert page.locator("#summary td b").all_inner_texts() == [
        f"{100 * each['accuracy'][-1]:.2f}" for each in methods
    ]
    assert page.locator(".chart").count() == 9
    assert "NaN" not in page.locator("main").inner_html()
    lines = page.locator("#chart-accuracy .line")
    assert lines.count() == len(COMPARED)
    page.locator("#chart-accuracy .legend button").last.click()
    assert lines.count() == len(COMPARED) - 1
    page.locator("#chart-accuracy svg").hover()
    assert (
        f"gain at 2: {100 * methods[0]['accuracy'][1]:.2f}"
        in page.locator("#chart-accuracy .tip").inner_text()
    )


def test_the_explorer_filters_and_names_stay_text(visit, comparison):
    page, runs = (
        visit(comparison[1] / "report.html"),
        json.loads((comparison[1] / "results.json").read_text())["runs"],
    )
    thumbnails = page.locator("#thumbnails button")
    assert thumbnails.count() == runs[0]["images"]
    assert set(page.locator("#class option").all_inner_texts()) == {"All", *HOSTILE_CLASSES}
    for name in HOSTILE_CLASSES:
        page.select_option("#class", label=name)
        assert thumbnails.count() == runs[0]["images"] / 2
        thumbnails.last.click()
        assert f".png is {name}." in page.inner_text("#verdict")
    page.select_option("#class", label="All")
    page.check("#mistakes")
    assert any(each["accuracy"][-1] < 1 for each in runs)
    for each in runs:
        page.select_option("#model", label=each["name"])
        assert thumbnails.count() == round(each["images"] * (1 - each["accuracy"][-1]))
        assert page.is_visible("#episode") == (thumbnails.count() > 0)
    page.uncheck("#mistakes")
    page.select_option("#model", label="expac-pixels")
    assert page.locator("#imagined image").count() == 1


def test_stepping_follows_the_trace(visit, model, data, tmp_path):
    (trace,) = nextlook.explain(model, data[0][0], out=tmp_path / "why.html", seed=2**64 - 1)
    page, maps = visit(tmp_path / "why.html"), []
    assert str(2**64 - 1) in page.inner_text("#verdict")
    page.click("#back")
    page.keyboard.press("ArrowLeft")
    for step, box in enumerate(trace.boxes):
        assert page.inner_text("#position") == f"Glimpse {step + 1} of 3"
        outline = page.locator("#seen .outline").last
        assert tuple(int(outline.get_attribute(name)) for name in ("y", "x", "height", "width")) == box
        assert page.locator("#reads rect").count() == step + 1
        shown = float(page.locator(".bar span").nth(1).inner_text().rstrip("%"))
        assert shown == pytest.approx(
            100 * trace.probabilities[step, trace.classes.index(trace.label)], abs=0.51
        )
        maps.append(page.inner_text("#map"))
        page.click("#forward")
    assert "chosen at random" in maps[0]
    assert float(maps[1].split()[-2]) == pytest.approx(trace.scores[1].max(), rel=0.06)
    page.click("#play")
    page.wait_for_selector("text=Glimpse 2 of 3")


def test_explain_writes_a_page_for_a_retina_and_odd_file_names(visit, data, photos, tmp_path):
    train_tiny(data, {"sensor": "retina", "hexagons": 6, "periphery": 2}, "rbm", out=tmp_path / "model")
    (tmp_path / "<").mkdir()
    image = shutil.copy(next((photos / "dark").iterdir()), tmp_path / "<" / "script><!--&amp;.png")
    assert run("explain", tmp_path / "model", image, "--out", tmp_path / "why.html").exit_code == 0
    page = visit(tmp_path / "why.html")
    assert str(image) in page.inner_text("#verdict")
    assert page.inner_text("#map figcaption") == "Expected log p(label)"
