"""One scene of a batch, and what is asked of it. Workers import this before they need torch."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import nextlook
from nextlook.errors import NextlookError, first_line, printable

if TYPE_CHECKING:
    from nextlook.core.options import EpisodeOptions


class LostWorkersError(NextlookError):
    """Workers died while they read parts of a scene."""


@dataclass
class Job:
    scene: Any  # a path, a URL, or pixels
    options: "EpisodeOptions | None" = None
    key: bytes | None = None  # in a journal, if anything would tell that the scene has changed
    answer: Any = None  # a `Prediction` or `Finds`

    @property
    def name(self) -> str | None:
        """A URL's has no secrets."""
        return os.fspath(self.scene) if isinstance(self.scene, os.PathLike) else None


@dataclass(frozen=True)
class Question:
    """A method of `Model`, and the arguments that all the scenes share."""

    verb: Literal["predict", "find"]
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> Any:
        return nextlook.Prediction if self.verb == "predict" else nextlook.Finds

    def answer(self, model: Any, job: Job, **more: Any) -> Any:
        """What is wrong with one scene costs only its answer. What is wrong with the question is raised."""
        try:
            return getattr(model, self.verb)(job.scene, options=job.options, **self.arguments, **more)
        except NextlookError:
            raise
        except Exception as error:  # such as a decoder's own, or a lack of memory
            return self.failure(job, printable(f"{type(error).__name__}: {first_line(error)}"))

    def failure(self, job: Job, cause: str) -> Any:
        return self.kind(path=job.name, error=cause)
