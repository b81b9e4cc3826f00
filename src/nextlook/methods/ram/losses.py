"""Cross-entropy for the observer, and REINFORCE for the policy.

As for EXPAC, an episode is first played without gradients, and its loss is then taken for all steps at once.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Choice, Situation
from nextlook.methods.base import Loss
from nextlook.methods.batch import Batch, Rollout, rollout
from nextlook.methods.ram.policy import GaussianPolicy
from nextlook.methods.ram.settings import ReinforceSettings
from nextlook.methods.recurrent import summed_cross_entropy
from nextlook.nn.layers import evaluating
from nextlook.nn.recurrent import RecurrentObserver


@dataclass(frozen=True)
class RandomLoss:
    observer: RecurrentObserver
    grid: Grid
    steps: int

    def __call__(self, batch: Batch) -> Loss:
        states = _states(self.observer, batch, batch.random_positions(self.grid, self.steps))
        cross_entropy = summed_cross_entropy(self.observer.log_belief(states), batch.labels)
        return Loss(cross_entropy, {"cross_entropy": cross_entropy})


@dataclass(frozen=True)
class ReinforceLoss:
    observer: RecurrentObserver
    policy: GaussianPolicy
    settings: ReinforceSettings
    steps: int

    def __call__(self, batch: Batch) -> Loss:
        settings, controller = self.settings, self.policy.controller
        start, end = settings.deviation
        noise = batch.normal(self.steps, 2)
        played = self.play(batch, noise * (start + (end - start) * min(1, batch.progress)))
        states = _states(self.observer, batch, played.positions)
        log_beliefs = self.observer.log_belief(states)
        returns = discounted(self.rewards(log_beliefs.detach(), batch.labels), settings.discount)
        contexts = self._contexts(states, played.preliminary)
        chosen = slice(self.policy.first == "random", None)
        advantages = (returns - controller.baseline(contexts))[:, chosen]
        terms = {
            "cross_entropy": summed_cross_entropy(log_beliefs, batch.labels),
            "reinforce": reinforce(controller.mean(contexts)[:, chosen], noise[:, chosen], advantages),
            "baseline_error": advantages.square().sum(dim=1).mean(),
        }
        total = terms["cross_entropy"] + settings.policy_weight * terms["reinforce"] + terms["baseline_error"]
        return Loss(total, terms)

    def play(self, batch: Batch, offsets: Tensor) -> Rollout:
        """The policy's episodes, at offsets (batch, steps, 2) from its means."""

        def choose(situation: Situation) -> Choice:
            return self.policy.choose(situation, self.observer, batch.sensor, offsets[:, situation.step])

        with torch.no_grad(), evaluating(self.observer):
            return rollout(self.observer, self.policy, batch, self.steps, choose, last_state=False)

    def rewards(self, log_beliefs: Tensor, labels: Tensor) -> Tensor:
        """What each glimpse (batch, steps) earns, from the beliefs (batch, steps, classes) that follow."""
        if self.settings.reward == "correct":
            is_right = log_beliefs[:, -1].argmax(dim=-1) == labels
            return torch.nn.functional.pad(is_right[:, None].float(), (self.steps - 1, 0))
        truth = log_beliefs.gather(-1, labels[:, None, None].expand(-1, self.steps, 1)).squeeze(-1)
        chance = torch.full_like(truth[:, :1], 1 / log_beliefs.shape[-1]).log()
        return truth.diff(dim=1, prepend=chance)

    def _contexts(self, states: Tensor, gists: Tensor | None) -> Tensor:
        """What (batch, steps, ...) each glimpse was chosen from, given the states after each."""
        memory, contexts = gists, []
        for step, state in enumerate([self.observer.start(len(states)), *states.unbind(dim=1)[:-1]]):
            memory = self.policy.controller.context(state, memory, step)
            contexts.append(memory)
        return torch.stack(contexts, dim=1)


def discounted(rewards: Tensor, discount: float) -> Tensor:
    """The return (batch, steps) from each step on."""
    steps = torch.arange(rewards.shape[1], device=rewards.device)
    return rewards @ (discount ** (steps[:, None] - steps).clamp(min=0).to(rewards)).tril()


def reinforce(means: Tensor, noise: Tensor, advantages: Tensor) -> Tensor:
    """A scalar whose gradient is that of −advantage · log π, for actions `noise` deviations from `means`.

    Both are (batch, steps, 2), and advantages are (batch, steps). The gradient is scaled by the deviation,
    and each step's advantages to a size of 1, so that it stays strong late in an episode and in training.
    """
    weights = advantages.detach() / (advantages.detach().square().mean(dim=0).sqrt() + 1e-6)
    return -(weights[..., None] * noise * means).sum(dim=(1, 2)).mean()


def _states(observer: RecurrentObserver, batch: Batch, positions: Tensor) -> Tensor:
    return observer.unroll(observer.features(batch.glimpses(positions), positions))
