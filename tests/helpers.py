"""Simulated sequences, toy models and short runs."""

import csv
import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

from genolib import InputError, annotation, geography, lm, properties
from genolib.lm import corpus, model
from genolib.lm.native import library as lm_library
from genolib.native import Library

ROOT = Path(__file__).parents[1]
# The three widths of vector, whichever this CPU has.
COMPILERS = ["gcc -U__AVX512F__ -U__AVX__", "gcc -U__AVX512F__ -D__AVX__", "gcc -D__AVX512F__"]
TINY = {"k": 3, "context": 32, "layers": 1, "width": 16, "mlp_width": 32, "batch_size": 4, "steps": 6, "device": "cpu"}


def dna(length, seed=0):
    return "".join(np.random.default_rng(seed).choice(list("ACGT"), length))


def protein(length, seed=0):
    return "".join(np.random.default_rng(seed).choice(list("ACDEFGHIKLMNPQRSTVWY"), length))


def write_rows(path, header, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def reverse_complement(sequence):
    return sequence.translate(str.maketrans("ACGT", "TGCA"))[::-1]


def fasta(path, sequences):
    named = sequences.items() if isinstance(sequences, dict) else ((f"r{n}", s) for n, s in enumerate(sequences))
    path.write_text("".join(f">{name}\n{sequence}\n" for name, sequence in named))
    return path


def corpus_of(folder, sequences):
    corpus.write([fasta(folder / "in.fa", sequences)], folder / "corpus")
    return corpus.Corpus(folder / "corpus")


def toy_model(k=3, context=128, seed=0, layers=2):
    """Untrained, with weights large enough that context matters."""
    torch.manual_seed(seed)
    toy = model.new(k=k, context=context, layers=layers, width=16, heads=2, mlp_width=32, compose=False)
    for weight in toy.network.parameters():
        if weight.ndim == 2:
            torch.nn.init.normal_(weight, std=0.3)
    return toy


@contextmanager
def compiler(command, library=lm_library):
    """The kernels as this command builds them, or as on a machine with no compiler."""
    if command and not (sys.platform == "linux" and shutil.which("gcc")):
        pytest.skip("the kernels need Linux and gcc")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", command or "no-such-compiler")
        patch.setattr(library, "__dict__", vars(Library(library.folder)))
        assert library.is_available() == bool(command)
        yield


def _fitted(run, load_data, fit_model, conclude):
    """A training notebook's steps, with every part of its report made."""
    try:
        data = load_data(run)
        fit = fit_model(run, data)
        result = conclude(run, data, fit)
        run.report = repr([run, data.summary(), fit.summary(), result.summary()])
        run.finish(result.metrics, result.headline)
    finally:
        run.close()
    return run


def train(**settings):
    return _fitted(lm.start_training(lm.TrainSettings(**TINY | settings)), lm.load_data, lm.train, lm.evaluate)


def annotate(**settings):
    run = annotation.start(annotation.CdsSettings(device="cpu", **settings))
    return _fitted(run, annotation.load_data, annotation.train, annotation.annotate)


def fit_properties(**settings):
    short = {"encoder": "" if "model" in settings else "onehot", "steps": 20, "evaluate_every": 10, "device": "cpu"}
    run = properties.start(properties.PropertySettings(**short | settings))
    return _fitted(run, properties.load_data, properties.train, properties.evaluate)


def locate(**settings):
    run = geography.start(geography.LocateSettings(**{"method": "kernel", "device": "cpu"} | settings))
    return _fitted(run, geography.load_data, geography.train, geography.locate)


def use(**settings):
    """Notebook 03's steps."""
    run = lm.start_use(lm.UseSettings(device="cpu", **settings))
    try:
        job = lm.open_job(run)
        parts = [getattr(lm, name)(job) for name in lm.__all__ if name.startswith("report_")]
        run.report = repr([job.summary(), *parts])
        run.finish(job.metrics, job.headline)
    finally:
        run.close()
    return run


def table(path, delimiter="\t"):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def weights(folder):
    return load_file(folder / "model" / "model.safetensors")


def gradient(network):
    return torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])


def relative_error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


def refusal(function, *arguments, **options):
    """The message of the InputError that a call must raise. It must be one line."""
    try:
        function(*arguments, **options)
    except InputError as error:
        assert "\n" not in str(error)
        return str(error)
    raise AssertionError("no InputError was raised")


def papermill(folder, notebook="02_train_lm", **parameters):
    """Start papermill in `folder`. What reaches the terminal goes to terminal.txt."""
    (folder / "given.yaml").write_text(yaml.safe_dump(parameters))
    command = [
        sys.executable,
        "-m",
        "papermill",
        ROOT / "notebooks" / f"{notebook}.ipynb",
        "out.ipynb",
        "-f",
        "given.yaml",
    ]
    with (folder / "terminal.txt").open("w") as terminal:
        return subprocess.Popen(command, cwd=folder, stdout=terminal, stderr=terminal)


def outputs(folder):
    return [
        output for cell in json.loads((folder / "out.ipynb").read_text())["cells"] for output in cell.get("outputs", [])
    ]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)
