"""`nextlook reproduce`."""

from collections.abc import Callable, Iterable
from functools import partial
from hashlib import blake2b
from importlib.util import find_spec
from pathlib import Path

from nextlook.data.readers import read_data, refuse_inside_data
from nextlook.devices import find_device
from nextlook.errors import UsageError
from nextlook.files import atomic_write
from nextlook.recipe import Recipe
from nextlook.studies.driver import Study, differing, run_study
from nextlook.studies.papers.base import Bench, Data, Experiment, Job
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
    return run_study(
        _Reproduction(name, Bench(_read(name, experiment, path), out, epochs, seed, device)), out
    )


class _Reproduction(Study[Results]):
    files = (FIGURE,)

    def __init__(self, name: str, bench: Bench) -> None:
        self._experiment, self._bench = EXPERIMENTS[name], bench
        recipe = {"epochs": bench.epochs, "seed": bench.seed, "data": _digest(bench.data)}
        self.results = Results(experiment=name, recipe=recipe)

    def resume(self, earlier: Results) -> list[str]:
        self.results.runs = earlier.runs
        return [f"--{name}" for name in differing(earlier.recipe, self.results.recipe)]

    def runs(self) -> Iterable[tuple[str, int, Callable[[bool], None]]]:
        return [(job.name, job.seed, partial(self._run, job)) for job in self._experiment.jobs(self._bench)]

    def conclude(self) -> None:
        self.results.claims = self._experiment.claims(self.results.runs)

    def report(self) -> None:
        atomic_write(self._bench.out / FIGURE, results_figure(self.results, self._experiment.title))

    def _run(self, job: Job, is_recorded: bool) -> None:
        if not is_recorded:
            images = len(self._bench.data["test"].labels)
            self.results.runs.append(
                Run(name=job.name, seed=job.seed, images=images, paper=job.paper, **vars(job.run()))
            )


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
