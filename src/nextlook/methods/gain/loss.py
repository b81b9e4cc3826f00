"""Training: play episodes and learn the label and the gain map from the same glimpses.

No position is chosen with knowledge of what it holds, so each glimpse is a fair sample of its position's
gain. Squared error makes the map the mean of those samples. Absolute error would give the median, which is
near zero wherever a glimpse only sometimes matters.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from nextlook.core.interfaces import Choice, Observer, Situation
from nextlook.core.policies import ban_revisits, information_gain
from nextlook.methods.base import Loss
from nextlook.methods.batch import Batch, rollout
from nextlook.methods.gain.fused import MOST_CELLS
from nextlook.methods.gain.observer import PoolingObserver
from nextlook.methods.gain.policy import LearnedGainPolicy
from nextlook.methods.gain.settings import GainSettings

THUMBNAIL_SIDE = 4


@dataclass(frozen=True)
class Episodes:
    """Entry t belongs to glimpse t. What has one more entry begins before the first glimpse."""

    positions: Tensor  # (batch, steps, 2)
    logits: Tensor  # (batch, steps, maps, knots), of the maps that each glimpse could have been chosen by
    best_scores: Tensor  # (batch, steps), the peaks of those maps
    summaries: Tensor  # (batch, steps + 1, hidden)
    log_beliefs: Tensor  # (batch, steps + 1, classes)


class _Tracker(Observer):
    """The observer for one rollout. Its state is just the summary, and it keeps the rest to itself.

    Joining the two into one state, and parting them again, takes a tenth of a batch's time.
    """

    def __init__(self, observer: PoolingObserver) -> None:
        super().__init__()
        self.observer = observer

    def start(self, batch: int) -> Tensor:
        self.pooled, summary = self.observer.start(batch).split(self.observer.sizes, dim=-1)
        self.coverage = summary.new_zeros(batch, len(self.observer.knots))
        return summary

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        self.pooled = self.observer.pool(self.pooled, glimpses, positions)
        self.coverage = self.coverage + self.observer.knots.weights(positions)
        return self.observer.summarise(self.pooled)

    def log_belief(self, state: Tensor) -> Tensor:
        return self.observer.classifier(state).log_softmax(dim=-1)


@dataclass(frozen=True)
class GainLoss:
    observer: PoolingObserver
    policy: LearnedGainPolicy
    thumbnail: nn.Module  # from a summary to a tiny picture of the whole scene
    settings: GainSettings
    steps: int
    label_loss: Callable[[Tensor, Tensor], Tensor]  # the task's, of log-beliefs and labels

    def __call__(self, batch: Batch) -> Loss:
        settings, episodes = self.settings, self.play(batch)
        label_loss, cross_entropy = self._label_loss(episodes.log_beliefs, batch.labels)
        terms = {"cross_entropy": cross_entropy, "gain_error": self._gain_error(episodes)}
        total = label_loss + settings.gain_weight * terms["gain_error"]
        if settings.thumbnail_weight and not batch.sensor.features:
            whole = batch.whole((THUMBNAIL_SIDE, THUMBNAIL_SIDE)).mT.flatten(1)
            terms["thumbnail_error"] = (
                (self.thumbnail(episodes.summaries)[:, 1:] - whole[:, None]).square().mean()
            )
            total = total + settings.thumbnail_weight * terms["thumbnail_error"]
        return Loss(total, terms)

    def play(self, batch: Batch) -> Episodes:
        """The policy's own episodes, with some glimpses at random. No choice has seen what it will read."""
        observer, policy, settings = self.observer, self.policy, self.settings
        random_share = 1.0 if batch.progress < settings.random_share else settings.exploration
        is_random = batch.uniform(self.steps) < random_share
        is_random[:, 0] |= policy.first == "random"
        lots = batch.uniform(self.steps)
        logits, best_scores, tracker = [], [], _Tracker(observer)
        to_cells = observer.knots.weights(policy.grid.positions).T if len(policy.grid) <= MOST_CELLS else None

        def choose(situation: Situation) -> Choice:
            with torch.no_grad():
                log_belief = tracker.log_belief(situation.state)
            logits.append(policy.head.from_coverage(situation.state, log_belief, tracker.coverage))
            scores = policy.scores(logits[-1].detach(), log_belief, to_cells)
            scores = batch.among_available(ban_revisits(scores, policy.grid, situation.history), policy.grid)
            best_score, best_cell = scores.max(dim=-1)
            best_scores.append(best_score)
            drawn_cell = _drawn(~scores.isneginf(), lots[:, situation.step])
            return Choice(policy.grid.positions[drawn_cell.where(is_random[:, situation.step], best_cell)])

        played = rollout(tracker, policy, batch, self.steps, choose)
        summaries = torch.stack(played.states, dim=1)
        return Episodes(
            positions=played.positions,
            logits=torch.stack(logits, dim=1),
            best_scores=torch.stack(best_scores, dim=1),
            summaries=summaries,
            log_beliefs=observer.classifier(summaries).log_softmax(dim=-1),
        )

    def _label_loss(self, log_beliefs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """What to minimise, and the plain cross-entropy to report."""
        losses = cross_entropy = self.label_loss(log_beliefs, labels).mean(dim=0)
        if share := self.settings.distillation:
            # The last belief, which has seen the most, is a softer target for those before it.
            softer = -(log_beliefs[:, -1:].detach().exp() * log_beliefs[:, :-1]).sum(dim=-1).mean(dim=0)
            losses = torch.cat([cross_entropy[:-1].lerp(softer, share), cross_entropy[-1:]])
        # The belief before any glimpse counts like the first: it learns the classes' frequencies.
        steps = torch.arange(self.steps + 1, device=labels.device)
        emphasis = steps.clamp(min=1) ** self.settings.late_emphasis
        return (losses * emphasis).sum() / emphasis[1:].sum(), cross_entropy[1:].mean()

    def _gain_error(self, episodes: Episodes) -> Tensor:
        """Each glimpse is one sample of its position's gain. Squared error makes the map their mean."""
        before, after = episodes.log_beliefs[:, :-1].detach(), episodes.log_beliefs[:, 1:].detach()
        targets = [information_gain(after, before)]
        if self.policy.planning:
            targets.append(pad(episodes.best_scores[:, 1:], (0, 1)))  # nothing follows the last glimpse
        predicted = self.policy.head.at(episodes.logits, before, episodes.positions)
        return (predicted - torch.stack(targets, dim=-1)).square().sum(dim=-1).mean()


def _drawn(allowed: Tensor, lots: Tensor) -> Tensor:
    """One (batch,) of the allowed cells (batch, cells), uniformly, by lots (batch,) from 0 to 1."""
    counts = allowed.cumsum(dim=-1)
    return (counts <= (lots[:, None] * counts[:, -1:]).long()).sum(dim=-1)
