"""Score a model on a data set."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nextlook.analysis.scoring import Case, Scorer
from nextlook.core import seeds
from nextlook.core.interfaces import Policy
from nextlook.core.policies import RandomPolicy
from nextlook.data.dataset import (
    UNSPLIT,
    Example,
    Splits,
    decode,
    evenly_spaced,
    fingerprint,
    split_name,
    warn_of_skipped,
)
from nextlook.data.images import name_of
from nextlook.data.parts import PARTS, Parts
from nextlook.data.readers import read_data
from nextlook.errors import UnreadableImageError, UsageError, listed, warn
from nextlook.model import Model
from nextlook.progress import progress_bar


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Entry t of `accuracy` and `area` follows t + 1 glimpses. Both are fractions, averaged over images."""

    split: str
    images: int
    accuracy: list[float]
    area: list[float]
    images_per_second: float  # in the loop, without start-up or decoding


def evaluate(
    model: Model,
    data: Any,
    *,
    split: str | None = None,
    policy: Literal["own", "random"] = "own",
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
        policy: "random" runs the same model on random glimpses, from the same first ones.
        samples: EXPAC's P, in place of the model's own.
        interpolate: iEXPAC: interpolate the gain map, and choose among all positions.
        limit: Score only this many images, evenly spaced through the split.
        batch_size: Changes only speed. It is capped to bound memory.
        seed: Each image's seed derives from this and the image's index.
        progress: Show a progress bar on standard error.
    """
    for name, count in (("limit", limit), ("batch size", batch_size)):
        if count is not None and count < 1:
            raise UsageError(f"The {name} must be at least 1, not {count}.")
    agent = model._agent.with_policy(_chosen_policy(model, policy, samples, interpolate))
    seed = seeds.given_or_drawn(seed)
    split, examples = _chosen_split(read_data(data), split, model._parts)
    if unknown := {example.label for example in examples} - set(model.classes):
        raise UsageError(
            f"The data has classes that the model lacks: {listed(sorted(unknown))}. "
            f"Leave those out, or name them as the model does: {listed(model.classes, 12)}."
        )
    indices = evenly_spaced(len(examples), limit)
    scorer = Scorer(agent, model.classes, model.steps)
    with progress_bar(progress) as show:
        for batch in scorer.batches(_cases(model, examples, indices, seed), batch_size):
            scorer.add(batch)
            show("Scoring", scorer.images / len(indices))
    if not scorer.images:
        raise UsageError(f"None of the {len(indices)} images could be used. Check the files.")
    return Evaluation(
        split=split,
        images=scorer.images,
        accuracy=scorer.accuracy,
        area=scorer.area,
        images_per_second=scorer.images / scorer.seconds,
    )


def _chosen_policy(model: Model, name: str, samples: int | None, interpolate: bool) -> Policy:
    if name not in ("own", "random"):
        raise UsageError(f"There is no policy '{name}'. Choose 'own' or 'random'.")
    options: dict[str, Any] = {} if samples is None else {"samples": samples}
    if interpolate:
        options["interpolate"] = True
    policy = model._agent.policy if name == "own" else RandomPolicy(model._config.geometry)
    return policy.variant(**options)


def _chosen_split(splits: Splits, asked: str | None, parts: Parts) -> tuple[str, list[Example]]:
    """The data's own split of that name, or else its images in the part that the model recorded."""
    name = "test" if asked is None else split_name(asked) or asked
    everything = [example for examples in splits.values() for example in examples]
    if name == UNSPLIT:
        return name, everything
    if name in splits:
        return name, splits[name]
    if name not in PARTS:
        raise UsageError(f"There is no split '{asked}'. Choose from: {', '.join((*PARTS, UNSPLIT))}.")
    found = {index: fingerprint(pixels) for index, pixels in decode(everything, range(len(everything)), [])}
    recorded = set(parts[name].tolist())
    in_part = [everything[index] for index, image in found.items() if image in recorded]
    is_own_data = set(found.values()) == set(np.concatenate(list(parts.values())).tolist())
    if in_part and (asked is not None or is_own_data):
        return name, in_part
    if asked is not None:
        raise UsageError(
            f"The data has no split '{asked}', nor the model's images of that part. Try '{UNSPLIT}'."
        )
    return ("validation", splits["validation"]) if "validation" in splits else (UNSPLIT, everything)


def _cases(model: Model, examples: list[Example], indices: list[int], seed: int) -> Iterator[Case]:
    """Decode the images one by one, and end by warning of those skipped or known to the model."""
    class_index = {name: index for index, name in enumerate(model.classes)}
    part_of = {image: part for part in ("validation", "train") for image in model._parts[part].tolist()}
    preprocessing = model._config.preprocessing
    overlap: Counter[str | None] = Counter()
    skipped: list[str] = []
    for index, pixels in decode(examples, indices, skipped):
        try:
            preprocessing.conform(pixels[:1, :1].astype(np.float32), pixels.dtype)
        except UnreadableImageError as error:
            raise UsageError(f"{name_of(examples[index].source, index)}: {error}") from None
        overlap[part_of.get(fingerprint(pixels))] += 1
        yield Case(pixels, class_index[examples[index].label], seeds.derive(seed, index))
    warn_of_skipped(skipped)
    if overlap["train"] or overlap["validation"]:
        warn(
            f"The scored images overlap the model's own: of {overlap.total()}, it was trained on "
            f"{overlap['train']} and validated on {overlap['validation']}. The accuracy may be too high."
        )
