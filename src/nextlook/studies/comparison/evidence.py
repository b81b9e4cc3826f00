"""From the outcomes of each image to the figures of a comparison."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from nextlook.analysis.estimates import auc
from nextlook.studies.comparison.bootstrap import Estimate, estimate
from nextlook.studies.comparison.measuring import SAMPLES, Contender
from nextlook.studies.comparison.results import BySamples, Curve, Difference, Run, Summary
from nextlook.training.folder import last_metrics

_OTHER_POLICIES = ("random", "fixed", "interpolated")


class Evidence:
    """The contenders so far, and estimates by a method's name and a view."""

    def __init__(self) -> None:
        self.contenders: dict[str, list[Contender]] = {}
        self.runs: list[Run] = []
        self._notes: dict[str, list[str]] = {}
        self._estimates: dict[tuple[str, str, int], Estimate] = {}

    def add(self, contender: Contender, notes: Sequence[str]) -> None:
        self.contenders.setdefault(contender.name, []).append(contender)
        self._notes[contender.name] = [*dict.fromkeys([*self._notes.get(contender.name, []), *notes])]
        own = contender.views["own"]
        last = [last_metrics(each.folder) for each in contender.folds or [contender]]
        self.runs.append(
            Run(
                name=contender.name,
                seed=contender.seed,
                **dict(_curve([contender], "own", estimate([own.is_right], groups=own.groups))),
                images_per_second=len(own.labels) / own.seconds,
                training_seconds=_mean([each.get("seconds") for each in last]),
                epochs=_mean([each.get("epoch") for each in last]),
            )
        )

    def has(self, name: str, view: str = "own") -> bool:
        return name in self.contenders and all(view in each.views for each in self.contenders[name])

    def accuracy(self, name: str, view: str = "own") -> Estimate:
        contenders = self.contenders[name]
        if (key := (name, view, len(contenders))) not in self._estimates:
            runs = [contender.views[view].is_right for contender in contenders]
            self._estimates[key] = estimate(
                runs, stream=[*self.contenders].index(name), groups=contenders[0].views[view].groups
            )
        return self._estimates[key]

    def area(self, name: str, view: str = "own") -> list[float]:
        return np.mean([contender.views[view].area for contender in self.contenders[name]], axis=0).tolist()

    def gain_peak(self, name: str) -> Estimate:
        """NaN at the steps without a gain map."""
        return estimate(
            [contender.views["own"].peaks[..., 0] for contender in self.contenders[name]],
            groups=self._groups(name),
        )

    def several_peaks(self, name: str) -> Estimate:
        counts = [contender.views["own"].peaks[..., 1] for contender in self.contenders[name]]
        return estimate([(each - 1).clip(0, 1) for each in counts], groups=self._groups(name))

    def differences(self) -> list[Difference]:
        return [
            _difference(first, second, self.accuracy(first) - self.accuracy(second))
            for first, second in combinations(self.contenders, 2)
        ]

    def summary(self, name: str) -> Summary:
        first, runs = self.contenders[name][0], [run for run in self.runs if run.name == name]
        views = [view for view in first.views if view != "own" and self.has(name, view)]
        return Summary(
            **dict(self._curve(name, "own")),
            name=name,
            method=first.model.config.method,
            seeds=[run.seed for run in runs],
            reads_whole=first.model.reads_whole,
            parameters=sum(parameter.numel() for parameter in first.model.agent.parameters()),
            images_per_second=fmean(run.images_per_second for run in runs),
            training_seconds=_mean([run.training_seconds for run in runs]),
            epochs=_mean([run.epochs for run in runs]),
            views={view: self._curve(name, view) for view in views},
            advantages=[
                _difference("own", view, self.accuracy(name) - self.accuracy(name, view))
                for view in _OTHER_POLICIES
                if view in views
            ],
            by_samples=[self._by_samples(name, each) for each in SAMPLES if f"samples-{each}" in views],
            gain_peak=_known(self.gain_peak(name)),
            several_peaks=_known(self.several_peaks(name)),
            notes=self._notes[name],
        )

    def _groups(self, name: str) -> NDArray[np.int64]:
        return self.contenders[name][0].views["own"].groups

    def _by_samples(self, name: str, samples: int) -> BySamples:
        mean = self.accuracy(name, f"samples-{samples}").over(slice(None))
        return BySamples(samples=samples, accuracy=mean.values[0], interval=mean.interval[0])

    def _curve(self, name: str, view: str) -> Curve:
        return _curve(self.contenders[name], view, self.accuracy(name, view))


def _curve(seeds: Sequence[Contender], view: str, accuracy: Estimate) -> Curve:
    runs, classes = [contender.views[view] for contender in seeds], seeds[0].model.classes
    found, first = np.concatenate([run.found for run in runs]), runs[0]
    hits = np.bincount(first.labels, np.mean([run.is_right[:, -1] for run in runs], axis=0))
    recall = {classes[at]: hits[at] / count for at, count in enumerate(np.bincount(first.labels)) if count}
    groups = first.groups if len(first.groups) else np.arange(len(first.labels))
    areas = list(filter(None, (auc(run.scores, run.labels, groups) for run in runs)))
    return Curve(
        images=len(first.labels),
        accuracy=accuracy.values.tolist(),
        interval=accuracy.interval,
        area=np.mean([run.area for run in runs], axis=0).tolist(),
        balanced_accuracy=fmean(recall.values()),
        recall=recall,
        auc=fmean(area.value for area in areas) if areas else None,
        auc_interval=np.mean([area.interval for area in areas], axis=0).tolist() if areas else None,
        pixels_read=np.mean([run.pixels_read for run in runs], axis=0).tolist(),
        found=found.mean() if len(found) else None,
    )


def _difference(first: str, second: str, difference: Estimate) -> Difference:
    return Difference(
        first=first, second=second, difference=difference.values.tolist(), interval=difference.interval
    )


def _known(values: Estimate) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values.values.tolist()]


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if len(known) == len(values) else None
