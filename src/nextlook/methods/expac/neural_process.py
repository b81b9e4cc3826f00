"""The Neural Process posterior of appendix C: E and S̄. It reads whole scenes, so only training uses it."""

import math

import torch
from torch import Tensor, nn

from nextlook.methods.expac.decoders import MapShape
from nextlook.methods.expac.posterior import FlowPosterior, sampled_divergence
from nextlook.methods.expac.settings import ExpacSettings
from nextlook.nn.layers import mlp


class SceneEncoder(nn.Module):
    """Draws the noise that S turns into z, from the whole scene as well as the state.

    Equation 8 needs the density of S at a sample from elsewhere, which is the flow's slow direction. But a KL
    is the same in any coordinates, and in those of its own noise S is the standard normal.
    """

    def __init__(self, settings: ExpacSettings, shape: MapShape) -> None:
        super().__init__()
        width = settings.flow_width
        self.summarise = mlp([math.prod(shape), width, width], batch_norm=True)
        self.posterior = FlowPosterior(
            settings.hidden + width, settings.latents, settings.flow_layers, width, settings.flow_bins
        )

    def forward(self, scenes: Tensor, states: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Noise for S, shaped as `noise` (batch, steps, latents), and a sample (batch, steps) of the KL term.

        Scenes are (batch, *shape), and states (batch, steps, hidden).
        """
        summaries = self.summarise(scenes.flatten(1))[:, None].expand(-1, states.shape[1], -1)
        informed, log_det = self.posterior(torch.cat([states, summaries], dim=-1), noise)
        return informed, sampled_divergence(noise, informed, log_det)
