"""The arguments and flags that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

METHOD_NAMES = (
    "gain, zoom, expac, expac-pixels, rbm, ram, gram, random, cnn, soft-attention, downscale and scan"
)

Data = Annotated[
    Path,
    Argument(metavar="DATA", help="Class folders, a CSV table, or IDX, Parquet, CIFAR, SVHN or .npz files."),
]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="The folder that `train` wrote.")]
Device = Annotated[str, Option(help="A torch device, such as cpu, cuda or mps.")]
AsJson = Annotated[bool, Option("--json", help="Print only JSON to standard output.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run in --out.")]
EpisodeSeed = Annotated[int | None, Option(help="Fixes the first glimpse and the samples. [default: 0]")]
Split = Annotated[
    str | None, Option(help="train, validation, calibration, test or all. [default: the test images]")
]
Limit = Annotated[int | None, Option(help="Score only this many images, evenly spaced.")]
DataSeed = Annotated[int, Option(help="Each image's seed derives from it.")]
Preset = Annotated[str | None, Option(help="cpu or paper. [default: cpu]")]
Minutes = Annotated[float | None, Option(help="The budget in time. [default: 5, or 300 epochs]")]
Epochs = Annotated[int | None, Option(help="The budget in passes over the data. It is repeatable.")]
Size = Annotated[
    tuple[int, int] | None, Option(metavar="H W", help="The canvas. [default: the median image size]")
]
Glimpse = Annotated[int | None, Option(help="A glimpse's side, in canvas pixels.")]
Stride = Annotated[int | None, Option(help="The spacing of positions. [default: half a glimpse]")]
Scales = Annotated[
    int | None, Option(help="Patches in a glimpse, each twice as wide and half as sharp. [default: 1]")
]
Sensor = Annotated[
    Literal["patch", "retina", "fovea"] | None,
    Option(help="A square, a round fovea among growing hexagons, or the fovea alone. [default: patch]"),
]
Steps = Annotated[int | None, Option(help="Glimpses an image. [default: 7; zoom: from the data]")]
Flip = Annotated[
    bool | None, Option("--flip", help="Mirror training images: good for photographs, bad for text.")
]
Turn = Annotated[
    bool | None, Option("--turn", help="Turn training images by quarters, if they have no upright.")
]
Jitter = Annotated[
    float | None,
    Option(help="Vary their brightness and colour by this much, such as 0.3. [default: the preset's]"),
]
TrainingSeed = Annotated[int | None, Option(help="Decides the split and the training. [default: 0]")]
Config = Annotated[Path | None, Option(help="A TOML or JSON file of options and settings.")]
Backbone = Annotated[
    str | None,
    Option(help="A pretrained network for each glimpse, such as facebook/dinov2-small, or a folder."),
]
MovedBackbone = Annotated[str | None, Option(help="Where the model's backbone is now, if it has moved.")]
BackbonePrecision = Annotated[
    Literal["float32", "bfloat16", "int8"], Option(help="Makes a backbone faster, and less exact.")
]
OwnMethod = Annotated[
    str | None, Option(metavar="FILE.py:NAME", help="The method of your own that the model was trained with.")
]
Boxes = Annotated[
    Path | None,
    Option(
        metavar="PATH",
        help="Where the evidence is: a CSV of file,label,xmin,ymin,xmax,ymax, a COCO file, or a "
        "folder of YOLO, Pascal VOC or GeoJSON files, or of masks.",
    ),
]
Keep = Annotated[
    str | None,
    Option(metavar="A,B", help="What decoding would drop: alpha, pages, a palette's indices, or lut."),
]
Series = Annotated[int | None, Option(help="Which picture of a file that holds several, from 0.")]
Nodata = Annotated[float | None, Option(help="The value of a pixel without data. [default: the file's own]")]
Seeds = Annotated[int, Option(help="How many times each method is trained, from --seed on.")]
