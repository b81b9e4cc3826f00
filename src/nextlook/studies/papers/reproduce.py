"""`nextlook reproduce`."""

from hashlib import blake2b
from importlib.util import find_spec
from pathlib import Path

from nextlook.data.readers import read_data, refuse_inside_data
from nextlook.devices import find_device
from nextlook.errors import UsageError
from nextlook.files import atomic_write
from nextlook.recipe import Recipe
from nextlook.studies.driver import differing, studying
from nextlook.studies.papers.base import Bench, Data, Experiment
from nextlook.studies.papers.figure import results_figure
from nextlook.studies.papers.rbm_bars import RBM_BARS
from nextlook.studies.papers.rbm_faces import RBM_FACES
from nextlook.studies.papers.rbm_mnist import RBM_MNIST
from nextlook.studies.papers.results import Results, Run

EXPERIMENTS = {"rbm-mnist": RBM_MNIST, "rbm-bars": RBM_BARS, "rbm-faces": RBM_FACES}
FIGURE = "results.png"


def reproduce(name: str, out: Path, path: Path | None, epochs: int | None, seed: int, device: str) -> Results:
    experiment = EXPERIMENTS[name]
    Recipe.parse({"epochs": epochs, "seed": seed})
    find_device(device)
    if experiment.has_svms and find_spec("sklearn") is None:
        raise UsageError("The baselines need scikit-learn. Run: pip install scikit-learn")
    refuse_inside_data(out, path)
    bench = Bench(_read(name, experiment, path), out, epochs, seed, device)
    results = Results(experiment=name, recipe={"epochs": epochs, "seed": seed, "data": _digest(bench.data)})

    def resume(earlier: Results) -> list[str]:
        results.runs = earlier.runs
        return [f"--{name}" for name in differing(earlier.recipe, results.recipe)]

    with studying(out, results, [FIGURE], resume) as study:
        for job in experiment.jobs(bench):
            with study.run(job.name, job.seed) as is_new:
                if is_new:
                    found, images = vars(job.run()), len(bench.data["test"].labels)
                    results.runs.append(
                        Run(name=job.name, seed=job.seed, images=images, paper=job.paper, **found)
                    )
        results.claims = experiment.claims(results.runs)
        study.write()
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
