"""Training: play episodes on whole images, and learn the label and the gain map from the same glimpses."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from nextlook.core.interfaces import Sensor
from nextlook.core.policies import ban_revisits, information_gain
from nextlook.methods.base import Batch, Loss
from nextlook.methods.gain.observer import PoolingObserver
from nextlook.methods.gain.policy import LearnedGainPolicy
from nextlook.methods.gain.settings import GainSettings
from nextlook.scenes.resample import resize_batch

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
    sensor: Sensor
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
        if settings.thumbnail_weight and batch.encoded is None:
            whole = _thumbnails(batch.canvases)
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
        state = observer.start(len(batch.labels))
        pooled, summaries = state[:, : settings.features], [observer.summary(state)]
        log_beliefs, logits, best_scores = [observer.log_belief(state)], [], []
        history = batch.labels.new_zeros(len(state), 0, 2)
        for step in range(self.steps):
            logits.append(policy.head(summaries[-1], log_beliefs[-1], history))
            scores = ban_revisits(policy.scores(logits[-1].detach(), log_beliefs[-1]), policy.grid, history)
            scores = batch.among_available(scores, policy.grid)
            best_score, best_cell = scores.max(dim=-1)
            drawn_cell = _drawn(~scores.isneginf(), lots[:, step])
            position = policy.grid.positions[torch.where(is_random[:, step], drawn_cell, best_cell)]
            history = torch.cat([history, position[:, None]], dim=1)
            best_scores.append(best_score)
            glimpses = batch.glimpses(self.sensor, position[:, None])[:, 0]
            pooled = observer.pool(pooled, glimpses, position)
            summaries.append(observer.summarise(pooled))
            log_beliefs.append(observer.classifier(summaries[-1]).log_softmax(dim=-1))
        return Episodes(
            positions=history,
            logits=torch.stack(logits, dim=1),
            best_scores=torch.stack(best_scores, dim=1),
            summaries=torch.stack(summaries[1:], dim=1),
            log_beliefs=torch.stack(log_beliefs, dim=1),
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


def _thumbnails(canvases: Tensor) -> Tensor:
    """Canvases (batch, height, width, channels), each shrunk to a vector."""
    return resize_batch(canvases, THUMBNAIL_SIDE, THUMBNAIL_SIDE).mT.flatten(1)
