"""A pass of `rbm-mnist` with the hybrid-sequential cost, beside the machine's matrix-multiply rate."""

import argparse

from harness import median_rates, multiply, prepared_from, training

from nextlook.data.readers import read_data
from nextlook.studies.papers import rbm_mnist

REFERENCE_RATE = 200e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="MNIST")
    data = rbm_mnist.read(read_data(parser.parse_args().data))
    splits = {name: data[name] for name in ("train", "validation")}
    prepared = prepared_from(splits, **rbm_mnist.CONFIG, calibration=False)
    rate, matrix_rate = median_rates([training(prepared)[0], multiply], rounds=9)
    seconds = len(prepared.train) / rate
    print(f"Seconds for a pass over {len(prepared.train):,} images:")
    print(f"{seconds:.2f} at the {matrix_rate / 1e9:.0f} GFLOP/s measured beside it")
    print(f"{seconds * matrix_rate / REFERENCE_RATE:.2f} at {REFERENCE_RATE / 1e9:.0f}, in proportion")


if __name__ == "__main__":
    main()
