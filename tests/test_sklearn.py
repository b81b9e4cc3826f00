import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from nextlook import UsageError
from nextlook.sklearn import GlimpseClassifier

from toys import TINY


@pytest.mark.learns
def test_the_classifier_is_cross_validated(data):
    classifier = GlimpseClassifier(config=TINY["gain"], epochs=12)
    assert cross_val_score(classifier, *data, cv=2).min() > 0.9


@pytest.mark.learns
def test_the_classifier_keeps_its_labels_and_their_order(data):
    rows, labels = data[0].reshape(200, -1), np.where(data[1] == "dark", "10", "9")
    classifier = GlimpseClassifier(image_shape=(12, 16, 3), config=TINY["gain"], epochs=12, random_state=1)
    with pytest.raises(NotFittedError):
        classifier.predict(rows)
    for given in (labels, labels.astype(int), labels == "9"):
        fitted = clone(classifier).fit(rows, given)
        probabilities = fitted.predict_proba(rows)
        assert fitted.classes_.tolist() == sorted(set(given.tolist()))
        assert (fitted.classes_[probabilities.argmax(axis=1)] == given).mean() > 0.9
        assert fitted.predict(rows).dtype == given.dtype
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(fitted.predict_proba(rows[::-7]), probabilities[::-7], atol=1e-5)
    assert not len(fitted.model_._classifier.splits["test"])
    with pytest.raises(UsageError, match="image_shape"):
        GlimpseClassifier().fit(rows, labels)


def test_a_held_image_gets_no_class(data):
    fitted, images = GlimpseClassifier(config=TINY["gain"], epochs=1).fit(*data), data[0][:3].copy()
    images[1] = 0
    for method in (fitted.predict, fitted.predict_proba):
        with pytest.raises(UsageError, match=r"row 1: the frame is blank.*held_label"):
            method(images)
    answers = fitted.set_params(held_label="unjudged").predict(images)
    assert [each in fitted.classes_ for each in answers] == [True, False, True]
    assert (answers[1], fitted.predict_proba(images).sum(axis=1).round(6).tolist()) == ("unjudged", [1, 0, 1])
    assert fitted.score(images, answers) == pytest.approx(2 / 3)
    assert fitted.set_params(held_label=-1).predict(images)[1] == -1


def test_one_image_is_not_taken_for_many(data):
    with pytest.raises(UsageError, match="For one image"):
        GlimpseClassifier(config=TINY["gain"], epochs=1).fit(*data).predict(data[0][0])


@pytest.mark.learns
def test_the_classifier_takes_paths(photos):
    paths = sorted(photos.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    assert GlimpseClassifier(config=TINY["gain"], epochs=12).fit(paths, labels).score(paths, labels) > 0.9


@pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")
@parametrize_with_checks(
    [
        GlimpseClassifier(
            image_shape=(1, -1), epochs=1, config=TINY["gain"] | {"glimpse": 1, "stride": 1, "steps": 1}
        )
    ]
)
@pytest.mark.slow
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_scikit_learn_classifier_decodes_as_it_trained(data):
    images = data[0][:40].astype(np.float32)
    images[:, 4:8] = -9999
    fitted = GlimpseClassifier(epochs=1, config=TINY["gain"] | {"nodata": -9999, "steps": 12})
    found = fitted.fit(images, data[1][:40]).predict_proba(images[:1])[0]
    np.testing.assert_allclose(found, fitted.model_.look(images[0]).probabilities[-1], atol=1e-5)
