"""The kinds of answer. A new one is a subclass of `core.task.Task` in this folder, listed in `TASKS`."""

from collections.abc import Mapping, Sequence
from typing import Any

from nextlook.core.task import Labelled, Task
from nextlook.errors import UsageError, listed
from nextlook.tasks.normality import Normality
from nextlook.tasks.one_label import OneLabel
from nextlook.tasks.several_labels import SeveralLabels

TASKS: list[type[Task]] = [SeveralLabels, Normality, OneLabel]  # the first that suits the data is taken


def task_for(examples: Sequence[Labelled], known: Sequence[str] = ()) -> Task:
    """The task that this data asks for. See `Task.of`."""
    return next(kind for kind in TASKS if kind.suits(examples)).of(examples, known)


def saved_task(classes: Sequence[str], task: Mapping[str, Any]) -> Task:
    """The inverse of `Task.saved`."""
    own = {**task, "classes": classes}
    name, kinds = str(own.pop("name", None)), {kind.name: kind for kind in TASKS}
    if name not in kinds:
        raise UsageError(f"There is no task '{name}'. This nextlook has: {listed(kinds)}.")
    return kinds[name].parse(own)
