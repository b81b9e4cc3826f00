"""The few numbers that a search for objects needs beside its networks, and how they are measured."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn

from nextlook.core.pyramid import Pyramid
from nextlook.methods.batch import Batch
from nextlook.methods.lessons import Lessons
from nextlook.methods.zoom.networks import Detector
from nextlook.methods.zoom.supervision import flags_of
from nextlook.methods.zoom.tally import penalty
from nextlook.methods.zoom.views import windows_around
from nextlook.portable.hunting import Hunt
from nextlook.portable.prospects import Terms
from nextlook.portable.search import sigmoid
from nextlook.portable.sightings import Hunter, Objects, weighed_facts
from nextlook.portable.surveying import SCREEN_HOP, Request, driven, edges
from nextlook.portable.units import Array

# Means and deviations of Gaussian priors, which decide where validation scenes are few.
_PROMISE_PRIOR = np.array([(3.0, 0.5), (-1.2, 1.0)]).T
_TRUST_PRIOR = np.array([(3.0, 0.5), (0.4, 0.3), (1.0, 0.4), (-1.2, 1.0)]).T
_UNBOXED = 2.2  # log-odds, by which unboxed objects in training make the networks too doubtful
_MEASURED = 256  # boxes, whose edges say what ground is plain
_NEAR_ENOUGH = 8  # pixels from an object's centre, within which a proposal leads to it
_MOST_READS, _MOST_SURVEYED = 400, 512  # in a validation scene, and the side of its overview


class ObjectWeights(nn.Module):
    """Fields of `Hunter`, kept with the model."""

    plain: Tensor
    promise: Tensor
    trust: Tensor
    boxes: Tensor  # (classes,): how many it has learned from

    def __init__(self, classes: int) -> None:
        super().__init__()
        starts = {"plain": 0, "promise": _PROMISE_PRIOR[0], "trust": _TRUST_PRIOR[0], "boxes": [0] * classes}
        for name, values in starts.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def hunter(self, pyramid: Pyramid, surveyor: Detector, reader: Detector) -> Hunter:
        def on_arrays(network: Detector) -> Callable[[Array], Array]:
            network = network.in_precision(network.precision or "int8")

            @torch.no_grad()
            def outputs(pixels: Array) -> Array:
                return network.objects(torch.from_numpy(pixels).to(self.plain.device)).cpu().numpy()

            return outputs

        numbers = float(self.plain), self.promise.cpu().numpy(), self.trust.cpu().numpy()
        layout = pyramid.levels[pyramid.surveyed], pyramid.object_levels, pyramid.window
        return Hunter(*layout, *numbers, on_arrays(surveyor), on_arrays(reader))

    def measure(self, lessons: Lessons, pyramid: Pyramid) -> None:
        """Ground is plain if its edges are under half as strong as those of all but the faintest objects."""
        if not lessons.boxes:
            return
        scenes = torch.cat([torch.full((len(boxes),), at) for at, boxes in lessons.boxes.items()])
        boxes, strengths = torch.cat([*lessons.boxes.values()]).to(self.plain), []
        level = torch.full((1, 1, 1), pyramid.levels[pyramid.surveyed] + SCREEN_HOP, device=boxes.device)
        for index in range(0, len(boxes), -(-len(boxes) // _MEASURED)):
            corner, sides = boxes[index, :4].split(2)
            centre, side = (corner + sides / 2)[None, None], min(64, 2 + int(sides.max() / 2**level))
            pixels = windows_around(lessons.batch([int(scenes[index])]), centre, level, side)[0]
            # The edges around a thing that is smaller than a pixel are mostly its surroundings'.
            share = min(1, float(sides.prod() / 4**level))
            strengths.append(share * edges(pixels[0, 0].cpu().numpy()).max())
        self.plain.fill_(np.quantile(strengths or [0], 0.02) / 2)
        self.boxes += boxes[:, 4].long().bincount(minlength=len(self.boxes))

    def assume_partial(self) -> None:
        """In place of `fit`, where an unboxed find need not be false."""
        for weights, prior in ((self.promise, _PROMISE_PRIOR), (self.trust, _TRUST_PRIOR)):
            weights.copy_(torch.from_numpy(prior[0]))[-1] += _UNBOXED

    def fit(self, hunter: Hunter, validation: Lessons, batches: Iterable[Batch]) -> None:
        """By logistic regression, on scenes whose objects are all boxed."""
        proposals, objects, hunter = [], [], replace(hunter, plain=0)
        holds_any = (flags_of(validation.labels, len(self.boxes)) & (self.boxes.cpu() > 0)).any(dim=1)
        # Scenes with only a label are left out, and so as great a share of the empty ones must be.
        share, empties = len(validation.boxes) / max(int(holds_any.sum()), len(validation.boxes), 1), 0.0
        for batch in batches if share else ():
            truths = validation.boxes.get(index := int(batch.indices[0]), torch.zeros(0, 5)).numpy()
            if not len(truths) and (holds_any[index] or int(empties) == int(empties := empties + share)):
                continue
            guesses, found = _searched(hunter, batch, truths)
            rows = np.c_[guesses[:, 4], np.ones(len(guesses)), _hits(guesses, None, truths)]
            proposals.append(_judged(rows, guesses, batch))
            objects.append(
                _judged(np.c_[found.facts, _hits(found.boxes, found.classes, truths)], found.boxes, batch)
            )
        if objects:
            self.promise.copy_(_regressed(np.concatenate(proposals), _PROMISE_PRIOR))
            rows = np.concatenate(objects)
            facts = weighed_facts(rows[:, :2], self.promise.cpu().numpy())
            self.trust.copy_(_regressed(np.c_[facts, rows[:, 2]], _TRUST_PRIOR))


def _searched(hunter: Hunter, batch: Batch, truths: Array) -> tuple[Array, Objects]:
    """The proposals, from the best, and the objects. A huge scene is searched only around its first box."""
    size, step = batch.sizes[0], 1 << max(hunter.overview_level + SCREEN_HOP, *hunter.levels)
    part = size.clip(max=_MOST_SURVEYED << hunter.overview_level)
    centre = truths[0, :2] + truths[0, 2:4] / 2 if len(truths) else size / 2
    corner = (centre - part / 2).clip(0, size - part).astype(np.int64) // step * step

    def read(requests: list[Request]) -> list[Array]:
        return [
            batch.windows(torch.tensor([[[level, *(corner >> level) + (top, left)]]]), (height, width))[0, 0]
            .cpu()
            .numpy()
            for _, level, top, left, height, width in requests
        ]

    hunt = Hunt(hunter, part, Terms(max_reads=_MOST_READS))
    driven(hunt.run(), read)
    guesses, found = hunt.proposals[np.argsort(-hunt.proposals[:, 4])], hunt.objects()
    guesses[:, :2] += corner
    found.boxes[:, :2] += corner
    return guesses, found


def _hits(boxes: Array, classes: Array | None, truths: Array) -> Array:
    """Which boxes (n, 4), in turn, are centred in a true one (m, 5) that is still unmatched."""
    hits, is_free = np.zeros(len(boxes)), np.ones(len(truths), np.bool_)
    centres, halves = truths[:, :2] + truths[:, 2:4] / 2, truths[:, 2:4] / 2
    halves = halves.clip(min=_NEAR_ENOUGH) if classes is None else halves
    for index, box in enumerate(boxes if len(truths) else ()):
        is_open = is_free if classes is None else is_free & (truths[:, 4] == classes[index])
        apart = np.where(is_open, (abs(box[:2] - centres) / halves).max(axis=1), np.inf)
        if apart.min() <= 1:
            hits[index], is_free[apart.argmin()] = 1, False
    return hits


def _judged(rows: Array, boxes: Array, batch: Batch) -> Array:
    """Without the rows that end in no hit, and whose boxes are centred in a region to ignore."""
    regions = batch.ignored.cpu().numpy().reshape(-1, 4)
    offsets = boxes[:, None, :2] - regions[:, :2]
    return rows[(rows[:, -1] > 0) | ~((offsets >= 0) & (offsets <= regions[:, 2:])).all(axis=-1).any(axis=-1)]


def _regressed(rows: Array, prior: Array) -> Tensor:
    """From facts and then an outcome in each row. Only the last weight, a constant's, may be negative."""
    facts, outcomes = rows[:, :-1], rows[:, -1]

    def error(weights: Array) -> tuple[float, Array]:
        logits = facts @ weights
        slope = (sigmoid(logits) - outcomes) @ facts + (weights - prior[0]) / prior[1] ** 2
        return (np.logaddexp(0, logits) - outcomes * logits).sum() + penalty(weights, prior), slope

    bounds = [(0, None)] * (facts.shape[1] - 1) + [(None, None)]
    return torch.from_numpy(minimize(error, prior[0], jac=True, bounds=bounds).x)
