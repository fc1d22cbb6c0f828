"""Prepare 0.1 and 1 Gbp of simulated FASTA, then start training on the larger. Needs 2.5 GB of disk."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from common import in_new_process, peak_gb

from genolib import lm


def simulate(path, bases):
    """One record with a quarter of the bases, and the rest from 1 kbp to 1 Mbp."""
    rng, letters = np.random.default_rng(0), np.frombuffer(b"ACGT", np.uint8)
    with open(path, "wb") as file:
        number, lines, left = 0, bases // 320, bases // 80
        while left:
            block = np.full((lines, 81), ord("\n"), np.uint8)
            block[:, :80] = letters[rng.integers(4, size=(lines, 80), dtype=np.uint8)]
            file.write(b">record%d\n" % number + block.tobytes())
            number, left = number + 1, left - lines
            lines = min(int(10 ** rng.uniform(3, 6)) // 80, left)


def prepare(path):
    start, work = lm.start_corpus, lm.prepare
    before, began = peak_gb(), time.perf_counter()
    run = start(lm.CorpusSettings(sequences=path))
    prepared = work(run)
    repr(prepared.summary())
    run.finish(prepared.metrics, prepared.headline)
    return time.perf_counter() - began, peak_gb() - before, run.path


def first_steps(folder):
    from transformers import LlamaForCausalLM  # noqa: F401

    from genolib.lm.training import build_objective
    from genolib.training.loop import Loop, make_accelerator

    before, began, records = peak_gb(), time.perf_counter(), {}
    run = lm.start_training(lm.TrainSettings(sequences=folder, steps=20, evaluate_every=20))
    repr(lm.load_data(run).summary())
    loop = Loop(build_objective(run.settings, run.path), run.settings, run.path, make_accelerator(run.settings))
    loop.run(lambda record: records.update({record["step"]: time.perf_counter() - began}))
    return records[1], peak_gb() - before


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GENOLIB_RUNS"], times = scratch, []
        for bases in (10**8, 10**9):
            in_new_process(simulate, Path(scratch, f"{bases}.fa"), bases)
            seconds, memory, folder = in_new_process(prepare, Path(scratch, f"{bases}.fa"))
            times.append(seconds)
            print(
                f"{bases / 1e9} Gbp: {seconds:.1f} s, {bases / seconds / 1e6:.0f} Mbp/s, {memory:.2f} GB over imports"
            )
        print(f"ten times the input took {times[1] / times[0]:.1f} times as long")
        seconds, memory = in_new_process(first_steps, folder)
        print(f"first step done {seconds:.1f} s after the imports; {memory:.2f} GB over them after 20 steps")
