"""EXPAC's training losses (section 4, algorithm 2)."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from nextlook.core.interfaces import Sensor
from nextlook.core.policies import ban_revisits
from nextlook.methods.base import Batch, Loss
from nextlook.methods.expac.content import Seen
from nextlook.methods.expac.policy import SampledGainPolicy
from nextlook.methods.expac.posterior import sampled_divergence
from nextlook.methods.expac.settings import ExpacSettings
from nextlook.nn.layers import evaluating
from nextlook.nn.recurrent import RecurrentObserver


@dataclass(frozen=True)
class ExpacLosses:
    """One loss for each stage. Each is summed over steps and averaged over images."""

    sensor: Sensor
    observer: RecurrentObserver
    policy: SampledGainPolicy
    settings: ExpacSettings
    steps: int

    def classifier(self, batch: Batch) -> Loss:
        """Equation 1 on random glimpses. It reaches F, R and C."""
        _, _, states = self._random_episode(batch)
        cross_entropy = self._cross_entropy(states, batch.labels)
        return Loss(cross_entropy, {"cross_entropy": cross_entropy})

    def vae(self, batch: Batch) -> Loss:
        """−ELBO on random glimpses. It reaches S and D."""
        with torch.no_grad():
            cells, features, states = self._random_episode(batch)
        predicted, divergence = self._predict(states, batch)
        errors = [
            self._misfit(prediction, Seen(batch.canvases, cells[:, :seen], features[:, :seen]))
            for seen, prediction in enumerate(predicted.unbind(dim=1), start=1)
        ]
        terms = {"reconstruction": torch.stack(errors).sum(), "divergence": divergence}
        return Loss(terms["reconstruction"] + divergence, terms)

    def joint(self, batch: Batch) -> Loss:
        """−ELBO + λ · cross-entropy on the policy's own glimpses. It reaches everything."""
        with evaluating(self.observer) if self.settings.freeze_statistics else nullcontext():
            terms = self._own_episode(batch)
        elbo = -terms["reconstruction"] - terms["divergence"]
        return Loss(self.settings.class_weight * terms["cross_entropy"] - elbo, terms)

    def _random_episode(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Cells (batch, steps), their features (batch, steps, features), and states (batch, steps, hidden)."""
        cells = batch.uniform(len(self.policy.grid)).topk(self.steps).indices
        features = self._features(batch, cells)
        states = [self.observer.start(len(cells))]
        for step_features in features.unbind(dim=1):
            states.append(self.observer.fold(states[-1], step_features))
        return cells, features, torch.stack(states[1:], dim=1)

    def _own_episode(self, batch: Batch) -> dict[str, Tensor]:
        """The three terms of the joint loss. A step's one sample serves its ELBO and the next choice."""
        state = self.observer.start(len(batch.labels))
        cell = batch.uniform(len(self.policy.grid)).argmax(dim=-1, keepdim=True)
        cells, features, states, errors, divergences = [], [], [], [], []
        for step in range(self.steps):
            cells.append(cell)
            features.append(self._features(batch, cell))
            state = self.observer.fold(state, features[-1].squeeze(1))
            states.append(state)
            seen = Seen(batch.canvases, torch.cat(cells, dim=1), torch.cat(features, dim=1))
            predicted, divergence = self._predict(state, batch)
            errors.append(self._misfit(predicted, seen))
            divergences.append(divergence)
            if step + 1 < self.steps:
                cell = self._next_cell(state, predicted, seen, batch)
        return {
            "cross_entropy": self._cross_entropy(torch.stack(states, dim=1), batch.labels),
            "reconstruction": torch.stack(errors).sum(),
            "divergence": torch.stack(divergences).sum(),
        }

    def _next_cell(self, state: Tensor, predicted: Tensor, seen: Seen, batch: Batch) -> Tensor:
        """The cell (batch, 1) of highest gain or, for an exploring image, a random one."""
        policy = self.policy
        scores = batch.uniform(len(policy.grid))
        greedy = batch.uniform() >= self.settings.exploration
        scores[greedy] = policy.look_ahead(
            state.detach()[greedy], predicted.detach()[greedy], self.observer, self.sensor
        )
        if not policy.content.allows_revisits:
            scores = ban_revisits(scores, policy.grid, policy.grid.positions[seen.cells])
        return scores.argmax(dim=-1, keepdim=True)

    def _features(self, batch: Batch, cells: Tensor) -> Tensor:
        positions = self.policy.grid.positions[cells]
        return self.observer.features(self.sensor.cut(batch.canvases, positions), positions)

    def _predict(self, states: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """One prediction (batch, ..., *shape) for each state (batch, ..., hidden), and their KL term."""
        noise = batch.normal(*states.shape[1:-1], self.policy.posterior.latents)
        z, log_det = self.policy.posterior(states, noise)
        predicted = self.policy.decoder(z.flatten(0, -2)).unflatten(0, z.shape[:-1])
        return predicted, sampled_divergence(noise, z, log_det).sum() / len(states)

    def _misfit(self, predicted: Tensor, seen: Seen) -> Tensor:
        return -self.policy.content.log_likelihood(predicted, seen, self.policy.grid).mean()

    def _cross_entropy(self, states: Tensor, labels: Tensor) -> Tensor:
        log_beliefs = self.observer.log_belief(states).sum(dim=1)  # (batch, classes), summed over steps
        return torch.nn.functional.nll_loss(log_beliefs, labels)
