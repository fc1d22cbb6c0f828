"""What a model makes of each token of sequences of any length, by overlapping windows.

Each token is scored once. Past a sequence's first window it has at least half a window before it,
which costs twice the forward passes of windows laid end to end.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from genolib.dna import kmers
from genolib.lm import batches
from genolib.lm.loss import Criterion
from genolib.lm.model import LanguageModel
from genolib.lm.windows import Example

BATCH_TOKENS = 4096
T = TypeVar("T")
V = TypeVar("V")
# From a model, its states and their targets to [targets, values].
Measure = Callable[[LanguageModel, Tensor, Tensor], Tensor]


def token_bits(model: LanguageModel, states: Tensor, targets: Tensor) -> Tensor:
    return model.loss(Criterion(), states, targets, states.new_ones(len(states))).each[:, None] / np.log(2)


def both_losses(model: LanguageModel, states: Tensor, targets: Tensor) -> Tensor:
    """Bits per base by the token's likelihood, and by the base-pair loss."""
    marginal = model.loss(Criterion(model.k), states, targets, states.new_ones(len(states))).each[:, None] / np.log(2)
    return torch.cat([token_bits(model, states, targets) / (model.k or 1), marginal], 1)


def spans(tokens: int, context: int, first: int = 0) -> Iterator[tuple[int, int, int]]:
    """Each window's start, its first token to score, and its stop. There is always one window."""
    width, done = context - 1, first
    while True:
        start = max(done - width // 2, 0)
        yield start, done, min(start + width, tokens)
        if (done := start + width) >= tokens:
            return


def window(ids: np.ndarray, labels: np.ndarray) -> Example:
    """<s> and `ids`, with `labels` for the last of them."""
    return Example(np.append(kmers.BOS, ids), np.append(np.full(1 + len(ids) - len(labels), kmers.IGNORE), labels))


def in_batches(items: Iterable[tuple[T, Example]], tokens: int) -> Iterator[list[tuple[T, Example]]]:
    held: list[tuple[T, Example]] = []
    size = 0
    for item in items:
        if held and size + len(item[1].ids) > tokens:
            yield held
            held, size = [], 0
        held.append(item)
        size += len(item[1].ids)
    if held:
        yield held


def measure(
    model: LanguageModel, examples: Iterable[tuple[T, Example]], how: Measure, batch_tokens: int = BATCH_TOKENS
) -> Iterator[tuple[T, np.ndarray]]:
    """For each tagged window, [labelled tokens, values], in order. One batch at a time is in memory."""
    for group in in_batches(examples, batch_tokens):
        batch = batches.collate([example for _, example in group], packed=model.packs).to(model.network.device)
        with torch.no_grad():
            values = how(model, model.states(batch), batch.targets).cpu().numpy()
        yield from by_example(group, values)


def by_example(group: list[tuple[T, Example]], values: np.ndarray) -> Iterator[tuple[T, np.ndarray]]:
    ends = np.cumsum([np.count_nonzero(example.labels[1:] != kmers.IGNORE) for _, example in group])
    return zip((tag for tag, _ in group), np.split(values, ends[:-1]), strict=True)


def regroup(results: Iterable[tuple[tuple[int, T], V]]) -> Iterator[tuple[T, Iterator[V]]]:
    """Gather the neighbouring results that have one number, under their tag."""
    for _, group in groupby(results, key=lambda result: result[0][0]):
        (_, tag), first = next(group)
        yield tag, chain([first], (value for _, value in group))  # noqa: B031


def per_token(
    model: LanguageModel, sequences: Iterable[tuple[T, np.ndarray]], how: Measure, batch_tokens: int = BATCH_TOKENS
) -> Iterator[tuple[T, np.ndarray]]:
    """For each tagged array of ids, [tokens, values], with NaN for <oov>."""
    tagged = (
        ((number, (tag, ids)), window(ids[start:stop], ids[new:stop]))
        for number, (tag, ids) in enumerate(sequences)
        for start, new, stop in spans(len(ids), model.context)
    )
    for (tag, ids), parts in regroup(measure(model, tagged, how, batch_tokens)):
        values = np.concatenate(list(parts))
        values[ids == kmers.OOV] = np.nan
        yield tag, values
