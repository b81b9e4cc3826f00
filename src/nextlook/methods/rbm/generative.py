"""The generative terms of equations 8 and 9, by contrastive divergence."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor
from torch.nn.functional import one_hot

from nextlook.methods.rbm.connections import Connections
from nextlook.methods.rbm.machine import ThirdOrderRbm
from nextlook.nn.boltzmann import binary_sample, visible_mean, visible_sample


def running_states(machine: ThirdOrderRbm, inputs: Tensor) -> Tensor:
    """The state (steps, batch, H) after each glimpse, from what each adds to it."""
    so_far = inputs.new_ones(len(inputs), len(inputs)).tril()
    return machine.hidden_bias + (so_far @ inputs.flatten(1)).view(inputs.shape)


@dataclass(frozen=True)
class Generative:
    """−log p(y, x₁…x_K), or if `is_sequential` the sum over k of −log p(y, x_k | x₁…x_k₋₁).

    The sequential form runs a chain for each k. There the earlier glimpses stay as they are, and act as a
    hidden bias. Without `samples_visible`, glimpses are reconstructed as their means: that biases the
    estimate, but takes out noise that data of fractions never has.
    """

    machine: ThirdOrderRbm
    connections: Connections
    is_sequential: bool
    samples_visible: bool = True

    def contrastive_divergence(
        self, visible: Tensor, inputs: Tensor, labels: Tensor, generator: Generator, sweeps: int = 1
    ) -> Tensor:
        """A scalar whose gradient estimates the cost's, and tends to it as the Gibbs sweeps grow.

        Visible units (steps, batch, R) give the hidden units `inputs` (steps, batch, H). The labels
        (batch, classes) are one-hot.
        """
        machine = self.machine
        bias = running_states(machine, inputs) - inputs if self.is_sequential else machine.hidden_bias
        state = self._state(bias, inputs)
        imagined_state, imagined_labels = state, labels
        for _ in range(sweeps):
            imagined, imagined_labels = self.sweep(imagined_state, imagined_labels, generator)
            imagined_state = self._state(bias, self.connections.up(imagined))
        real = machine.free_energy(visible, state, labels)
        return (real - machine.free_energy(imagined, imagined_state, imagined_labels)) / len(labels)

    @torch.no_grad()
    def sweep(self, state: Tensor, labels: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """Sample the hidden units (equation 2), and from them the glimpses (3) and the labels (4)."""
        machine = self.machine
        hidden = binary_sample(machine.hidden_inputs(state, labels), generator)
        downward = machine.visible_bias + self.connections.down(hidden)
        logits = machine.label_inputs(hidden)
        drawn = categorical_sample(logits, generator)
        kind = machine.front.kind
        visible = (
            visible_sample(kind, downward, generator)
            if self.samples_visible
            else visible_mean(kind, downward)
        )
        return visible, one_hot(drawn, logits.shape[-1]).to(logits)

    def _state(self, bias: Tensor, inputs: Tensor) -> Tensor:
        """That of each chain (steps or 1, batch, H)."""
        return bias + (inputs if self.is_sequential else inputs.sum(dim=0, keepdim=True))


def categorical_sample(logits: Tensor, generator: Generator) -> Tensor:
    """An index (...) drawn from the softmax of logits (..., n), by the Gumbel trick."""
    lots = torch.rand(logits.shape, generator=generator).clamp(min=1e-20).to(logits)
    return (logits - lots.log().neg().log()).argmax(dim=-1)
