"""What a method is given for a pass of its own over the scenes, before or after its stages."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from nextlook.core.space import Ints
from nextlook.methods.batch import Batch
from nextlook.progress import Show


class Lessons(ABC):
    """The labelled scenes of one split, by index. `Method.study` has an example.

    Attributes:
        labels: (scenes,), indices into the model's classes.
        sizes: (scenes, 2), each scene's own height and width.
        boxes: For each scene that has any, their top, left, height, width and class (n, 5), in its pixels.
        groups: (scenes,), a number that the scenes of one group share.
    """

    labels: Tensor
    sizes: Ints
    boxes: Mapping[int, Tensor]
    groups: Ints

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def name(self, index: int) -> str:
        """By which the user knows that scene."""

    @abstractmethod
    def batch(self, indices: Sequence[int] | Ints, seed: int = 0) -> Batch:
        """Those scenes, without augmentation. The seed is its generator's."""


@dataclass(frozen=True)
class Allowance:
    """A pass's view of the run. `Method.study` has an example.

    Attributes:
        seconds: The run's whole budget, or `None` if that is in epochs.
        spent: Gives the share of those seconds that is gone, which stays 0 under a budget in epochs.
        show: Takes a few words and the fraction done, for the progress bar. Call it often: after Ctrl-C it
            ends the pass, which `--resume` begins again.
        say: Prints a line for the user.
    """

    seconds: float | None
    spent: Callable[[], float]
    show: Show
    say: Callable[[str], None]
