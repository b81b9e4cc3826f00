"""EXPAC's training losses (section 4, algorithm 2).

No gradient passes through a choice of position. So an episode is first played without gradients, and its
loss is then worked out for all steps at once, which is faster than step by step.
"""

from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor

from nextlook.core.interfaces import Choice, Situation
from nextlook.methods.base import Loss
from nextlook.methods.batch import Batch, rollout
from nextlook.methods.expac.content import EVERY_CELL, Cells, Seen, masked_log_likelihood
from nextlook.methods.expac.decoders import LocalDecoder
from nextlook.methods.expac.guide import Guide
from nextlook.methods.expac.policy import SampledGainPolicy
from nextlook.methods.expac.posterior import sampled_divergence
from nextlook.methods.expac.settings import ExpacSettings
from nextlook.methods.recurrent import summed_cross_entropy
from nextlook.nn.layers import evaluating
from nextlook.nn.recurrent import RecurrentObserver, running_maxima

_GUIDES_START = 0.02  # of the joint stage, in which every batch teaches it
# The VAE learns only the cells that are seen, and the policy looks only where the VAE imagines something.
_VAE_EXPLORATION = 0.6
_OF_VAE, _OF_PROCESS = ("reconstruction", "divergence"), ("unseen_reconstruction", "scene_divergence")
_TERMS = {"partial-vae": _OF_VAE, "neural-process": _OF_PROCESS, "both": _OF_VAE + _OF_PROCESS}


@dataclass(frozen=True)
class ExpacLosses:
    """One loss for each stage. Each is summed over steps and averaged over images."""

    observer: RecurrentObserver
    policy: SampledGainPolicy
    sampler: SampledGainPolicy  # `policy` with one sample a step
    settings: ExpacSettings
    steps: int
    guide: Guide | None = None

    def classifier(self, batch: Batch) -> Loss:
        """Equation 1, −Σₜ log p(y | hₜ), on random glimpses. It reaches F and C, and R if it may."""
        positions = batch.random_positions(self.policy.grid, self.steps)
        unroll = running_maxima if self.settings.aggregator_start == "maximum" else self.observer.unroll
        states = unroll(self.observer.features(batch.glimpses(positions), positions))
        cross_entropy = self._cross_entropy(states, batch)
        return Loss(cross_entropy, {"cross_entropy": cross_entropy})

    def vae(self, batch: Batch) -> Loss:
        """−ELBO on random glimpses. It reaches S and D."""
        with torch.no_grad():
            positions = batch.random_positions(self.policy.grid, self.steps)
            seen, states = self._observe(batch, positions, self.settings.elbo_images)
        terms = self._elbo_terms(seen, states, batch)
        return Loss(torch.stack([*terms.values()]).sum(), terms)

    def joint(self, batch: Batch) -> Loss:
        """−ELBO + λ · cross-entropy on the policy's own glimpses. It reaches everything."""
        if self.guide is not None:
            return self._guided(batch)
        seen, states = self._observe(batch, self._own_positions(batch))
        cross_entropy, few = self._cross_entropy(states, batch), slice(self.settings.elbo_images)
        seen = Seen(seen.canvases[few], seen.positions[few], seen.features[few])
        terms = self._elbo_terms(seen, states[few], batch)
        total = self.settings.class_weight * cross_entropy + torch.stack([*terms.values()]).sum()
        return Loss(total, {"cross_entropy": cross_entropy, **terms})

    def _guided(self, batch: Batch) -> Loss:
        """The same, on the guide's glimpses. Only some batches have more than the cross-entropy."""
        assert self.guide is not None
        settings, observer, few = self.settings, self.observer, slice(self.settings.elbo_images)
        share = settings.elbo_batches if batch.progress > _GUIDES_START else 1
        has_elbo = Random(batch.progress).random() < share  # a draw on which all ranks agree
        exploration = torch.full([len(batch), 1], settings.exploration, device=batch.labels.device)
        if has_elbo:
            exploration[few].clamp_(min=_VAE_EXPLORATION)
        positions = self.guide.positions(observer, self.policy.grid, batch, self.steps, exploration)
        features = observer.features(batch.glimpses(positions), positions)
        cross_entropy = self._cross_entropy(running_maxima(features), batch)
        if not has_elbo:
            left_out = dict.fromkeys(["guide_error", *_TERMS[settings.objective]], 0 * cross_entropy.detach())
            return Loss(settings.class_weight * cross_entropy, {"cross_entropy": cross_entropy, **left_out})
        states = observer.unroll(features[few])
        terms = self._elbo_terms(Seen(batch.whole()[few], positions[few], features[few]), states, batch)
        rows = torch.arange(len(states), device=states.device)
        asked = states[rows, rows % max(1, self.steps - 1)].detach()  # one step of each episode
        gains = self.sampler.expected_gain(asked, batch.seeds()[few], observer, batch.sensor)
        guide_error = self.guide.error(asked, gains)
        total = settings.class_weight * (cross_entropy + guide_error) + torch.stack([*terms.values()]).sum()
        terms = {name: term / share for name, term in {"guide_error": guide_error, **terms}.items()}
        return Loss(total, {"cross_entropy": cross_entropy, **terms})  # so that their means are right

    def _own_positions(self, batch: Batch) -> Tensor:
        """Where (batch, steps, 2) the policy looks."""

        def choose(situation: Situation) -> Choice:
            return self.sampler.choose(situation, self.observer, batch.sensor, self._candidates(batch))

        with torch.no_grad(), evaluating(self.observer):
            return rollout(self.observer, self.sampler, batch, self.steps, choose, last_state=False).positions

    def _candidates(self, batch: Batch) -> Cells:
        """A random few of a fine grid's cells, and never so few that all could have been visited."""
        cells, most = len(self.policy.grid), self.settings.training_candidates
        if most is None or cells <= most:
            return EVERY_CELL
        return torch.randperm(cells, generator=batch.generator)[: max(most, self.steps)]

    def _observe(self, batch: Batch, positions: Tensor, images: int | None = None) -> tuple[Seen, Tensor]:
        """What is at positions (batch, steps, 2), and the state (batch, steps, hidden) after each."""
        features = self.observer.features(batch.glimpses(positions)[:images], positions[:images])
        return Seen(batch.whole()[:images], positions[:images], features), self.observer.unroll(features)

    def _elbo_terms(self, seen: Seen, states: Tensor, batch: Batch) -> dict[str, Tensor]:
        """The terms whose sum is −ELBO, of either generative model or of both."""
        terms: dict[str, Tensor] = {}
        if self.settings.objective != "neural-process":
            terms |= self._partial_vae(seen, states, batch)
        if self.settings.objective != "partial-vae":
            terms |= self._neural_process(seen, states, batch)
        return terms

    def _partial_vae(self, seen: Seen, states: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Equation 2, −ELBO = −E log p(seen | z) + KL[q(z | h) ‖ p(z)], from one sample a step."""
        policy = self.policy
        noise = batch.normal(self.steps, policy.posterior.latents)[: len(states)]
        z, log_det = policy.posterior(states, noise)
        # Decoded a step at a time, which keeps the maps inside a CPU's cache.
        log_likelihoods = [
            self._log_likelihood(latents, seen.first(step))
            for step, latents in enumerate(z.unbind(dim=1), start=1)
        ]
        return {
            "reconstruction": self._reconstruction(log_likelihoods),
            "divergence": sampled_divergence(noise, z, log_det).sum(dim=1).mean(),
        }

    def _neural_process(self, seen: Seen, states: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Equation 8, −E log p(unseen | z) + KL[q(z | h, scene) ‖ q(z | h)], from one sample a step."""
        policy, content = self.policy, self.policy.content
        scenes = content.whole(seen, policy.grid, self.observer, batch.sensor)
        noise = batch.normal(self.steps, policy.posterior.latents)[: len(states)]
        informed, divergence = policy.get_submodule("scene_encoder")(scenes, states, noise)
        z, _ = policy.posterior(states, informed)
        log_likelihoods = [
            masked_log_likelihood(
                policy.decoder(latents), scenes, ~content.mask(seen.first(step), policy.grid)
            )
            for step, latents in enumerate(z.unbind(dim=1), start=1)
        ]
        return {
            "unseen_reconstruction": self._reconstruction(log_likelihoods),
            "scene_divergence": divergence.sum(dim=1).mean(),
        }

    def _log_likelihood(self, latents: Tensor, seen: Seen) -> Tensor:
        policy = self.policy
        if not isinstance(policy.decoder, LocalDecoder):
            return policy.content.log_likelihood(policy.decoder(latents), seen, policy.grid)
        predicted = policy.decoder.at(latents, policy.grid.cells(seen.positions))  # no other cell counts
        return -0.5 * (predicted - seen.features.detach()).square().sum(dim=(1, 2))

    def _reconstruction(self, log_likelihoods: list[Tensor]) -> Tensor:
        return -(self.settings.content_scale**2) * torch.stack(log_likelihoods).sum(dim=0).mean()

    def _cross_entropy(self, states: Tensor, batch: Batch) -> Tensor:
        return summed_cross_entropy(self.observer.log_belief(states), batch.labels)
