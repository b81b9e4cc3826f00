"""EXPAC's training losses (section 4, algorithm 2).

No gradient passes through a choice of position. So an episode is first played without gradients, and its
loss is then worked out for all steps at once, which is faster than step by step.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from nextlook.core.interfaces import Sensor, Situation
from nextlook.methods.base import Batch, Loss
from nextlook.methods.expac.content import EVERY_CELL, Cells, Seen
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
    guide: SampledGainPolicy  # `policy` with one sample a step
    settings: ExpacSettings
    steps: int

    def classifier(self, batch: Batch) -> Loss:
        """Equation 1 on random glimpses. It reaches F, R and C."""
        _, states = self._observe(batch, self._random_positions(batch))
        cross_entropy = self._cross_entropy(states, batch)
        return Loss(cross_entropy, {"cross_entropy": cross_entropy})

    def vae(self, batch: Batch) -> Loss:
        """−ELBO on random glimpses. It reaches S and D."""
        with torch.no_grad():
            seen, states = self._observe(batch, self._random_positions(batch))
        terms = self._elbo_terms(seen, states, batch)
        return Loss(terms["reconstruction"] + terms["divergence"], terms)

    def joint(self, batch: Batch) -> Loss:
        """−ELBO + λ · cross-entropy on the policy's own glimpses. It reaches everything."""
        seen, states = self._observe(batch, self._own_positions(batch))
        terms = {"cross_entropy": self._cross_entropy(states, batch), **self._elbo_terms(seen, states, batch)}
        elbo = -terms["reconstruction"] - terms["divergence"]
        return Loss(self.settings.class_weight * terms["cross_entropy"] - elbo, terms)

    def _random_positions(self, batch: Batch) -> Tensor:
        """(batch, steps, 2), without revisits."""
        grid = self.policy.grid
        return grid.positions[batch.uniform(len(grid)).topk(self.steps).indices]

    @torch.no_grad()
    def _own_positions(self, batch: Batch) -> Tensor:
        """Where (batch, steps, 2) the policy looks."""
        canvases, seeds = batch.canvases, batch.seeds()
        state, history = (
            self.observer.start(len(seeds)),
            self.policy.grid.positions.new_zeros(len(seeds), 0, 2),
        )
        with evaluating(self.observer):
            for step in range(self.steps):
                if step:
                    latest = history[:, -1:]
                    state = self.observer.update(state, self.sensor.cut(canvases, latest)[:, 0], latest[:, 0])
                situation = Situation(state, history, seeds)
                choice = self.guide.choose(situation, self.observer, self.sensor, self._candidates(batch))
                history = torch.cat([history, choice.positions[:, None]], dim=1)
        return history

    def _candidates(self, batch: Batch) -> Cells:
        """A random few of a fine grid's cells, and never so few that all could have been visited."""
        cells, most = len(self.policy.grid), self.settings.training_candidates
        if most is None or cells <= most:
            return EVERY_CELL
        return torch.randperm(cells, generator=batch.generator)[: max(most, self.steps)]

    def _observe(self, batch: Batch, positions: Tensor) -> tuple[Seen, Tensor]:
        """What is at positions (batch, steps, 2), and the state (batch, steps, hidden) after each."""
        features = self.observer.features(self.sensor.cut(batch.canvases, positions), positions)
        states = [self.observer.start(len(positions))]
        for step_features in features.unbind(dim=1):
            states.append(self.observer.fold(states[-1], step_features))
        return Seen(batch.canvases, positions, features), torch.stack(states[1:], dim=1)

    def _elbo_terms(self, seen: Seen, states: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Equation 2, from one sample a step."""
        policy = self.policy
        noise = batch.normal(self.steps, policy.posterior.latents)
        z, log_det = policy.posterior(states, noise)
        # Decoded a step at a time, which keeps the maps inside a CPU's cache.
        log_likelihoods = [
            policy.content.log_likelihood(policy.decoder(latents), seen.first(step), policy.grid)
            for step, latents in enumerate(z.unbind(dim=1), start=1)
        ]
        return {
            "reconstruction": -torch.stack(log_likelihoods).sum(dim=0).mean(),
            "divergence": sampled_divergence(noise, z, log_det).sum(dim=1).mean(),
        }

    def _cross_entropy(self, states: Tensor, batch: Batch) -> Tensor:
        log_beliefs = self.observer.log_belief(states).sum(dim=1)  # (batch, classes), summed over steps
        return torch.nn.functional.nll_loss(log_beliefs, batch.labels)
