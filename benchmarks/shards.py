"""Read shards of the bundled genome, beside GENERanno's own loader."""

import argparse
import runpy
import tempfile

import numpy as np
import torch
from common import interleaved

from genolib import PackedAnnotationDataset, annotation, datasets


def main(published, folder):
    paths = annotation.write_shards(datasets.ECOLI, datasets.ECOLI_GENES, folder)
    readers = {"genolib": PackedAnnotationDataset(paths)}
    if published:
        readers["published"] = runpy.run_path(published)["PackedAnnotationDataset"](paths)
        for ours, theirs in zip(*readers.values(), strict=True):
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        print("The items are equal.")
    rows = np.random.default_rng(0).permutation(len(readers["genolib"])).tolist()
    jobs = {name: lambda reader=reader: sum(len(reader[row]) for row in rows) for name, reader in readers.items()}
    seconds = interleaved(jobs, 15)
    for name, value in seconds.items():
        print(f"{name}: {1000 * value / len(rows):.2f} ms a row, {value / seconds['genolib']:.1f} times genolib's time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--published", help="the Python file that defines GENERanno's PackedAnnotationDataset")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().published, scratch)
