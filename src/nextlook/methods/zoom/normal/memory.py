"""A fixed number of descriptors of good places, and how far a new one lies from them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

_NEIGHBOURS, _RIDGE = 12, 0.03
_WHITENING = 0.35  # the power of the variance by which each axis is divided. At 0.5, noise counts as much
_FAR = 30.0  # the spread of the entries that are not in use, where that of the others is 1
_SKETCH, _AT_ONCE = 32, 128  # for the coreset: the dimensions that it compares, and the picks of a round
_ROWS = 512  # descriptors that are compared with the entries at a time
_MANY = 20  # scenes, among which one can stand out
_LEAST_FENCES = 1.6, 1.25  # with fewer scenes than that, and with as many
_LEEWAY = 0.6  # the power of the neighbours' own distances by which a distance is divided
_POWER = 0.6  # the most for contrast
_UNEVEN = 6  # it is halved if contrast varies this many times as much within scenes as between them
_NOBODY = -1


class Memory(nn.Module):
    """A place's *descriptor* is the whitened direction of its features, and then the log of their length."""

    mean: Tensor  # (features,)
    axes: Tensor  # (features, dimensions), orthonormal
    scales: Tensor  # (dimensions + 1,). The last is for the length of what the axes leave out
    entries: Tensor  # (size, dimensions + 2), descriptors
    owners: Tensor  # (size,), the key of each entry's scene
    leeways: (
        Tensor  # (size,), the log of what divides a distance near each: some places vary more than others
    )
    # A distance is multiplied by this power of the features' length, which follows contrast. So a part
    # counts for more than specks on its plain ground, and yet a rougher surface need not be an anomaly.
    power: Tensor
    usual: Tensor  # the distance of a usual good scene's worst place
    fence: Tensor  # the surprise beyond which a scene's worst place is an outlier

    def __init__(self, features: int, dimensions: int, size: int) -> None:
        super().__init__()
        size = max(size, 2 * _NEIGHBOURS)
        starts = {
            "mean": torch.zeros(features),
            "axes": torch.eye(features, dimensions),
            "scales": torch.ones(dimensions + 1),
            "entries": _FAR * torch.randn(size, dimensions + 2),
            "owners": torch.full((size,), _NOBODY),
            "leeways": torch.zeros(size),
            **{name: torch.ones(()) for name in ("power", "usual", "fence")},
        }
        for name, values in starts.items():
            self.register_buffer(name, values)

    @property
    def is_used(self) -> Tensor:
        return self.owners != _NOBODY

    def describe(self, features: Tensor) -> Tensor:
        lengths = features.norm(dim=-1, keepdim=True).clamp(min=1e-6)
        along = (centred := features / lengths - self.mean) @ self.axes
        rest = (centred - along @ self.axes.T).norm(dim=-1, keepdim=True)
        return torch.cat([torch.cat([along, rest], dim=-1) * self.scales, lengths.log()], dim=-1)

    def surprise(self, descriptors: Tensor, owners: Tensor | None = None) -> Tensor:
        """Distances (n,) over the usual one. With `owners` (n,), those scenes' entries are left out."""
        squares = self.entries[:, :-1].norm(dim=1).square()
        if torch.compiler.is_compiling():  # an export cannot loop over a number of places that may vary
            distances = self._distances(squares, descriptors, None)
        else:
            parts = descriptors.split(_ROWS)
            own = [None] * len(parts) if owners is None else owners.split(_ROWS)
            distances = torch.cat([self._distances(squares, *each) for each in zip(parts, own, strict=True)])
        return distances * (self.power * descriptors[:, -1]).exp() / self.usual

    def whiten(self, features: Tensor) -> None:
        """Fit the descriptors to a sample (n, features)."""
        directions = normalize(features, dim=-1)
        self.mean.copy_(directions.mean(dim=0))
        centred, count = (directions - self.mean).double().cpu(), self.axes.shape[1]
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
        # Few or plain scenes vary along few axes, and a defect may lie along any.
        variances = variances.flip(0)[: count + 1].clamp(min=1e-2 * float(variances.mean()) + 1e-8)
        scales = variances**-_WHITENING
        self.axes.copy_(axes.flip(1)[:, :count])
        self.scales.copy_(scales / (scales**2 * variances).mean().sqrt())

    def fill(self, descriptors: Tensor, owners: Tensor, generator: torch.Generator) -> dict[int, float]:
        """Keep some that cover the others. It gives each scene's worst surprise, beside the other scenes."""
        picks = coreset(
            descriptors[:, :-1] * (self.power * descriptors[:, -1:]).exp(), len(self.entries), generator
        )
        self._forget(torch.ones_like(self.is_used), generator)
        self.entries[: len(picks)], self.owners[: len(picks)] = descriptors[picks], owners[picks]
        self.usual.fill_(1)
        self.leeways.zero_()
        plain = self.strangeness() / (self.power * descriptors[picks, -1]).exp()
        self.leeways[: len(picks)] = _LEEWAY * (plain / plain.mean()).clamp(min=0.3).log()
        distances, (keys, scenes) = self.strangeness(), owners[picks].unique(return_inverse=True)
        worst = distances.new_zeros(len(keys)).scatter_reduce(0, scenes, distances, "amax")
        low, middle, high = worst.quantile(worst.new_tensor([0.25, 0.5, 0.75])).clamp(min=1e-2)
        self.usual.copy_(middle)
        self.fence.copy_(((high + 3 * (high - low)) / middle).clamp(min=_LEAST_FENCES[len(keys) >= _MANY]))
        if len(keys) >= _MANY:  # or a defect among the good scenes would hide its like
            is_odd = torch.zeros_like(self.is_used)
            is_odd[: len(picks)] = distances / middle > self.fence
            self._forget(is_odd, generator)
        return dict(zip(keys.tolist(), (worst / middle).tolist(), strict=True))

    def strangeness(self) -> Tensor:
        """The surprise of each entry in use. In a lone scene, it is beside the other entries."""
        entries, owners = self.entries[self.is_used], self.owners
        if len(owners[self.is_used].unique()) == 1:
            self.owners = torch.arange(len(owners)).to(owners).where(self.is_used, owners)
        surprise = self.surprise(entries, self.owners[self.is_used])
        self.owners = owners
        return surprise

    def _distances(self, squares: Tensor, descriptors: Tensor, owners: Tensor | None) -> Tensor:
        points, entries = descriptors[:, :-1], self.entries[:, :-1]
        nearness = torch.addmm(squares, points, entries.T, beta=-0.5)
        if owners is not None:
            nearness.masked_fill_(owners[:, None] == self.owners, -torch.inf)
        nearest = nearness.topk(_NEIGHBOURS).indices
        return distances_to_span(entries[nearest] - points[:, None]) / self.leeways[nearest].mean(dim=1).exp()

    def _forget(self, which: Tensor, generator: torch.Generator) -> None:
        shape = int(which.sum()), self.entries.shape[1]
        self.entries[which] = _FAR * torch.randn(shape, generator=generator).to(self.entries)
        self.owners[which] = _NOBODY


def contrast_power(features: Tensor, owners: Tensor) -> Tensor:
    """`Memory.power`: highest if the lengths of features (n, features) vary within scenes, not between."""
    logs, (_, scenes, counts) = features.norm(dim=1).clamp(min=1e-6).log(), owners.unique(True, True, True)
    means = (logs.new_zeros(len(counts)).index_add(0, scenes, logs) / counts)[scenes]
    ratio = _UNEVEN**2 * means.var(correction=0) / (logs - means).square().mean().clamp(min=1e-9)
    return _POWER / (1 + ratio**2)


def distances_to_span(offsets: Tensor) -> Tensor:
    """How near (n,) a blend of neighbours comes to a point, from their offsets (n, k, d), the nearest first.

    As in locally linear embedding (Roweis and Saul 2000), the weights w add up to 1, and the least of
    w' G w is 1 / (1' G⁻¹ 1), where G is the offsets' Gram matrix with a ridge. A good part in a new pose is
    such a blend, and a defect is not. ONNX cannot solve, so G is eliminated row by row.
    """
    gram, count = offsets @ offsets.transpose(1, 2), offsets.shape[1]
    ridge = _RIDGE * gram[:, :1, :1] + 1e-5 * gram + 1e-8
    is_last = torch.arange(count + 1, device=gram.device) == count  # a border of ones, with 0 in its corner
    system = pad(gram + ridge * torch.eye(count).to(gram), (0, 1, 0, 1)) + (is_last[:, None] ^ is_last)
    for index in range(count):
        row = system[:, index : index + 1]
        system = system - row.transpose(1, 2) * (row / row[..., index : index + 1])
    return (-system[:, -1, -1]).rsqrt()


def coreset(points: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """The indices of at most so many points (n, d). Each is likelier the farther it is from those before."""
    if len(points) <= count:
        return torch.arange(len(points), device=points.device)
    sketch = points @ torch.randn(points.shape[1], _SKETCH, generator=generator).to(points)
    lengths, picks = sketch.square().sum(dim=1), [torch.zeros(1, dtype=torch.long, device=points.device)]
    gaps, step = torch.full_like(lengths, torch.inf), max(1, min(_AT_ONCE, count // 32))
    for done in range(1, count, step):
        latest, squares = sketch[picks[-1]], lengths[picks[-1], None]
        # In parts that stay in the processor's cache.
        new = torch.cat(
            [torch.addmm(squares, latest, part.T, alpha=-2).amin(0) for part in sketch.split(2048)]
        )
        gaps = torch.minimum(gaps, (new + lengths).clamp(min=1e-12)).index_fill_(0, picks[-1], -1)
        draws = -torch.rand(len(gaps), generator=generator).clamp(min=1e-30).log().to(gaps)
        picks.append((gaps * gaps.abs() / draws).topk(min(step, count - done)).indices)
    return torch.cat(picks)
