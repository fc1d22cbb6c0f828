"""Simulated labels from DuckDB to the token cache, beside Prot2Prop's own script.

That script gets a stand-in for ProstT5's tokenizer: the same vocabulary, on the tokenizers library.
"""

import argparse
import contextlib
import io
import os
import runpy
import sys
import tempfile
import time
import types
from pathlib import Path

import duckdb
import numpy as np
from common import in_new_process, peak_gb

from genolib import properties
from genolib.properties import tokens


def simulate(path, count):
    rng, letters = np.random.default_rng(0), np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)
    with path.with_suffix(".csv").open("w") as file:
        for length, value in zip(rng.integers(50, 351, count), rng.normal(size=count), strict=True):
            sequence = letters[rng.integers(20, size=length)].tobytes().decode()
            file.write(f"{sequence},stability,{value}\n" + f"{sequence},soluble,{int(value > 1)}\n" * bool(value > 0))
    with duckdb.connect(path) as database:
        database.execute("SET enable_progress_bar = false")
        database.execute("CREATE TABLE samples (sequence TEXT, task_name TEXT, label DOUBLE)")
        database.execute("INSERT INTO samples FROM read_csv(?, header = false)", [str(path.with_suffix(".csv"))])
        database.execute(
            """CREATE TABLE tasks AS FROM (VALUES ('soluble', 'bool', 'sequence_binary', 2, 'bce'),
            ('stability', 'float', 'sequence_regression', NULL, 'mse'))
            t(task_name, dtype, head_type, num_classes, loss)"""
        )


def ours(path, export=False):
    start, load_data = properties.start, properties.load_data
    began = time.perf_counter()
    run = start(properties.PropertySettings(data=path, encoder="onehot", split="shuffle", seed=1, export_cache=export))
    load_data(run)
    return time.perf_counter() - began, peak_gb(), run.path


def theirs(script, path):
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    ids = {"<pad>": 0, "</s>": 1, "<unk>": 2, "<AA2fold>": 149} | {a: n for n, a in enumerate(tokens.LETTERS) if n > 2}
    backend = Tokenizer(models.WordLevel(ids, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    stand_in = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>")
    transformers.T5Tokenizer.from_pretrained = lambda *_, **__: stand_in
    fractions = {"TRAIN_FRACTION": 0.8, "VAL_FRACTION": 0.1, "TEST_FRACTION": 0.1, "SPLIT_SEED": 1, "MAX_LENGTH": 2048}
    places = {"AGGREGATED_DB_PATH": str(path), "TOKENIZED_DATA_DIR": path.parent, "MODEL_NAME": "Rostlab/ProstT5"}
    sys.modules["config"] = types.SimpleNamespace(**fractions, **places)
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path(script)
    return time.perf_counter() - began, peak_gb()


def compare(*files):
    import torch

    mine, wanted = (torch.load(file, weights_only=True) for file in files)
    for key in ("splits", "normalization"):
        torch.testing.assert_close(mine.pop(key), wanted.pop(key), rtol=0, atol=0)
    assert mine == wanted


def main(published, scratch):
    for count in (5000, 100_000, 1_000_000):
        in_new_process(simulate, path := scratch / f"{count}.duckdb", count)
        seconds, memory, folder = in_new_process(ours, path, count == 5000)
        print(f"{count:,} sequences: {seconds:.1f} s, {memory:.2f} GB")
        if published and count <= 100_000:
            other, memory = in_new_process(theirs, published, path)
            if count == 5000:
                in_new_process(compare, folder / "tokens.pt", scratch / "multitask_prostt5_tokens.pt")
            print(
                "  equal to the published cache"
                if count == 5000
                else f"  published: {other:.0f} s, {memory:.2f} GB, {other / seconds:.0f} times as long"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--published", help="Prot2Prop's script that writes its cache")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GENOLIB_RUNS"] = folder
        main(parser.parse_args().published, Path(folder))
