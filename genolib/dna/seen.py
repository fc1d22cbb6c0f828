"""A sample of a model's training data, to tell how much of any other sequence it has already seen.

A split by record cannot see repeats, related strains, or a test gene that lies inside a training genome.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from genolib.dna import kmers

FILE = "seen.npy"
WORTH_A_WARNING = 0.1
_WORD = 32
_MOST_WORDS = 250_000


def sample(pieces: Iterable[np.ndarray], bases: int) -> np.ndarray:
    """[words, 2]: evenly spaced 32-mers in rising order, and how many bases each stands for."""
    stride, found = max(_WORD, bases // _MOST_WORDS), [np.zeros(0, np.uint64)]
    for block in kmers.joined(pieces):
        starts = np.arange(0, len(block) - _WORD + 1, stride)
        rows = block[starts[:, None] + np.arange(_WORD)]
        # A short tandem repeat would match at every place in any other, and so count many times over.
        varied = np.all([(rows[:, period:] != rows[:, :-period]).any(1) for period in range(1, _WORD // 2)], 0)
        found.append(rows[varied & (rows != kmers.UNKNOWN).all(1)] @ 4 ** np.arange(_WORD, dtype=np.uint64)[::-1])
    words = np.unique(np.concatenate(found))
    return np.column_stack([words, np.full_like(words, stride)])


def merge(*samples: np.ndarray) -> np.ndarray:
    both = np.concatenate(samples)
    return both[np.unique(both[:, 0], return_index=True)[1]]


def load(folder: Path | None) -> np.ndarray:
    """The sample saved with a model; empty if genolib did not train it."""
    return np.load(folder / FILE) if folder and (folder / FILE).exists() else np.zeros((0, 2), np.uint64)


def share(seen: np.ndarray, pieces: Iterable[np.ndarray]) -> float:
    """An estimate of the share of the pieces' bases that the training data holds too, on either strand."""
    words, strides, shared, bases = np.ascontiguousarray(seen[:, 0]), seen[:, 1].astype(np.int64), 0, 0
    for block in kmers.joined(pieces) if len(seen) else ():
        bases += int(np.count_nonzero(block != kmers.UNKNOWN))
        for strand in (block, kmers.reverse_complement(block)):
            mine, known = kmers.sliding_words(strand, _WORD)
            mine = np.sort(mine[known == _WORD])
            shared += int((np.searchsorted(mine, words, "right") - np.searchsorted(mine, words)) @ strides)
    return min(shared / max(bases, 1), 1.0)
