"""The HTML page, in headless Chromium."""

import csv
import json
import re
import shutil
from collections import Counter
from xml.etree import ElementTree

import pytest

import nextlook
from nextlook.studies.comparison import report

from toys import COMPARED, HOSTILE_CLASSES, run, train_tiny

pytestmark = pytest.mark.slow


def test_the_table_and_the_curves_show_the_results(visit, comparison):
    page, methods = (
        visit(comparison[1] / "report.html"),
        json.loads((comparison[1] / "results.json").read_text())["methods"],
    )
    assert page.locator("#summary td b").all_inner_texts() == [
        f"{100 * each['accuracy'][-1]:.2f}" for each in methods
    ]
    assert page.locator(".chart").count() == 9
    assert "NaN" not in re.sub(r'"data:[^"]*"', "", page.locator("main").inner_html())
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
        shown = float(page.locator(".bar span").nth(1).inner_text().strip("<>%"))
        assert shown == pytest.approx(
            100 * trace.probabilities[step, trace.classes.index(trace.label)], abs=0.11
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


def test_the_differences_at_any_glimpse_are_on_the_page_and_in_a_table(visit, comparison):
    page = visit(comparison[1] / "report.html")
    pair = json.loads((comparison[1] / "results.json").read_text())["differences"][0]
    page.select_option("#after", "2")
    assert page.inner_text("#pair-verdict").startswith("After 2 glimpse")
    column = page.locator("#pair-table thead th").all_inner_texts().index(f"minus {pair['second']}")
    row = page.locator("#pair-table tbody tr", has=page.get_by_text(pair["first"], exact=True))
    shown = re.findall(r"-?[\d.]+", row.locator("> *").nth(column).inner_text().replace("−", "-"))
    expected = [pair["difference"][1], *pair["interval"][1]]
    assert [float(each) / 100 for each in shown] == pytest.approx(expected, abs=1e-4)
    rows = list(csv.reader((comparison[1] / "differences.csv").read_text("utf-8-sig").splitlines()))
    assert rows[2][:3] == [pair["first"], pair["second"], "2"]
    assert list(map(float, rows[2][3:6])) == pytest.approx(expected, abs=1e-4)


def test_back_and_a_shared_address_give_the_same_view(visit, comparison):
    page = visit(comparison[1] / "report.html")
    page.select_option("#model", label="gram")
    page.select_option("#class", label=HOSTILE_CLASSES[1])
    page.locator("#thumbnails button").last.click()
    page.click("#back")
    address, view = page.url, page.inner_html("#explorer")
    page.goto("about:blank")
    page.go_back()
    assert page.inner_html("#episode") in view
    page.goto("about:blank")
    page.goto(address)
    assert (page.inner_text("#position"), page.input_value("#model")) == ("Glimpse 2 of 3", "2")
    assert page.inner_html("#episode") in view


def test_a_page_holds_mistakes_of_each_class_and_says_how_many_it_lacks(
    visit, comparison, tmp_path, monkeypatch
):
    monkeypatch.setattr(report, "_EXPLORED", 1)
    flags = "--methods", "gram", "--epochs", 2, "--config", comparison[1].with_name("tiny.json")
    out = shutil.copytree(comparison[1], tmp_path / "out")
    assert run("compare", comparison[0], "--out", out, *flags).exit_code == 0
    rows = list(csv.reader((out / "predictions.csv").read_text("utf-8-sig").splitlines()))[1:]
    mistakes = Counter(label.lstrip("'") for _, label, answer in rows if label != answer)
    assert mistakes
    page = visit(out / "report.html")
    page.check("#mistakes")
    for name, count in mistakes.items():
        page.select_option("#class", label=name)
        assert page.locator("#thumbnails button").count() == min(2, count)
        assert f" {count} mistake" in page.inner_text("#count")


def test_in_print_colours_stay_and_nothing_is_clipped(visit, comparison):
    page = visit(comparison[1] / "report.html")
    page.set_viewport_size({"width": 700, "height": 1000})  # A4, less its margins
    page.emulate_media(media="print")
    assert (
        page.locator(".legend .swatch").first.evaluate("e => getComputedStyle(e).printColorAdjust") == "exact"
    )
    assert (
        max(page.locator("table").evaluate_all("all => all.map(e => e.getBoundingClientRect().right)")) <= 700
    )


def test_on_a_phone_the_axes_are_legible_and_a_touch_reads_the_figures(visit, comparison):
    page = visit(comparison[1] / "report.html")
    page.set_viewport_size({"width": 375, "height": 700})
    page.wait_for_selector("#chart-accuracy svg[viewBox^='0 0 3']")
    assert page.locator("#chart-accuracy text").first.bounding_box()["height"] >= 11
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.locator("#chart-accuracy svg").tap()
    assert "gain at 2" in page.locator("#chart-accuracy .tip").inner_text()
    assert page.is_visible("#chart-accuracy .tip")
    with page.expect_download(timeout=5000):
        page.tap("#chart-accuracy a:text('svg')")
    assert not page.is_visible("#chart-accuracy .tip")


def test_on_a_phone_rows_keep_their_names_and_the_steps_take_one_row(visit, comparison):
    page = visit(comparison[1] / "report.html")
    page.set_viewport_size({"width": 340, "height": 700})
    for table in page.locator(".scrolls:has(tbody th)").all():
        assert table.evaluate("e => (e.scrollLeft = 1000, e.scrollLeft)") > 0
        assert table.locator("tbody th").first.bounding_box()["x"] >= table.bounding_box()["x"]
    boxes = [each.bounding_box() for each in page.locator("#stepper > *").all()]
    assert max(box["y"] for box in boxes) < min(box["y"] + box["height"] for box in boxes)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_link_moves_the_focus_and_the_step_outlasts_a_change_of_model(visit, comparison):
    page = visit(comparison[1] / "report.html")
    page.click("nav a:text('Explorer')")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "model"
    page.click("#back")
    for name, position in (("gram", "2 of 3"), ("cnn", "1 of 1"), ("gain", "2 of 3")):
        page.select_option("#model", label=name)
        assert page.inner_text("#position") == f"Glimpse {position}"
        assert ("Nats measure" in page.inner_text("#key")) == (name == "gain")
        assert "Grey is" in page.inner_text("#key")


def test_a_belief_is_never_rounded_to_certainty(visit, comparison):
    page = visit(comparison[1] / "report.html")
    page.evaluate("chosenModel().episodes[0].steps[0].belief = [0.9953, 0.99999], showImage(0, 0)")
    assert page.locator(".bar span + span").all_inner_texts() == ["99.5%", ">99.9%"]


def test_a_saved_chart_lacks_the_hidden_lines(visit, comparison):
    page = visit(comparison[1] / "report.html")
    page.click("#chart-accuracy .legend button:text-is('gram')")
    with page.expect_download() as download:
        page.click("#chart-accuracy .saving a")
    root = ElementTree.parse(download.value.path()).getroot()
    assert {*COMPARED} - {*root.itertext()} == {"gram"}
    assert len(root.findall(".//{*}polyline")) == len(COMPARED) - 1


@pytest.mark.parametrize("kind", ["svg", "pdf"])
def test_a_chart_saves_as_the_commands_own_file(visit, comparison, kind):
    page = visit(comparison[1] / "report.html")
    with page.expect_download() as download:
        page.click(f"#chart-accuracy a:text('{kind}')")
    assert download.value.path().read_bytes() == (comparison[1] / "figures" / f"accuracy.{kind}").read_bytes()


def test_each_read_has_its_reason_and_a_policy_without_a_map_says_why(visit, comparison):
    page = visit(comparison[1] / "report.html")
    assert re.search(r"It believed .* It expected to learn most here: .* nats", page.inner_text("#reason"))
    page.select_option("#model", label="gram")
    assert "no map" in page.inner_text("#episode")
