"""The cost of every base, given all the bases before it.

A token's likelihood is split among its bases by the chain rule. So the costs add up to the token's,
and the bases after the last whole k-mer are scored too.
"""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from genolib.dna import kmers
from genolib.lm import likelihood
from genolib.lm.loss import chunk_rows
from genolib.lm.model import LanguageModel
from genolib.lm.use.given import Model, Sequences, codes_of, dna_model
from genolib.lm.windows import Example

T = TypeVar("T")


def base_bits(model: LanguageModel, states: Tensor, targets: Tensor) -> Tensor:
    """[targets, k]. k-mers with one prefix have neighbouring ids, so a prefix's probability is a block's sum."""
    assert model.k
    k, step, masses = model.k, chunk_rows(model.head), []
    for part, wanted in zip(states.split(step), (targets - kmers.FIRST_KMER).split(step), strict=True):
        block = model.logits(part).softmax(1)[:, kmers.FIRST_KMER : kmers.FIRST_KMER + 4**k]
        rows, found = torch.arange(len(part), device=part.device), [block.new_ones(len(part))]
        for place in reversed(range(k)):
            block = block.unflatten(1, (4, -1))[rows, (wanted >> 2 * place) & 3]
            found.append(block.sum(1))
        masses.append(torch.stack(found, 1))
    mass = torch.cat(masses).clamp(min=torch.finfo(torch.float32).tiny)
    return (mass[:, :-1] / mass[:, 1:]).log2()


def per_base(
    model: LanguageModel, sequences: Iterable[tuple[T, np.ndarray, int]], batch_tokens: int = likelihood.BATCH_TOKENS
) -> Iterator[tuple[T, Iterator[np.ndarray]]]:
    """For each (tag, codes, first token to score): the tag, and the bits of its bases a window at a time.

    An unknown base, and the rest of its k-mer, get NaN. Read each sequence's windows before the next's.
    """
    assert model.k
    k = model.k

    def examples() -> Iterator[tuple[tuple[int, T, np.ndarray], Example]]:
        for number, (tag, codes, first) in enumerate(sequences):
            for start, new, stop in likelihood.spans(-(-len(codes) // k), model.context, first):
                bases = np.full((stop - start) * k, kmers.UNKNOWN, np.uint8)
                bases[: len(codes) - start * k] = codes[start * k : stop * k]
                # Any k-mer with the same known prefix can stand for one that is cut short or has an N.
                labels = kmers.to_ids(bases[(new - start) * k :] & 3, k)
                yield (number, tag, codes[new * k : stop * k]), likelihood.window(kmers.to_ids(bases, k), labels)

    def known(codes: np.ndarray, bits: np.ndarray) -> np.ndarray:
        if codes.max(initial=0) == kmers.UNKNOWN:
            unknown = np.pad(codes == kmers.UNKNOWN, (0, bits.size - len(codes))).reshape(-1, k)
            bits[np.logical_or.accumulate(unknown, 1)] = np.nan
        return bits.ravel()[: len(codes)]

    results = likelihood.measure(model, examples(), base_bits, batch_tokens)
    return likelihood.regroup(((number, tag), known(codes, bits)) for (number, tag, codes), bits in results)


def score_bases(model: Model, sequence: str) -> np.ndarray:
    """Each base's cost in bits, or NaN where it has none."""
    _, parts = next(per_base(dna_model(model)[0], [(None, codes_of(sequence)[0], 0)]))
    return np.concatenate(list(parts))


def score(model: Model, sequences: Sequences, *, batch_tokens: int = likelihood.BATCH_TOKENS) -> np.ndarray:
    """Bits per base for each sequence, or NaN for one with no known base."""
    tagged = ((None, codes, 0) for codes in codes_of(sequences))
    return np.array([mean_of(parts)[0] for _, parts in per_base(dna_model(model)[0], tagged, batch_tokens)])


def mean_of(parts: Iterable[np.ndarray]) -> tuple[float, int]:
    """The mean of the values that are not NaN, and their count."""
    total, count = 0.0, 0
    for part in parts:
        known = part[~np.isnan(part)]
        total, count = total + float(known.sum(dtype=np.float64)), count + len(known)
    return total / count if count else np.nan, count
