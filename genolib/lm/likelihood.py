"""What a model makes of each token of sequences of any length, by overlapping windows.

Each token is scored once. Past a sequence's first window it has at least half a window before it,
which costs twice the forward passes of windows laid end to end.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from genolib.lm import batches, kmers
from genolib.lm.loss import Criterion
from genolib.lm.model import LanguageModel
from genolib.lm.windows import Example

BATCH_TOKENS = 4096
T = TypeVar("T")
# From a model, its states and their targets to [targets, values].
Measure = Callable[[LanguageModel, Tensor, Tensor], Tensor]


def token_bits(model: LanguageModel, states: Tensor, targets: Tensor) -> Tensor:
    return model.loss(Criterion(), states, targets, states.new_ones(len(states))).each[:, None] / np.log(2)


def both_losses(model: LanguageModel, states: Tensor, targets: Tensor) -> Tensor:
    """Bits per base by the token's likelihood, and by the base-pair loss."""
    marginal = model.loss(Criterion(model.k), states, targets, states.new_ones(len(states))).each[:, None] / np.log(2)
    return torch.cat([token_bits(model, states, targets) / (model.k or 1), marginal], 1)


def windows(ids: np.ndarray, context: int) -> Iterator[Example]:
    """Windows that start with <s>, labelled only where no earlier window was. There is always one."""
    width, done = context - 1, 0
    while True:
        start = max(done - width // 2, 0)
        window = np.concatenate([[kmers.BOS], ids[start : start + width]])
        labels = window.copy()
        labels[: 1 + done - start] = kmers.IGNORE
        yield Example(window, labels)
        if (done := start + width) >= len(ids):
            return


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
        ends = np.cumsum([np.count_nonzero(example.labels[1:] != kmers.IGNORE) for _, example in group])
        yield from zip((tag for tag, _ in group), np.split(values, ends[:-1]), strict=True)


def per_token(
    model: LanguageModel, sequences: Iterable[tuple[T, np.ndarray]], how: Measure, batch_tokens: int = BATCH_TOKENS
) -> Iterator[tuple[T, np.ndarray]]:
    """For each tagged array of ids, [tokens, values], with NaN for <oov>."""
    tagged = (
        ((number, tag, ids), w) for number, (tag, ids) in enumerate(sequences) for w in windows(ids, model.context)
    )
    for _, group in groupby(measure(model, tagged, how, batch_tokens), key=lambda result: result[0][0]):
        results = list(group)
        (_, tag, ids), values = results[0][0], np.concatenate([values for _, values in results])
        values[ids == kmers.OOV] = np.nan
        yield tag, values
