"""A whole-image model's answers once the regions that a policy attended are covered (EXPAC's section 5.3)."""

from itertools import islice

import numpy as np
import torch

from nextlook.analysis.cases import Selection, canvases_of
from nextlook.core.boxes import Box
from nextlook.core.calibration import at_true_frequencies
from nextlook.core.geometry import Geometry
from nextlook.model.classifier import Classifier
from nextlook.studies.comparison.outcomes import Outcomes

_BATCH_PIXELS = 1 << 18


@torch.no_grad()
def occluded(judge: Classifier, selection: Selection, episodes: Outcomes, geometry: Geometry) -> Outcomes:
    """Step t has the first t glimpses of `episodes`, taken under `geometry`, filled with the mean colour.

    So step 0 has the image as it is.
    """
    observer, canvas = judge.agent.observer, judge.agent.sensor.geometry
    row_of = {index: row for row, index in enumerate(episodes.indices.tolist())}
    cases, size = selection.cases(judge, expects_overlap=True), np.array([canvas.height, canvas.width])
    indices, labels, predictions, areas = [], [], [], []
    while batch := list(islice(cases, max(1, _BATCH_PIXELS // int(size.prod())))):
        boxes = geometry.boxes(episodes.positions[[row_of[case.index] for case in batch]], size)
        is_covered = np.zeros((len(batch), 1 + boxes.shape[1], *size), bool)
        for image, step in np.ndindex(boxes.shape[:2]):
            is_covered[image, step + 1 :, *Box._make(boxes[image, step]).slices] = True
        canvases, state = canvases_of(judge, batch), observer.start(len(batch))
        origin = torch.zeros(len(batch), 2, dtype=torch.long, device=canvases.device)
        answers = [
            observer.log_belief(observer.update(state, canvases.masked_fill(mask[..., None], 0), origin))
            for mask in torch.from_numpy(is_covered).to(canvases.device).unbind(dim=1)
        ]
        indices += [case.index for case in batch]
        labels += [case.label for case in batch]
        beliefs = at_true_frequencies(torch.stack(answers, dim=1), judge.config.repeats)
        predictions.append(beliefs.argmax(dim=-1).cpu().numpy())
        areas.append(is_covered.mean(axis=(2, 3)))
    rows = [row_of[index] for index in indices]
    return Outcomes(
        indices=np.array(indices),
        labels=np.array(labels),
        predictions=np.concatenate(predictions),
        positions=episodes.positions[rows],
        groups=episodes.groups[rows] if len(episodes.groups) else episodes.groups,
        area=np.concatenate(areas).mean(axis=0),
    )
