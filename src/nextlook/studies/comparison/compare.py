"""`nextlook.compare`, and the experiments that are comparisons."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, cycle, permutations
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from nextlook.data.dataset import Splits
from nextlook.data.readers import refuse_inside_data
from nextlook.devices import find_device
from nextlook.errors import warn
from nextlook.methods.base import Method
from nextlook.methods.registry import MethodSource, find_method, is_own, method_name
from nextlook.model.model import classifier_of, load
from nextlook.model.storage import CHECKPOINT, read_model
from nextlook.recipe import Config, takes_recipe
from nextlook.remote.urls import located
from nextlook.scenes.conversions import USUAL
from nextlook.studies.comparison import conditions
from nextlook.studies.comparison.corpus import Corpus
from nextlook.studies.comparison.crossing import takes_glimpses
from nextlook.studies.comparison.evidence import Evidence
from nextlook.studies.comparison.measuring import Contender, Measurer
from nextlook.studies.comparison.outcomes import ScoreCache, digest
from nextlook.studies.comparison.plan import Entrant, Plan, entrants_of, name_of_path, shared_and_tables
from nextlook.studies.comparison.report import REPORT_FILES, write_report
from nextlook.studies.comparison.results import Comparison
from nextlook.studies.driver import Claim, differing, read_results, studying
from nextlook.training.folder import has_finished, seed_of_run
from nextlook.training.request import decoding_of
from nextlook.training.train import train

MODELS = "models"

_SCORES = "scores"


@takes_recipe(but=("method",))
def compare(
    data: Any,
    *,
    out: str | os.PathLike[str],
    methods: str | Sequence[MethodSource] = (),
    models: Sequence[str | os.PathLike[str]] = (),
    method: MethodSource | Sequence[MethodSource] = (),
    boxes: str | os.PathLike[str] | None = None,
    folds: int | None = None,
    seeds: int = 1,
    limit: int | None = None,
    config: Config = None,
    device: str = "cpu",
    progress: bool = True,
    **options: Any,
) -> Comparison:
    """Train methods with the same split and budget, and write a report. If stopped, it goes on from there.

    Args:
        data: Anything that `train` takes.
        out: A folder for the models, the results and the report.
        methods: Names, classes or "FILE.py:NAME", in a list or with commas between.
        models: The folders of models that are already trained.
        method: One more of your own. If one of `models` was trained with it, it only opens that.
        seeds: How many times each method is trained, from `seed` on.
        folds: Cross-validate on all the images, in this many folds by class and group.
        limit: Score only this many test images, evenly spaced.
        config: As for `train`. A table in it holds the options of one name in `methods`.
        boxes, device, progress: As for `train`.
        **options: `minutes`, `epochs` and the other flags of `train`, for all the methods.

    >>> found = nextlook.compare((images, labels), methods=["cnn"], epochs=1, out="runs/cnn", progress=False)
    >>> [(each.name, each.area) for each in found.methods], Path("runs/cnn/report.html").exists()
    ([('cnn', [1.0])], True)
    """
    shared, tables = shared_and_tables(config, options)
    sources = (
        list(filter(None, map(str.strip, methods.split(","))))
        if isinstance(methods, str)
        else _listed(methods)
    )
    entrants = entrants_of(sources, _listed(method), tables, list(map(Path, _listed(models))))
    title = name_of_path(located(data)) if isinstance(data, str | os.PathLike) else "Comparison"
    return run_comparison(
        Plan("compare", title, entrants, shared, seeds, limit, boxes=boxes, folds=folds),
        data,
        Path(out),
        device,
        progress=progress,
    )


def run_comparison(
    plan: Plan,
    data: Any,
    out: Path,
    device: str,
    claims: Callable[[Evidence], list[Claim]] = lambda _: [],
    progress: bool = True,
) -> Comparison:
    find_device(device)
    refuse_inside_data(out, data)
    read_results(out, Comparison, plan.name, REPORT_FILES)  # refuses a foreign folder before the data is read
    trained = (read_model(folder)[0].decoding for entrant in plan.entrants for folder in entrant.folders)
    corpus = Corpus(
        data, progress, plan.boxes, plan.folds is not None, decoding_of(plan.shared, next(trained, USUAL))
    )
    for entrant in plan.entrants:
        for folder in entrant.folders:
            model = classifier_of(load(folder, method=entrant.method))
            corpus.test_images(model, plan.seed, plan.skips_known_images).cases(model)
    return _Comparing(plan, corpus, out, device).run(claims)


def model_folder(out: Path, name: str, seed: int) -> Path:
    return out / MODELS / f"{name}-seed-{seed}"


class _Comparing:
    def __init__(self, plan: Plan, corpus: Corpus, out: Path, device: str) -> None:
        self._plan, self._corpus, self._out, self._device = plan, corpus, out, device
        self._evidence, self._contenders = Evidence(), list[Contender]()
        shared = {name: value for name, value in plan.shared.items() if name != "settings"}
        shared = {"data": corpus.digest, **shared, "seed": plan.seed, **plan.shared.get("settings", {})}
        self._folds = corpus.folds(plan.folds, plan.seed) if plan.folds else []
        if self._folds:  # which new groups would change, too
            shared["folds"] = digest([corpus.contents(splits["test"]) for splits, _ in self._folds])
        trained = {each.name: each.options for each in plan.entrants if not each.folders}
        kinds = {name: find_method(options["method"]) for name, options in trained.items()}
        methods = {name: {**trained[name], "method": method_name(kind)} for name, kind in kinds.items()}
        self.results = Comparison(
            experiment=plan.name,
            title=plan.title,
            recipe=to_jsonable_python({"shared": shared, "methods": methods}),
            sources={name: _source_digest(kind) for name, kind in kinds.items() if is_own(kind)},
        )

    def run(self, claims: Callable[[Evidence], list[Claim]]) -> Comparison:
        plan, results, out = self._plan, self.results, self._out
        with studying(out, results, REPORT_FILES, self._resume, self._corpus.progress) as study:
            for entrant in plan.entrants:
                seeds = range(plan.seed, plan.seed + plan.seeds)
                given = [(seed_of_run(folder), folder) for folder in entrant.folders]
                for seed, folder in given or [
                    (seed, model_folder(out, entrant.name, seed)) for seed in seeds
                ]:
                    with study.run(entrant.name, seed) as is_new:
                        self._run(entrant, seed, folder, not is_new)
            if not self._folds:
                self._set_against_each_other()
            self._sum_up()
            results.protocol = conditions.protocol(plan, self._measurer.test, self._contenders)
            results.claims = claims(self._evidence)
            study.write()
            write_report(out, results, self._evidence, self._corpus, self._measurer.test)
        return results

    def _resume(self, earlier: Comparison) -> list[str]:
        """Once anything has been trained, the recipe may only grow, by more methods."""
        if not any((self._out / MODELS).glob(f"*/{CHECKPOINT}")):
            return []
        was, now, sources = earlier.recipe, self.results.recipe, self.results.sources
        for name, source in earlier.sources.items():
            if any((self._out / MODELS).glob(f"{name}-seed-*/{CHECKPOINT}")):
                if sources.get(name, source) != source:
                    warn(
                        f"The file of '{name}' has changed, but its earlier training and scores are kept. "
                        f"To train it again, delete its folders in {self._out / MODELS}."
                    )
                sources[name] = source
        now["methods"] = was["methods"] | now["methods"]
        changed = [
            f"[{name}]" for name in differing(was["methods"], now["methods"]) if name in was["methods"]
        ]
        return differing(was["shared"], now["shared"]) + changed

    def _set_against_each_other(self) -> None:
        """The first CNN, if there is one, judges what covering the others' glimpses does."""
        judge = next((each for each in self._contenders if each.model.config.method == "cnn"), None)
        analysed = [self._evidence.contenders[each.name] for each in self._plan.entrants if each.is_analysed]
        for contender in chain(*analysed):
            if judge and takes_glimpses(contender.model):
                self._measurer.occlude(contender, judge)
        for observers, leaders in permutations(analysed, 2):
            for contender, leader in zip(observers, cycle(leaders)):  # seed by seed
                self._measurer.cross(contender, leader)

    @cached_property
    def _measurer(self) -> Measurer:
        """Every model is scored on the first one's test images, or on all the folds'."""
        plan, corpus = self._plan, self._corpus
        if self._folds:
            indices = sorted(index for _, fold in self._folds for index in fold.indices)
            test = replace(self._folds[0][1], indices=indices)
        else:
            test = corpus.test_images(self._contenders[0].model, plan.seed, plan.skips_known_images)
            test = test.thinned(plan.limit)
        return Measurer(corpus, test, ScoreCache(self._out / _SCORES))

    def _run(self, entrant: Entrant, seed: int, folder: Path, is_recorded: bool) -> None:
        earlier, limit = [*self._contenders], self._plan.limit
        if self._folds:
            folds, notes = [], []
            for number, (splits, test) in enumerate(self._folds, start=1):
                its_folder = folder.with_name(f"{folder.name}-fold-{number}")
                folds.append(self._trained(entrant, seed, its_folder, splits, is_recorded))
                measurer = replace(self._measurer, test=test.thinned(limit and -(-limit // len(self._folds))))
                notes += self._measured(folds[-1], entrant, measurer, earlier)
            self._contenders.append(Contender.of_folds(folds))
        else:
            self._contenders.append(self._trained(entrant, seed, folder, self._corpus.splits, is_recorded))
            notes = self._measured(self._contenders[-1], entrant, self._measurer, earlier)
        self._evidence.add(self._contenders[-1], notes)
        if not is_recorded:
            self._sum_up()

    def _trained(
        self, entrant: Entrant, seed: int, folder: Path, splits: Splits, is_recorded: bool
    ) -> Contender:
        method, progress = entrant.method, self._corpus.progress
        if not entrant.folders:
            options = self._plan.options_of(entrant, seed)
            method = find_method(options["method"])
            # A run that is not on record goes through `train`, which checks it and completes its files.
            if not (is_recorded and has_finished(folder, method)):
                train(splits, out=folder, config=options, device=self._device, resume=True, progress=progress)
        model = classifier_of(load(folder, device=self._device, method=method))
        return Contender(entrant.name, seed, folder, model, {})

    def _measured(
        self, contender: Contender, entrant: Entrant, measurer: Measurer, earlier: list[Contender]
    ) -> list[str]:
        """Fills in its views, and gives its notes."""
        measurer.score(contender)
        if entrant.is_analysed:
            measurer.analyse(contender)
        return conditions.notes(contender, earlier, self._corpus, measurer.test)

    def _sum_up(self) -> None:
        evidence, results = self._evidence, self.results
        results.runs, results.differences = evidence.runs, evidence.differences()
        results.methods = list(map(evidence.summary, evidence.contenders))


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | os.PathLike | type) else list(values)


def _source_digest(method: type[Method]) -> str:
    try:
        return digest(Path(inspect.getfile(method)).read_bytes())
    except (OSError, TypeError):  # as in a notebook
        return ""
