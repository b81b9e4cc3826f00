"""From a project's marks to what `train` is given. Nothing that is held out gets through."""

import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

from nextlook.core.boxes import Box
from nextlook.data.areas import in_areas
from nextlook.data.columns import Labelling
from nextlook.data.dataset import Described, Example, label_of_boxes
from nextlook.data.formats.boxes import empty_class
from nextlook.data.readers import AlreadyRead
from nextlook.errors import UsageError
from nextlook.tasks.normality import ANOMALY
from nextlook.workbench.library import Library
from nextlook.workbench.marks import DONE, EVERYWHERE, TEACHING, Mark, centred_in, of_kind, regions_of, whole
from nextlook.workbench.project import Project
from nextlook.workbench.proposals import Proposals
from nextlook.workbench.rounds import Goal, Round

EMPTY = "nothing"  # the class of a scene that is marked as empty, in a model of labels

_BACKGROUND = 64  # scenes without a box, which show what ordinary ground is like
_LIKELY = 0.5  # the probability from which an unreviewed find is not taken for background
_FEWEST_DONE = 5  # boxed scenes, of which one in so many then sets the probabilities of finds
_FEWEST_SCENES = 4  # to learn from labels alone


@dataclass(frozen=True)
class Syllabus:
    """The marks that training may see. Every scene that it may see is a key."""

    marks: dict[int, list[Mark]]
    classes: dict[int, str]
    library: Library

    @classmethod
    def of(cls, project: Project, library: Library) -> Self:
        every, held = project.marks_by_scene(), dict[int, list[Mark]]()
        for scene, entry in library.entries.items():  # what is held out of one copy is held out of all
            held.setdefault(entry.content, []).extend(of_kind(every[scene], "held"))
        marks = {
            scene: _beside(every[scene], held[entry.content])
            for scene, entry in library.entries.items()
            if not whole([*every[scene], *held[entry.content]], "held", "ignore")
        }
        return cls(marks, project.classes(), library)

    @property
    def teaching(self) -> list[Mark]:
        return [mark for marks in self.marks.values() for mark in of_kind(marks, *TEACHING)]

    def goal(self, earlier: Round | None) -> Goal:
        """What these labels can teach. A model of good parts stays one, as it learns from defects."""
        marks = self.teaching
        answers = Counter(mark.label for mark in of_kind(marks, "label", "empty") if mark.box is None)
        if earlier and earlier.goal == "anomalies":
            return "anomalies"
        if of_kind(marks, "object"):
            return "objects"
        if answers.total() >= _FEWEST_SCENES and answers.keys() != {None}:
            return "labels" if len(answers) > 1 else "anomalies"
        raise UsageError(
            f"There is nothing to learn from yet. Draw some boxes, or label at least {_FEWEST_SCENES} scenes "
            "that are not held out."
        )

    def lessons(
        self, goal: Goal, earlier: Round | None, proposed: Mapping[int, Proposals], seed: int
    ) -> tuple[AlreadyRead, dict[str, Any]]:
        """The data and the options for `train`. `proposed` is by the model that was last reviewed."""
        if goal == "objects":
            return self._of_objects(proposed, seed), {"method": "zoom", "partial": True}
        if goal == "labels":
            examples = [*filter(None, map(self._labelled, self.marks))]
            empty = {"empty": EMPTY} if any(each.label == EMPTY for each in examples) else {}
            return AlreadyRead(train=examples, test=[]), {"method": "zoom", **empty}
        labels = [*earlier.classes.items()] if earlier else [(self.classes[at], at) for at in self._labels()]
        good = next(each for each in labels if each[0] != ANOMALY)
        parts = (self._part(scene, *good, proposed.get(scene)) for scene in self.marks)
        return AlreadyRead(train=[*filter(None, parts)], test=[]), {"method": "zoom"}

    def _labels(self) -> set[int]:
        return {mark.label for mark in of_kind(self.teaching, "label") if mark.label}

    def _example(self, scene: int, label: str, **more: Any) -> Example:
        return Example(self.library.entries[scene].source, label, decoding=self.library.decoding, **more)

    def _labelled(self, scene: int) -> Example | None:
        if (mark := whole(self.marks[scene], "label", "empty")) is None:
            return None
        return self._example(scene, self.classes[mark.label] if mark.label else EMPTY, is_one_name=True)

    def _part(self, scene: int, name: str, good: int, proposed: Proposals | None) -> Example | None:
        """A part is good if it is labelled so, or if all that was found on it was rejected or called good."""
        marks = self.marks[scene]
        boxes = tuple((mark.region, ANOMALY) for mark in of_kind(marks, "object") if mark.label != good)
        if of_kind(marks, "held"):
            return None
        if boxes or any(mark.label != good for mark in of_kind(marks, "label")):
            return self._example(scene, ANOMALY, boxes=boxes, is_one_name=True)
        is_cleared = of_kind(marks, "rejected", "object") and not of_kind(marks, "ignore")
        if is_cleared and proposed and proposed.pending(marks)[: proposed.counted].any():
            is_cleared = False
        is_good = is_cleared or whole(marks, "label", *DONE)
        return self._example(scene, name, is_one_name=True) if is_good else None

    def _of_objects(self, proposed: Mapping[int, Proposals], seed: int) -> AlreadyRead:
        examples = {scene: self._boxed(scene, proposed.get(scene)) for scene in self.marks}
        examples = self._with_labels(examples)
        labelled = {at: each for at, each in examples.items() if each.label or each.done}
        done = {at: each for at, each in labelled.items() if EVERYWHERE in each.done}
        # A scene with likely finds may well hold objects, so any other makes better background.
        unlabelled = [each for at, each in examples.items() if at not in labelled]
        random.Random(seed).shuffle(unlabelled)
        unlabelled.sort(key=lambda each: bool(each.ignored))
        wanted = max(_BACKGROUND // 4, _BACKGROUND - sum(not each.label for each in labelled.values()))
        background = unlabelled[: max(0, wanted - 4 * len(done))]  # a scene that is done shows far more
        spared = self._spared(done)
        splits = {
            "train": [*(each for at, each in labelled.items() if at not in spared), *background],
            "validation": [done[at] for at in spared],
        }
        cut = in_areas(Described(splits, None, by_boxes=True), Labelling(), is_partial=True)
        return AlreadyRead(train=cut["train"], validation=cut.get("validation", []))

    def _boxed(self, scene: int, proposed: Proposals | None) -> Example:
        marks = self.marks[scene]
        boxes = tuple((mark.region, self.classes[mark.label or 0]) for mark in of_kind(marks, "object"))
        unknown = [mark.region for mark in of_kind(marks, "ignore", "held")]
        if proposed and not proposed.is_of_scene:
            is_likely = proposed.pending(marks) & (proposed.probabilities >= _LIKELY)
            unknown += map(Box._make, proposed.boxes[is_likely].tolist())
        done = tuple(mark.region for mark in of_kind(marks, "rejected", *DONE))
        ignored = tuple((box, "") for box in unknown)
        return self._example(scene, label_of_boxes(boxes), boxes=boxes, ignored=ignored, done=done)

    def _with_labels(self, examples: dict[int, Example]) -> dict[int, Example]:
        """A scene with a label and no box shows that class somewhere, unless that is the empty class."""
        names = {
            scene: self.classes[mark.label]
            for scene in examples
            if (mark := whole(self.marks[scene], "label")) and mark.label
        }
        shown = {at: each.boxes[0][1] for at, each in examples.items() if each.boxes} | names
        empty = empty_class([replace(examples[at], label=name) for at, name in shown.items()])
        for scene, name in names.items():
            if not (each := examples[scene]).boxes and EVERYWHERE not in each.done:
                known = {"done": (*each.done, EVERYWHERE)} if name == empty else {"label": f"{name};"}
                hidden = tuple((mark.region, "") for mark in of_kind(self.marks[scene], "ignore"))
                examples[scene] = replace(each, **known, ignored=hidden)
        return examples

    def _spared(self, done: dict[int, Example]) -> list[int]:
        """For validation. They go by their content, so the same scenes are spared in every round."""
        spared = [at for at in done if self.library.entries[at].content % _FEWEST_DONE == 0]
        own, every = (sum(bool(done[at].boxes) for at in some) for some in (spared, done))
        return spared if every >= _FEWEST_DONE and 0 < own <= every / 2 else []


def _beside(marks: list[Mark], held: list[Mark]) -> list[Mark]:
    """In a scene of which areas are held out, their objects become regions to ignore, and the rest goes."""
    if not held:
        return marks
    inside = centred_in(regions_of(marks), regions_of(held)).sum(axis=1) > 0
    kept = [mark for mark in compress(marks, ~inside) if mark.kind not in ("label", "held")]
    hidden = of_kind(compress(marks, inside), "object", "ignore")
    return [*kept, *held, *(Mark(scene=mark.scene, kind="ignore", box=mark.box) for mark in hidden)]
