"""A scikit-learn classifier."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nextlook.core.seeds import derive
from nextlook.data.dataset import class_name, fingerprint
from nextlook.errors import UsageError
from nextlook.model.classifier import Case
from nextlook.model.model import classifier_of
from nextlook.recipe import Config, takes_recipe
from nextlook.scenes.images import open_scene
from nextlook.training.train import train

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.model_selection import train_test_split
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        assert_all_finite,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise ImportError("This needs scikit-learn. Run: pip install scikit-learn") from error

__all__ = ["GlimpseClassifier"]

_MOST_VALIDATED = 2_000


class GlimpseClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies images from glimpses. `X` is N×H×W[×C], or a list of images or paths, or flat rows.

    `X` may hold no NaN. With `image_shape`, it passes scikit-learn's estimator checks. Its tags declare that
    a short training scores poorly on their few numbers, and that a budget in minutes does not repeat.

    Args:
        image_shape: (H, W) or (H, W, C), if the rows of `X` are flattened images. One side may be −1.
        held_label: The answer for an image that the model holds, such as a blank frame. By default, `predict`
            and `predict_proba` refuse one. `score` counts it as wrong.
        config, device: As for `nextlook.train`. So are `method`, `minutes`, `epochs` and its other flags.
        random_state: The seed of training. With an image's content, it gives that image's seed.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        n_features_in_: The length of the second axis of `X`, if that was an array.
        model_: The trained `nextlook.Model`. Its classes are the labels as text.

    >>> GlimpseClassifier(epochs=1, steps=3).fit(images, labels).predict_proba(images[:5]).shape
    (5, 2)
    """

    @takes_recipe(but=("seed",))
    def __init__(
        self,
        *,
        image_shape: tuple[int, ...] | None = None,
        held_label: Any = None,
        config: Config = None,
        device: str = "cpu",
        random_state: int | None = None,
        **options: Any,
    ) -> None:
        self.image_shape, self.config, self.device, self.random_state = (
            image_shape,
            config,
            device,
            random_state,
        )
        self.held_label = held_label
        for name, value in options.items():
            setattr(self, name, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = self.image_shape is not None, True
        tags.classifier_tags.poor_score = True  # on the few numbers that the checks give, in a short budget
        tags.non_deterministic = self.epochs is None
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """A tenth of the images validate. Of 2,000 or more, a few are also kept to calibrate `model_`."""
        if y is None:
            raise UsageError("GlimpseClassifier requires y to be passed, but the target y is None.")
        options = self.get_params()
        del options["image_shape"], options["held_label"]
        seed = options.pop("random_state")
        images, labels = self._images(X, is_fitting=True), column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        check_consistent_length(images, labels)
        classes, counts = np.unique(labels, return_counts=True)
        if len(classes) < 2:
            raise UsageError(
                f"Training needs at least two classes, and y has {len(classes)} class. Add another."
            )
        if any(";" in class_name(label) for label in classes.tolist()):
            raise UsageError('A ";" means several labels a scene. Rename the class, or use `nextlook.train`.')
        data: Any = {"train": (list(images), labels)}
        if counts.min() > 1:
            held_out = max(len(classes), min(_MOST_VALIDATED, len(labels) // 10))
            parts = train_test_split(
                images, labels, test_size=held_out, stratify=labels, random_state=seed or 0
            )
            data = {"train": (parts[0], parts[2]), "validation": (parts[1], parts[3])}
        model = train(data, seed=seed, progress=False, **options)
        if sorted(map(class_name, classes.tolist())) != sorted(model.classes):
            raise UsageError(
                "Some labels are the same as text, or have no readable image. Rename or drop them."
            )
        self.model_, self.classes_, self._axes = model, classes, getattr(X, "ndim", None)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The belief (images, classes) after the last glimpse. A held image's is 0, but for `held_label`."""
        beliefs, is_held = self._beliefs(X, allows_held=self.held_label is not None)
        beliefs[is_held] = [label == self.held_label for label in self.classes_.tolist()]
        return beliefs

    def predict(self, X: Any) -> NDArray[Any]:
        beliefs, is_held = self._beliefs(X, allows_held=self.held_label is not None)
        labels = self.classes_[beliefs.argmax(axis=1)]
        if not is_held.any():
            return labels
        is_alike = (own := np.array(self.held_label)).dtype.kind == labels.dtype.kind
        return np.where(is_held, own, labels if is_alike else labels.astype(object))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. A held image counts as wrong, as in `nextlook.evaluate`."""
        beliefs, is_held = self._beliefs(X, allows_held=True)
        check_consistent_length(beliefs, labels := column_or_1d(y))
        is_right = (self.classes_[beliefs.argmax(axis=1)] == labels) & ~is_held
        return float(np.average(is_right, weights=sample_weight))

    def _beliefs(self, X: Any, allows_held: bool) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        check_is_fitted(self)
        model = self.model_
        if self.image_shape is None and (getattr(X, "ndim", None), self._axes) == (3, 4):
            raise UsageError(
                f"X has shape {X.shape}, and in `fit` it had four axes. For one image, pass X[None]."
            )
        episodes = classifier_of(model).with_calibration(None).episodes(self._cases(X))
        ends = [(trace.probabilities[-1], trace.held) for _, trace in episodes]
        beliefs, is_held = [belief for belief, _ in ends], np.array([bool(held) for _, held in ends], bool)
        if is_held.any() and not allows_held:
            raise UsageError(
                f"The model will not judge {is_held.sum():,} image(s), such as row {is_held.argmax()}: "
                f"{ends[is_held.argmax()][1]}. Leave those out, or set `held_label` to their answer."
            )
        columns = [model.classes.index(class_name(label)) for label in self.classes_.tolist()]
        ordered = np.array(beliefs, dtype=np.float64).reshape(-1, len(columns))[:, columns]
        return ordered / ordered.sum(axis=1, keepdims=True), is_held

    def _cases(self, X: Any) -> Iterator[Case]:
        for image in self._images(X):
            scene = open_scene(image, classifier_of(self.model_).config.decoding)
            yield Case(scene, label=0, seed=derive(self.random_state or 0, fingerprint(scene)))

    def _images(self, X: Any, is_fitting: bool = False) -> Any:
        if self.image_shape is None:
            if getattr(X, "ndim", None) == 2:
                raise UsageError("X has flat rows. Pass `image_shape`, such as (28, 28), or reshape it.")
            images = X if getattr(X, "ndim", 1) > 1 else list(X)
            for image in [X] if isinstance(X, np.ndarray) and X.ndim > 1 else images:
                if isinstance(image, np.ndarray):
                    assert_all_finite(image, input_name="X")
            if is_fitting and getattr(X, "ndim", 1) > 1:  # later images may have any size
                self.n_features_in_ = X.shape[1]
            return images
        rows = validate_data(
            self, X.reshape(len(X), -1) if getattr(X, "ndim", 2) > 2 else X, reset=is_fitting
        )
        try:
            return rows.reshape(len(rows), *self.image_shape)
        except ValueError:
            raise UsageError(
                f"X has shape {rows.shape}, so its rows are not images of {self.image_shape}."
            ) from None
