"""From tracks to genes, or to coding segments where genes cannot be called."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from genolib.annotation import codons, model, tracks
from genolib.annotation.evidence import Evidence
from genolib.annotation.genomes import Contig, Gene
from genolib.annotation.model import Annotator
from genolib.annotation.orfs import Orfs, runs_of
from genolib.annotation.scorer import Scorer
from genolib.annotation.tracks import View
from genolib.dna import kmers
from genolib.errors import InputError
from genolib.io.sequences import dna_from_text

ROUNDS = 2
BASELINE_ORF = 300
_THRESHOLD = 0.45
_START_WORTH = 0.2
# A circle is cut open and given this much of its other end. It is too little to hold a gene twice.
_MARGIN = 30
_SHORTEST_SEGMENT = 15


class Result(NamedTuple):
    contig: Contig
    track: np.ndarray  # [2, bases], in hundredths
    genes: list[Gene]  # or coding segments


class Call(NamedTuple):
    start: int  # from 1, as in GFF3. Across the origin, `end` lies past the sequence's length
    end: int
    strand: str
    partial: bool
    probability: float
    protein: str


def choose(orfs: Orfs, gene: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The best set of candidates. A less likely start is taken only if it lets another gene fit."""
    behind = orfs.best(shares) - shares
    among = np.flatnonzero((gene > _THRESHOLD) & ((shares > 0.02) | (behind == 0)))
    return orfs.select(among, (gene - _THRESHOLD - _START_WORTH * behind)[among])


def _call(scorer: Scorer, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    calls, shares = evidence.first_guess
    for _ in range(ROUNDS):
        gene, shares = scorer.probabilities(evidence.features(calls, shares), evidence.orfs.orf)
        calls = choose(evidence.orfs, gene, shares)
    return calls, gene[calls]


def _as_genes(orfs: Orfs, calls: np.ndarray, scores: np.ndarray) -> list[list[Gene]]:
    """Each piece's calls, in its own coordinates."""
    found: list[list[Gene]] = [[] for _ in orfs.offsets]
    pieces = np.searchsorted(orfs.offsets, orfs.left[calls], "right") - 1
    open_start = orfs.open_start[calls]
    columns = pieces, orfs.left[calls] - orfs.offsets[pieces], orfs.length[calls], orfs.reverse[calls]
    rows = (column.tolist() for column in (*columns, open_start, orfs.open_end[calls], scores))
    for piece, left, length, reverse, *rest in zip(*rows, strict=True):
        found[piece].append(Gene(((left, left + length),), reverse, False, *rest))
    return found


def _quietest(track: np.ndarray) -> int:
    """Where a circle is least likely to have a gene."""
    sums = np.cumsum(np.pad(track.max(0), _MARGIN, "wrap"), dtype=np.int32)
    return int(np.argmin(sums[2 * _MARGIN :] - sums[: -2 * _MARGIN]))


def _genes(scorer: Scorer, views: Sequence[View], found: Sequence[np.ndarray], code: int) -> list[list[Gene]]:
    pieces, piece_tracks, shifts = [], [], []
    for view, track in zip(views, found, strict=True):
        bases, shift = view.bases(), 0
        if view.contig.circular:
            shift = _quietest(track) - _MARGIN
            places = np.arange(shift, shift + len(bases) + 2 * _MARGIN)
            bases, track = bases.take(places, mode="wrap"), track.take(places, 1, mode="wrap")
        pieces.append(bases)
        piece_tracks.append(track)
        shifts.append(shift + view.origin)
    orfs = Orfs(pieces, code)
    if not len(orfs):
        return [[] for _ in views]
    called = _as_genes(orfs, *_call(scorer, Evidence(orfs, piece_tracks)))
    return [
        sorted(_restored(gene, view, shift) for gene in genes if gene.length <= len(view.contig.bases))
        for genes, view, shift in zip(called, views, shifts, strict=True)
    ]


def _restored(gene: Gene, view: View, shift: int) -> Gene:
    ((start, stop),) = gene.parts
    left = (-stop - shift if view.flipped else start + shift) % len(view.contig.bases)
    return Gene(((left, left + stop - start),), gene.reverse != view.flipped, *gene[2:])


def segments(track: np.ndarray) -> list[Gene]:
    """Runs of bases that are more likely coding than not."""
    return sorted(
        Gene(((start, stop),), bool(strand), score=float(track[strand, start:stop].mean()) / tracks.SCALE)
        for strand in range(2)
        for start, stop in runs_of(track[strand] > tracks.SCALE // 2).tolist()
        if stop - start >= _SHORTEST_SEGMENT
    )


def longest_orfs(contigs: Sequence[Contig], code: int) -> list[list[Gene]]:
    """The baseline: each stop's longest open frame of 300 bases or more, the longer winning where they overlap."""
    orfs = Orfs([contig.bases for contig in contigs], code)
    among = orfs.firsts[orfs.length[orfs.firsts] >= BASELINE_ORF]
    calls = orfs.select(among, orfs.length[among].astype(float) ** 2)
    return _as_genes(orfs, calls, np.ones(len(calls)))


def groups(contigs: Iterable[Contig]) -> Iterator[list[Contig]]:
    """Any one prokaryote is a single group. A larger input is taken in several, which bounds the memory."""
    group, size = list[Contig](), 0
    for contig in contigs:
        if group and size + len(contig.bases) > tracks.LONGEST_PROKARYOTE:
            yield group
            group, size = [], 0
        group.append(contig)
        size += len(contig.bases) + 200
    if group:
        yield group


def annotate_group(annotator: Annotator, contigs: Sequence[Contig], code: int, *, call: bool = True) -> list[Result]:
    """The contigs share their estimates of codon use and start signals."""
    views = list(map(View.of, contigs))
    found = tracks.of_views(annotator.network, views, code)
    restored = [view.restore(track) for view, track in zip(views, found, strict=True)]
    genes = _genes(annotator.scorer, views, found, code) if call and annotator.scorer else map(segments, restored)
    return list(map(Result, contigs, restored, genes))


def protein(gene: Gene, bases: np.ndarray, code: int) -> str:
    """Without the stop. Any start codon is read as methionine."""
    letters = codons.translate(gene.bases(bases), code).removesuffix("*")
    return letters if gene.open_start else "M" + letters[1:]


def _of_text(
    given: Annotator | str | os.PathLike[str], sequence: str, code: int, circular: bool, call: bool
) -> tuple[Result, int]:
    contig = Contig("", kmers.encode(dna_from_text(sequence, "sequence")), circular)
    if code not in (0, *codons.CODES) or not len(contig.bases):
        raise InputError(f"Give a sequence of at least one base, and a genetic_code among {list(codons.CODES)}, or 0.")
    annotator = given if isinstance(given, Annotator) else model.load(given)
    code = code or codons.guess_code(contig.bases)
    if call and not annotator.scorer:
        raise InputError("model: it was not trained on genes without introns. Use coding_probabilities instead.")
    return annotate_group(annotator, [contig], code, call=call)[0], code


def find_genes(
    model: Annotator | str | os.PathLike[str], sequence: str, *, genetic_code: int = 0, circular: bool = False
) -> list[Call]:
    """The genes of one prokaryotic sequence. A `genetic_code` of 0 chooses between 11 and 4."""
    (contig, _, genes), code = _of_text(model, sequence, genetic_code, circular, True)
    return [
        Call(g.left + 1, g.right, "+-"[g.reverse], g.open_start or g.open_end, g.score, protein(g, contig.bases, code))
        for g in genes
    ]


def coding_probabilities(
    model: Annotator | str | os.PathLike[str], sequence: str, *, genetic_code: int = 0, circular: bool = False
) -> np.ndarray:
    """[2, bases]: plus strand, then minus, both in the sequence's coordinates."""
    return _of_text(model, sequence, genetic_code, circular, False)[0].track / tracks.SCALE
