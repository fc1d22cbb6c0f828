"""Base, stop and exact F1 against a reference annotation.

Base F1 counts each base on each strand. Stop F1 matches a gene by strand and stop, and exact F1 by its start too.
Pseudogenes count as coding bases and not as genes.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from genolib.annotation.genomes import Contig, Gene, coding_bases

MEASURES = ("base", "stop", "exact")


def tally(contig: Contig, called: Sequence[Gene]) -> np.ndarray:
    """[measures, 3]: how many are in both, in the calls, and in the reference. Tallies add up."""
    length = len(contig.bases)
    found, wanted = (_ends(genes, length) for genes in (called, contig.genes))
    stops = [{(reverse, stop) for reverse, stop, _ in ends} for ends in (found, wanted)]
    rows = [[len(a & b), len(a), len(b)] for a, b in (stops, (found, wanted))]
    return np.array([base_tally(coding_bases(called, length), coding_bases(contig.genes, length)), *rows])


def total(contigs: Iterable[Contig], called: Iterable[Sequence[Gene]]) -> np.ndarray:
    return np.sum(list(map(tally, contigs, called)), 0)


def base_tally(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.array([np.count_nonzero(x) for x in (found & wanted, found, wanted)])


def f1(tallies: np.ndarray) -> np.ndarray:
    return 2 * tallies[..., 0] / np.maximum(tallies[..., 1] + tallies[..., 2], 1)


def _ends(genes: Iterable[Gene], length: int) -> set[tuple[bool, int, int]]:
    """Each gene's strand, stop and start."""
    sides = ((gene.reverse, gene.left % length, gene.right % length) for gene in genes if not gene.pseudo)
    return {(reverse, left, right) if reverse else (reverse, right, left) for reverse, left, right in sides}
