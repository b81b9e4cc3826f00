import numpy as np
import pytest
from scipy import ndimage

from nextlook import Box, UsageError
from nextlook.cli.demo import SAMPLE
from nextlook.data.formats.boxes import with_boxes
from nextlook.data.generators import bars, generate, scattered
from nextlook.data.readers import read_data
from nextlook.scenes.images import open_scene

from toys import read_image


def flat_digits(count):
    """Each is one shade, which therefore names it."""
    return np.arange(1, count + 1, dtype=np.uint8)[:, None, None, None].repeat(28, 1).repeat(28, 2)


@pytest.fixture
def source(tmp_path):
    digits, labels = flat_digits(50), np.arange(50) % 2
    path = tmp_path / "digits.npz"
    np.savez(path, x_train=digits[:40], y_train=labels[:40], x_test=digits[40:], y_test=labels[40:])
    return path


def test_the_bar_tasks_symbol_tells_where_the_bar_is_and_nothing_else():
    images, labels = bars()
    assert len({image.tobytes() for image in images}) == len(images) == 48
    told = {}
    for image, label in zip(images, labels, strict=True):
        outside = image.copy()
        outside[5:10, 5:10] = 0
        rows, columns = outside.nonzero()
        assert (np.ptp(rows), np.ptp(columns), len(rows)) == (
            (0, 2, 3) if label == "horizontal" else (2, 0, 3)
        )
        (site,) = set(zip(rows // 5, columns // 5, strict=True))
        told.setdefault(image[5:10, 5:10].tobytes(), []).append((site, label))
    assert len(told) == 8
    for pairs in told.values():
        assert len({site for site, _ in pairs}) == 1
        assert sorted(label for _, label in pairs) == ["horizontal"] * 3 + ["vertical"] * 3


def test_a_translated_digit_is_whole_and_can_land_anywhere():
    digits = np.random.default_rng(0).integers(1, 256, (500, 28, 28, 1), dtype=np.uint8)
    corners = []
    for scene, digit in zip(scattered(digits, pieces=0, seed=0), digits, strict=True):
        top, left, _ = np.argwhere(scene)[0]
        assert np.array_equal(scene[top : top + 28, left : left + 28], digit)
        assert scene.sum() == digit.sum()
        corners.append((top, left))
    assert all(set(along) == set(range(33)) for along in zip(*corners, strict=True))


def test_clutter_adds_pieces_of_other_digits_and_never_wraps_round():
    first, _ = scattered(flat_digits(2), pieces=4, seed=0)
    assert first.sum() == 28 * 28 * 1 + 4 * 8 * 8 * 2
    bright = scattered(np.full((50, 28, 28, 1), 200, np.uint8), pieces=4, seed=0)
    assert set(np.unique(bright)) == {0, 200, 255}


def test_copies_of_a_digit_stay_in_its_split(source, tmp_path):
    counts = generate("translated-mnist", tmp_path / "task.npz", source, copies=3, seed=0)
    assert counts == {"train": 108, "validation": 4, "test": 10}
    splits = read_data(tmp_path / "task.npz")
    shades = {name: {int(example.source.max()) for example in split} for name, split in splits.items()}
    assert shades["test"] == set(range(41, 51))
    assert sorted([*shades["train"], *shades["validation"]]) == list(range(1, 41))
    assert all(example.label == str((example.source.max() - 1) % 2) for example in splits["train"])
    assert len({example.source.tobytes() for example in splits["train"]}) > 100


def test_the_test_scenes_depend_on_the_seed_and_not_on_the_copies(source, tmp_path):
    def test_scenes(copies, seed):
        generate("cluttered-mnist", tmp_path / f"{copies}{seed}.npz", source, copies, seed)
        return np.load(tmp_path / f"{copies}{seed}.npz")["test_images"].tobytes()

    assert test_scenes(1, 0) == test_scenes(2, 0) != test_scenes(1, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"out": "digits.npz"}, "new file name"),
        ({"out": "task.png"}, "ends in .npz"),
        ({"source": None}, "--source"),
        ({"task": "bars"}, "Leave out --source"),
        ({"copies": 1000}, "from 1 to 16"),
        ({"seed": -1}, "seed"),
    ],
)
def test_a_bad_request_is_refused(source, tmp_path, change, message):
    request = {
        "task": "cluttered-mnist",
        "out": "task.npz",
        "source": source,
        "copies": 1,
        "seed": 0,
    } | change
    with pytest.raises(UsageError, match=message):
        generate(**request | {"out": tmp_path / request["out"]})


def test_a_source_larger_than_the_scene_is_refused(tmp_path):
    np.savez(tmp_path / "large.npz", x=np.zeros((4, 64, 64), np.uint8), y=[0, 1, 0, 1])
    with pytest.raises(UsageError, match="sides from 8 to 60"):
        generate("translated-mnist", tmp_path / "task.npz", tmp_path / "large.npz", 1, 0)


def large_scenes(task, folder):
    assert generate(task, folder, SAMPLE, 1, 0, scenes=10)["train"] == 10
    return with_boxes(read_data(folder), folder / "boxes.csv")["train"]


@pytest.mark.slow
def test_a_megapixel_scene_has_three_digits_of_its_class_among_much_clutter(tmp_path):
    for example in large_scenes("megapixel-mnist", tmp_path / "out"):
        scene = read_image(example.source)[..., 0]
        assert (scene.shape, [label for _, label in example.boxes]) == ((1500, 1500), [example.label] * 3)
        assert all(box[2:] == (28, 28) and scene[box.slices].any() for box, _ in example.boxes)
        assert 45 <= ndimage.label(ndimage.maximum_filter(scene[::2, ::2], 15))[1] <= 55


@pytest.mark.slow
def test_in_a_nested_scene_only_the_next_level_tells_a_cue_from_its_decoys(tmp_path):
    example = large_scenes("nested-mnist", tmp_path / "out")[0]
    scene, ((box, _),) = open_scene(example.source), example.boxes
    assert min(scene.shape[:2]) >= 16_384
    assert not scene.notes
    overview = scene.read(6, Box(0, 0, 272, 272))
    assert (np.unique(overview).tolist(), np.count_nonzero(overview)) == ([0, 88], 4 * 8 * 8)
    around = scene.read(4, Box(*(max(0, (each >> 4) - 32) for each in box[:2]), 64, 64))
    assert [np.count_nonzero(abs(around - np.float32(value)) <= 1) for value in (56, 120)] == [4 * 32] * 2
    digit = scene.read(0, box)[2:26, 2:26]
    assert (digit != digit[::4, ::4].repeat(4, 0).repeat(4, 1)).any()
