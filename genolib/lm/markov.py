"""The baseline: a Markov chain over bases, with one added to every count."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from genolib.dna import kmers

MAX_ORDER = 10
FILE = "markov.npy"
# All orders share one array: words of n bases start at _FIRST[n], and index 0 takes unknown bases.
_FIRST = np.r_[0, 1, 1 + np.cumsum(4 ** np.arange(1, MAX_ORDER + 2))]


def _longest_words(codes: np.ndarray, order: int) -> np.ndarray:
    words, known = kmers.sliding_words(codes, order + 1)
    index = words + np.int64(_FIRST[order + 1])
    short = np.flatnonzero(known <= order)
    index[short] = _FIRST[known[short]] + words[short] % 4 ** known[short]
    return index


class Chain:
    def __init__(self, table: np.ndarray) -> None:
        self.table = table
        self.order = _FIRST.tolist().index(len(table)) - 2

    @classmethod
    def fit(cls, pieces: Iterable[np.ndarray], both_strands: bool) -> "Chain":
        """The chain of the highest order, which holds all the lower ones."""
        counts = np.zeros(_FIRST[-1], np.int64)
        for block in kmers.joined(pieces, 1 << 22):
            counts += np.bincount(_longest_words(block, MAX_ORDER), minlength=len(counts))
        table = np.full(len(counts), np.nan, np.float32)
        for size in range(MAX_ORDER + 1, 0, -1):
            span = slice(_FIRST[size], _FIRST[size + 1])
            words = counts[span]
            if size > 1:
                counts[_FIRST[size - 1] : _FIRST[size]] += words.reshape(4, -1).sum(0)
            if both_strands:
                # Reversing the axes reverses a word, and flipping each digit's low bit complements it.
                words = words + words.reshape([4] * size).T.ravel()[np.arange(4**size) ^ 4**size // 3]
            after = words.reshape(-1, 4) + 1
            table[span] = -np.log2(after / after.sum(1, keepdims=True)).ravel()
        return cls(table)

    @classmethod
    def load(cls, folder: Path) -> "Chain | None":
        return cls(np.load(folder / FILE)) if (folder / FILE).exists() else None

    def save(self, folder: Path) -> None:
        np.save(folder / FILE, self.table)

    def of_order(self, order: int) -> "Chain":
        return Chain(self.table[: _FIRST[order + 2]])

    def continuation(self, prompt: np.ndarray, bases: int) -> np.ndarray:
        """The likeliest base, again and again."""
        words, known = kmers.sliding_words(prompt[-self.order - 1 :], self.order + 1)
        word, size, new = int(words[-1]), int(known[-1]), []
        for _ in range(bases):
            size = min(size, self.order) + 1
            word = 4 * word % 4**size
            new.append(int(self.table[_FIRST[size] + word :][:4].argmin()))
            word += new[-1]
        return np.array(new, np.uint8)

    def bits(self, codes: np.ndarray) -> np.ndarray:
        """Each base's cost, or NaN if it is unknown. Lower orders serve where there is less context."""
        return self.table[_longest_words(codes, self.order)]
