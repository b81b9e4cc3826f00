import numpy as np
import pytest
from PIL import Image

import nextlook
from nextlook import UsageError
from nextlook.core.seeds import derive

from toys import corner_images, train_tiny


@pytest.mark.slow
def test_an_audit_equals_a_loop_over_look(model, tmp_path):
    images, labels = corner_images(40, seed=3)
    rows = []
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        trace = model.look(image, seed=derive(7, index))
        truth = model.classes.index(label)
        for step in range(1, model.steps):
            before, after = trace.probabilities[step - 1 : step + 1].astype(float)
            kl = sum(p * np.log(p / q) for p, q in zip(after, before, strict=True))
            rows.append((trace.scores[step].max(), kl, np.log(after[truth] / before[truth])))
    result = nextlook.audit(model, (images, labels), out=tmp_path / "audit.png", seed=7)
    overall, bins = result.chosen.overall, result.chosen.bins
    assert overall.glimpses == sum(mean.glimpses for mean in bins) == len(rows)
    assert [overall.predicted, overall.kl, overall.fall] == pytest.approx(np.mean(rows, axis=0), abs=1e-5)
    errors = np.std(rows, axis=0, ddof=1) / len(rows) ** 0.5
    assert [overall.kl_error, overall.fall_error] == pytest.approx(errors[1:], abs=1e-5)
    assert [mean.predicted for mean in bins] == sorted(mean.predicted for mean in bins)
    assert result.random.overall.glimpses == len(rows)
    assert result.random.overall.predicted < overall.predicted
    assert Image.open(tmp_path / "audit.png").format == "PNG"


def test_a_model_without_maps_is_refused(data):
    with pytest.raises(UsageError, match="no map"):
        nextlook.audit(train_tiny(data, steps=1), data)


@pytest.mark.parametrize(
    ("name", "message"), [("../audit.jpg", "ends in .png"), ("a.png", "inside the data")]
)
def test_a_bad_place_for_the_plot_is_refused(model, photos, name, message):
    with pytest.raises(UsageError, match=message):
        nextlook.audit(model, photos, out=photos / name)
