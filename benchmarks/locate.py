"""Errors and coverage for wolves and Arabidopsis. The scored samples' places are hidden from the whole run."""

import argparse
import csv
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from bed_reader import create_bed
from common import in_new_process, peak_gb

from genolib import geography
from genolib.geography import demo
from genolib.geography.space import Space
from genolib.io.tables import write_table

EARTH = Space(True)


def run_notebook(**settings):
    start, load_data, train, locate = geography.start, geography.load_data, geography.train, geography.locate
    began = time.perf_counter()
    run = start(geography.LocateSettings(**settings))
    data = load_data(run)
    result = locate(run, data, train(run, data))
    run.finish(result.metrics, result.headline)
    return run.path, result.metrics, time.perf_counter() - began, peak_gb()


def rows_of(path):
    with path.open() as file:
        return {row["sampleID"]: row for row in csv.DictReader(file, delimiter="\t")}


def hidden_errors(genotypes, rows, hidden, scratch, **settings):
    """Each hidden sample's error, whether its radius holds it, and the centroid's error; the method; the seconds."""
    cells = ([name, *(("NA", "NA") if name in hidden else (float(r["x"]), float(r["y"])))] for name, r in rows.items())
    write_table(scratch / "samples.tsv", ["sampleID", "x", "y"], cells)
    folder, metrics, seconds, _ = run_notebook(genotypes=genotypes, samples=scratch / "samples.tsv", **settings)
    found = rows_of(folder / "predictions.tsv")

    def points(source, names):
        return EARTH.points(np.array([[source[name][key] for key in "xy"] for name in names], float))

    errors, centre = (
        EARTH.distance(points(found, hidden), points(rows, hidden)),
        EARTH.centroid(points(rows, rows.keys() - hidden)),
    )
    covered = errors <= [float(found[name]["radius_90"]) for name in hidden]
    return np.column_stack([errors, covered, EARTH.distance(points(rows, hidden), centre)]), metrics["method"], seconds


def show(what, results):
    (error, coverage, centroid), (_, methods, seconds) = (
        np.concatenate([r[0] for r in results]).mean(0),
        zip(*results, strict=True),
    )
    chosen = " and ".join(sorted(set(methods)))
    print(
        f"{what}: {error:.0f} km, coverage {coverage:.2f}, centroid {centroid:.0f} km; {chosen}, "
        f"{np.mean(seconds):.0f} s a run",
        flush=True,
    )


def accuracy(folder, scratch):
    for name, file in (("wolvesadmix", "wolvesadmix.bed"), ("athaliana", "athaliana_haploid.vcf.gz")):
        rows, holdout = (
            rows_of(folder / f"{name}_sample_data.tsv"),
            (folder / f"{name}_holdout.txt").read_text().split(),
        )
        order = np.random.default_rng(0).permutation(sorted(rows)).tolist()
        show(f"{name}, 5-fold", [hidden_errors(folder / file, rows, order[n::5], scratch) for n in range(5)])
        for method in ("auto", "network") if name == "wolvesadmix" else ():
            show(f"{name}, holdout, {method}", [hidden_errors(folder / file, rows, holdout, scratch, method=method)])
        if name == "wolvesadmix":
            shuffled = dict(zip(order, rows.values(), strict=True))
            scores = run_shuffled(folder / file, shuffled, scratch)
            print(f"{name}, shuffled places:", ", ".join(f"{key} {value:.0f} km" for key, value in scores.items()))


def run_shuffled(genotypes, rows, scratch):
    write_table(
        scratch / "samples.tsv", ["sampleID", "x", "y"], ([n, float(r["x"]), float(r["y"])] for n, r in rows.items())
    )
    metrics = run_notebook(genotypes=genotypes, samples=scratch / "samples.tsv")[1]
    return {name: metrics[f"{name}_mean_error"] for name in ("kernel", "network", "centroid")}


def simulate(scratch):
    rng, names = np.random.default_rng(0), [f"s{number}" for number in range(1000)]
    places = rng.uniform((0, 40), (20, 55), (1000, 2))
    # Each SNP is one of 20,000 simulated ones, which is quick to write and as much work to fit.
    counts = demo.simulate(places, 20_000, rng, 0.1).astype(np.int8)
    with create_bed(
        scratch / "large.bed", 1000, 1_000_000, {"iid": names, "bp_position": np.arange(1_000_000) + 1}
    ) as bed:
        for number in range(1_000_000):
            bed.write(counts[number % len(counts)])
    write_table(
        scratch / "large.tsv",
        ["sampleID", "x", "y"],
        ([n, *p] for n, p in zip(names[50:], places[50:].tolist(), strict=True)),
    )


def large(scratch):
    return run_notebook(genotypes=scratch / "large.bed", samples=scratch / "large.tsv", method="kernel")[2:]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, nargs="?", help="a folder with genotypes/; without it, the large simulated run"
    )
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GENOLIB_RUNS"] = folder
        if data:
            accuracy(data.resolve() / "genotypes", Path(folder))
        else:
            in_new_process(simulate, Path(folder))
            print("1,000 samples by 1,000,000 SNPs: {:.0f} s, {:.2f} GB".format(*in_new_process(large, Path(folder))))
