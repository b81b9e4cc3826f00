"""Each scanner's files, as OpenSlide reads them."""

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from nextlook import Box, UsageError
from nextlook.data.listing import image_files
from nextlook.scenes import conversions
from nextlook.scenes.conversions import USUAL, Decoding, Notes
from nextlook.scenes.images import header_of, open_scene
from nextlook.scenes.slides import open_slide

NOISE = np.random.default_rng(0).integers(0, 256, (128, 192, 3), dtype=np.uint8)
PER_CM = {"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}


def write(path, *pages):
    with tifffile.TiffWriter(path) as file:
        for pixels, options in pages:
            file.write(pixels, **{"tile": (32, 32), "metadata": None, "photometric": "rgb"} | options)
    return path


def leica(folder, corners=((1_600, 320), (1_920, 512)), light="brightfield"):
    def image(pages, size, view):
        levels = "".join(
            f'<dimension sizeX="{size[0] >> at}" sizeY="{size[1] >> at}" r="{at}" ifd="{page}"/>'
            for at, page in enumerate(pages)
        )
        where = '<view sizeX="{}" sizeY="{}" offsetX="{}" offsetY="{}"/>'.format(
            *(500 * each for each in view)
        )
        settings = "<objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>"
        settings += f"<illuminationSource>{light}</illuminationSource></illuminationSettings>"
        return f"<image><pixels>{levels}</pixels>{where}<scanSettings>{settings}</scanSettings></image>"

    text = '<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
    text += f'<collection sizeX="2000000" sizeY="1000000">{image([0], (400, 200), (4_000, 2_000, 0, 0))}'
    pages = []
    for number, corner in enumerate(corners):
        text += image([1 + 2 * number, 2 + 2 * number], (192, 128), (192, 128, *corner))
        pages += [(NOISE + number, PER_CM), (NOISE[::2, ::2] + number, {})]
    photograph = np.zeros((200, 400, 3), np.uint8), {"description": f"{text}</collection></scn>"}
    return write(folder / "a.scn", photograph, *pages)


def leica_of_one_region(folder):
    return leica(folder, [(1_600, 320)])


def trestle(folder):
    stated = {"software": "MedScan", "description": "OverlapsXY=8 4 4 2;Background Color=E6E6E6"}
    Image.fromarray(NOISE).save(folder / "a.Full", "JPEG")
    first = stated | {"resolution": (0.5, 0.5), "resolutionunit": "CENTIMETER"}
    return write(
        folder / "a.tif", (NOISE, first), (NOISE[::2, ::2], {"tile": (16, 16), "compression": "zlib"})
    )


def ventana(folder):
    stated = b'<Metadata><iScan Magnification="20" ScanRes="0.465"/></Metadata>'
    label = {"description": "Label Image", "tile": None, "extratags": [(700, "B", len(stated), stated, True)]}
    levels = [(NOISE[:: 2**at, :: 2**at], {"description": f"level={at} mag={20 >> at}"}) for at in range(2)]
    return write(folder / "a.tif", (NOISE[:40], label), *levels)


def philips(folder, software="Philips DP v1.0", width=96):
    def spacing(times):
        return f'<Attribute Name="DICOM_PIXEL_SPACING">"{0.00026 * times}" "{0.00025 * times}"</Attribute>'

    levels = "".join(
        f'<DataObject ObjectType="PixelDataRepresentation">{spacing(n)}</DataObject>' for n in (1, 2)
    )
    text = '<DataObject ObjectType="DPUfsImport"><Attribute Name="PIM_DP_SCANNED_IMAGES"><Array>'
    text += '<DataObject><Attribute Name="PIM_DP_IMAGE_TYPE">MACROIMAGE</Attribute>' + spacing(90)
    text += '</DataObject><DataObject><Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>' + spacing(1)
    text += f'<Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"><Array>{levels}</Array></Attribute>'
    text += "</DataObject></Array></Attribute></DataObject>"
    padded = np.pad(NOISE[::2, :160:2], [(0, 0), (0, width - 80), (0, 0)])
    first = {"description": text, "software": software}
    return write(folder / "a.tiff", (NOISE[:, :160], first), (padded, {"subfiletype": 1}))


def aperio(folder):
    text = "Aperio Image Library\n192x128|AppMag = 20|MPP=0,4990|Left = 25"
    pages = (NOISE, {"description": text}), (NOISE[::8, ::8], {"tile": None}), (NOISE[::2, ::2], {})
    return write(folder / "a.svs", *pages)


def huron(folder):
    first = PER_CM | {"description": "Scan Size = 1", "extratags": [(271, "s", 0, "Huron LE176", True)]}
    label = NOISE[:50, :50], {"tile": None, "description": "label"}
    return write(folder / "a.tif", (NOISE, first), (NOISE[::2, ::2], {"subfiletype": 1}), label)


def argos(folder):
    text = "<Argos.Scan.Metadata><MinZ>-1</MinZ><MaxZ>1</MaxZ></Argos.Scan.Metadata>"
    stated = PER_CM | {"extratags": [(65000, "s", 0, text, True)]}
    pages = [(NOISE[::step, ::step] + plane, stated) for plane in range(3) for step in (1, 2)]
    return write(folder / "a.avs", *pages)


def hamamatsu(folder):
    parts = {"a.jpg": NOISE[:, :128], "a(1,0).jpg": NOISE[:, 128:], "a_map.jpg": NOISE[::8, ::8]}
    for name, pixels in (parts | {"a_macro.jpg": NOISE}).items():
        Image.fromarray(pixels).save(folder / name, subsampling=0, restart_marker_blocks=1)
    stated = "NoLayers=1 NoJpegColumns=2 NoJpegRows=1 ImageFile=a.jpg ImageFile(1,0)=a(1,0).jpg "
    stated += "MapFile=a_map.jpg MacroImage=a_macro.jpg PhysicalWidth=96000 PhysicalHeight=64000"
    (folder / "a.vms").write_text("\r\n".join(["[Virtual Microscope Specimen]", *stated.split()]))
    return folder / "a.vms"


@pytest.mark.parametrize(
    "scanner", [leica, leica_of_one_region, trestle, ventana, philips, aperio, huron, argos, hamamatsu]
)
def test_a_slide_is_one_scene_and_reads_as_openslide_reads_it(tmp_path, scanner):
    scene = open_scene(path := scanner(tmp_path))
    assert ([*image_files(tmp_path)], scene.notes) == ([path], set())
    assert header_of(path, USUAL) == (scene.size, scene.pixel_size)
    with openslide.OpenSlide(path) as slide:
        stated = slide.properties
        assert stated["openslide.vendor"] == scanner.__name__.partition("_")[0]
        assert scene.pixel_size == pytest.approx(1e-6 * float(stated["openslide.mpp-x"]))
        x, y, *size = (
            int(stated.get(f"openslide.bounds-{name}", usual))
            for name, usual in zip(("x", "y", "width", "height"), (0, 0, *slide.dimensions), strict=True)
        )
        for level in range(2):
            wanted = np.array(slide.read_region((x, y), level, [side >> level for side in size]))
            wanted[wanted[..., 3] == 0] = 255
            np.testing.assert_array_equal(scene.read(level), wanted[..., :3])


def test_regions_that_cannot_be_laid_out_are_series(tmp_path):
    scene = open_scene(path := leica(tmp_path, light="fluorescence"))
    np.testing.assert_array_equal(scene.read(), NOISE)
    assert scene.notes == {conversions.ONE_SERIES}
    np.testing.assert_array_equal(open_scene(path, Decoding(series=2)).read(), NOISE + 1)


def test_a_level_whose_padding_is_unknown_is_not_read(tmp_path):
    assert [level.size for level in open_scene(philips(tmp_path, width=128)).levels] == [(128, 160)]


def test_a_hamamatsu_stack_is_read_at_its_plane_of_focus(tmp_path):
    def plane(depth):
        tags = [(271, "s", 0, "Hamamatsu", True), (65420, "I", 1, 1, True), (65424, "i", 1, depth, True)]
        return NOISE + abs(depth), {"extratags": tags}

    np.testing.assert_array_equal(
        open_scene(write(tmp_path / "a.tif", *map(plane, (-9, 0, 9)))).read(), NOISE
    )


def test_a_long_slides_levels_are_openslides_and_are_used(tmp_path):
    def blank(level):
        tile, shape = np.full((256, 256, 3), level, np.uint8), (2_015 >> level, 12_800 >> level, 3)
        tiles = iter([tile.tobytes()] * -(-shape[0] // 256) * -(-shape[1] // 256))
        return tiles, {"shape": shape, "dtype": np.uint8, "tile": (256, 256), "subfiletype": int(level > 0)}

    scene = open_slide(path := write(tmp_path / "a.tif", *map(blank, (0, 2, 4))), Notes(), USUAL)
    with openslide.OpenSlide(path) as slide:
        assert tuple(level.size[::-1] for level in scene.levels) == slide.level_dimensions
    assert [scene.read(level, Box(9, 700, 1, 1))[0, 0, 0] for level in (0, 2, 4)] == [0, 2, 4]


def test_a_slides_other_files_are_no_scenes(tmp_path):
    def dicom(series, length):
        uids = b" \0\x0d\0UI\4\0" + b"1.2\0" + b" \0\x0e\0UI\4\0" + series
        return bytes(128) + b"DICM" + b"1.2.840.10008.5.1.4.1.1.77.1.6" + uids + b" \0" * length

    files = {"a0.dcm": dicom(b"1.3\0", 9), "a1.dcm": dicom(b"1.3\0", 1), "b.dcm": dicom(b"1.4\0", 1)}
    (tmp_path / "c").mkdir()
    for name, content in (files | {"c.mrxs": b"", "c/Data0000.dat": b"\xff\xd8\xff"}).items():
        (tmp_path / name).write_bytes(content)
    assert [file.name for file in image_files(tmp_path)] == ["a0.dcm", "b.dcm", "c.mrxs"]


def test_a_huge_count_of_parts_is_refused(tmp_path):
    (path := hamamatsu(tmp_path)).write_text(path.read_text().replace("Rows=1", "Rows=999999999"))
    with pytest.raises(UsageError, match="2,048 parts a side"):
        open_scene(path)


def test_an_olympus_preview_is_not_taken_for_its_slide(tmp_path):
    with pytest.raises(UsageError, match="only a slide's preview"):
        open_scene(write(tmp_path / "a.vsi", (NOISE, {})))
