"""Score a model on a data set."""

from dataclasses import dataclass
from typing import Any, Literal

from nextlook.analysis.cases import select
from nextlook.analysis.scoring import Scorer
from nextlook.core.interfaces import First
from nextlook.core.policies import RandomPolicy, chosen_variant
from nextlook.errors import UsageError
from nextlook.model import Model
from nextlook.progress import progress_bar


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Entry t of `accuracy` and `area` follows t + 1 glimpses. Both are fractions, averaged over images."""

    split: str
    images: int
    first: First = "random"  # "learned" departs from the standard protocol
    accuracy: list[float]
    area: list[float]
    images_per_second: float  # in the loop, without start-up or decoding


def evaluate(
    model: Model,
    data: Any,
    *,
    split: str | None = None,
    policy: Literal["own", "random"] = "own",
    first: First | None = None,
    samples: int | None = None,
    interpolate: bool = False,
    limit: int | None = None,
    batch_size: int = 256,
    seed: int = 0,
    progress: bool = False,
) -> Evaluation:
    """Accuracy and area after each glimpse, from one episode an image.

    Args:
        model: A trained model.
        data: Anything that `train` takes.
        split: A split of the data, or a part that training recorded. By default the test images.
        policy: "random" runs the same model on random glimpses, from the same random first ones.
        first: "random" or "learned": who chooses the first glimpse. By default as in training.
        samples: EXPAC's P, in place of the model's own.
        interpolate: Interpolate the gain map, and choose among all positions, as iEXPAC does.
        limit: Score only this many images, evenly spaced through the split.
        batch_size: Changes only speed. It is capped to bound memory.
        seed: Each image's seed derives from this and the image's index.
        progress: Show a progress bar on standard error.
    """
    if batch_size < 1:
        raise UsageError(f"The batch size must be at least 1, not {batch_size}.")
    if policy not in ("own", "random"):
        raise UsageError(f"There is no policy '{policy}'. Choose 'own' or 'random'.")
    leader = model._agent.policy if policy == "own" else RandomPolicy(model._config.geometry)
    leader = chosen_variant(leader, first=first, samples=samples, interpolate=interpolate)
    selection = select(model, data, split, limit, seed)
    scorer = Scorer(model._agent.with_policy(leader), model.classes, model.steps)
    with progress_bar(progress) as show:
        for batch in scorer.batches(selection.cases, batch_size):
            scorer.add(batch)
            show("Scoring", scorer.images / selection.count)
    return Evaluation(
        split=selection.split,
        images=scorer.images,
        first=leader.first,
        accuracy=scorer.accuracy,
        area=scorer.area,
        images_per_second=scorer.images / scorer.seconds,
    )
