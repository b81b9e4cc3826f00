"""A model with a backbone at each precision: its speed and its accuracy, on the same images."""

import argparse

import nextlook


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--precisions", default="float32,int8", help="the first is the yardstick")
    given = parser.parse_args()
    rates = []
    for precision in given.precisions.split(","):
        model = nextlook.load(given.model, precision=precision)
        nextlook.evaluate(model, given.data, limit=8)  # the first calls choose their kernels
        result = nextlook.evaluate(model, given.data, limit=given.images)
        rates.append(result.images_per_second)
        print(
            f"{precision}: {result.accuracy[-1]:.2%} of {result.images:,}, at {rates[-1]:.1f} images a "
            f"second, {rates[-1] / rates[0]:.2f}×",
            flush=True,
        )


if __name__ == "__main__":
    main()
