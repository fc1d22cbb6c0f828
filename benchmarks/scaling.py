"""Each reader on simulated input of a usual size and of ten times that, under a cap on memory."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from common import in_new_process, peak_gb

from genolib.annotation import genomes
from genolib.geography import table
from genolib.io import sequences, variants

CAP_GB = 2
BASES = "ACGTTGCA" * 125


def fasta(n):
    return (f">r{i}\n{BASES}\n" for i in range(10_000 * n))


def one_line(n):
    return [">chromosome\n", BASES * 10_000 * n]


def fastq(n):
    return (f"@r{i}\n{BASES[:150]}\n+\n{'I' * 150}\n" for i in range(50_000 * n))


def csv(n):
    return ["id,sequence\n", *(f"r{i},{BASES[:200]}\n" for i in range(20_000 * n))]


def gff(n):
    rows = (f"c\t.\tCDS\t{i * 1000 + 1}\t{i * 1000 + 900}\t.\t+\t0\tID=g{i}\n" for i in range(5000 * n))
    return ["##gff-version 3\n", *rows, "##FASTA\n>c\n", BASES * 5000 * n]


def vcf(n, samples=200):
    head = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t" + "\t".join(
        map(str, range(samples))
    )
    return [head, *(f"\n1\t{i + 1}\t.\tA\tG\t.\t.\t.\tGT" + "\t0/1" * samples for i in range(10_000 * n))]


def wide(n):
    return [
        ",".join(["sampleID", *(f"s{i}" for i in range(10_000 * n))]),
        *(f"\n{i}" + ",1" * 10_000 * n for i in range(100)),
    ]


def read(kind, path):
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_GB << 30, CAP_GB << 30))
    before, began = peak_gb(), time.perf_counter()
    if kind == "gff":
        genomes.read_genome(path, path)
    elif kind in ("vcf", "wide"):
        table.write([path], 2, path.with_suffix(".read"))
    else:
        sum(1 for _ in (variants.read_variants if kind == "sites" else sequences.read_dna)(path))
    return time.perf_counter() - began, peak_gb() - before


if __name__ == "__main__":
    makers = {make.__name__: make for make in (fasta, one_line, fastq, csv, gff, vcf, wide)} | {"sites": vcf}
    for kind, make in makers.items():
        with tempfile.TemporaryDirectory() as folder:
            for n in (1, 10):
                Path(folder, f"{n}.txt").write_text("".join(make(n)))
            (short, small), (long, large) = np.array(
                [in_new_process(read, kind, Path(folder, f"{n}.txt")) for n in (1, 10)]
            )
        print(f"{kind}: {short:.2f} s and {small:.2f} GB, then {long / short:.1f} times as long and {large:.2f} GB")
