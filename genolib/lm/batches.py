"""From sequences to batches of tensors, in an order that follows from the seed alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import numpy as np
import torch
from torch import Tensor

from genolib.dna import kmers
from genolib.lm import packing
from genolib.lm.windows import Example, Source

# Sequences are shuffled and packed this many at a time, so memory does not grow with the corpus.
_POOL = 1 << 16
_NOTHING = Example(np.ones(2, np.int64), np.ones(2, np.int64), np.zeros(2))


@dataclass(frozen=True)
class Batch:
    input_ids: Tensor  # [rows, length]; packed sequences are one row
    position_ids: Tensor  # [1, length]
    segments: list[int] | None  # the lengths of packed sequences
    predicting: Tensor  # [targets], the place in the flattened rows that predicts each target
    targets: Tensor
    weights: Tensor
    divisor: float
    items: float

    def to(self, device: torch.device) -> Self:
        names = ("input_ids", "position_ids", "predicting", "targets", "weights")
        return replace(
            self, **{name: getattr(self, name).to(device, non_blocking=device.type == "cuda") for name in names}
        )


def pools(source: Source, seed: int) -> Iterator[tuple[np.ndarray, np.random.Generator]]:
    """Epoch after epoch, pools that each sample the whole source evenly."""
    stride = -(-len(source) // _POOL)
    for epoch in count():
        rng = np.random.default_rng([seed, epoch])
        for first in rng.permutation(stride):
            yield source.locate(rng.permutation(np.arange(first, len(source), stride)), rng), rng


def steps(
    source: Source, batching: packing.Batching, context: int, batch_size: int, seed: int
) -> Iterator[list[list[list[int]]]]:
    """Each step's rows, each row a list of places for `source.read`. Nothing is read, so skipping is cheap."""
    for places, rng in pools(source, seed):
        listed = places.tolist()
        for rows in packing.plan(places[:, 0], batching, context, batch_size, rng):
            yield [[listed[sequence] for sequence in row] for row in rows]


def collate(examples: Sequence[Example], *, packed: bool, by_sequence: bool = False, k: int | None = None) -> Batch:
    """`by_sequence` gives each sequence a total weight of 1, unless it brings weights of its own.

    With no examples the batch has weight zero, which keeps an idle process in step with the others.
    """
    lengths = np.array([len(example.ids) for example in examples or [_NOTHING]])
    width = int(lengths.max())
    starts = np.cumsum(lengths) - lengths if packed else np.arange(len(lengths)) * width
    # Padding lies on the right, where causal attention never looks, so it needs no mask.
    ids = np.zeros(lengths.sum() if packed else len(lengths) * width, np.int64)
    labels, weights = np.full(len(ids), kmers.IGNORE), np.zeros(len(ids), np.float32)
    for example, start, length in zip(examples or [_NOTHING], starts, lengths, strict=True):
        ids[start : start + length] = example.ids
        labels[start : start + length - 1] = wanted = example.labels[1:]
        if example.weights is not None and (by_sequence or not examples):
            weights[start : start + length - 1] = example.weights[1:]
        else:
            weights[start : start + length - 1] = 1 / max((wanted != kmers.IGNORE).sum(), 1) if by_sequence else 1
    predicting = np.flatnonzero(labels != kmers.IGNORE)
    targets, weights = labels[predicting], weights[predicting]
    positions = np.arange(len(ids)) - np.repeat(starts, lengths) if packed else np.arange(width)
    return Batch(
        input_ids=torch.from_numpy(ids).view(1 if packed else len(lengths), -1),
        position_ids=torch.from_numpy(positions)[None],
        segments=lengths.tolist() if packed else None,
        predicting=torch.from_numpy(predicting),
        targets=torch.from_numpy(targets),
        weights=torch.from_numpy(weights),
        divisor=float(weights.sum(dtype=np.float64)),
        items=float(k * (ids >= kmers.FIRST_KMER).sum() if k else lengths.sum() * bool(examples)),
    )
