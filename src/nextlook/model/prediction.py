"""A small answer for one scene, which can be serialised."""

from typing import Any, Self

from pydantic import Field

from nextlook.core.boxes import Box
from nextlook.core.scene import Georeference
from nextlook.core.schema import Schema
from nextlook.core.trace import Trace, answer_of
from nextlook.geojson import geojson_of
from nextlook.portable.inspecting import Place

_AS_TRACED = ("held", "boxes", "kinds", "evidence", "stop_reason", "seed", "cost", "steps", "georeference")
_PROMISES = ("undecided", "label_set", "guaranteed", "lapsed", "unfamiliar")
_UNPRINTED = {"probabilities", "steps", "calibrated", "georeference", "details", "error"}


class Prediction(Schema):
    """What `Model.predict` gives: a trace without its maps and its beliefs along the way.

    The fields mean what those of `Trace` do. Pickle it, or use `model_dump_json` and `model_validate_json`.

    Attributes:
        path: The scene's file, if it came from one.
        error: Why the scene could not be read. All else is then empty.
        probability: That of `label`. Both are `None` if the scene is `held`.
        probabilities: Those of the model's classes after the last glimpse, unless the scene is held.
        for_recall: The label is not the most probable class, but the one whose recall is promised.
        remarks: What decoding did to the scene.
        details: What else the model's task says of its answer.

    >>> prediction = model.predict(images[0], seed=0)
    >>> prediction.label == model.look(images[0], seed=0).label, prediction.held
    (True, None)
    >>> nextlook.Prediction.model_validate_json(prediction.model_dump_json()) == prediction
    True
    """

    path: str | None = None
    error: str | None = None
    label: str | None = None
    probability: float | None = None
    held: str | None = None
    probabilities: list[float] = Field(default=[], repr=False)
    boxes: list[Box] = Field(default=[], repr=False)
    kinds: list[str] = Field(default=[], repr=False)
    evidence: list[Box] = Field(default=[])
    pixels_read: list[float] = Field(default=[], repr=False)
    steps: int = 0
    cost: float = 0
    stop_reason: str | None = None
    seed: int | None = None
    calibrated: bool = False
    undecided: bool = False
    for_recall: bool = False
    label_set: list[str] | None = None
    guaranteed: bool = False
    lapsed: list[str] = Field(default=[])
    unfamiliar: bool | None = None
    remarks: list[str] = Field(default=[])
    georeference: Georeference | None = None
    details: dict[str, Any] = Field(default={})

    @classmethod
    def of(cls, trace: Trace, path: str | None = None, remarks: frozenset[str] = frozenset()) -> Self:
        answer: dict[str, Any] = {
            "label": trace.label,
            "probability": trace.probability,
            "probabilities": trace.probabilities[-1].tolist(),
            "for_recall": trace.answer not in (None, trace.probabilities[-1].argmax()),
        }
        details = trace._task.details(answer_of(trace))
        if trace.score is not None:
            details |= {"score": trace.score, "places": [each._asdict() for each in trace.places]}
        return cls(
            path=path,
            pixels_read=trace.pixels_read.tolist(),
            remarks=sorted(remarks),
            **{name: getattr(trace, name) for name in (*_AS_TRACED, *_PROMISES, "calibrated")},
            details=dict.fromkeys(details) if trace.held else details,
            **({} if trace.held else answer),
        )

    @property
    def labels(self) -> list[str] | None:
        """The classes that `label` names: one or, if a scene may have several, any number."""
        return None if self.label is None else self.details.get("labels", [self.label])

    @property
    def score(self) -> float | None:
        """As `Trace.score`."""
        return self.details.get("score")

    @property
    def places(self) -> list[Place]:
        """As `Trace.places`."""
        return [Place(**each) for each in self.details.get("places") or ()]

    @property
    def geojson(self) -> dict[str, Any]:
        """As `Trace.geojson`."""
        return geojson_of(self)

    def as_printed(self) -> dict[str, Any]:
        """What `nextlook predict --json` prints.

        It has `path`, `label`, `probability`, `held`, `boxes` (each with `top`, `left`, `height` and
        `width`), `kinds`, `evidence`, `pixels_read`, `cost`, `stop_reason`, `seed` and `remarks`.

        Several labels a scene add `labels`, and a model of good scenes adds `score` and `places`. A
        calibrated model adds `undecided`, `label_set`, `guaranteed`, `lapsed`, `unfamiliar` and `for_recall`.
        An unreadable file has only `path` and `error`.
        """
        if self.error is not None:
            return {"path": self.path, "error": self.error}
        values = self.model_dump(
            exclude={*_UNPRINTED, *(() if self.calibrated else (*_PROMISES, "for_recall"))}
        )
        boxes = {name: [box._asdict() for box in getattr(self, name)] for name in ("boxes", "evidence")}
        return values | boxes | self.details
