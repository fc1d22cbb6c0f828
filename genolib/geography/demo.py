"""The demo: a simulated landscape, in which allele frequencies are smooth random fields."""

from pathlib import Path

import numpy as np

from genolib.io.tables import write_table


def simulate(places: np.ndarray, snps: int, rng: np.random.Generator, strength: float = 0.5) -> np.ndarray:
    """[SNPs, samples] of diploid ALT counts, for [samples, dimensions] of places."""
    places = (places - places.mean(0)) / places.std(0).max()
    waves = np.cos(places @ rng.normal(0, 1.2, (places.shape[1], 60)) + rng.uniform(0, 2 * np.pi, 60))
    field = rng.normal(0, 1, (snps, 1)) + strength * rng.normal(0, 30**-0.5, (snps, 60)) @ waves.T
    return rng.binomial(2, 1 / (1 + np.exp(-field)))


def write(folder: Path, seed: int) -> None:
    """240 samples across central Europe, every twentieth without its place."""
    rng = np.random.default_rng(seed)
    places = rng.uniform((6, 46.5), (28, 53), (240, 2)).round(3)
    counts, names = simulate(places * (0.65, 1), 2000, rng), [f"simulated{number:03}" for number in range(len(places))]
    calls = np.where(rng.random(counts.shape) < 0.02, "./.", np.array(["0/0", "0/1", "1/1"])[counts])
    folder.mkdir()
    with (folder / "genotypes.vcf").open("w") as file:
        file.write(
            "##fileformat=VCFv4.3\n##source=simulated\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"
            + "\t".join(names)
            + "\n"
        )
        for number, row in enumerate(calls):
            file.write(
                f"{1 + number // 1000}\t{1 + number % 1000 * 1000}\t.\tA\tG\t.\t.\t.\tGT\t" + "\t".join(row) + "\n"
            )
    rows = (
        [name, *(place if number % 20 else ["NA"] * 2)]
        for number, (name, place) in enumerate(zip(names, places.tolist(), strict=True))
    )
    write_table(folder / "samples.tsv", ["sampleID", "x", "y"], rows)
