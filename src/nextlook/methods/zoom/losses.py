"""Training: first learn to find evidence and to name it, and then what beliefs and gains that is worth."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    nll_loss,
    pad,
    poisson_nll_loss,
    softplus,
)

from nextlook.core.interfaces import Choice, Situation
from nextlook.core.policies import information_gain
from nextlook.methods.base import Loss
from nextlook.methods.batch import Batch, rollout
from nextlook.methods.zoom.networks import MARGIN
from nextlook.methods.zoom.observer import VotingObserver
from nextlook.methods.zoom.policy import Descent
from nextlook.methods.zoom.proposals import Beams, beams
from nextlook.methods.zoom.settings import ZoomSettings
from nextlook.methods.zoom.views import (
    Views,
    closeness,
    lattice,
    places_anywhere,
    places_in_boxes,
    signed,
)

_WINDOW = 16  # the side of the pieces of the overview on which its map trains
_ON, _OFF = 0.2, 1e-4  # of closeness. A patch between the two cuts a box, and teaches nothing.
_LEAST_PROMISE = 0.1  # maps that promise less have learned nothing yet, and novelty goes on
_ENCODED = 0.25  # the least share of a batch that a backbone sees
_WEIGHT = 4.0  # of the terms that have a target for each patch or cell


@dataclass(frozen=True)
class SearchLoss:
    observer: VotingObserver
    policy: Descent
    settings: ZoomSettings
    slack: float = 3 / 16  # of a patch's side, by which it may miss the centre of its evidence
    mined: int = 0  # random patches of each scene, of which the most suspect join those proposed

    def __call__(self, batch: Batch) -> Loss:
        settings, pyramid = self.settings, self.policy.pyramid
        finest, has_boxes = pyramid.levels[-1], batch.boxes[..., 0].isfinite().any(dim=1)
        is_known = has_boxes | (batch.labels == settings.empty_class)
        cold, found = self._search(batch)
        proposed = torch.cat([self._suspects(batch), found[-1]], dim=1) if self.mined else found[-1]
        given = places_in_boxes(batch, 4 if is_known.any() else 1)

        places = torch.cat([given, self._places(proposed)], dim=1)
        places = places + signed(batch, places.shape[1], 2) * self.slack * (pyramid.patch << finest)
        views = self._views(batch, places, finest, pyramid.patch, given.shape[1])
        # A backbone gets the search going. Later most scenes go without it, which is several times faster,
        # and makes the reader's own layers learn what the backbone cannot tell apart.
        encoded = math.ceil(max(cold, _ENCODED) * len(batch)) * places.shape[1]
        logits = self.observer.reader(views.pixels.flatten(0, 1), encoded)
        log_votes = logits.log_softmax(dim=-1).unflatten(0, places.shape[:2])
        terms = self._reading(batch, log_votes, places, proposed, is_known, cold)

        # The maps learn where the boxes are. Without any, the reads stand in, as far as they favour a class.
        marks, worth = batch.boxes, torch.ones_like(batch.boxes[..., 0])
        if not is_known.all():
            votes = log_votes[:, given.shape[1] :, :-1].detach().exp()
            marks = torch.cat([marks, pad(places[:, given.shape[1] :], (0, 2))], dim=1)
            worth = torch.cat([worth, (votes.amax(dim=-1) - votes.amin(dim=-1)) * ~is_known[:, None]], dim=1)
        errors = [
            self._map_error(batch, depth, given, found[max(0, depth - 1)], marks, worth)
            for depth in range(len(found))
        ]
        terms["map_error"] = _WEIGHT * torch.stack(errors).sum()
        return Loss(torch.stack([*terms.values()]).sum(), terms)

    def _search(self, batch: Batch) -> tuple[float, list[Tensor]]:
        """Until the reader knows something the maps have nothing to learn from, so novelty proposes.

        The result is the share of scenes that followed it, and the beam's positions at each level.
        """
        settings, tone = self.settings, self.observer.reader.tone

        def search(cold: float) -> Beams:
            width = round(settings.places + cold * (settings.novel_places - settings.places))
            return beams(self.policy, batch, tone, width, by_novelty=math.ceil(cold * len(batch)))

        if not settings.novelty_share:
            return 0.0, search(0).positions
        found = search(cold := min(1.0, max(0.0, 2 - 2 * batch.progress / settings.novelty_share)))
        return (cold, found.positions) if found.promise > _LEAST_PROMISE else (1.0, search(1).positions)

    def _reading(
        self, batch: Batch, log_votes: Tensor, places: Tensor, proposed: Tensor, is_known: Tensor, cold: float
    ) -> dict[str, Tensor]:
        """The reader learns from the label through the tally, and patch by patch where boxes tell."""
        count, nothing = proposed.shape[1], self.observer.classes
        log_belief = self.observer.tally(log_votes[:, -count:, :-1].exp(), proposed, reads=math.inf)
        on, nearest = closeness(places, batch.boxes, self.policy.pyramid.levels[-1]).max(dim=-1)
        wanted = batch.box_labels.gather(1, nearest)
        wanted = wanted.where((on > _ON) & (wanted != self.settings.empty_class), nothing)
        is_clear = is_known[:, None] & ((on > _ON) | (on < _OFF))
        # Where the proposals missed the boxes, nothing that was read explains the label.
        is_missed = (on[:, -count:].amax(dim=1) < 0.01) & (on.amax(dim=1) > _ON)
        if self.settings.empty_class < 0:
            guessing = cold * _guess_errors(log_votes[:, -count:], batch.labels)
        else:
            guessing = (
                0.5 * bool(self.settings.novelty_share) * _miss_errors(log_votes[:, -count:], batch.labels)
            )
        return {
            "cross_entropy": (nll_loss(log_belief, batch.labels, reduction="none") * ~is_missed).mean(),
            "patch_error": _WEIGHT * (nll_loss(log_votes.mT, wanted, reduction="none") * is_clear).mean(),
            "guess_error": (guessing * ~is_known).mean(),
        }

    def _map_error(
        self, batch: Batch, depth: int, given: Tensor, read: Tensor, marks: Tensor, worth: Tensor
    ) -> Tensor:
        """The overview's map trains on windows around its choices, and the others on whole patches."""
        pyramid = self.policy.pyramid
        level, side = pyramid.levels[depth], pyramid.patch if depth else _WINDOW
        if depth:
            given = given[:, :1] + signed(batch, 1, 2) * 0.4 * (side << level)
            others = [self._places(read[:, :5])]
        else:
            given, others = given.repeat(1, 2, 1), [self._places(read), places_anywhere(batch, 2)]
        places = torch.cat([given, *others], dim=1)
        places = places + signed(batch, places.shape[1], 2) * 2 * 2**level
        views, network = self._views(batch, places, level, side, given.shape[1]), self.policy.maps[depth]
        if depth:
            logits, cells = (
                self.policy.child_logits(depth, views.pixels.flatten(0, 1)),
                lattice(side, pyramid.cell(depth), places),
            )
        else:
            logits, cells = (
                network(views.pixels.flatten(0, 1), padded=False),
                lattice(side - 2 * MARGIN, 1, places),
            )
        # Above the finest level a child need only hold the evidence, and not be centred on it.
        child = pyramid.levels[depth + 1]
        near = closeness(views.spots(cells).flatten(1, 2), marks, child + 0.75 * (child > pyramid.levels[-1]))
        return binary_cross_entropy_with_logits(
            logits.reshape(len(batch), -1), (near * worth[:, None]).amax(dim=-1)
        )

    def _views(self, batch: Batch, places: Tensor, level: int, side: int, given: int) -> Views:
        """Only where some scenes are known to be empty can a box's surroundings be taken for irrelevant."""
        # For the overview's specks, shrinking a finer level gives new phases without blur.
        source = level - (level == self.policy.pyramid.levels[0])
        views = Views.at(batch, places, level, source, side, self.settings, self.observer.reader.tone.black)
        if self.settings.empty_class < 0 or not self.settings.pasting:
            return views
        return views.pasted(batch, given, self.settings.pasting)

    def _places(self, positions: Tensor) -> Tensor:
        return (
            (positions[..., 1:] + self.policy.pyramid.patch // 2) << positions[..., :1].clamp(min=0)
        ).float()

    @torch.no_grad()
    def _suspects(self, batch: Batch) -> Tensor:
        finest, patch = self.policy.pyramid.levels[-1], self.policy.pyramid.patch
        positions = pad(
            (places_anywhere(batch, self.mined).long() >> finest) - patch // 2, (1, 0), value=finest
        )
        votes = self.observer.votes(batch.windows(positions, (patch, patch)).flatten(0, 1))
        best = votes.amax(dim=-1).view(len(batch), -1).topk(3).indices
        return positions.take_along_dim(best[..., None], dim=1)


def _guess_errors(log_votes: Tensor, labels: Tensor) -> Tensor:
    """(batch,). Early votes do only harm, so left alone all patches learn to say "nothing", for good.

    These two terms cannot be silenced. The label must get most of whatever votes there are, which finds one
    telling patch among many. And each patch guesses the label, and votes as far as that guess is news.
    """
    pooled = cross_entropy(log_votes[..., :-1].logsumexp(dim=1), labels, reduction="none")
    log_voting = log_votes[..., :-1].logsumexp(dim=-1)
    log_guesses = log_votes[..., :-1] - log_voting[..., None]
    average = (guesses := log_guesses.detach().exp()).mean(dim=(0, 1))
    news = ((guesses - average) / (1 - average).clamp(min=1e-3)).amax(dim=-1).clamp(0.02, 1)
    errors = nll_loss(log_guesses.mT, labels[:, None].expand(news.shape), reduction="none")
    return pooled + (errors - news * log_voting - (1 - news) * log_votes[..., -1]).mean(dim=1)


def _miss_errors(log_votes: Tensor, labels: Tensor) -> Tensor:
    """(batch,). Empty scenes teach every patch to say "nothing". In the others, some patch must not."""
    log_odds = log_votes.take_along_dim(labels[:, None, None], dim=-1)[..., 0] - log_votes[..., -1]
    return softplus(-log_odds.logsumexp(dim=1))


@dataclass(frozen=True)
class NatsLoss:
    """On real episodes. It reaches only the tally and the policy's scale."""

    observer: VotingObserver
    policy: Descent

    def __call__(self, batch: Batch) -> Loss:
        observer, policy, facts = self.observer, self.policy, []

        def choose(situation: Situation) -> Choice:
            choice, known = policy.decide(situation, observer)
            facts.extend([] if known is None else [known])
            return replace(choice, scores=None)  # which would hold every step's map in memory

        with torch.no_grad():
            played = rollout(observer, policy, batch, policy.steps, choose)
        log_beliefs = torch.stack(list(map(observer.log_belief, played.states[1:])), dim=1)
        gains = information_gain(log_beliefs[:, 1:], log_beliefs[:, :-1]).detach().clamp(min=0)
        parents = batch.labels.new_tensor(policy.pyramid.parents(played.positions.cpu().numpy()))[:, 1:] - 1
        for step in reversed(range(gains.shape[1])):  # a read is worth what the reads under it gain
            gains.scatter_add_(
                1, parents[:, step, None].clamp(min=0), gains[:, step, None] * (parents[:, step, None] >= 0)
            )
        # Poisson's loss is least at the mean, which is what a gain map promises. Weights that depend only on
        # the prediction keep that, and give small gains a say.
        log_nats = policy.log_gain(torch.stack(facts, dim=1))
        weights = (log_nats.detach().exp() + 1e-3).rsqrt()
        terms = {
            "cross_entropy": nll_loss(log_beliefs.mT, batch.labels[:, None].expand(-1, policy.steps)),
            "gain_error": (poisson_nll_loss(log_nats, gains, reduction="none") * weights).mean(),
        }
        return Loss(terms["cross_entropy"] + terms["gain_error"], terms)
