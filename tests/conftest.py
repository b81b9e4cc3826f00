import gc
import os
import random
import shutil
import signal
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from nextlook.core import seeds
from nextlook.training import batches, trainer

from toys import COMPARED, HOSTILE_CLASSES, corner_images, run, tiny_tables, train_tiny, uneven, write_folders

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

torch.set_num_threads(1)  # the models are tiny, and threads only slow them
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts by ignoring Ctrl-C

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")

# The files that spend their time on training, browsers and new processes. The first few take the longest.
HEAVY = (
    "distributed", "zoom", "docs", "page", "compare", "trainer", "contract", "own_method", "export", "expac",
    "commands", "expac_papers", "backbone", "doctests", "packaging", "sklearn", "episode", "gain",
    "calibration", "estimates", "predicting", "explanation", "passes", "origin", "prepare", "torch_dataset",
    "familiarity", "folder", "recall", "audit", "studio", "scene_page", "worker", "api", "pool", "normal",
)  # fmt: skip


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="leaves out the heavy files, and tests that are slow or learn"
    )
    parser.addoption(
        "--training-seed", type=int, default=0, help="changes every run's first weights and batches"
    )


def pytest_configure(config):
    if config.getoption("--quick"):
        config.option.markexpr = "not slow and not learns"


def pytest_ignore_collect(collection_path, config):
    """Even importing some of them takes seconds."""
    return (config.getoption("--quick") and collection_path.stem.removeprefix("test_") in HEAVY) or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The heavy files go first, so that two workers end together."""
    order = {f"test_{name}": place for place, name in enumerate(HEAVY)}
    items.sort(key=lambda item: order.get(item.path.stem, len(order)))
    for item in items:
        if {"model", "pixel_model", "comparison"} & {*item.fixturenames}:  # each worker would train them
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that torch and the other libraries imported


@pytest.fixture(scope="session", autouse=True)
def _another_training(request):
    """It shifts what each derived seed is for, and so leaves splits and episodes as they are."""
    shift = 10 * request.config.getoption("--training-seed")
    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((trainer, "WEIGHTS"), (batches, "ORDER"), (batches, "BATCH")):
            patch.setattr(module, name, getattr(module, name) + shift)
        yield


@pytest.fixture(autouse=True)
def _same_draws(monkeypatch):
    """Episodes without a seed still differ from each other, but not from run to run."""
    monkeypatch.setattr(seeds, "secrets", SimpleNamespace(randbits=random.Random(0).getrandbits))


@pytest.fixture(scope="session", autouse=True)
def _cache_of_its_own(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEXTLOOK_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    return corner_images(200)


@pytest.fixture(scope="session")
def model(data):
    return train_tiny(data, epochs=12)


@pytest.fixture(scope="session")
def pixel_model(data):
    return train_tiny(data, method="expac-pixels", epochs=12)


@pytest.fixture(scope="session")
def photos(data, tmp_path_factory):
    """`data` as class folders."""
    return write_folders(tmp_path_factory.mktemp("photos"), *data)


@pytest.fixture(scope="session")
def model_folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model.save(folder)
    return folder


@pytest.fixture(scope="session")
def comparison(data, tmp_path_factory):
    """The data and the folder of a finished `compare`."""
    root = tmp_path_factory.mktemp("comparison")
    photos = write_folders(root / "photos", data[0], HOSTILE_CLASSES * 100)
    flags = "--methods", ",".join(COMPARED), "--epochs", 2, "--config", tiny_tables(root / "tiny.json")
    assert run("compare", photos, "--out", root / "out", *flags).exit_code == 0
    return photos, root / "out"


@pytest.fixture(scope="session")
def trained():
    """A `gain` model of data with a rare class."""
    return train_tiny(uneven(400, 0), method="gain", epochs=8)


@pytest.fixture(scope="session")
def finished(data, tmp_path_factory):
    train_tiny(data, method="gain", epochs=1, out=(folder := tmp_path_factory.mktemp("finished")))
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    """A copy of the folder of a finished run."""
    return shutil.copytree(finished, tmp_path / "run")


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop for as long as it lasts, so it must not outlast its file."""
    from playwright.sync_api import sync_playwright

    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs chromium on PATH, or its path in CHROMIUM"
        )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu"]
        )  # emulated, it is slow


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a lone copy of a file, offline. Any error, dialog or request fails the test."""
    page, faults = browser.new_page(offline=True, has_touch=True), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: "/copy.html" in request.url or faults.append(request.url))

    def open_copy(path):
        page.goto(shutil.copy(path, tmp_path / "copy.html").as_uri())
        return page

    yield open_copy
    page.close()
    assert not faults
