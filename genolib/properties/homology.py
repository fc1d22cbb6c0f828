"""Close relatives: local alignments by pyopal, tried only for the pairs that share the most k-mers.

Two sequences are relatives if their alignment is beyond chance and has `identity` of the shorter one's residues
identical. Short peptides can reach no significance, so 80% of the longer one's residues are enough too.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyopal
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from scoring_matrices import ScoringMatrix

from genolib.properties import tokens
from genolib.properties.cleaning import Alphabet
from genolib.run.progress import Progress

MOST_TO_CLUSTER = 50_000
_TRIED = 20
_BLOCK = 200
_BUCKETS = 4_194_301
# Karlin and Altschul's lambda and K, for the two scoring schemes below.
_STATISTICS = {"protein": (0.267, 0.041), "dna": (0.625, 0.41)}
_CHANCE = 1e-6  # for one pair


def _words(sequences: Sequence[np.ndarray], alphabet: Alphabet) -> sparse.csr_array:
    """[sequences, words]: which k-mers each has, scaled so that a product is a cosine."""
    rows = []
    for ids in sequences:
        # A short sequence gets shorter words too, or one change would leave it none to share.
        sizes = [(11, 6), (4, 2)][alphabet == "protein"][: 1 + (len(ids) <= (30 if alphabet == "dna" else 12))]
        found = [np.convolve(ids, 29 ** np.arange(k), "valid") % _BUCKETS for k in sizes if len(ids) >= k]
        rows.append(np.unique(np.concatenate(found)).astype(np.int32) if found else np.zeros(1, np.int32))
    counts = np.array(list(map(len, rows)))
    values = np.repeat(counts**-0.5, counts).astype(np.float32)
    return sparse.csr_array((values, np.concatenate(rows), np.r_[0, np.cumsum(counts)]), (len(rows), _BUCKETS))


def _candidates(
    queries: Sequence[np.ndarray], targets: Sequence[np.ndarray], alphabet: Alphabet
) -> Iterator[np.ndarray]:
    """For each query, the targets that share a word with it, the most alike first."""
    by_word = _words(targets, alphabet).T.tocsr()
    for first in range(0, len(queries), _BLOCK):
        shared = _words(queries[first : first + _BLOCK], alphabet) @ by_word
        for start, stop in zip(shared.indptr[:-1], shared.indptr[1:], strict=True):
            yield shared.indices[start:stop][np.argsort(-shared.data[start:stop], kind="stable")]


class _Judge:
    def __init__(self, alphabet: Alphabet, identity: float) -> None:
        self.identity, (self.scale, self.constant) = identity, _STATISTICS[alphabet]
        if alphabet == "dna":
            self.aligner = pyopal.Aligner(
                ScoringMatrix.from_match_mismatch(2, -3, alphabet="ACGTN"), gap_open=7, gap_extend=2
            )
        else:
            self.aligner = pyopal.Aligner("BLOSUM62", gap_open=12, gap_extend=1)

    def relatives(self, query: np.ndarray, targets: Sequence[np.ndarray]) -> Iterator[int]:
        if not targets:
            return
        text, texts = tokens.decode(query), list(map(tokens.decode, targets))
        for hit in self.aligner.align(text, pyopal.Database(texts, self.aligner.alphabet), algorithm="sw"):
            other = texts[hit.target_index]
            short, long = sorted([len(text), len(other)])
            beyond_chance = self.scale * hit.score > np.log(self.constant * short * long / _CHANCE)
            needed = self.identity * short if beyond_chance else 0.8 * long
            # An identical residue scores at least 1 net, so a low score saves the full alignment.
            if hit.score >= (1 if beyond_chance else needed) and needed <= short:
                database = pyopal.Database([other], self.aligner.alphabet)
                if self.aligner.align(text, database, mode="full", algorithm="sw")[0].alignment.count("M") >= needed:
                    yield hit.target_index


def have_relatives(
    queries: Sequence[np.ndarray], targets: Sequence[np.ndarray], alphabet: Alphabet, identity: float
) -> np.ndarray:
    judge, found = _Judge(alphabet, identity), np.zeros(len(queries), bool)
    for first in range(0, len(targets), MOST_TO_CLUSTER):
        part, open_rows = targets[first : first + MOST_TO_CLUSTER], np.flatnonzero(~found).tolist()
        for row, rows in zip(open_rows, _candidates([queries[row] for row in open_rows], part, alphabet), strict=True):
            found[row] = next(judge.relatives(queries[row], [part[at] for at in rows[:_TRIED]]), None) is not None
    return found


def clusters(sequences: Sequence[np.ndarray], alphabet: Alphabet, identity: float) -> np.ndarray:
    """A number for each sequence. Relatives, and their relatives, have the same."""
    judge, sets = _Judge(alphabet, identity), DisjointSet(range(len(sequences)))
    progress = Progress("Clustered", len(sequences), quiet_for=10)
    for row, rows in enumerate(_candidates(sequences, sequences, alphabet)):
        # Tries are not spent on those that are already in its cluster.
        others = list(islice((at for at in rows.tolist() if not sets.connected(row, at)), _TRIED))
        for hit in judge.relatives(sequences[row], [sequences[at] for at in others]):
            sets.merge(row, others[hit])
        progress.update(row + 1)
    return np.array([sets[row] for row in range(len(sequences))])
