"""Log odds of what lies around a start: at one genome's called starts, against the other candidates of those genes."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from genolib.annotation import codons
from genolib.annotation.orfs import Orfs
from genolib.dna import kmers

_UP, _DOWN = 15, 21  # codons before a start, and from it on, that are looked at
_BASE_ZONES = (-15, -7), (-7, -1), (-1, 0), (1, 7)
# Proteins begin in typical ways, and what lies before a true start does not look like protein.
_CODON_ZONES = (-10, 0), (1, 2), (2, 7), (7, 21)
_SITE = 22  # a ribosome binding site may lie within this many bases of a start
_CODONS = codons.UNKNOWN + 1
_STRENGTHS = 16
# Most candidates have less than this share of their stop. Counting them only as rivals saves most of the work.
_FAINT = 0.002
# [3 places, 4 bases, codons]. An unknown codon has no bases.
_BASES_OF = (kmers.to_codes(np.arange(_CODONS) + kmers.FIRST_KMER, 3).T[:, None] == np.arange(4)[:, None]) * 1.0


@cache
def _pairing() -> np.ndarray:
    """For each 8-mer, 0 to 15: how well its best stretch pairs with the 3' end of 16S rRNA, laid against AAGGAGGT."""
    words = kmers.to_codes(np.arange(4**8) + kmers.FIRST_KMER, 8)
    run, best = np.zeros((2, len(words)), np.int32)
    for found, wanted in zip(words.T, "AAGGAGGT", strict=True):
        # G pairs weakly with the U that is there for A.
        bonds = {"G": [-4, -4, -4, 3], "A": [2, -4, -4, 0], "T": [-4, 2, -4, -4]}[wanted]
        run = np.maximum(run + np.take(bonds, found), 0)
        best = np.maximum(best, run)
    return np.maximum(best - 5, 0).astype(np.uint8)


class _Sample(NamedTuple):
    """The candidates of called genes, and those of them that have a share of being the start."""

    rows: np.ndarray
    likely: np.ndarray
    shares: np.ndarray

    def counts(self, values: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """From [places, candidates] to [places, size]: at the starts, and at their rivals."""
        found = np.array([np.bincount(row.take(self.likely), self.shares, size) for row in values], float)
        return found, np.array([np.bincount(row.take(self.rows), minlength=size) for row in values]) - found


def _summed(tables: Any, values: np.ndarray) -> np.ndarray:
    """For each candidate, the sum over places of that place's table at its value."""
    total = np.zeros(values.shape[1], np.float32)
    for table, row in zip(tables, values, strict=True):
        total += table.astype(np.float32).take(row)
    return total


class Signals:
    """`kind` numbers each candidate's start codon, with 3 for none."""

    def __init__(self, orfs: Orfs, kind: np.ndarray) -> None:
        windows = np.lib.stride_tricks.sliding_window_view
        self.kind = kind
        self.codons = windows(orfs.codons, 3 * (_UP + _DOWN))[:, ::3][orfs.start - 3 * _UP].T.copy()
        before = windows(orfs.bases, _SITE)[orfs.start - _SITE].T.copy()
        self.sighted = before[0] != kmers.UNKNOWN
        words = (before & 3).astype(np.uint16)
        for span in (1, 2, 4):
            words = words[:-span] << 2 * span | words[span:]
        self.words, self.pairing = words >> 6, kmers.look_up(_pairing(), words)

    def odds(self, called: np.ndarray, shares: np.ndarray) -> tuple[Any, ...]:
        """By bases in four zones, by codons in four, by the start codon, the binding site, and two by motifs."""
        counted = called & self.sighted
        likely = np.flatnonzero(counted & (shares >= _FAINT))
        sample = _Sample(np.flatnonzero(counted), likely, shares[likely].astype(float))
        counts = sample.counts(self.codons, _CODONS)
        zones = [self._bases(slice(_UP + a, _UP + b), sample, *counts) for a, b in _BASE_ZONES]
        heads = [self._pooled(slice(_UP + a, _UP + b), *counts) for a, b in _CODON_ZONES]
        site, motifs = self._site(sample) * self.sighted, self._motifs(sample) * self.sighted
        return zones, heads, self._start_codon(sample), site, motifs

    def _bases(self, zone: slice, sample: _Sample, found: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Each base has a table for its place. The three of a codon are looked up at once."""
        found, others = (np.einsum("cw,pbw->cpb", x[zone], _BASES_OF) for x in (found, others))
        usual = (others + 1) / (others + 1).sum(2, keepdims=True)
        found = found + 100 * usual
        odds = np.log(found / found.sum(2, keepdims=True) / usual)
        total = _summed(np.einsum("cpb,pbw->cw", odds, _BASES_OF), self.codons[zone])
        # Without a candidate's own count, or the first calls would confirm themselves. It is a small part of `found`.
        own = _summed(np.einsum("cpb,pbw->cw", 1 / (found + 1), _BASES_OF), self.codons[zone].take(sample.likely, 1))
        total[sample.likely] -= sample.shares * own
        return total

    def _start_codon(self, sample: _Sample) -> np.ndarray:
        (found,), (others,) = sample.counts(self.kind[None], 4)
        base, usual = (others + 1) / (others.sum() + 4), np.array([2.0, 0.5, 0.25, 1.0])
        counts = (found + 20 * base * usual / (base @ usual)).take(self.kind)
        counts[sample.likely] -= sample.shares
        return np.log(counts / (base * (found.sum() + 20)).take(self.kind), dtype=np.float32) * (self.kind < 3)

    def _pooled(self, zone: slice, found: np.ndarray, others: np.ndarray) -> np.ndarray:
        """One table of codons serves all the zone's places."""
        at_starts, base = found[zone].sum(0), others[zone].sum(0) + 1
        table = np.log((at_starts / base * base.sum() + 1000) / (at_starts.sum() + 1000))
        table[codons.UNKNOWN] = 0
        return _summed([table] * len(found[zone]), self.codons[zone])

    def _site(self, sample: _Sample) -> np.ndarray:
        """The best pairing with 16S rRNA, by its strength and its distance from the start."""
        places, strengths = np.arange(len(self.pairing)), np.arange(_STRENGTHS)
        found, others = sample.counts(self.pairing, _STRENGTHS)
        blur = np.exp(-((strengths[:, None] - strengths) ** 2.0))
        base = (others.sum(0) + 0.5**strengths) / (others.sum() + 2)
        usual = np.exp(np.outer(np.exp(-(((places - 7) / 4) ** 2)), 0.3 * strengths))
        odds = (found @ blur + 2 * usual) / (sample.shares.sum() * base @ blur + 2)
        return np.log(_summed(odds, self.pairing) / len(places))

    def _motifs(self, sample: _Sample) -> np.ndarray:
        """The best and the mean of the 5-mers before a start. Nearby places share their counts."""
        places = np.arange(len(self.words))
        blur = np.exp(-(((places[:, None] - places) / 2.5) ** 2))
        found, others = sample.counts(self.words, 1024)
        expected = np.outer(blur.sum(1), (others.sum(0) + 1) / (others.sum() + 1024)) * sample.shares.sum() + 5
        counts, odds = blur @ found + 5, np.empty(self.words.shape, np.float32)
        for out, words, count, usual in zip(odds, self.words, counts, expected, strict=True):
            np.log(count / usual).astype(np.float32).take(words, out=out, mode="clip")
            own = words.take(sample.likely)
            out[sample.likely] = np.log((count.take(own) - sample.shares) / usual.take(own), dtype=np.float32)
        return np.array([odds.max(0), odds.mean(0)])
