"""Training, validation and test windows from shards, and the network as an objective of the shared loop.

With many rows, whole rows are held out. With few, the end of each row is. No two parts share a base.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from genolib.annotation import recoding, shards
from genolib.annotation.model import Network
from genolib.annotation.settings import CdsSettings
from genolib.dna import kmers
from genolib.errors import InputError
from genolib.io.paths import shown
from genolib.training.loop import Objective

Part = Literal["train", "validation", "test"]
_ENDS = {"train": (0, 0.9), "validation": (0.9, 0.95), "test": (0.95, 1)}
_MANY_ROWS = 200
_HELD_OUT_BASES = {"validation": 600_000, "test": 2_000_000}
_CUT_SHARE = 0.15


class Stretch(NamedTuple):
    bases: np.ndarray
    coding: np.ndarray  # [2, bases]
    code: int

    def part(self, start: int, stop: int) -> "Stretch":
        return Stretch(self.bases[start:stop], self.coding[:, start:stop], self.code)


class Source:
    def __init__(self, files: Sequence[Path]) -> None:
        self.dataset = shards.PackedAnnotationDataset(files)
        self.codes = [shards.genetic_code(path) for path in self.dataset.paths]
        rows = np.arange(len(self.dataset))
        self.size = shards.K * sum(count * tokens for count, tokens in self.dataset.shapes)
        self.whole_rows = len(rows) >= _MANY_ROWS
        held = {"train": rows % 20 < 18, "validation": rows % 20 == 18, "test": rows % 20 == 19}
        self.rows = {part: rows[chosen] if self.whole_rows else rows for part, chosen in held.items()}

    def read(self, row: int, part: Part, tokens: int = 0, where: float = 0) -> Stretch:
        """The row's share of the part; or that many `tokens` of it, with `where` from 0 for the first to 1."""
        (ids, coding), shard = self.dataset._row(row), self.dataset._shard_of(row)
        if ids.min() < 0 or ids.max() >= kmers.FIRST_KMER + 4**shards.K:
            raise InputError(
                f"{shown(self.dataset.paths[shard])}: has ids outside GENERator's 6-mer vocabulary. "
                "Write the shard with that tokenizer."
            )
        length = len(ids) - int(np.argmax(ids[::-1] >= kmers.FIRST_KMER))
        start, stop = (math.floor(length * share) for share in ((0, 1) if self.whole_rows else _ENDS[part]))
        if 0 < tokens < stop - start:
            start += int(where * (stop - start - tokens + 1))
            stop = start + tokens
        bases = kmers.to_codes(ids[start:stop], shards.K).ravel()
        return Stretch(bases, coding[:, start * shards.K : stop * shards.K], self.codes[shard])

    def held_out(self, part: Part) -> list[Stretch]:
        """The part, or an even sample of its rows."""
        every = max(math.ceil(0.05 * self.size / _HELD_OUT_BASES[part]), 1)
        found = (self.read(row, part) for row in self.rows[part][::every])
        return [stretch for stretch in found if (stretch.bases != kmers.UNKNOWN).any()]


class Batch(NamedTuple):
    bases: np.ndarray
    codes: np.ndarray
    coding: Tensor
    known: Tensor
    items: float

    @classmethod
    def of(cls, stretches: Sequence[Stretch], length: int) -> Self:
        # An empty share of a step still needs a row, so that every process takes part in the exchange.
        rows = max(len(stretches), 1)
        bases, coding = np.full((rows, length), kmers.UNKNOWN, np.uint8), np.zeros((rows, 2, length), np.float32)
        for row, stretch in enumerate(stretches):
            bases[row, : len(stretch.bases)], coding[row, :, : len(stretch.bases)] = stretch.bases, stretch.coding
        known, codes = bases[:, None] != kmers.UNKNOWN, np.array([stretch.code for stretch in stretches] or [11])
        return cls(bases, codes, torch.from_numpy(coding), torch.from_numpy(known), float(known.sum()))

    @property
    def divisor(self) -> float:
        return 2 * self.items

    def to(self, device: torch.device) -> Self:
        return self._replace(coding=self.coding.to(device), known=self.known.to(device))


class CodingBases(Objective):
    def __init__(self, network: Network, source: Source, settings: CdsSettings) -> None:
        super().__init__()
        self.network, self.source, self.settings = network, source, settings
        self.length = network.context * network.k
        self.validation = [
            stretch.part(start, start + self.length)
            for stretch in source.held_out("validation")
            for start in range(0, len(stretch.bases), self.length)
        ]

    def forward(self, batch: Batch, step: int | None) -> Tensor:
        odds = self.network(batch.bases, batch.codes)
        loss = binary_cross_entropy_with_logits(odds, batch.coding, batch.known.float(), reduction="sum")
        return loss if step is not None else torch.stack([loss, loss.new_tensor(batch.divisor)])

    def batches(self, first_step: int, parts: range, of: int) -> Iterator[list[Batch]]:
        for step in count(first_step):
            rng = np.random.default_rng([self.settings.seed, step])
            windows = [self._drawn(rng) for _ in range(self.settings.batch_size)]
            yield [Batch.of(windows[part::of], self.length) for part in parts]

    def _drawn(self, rng: np.random.Generator) -> Stretch:
        # Some are cut short, so that the network learns what the end of a contig looks like.
        length = int(rng.integers(1, self.length)) if rng.random() < _CUT_SHARE else self.length
        row, phase = int(rng.choice(self.source.rows["train"])), int(rng.integers(shards.K))
        bases, coding, code = self.source.read(row, "train", length // shards.K + 2, rng.random()).part(
            phase, phase + length
        )
        if rng.random() < self.settings.recode:
            bases = recoding.recoded(bases, coding, code, rng)
        if rng.random() < 0.5:
            bases, coding = kmers.reverse_complement(bases), coding[::-1, ::-1]
        return Stretch(bases, coding, code)

    def validation_batches(self, parts: range, of: int) -> Iterable[Batch]:
        size = self.settings.batch_size
        for first in range(0, len(self.validation), size):
            yield from (Batch.of(self.validation[first : first + size][part::of], self.length) for part in parts)
