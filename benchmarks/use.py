"""Speed and memory of scoring, and of variant effects. The default model's shape sets them, not its weights."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from common import in_new_process, peak_gb

from genolib import datasets, lm
from genolib.io.sequences import write_fasta


def timed(part, settings):
    job = lm.open_job(lm.start_use(lm.UseSettings(**settings)))
    began = time.perf_counter()
    getattr(lm, part)(job)
    return time.perf_counter() - began, peak_gb()


def main(model, scratch):
    (contig, genome), rng = datasets.ecoli(), np.random.default_rng(0)
    given = {"model": model, "demo_steps": 10}
    for records, length in ((1, 2_000_000), (6000, 300), (60_000, 300)):
        starts = rng.integers(len(genome) - length, size=records)
        write_fasta(scratch / "s.fa", ((f"r{n}", genome[at : at + length]) for n, at in enumerate(starts)))
        seconds, memory = in_new_process(timed, "report_scores", given | {"sequences": scratch / "s.fa"})
        print(
            f"{records:,} records of {length:,} bases: {records * length / seconds / 1000:.0f} kbp/s, {memory:.2f} GB"
        )
    places = np.sort(rng.choice(len(genome), 10_000, replace=False))
    rows = (f"{contig}\t{at + 1}\t.\t{genome[at]}\t{'CGTA'['ACGT'.index(genome[at])]}\t.\t.\t.\n" for at in places)
    (scratch / "v.vcf").write_text("##fileformat=VCFv4.2\n" + "".join(rows))
    given |= {"reference": datasets.ECOLI, "variants": scratch / "v.vcf", "phases": 1}
    print(
        f"10,000 single-base variants, two-sided, one phase: {in_new_process(timed, 'report_variants', given)[0]:.0f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="", help="a run of notebook 02; by default a briefly trained demo model")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GENOLIB_RUNS"] = folder
        main(parser.parse_args().model, Path(folder))
