"""`nextlook.explain`."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.style

from nextlook.analysis.oddities import oddities_of
from nextlook.core.interfaces import First
from nextlook.core.options import USUAL_OPTIONS, EpisodeOptions, takes_options
from nextlook.core.seeds import given_or_drawn
from nextlook.core.stopping import budget_of
from nextlook.core.trace import Trace, as_read
from nextlook.errors import UnreadableImageError, UsageError
from nextlook.files import save
from nextlook.model.model import Model, classifier_of
from nextlook.plots import layout, page, scene_page
from nextlook.plots.panels import COMPLETIONS, Explained, patches_of, picture_of
from nextlook.remote.urls import is_url
from nextlook.scenes.conversions import Tally
from nextlook.scenes.images import name_of, open_scene

MAX_STEPS_DRAWN = 256

_WRITERS: dict[str, Callable[[Sequence[Explained]], bytes]] = {
    **{suffix: partial(layout.sheet, suffix=suffix) for suffix in (".png", ".svg", ".pdf")},
    ".gif": layout.animation,
    ".html": page.explanation_page,
}


@takes_options
def explain(
    model: Model,
    *images: Any,
    out: str | os.PathLike[str],
    seed: int | None = None,
    stop_at: float | None = None,
    first: First | None = None,
    interpolate: bool = False,
    pixel_size: float | None = None,
    options: EpisodeOptions | None = None,
) -> list[Trace]:
    """Draw each step of an episode on each image, and return the traces.

    Each gain map has its own scale, in nats. A cell stands at the centre of its glimpse, and cells that may
    not be revisited are pale. `rbm` shows its controller's expected log-probability in that place, and `ram`
    and `gram` have no map. `expac-pixels` adds four of the completions that the gain was averaged over.

    The pixels seen so far are each as sharp as the finest scale or cell that covered it. The newest glimpse
    is outlined, a preliminary read is dashed, and a gist is the blurred ground. The belief is that of the
    final answer and up to four rivals.

    Images that are not 8-bit are stretched over their own range, and those with other than three channels are
    averaged to grey. One file holds at most 256 glimpses. Pictures draw names in DejaVu Sans, which lacks
    some scripts, such as Chinese.

    Args:
        model: A trained model.
        images: Anything that `Model.look` takes.
        out: A `.png`, `.svg` or `.pdf` sheet, a `.gif` animation, or an `.html` page to step through.
        seed, stop_at, first, interpolate, pixel_size, options: As for `Model.look`, for all the images.

    >>> traces = nextlook.explain(model, images[0], images[1], out="why.png")
    >>> len(traces), Path("why.png").exists()
    (2, True)
    """
    options, classifier, out = options or USUAL_OPTIONS, classifier_of(model), Path(out)
    _check_request(budget_of(options, model.steps), images, out)
    seed = given_or_drawn(seed)
    explanations, traces, episodes = [], [], []
    for number, image in enumerate(images, start=1):
        name = name_of(image, number)
        try:
            scene = open_scene(image, classifier.config.decoding)
            traces.append(classifier.look(scene, seed, options, COMPLETIONS))
            trace = as_read(traces[-1])
            picture, patches = picture_of(scene), patches_of(scene, trace, classifier.space)
            white = classifier.config.preprocessing.white
            oddities = oddities_of(classifier, scene, traces[-1], options)
            explanations.append(Explained(name, trace, picture, classifier.space, white, patches, oddities))
            if len(classifier.space.levels_read) > 1 and out.suffix.lower() == ".html":
                episodes.append(scene_page.episode_of(explanations[-1], scene, len(images)))
        except UnreadableImageError as error:
            raise UnreadableImageError(f"{name}: {error}") from None
        Tally().note(name, classifier.remarks(scene, options), at_once=True)
    with matplotlib.style.context("default"):  # a user's own style could hide text, or send names to TeX
        is_large = len(episodes) == len(explanations)
        content = scene_page.scene_page(episodes) if is_large else _WRITERS[out.suffix.lower()](explanations)
    save(out, content)
    return traces


def _check_request(steps: int, images: tuple[Any, ...], out: Path) -> None:
    if out.suffix.lower() not in _WRITERS or out.is_dir():
        raise UsageError(f"Cannot write {out}. Give a file name that ends in {' or '.join(_WRITERS)}.")
    if not images:
        raise UsageError("There is nothing to explain. Give at least one image.")
    if len(images) * steps > MAX_STEPS_DRAWN:
        raise UsageError(
            f"{len(images)} image(s) of {steps} glimpses are more than the {MAX_STEPS_DRAWN} glimpses "
            "that one file holds. Give fewer images."
        )
    paths = [Path(each) for each in images if isinstance(each, str | os.PathLike) and not is_url(each)]
    if out.exists() and any(path.exists() and path.samefile(out) for path in paths):
        raise UsageError(f"{out} is one of the images. Choose another --out.")
