"""Real tokens a second under the three ways of batching, and the memory of a step at 16,384 tokens."""

import os
import tempfile
from pathlib import Path

import numpy as np
from common import in_new_process, peak_gb

from genolib import lm
from genolib.dna import kmers
from genolib.io.sequences import write_fasta
from genolib.lm import batches

CONTEXT = 2048


def train(**settings):
    run = lm.start_training(lm.TrainSettings(eval_bases=1000, checkpoint_every=0, **settings))
    fit = lm.train(run, lm.load_data(run))
    run.close()
    return fit.card["items"] / 6, fit.card["seconds"]


def one_pass(**settings):
    """The steps that see every window once, so that each way trains on the same sequences."""
    run = lm.start_training(lm.TrainSettings(**settings))
    source, s = lm.load_data(run).train, run.settings
    run.close()
    windows = 0
    for step, rows in enumerate(batches.steps(source, s.batching, s.context, s.batch_size, s.seed), 1):
        if (windows := windows + sum(map(len, rows))) == len(source):
            return step
    raise AssertionError


def long_step(saving, folder):
    tokens, seconds = train(context=16_384, batch_size=1, steps=2, gradient_checkpointing=saving, out_dir=folder)
    return tokens / 2, seconds / 2, peak_gb()


def main(scratch):
    for saving in (False, True):
        tokens, seconds, memory = in_new_process(long_step, saving, scratch / f"long-{saving}")
        print(f"{tokens:,.0f} tokens a step, gradient_checkpointing {saving}: {seconds:.1f} s, {memory:.2f} GB in all")
    rng = np.random.default_rng(0)
    lengths = np.clip(rng.lognormal(np.log(100), 1.2, 500).astype(int), 2, CONTEXT - 2)
    write_fasta(
        scratch / "mix.fa", ((f"r{n}", kmers.decode(rng.integers(4, size=6 * t))) for n, t in enumerate(lengths))
    )
    print(f"simulated log-normal lengths: median {np.median(lengths):.0f}, longest {lengths.max()} tokens")
    totals = {way: np.zeros(2) for way in ("packed", "sorted", "padded")}
    for seed in range(3):
        for way in totals:
            # Two packs hold about as many real tokens as 16 sequences.
            given = {"sequences": scratch / "mix.fa", "context": CONTEXT, "both_strands": False, "seed": seed}
            given |= {"batching": way, "batch_size": 2 if way == "packed" else 16}
            totals[way] += train(steps=one_pass(**given), **given)
    speeds = {way: tokens / seconds for way, (tokens, seconds) in totals.items()}
    for way, speed in speeds.items():
        print(f"{way}: {speed:,.0f} real tokens a second; packed is {speeds['packed'] / speed:.2f} times that")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GENOLIB_RUNS"] = folder
        main(Path(folder))
