"""One model of location, membrane and solubility in 5-fold cross-validation, and variants of one protein."""

import argparse
import csv
import gzip
import os
import tempfile
from pathlib import Path

import numpy as np

from genolib import datasets, properties
from genolib.io.tables import write_table

MAIN = {"location": "accuracy", "membrane": "auroc", "solubility": "spearman", "gb1_ddg": "spearman"}


def rows_of(path):
    with gzip.open(path, "rt") as file:
        return list(csv.DictReader(file))


def cross_validate(rows, tasks, scratch, **settings):
    """A tenth of each fold's other sequences is its validation part. The embeddings are computed once."""
    sequences = sorted({row["sequence"] for row in rows})
    places = dict(zip(sequences, np.random.default_rng(0).permutation(len(sequences)).tolist(), strict=True))
    found = []
    for fold in range(5):
        parts = [
            "test" if (n := places[r["sequence"]]) % 5 == fold else "validation" if n // 5 % 10 == fold else "train"
            for r in rows
        ]
        cells = ([row["sequence"], part, *map(row.get, tasks)] for row, part in zip(rows, parts, strict=True))
        write_table(scratch / "labels.tsv", ["sequence", "split", *tasks], cells)
        run = properties.start(properties.PropertySettings(data=scratch / "labels.tsv", split="column", **settings))
        data = properties.load_data(run)
        found.append(properties.train(run, data).card["test"]["tasks"])
        run.close()
    for task in tasks:
        own, linear = ([fold[task][prefix + MAIN[task]] for fold in found] for prefix in ("", "linear_"))
        print(
            f"{task}, {sum(fold[task]['test_labels'] for fold in found):,} labels: {MAIN[task]} {np.mean(own):.3f} "
            f"(standard error {np.std(own, ddof=1) / 5**0.5:.3f}); linear baseline {np.mean(linear):.3f}",
            flush=True,
        )


def main(folder, scratch):
    rows = [
        row for name in ("deeploc", "esol") for row in rows_of(folder / f"{name}.csv.gz") if len(row["sequence"]) <= 200
    ]
    cross_validate(rows, ["location", "membrane", "solubility"], scratch, missing_labels=["U", "Cytoplasm-Nucleus"])
    variants = [row | {"gb1_ddg": float(row["gb1_ddg"])} for row in rows_of(datasets.PEPTIDES) if row["gb1_ddg"]]
    cross_validate(variants, ["gb1_ddg"], scratch)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with proteins/deeploc.csv.gz and esol.csv.gz")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("GENOLIB_RUNS", folder)
        main(parser.parse_args().data.resolve() / "proteins", Path(folder))
