"""The flow-based posterior q(z | h), called S in the paper (section 3.1.3)."""

import torch
from torch import Tensor, nn
from zuko.flows import MaskedAutoregressiveTransform
from zuko.transforms import MonotonicRQSTransform

from nextlook.nn.layers import mlp

_LOG_SCALE_BOUND = 5.0


class ActNorm(nn.Module):
    """A learned shift and scale per unit, set on the first training batch to standardise it."""

    initialised: Tensor

    def __init__(self, units: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(units))
        self.log_scale = nn.Parameter(torch.zeros(units))
        self.register_buffer("initialised", torch.tensor(False))

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The result (..., units), and the log-determinant."""
        if self.training and not self.initialised:
            with torch.no_grad():
                deviation, mean = torch.std_mean(z.flatten(0, -2), dim=0)
                self.shift.copy_(-mean)
                self.log_scale.copy_(-deviation.clamp(min=0.1).log())
                self.initialised.fill_(True)
        return (z + self.shift) * self.log_scale.exp(), self.log_scale.sum()


class FlowLayer(nn.Module):
    """ActNorm, a flip, and a conditional autoregressive spline."""

    def __init__(self, latents: int, context: int, width: int, bins: int) -> None:
        super().__init__()
        self.norm = ActNorm(latents)
        # Used from noise to sample, which is the direction that takes one pass.
        self.spline = MaskedAutoregressiveTransform(
            latents,
            context,
            univariate=MonotonicRQSTransform,
            shapes=[(bins,), (bins,), (bins - 1,)],
            hidden_features=[width],
        )

    def forward(self, z: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """The result (..., latents), and the log-determinant (...)."""
        z, norm_log_det = self.norm(z)
        z, spline_log_det = self.spline(context).call_and_ladj(z.flip(-1))
        return z, norm_log_det + spline_log_det


class FlowPosterior(nn.Module):
    """A diagonal Gaussian predicted from the state, pushed through flow layers that the state conditions."""

    def __init__(self, hidden: int, latents: int, layers: int, width: int, bins: int) -> None:
        super().__init__()
        self.latents = latents
        self.sizes = [latents, latents, width if layers else 0]
        self.head = mlp([hidden, hidden, sum(self.sizes)], batch_norm=False)
        self.layers = nn.ModuleList(FlowLayer(latents, width, width, bins) for _ in range(layers))
        self.values_per_sample = max(hidden, 3 * bins * latents)

    def forward(self, state: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Samples (..., latents), and log|det ∂z/∂noise| (...), for states (..., hidden) and N(0, I) noise."""
        mean, log_scale, context = self.head(state).split(self.sizes, dim=-1)
        log_scale = _LOG_SCALE_BOUND * torch.tanh(log_scale / _LOG_SCALE_BOUND)
        z, log_det = mean + log_scale.exp() * noise, log_scale.sum(dim=-1)
        for layer in self.layers:
            z, layer_log_det = layer(z, context)
            log_det = log_det + layer_log_det
        return z, log_det


def sampled_divergence(noise: Tensor, z: Tensor, log_det: Tensor) -> Tensor:
    """log q(z | h) − log p(z), a one-sample estimate (...) of the KL term in equation 2."""
    return 0.5 * (z.square() - noise.square()).sum(dim=-1) - log_det
