"""Every possible gene: each start codon with the next stop in its frame.

All contigs and then their reverse complements lie in one array, with gaps between. So every gene reads left to
right, and place i faces place size - i on the other strand.
"""

from collections.abc import Sequence

import numpy as np

from genolib.annotation import codons
from genolib.dna import kmers

SHORTEST = 75
SHORTEST_PARTIAL = 60
# This many unknown bases in a row end a gene, as a contig's end does.
SHORTEST_GAP = 10
# Wider than any look before or after a gene.
SPACER = 100


def side_by_side(pieces: Sequence[np.ndarray], filler: int) -> np.ndarray:
    """[..., bases] arrays joined, with a spacer on either side of each."""
    spacer = np.full((*pieces[0].shape[:-1], SPACER), filler, np.uint8)
    return np.concatenate([spacer, *(part for piece in pieces for part in (piece, spacer))], -1)


def runs_of(truth: np.ndarray) -> np.ndarray:
    """[runs, 2]: the start and stop of each run of true values."""
    return np.flatnonzero(np.diff(truth, prepend=False, append=False)).reshape(-1, 2)


class Orfs:
    """Arrays with one value a candidate. The candidates of one stop are neighbours, the longest first."""

    def __init__(self, pieces: Sequence[np.ndarray], code: int) -> None:
        forward = side_by_side(pieces, kmers.UNKNOWN)
        self.bases = np.concatenate([forward, kmers.reverse_complement(forward)])
        self.size, self.codons = len(self.bases), codons.at_each_base(self.bases, code)
        self.offsets = SPACER + np.cumsum([0, *(len(piece) + SPACER for piece in pieces[:-1])])
        gap = np.zeros(self.size, bool)
        for start, stop in runs_of(self.bases == kmers.UNKNOWN):
            gap[max(start - 2, 0) : stop] |= stop - start >= SHORTEST_GAP
        closed = kmers.look_up(codons.IS_STOP, self.codons) | gap
        opening = kmers.look_up(codons.IS_START, self.codons)
        opening[3:] |= gap[:-3] & ~closed[3:]
        found, marked = [], [(places, places % 3) for places in map(np.flatnonzero, (opening, closed))]
        for frame in range(3):
            starts, ends = (places.compress(frames == frame) for places, frames in marked)
            after = np.searchsorted(ends, starts)
            found.append(np.stack([starts, ends[after], ends[after - 1] + 3]))
        start, stop, begin = np.concatenate(found, 1)
        # At an edge even a start codon may be the middle of a gene.
        open_start, open_end = gap[start - 3], gap[stop]
        end = stop + 3 * ~open_end
        self.start, self.end, self.begin, self.open_start, self.open_end = start, end, begin, open_start, open_end
        self.keep(end - start >= np.where(open_start | open_end, SHORTEST_PARTIAL, SHORTEST))

    def keep(self, chosen: np.ndarray) -> None:
        kept = np.flatnonzero(chosen)
        self.start, self.end, self.begin = self.start[kept], self.end[kept], self.begin[kept]
        self.open_start, self.open_end = self.open_start[kept], self.open_end[kept]
        self.length = self.end - self.start
        is_first = np.diff(self.begin, prepend=-1) != 0
        self.firsts, self.orf = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        self.reverse = self.start >= self.size // 2
        self.left = np.where(self.reverse, self.size - self.end, self.start)

    def __len__(self) -> int:
        return len(self.start)

    def best(self, values: np.ndarray) -> np.ndarray:
        """For each candidate, the highest value among those of its stop."""
        return np.maximum.reduceat(values, self.firsts)[self.orf]

    def select(self, among: np.ndarray, worth: np.ndarray, overlaps: tuple[int, int] = (60, 200)) -> np.ndarray:
        """The candidates with the most worth in all, by dynamic programming.

        Neighbours may share as many bases as `overlaps` gives for one strand and for two, but none lies inside another.
        """
        order = np.lexsort((self.left[among], self.left[among] + self.length[among]))
        among, worth = among[order], worth[order].tolist()
        lefts, rights = self.left[among], self.left[among] + self.length[among]
        clear = np.searchsorted(rights, lefts, "right").tolist()
        left, right, strand, orf = (x.tolist() for x in (lefts, rights, self.reverse[among], self.orf[among]))
        # totals[i] is the best chain that ends with i, and leader[i] ends the best chain among the first i.
        totals, before, leader = [0.0] * (len(among) + 1), [-1] * len(among), [-1]
        for i in range(len(among)):
            last = leader[clear[i]]
            for j in range(clear[i], i):
                if right[j] - left[i] > overlaps[1]:
                    break
                fits = right[j] - left[i] <= overlaps[strand[i] != strand[j]] and left[j] < left[i]
                if fits and totals[j] > totals[last] and right[j] < right[i] and orf[j] != orf[i]:
                    last = j
            totals[i], before[i] = totals[last] + worth[i], last
            leader.append(i if totals[i] > totals[leader[-1]] else leader[-1])
        chain, at = [], leader[-1]
        while at >= 0:
            chain.append(at)
            at = before[at]
        chosen = among[chain[::-1]]
        # Two starts of one stop can both fit around a short gene on the other strand.
        return chosen[np.sort(np.unique(self.orf[chosen], return_index=True)[1])]
