"""`nextlook reproduce`."""

import sys
from hashlib import blake2b
from importlib.util import find_spec
from pathlib import Path

from pydantic import ValidationError

from nextlook.core.devices import find_device
from nextlook.core.files import atomic_write, claimed
from nextlook.data.readers import read_data, refuse_inside_data
from nextlook.errors import UsageError
from nextlook.studies.driver import RESULTS
from nextlook.studies.papers.base import Bench, Data, Experiment
from nextlook.studies.papers.figure import results_figure
from nextlook.studies.papers.rbm_bars import RBM_BARS
from nextlook.studies.papers.rbm_faces import RBM_FACES
from nextlook.studies.papers.rbm_mnist import RBM_MNIST
from nextlook.studies.papers.results import Results, Run
from nextlook.training.options import Options

EXPERIMENTS = {"rbm-mnist": RBM_MNIST, "rbm-bars": RBM_BARS, "rbm-faces": RBM_FACES}
FIGURE = "results.png"


def reproduce(name: str, out: Path, path: Path | None, epochs: int | None, seed: int, device: str) -> Results:
    """Do the runs that `out` does not hold yet, and write the results after each."""
    experiment = EXPERIMENTS[name]
    Options.parse({"epochs": epochs, "seed": seed})
    find_device(device)
    if experiment.has_svms and find_spec("sklearn") is None:
        raise UsageError("The baselines need scikit-learn. Run: pip install 'nextlook[baselines]'")
    refuse_inside_data(out, path)
    data = _read(name, experiment, path)
    fresh = Results(experiment=name, recipe={"epochs": epochs, "seed": seed, "data": _digest(data)})
    with claimed(out):
        results = _earlier(out, fresh) or fresh
        _write(results, out)
        for job in experiment.jobs(Bench(data, out, epochs, seed, device)):
            if any((run.name, run.seed) == (job.name, job.seed) for run in results.runs):
                continue
            print(f"Run '{job.name}', seed {job.seed}", file=sys.stderr)
            outcome, images = job.run(), len(data["test"].labels)
            results.runs.append(
                Run(name=job.name, seed=job.seed, images=images, paper=job.paper, **vars(outcome))
            )
            _write(results, out)
        results.claims = experiment.claims(results.runs)
        _write(results, out)
        atomic_write(out / FIGURE, results_figure(results, experiment.title))
    return results


def _read(name: str, experiment: Experiment, path: Path | None) -> Data:
    if experiment.data_set is None:
        if path is not None:
            raise UsageError(f"'{name}' makes its own images. Leave out --data.")
        return experiment.read()
    if path is None:
        raise UsageError(f"'{name}' needs {experiment.data_set}. Give it as --data.")
    return experiment.read(read_data(path))


def _digest(data: Data) -> str:
    digest = blake2b(digest_size=16)
    for images, labels in data.values():
        digest.update(images.tobytes() + repr(labels.tolist()).encode())
    return digest.hexdigest()


def _earlier(out: Path, fresh: Results) -> Results | None:
    if not (out / RESULTS).exists() and not (out / FIGURE).exists():
        return None
    try:
        earlier = Results.model_validate_json((out / RESULTS).read_bytes())
    except (OSError, ValidationError):
        raise UsageError(f"{out} holds a {RESULTS} or {FIGURE} of another origin. Change --out.") from None
    if earlier.experiment != fresh.experiment:
        raise UsageError(f"{out} holds the experiment '{earlier.experiment}'. Change --out.")
    if changed := [f"--{name}" for name, value in fresh.recipe.items() if earlier.recipe.get(name) != value]:
        raise UsageError(f"The runs in {out} had other {' and '.join(changed)}. Undo that, or change --out.")
    return earlier


def _write(results: Results, out: Path) -> None:
    atomic_write(out / RESULTS, f"{results.model_dump_json(indent=2)}\n".encode())
