import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_curve, roc_auc_score, roc_curve

import nextlook
from nextlook.analysis import estimates
from nextlook.data.splitting import folds_of
from nextlook.plots.curves import operating_points
from nextlook.studies.comparison.bootstrap import estimate

from toys import corner_images, run, tiny_tables, write_folders


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Twenty patients of three images at two sites. Every seventh label is wrong."""
    root, (images, labels) = tmp_path_factory.mktemp("patients"), corner_images(60, seed=7)
    write_folders(root, images, labels)
    rows = [
        f"{label}/{at:03}.png,{labels[at - (at % 7 == 0)]},p{at // 3},{'=north' if at < 24 else 'south'}"
        for at, label in enumerate(labels)
    ]
    (root / "labels.csv").write_text("\n".join(["file,label,patient,site", *rows]))
    return root / "labels.csv"


@given(st.integers(2, 200), st.floats(0, 1))
def test_without_groups_an_interval_is_the_exact_binomial_one(images, rate):
    hits = np.arange(images) < rate * images
    figure = estimates.share(hits, np.arange(images))
    assert figure.interval == pytest.approx(
        tuple(binomtest(int(hits.sum()), images).proportion_ci()), abs=1e-9
    )


@given(st.integers(0, 99))
def test_the_areas_and_the_curves_are_scikit_learns(seed):
    random, labels = np.random.default_rng(seed), np.arange(30) % 3
    scores = (random.integers(0, 5, (30, 3)) + np.eye(3)[labels]).astype(np.float32)  # with ties
    areas = [roc_auc_score(labels == label, scores[:, label]) for label in range(3)]
    assert estimates.auc(scores, labels, np.arange(30)).value == pytest.approx(np.mean(areas))
    assert estimates.auc(scores, labels, np.arange(30), 1).value == pytest.approx(areas[1])
    recall, alarms, precision = operating_points(scores[:, 0], labels == 0)
    np.testing.assert_allclose(
        [alarms, recall], np.array(roc_curve(labels == 0, scores[:, 0], drop_intermediate=False))[:2, 1:]
    )
    np.testing.assert_allclose(precision, precision_recall_curve(labels == 0, scores[:, 0])[0][-2::-1])


def test_intervals_cover_the_truth_when_a_groups_images_are_alike():
    random, groups, covered = np.random.default_rng(0), np.arange(400) // 10, []
    labels = (groups % 4 == 0).astype(int)
    accuracy, area = 0.8413, 0.9214  # of two unit Gaussians that lie 2 apart
    for _ in range(200):
        scores = 2 * labels - 1 + 0.8 * random.normal(size=40)[groups] + 0.6 * random.normal(size=400)
        is_right, both = (scores > 0) == labels, np.stack([-scores, scores], axis=1)
        intervals = [
            (estimates.share(is_right, groups).interval, accuracy),
            (estimates.balanced_share(is_right, labels, groups).interval, accuracy),
            (estimates.auc(both, labels, groups).interval, area),
            (estimates.mean(scores + 5, groups).interval, 4.5),
            (estimates.share(is_right, np.arange(400)).interval, accuracy),
        ]
        covered.append([low <= truth <= high for (low, high), truth in intervals])
    *by_group, by_image = np.mean(covered, axis=0)
    assert min(by_group) > 0.9
    assert by_image < 0.8


def test_intervals_cover_the_truth_when_a_rare_class_comes_from_three_groups():
    random, groups, covered = np.random.default_rng(0), np.arange(1030) // 10, []
    labels = (groups < 3).astype(int)
    for _ in range(200):
        scores = 2 * labels - 1 + 0.96 * random.normal(size=103)[groups] + 0.28 * random.normal(size=1030)
        balanced = estimates.balanced_share((scores > 0) == labels, labels, groups).interval
        area = estimates.auc(np.stack([-scores, scores], axis=1), labels, groups).interval
        covered.append([balanced[0] <= 0.8413 <= balanced[1], area[0] <= 0.9214 <= area[1]])
    assert np.mean(covered, axis=0).min() > 0.9


def test_the_bootstrap_takes_copies_in_a_group_for_one_image():
    is_right = np.random.default_rng(0).random((30, 2)) < 0.7
    once, copied = estimate([is_right]), estimate([is_right.repeat(9, 0)], groups=np.arange(270) // 9)
    np.testing.assert_allclose(copied.interval, once.interval)


@pytest.mark.slow
def test_eval_gives_figures_by_site_and_group_and_writes_mistakes_and_curves(model_folder, table, tmp_path):
    flags = "--mistakes", tmp_path / "mistakes.csv", "--plot", tmp_path / "curves.png"
    result = json.loads(run("eval", model_folder, table, "--json", *flags).stdout)
    assert {name: each["images"] for name, each in result["per_site"].items()} == {"=north": 24, "south": 36}
    assert np.mean([each["accuracy"] for each in result["per_group"].values()]) == pytest.approx(
        result["accuracy"][-1]
    )
    assert set(result["intervals"]) == {"accuracy", "balanced_accuracy", "auc", "area", "pixels_read", "held"}
    rows = list(csv.DictReader((tmp_path / "mistakes.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == len(result["mistakes"]) == round(60 * (1 - result["accuracy"][-1])) > 0
    assert all(row["label"] != row["answer"] and row["site"] in ("'=north", "south") for row in rows)
    assert Image.open(tmp_path / "curves.png").width > 500
    shown = run("eval", model_folder, table, *flags).stdout
    assert all(text in shown for text in ("allowing for groups", "=north", rows[0]["image"]))
    assert (
        "not a table of mistakes"
        in run("eval", model_folder, table.parent / "dark", "--mistakes", table).stderr
    )


@given(
    st.lists(st.tuples(st.integers(0, 60), st.booleans(), st.integers(0, 40)), min_size=1), st.integers(2, 5)
)
def test_folds_keep_copies_and_groups_together_and_spread_the_classes(rows, count):
    images, labels, groups = (np.array(column) for column in zip(*rows, strict=True))
    folds = folds_of(images, labels.astype(str).tolist(), groups.astype(str).tolist(), count, 0)
    for keys in (images, groups):
        assert all(len(set(folds[keys == key])) == 1 for key in keys)
    alone = folds_of(np.arange(len(rows)), labels.astype(str).tolist(), [None] * len(rows), count, 0)
    assert all(np.ptp(np.bincount(alone[labels == label], minlength=count)) <= 1 for label in set(labels))


@pytest.mark.slow
def test_cross_validation_scores_each_image_once_by_a_model_that_never_saw_its_group(table, tmp_path):
    options = {
        "methods": "gain",
        "epochs": 1,
        "config": tiny_tables(tmp_path / "tiny.json"),
        "progress": False,
    }
    (summary,) = (found := nextlook.compare(table, out=tmp_path / "out", folds=2, **options)).methods
    assert (summary.images, "whole groups" in found.protocol[-1]) == (60, True)
    right = 0
    for fold in (1, 2):
        model = nextlook.load(tmp_path / "out" / "models" / f"gain-seed-0-fold-{fold}")
        result = nextlook.evaluate(model, table, split="test")
        assert {each.images for each in result.per_group.values()} == {3}
        right += result.images
    rows = list(csv.reader((tmp_path / "out" / "predictions.csv").read_text("utf-8-sig").splitlines()))[1:]
    assert right == len({row[0] for row in rows}) == 60
    assert np.mean([row[1] == row[2] for row in rows]) == pytest.approx(summary.accuracy[-1])
    assert summary.auc_interval[0] <= summary.auc <= summary.auc_interval[1]
    (regrouped := table.with_name("regrouped.txt")).write_text(table.read_text().replace("patient", "note"))
    for data, folds in ((table, 3), (regrouped, 2)):
        with pytest.raises(nextlook.UsageError, match="differ in: folds"):
            nextlook.compare(data, out=tmp_path / "out", folds=folds, **options)
    with pytest.raises(nextlook.UsageError, match="too few images or groups for 21 folds"):
        nextlook.compare(table, out=tmp_path / "other", folds=21, **options)
