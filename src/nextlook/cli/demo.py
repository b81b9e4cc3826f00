"""`nextlook demo`: from the sample in the package, or from drawn scenes, to a picture of an answer."""

import io
import os
import shlex
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

import nextlook
from nextlook import cache
from nextlook.cli.finding import in_words, meaning_of
from nextlook.cli.output import per_glimpse
from nextlook.data.dataset import UNSPLIT, evenly_spaced, fingerprint
from nextlook.data.drawn_ground import SIDE, as_mosaic, drawn_ground, write_ground
from nextlook.data.generators import grey_digits
from nextlook.data.large_scenes import write_scenes
from nextlook.data.readers import read_data
from nextlook.files import save
from nextlook.model.model import classifier_of
from nextlook.progress import progress_bar
from nextlook.training.folder import earlier_run

SAMPLE = Path(nextlook.__file__).parent / "data" / "sample"

_EXPLAINED = 3
_SCENES, _SIDE = 1_000, 1_200
_GROUND_SCENES, _MOSAIC_SIDE, _MOSAIC_SHARE = 300, 6_144, 0.08


def run_demo(out: Path | None, minutes: float, overwrite: bool) -> None:
    out = out or _new_folder()
    model = nextlook.train(SAMPLE, out=out, minutes=minutes, overwrite=overwrite)
    own = nextlook.evaluate(model, SAMPLE, progress=True)
    random = nextlook.evaluate(model, SAMPLE, policy="random")
    print(f"\nAccuracy on {own.images:,} digits that training never saw (MNIST: LeCun, Cortes and Burges):")
    print(per_glimpse({"Chosen glimpses": own.accuracy, "Random glimpses": random.accuracy}))

    digits = _write_test_digits(model, out / "digits")
    for name in ("explanation.png", "explanation.gif"):
        nextlook.explain(model, *digits, out=out / name, seed=0)
    _point_on(out, out / "digits")


def run_zoom_demo(out: Path | None, minutes: float, overwrite: bool) -> None:
    out = out or _new_folder()
    with _scratch_for(out, overwrite) as folder:
        with progress_bar(True) as show:
            scenes = Path(folder, "scenes")
            write_scenes("megapixel-mnist", scenes, grey_digits(SAMPLE, 0), _SCENES, 0, show, _SIDE)
        # From scratch, so that it needs no download.
        options = {"method": "zoom", "backbone": "none", "minutes": minutes}
        model = nextlook.train(
            scenes, out=out, config=options, boxes=scenes / "boxes.csv", overwrite=overwrite
        )
        result = nextlook.evaluate(model, scenes, progress=True)
        for name in ("test-00000.png", "test-00001.png"):
            save(out / "scenes" / name, (scenes / "images" / name).read_bytes())
    print(f"\nEach {_SIDE}×{_SIDE} scene holds five digits among scribbles. Three of them are its class.")
    print(
        f"On {result.images:,} scenes of digits that training never saw (MNIST: LeCun, Cortes and Burges): "
        f"{result.accuracy[-1]:.1%} right, from {result.pixels_read[-1]:.1%} of the pixels."
    )
    for name in ("explanation.png", "explanation.gif"):
        nextlook.explain(model, out / "scenes" / "test-00001.png", out=out / name, seed=0)
    _point_on(out, out / "scenes")


def run_find_demo(out: Path | None, minutes: float, overwrite: bool) -> None:
    out, random = out or _new_folder(), np.random.default_rng(0)
    with _scratch_for(out, overwrite) as folder:
        with progress_bar(True) as show:
            boxes = write_ground(folder, _GROUND_SCENES, random, show)
        options = {"method": "zoom", "backbone": "none", "minutes": minutes}
        model = nextlook.train(folder / "scenes", out=out, config=options, boxes=boxes, overwrite=overwrite)
    image, drawn = drawn_ground(_MOSAIC_SIDE, _MOSAIC_SHARE, random)
    save(mosaic := out / "mosaic.tif", as_mosaic(image))
    with progress_bar(True) as show:
        finds = model.find(mosaic, progress=show)
    truth = ", ".join(f"{count:,} {name}s" for name, count in sorted(Counter(n for _, n in drawn).items()))
    print(f"\nIt learned from scenes of {SIDE}×{SIDE}, and searched one of {image.height:,}×{image.width:,}.")
    print(in_words(finds), f"Drawn there: {len(drawn):,} objects, which are {truth}.", sep="\n")
    print(f"\n{meaning_of(finds)}")
    for name in ("finds.png", "finds.geojson", "looked.tif"):
        nextlook.write_finds(finds, out / name)
    print(f"\nThe model:       {out}")
    print(f"The picture:     {out / 'finds.png'}")
    print(f"For QGIS:        {mosaic}, finds.geojson and looked.tif")
    _suggest("find", str(out), str(mosaic), "--scan")


@contextmanager
def _scratch_for(out: Path, overwrite: bool) -> Iterator[Path]:
    """A folder for scenes that are drawn only to train on."""
    earlier_run(out, resume=False, overwrite=overwrite)  # so that a refusal does not wait for the scenes
    with tempfile.TemporaryDirectory() as folder:
        os.environ[cache.VARIABLE] = str(Path(folder, "cache"))  # copies of these scenes would only take room
        yield Path(folder)


def _point_on(out: Path, images: Path) -> None:
    print(f"\nThe model:       {out}")
    print(f"The explanation: {out / 'explanation.png'} and .gif")
    _suggest("predict", str(out), str(images))


def _suggest(*words: str) -> None:
    # `make demo` leaves the environment unactivated.
    program = ["nextlook"] if shutil.which("nextlook") else [sys.executable, "-m", "nextlook"]
    print(f"Try next:        {shlex.join([*program, *words])}")


def _new_folder() -> Path:
    names = ("demo" if number == 1 else f"demo-{number}" for number in count(1))
    return next(folder for name in names if not (folder := Path("runs", name)).exists())


def _write_test_digits(model: nextlook.Model, folder: Path) -> list[Path]:
    """A few digits that the model was not trained on, picked without regard to its answers."""
    test = set(classifier_of(model).splits["test"].tolist())
    unseen = [e for e in read_data(SAMPLE)[UNSPLIT] if fingerprint(e.open()) in test]
    paths = []
    for index in evenly_spaced(len(unseen), _EXPLAINED + 1)[1:]:
        file = io.BytesIO()
        Image.fromarray(unseen[index].source).save(file, "PNG")
        paths.append(folder / f"digit-{unseen[index].label}.png")
        save(paths[-1], file.getvalue())
    return paths
