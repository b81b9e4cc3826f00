"""anomalib's PatchCore with nextlook's backbone, on the scenes of a run of benchmarks/good_parts.py.

Run it in an environment of its own, after `pip install anomalib scikit-learn`. It gives the AUC at anomalib's
default size, and the time of a scene at the resolution of nextlook's patches.
"""

import argparse
import csv
import json
import re
import time
from pathlib import Path

import torch
from anomalib.models import Patchcore
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score
from torchvision.transforms.v2.functional import to_dtype, to_image

RATIO, TIMED = 0.1, 3  # anomalib's share of the places that are kept, and the scenes that are timed
RENAMED = {
    r"embedder\.embedder\.convolution": "conv1",
    r"embedder\.embedder\.normalization": "bn1",
    r"encoder\.stages\.(\d)\.layers": lambda found: f"layer{int(found[1]) + 1}",
    r"layer\.(\d)\.convolution": lambda found: f"conv{int(found[1]) + 1}",
    r"layer\.(\d)\.normalization": lambda found: f"bn{int(found[1]) + 1}",
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
}


def patchcore() -> PatchcoreModel:
    weights = {}
    for name, tensor in load_file(hf_hub_download("microsoft/resnet-18", "model.safetensors")).items():
        for pattern, new in RENAMED.items():
            name = re.sub(pattern, new, name)
        weights[name.removeprefix("resnet.")] = tensor
    model = PatchcoreModel(("layer2", "layer3"), "resnet18", pre_trained=False)
    network = model.feature_extractor.feature_extractor
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return model.eval()


def pixels_of(file: str, size: tuple[int, int] | None = None) -> torch.Tensor:
    image = to_dtype(to_image(Image.open(file).convert("RGB")), scale=True)
    return Patchcore.configure_pre_processor(size).transform(image)[None]


def quick_coreset(places: torch.Tensor, count: int) -> torch.Tensor:
    """Farthest first, 16 at a time from among the 256 farthest. One at a time is very slow on a CPU."""
    sketch = places @ torch.randn(places.shape[1], 64)
    gaps, picks = torch.full((len(places),), torch.inf), [0]
    while len(picks) < count:
        gaps = torch.minimum(gaps, torch.cdist(sketch[picks[-16:]], sketch).amin(dim=0))
        own, farthest = gaps.topk(min(256, len(gaps)))
        for _ in range(16):
            picks.append(int(farthest[own.argmax()]))
            own = torch.minimum(own, (sketch[farthest] - sketch[picks[-1]]).norm(dim=1))
    return places[picks[:count]]


@torch.no_grad()
def measure(run: Path, is_exact: bool) -> str:
    with (run / "labels.csv").open(newline="") as file:
        train = [row["file"] for row in csv.DictReader(file) if row["split"] == "train"]
    ours, model = json.loads((run / "answers.json").read_text()), patchcore()
    model.training = True  # which makes it keep the features
    for file in train:
        model(pixels_of(file))
    model.training = False
    if is_exact:
        model.subsample_embedding(RATIO)
    else:
        model.memory_bank = quick_coreset(
            places := torch.cat(model.embedding_store), int(RATIO * len(places))
        )
    scores = [float(model(pixels_of(file)).pred_score) for file in ours["answers"]]
    auc = roc_auc_score([not each["good"] for each in ours["answers"].values()], scores)
    # The time depends only on the size of the memory, so its entries are repeated to fill it.
    level = json.loads((run / "model/config.json").read_text())["geometry"]["levels"][-1]
    height, width = (side >> level for side in reversed(Image.open(train[0]).size))
    count = int(RATIO * len(train) * height * width / 64)
    model.memory_bank, began = (
        model.memory_bank[torch.arange(count) % len(model.memory_bank)],
        time.process_time(),
    )
    for file in [*ours["answers"]][:TIMED]:
        model(pixels_of(file, (height, width)))
    seconds = (time.process_time() - began) / TIMED
    return f"| {run.parent.name} | {auc:.3f} | {seconds:.2f} | {seconds / ours['seconds']:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="that of good_parts.py")
    parser.add_argument("--exact", action="store_true", help="use anomalib's own, slow choice of the coreset")
    given = parser.parse_args()
    torch.manual_seed(0)
    print("| Row | AUC at 256² | CPU seconds a scene, at our resolution | Times ours |\n" + "|---" * 4 + "|")
    for answers in sorted(given.out.glob("*/zoom/answers.json")):
        print(measure(answers.parent, given.exact), flush=True)


if __name__ == "__main__":
    main()
