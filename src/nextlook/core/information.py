"""The quantity that gain maps predict."""

from torch import Tensor


def information_gain(log_after: Tensor, log_before: Tensor) -> Tensor:
    """KL[after ‖ before] (...) in nats, from log-probabilities (..., classes), so underflow is harmless."""
    return (log_after.exp() * (log_after - log_before)).sum(dim=-1)
