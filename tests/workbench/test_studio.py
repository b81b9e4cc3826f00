"""The six jobs, in headless Chromium."""

import io
import json
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from nextlook.data.drawn_ground import as_mosaic
from nextlook.web.access import Access
from nextlook.web.server import Server
from nextlook.workbench.app import app_for

from desks import HOSTILE, NAMES, TRUTH, studio_on
from toys import ground

pytestmark = pytest.mark.slow

PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}
SHOWN = "[data-open=true] .viewer:has(.leaflet-tile):not(:has(.leaflet-tile:not(.leaflet-tile-loaded)))"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def desktop(browser):
    """A new window takes a second. Each studio has a port of its own, so they share no storage."""
    return browser.new_page(viewport={"width": 1000, "height": 600})


@pytest.fixture
def enter(browser, desktop):
    """Opens a studio. Any script error, dialog or request to another place fails the test."""
    faults = []
    with ExitStack() as stack:

        def open_page(api, address="", token=None, on_phone=False):
            access = Access.of(token=token)
            server = stack.enter_context(Server(access, 0).start(app_for(api.desk, access)))
            page = stack.enter_context(browser.new_page(**PHONE)) if on_phone else desktop
            stack.callback(page.goto, "about:blank")
            for event, listener in {
                "pageerror": lambda error: faults.append(error),
                "dialog": lambda dialog: (faults.append(dialog), dialog.dismiss()),
                "request": lambda request: server.url in request.url or faults.append(request.url),
            }.items():
                page.on(event, listener)
                stack.callback(page.remove_listener, event, listener)
            page.goto(f"{server.link}#{address}")
            return page

        yield open_page
    assert not faults


def on_screen(page, y, x, side=256):
    """Where a point of a square scene is, while all of it is in view."""
    frame = page.locator(SHOWN).bounding_box()
    scale = (min(frame["width"], frame["height"]) - 32) / side
    return [
        frame[at] + frame[of] / 2 + (own - side / 2) * scale
        for at, of, own in (("x", "width", x), ("y", "height", y))
    ]


def drag(page, start, end):
    page.mouse.move(*on_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *end))
    page.mouse.up()


def saved(page, api, name):
    expect(page.locator(".saved")).to_have_text("Saved")
    return [(mark["kind"], mark["box"]) for mark in api.marks(name)]


def colour_at(page, *point):
    x, y = on_screen(page, *point)
    picture = page.screenshot(clip={"x": x, "y": y, "width": 1, "height": 1})
    return np.asarray(Image.open(io.BytesIO(picture)))[0, 0, :3].astype(int)


def test_see(enter, tmp_path):
    scene, boxes = ground(2_048, 40, 0)
    (tmp_path / f"{HOSTILE}.tif").write_bytes(as_mosaic(Image.fromarray(scene)))
    box = max((box for box, label in boxes if label == "red"), key=lambda each: each.height)
    point = box.top + box.height / 2, box.left + box.width / 2, 2_048
    with studio_on(tmp_path / f"{HOSTILE}.tif", tmp_path / "project") as api:
        page = enter(api, token="secret")
        expect(page.locator(".scenes li b")).to_have_text(f"{HOSTILE}.tif")
        assert abs(colour_at(page, *point) - (230, 60, 60)).max() < 25
        bar = page.locator(".scale-bar")
        expect(bar).to_have_text("200 m")
        assert bar.bounding_box()["width"] == pytest.approx(
            on_screen(page, 0, 400, 2_048)[0] - on_screen(page, 0, 0, 2_048)[0], abs=1
        )
        page.get_by_label("Red", exact=True).select_option("Band 3")
        with page.expect_response("**/tiles/*/*/*bands=2%2C1%2C2*white=0.5*"):
            page.get_by_label("White").fill("0.5")
        expect(page.locator(".leaflet-layer")).to_have_count(1)
        assert abs(colour_at(page, *point) - 120).max() < 30
        with page.expect_response("**/tiles/0/*/**"):
            page.mouse.move(*on_screen(page, *point))
            page.mouse.wheel(0, -1_500)
        expect(bar).not_to_have_text("200 m")


def test_label(enter, fresh):
    name = fresh.free[0]
    page = enter(fresh, f"label/{fresh.ids[name]}")
    drag(page, (40, 40), (80, 100))
    expect(page.locator(".notice")).to_contain_text("Make a class first")
    for count, each in enumerate((HOSTILE, "ship"), start=1):
        page.fill("#new-class", each)
        page.keyboard.press("Enter")
        expect(page.locator(".classes .pick")).to_have_count(count)
    drag(page, (40, 40), (80, 100))
    assert saved(page, fresh, name) == [("object", pytest.approx([40, 40, 40, 60], abs=1))]
    drag(page, (60, 70), (70, 90))  # moves it
    drag(page, (90, 120), (100, 140))  # and a corner
    for key in ("ArrowRight", "1"):
        page.keyboard.press(key)
    assert saved(page, fresh, name) == (edited := [("object", pytest.approx([50, 62, 50, 80], abs=1))])
    expect(page.locator(".selection b")).to_have_text(HOSTILE)
    page.keyboard.press("Delete")
    assert saved(page, fresh, name) == []
    page.reload()
    page.get_by_label("Undo").click()
    expect(page.get_by_label("Redo")).to_be_enabled()
    assert saved(page, fresh, name) == edited
    page.keyboard.press("e")
    drag(page, (150, 150), (250, 250))
    page.get_by_label("The scene's label").select_option("ship")
    page.get_by_label("Done: every").check()
    assert [kind for kind, _ in saved(page, fresh, name)] == ["object", "empty", "label", "done"]
    page.get_by_role("button", name="Import").click()
    table = {
        "name": "a.csv",
        "mimeType": "text/csv",
        "buffer": f"file,label,x,y\n{name},ship,30,200".encode(),
    }
    page.get_by_label("Files of boxes").set_input_files(table)
    page.get_by_role("button", name="Import boxes").click()
    expect(page.locator(".outcome")).to_have_text("Imported 1 new box, read as table.")
    expect(page.locator(".scenes [aria-current=true]")).to_contain_text("ship · 2 boxes · done")


def test_a_tab_never_overwrites_another(enter, fresh):
    box = fresh.add(name := fresh.free[0], "object", [40, 40, 40, 40], "ship")
    page = enter(fresh, f"label/{box['scene']}")
    page.mouse.click(*on_screen(page, 60, 60))
    expect(page.locator(".selection")).to_contain_text("40 × 40")
    page.route("**/api/state", lambda _: None)  # so that it does not hear of the other tab in time
    fresh.post("edits", {"changes": [{"before": box, "after": box | {"box": [40, 40, 50, 50]}}]})
    page.keyboard.press("ArrowDown")
    expect(page.locator(".notice.error")).to_contain_text("another tab")
    expect(page.locator(".selection")).to_contain_text("50 × 50")
    assert saved(page, fresh, name) == [("object", [40, 40, 50, 50])]
    page.unroute_all(behavior="ignoreErrors")


def test_train(enter, searched):
    page = enter(searched, "train")
    expect(page.get_by_text("Label a little first")).to_be_visible()
    for name in searched.free[:2]:
        searched.box_all(name)
    page.get_by_label("Start afresh").check()
    page.get_by_role("button", name="Train round 2").click()
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Train round 3").click()
    expect(page.get_by_text("Round 3 is training")).to_be_visible()
    page.get_by_role("link", name="Label", exact=True).click()
    page.get_by_label("The scene's label").select_option("red")  # the page stays usable
    expect(page.locator(".notice")).to_contain_text("Round 3 is ready", timeout=120_000)
    page.get_by_role("link", name="Train", exact=True).click()
    expect(page.locator(".rounds .pill")).to_have_text(["Ready", "In view", "Cancelled", "Ready"])
    page.get_by_role("button", name="Use this model").click()
    expect(page.get_by_role("combobox", name="Model")).to_have_value("1")
    assert sorted(each.name for each in (searched.desk.project.folder / "models").iterdir()) == [
        "round-1",
        "round-3",
    ]


@pytest.mark.parametrize("on_phone", [False, True])
def test_review(enter, searched, on_phone):
    page, made = enter(searched, "review", on_phone=on_phone), []
    for key, button in (("a", "Accept"), ("x", "Reject"), (None, None)):
        item = searched.get("rounds/1/queue")["items"][0]
        link = page.locator(f".source a[href='#label/{item['scene']}/{','.join(map(str, item['box']))}']")
        link.wait_for()
        page.locator(".crop img").evaluate("picture => picture.decode()")
        other = 3 - item["label"]
        with page.expect_response("**/verdicts*") as answer:
            if on_phone:
                (page.get_by_role("button", name=button) if button else page.locator(".chip")).tap()
            else:
                page.keyboard.press(key or str(other))
        made.append(answer.value.json()["mark"])
        label = {"a": item["label"], "x": None, None: other}[key]
        assert (made[-1]["box"], made[-1]["label"]) == (item["box"], label)
    link.wait_for(state="detached")
    for name in ("Accept", "Undo"):
        expect(page.get_by_role("button", name=name)).to_be_in_viewport(ratio=1)
    assert page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
    page.get_by_role("button", name="Undo").click()
    link.wait_for()
    assert [bool(searched.desk.project.mark(each["id"])) for each in made] == [True, True, False]


def test_understand(enter, searched):
    searched.box_all(searched.held[0])
    page = enter(searched, f"label/{searched.ids[searched.free[0]]}")
    expect(page.locator(".counts tbody tr")).to_have_count(2)
    frame = page.locator(SHOWN).bounding_box()
    views = [page.screenshot(clip=frame)]
    for layer in ("Finds to review", "Reads", "Expected gain"):
        page.get_by_label(layer).click()
        views.append(page.screenshot(clip=frame))
    assert len({*views}) == 4
    page.get_by_role("link", name="Results").click()
    expect(page.locator(".figure b")).to_have_text(f"{searched.get('figures')['rounds'][0]['value']:.3f}")
    expect(page.get_by_text("not known yet")).to_have_count(2)
    page.get_by_role("link", name="Count random squares").click()
    while square := (census := searched.get("rounds/1/counts"))["next"]:  # each is a whole scene here
        expect(page.locator(".extras")).to_contain_text(f"{census['counted']} square")
        truth = TRUTH[searched.desk.library.entries[square["scene"]].name]
        for name in ("blue", "red"):
            page.get_by_label(f"Number of {name}").fill(str(sum(label == name for _, label in truth)))
        page.locator(".crop img").evaluate("picture => picture.decode()")
        with page.expect_response("**/counts"):
            page.keyboard.press("Enter")
    page.get_by_role("link", name="See the results").click()
    totals = [sum(label == name for each in TRUTH.values() for _, label in each) for name in ("blue", "red")]
    expect(page.locator("td:has(> b):visible")).to_have_text([f"{each}exact" for each in totals])


def test_export(enter, searched):
    searched.box_all(NAMES[-1])
    page, files = enter(searched, "export"), {}
    for name in ("labels.json", "labels.zip", "finds.csv", "finds.zip", "model.zip"):
        with page.expect_download() as download:
            page.get_by_role("button", name=name, exact=True).click()
        files[download.value.suggested_filename] = download.value.path().read_bytes()
        expect(page.get_by_text(searched.get("commands?after=1")[name])).to_be_visible()
    assert len(json.loads(files["labels.json"])["annotations"]) == 4
    assert files["finds.csv"] == searched.get("rounds/1/exports/finds.csv")
    light = page.evaluate(shade := "getComputedStyle(document.body).backgroundColor")
    page.get_by_label("Light or dark").click()
    assert page.evaluate(shade) < light
    assert all(files[name].startswith(b"PK") for name in ("labels.zip", "finds.zip", "model.zip"))
