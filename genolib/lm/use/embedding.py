"""One vector a sequence: the last layer's states, averaged over its k-mers or taken at the last one."""

from collections.abc import Iterable, Iterator
from typing import Literal, TypeVar, get_args

import numpy as np
import torch

from genolib.dna import kmers
from genolib.errors import InputError
from genolib.lm import batches, likelihood
from genolib.lm.model import LanguageModel
from genolib.lm.use.given import Model, Sequences, codes_of, dna_model
from genolib.lm.windows import Example

Pooling = Literal["mean", "last"]
T = TypeVar("T")


def vectors(
    model: LanguageModel,
    sequences: Iterable[tuple[T, np.ndarray]],
    pooling: Pooling,
    batch_tokens: int = likelihood.BATCH_TOKENS,
) -> Iterator[tuple[T, np.ndarray]]:
    """Each tag with its vector, in order. It is NaN for a sequence with no whole k-mer of known bases."""
    assert model.k
    k, width = model.k, model.context - 1

    def examples() -> Iterator[tuple[tuple[int, T], Example]]:
        for number, (tag, codes) in enumerate(sequences):
            spans = likelihood.spans(len(codes) // k, model.context)
            if pooling == "last":
                unknown = (codes[: len(codes) // k * k].reshape(-1, k) == kmers.UNKNOWN).any(1)
                stop = 0 if unknown.all() else len(unknown) - int(unknown[::-1].argmin())
                spans = iter([(max(stop - width, 0), max(stop - 1, 0), stop)])
            for start, new, stop in spans:
                ids = kmers.to_ids(codes[start * k : stop * k], k)
                yield (
                    (number, tag),
                    likelihood.window(ids, np.where(ids == kmers.OOV, kmers.IGNORE, ids)[new - start :]),
                )

    def own_states() -> Iterator[tuple[tuple[int, T], np.ndarray]]:
        for group in likelihood.in_batches(examples(), batch_tokens):
            batch = batches.collate([example for _, example in group], packed=model.packs).to(model.network.device)
            with torch.no_grad():
                # A token's own state is one place after the state that predicts it.
                states = model.hidden(batch)[batch.predicting + 1].cpu().numpy()
            yield from likelihood.by_example(group, states)

    for tag, parts in likelihood.regroup(own_states()):
        total, count = np.zeros(1), 0
        for part in parts:
            total, count = total + part.sum(0, dtype=np.float64), count + len(part)
        yield tag, (total / (count or np.nan)).astype(np.float32)


def embed(
    model: Model, sequences: Sequences, *, pooling: Pooling = "mean", batch_tokens: int = likelihood.BATCH_TOKENS
) -> np.ndarray:
    """[sequences, width]."""
    if pooling not in get_args(Pooling):
        raise InputError(f"pooling: {pooling!r} is unknown. Give mean or last.")
    found = vectors(dna_model(model)[0], enumerate(codes_of(sequences)), pooling, batch_tokens)
    return np.array([vector for _, vector in found])
