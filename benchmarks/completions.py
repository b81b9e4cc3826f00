"""How well an `expac-pixels` model's completions agree with what it has seen, on test images.

Errors are root mean squares, as fractions of white. The images must have the canvas's size.
The yardstick is the mean of those images, which knows nothing of the glimpses.
"""

import argparse

import numpy as np

import nextlook
from nextlook.data.dataset import evenly_spaced
from nextlook.data.readers import read_data
from nextlook.model.model import classifier_of

COMPLETIONS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=200)
    arguments = parser.parse_args()
    model, examples = nextlook.load(arguments.model), read_data(arguments.data)["test"]
    scenes = [examples[index].open().read() for index in evenly_spaced(len(examples), arguments.images)]
    mean_image, white = np.mean(scenes, axis=0), classifier_of(model).config.preprocessing.white or 1

    squares = np.zeros((model.steps - 1, 3))
    for seed, scene in enumerate(scenes):
        trace = model.look(scene, seed=seed, completions=COMPLETIONS)
        seen = np.zeros(scene.shape, dtype=bool)
        for step, (box, samples) in enumerate(zip(trace.boxes, trace.completions[1:], strict=False)):
            seen[box.slices] = True
            errors, yardstick = np.square(samples - scene).mean(axis=0), np.square(mean_image - scene)
            squares[step] += errors[seen].mean(), yardstick[seen].mean(), errors[~seen].mean()
    print("Glimpses  Seen pixels  Mean image there  Ratio  Unseen pixels")
    for step, (seen, yardstick, unseen) in enumerate(np.sqrt(squares / len(scenes)) / white, start=1):
        print(f"{step:8}  {seen:11.3f}  {yardstick:16.3f}  {seen / yardstick:5.2f}  {unseen:13.3f}")


if __name__ == "__main__":
    main()
