"""Training windows with another codon usage.

A network that has seen three genomes takes their codon usage for the mark of a gene, and misses the genes of a
fourth. So synonymous codons are drawn again, from random preferences. The labels stay true.
"""

import numpy as np

from genolib.annotation import codons
from genolib.dna import kmers

_SHORTEST = 25  # codons; in a shorter stretch the frame is a guess
_SPELLING = kmers.to_codes(np.arange(64) + kmers.FIRST_KMER, 3)
_MEANINGS = np.array(list(codons.translate(_SPELLING.ravel(), 11)))
_SYNONYMS = _MEANINGS[:, None] == _MEANINGS


def _in_frame(found: np.ndarray, coding: np.ndarray) -> np.ndarray:
    """Where codons of genes begin. Labels give no frame, so it is the one that stays open longest."""
    size = len(found) // 3 * 3
    is_open = (coding & np.roll(coding, -2) & ~codons.IS_STOP[found] & (found != codons.UNKNOWN))[:size].reshape(-1, 3)
    places = np.arange(len(is_open))[:, None]
    before = np.maximum.accumulate(np.where(is_open, -1, places))
    lengths = np.minimum.accumulate(np.where(is_open, len(is_open), places)[::-1])[::-1] - before
    frame, rows = lengths.argmax(1), places[:, 0]
    # The first codon may be a start, which has no synonym.
    chosen = (lengths[rows, frame] > _SHORTEST) & (rows > before[rows, frame] + 1)
    return (3 * rows + frame)[chosen]


def recoded(bases: np.ndarray, coding: np.ndarray, code: int, rng: np.random.Generator) -> np.ndarray:
    """The same proteins, for `coding` [2, bases]. Bases that code on both strands stay."""
    taste = rng.normal(0, 0.7, 64) + rng.normal(0, 0.5, 4)[_SPELLING[:, 2]] + rng.normal(0, 1) * (_SPELLING >> 1).sum(1)
    chances = np.cumsum(_SYNONYMS * np.exp(taste), 1)
    share = rng.uniform(0.5, 1)
    for own, other in (coding, coding[::-1, ::-1]):
        found, bases = codons.at_each_base(bases, code), bases.copy()
        places = _in_frame(found, own)
        places = places[~(other[places] | other[places + 2]) & (rng.random(len(places)) < share)]
        rows = chances[found[places]]
        new = (rows <= rng.random((len(places), 1)) * rows[:, -1:]).sum(1)
        bases[places[:, None] + np.arange(3)] = _SPELLING[new]
        bases = kmers.reverse_complement(bases)
    return bases
