"""What the plain functions accept: a model or its name, and one sequence or many."""

import os
from collections.abc import Iterable

import numpy as np

from genolib.dna import kmers
from genolib.errors import InputError
from genolib.io.sequences import dna_from_text
from genolib.lm import layout, model
from genolib.lm.model import LanguageModel

Model = LanguageModel | str | os.PathLike[str]
Sequences = str | Iterable[str]


def dna_model(given: Model) -> tuple[LanguageModel, int]:
    """The model, and its k."""
    if not isinstance(given, LanguageModel):
        layout.require_kmers(layout.find(given))
        given = model.load(given)
    if not given.k:
        raise InputError("model: this is a model of text, so it cannot read DNA. Give a k-mer model.")
    return given, given.k


def codes_of(sequences: Sequences) -> list[np.ndarray]:
    texts = [sequences] if isinstance(sequences, str) else sequences
    return [kmers.encode(dna_from_text(text, f"sequence {number}")) for number, text in enumerate(texts, 1)]
