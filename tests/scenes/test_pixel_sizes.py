"""The pixel sizes that microscopes state, and the limits on a TIFF's description."""

import json

import numpy as np
import ome_types
import pytest
import tifffile

from nextlook import UsageError
from nextlook.scenes.conversions import Decoding
from nextlook.scenes.images import open_scene

BLANK = np.zeros((8, 12), np.uint8)
METRES = {"µm": 1e-6, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12, "mm": 1e-3, "in": 0.0254}


def ome(*images, uuid="urn:uuid:00000000-0000-0000-0000-000000000000"):
    """Each is the attributes of its Pixels, and its TiffData."""
    sizes = 'DimensionOrder="XYZCT" Type="uint8" SizeX="12" SizeY="8" SizeZ="1" SizeC="1" SizeT="1"'
    parts = "".join(
        f'<Image ID="Image:{at}"><Pixels ID="Pixels:{at}" {sizes} {stated}>{data}</Pixels></Image>'
        for at, (stated, data) in enumerate(images)
    )
    return f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{uuid}">{parts}</OME>'


def write(path, description, pages=1):
    with tifffile.TiffWriter(path) as file:
        for page in range(pages):
            file.write(BLANK + page, description=None if page else description.encode(), metadata=None)
    return path


def test_each_series_has_its_own_size_and_unit(tmp_path):
    units = ["&#181;m", "nm", "Å", "&#xC5;", "pm", "mm", "in"]
    stated = [
        "PhysicalSizeX = '0.5'",
        *(f'PhysicalSizeX="2.5E1" PhysicalSizeXUnit="{each}"' for each in units),
    ]
    text = ome(*((each, f'<TiffData IFD="{7 - at}"/>') for at, each in enumerate(stated)))
    path = write(tmp_path / "a.ome.tif", text, pages=8)
    for series, image in enumerate(ome_types.from_tiff(path).images):
        wanted = image.pixels.physical_size_x * METRES[image.pixels.physical_size_x_unit.value]
        assert open_scene(path, Decoding(series=series)).pixel_size == pytest.approx(wanted, abs=0, rel=1e-9)
    assert open_scene(path, Decoding(series=1, as_second_release=True)).pixel_size == 0.5e-6


@pytest.mark.parametrize("stated", ["", 'PhysicalSizeX="-1"', 'PhysicalSizeX="1" PhysicalSizeXUnit="pixel"'])
def test_a_series_without_a_size_does_not_borrow_one(tmp_path, stated):
    text = ome((stated, '<TiffData IFD="0"/>'), ('PhysicalSizeX="3"', '<TiffData IFD="1"/>'))
    assert open_scene(write(tmp_path / "a.ome.tif", text, pages=2)).pixel_size is None


def test_a_file_of_a_set_finds_its_size_in_the_companion(tmp_path):
    data = '<TiffData><UUID FileName="{0}.ome.tif">urn:uuid:{0}</UUID></TiffData>'
    (tmp_path / "set.companion.ome").write_text(
        ome(*((f'PhysicalSizeX="{n}"', data.format(n)) for n in (2, 3)))
    )
    pointer = '<OME UUID="urn:uuid:3"><BinaryOnly MetadataFile="set.companion.ome"/></OME>'
    assert open_scene(write(tmp_path / "3.ome.tif", pointer)).pixel_size == pytest.approx(3e-6)


def tagged(code, text):
    return {"extratags": [(code, "s", 0, text, True)], "metadata": None}


@pytest.mark.parametrize(
    ("options", "metres"),
    [
        *(
            ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": unit}}, metres)
            for unit, metres in [
                ("microns", 25e-8),
                (r"\u00B5m", 25e-8),
                (r"\u03BCm", 25e-8),
                (r"\u00C5", 25e-12),
            ]
        ),
        ({"imagej": True, "resolution": (300, 300), "metadata": {"unit": "inch"}}, None),
        ({"resolution": (300, 300), "resolutionunit": "INCH"}, None),
        ({"resolution": (50_800, 50_800), "resolutionunit": "INCH"}, 5e-7),
        ({"resolution": (2, 2), "resolutionunit": "MICROMETER"}, 5e-7),
        (tagged(34682, "[Scan]\r\nPixelWidth=3e-009\r\n"), 3e-9),
        (tagged(34118, "AP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 2.5 nm\r\n"), 2.5e-9),
        (tagged(51123, json.dumps({"PixelSizeUm": 0.65})), 6.5e-7),
        (tagged(51123, json.dumps({"PixelSizeUm": 0})), None),
    ],
)
def test_what_a_tiff_states(tmp_path, options, metres):
    tifffile.imwrite(tmp_path / "a.tif", BLANK, **options)
    assert open_scene(tmp_path / "a.tif").pixel_size == (metres and pytest.approx(metres, abs=0, rel=1e-9))


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('<!DOCTYPE OME [<!ENTITY a "b">]><OME>&a;</OME>', "entities"),
        ("<OME>" + "<a>" * 9_999 + "</OME>", "limit of 64 levels"),
        (ome(("", "<TiffData/>")).replace('SizeT="1"', 'SizeT="2000000000"'), "more planes"),
        (ome(("", '<TiffData NumPlanes="2000000000"/>')), "more planes"),
        (
            '<scn><pixels><dimension c="99999" z="99999"/></pixels></scn>',
            "more planes",
        ),
    ],
    ids=["entity", "depth", "times", "planes", "leica"],
)
def test_a_description_that_would_grow_without_bound_is_refused(tmp_path, text, fault):
    with pytest.raises(UsageError, match=fault):
        open_scene(write(tmp_path / "a.tif", text))
