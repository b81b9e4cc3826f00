"""The arguments and flags that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from nextlook.recipe import FLAGS

Data = Annotated[
    str,  # since a `Path` would spoil a URL
    Argument(
        metavar="DATA",
        help="Class folders, a CSV table, or IDX, Parquet, CIFAR, SVHN or .npz files. "
        "With --boxes, also a folder without labels, or one large scene. It may be a URL.",
    ),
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
Config = Annotated[Path | None, Option(help="A TOML or JSON file of options and settings.")]
MovedBackbone = Annotated[str | None, Option(help="Where the model's backbone is now, if it has moved.")]
BackbonePrecision = Annotated[
    Literal["float32", "bfloat16", "int8"] | None,
    Option(help="That of a backbone. By default float32, and int8 to find objects on an x86 CPU."),
]
OwnMethod = Annotated[
    str | None, Option(metavar="FILE.py:NAME", help="The method of your own that the model was trained with.")
]
PixelSize = Annotated[str | None, Option(metavar="LENGTH", help=FLAGS["pixel_size"][1].help)]
Seeds = Annotated[int, Option(help="How many times each method is trained, from --seed on.")]
Port = Annotated[int, Option(help="The port to listen on, or 0 for any free one.")]
Host = Annotated[str, Option(help="The address to listen on. Any but this machine's loopback needs a token.")]
Token = Annotated[
    str | None,
    Option(help="What requests must show. [default: NEXTLOOK_TOKEN, or a new one where one is needed]"),
]
AllowHosts = Annotated[
    list[str] | None,
    Option("--allow-host", metavar="NAME", help="Another name that requests may use for this machine."),
]
