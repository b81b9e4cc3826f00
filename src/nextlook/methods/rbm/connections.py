"""The weights W(i, j) = P diag(z(i, j)) F between glimpses and hidden units (equation 7)."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Factored:
    """Applies F, the gates and P in turn, and never forms W."""

    filters: Tensor  # F (D, R)
    gates: Tensor  # z (..., D)
    pooling: Tensor | None  # P (H, D), or the identity

    def up(self, visible: Tensor) -> Tensor:
        """Wx: (..., R) to (..., H). Leading dimensions broadcast against those of the positions."""
        factors = visible @ self.filters.T * self.gates
        return factors if self.pooling is None else factors @ self.pooling.T

    def down(self, hidden: Tensor) -> Tensor:
        """Wᵀh: (..., H) to (..., R)."""
        factors = hidden if self.pooling is None else hidden @ self.pooling
        return factors * self.gates @ self.filters

    def explicit(self) -> "Explicit":
        """For gates (steps, 1, D) that a whole batch shares, forming each W once is cheaper."""
        gated = self.gates * self.filters.T
        return Explicit(gated if self.pooling is None else gated @ self.pooling.T)


@dataclass(frozen=True)
class Explicit:
    transposed: Tensor  # Wᵀ (steps, R, H), for units (steps, batch, ...)

    def up(self, visible: Tensor) -> Tensor:
        return visible @ self.transposed

    def down(self, hidden: Tensor) -> Tensor:
        return hidden @ self.transposed.mT


Connections = Factored | Explicit
