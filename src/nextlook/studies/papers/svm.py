"""Support vector machines. Validation accuracy chooses their settings, and they train on the rest."""

from functools import reduce
from itertools import combinations, product

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from nextlook.studies.papers.base import Features, Outcome

_TRAINING, _HELD_OUT = ("train", "mirrored"), ("validation", "test")
_RBF_WIDTHS = (1, 2, 4, 8)  # gamma, times the features' total variance
_RBF_PENALTIES = (2, 10)  # C
_LINEAR_PENALTIES = (1, 10, 100, 1000, 10_000)  # C, times the features' total variance
_LINEAR_ITERATIONS = 100


def rbf_svm(data: Features) -> Outcome:
    """One against one, by scikit-learn's solver, with the distances shared among all the settings.

    On 3,000 digits, its `OneVsOneClassifier` is as accurate, and takes 4.5 times as long.

    Any "mirrored" vectors train too. Each then has the weight of its original, so it is enough to add their
    kernels, which keeps the problem half as large.
    """
    from sklearn.svm import SVC

    vectors, labels = data["train"]
    held_out = torch.cat([data[name][0] for name in _HELD_OUT])
    gammas = [width / vectors.var(dim=0, correction=0).sum().item() for width in _RBF_WIDTHS]
    settings = list(product(gammas, _RBF_PENALTIES))
    votes = torch.zeros(len(settings), len(held_out), int(labels.max()) + 1)
    for first, second in combinations(labels.unique().tolist(), 2):
        in_pair = (labels == first) | (labels == second)
        pair, is_second = vectors[in_pair], labels[in_pair] == second
        forms = [data[name][0][in_pair] for name in _TRAINING if name in data]
        among = [torch.cdist(pair, form).square_() for form in forms]
        weights, biases = torch.zeros(len(gammas), len(_RBF_PENALTIES), len(pair)), []
        for gamma, for_gamma in zip(gammas, weights, strict=True):
            kernel = reduce(Tensor.add_, ((each * -gamma).exp_() for each in among)).double().numpy()
            for penalty, row in zip(_RBF_PENALTIES, for_gamma, strict=True):
                fitted = SVC(kernel="precomputed", C=penalty).fit(kernel, is_second.numpy())
                row[fitted.support_] = torch.tensor(fitted.dual_coef_[0]).float()
                biases.append(float(fitted.intercept_[0]))
        margins = torch.cat([_margins(few, forms, gammas, weights) for few in held_out.split(512)], dim=1)
        says_second = margins + torch.tensor(biases)[:, None] > 0
        votes[..., first] += ~says_second
        votes[..., second] += says_second
    return _best(votes.argmax(dim=-1), data, [{"gamma": gamma, "C": penalty} for gamma, penalty in settings])


def linear_svm(data: Features) -> Outcome:
    """One against the rest. Each C starts from the solution for the one before."""
    vectors, labels = data["train"]
    penalties = [penalty / vectors.var(dim=0, correction=0).sum().item() for penalty in _LINEAR_PENALTIES]
    weights, predictions = torch.zeros(vectors.shape[1] + 1, int(labels.max()) + 1), []
    for penalty in penalties:
        weights = fit_linear(vectors, labels, penalty, weights)
        margins = [data[name][0] @ weights[:-1] + weights[-1] for name in _HELD_OUT]
        predictions.append(torch.cat(margins).argmax(dim=-1))
    return _best(torch.stack(predictions), data, [{"C": penalty} for penalty in penalties])


def fit_linear(vectors: Tensor, labels: Tensor, penalty: float, start: Tensor) -> Tensor:
    """The weights (features + 1, classes), bias last, that minimise ½‖w‖² + C Σ hinge².

    scikit-learn's `LinearSVC` solves the same problem, but first copies the features into four times their
    memory. On 3,000 vectors of 2,000 features it takes five times as long.
    """
    signs, mean = 2.0 * one_hot(labels, start.shape[1]) - 1, vectors.mean(dim=0)
    # The bias is taken at the features' mean, which conditions the problem far better.
    weights, bias = start[:-1].clone().requires_grad_(), (start[-1] + mean @ start[:-1]).requires_grad_()
    optimiser = torch.optim.LBFGS(
        [weights, bias], max_iter=_LINEAR_ITERATIONS, history_size=20, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        # NumPy takes these two products: with so few classes, torch's gradient is over ten times slower.
        optimiser.zero_grad()
        products = torch.from_numpy(weights.detach().numpy().T @ vectors.numpy().T).T.requires_grad_()
        hinges = (1 - signs * (products + (bias - mean @ weights))).relu()
        total = (weights.square().sum() / (2 * penalty) + hinges.square().sum()) / len(labels)
        total.backward()
        assert products.grad is not None
        weights.backward(torch.from_numpy(products.grad.numpy().T @ vectors.numpy()).T)
        return total

    optimiser.step(objective)
    return torch.cat([weights, (bias - mean @ weights)[None]]).detach()


def _margins(vectors: Tensor, forms: list[Tensor], gammas: list[float], weights: Tensor) -> Tensor:
    """(settings, vectors) without the biases, from dual weights (gammas, penalties, pair)."""
    distances = torch.stack([torch.cdist(form, vectors) for form in forms]).square_()
    return torch.cat(
        [rows @ (distances * -gamma).exp_().sum(dim=0) for gamma, rows in zip(gammas, weights, strict=True)]
    )


def _best(predictions: Tensor, data: Features, settings: list[dict[str, float]]) -> Outcome:
    """The test accuracy of the best setting. Predictions (settings, images) are for `_HELD_OUT`, in order."""
    labels = [data[name][1] for name in _HELD_OUT]
    is_right = (predictions == torch.cat(labels)).double()
    validation, test = (part.mean(dim=1) for part in is_right.split(list(map(len, labels)), dim=1))
    best = int(validation.argmax())
    return Outcome([test[best].item()], {**settings[best], "validation_accuracy": validation[best].item()})
