"""Training: play episodes and learn the label and the gain map from the same glimpses."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from nextlook.core.interfaces import Choice, Situation
from nextlook.core.policies import ban_revisits, information_gain
from nextlook.methods.base import Loss
from nextlook.methods.batch import Batch, rollout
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
    summaries: Tensor  # (batch, steps, hidden)
    log_beliefs: Tensor  # (batch, steps + 1, classes)


@dataclass(frozen=True)
class GainLoss:
    observer: PoolingObserver
    policy: LearnedGainPolicy
    thumbnail: nn.Module  # from a summary to a tiny picture of the whole scene
    settings: GainSettings
    steps: int

    def __call__(self, batch: Batch) -> Loss:
        settings, episodes = self.settings, self.play(batch)
        label_loss, cross_entropy = self._label_loss(episodes.log_beliefs, batch.labels)
        terms = {"cross_entropy": cross_entropy, "gain_error": self._gain_error(episodes)}
        total = label_loss + settings.gain_weight * terms["gain_error"]
        if settings.thumbnail_weight and not batch.sensor.features:
            whole = batch.whole((THUMBNAIL_SIDE, THUMBNAIL_SIDE)).mT.flatten(1)
            terms["thumbnail_error"] = (self.thumbnail(episodes.summaries) - whole[:, None]).square().mean()
            total = total + settings.thumbnail_weight * terms["thumbnail_error"]
        return Loss(total, terms)

    def play(self, batch: Batch) -> Episodes:
        """The policy's own episodes, with some glimpses at random. No choice has seen what it will read."""
        observer, policy, settings = self.observer, self.policy, self.settings
        random_share = 1.0 if batch.progress < settings.random_share else settings.exploration
        is_random = batch.uniform(self.steps) < random_share
        is_random[:, 0] |= policy.first == "random"
        lots = batch.uniform(self.steps)
        logits, best_scores = [], []

        def choose(situation: Situation) -> Choice:
            with torch.no_grad():
                log_belief = observer.log_belief(situation.state)
            logits.append(policy.head(situation.state, log_belief, situation.history))
            scores = ban_revisits(
                policy.scores(logits[-1].detach(), log_belief), policy.grid, situation.history
            )
            scores = batch.among_available(scores, policy.grid)
            best_score, best_cell = scores.max(dim=-1)
            best_scores.append(best_score)
            drawn_cell = _drawn(~scores.isneginf(), lots[:, situation.step])
            return Choice(policy.grid.positions[drawn_cell.where(is_random[:, situation.step], best_cell)])

        played = rollout(observer, policy, batch, self.steps, choose)
        summaries = torch.stack(list(map(observer.summary, played.states)), dim=1)
        return Episodes(
            positions=played.positions,
            logits=torch.stack(logits, dim=1),
            best_scores=torch.stack(best_scores, dim=1),
            summaries=summaries[:, 1:],
            log_beliefs=observer.classifier(summaries).log_softmax(dim=-1),
        )

    def _label_loss(self, log_beliefs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """What to minimise, and the plain cross-entropy to report."""
        truth = labels[:, None, None].expand(-1, self.steps + 1, 1)
        losses = cross_entropy = -log_beliefs.gather(-1, truth).mean(dim=(0, 2))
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
