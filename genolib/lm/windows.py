"""Regions of a corpus as training windows, tokenized as they are drawn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from genolib.dna import kmers
from genolib.io.text import BLOCK
from genolib.lm import packing
from genolib.lm.corpus import Corpus

_SAMPLE_WINDOWS = 16


class Example(NamedTuple):
    ids: np.ndarray
    labels: np.ndarray  # aligned with ids, not shifted; -100 is no target
    weights: np.ndarray | None = None


class Piece(NamedTuple):
    record: int
    start: int
    codes: np.ndarray


class Source(Protocol):
    """One side of a split, as numbered sequences of tokens."""

    def __len__(self) -> int: ...

    @property
    def size(self) -> int:
        """Bases, or tokens for text."""

    @property
    def digests(self) -> np.ndarray:
        """One for each record, the same for its copies."""

    def locate(self, numbers: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """A row for each sequence, for `read`. The first column is its length in tokens."""

    def read(self, place: list[int]) -> Example: ...

    def pieces(self) -> Iterator[Piece]:
        """The same data as bases, on the given strand."""

    def name(self, record: int) -> str: ...

    def sample(self, size: int) -> Self:
        """All of it, or evenly spaced parts of about `size` together."""


def evenly(sizes: np.ndarray, wanted: int) -> np.ndarray:
    count = min(max(round(len(sizes) * wanted / sizes.sum()), 1), len(sizes))
    return ((np.arange(count) + 0.5) * len(sizes) / count).astype(int)


@dataclass(frozen=True)
class Windows:
    """Each window is <s> and up to `context` - 1 k-mers, with </s> only at a record's true end."""

    corpus: Corpus
    regions: np.ndarray  # [regions, 3] of record, start and stop
    k: int
    context: int
    both_strands: bool = False
    all_phases: bool = False

    @classmethod
    def of(cls, corpus: Corpus, k: int, context: int) -> Self:
        """Every record, whole."""
        lengths = corpus.records["length"]
        return cls(corpus, np.column_stack([np.arange(len(lengths)), np.zeros_like(lengths), lengths]), k, context)

    @property
    def lengths(self) -> np.ndarray:
        return self.regions[:, 2] - self.regions[:, 1]

    @property
    def size(self) -> int:
        return int(self.lengths.sum())

    @property
    def digests(self) -> np.ndarray:
        return self.corpus.records["digest"][self.regions[:, 0]]

    @cached_property
    def _firsts(self) -> np.ndarray:
        """The number of each region's first window, and then the count."""
        return np.cumsum(np.r_[0, -(-(self.lengths // self.k) // (self.context - 1))])

    def __len__(self) -> int:
        return int(self._firsts[-1]) * (1 + self.both_strands)

    def locate(self, numbers: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        k, width = self.k, self.context - 1
        reverse, numbers = np.divmod(numbers, self._firsts[-1])
        region = np.searchsorted(self._firsts, numbers, "right") - 1
        record, start, stop = self.regions[region].T
        # Counted along the strand that is read. No shift may leave a window without a k-mer.
        skipped = (numbers - self._firsts[region]) * width * k
        if rng and self.all_phases:
            skipped += rng.integers(np.minimum(k, stop - start - skipped - k + 1))
        left = (stop - start - skipped) // k
        count = np.minimum(left, width)
        true_end = np.where(reverse, start == 0, stop == self.corpus.records["length"][record])
        # A record that ends exactly with a full window has no room for </s>.
        closed = true_end & (left < width)
        first = self.corpus.records["start"][record] + np.where(reverse, stop - skipped - count * k, start + skipped)
        return np.column_stack([1 + count + closed, first, count, reverse])

    def read(self, place: list[int]) -> Example:
        length, first, count, reverse = place
        codes = self.corpus.bases[first : first + count * self.k]
        ids = np.full(length, kmers.EOS)
        ids[0] = kmers.BOS
        ids[1 : count + 1] = kmers.to_ids(kmers.reverse_complement(codes) if reverse else codes, self.k)
        return Example(ids, np.where(ids > kmers.BOS, ids, kmers.IGNORE))

    def pieces(self) -> Iterator[Piece]:
        for record, start, stop in self._cut(BLOCK // self.k * self.k).tolist():
            yield Piece(record, start, self.corpus.scan(record, start, stop))

    def name(self, record: int) -> str:
        return self.corpus.ids[record]

    def sample(self, size: int) -> Self:
        if self.size <= size:
            return self
        window = (self.context - 1) * self.k
        parts = self._cut(window * min(max(size // window // _SAMPLE_WINDOWS, 1), _SAMPLE_WINDOWS))
        return replace(self, regions=parts[evenly(parts[:, 2] - parts[:, 1], size)])

    def _cut(self, bases: int) -> np.ndarray:
        parts = packing.cut(self.lengths, bases)
        regions = self.regions[parts[:, 0]]
        return np.column_stack([regions[:, 0], parts[:, 1:] + regions[:, 1:2]])
