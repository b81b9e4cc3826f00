"""`find` against `find --scan` over HTTP, as whole commands, each with an empty cache.

The scenes are cloud-optimised GeoTIFFs of NWPU's test scenes: the mosaic of benchmarks/finding.py, and a
sparse scene, which is real ground without courts, with a few scenes of courts in it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rasterio.shutil
from finding import MOSAIC_SIDE, Bench, Figures
from mosaics import write_ground, write_mosaic

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import Server, serving

GIGAPIXEL_SIDE = 32_768


def scene_of(bench: Bench, row: str, side: int, compress: str) -> Path:
    if not (cog := bench.out / f"{row}-{side}-{compress}.cog.tif").exists():
        write, source = write_ground if row == "sparse" else write_mosaic, cog.with_suffix(".source")
        write(source, bench.scenes("nwpu-boxes"), side)
        # GDAL takes the source's levels as its overviews.
        rasterio.shutil.copy(
            source,
            partial := cog.with_suffix(".partial"),
            driver="COG",
            blocksize=256,
            compress=compress,
            bigtiff="if_safer",
        )
        partial.rename(cog)
        source.unlink()
    return cog


def command(server: Server, model: Path, scene: str, *flags: str) -> Figures:
    server.sent.clear()
    with tempfile.TemporaryDirectory() as cache:
        began, before = time.monotonic(), os.times()
        printed = subprocess.check_output(
            [sys.executable, "-m", "nextlook", "find", model, scene, "--json", *flags],
            env=os.environ | {"NEXTLOOK_CACHE": cache},
        )
        seconds, after = time.monotonic() - began, os.times()
    answer = json.loads(printed)
    return {
        "seconds": round(seconds, 2),
        "cpu_seconds": round(sum(after[2:4]) - sum(before[2:4]), 2),
        "found": len(answer["objects"]),
        "bytes_fetched": answer["bytes_fetched"],
        "bytes_sent": server.bytes_sent,
        "requests": len(server.sent),
        "round_trips": server.round_trips,
        "sent_twice": len(server.sent_twice()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="as for benchmarks/finding.py")
    parser.add_argument("--model", type=Path, help="by default it is trained, for ten minutes")
    parser.add_argument("--rows", nargs="*", choices=("mosaic", "sparse"), default=["mosaic", "sparse"])
    parser.add_argument("--shrink", type=int, default=1, help="divides the scenes' sides")
    parser.add_argument("--compress", default="jpeg", help="of the tiles, as GDAL names it")
    parser.add_argument("--milliseconds", type=float, default=30, help="that each request waits")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    bench = Bench(given.data, given.out, minutes=10, validates=False)
    if (model := given.model) is None:
        bench.model("nwpu-boxes").save(model := given.out / "remote-model")
    for row in given.rows:
        side = (MOSAIC_SIDE if row == "mosaic" else GIGAPIXEL_SIDE) // given.shrink
        file = scene_of(bench, row, side, given.compress)
        with serving(given.out, given.milliseconds / 1e3) as server:
            on_disk = command(server, model, str(file))
            find, scan = (
                command(server, model, f"{server.url}/{file.name}", *flags) for flags in ([], ["--scan"])
            )
        ratios = {
            "times_as_fast_as_scan": scan["seconds"] / find["seconds"],
            "times_as_slow_as_on_disk": find["seconds"] / on_disk["seconds"],
            "share_of_scans_bytes": find["bytes_sent"] / scan["bytes_sent"],
            "share_of_files_bytes": find["bytes_sent"] / file.stat().st_size,
        }
        print(f"{row}, {side:,} pixels a side\n  on disk: {on_disk}\n  find: {find}\n  scan: {scan}")
        print(*(f"  {name}: {ratio:.3f}" for name, ratio in ratios.items()), sep="\n", flush=True)


if __name__ == "__main__":
    main()
