"""One model's observer on the glimpses that another's policy chose, to tell where from what."""

import numpy as np
import torch

from nextlook.analysis.cases import Selection
from nextlook.core.calibration import at_true_frequencies
from nextlook.model.classifier import Classifier
from nextlook.studies.comparison.outcomes import Outcomes


def takes_glimpses(model: Classifier) -> bool:
    """Whether it reads parts of a canvas, which can be covered, or shown to another model."""
    return model.space.canvas is not None and not model.reads_whole


def can_cross(first: Classifier, second: Classifier) -> bool:
    return takes_glimpses(first) and (first.space, first.steps) == (second.space, second.steps)


@torch.no_grad()
def crossed(model: Classifier, selection: Selection, episodes: Outcomes) -> Outcomes:
    """The policy chose by its own observer's state, so the positions are those of its own `episodes`."""
    sensor, observer = model.agent.sensor, model.agent.observer
    row_of, predictions = {index: row for row, index in enumerate(episodes.indices.tolist())}, []
    for batch in model.batches(selection.cases(model, expects_overlap=True)):
        scenes, sizes = [case.scene for case in batch], np.array([case.scene.shape[:2] for case in batch])
        state, answers = observer.start(len(batch)), []
        for places in episodes.positions[[row_of[case.index] for case in batch]].swapaxes(0, 1):
            state = observer.update(
                state, sensor.read(scenes, places, sizes), torch.tensor(places, device=state.device)
            )
            answers.append(
                at_true_frequencies(observer.log_belief(state), model.config.repeats).argmax(dim=-1)
            )
        predictions.append(torch.stack(answers, dim=1).cpu().numpy())
    class_index = {name: index for index, name in enumerate(model.classes)}
    return Outcomes(
        indices=episodes.indices,
        labels=np.array([class_index[selection.examples[index].label] for index in episodes.indices]),
        predictions=np.concatenate(predictions),
        positions=episodes.positions,
        area=episodes.area,
        pixels_read=episodes.pixels_read,
        groups=episodes.groups,
    )
