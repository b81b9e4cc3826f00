"""`nextlook demo`: from the sample in the package to an explained prediction."""

import io
import shlex
import shutil
import sys
from itertools import count
from pathlib import Path

from PIL import Image

import nextlook
from nextlook.cli.output import per_glimpse
from nextlook.core.files import atomic_write, make_folder
from nextlook.data.dataset import UNSPLIT, evenly_spaced, fingerprint
from nextlook.data.readers import read_data
from nextlook.model.model import classifier_of
from nextlook.scenes.images import read_image

SAMPLE = Path(nextlook.__file__).parent / "data" / "sample"

_EXPLAINED = 3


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
    print(f"\nThe model:       {out}")
    print(f"The explanation: {out / 'explanation.png'} and .gif")
    # `make demo` leaves the environment unactivated.
    program = ["nextlook"] if shutil.which("nextlook") else [sys.executable, "-m", "nextlook"]
    print(f"Try next:        {shlex.join([*program, 'predict', str(out), str(out / 'digits')])}")


def _new_folder() -> Path:
    names = ("demo" if number == 1 else f"demo-{number}" for number in count(1))
    return next(folder for name in names if not (folder := Path("runs", name)).exists())


def _write_test_digits(model: nextlook.Model, folder: Path) -> list[Path]:
    """A few digits that the model was not trained on, picked without regard to its answers."""
    test = set(classifier_of(model).splits["test"].tolist())
    unseen = [e for e in read_data(SAMPLE)[UNSPLIT] if fingerprint(read_image(e.source)) in test]
    make_folder(folder)
    paths = []
    for index in evenly_spaced(len(unseen), _EXPLAINED + 1)[1:]:
        file = io.BytesIO()
        Image.fromarray(unseen[index].source).save(file, "PNG")
        paths.append(folder / f"digit-{unseen[index].label}.png")
        atomic_write(paths[-1], file.getvalue())
    return paths
