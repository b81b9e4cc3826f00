"""The files that report a comparison."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import matplotlib.style
import numpy as np

from nextlook.analysis.cases import Selection
from nextlook.data.dataset import evenly_spaced
from nextlook.data.spreadsheets import Row, as_csv
from nextlook.files import save
from nextlook.model.model import model_of
from nextlook.plots import layout, page
from nextlook.plots.explorer import explorer_data
from nextlook.plots.panels import COMPLETIONS, Explained, patches_of, picture_of
from nextlook.studies.comparison import charts, tables
from nextlook.studies.comparison.corpus import Corpus
from nextlook.studies.comparison.evidence import Evidence
from nextlook.studies.comparison.measuring import LED_BY, Contender
from nextlook.studies.comparison.results import Comparison, Curve

PAGE = "report.html"
FIGURES = "figures"
REPORT_FILES = (PAGE, FIGURES, "summary.csv", "curves.csv", "differences.csv", "predictions.csv")

_EXPLORED = 60  # images, spread over the classes
_MISTAKES_OF_A_CLASS = 2  # for each method
_MOST_EXPLORED = 240
_MEDIA = {"svg": "image/svg+xml", "pdf": "application/pdf"}
_LONGEST_SIDE = 160
_MOST_STEPS_ON_A_SHEET = 16
_IMAGES_ON_A_SHEET = 3


def write_report(out: Path, results: Comparison, evidence: Evidence, corpus: Corpus, test: Selection) -> None:
    contenders = [seeds[0] for seeds in evidence.contenders.values()]
    explored = replace(test, indices=_explored(contenders))
    episodes = _replayed(contenders, corpus, explored)
    drawn = charts.charts_of(results)
    files = {chart.name: charts.figures_of(chart, results.title) for chart in drawn}
    figures = {f"{name}.{kind}": content for name, each in files.items() for kind, content in each.items()}
    with matplotlib.style.context("default"):
        for name, each in episodes.items():
            if each[0].trace.score_unit and (
                each[0].patches or each[0].trace.steps <= _MOST_STEPS_ON_A_SHEET
            ):
                few = [each[index] for index in evenly_spaced(len(each), _IMAGES_ON_A_SHEET)]
                figures[f"episodes-{name}.png"] = layout.sheet(few)
    for name, content in figures.items():
        save(out / FIGURES / name, content)
    rows = (
        tables.summary_rows(results),
        tables.curve_rows(results),
        tables.difference_rows(results),
        _prediction_rows(evidence, corpus, test),
    )
    for name, table in zip(REPORT_FILES[2:], rows, strict=True):
        save(out / name, as_csv(table))
    labels = [explored.examples[index].label for index in explored.indices]
    data = {
        "charts": [asdict(chart) | {"files": _addresses(files[chart.name])} for chart in drawn],
        "explorer": explorer_data(
            episodes, labels, {each.name: _mistakes_by_class(each) for each in contenders}
        ),
        "pairs": results.model_dump(
            include={"differences": True, "methods": {"__all__": {"name", "accuracy", "reads_whole"}}}
        ),
    }
    content = page.render(
        results.title,
        data,
        results=results,
        colours=charts.colours_of(results),
        crossing=_crossing(results),
        behind=_against_the_best(results, evidence),
    )
    save(out / PAGE, content)


def _explored(contenders: list[Contender]) -> list[int]:
    """Images of every class in turn, whatever the models made of them, and each model's mistakes by class."""
    first = contenders[0].views["own"]
    rank_in_class = np.zeros(len(first.labels), int)
    for label in np.unique(first.labels):
        rank_in_class[first.labels == label] = range((first.labels == label).sum())
    chosen = first.indices[np.argsort(rank_in_class, kind="stable")[:_EXPLORED]].tolist()
    mistakes = [
        own.indices[~own.is_right[:, -1] & (own.labels == label)].tolist()
        for label in np.unique(first.labels)
        for own in (contender.views["own"] for contender in contenders)
    ]
    for wanted, some in product(range(1, _MISTAKES_OF_A_CLASS + 1), mistakes):
        if len(chosen) < _MOST_EXPLORED and len({*some} & {*chosen}) < wanted:
            chosen += [index for index in some if index not in chosen][:1]
    return chosen


def _mistakes_by_class(contender: Contender) -> Counter[str]:
    own, classes = contender.views["own"], contender.model.classes
    return Counter(classes[label] for label in own.labels[~own.is_right[:, -1]])


def _addresses(files: dict[str, bytes]) -> dict[str, str]:
    return {kind: f"data:{media};base64,{b64encode(files[kind]).decode()}" for kind, media in _MEDIA.items()}


def _crossing(results: Comparison) -> dict[str, dict[str, Curve]]:
    """By the observer's method, and then by the policy's."""
    rows = {
        each.name: {
            view.removeprefix(LED_BY): curve for view, curve in each.views.items() if view.startswith(LED_BY)
        }
        for each in results.methods
    }
    return {each.name: {each.name: each, **rows[each.name]} for each in results.methods if rows[each.name]}


def _replayed(contenders: list[Contender], corpus: Corpus, explored: Selection) -> dict[str, list[Explained]]:
    """The episodes that were scored, played again from their seeds. Scoring ignores calibration."""
    episodes: dict[str, list[Explained]] = {contender.name: [] for contender in contenders}
    for case in explored.cases(contenders[0].model, expects_overlap=True):
        name, picture = corpus.name(explored, case.index), picture_of(case.scene, _LONGEST_SIDE)
        for contender in contenders:
            model = contender.model_for(case.index).with_calibration(None)
            trace = model_of(model).look(
                case.scene, seed=case.seed, stop_early=False, completions=COMPLETIONS
            )
            episodes[contender.name].append(
                Explained(
                    name,
                    trace,
                    picture,
                    model.space,
                    model.config.preprocessing.white,
                    patches_of(case.scene, trace, model.space),
                )
            )
    return episodes


def _prediction_rows(evidence: Evidence, corpus: Corpus, test: Selection) -> Iterator[Row]:
    contenders = [contender for seeds in evidence.contenders.values() for contender in seeds]
    yield "image", "label", *(f"{each.name}, seed {each.seed}" for each in contenders)
    answers = [
        np.array(each.model.classes, object)[each.views["own"].predictions[:, -1]] for each in contenders
    ]
    for index, *row in zip(contenders[0].views["own"].indices.tolist(), *answers, strict=True):
        yield corpus.name(test, index), test.examples[index].label, *row


def _against_the_best(results: Comparison, evidence: Evidence) -> dict[str, tuple[float, float, float]]:
    """Each method's last accuracy minus that of the best one that takes glimpses, with its interval."""
    best = max(results.methods, key=lambda each: (not each.reads_whole, each.accuracy[-1])).name
    last = {name: evidence.accuracy(name).over(slice(-1, None)) for name in evidence.contenders}
    behind = {name: each - last[best] for name, each in last.items() if name != best}
    return {name: (each.values[0], *each.interval[0]) for name, each in behind.items()}
