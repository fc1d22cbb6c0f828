"""Sequence recovery as GENERator defines it: the share of 30 greedily generated bases that match."""

from collections.abc import Iterable, Iterator

import numpy as np

from genolib.dna import kmers
from genolib.lm.use.generation import Decoding, Generator
from genolib.lm.use.given import Model, Sequences, codes_of, dna_model

BASES = 30
_LONGEST_PROMPT = 6144
_SHORTEST_PROMPT = 96


def trials(
    sequences: Iterable[np.ndarray], total_bases: int, wanted: int, k: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(the true 30 bases, their prompt) at up to about `wanted` evenly spaced places. No two overlap."""
    every, count = max(-(-total_bases // (BASES * wanted)), 1), 0
    for codes in sequences:
        # From the end, so a record that is just a prompt and its answer is tried as that.
        places = range(len(codes) - BASES, max(min(_SHORTEST_PROMPT, len(codes) - BASES), k) - 1, -BASES)
        for at in places[-count % every :: every]:
            if kmers.UNKNOWN not in (truth := codes[at : at + BASES]):
                yield truth.copy(), codes[at - min(at, _LONGEST_PROMPT) // k * k : at].copy()
        count += len(places)


def matches(generator: Generator, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """For each trial, the share of bases that match."""
    return np.array([np.mean(truth == new) for truth, new in generator.continuations(pairs, BASES)])


def recovery(model: Model, sequences: Sequences, *, prompts: int = 2000, decoding: Decoding = "token") -> float:
    """The mean over up to about `prompts` places, or NaN if no sequence has room for a prompt and 30 bases."""
    (lm, k), codes = dna_model(model), codes_of(sequences)
    found = matches(Generator(lm, k, decoding=decoding), trials(codes, sum(map(len, codes)), prompts, k))
    return float(found.mean()) if len(found) else np.nan
