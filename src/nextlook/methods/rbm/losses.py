"""The training update of figure 2A, and the pretraining of section 6.3."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from nextlook.core.interfaces import Choice, Situation
from nextlook.core.policies import FixedPolicy, ban_revisits
from nextlook.methods.base import Loss
from nextlook.methods.batch import Batch, rollout
from nextlook.methods.rbm.connections import Connections
from nextlook.methods.rbm.controller import Controller
from nextlook.methods.rbm.generative import Generative, categorical_sample, running_states
from nextlook.methods.rbm.inputs import Preprocessor
from nextlook.methods.rbm.machine import ThirdOrderRbm
from nextlook.methods.rbm.settings import RbmSettings


@dataclass(frozen=True)
class RbmLosses:
    machine: ThirdOrderRbm
    policy: Controller | FixedPolicy
    settings: RbmSettings
    steps: int

    def pretraining(self, front: Preprocessor, batch: Batch) -> Loss:
        """Contrastive divergence in the preprocessing layer, on glimpses from all over the grid."""
        positions = batch.random_positions(self.machine.grid, self.steps)
        glimpses = front.flattened(batch.glimpses(positions))
        divergence, error = front.pretrained.contrastive_divergence(glimpses, batch.generator)
        return Loss(divergence, {"reconstruction": error})

    def joint(self, batch: Batch) -> Loss:
        """Equation 8 or 9, plus the controller's error, which reaches only the controller."""
        machine, settings = self.machine, self.settings
        is_sequential = settings.cost == "hybrid-sequential"
        positions, connections, predicted = self._fixate(batch)
        visible = machine.front(batch.glimpses(positions)).transpose(0, 1)
        inputs = connections.up(visible)
        states = running_states(machine, inputs)
        labels = one_hot(batch.labels, len(machine.label_bias)).to(states)
        truth = self._truth(states if is_sequential else states[-1:], labels)
        total = -truth.mean(dim=1).sum()
        terms = {"cross_entropy": total}
        if settings.generative_weight:
            if visible.requires_grad:  # only the discriminative gradient may reach the preprocessing layer
                visible = visible.detach()
                inputs = connections.up(visible)
            generative = Generative(machine, connections, is_sequential, settings.reconstruction == "sample")
            terms["contrast"] = generative.contrastive_divergence(visible, inputs, labels, batch.generator)
            total = total + settings.generative_weight * terms["contrast"]
        if predicted is not None:
            observed = truth if is_sequential else self._truth(states.detach(), labels)
            terms["controller_error"] = (predicted - observed.detach()).abs().mean(dim=1).sum()
            total = total + terms["controller_error"]
        return Loss(total, terms)

    def play(self, controller: Controller, batch: Batch) -> tuple[Tensor, Tensor]:
        """Positions (batch, steps, 2) by equation 11, p ∝ exp(score), and their scores (steps, batch)."""
        machine, centre, predicted = self.machine, controller.centre[None], []

        def choose(situation: Situation) -> Choice:
            known = situation.state
            if situation.step == 0:  # the controller learns a first choice even where it is made at random
                known = machine.update(known, batch.glimpses(centre[None])[:, 0], centre)
            with torch.enable_grad():
                scores = controller.scores(known, situation.history)
                logits = ban_revisits(scores.detach(), controller.grid, situation.history)
                is_random = situation.step == 0 and controller.first == "random"
                cells = categorical_sample(torch.zeros_like(logits) if is_random else logits, batch.generator)
                predicted.append(scores.gather(1, cells[:, None])[:, 0])
            return Choice(controller.grid.positions[cells])

        with torch.no_grad():
            positions = rollout(machine, controller, batch, self.steps, choose, last_state=False).positions
        return positions, torch.stack(predicted)

    def _fixate(self, batch: Batch) -> tuple[Tensor, Connections, Tensor | None]:
        """Positions (batch or 1, steps, 2), the weights there, and the scores of any controller."""
        if isinstance(self.policy, FixedPolicy):
            positions = self.policy.order[None, torch.randperm(self.steps, generator=batch.generator)]
            return positions, self.machine.connections(positions.transpose(0, 1)).explicit(), None
        positions, predicted = self.play(self.policy, batch)
        return positions, self.machine.connections(positions.transpose(0, 1)), predicted

    def _truth(self, states: Tensor, labels: Tensor) -> Tensor:
        """The log-probability (steps, batch) of the true label."""
        return (self.machine.log_belief(states) * labels).sum(dim=-1)
