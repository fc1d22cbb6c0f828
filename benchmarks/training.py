"""Real bases a second over whole training runs, beside transformers.Trainer with the published loss and padding.

Both take one pass over the same genes of the bundled genome, with the same shape of model. Trainer only takes
steps. genolib is timed twice: its steps, and all of `train`, which also validates, fits the baseline and saves.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from batching import one_pass
from common import in_new_process, peak_gb
from loss import llama, published_trainer
from torch.nn.utils.rnn import pad_sequence
from transformers import PrinterCallback, TrainingArguments

from genolib import KmerTokenizer, datasets, lm
from genolib.io.sequences import write_fasta


def settings(scratch, seed):
    given = {"sequences": scratch / "genes.fa", "context": 1024, "width": 64, "batch_size": 2, "seed": seed}
    return given | {"bp_start": 0, "both_strands": False, "all_phases": False}


def ours(scratch, seed, _):
    given = settings(scratch, seed)
    run = lm.start_training(lm.TrainSettings(steps=one_pass(**given), **given))
    data, began = lm.load_data(run), time.perf_counter()
    fit = lm.train(run, data)
    return fit.speed, fit.card["items"] / (time.perf_counter() - began), peak_gb()


def theirs(scratch, seed, published):
    source = lm.load_data(lm.start_training(lm.TrainSettings(**settings(scratch, seed)))).train
    rows = [torch.tensor(source.read(place)[0]) for place in source.locate(np.arange(len(source))).tolist()]

    def padded(some):
        ids = pad_sequence(some, batch_first=True, padding_value=3)
        return {"input_ids": ids, "attention_mask": ids != 3, "labels": ids.masked_fill(ids == 3, -100)}

    arguments = TrainingArguments(
        scratch, num_train_epochs=1, use_cpu=True, save_strategy="no", disable_tqdm=True, seed=seed
    )
    given = {"train_dataset": rows, "data_collator": padded, "processing_class": KmerTokenizer()}
    trainer = published_trainer(published)(model=llama(), args=arguments, **given)
    trainer.remove_callback(PrinterCallback)
    began = time.perf_counter()
    trainer.train()
    return 6 * sum(int((row >= 32).sum()) for row in rows) / (time.perf_counter() - began), peak_gb()


def main(published, scratch):
    genome = datasets.ecoli()[1]
    write_fasta(scratch / "genes.fa", ((gene.name, gene.bases(genome)) for gene in datasets.ecoli_genes()[::5]))
    found = [in_new_process(job, scratch, seed, published) for seed in range(2) for job in (ours, theirs)]
    (speed, in_all, memory), (other, its_memory) = np.mean(found[::2], 0), np.mean(found[1::2], 0)
    print(f"genolib {speed:,.0f} bases a second in {memory:.2f} GB; Trainer {other:,.0f} in {its_memory:.2f} GB")
    print(f"{speed / other:.1f} times as fast in its steps, and {in_all / other:.1f} times in all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--published", help="the Python file that defines GENERator's own BPTrainer")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GENOLIB_RUNS"] = folder
        main(parser.parse_args().published, Path(folder))
