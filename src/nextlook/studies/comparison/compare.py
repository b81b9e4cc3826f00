"""`nextlook compare`, and the experiments that are comparisons."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from nextlook.core.devices import find_device
from nextlook.core.files import atomic_write, claimed
from nextlook.data.readers import refuse_inside_data
from nextlook.errors import UsageError, listed
from nextlook.model.model import load
from nextlook.model.storage import check_version
from nextlook.studies.comparison import conditions
from nextlook.studies.comparison.corpus import Corpus
from nextlook.studies.comparison.evidence import Evidence
from nextlook.studies.comparison.measuring import Contender, Measurer
from nextlook.studies.comparison.outcomes import ScoreCache
from nextlook.studies.comparison.plan import Entrant, Plan
from nextlook.studies.comparison.report import REPORT_FILES, write_report
from nextlook.studies.comparison.results import Comparison
from nextlook.studies.driver import RESULTS, Claim
from nextlook.training.folder import CHECKPOINT, has_finished, seed_of_run
from nextlook.training.train import train

MODELS = "models"

_SCORES = "scores"


def compare(
    plan: Plan, data: Path, out: Path, device: str, claims: Callable[[Evidence], list[Claim]] = lambda _: []
) -> Comparison:
    """Do what `out` does not hold yet. The results are written after each run, the report at the end."""
    find_device(device)
    refuse_inside_data(out, data)
    earlier = read_results(out, plan.name)
    corpus = Corpus(data)
    for entrant in plan.entrants:
        for folder in entrant.folders:
            corpus.test_images(model := load(folder), plan.seed, plan.skips_known_images).cases(model)
    results = Comparison(experiment=plan.name, title=plan.title, recipe=_recipe(plan, corpus, earlier, out))
    recorded = {(run.name, run.seed) for run in earlier.runs} if earlier else set()
    evidence, measurer = Evidence(), None
    contenders: list[Contender] = []
    with claimed(out):
        if not recorded:
            _write(results, out)
        for entrant, seed, folder in _runs(plan, out):
            print(f"Run '{entrant.name}', seed {seed}", file=sys.stderr)
            # A run that is not on record goes through `train`, which checks it and completes its files.
            if not entrant.folders and not ((entrant.name, seed) in recorded and has_finished(folder)):
                train(
                    corpus.splits,
                    out=folder,
                    config=plan.options_of(entrant, seed),
                    device=device,
                    resume=True,
                )
            contender = Contender(entrant.name, seed, folder, load(folder, device=device), {})
            if measurer is None:
                test = corpus.test_images(contender.model, plan.seed, plan.skips_known_images)
                measurer = Measurer(corpus, test.thinned(plan.limit), ScoreCache(out / _SCORES))
            measurer.score(contender)
            if entrant.is_analysed:
                measurer.analyse(contender)
            evidence.add(contender, conditions.notes(contender, contenders, corpus, measurer.test))
            contenders.append(contender)
            if (entrant.name, seed) not in recorded:
                _write(_summed_up(results, evidence), out)
        assert measurer is not None
        _occlude(plan, evidence, measurer)
        results = _summed_up(results, evidence)
        results.protocol, results.claims = (
            conditions.protocol(plan, measurer.test, contenders),
            claims(evidence),
        )
        _write(results, out)
        write_report(out, results, evidence, corpus, measurer.test)
    return results


def read_results(out: Path, experiment: str) -> Comparison | None:
    """Those in `out`, if any. Refuses a folder in which a comparison would replace anything else."""
    if not (taken := [name for name in (RESULTS, *REPORT_FILES) if (out / name).exists()]):
        return None
    try:
        earlier = Comparison.model_validate_json((out / RESULTS).read_bytes())
    except (OSError, ValidationError):
        raise UsageError(f"{out} holds {listed(taken)} of another origin. Choose another folder.") from None
    check_version(earlier.format_version, Comparison.model_fields["format_version"].default, out / RESULTS)
    if earlier.experiment != experiment:
        raise UsageError(f"{out} holds '{earlier.experiment}', not '{experiment}'. Choose another folder.")
    return earlier


def model_folder(out: Path, name: str, seed: int) -> Path:
    return out / MODELS / f"{name}-seed-{seed}"


def _runs(plan: Plan, out: Path) -> Iterator[tuple[Entrant, int, Path]]:
    for entrant in plan.entrants:
        yield from ((entrant, seed_of_run(folder), folder) for folder in entrant.folders)
        for seed in range(plan.seed, plan.seed + plan.seeds * (not entrant.folders)):
            yield entrant, seed, model_folder(out, entrant.name, seed)


def _recipe(plan: Plan, corpus: Corpus, earlier: Comparison | None, out: Path) -> dict[str, Any]:
    """Once anything has been trained, it may only grow, by more methods."""
    shared = {name: value for name, value in plan.shared.items() if name != "settings"}
    shared = {"data": corpus.digest, **shared, "seed": plan.seed, **plan.shared.get("settings", {})}
    methods = {entrant.name: entrant.options for entrant in plan.entrants if not entrant.folders}
    recipe = to_jsonable_python({"shared": shared, "methods": methods})
    if earlier is None or not any((out / MODELS).glob(f"*/{CHECKPOINT}")):
        return recipe
    was, now = earlier.recipe["shared"], recipe["shared"]
    changed = [name for name in {**was, **now} if was.get(name) != now.get(name)]
    changed += [
        f"[{name}]"
        for name, options in recipe["methods"].items()
        if earlier.recipe["methods"].get(name, options) != options
    ]
    if changed:
        raise UsageError(f"The runs in {out} differ in: {listed(changed)}. Undo that, or change --out.")
    return {**recipe, "methods": {**earlier.recipe["methods"], **recipe["methods"]}}


def _occlude(plan: Plan, evidence: Evidence, measurer: Measurer) -> None:
    """The judge is the first CNN, if there is one."""
    judge = next((each[0] for each in evidence.contenders.values() if each[0].model.method == "cnn"), None)
    for entrant in plan.entrants:
        for contender in evidence.contenders[entrant.name]:
            if judge is not None and entrant.is_analysed and not contender.model._config.geometry.whole:
                measurer.occlude(contender, judge)


def _summed_up(results: Comparison, evidence: Evidence) -> Comparison:
    methods = list(map(evidence.summary, evidence.contenders))
    return results.model_copy(
        update={"runs": evidence.runs, "methods": methods, "differences": evidence.differences()}
    )


def _write(results: Comparison, out: Path) -> None:
    atomic_write(out / RESULTS, f"{results.model_dump_json(indent=2)}\n".encode())
