"""What `explain` shows of a model of good scenes: a heat map, and good likenesses of the oddest places."""

import numpy as np
import torch
from numpy.typing import NDArray

from nextlook.core.boxes import rescaled_box
from nextlook.core.options import EpisodeOptions
from nextlook.core.scene import Scene
from nextlook.core.trace import Trace, as_read
from nextlook.methods.zoom.normal.method import NormalZoom
from nextlook.methods.zoom.normal.surprise import CELL, surprise_of
from nextlook.model.classifier import Classifier
from nextlook.plots.panels import Likeness, Oddities, pictures_of
from nextlook.scenes.views import rescaled

_SHOWN, _PIECE = 6, 0.7  # places, and the side of each one's picture as a share of a patch's


@torch.no_grad()
def oddities_of(
    classifier: Classifier, scene: Scene, trace: Trace, options: EpisodeOptions
) -> Oddities | None:
    """In the pixels of the scene at the model's pixel size."""
    if not isinstance(method := classifier.method, NormalZoom) or trace.held:
        return None
    sensor, trace, own = method.sensor, as_read(trace), scene.size
    scene, level = rescaled(scene, max(trace.size) / max(own)), int(trace.positions[-1, 0])
    overview = sensor.read([scene], trace.positions[:1], np.array([trace.size]))
    overview = sensor.conceal(overview, [rescaled_box(box, own, trace.size) for box in options.forbidden])
    heat = method.observer.logits(0, overview)[0, ..., 1].cpu().numpy()
    side, likenesses = 2 * round(_PIECE * method.gallery.patches.shape[1] / 2), []
    for place in (trace.suspects or [])[:_SHOWN]:
        position = np.array([[[level, (place.y >> level) - side // 2, (place.x >> level) - side // 2]]])
        piece = sensor.windows([scene], position, (side, side))[0, 0]
        pair: NDArray[np.float32] = sensor.restore(torch.stack([piece, method.gallery.nearest(piece)])).numpy(
            force=True
        )
        likenesses.append(Likeness(place, *pictures_of(pair, classifier.config.preprocessing.white)))
    return Oddities(surprise_of(heat), CELL << level, likenesses)
