"""The flow-based posterior q(z | h), called S in the paper (section 3.1.3)."""

import math
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.distributions import Transform
from torch.nn.functional import pad, softsign
from zuko.flows import MaskedAutoregressiveTransform
from zuko.transforms import MonotonicRQSTransform

from nextlook.nn.layers import mlp
from nextlook.nn.recurrent import maxima_in

_LOG_SCALE_BOUND = 5.0
_FIRST_LOG_SCALE = -2.0
_LOG_SLOPE_BOUND = math.log(1000)
_SPLINE_BOUND = 5.0  # beyond it, the spline is the identity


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


class Spline(MonotonicRQSTransform):  # type: ignore[misc]
    """zuko's spline, with its knots worked out along the first dimension.

    On a CPU, a softmax over a last dimension of a few bins is several times slower.
    """

    def __init__(self, widths: Tensor, heights: Tensor, derivatives: Tensor) -> None:
        Transform.__init__(self)
        sizes = torch.stack([widths.movedim(-1, 0), heights.movedim(-1, 0)], dim=1)  # (bins, 2, ...)
        shares = softsign(sizes / (_LOG_SLOPE_BOUND / 2)).mul(_LOG_SLOPE_BOUND / 2).softmax(dim=0)
        knots = torch.stack([*accumulate(shares, initial=torch.zeros_like(shares[0]))])
        self.horizontal, self.vertical = (_SPLINE_BOUND * (2 * knots - 1)).movedim(0, -1)
        self.derivatives = pad(_LOG_SLOPE_BOUND * softsign(derivatives / _LOG_SLOPE_BOUND), (1, 1)).exp()


class FlowLayer(nn.Module):
    """ActNorm, a flip, and a conditional autoregressive spline."""

    def __init__(self, latents: int, context: int, width: int, bins: int) -> None:
        super().__init__()
        self.norm = ActNorm(latents)
        # Used from noise to sample, which is the direction that takes one pass.
        self.spline = MaskedAutoregressiveTransform(
            latents,
            context,
            univariate=Spline,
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
        self.head = mlp([hidden, 2 * width, sum(self.sizes)], batch_norm=False)
        # A wide posterior at the start would teach the decoder to ignore z.
        *_, output_bias = self.head.parameters()
        output_bias.data[latents : 2 * latents] = _FIRST_LOG_SCALE
        self.layers = nn.ModuleList(FlowLayer(latents, width, width, bins) for _ in range(layers))
        self.values_per_sample = max(hidden, 3 * bins * latents)

    def forward(self, state: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Samples (..., latents) and log|det ∂z/∂noise| (...), for states (..., hidden) and normal noise."""
        mean, log_scale, context = self.head(state).split(self.sizes, dim=-1)
        log_scale = _bounded(log_scale)
        z, log_det = mean + log_scale.exp() * noise, log_scale.sum(dim=-1)
        for layer in self.layers:
            z, layer_log_det = layer(z, context)
            log_det = log_det + layer_log_det
        return z, log_det


class LocalPosterior(FlowPosterior):
    """Follows those latents with one for each feature, for `LocalDecoder`. The flow passes them unchanged."""

    def __init__(self, hidden: int, latents: int, layers: int, width: int, bins: int) -> None:
        features = hidden // 2
        super().__init__(hidden, latents - features, layers, width, bins)
        self.latents, self.split = latents, [latents - features, features]
        self.local_head = mlp([features, 2 * width, 2 * features], batch_norm=False)
        # Straight from each feature's maximum, to its latent's mean and log-deviation.
        self.slopes = nn.Parameter(torch.tensor([0.3, 0.0]).repeat_interleave(features))

    def forward(self, state: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        shared_noise, own_noise = noise.split(self.split, dim=-1)
        shared, log_det = super().forward(state, shared_noise)
        maxima = maxima_in(state)
        mean, log_scale = self.local_head(maxima).addcmul(self.slopes, maxima.tile(2)).chunk(2, dim=-1)
        log_scale = _bounded(log_scale - 1)
        own = mean.addcmul(log_scale.exp(), own_noise)
        return torch.cat([shared, own], dim=-1), log_det + log_scale.sum(dim=-1)


def _bounded(log_scale: Tensor) -> Tensor:
    return _LOG_SCALE_BOUND * torch.tanh(log_scale / _LOG_SCALE_BOUND)


def sampled_divergence(noise: Tensor, z: Tensor, log_det: Tensor) -> Tensor:
    """log q(z | h) − log p(z), a one-sample estimate (...) of the KL term in equation 2."""
    return 0.5 * (z.square() - noise.square()).sum(dim=-1) - log_det
