"""OME-Zarr's axes, units, collections and plates."""

import json

import numpy as np
import pytest
import zarr

from nextlook import UsageError
from nextlook.data.listing import image_files
from nextlook.data.readers import read_data
from nextlook.scenes import conversions
from nextlook.scenes.conversions import Decoding
from nextlook.scenes.images import open_scene

STACK = np.random.default_rng(0).integers(0, 256, (1, 3, 2, 20, 28), dtype=np.uint8)  # t, c, z, y, x


def group_at(path, version, **stated):
    group = zarr.open_group(path, mode="a", zarr_format=2 if version == "0.4" else 3)
    group.attrs.update(stated if version == "0.4" else {"ome": {"version": version, **stated}})
    return group


def write(path, order="yx", version="0.4", stack=STACK, unit="micrometer", **options):
    types = {"t": {"type": "time"}, "c": {"type": "channel"}}
    axes = [{"name": name} | types.get(name, {"type": "space", "unit": unit}) for name in order]
    scale = {"type": "scale", "scale": [{"x": 0.5, "y": 0.7}.get(name, 3) for name in order]}
    datasets = [{"path": str(level), "coordinateTransformations": [scale]} for level in range(2)]
    group = group_at(path, version, multiscales=[{"axes": axes, "datasets": datasets}])
    kept = stack[*(slice(None) if name in order else 0 for name in "tczyx")]
    for level in range(2):
        data = np.einsum(
            f"{''.join(n for n in 'tczyx' if n in order)}->{order}", kept[..., :: 2**level, :: 2**level]
        )
        chunks = tuple({"x": 16, "y": 12}.get(name, 3) for name in order)
        group.create_array(str(level), data=data.copy(), chunks=chunks, **options)
    return path


@pytest.mark.parametrize("order", ["xy", "cxy", "cxyz", "czxy", "cyzx", "tczyx", "tcxzy", "yxc", "zcyx"])
def test_axes_are_read_by_their_names(tmp_path, order):
    scene = open_scene(write(tmp_path / "a.zarr", order, "0.5" if len(order) % 2 else "0.4"))
    wanted = np.moveaxis(STACK[0, : 3 if "c" in order else 1, 0], 0, -1)
    np.testing.assert_array_equal(scene.read(), wanted)
    np.testing.assert_array_equal(scene.read(1), wanted[::2, ::2])
    assert (scene.pixel_size, conversions.FIRST_ONLY in scene.notes) == (0.5e-6, "z" in order)


@pytest.mark.parametrize(
    ("unit", "metres"), [("angstrom", 5e-11), ("foot", 0.1524), ("kilometer", 500), ("", None)]
)
def test_its_units(tmp_path, unit, metres):
    assert open_scene(write(tmp_path / "a.zarr", unit=unit)).pixel_size == metres


def test_a_collections_series_are_in_the_order_that_it_states(tmp_path):
    group_at(root := tmp_path / "a.zarr", "0.4", **{"bioformats2raw.layout": 3})
    group_at(root / "OME", "0.4", series=["late", "early"])
    write(root / "late"), write(root / "early", stack=~STACK)
    assert ([*image_files(tmp_path)], open_scene(root).notes) == ([root], {conversions.ONE_SERIES})
    np.testing.assert_array_equal(open_scene(root, Decoding(series=1)).read()[..., 0], ~STACK[0, 0, 0])
    with pytest.raises(UsageError, match="2 series"):
        open_scene(root, Decoding(series=2))


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_plates_fields_are_its_images_and_a_table_labels_them(tmp_path, version):
    wells, root = ["A/1", "B/03"], tmp_path / "plate.zarr"
    group_at(
        root, version, plate={"wells": [{"path": each} for each in wells]}, **{"bioformats2raw.layout": 3}
    )
    for well in wells:
        group_at(root / well, version, well={"images": [{"path": "0"}, {"path": "1"}]})
    fields = [write(root / well / field, version=version) for well in wells for field in "01"]
    write(fields[0] / "labels" / "nuclei", version=version)
    assert [*image_files(tmp_path)] == [*image_files(root)] == fields
    with pytest.raises(UsageError, match="plate, whose fields"):
        open_scene(root)
    rows = [f"{field.relative_to(tmp_path)},{number // 2}" for number, field in enumerate(fields)]
    (tmp_path / "wells.csv").write_text("\n".join(["image,label", *rows]))
    for data in (tmp_path, tmp_path / "wells.csv"):
        (examples,) = read_data(data).values()
        assert [(each.source, each.label) for each in examples] == [*zip(fields, "0011", strict=True)]


@pytest.mark.parametrize(
    ("name", "change", "fault"),
    [
        (".zattrs", lambda stated: "[" * 99_999, "nested too deeply"),
        (
            ".zattrs",
            lambda stated: json.dumps({"multiscales": [{"datasets": [{"path": "0"}] * 99}]}),
            "more levels",
        ),
        (".zattrs", lambda stated: "[]", "cannot be decoded"),
        ("0/.zarray", lambda stated: json.dumps(stated | {"shape": [10**9] * 2}), "the limit"),
        ("0/.zarray", lambda stated: json.dumps(stated | {"compressor": {"id": "pickle"}}), "pickle"),
        (
            "1/.zarray",
            lambda stated: json.dumps(stated | {"dtype": "<c8", "fill_value": None}),
            "no plain numbers",
        ),
    ],
)
def test_hostile_metadata_is_refused(tmp_path, name, change, fault):
    file = write(tmp_path / "a.zarr") / name
    file.write_text(change(json.loads(file.read_text())))
    assert [*image_files(tmp_path)] == [tmp_path / "a.zarr"]
    with pytest.raises(UsageError, match=fault):
        open_scene(tmp_path / "a.zarr")
