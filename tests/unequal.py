"""One optimiser step on sequences of 4, 8, 16 and 100 tokens. As a script, it runs under torchrun."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from helpers import corpus_of, dna, gradient, toy_model

from genolib import lm
from genolib.dna import kmers
from genolib.lm.objective import NextToken
from genolib.lm.windows import Windows
from genolib.training.loop import Loop, make_accelerator
from genolib.training.worker import leave

BASES = [dna(3 * (tokens - 2), tokens) for tokens in (4, 8, 16, 100)]
SEQUENCES = [np.r_[1, kmers.to_ids(kmers.encode(bases), 3), 2] for bases in BASES]


def first_step(folder, **given):
    """The loss that the loop records, and the gradient that it hands to the optimiser."""
    settings = lm.TrainSettings(steps=1, batch_size=4, bp_start=0, clip=0, precision="fp32", device="cpu", **given)
    windows, toy, found = Windows.of(corpus_of(folder, BASES), 3, 110), toy_model(context=110), []
    objective = NextToken(toy, windows, windows, settings, settings.reduction == "sequence")
    loop = Loop(objective, settings, folder, make_accelerator(settings))
    loop.optimizers[0].optimizer.register_step_pre_hook(lambda *_: found.append(gradient(toy.network)))
    loop.run(lambda _: None)
    return loop.state.history[-1]["loss"], found[0]


def trainer_step():
    import test_trainer

    return test_trainer.step_of(test_trainer.trainer(test_trainer.llama(), batch=1, accumulation=2))


if __name__ == "__main__":
    results = {}
    for reduction in ("token", "sequence"):
        for batching, accumulation in (("packed", 1), ("padded", 2), ("sorted", 3)):
            with tempfile.TemporaryDirectory() as scratch:
                options = {"reduction": reduction, "batching": batching, "accumulation": accumulation}
                results[reduction, batching] = first_step(Path(scratch), **options)
    step = trainer_step()
    if torch.distributed.get_rank() == 0:
        torch.save((results, step), sys.argv[1])
    leave(0)
