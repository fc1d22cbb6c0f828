"""What the scorer knows of each candidate.

Some of it is fixed: the network's track, lengths, the start codon. The rest is estimated again from the calls so
far on this very genome: its codon pairs, what lies around its starts, and the neighbouring genes. Each estimate is
pulled towards a neutral or usual value, so a plasmid alone does no harm.
"""

from functools import cache
from typing import Any

import numpy as np

from genolib.annotation import codons
from genolib.annotation.orfs import Orfs, side_by_side
from genolib.annotation.tracks import SCALE
from genolib.dna import kmers

_UP, _DOWN = 45, 21  # bases around a start that are looked at
_SITE = slice(_UP - 22, _UP)  # where a ribosome binding site may lie
_CODONS = codons.UNKNOWN + 1
_MILLI = 1000
_FLAT = 0.01
_STRENGTHS = 16


def _log(x: np.ndarray) -> np.ndarray:
    """Like a logarithm, but for either sign."""
    return np.arcsinh(x, dtype=np.float32)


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
    return np.maximum(best - 5, 0).astype(np.int16)


class Evidence:
    """It takes the hopeless candidates out of `orfs`."""

    def __init__(self, orfs: Orfs, tracks: list[np.ndarray]) -> None:
        self.orfs, (plus, minus) = orfs, side_by_side(tracks, 0)
        # Sums may wrap around, since only their differences are used.
        self.sums = np.r_[np.int32(0), np.cumsum(np.r_[plus, minus[::-1]], dtype=np.int32)]
        self._prune()
        self.first_guess = self._guess()
        self.pairs = orfs.codons.astype(np.int16) * _CODONS + np.roll(orfs.codons, -3)
        self.all_pairs = np.bincount(self.pairs, minlength=_CODONS**2).reshape(_CODONS, -1)[:-1, :-1]
        self.around = np.lib.stride_tricks.sliding_window_view(orfs.bases, _UP + _DOWN)[orfs.start - _UP].T.copy()
        self.beside = orfs.codons[orfs.start + 3 * np.arange(-10, 21)[:, None]]
        low = self.around[_SITE].astype(np.uint16) & 3
        words: Any = np.sum([low[at : len(low) - 7 + at] << 2 * (7 - at) for at in range(8)], 0, np.uint16)
        self.words, self.pairing = (words >> 6).astype(np.int16), _pairing().take(words)
        self.sighted = self.around[_SITE.start] != kmers.UNKNOWN
        self.fixed = self._fixed()

    def _guess(self) -> tuple[np.ndarray, np.ndarray]:
        """Calls from the track alone, and each candidate's share of its stop's."""
        o = self.orfs
        self.kind = np.select([o.codons[o.start] == codon for codon in codons.STARTS], range(3), 3)
        self.surplus = (self._track(o.start, o.end) - 0.5) * o.length
        ranking = self.surplus - 10 * self.kind.clip(max=2) * ~o.open_start
        shares = np.exp((ranking - o.best(ranking)) / 10)
        among = np.flatnonzero((shares == 1) & (self.surplus > 30))
        return o.select(among, self.surplus[among]), shares / np.add.reduceat(shares, o.firsts)[o.orf]

    def _prune(self) -> None:
        """Most candidates lie inside a much longer gene, or where the track is flat. They are not worth scoring."""
        o, (calls, _) = self.orfs, self._guess()
        left, length = o.left[o.firsts], o.length[o.firsts]
        track = np.maximum.reduceat(self.surplus / o.length + 0.5, o.firsts)
        hopeless = track < _FLAT
        if len(calls):
            host = calls[np.maximum(np.searchsorted(o.left[calls], left, "right") - 1, 0)]
            inside = (o.left[host] <= left) & (left + length <= o.left[host] + o.length[host])
            hopeless |= (
                inside & (o.length[host] > 2 * length) & ((o.reverse[host] == o.reverse[o.firsts]) | (track < 0.3))
            )
        # One stop always stays, so that no later step meets an empty array.
        hopeless[track.argmax()] &= not hopeless.all()
        o.keep(~hopeless[o.orf])

    def features(self, calls: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """[candidates, features]."""
        called = np.zeros(len(self.orfs.firsts), bool)
        called[self.orfs.orf[calls]] = True
        columns = [*self._coding(calls), *self._starts(called[self.orfs.orf], shares), *self._neighbours(calls)]
        columns.append(np.full(len(self.orfs), np.log1p(min(len(calls), 1000))))
        return np.array([*self.fixed, *columns], np.float32).T

    def _track(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return (self.sums[stop] - self.sums[start]) / (np.maximum(stop - start, 1) * SCALE)

    def _with_lead(self, values: np.ndarray) -> list[np.ndarray]:
        """Values, and how far each is behind the best of its stop."""
        return [_log(values), _log(self.orfs.best(values) - values)]

    def _fixed(self) -> np.ndarray:
        o = self.orfs
        start, end, first = o.start, o.end, o.firsts[o.orf]
        stop_share = self.all_pairs[codons.STOPS].sum() / max(self.all_pairs.sum(), 1)
        rank, spaces = np.arange(len(o)) - first, np.diff(start, prepend=0, append=0)
        last = np.diff(o.orf, append=-1) != 0
        spans = [(start, end), (start, start + 18), (start, start + 60), (start - 18, start), (start - 60, start)]
        spans += [(end - 60, end), (end, end + 45), (start[first], start)]
        spans += [(o.size - end, o.size - start), (o.size - start, o.size - start + 45)]
        return np.array(
            [
                *(np.log(o.length), np.log1p(o.length * stop_share), o.length / o.length[first]),
                *(_log(start - start[first]), _log(start - o.begin), np.log1p(rank)),
                *(_log(np.where(rank, spaces[:-1], 0)), _log(np.where(last, o.length, spaces[1:]))),
                *(self.kind == 0, self.kind == 1, self.kind == 2, o.open_start, o.open_end, o.open_start[first]),
                self.sighted,
                *(self._track(*span) for span in spans),
                *self._with_lead(self.surplus / 10),
            ],
            np.float32,
        )

    def _coding(self, calls: np.ndarray) -> list[np.ndarray]:
        """Log odds of each codon given the one before it: in the calls' frames, against anywhere."""
        o = self.orfs
        calls = calls[o.length[calls] >= 150]
        counts = (o.length[calls] - 9) // 3
        places = np.repeat(o.start[calls] + 3 - 3 * (np.cumsum(counts) - counts), counts) + 3 * np.arange(counts.sum())
        inside = np.bincount(self.pairs[places], minlength=_CODONS**2).reshape(_CODONS, -1)[:-1, :-1]
        anywhere = (self.all_pairs.sum(0) + 1) / (self.all_pairs.sum() + 64)
        in_genes = (inside.sum(0) + 1000 * anywhere) / (inside.sum() + 1000)
        table = np.zeros((_CODONS, _CODONS))
        table[:-1, :-1] = np.log((inside + 500 * in_genes) / (inside.sum(1, keepdims=True) + 500))
        table[:-1, :-1] -= np.log((self.all_pairs + 3000 * anywhere) / (self.all_pairs.sum(1, keepdims=True) + 3000))
        # Other frames are compared too, and their stops would drown everything else.
        table[codons.STOPS] = table[:, codons.STOPS] = 0
        sums = np.zeros((o.size // 3 + 2, 3), np.int32)
        sums.ravel()[3 : o.size + 3] = np.rint(table * _MILLI).astype(np.int32).ravel().take(self.pairs)
        flat = np.cumsum(sums, 0, out=sums).ravel()

        def odds(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
            return (flat[stop] - flat[start]) / _MILLI

        start, end = o.start, o.end - 3
        own = odds(start, end)
        others = [odds(start + shift, end + shift) for shift in (1, 2)]
        others += [odds(o.size - end - shift, o.size - start - shift) for shift in (3, 4, 5)]
        lead, typical = own - np.max(others, 0), (own[calls].sum() + 10) / (o.length[calls].sum() + 200)
        return [
            *self._with_lead(own),
            *(_log(10 * own / o.length), _log(own / o.length / max(typical, 0.01))),
            *(_log(lead), _log(10 * lead / o.length)),
            *(_log(odds(start, start + 18)), _log(odds(start, start + 57))),
            _log(odds(np.maximum(start - 45, o.begin), start)),
        ]

    def _starts(self, called: np.ndarray, shares: np.ndarray) -> list[np.ndarray]:
        """Log odds of what lies around a start: at the called starts, against the other candidates of those genes."""
        rows = np.flatnonzero(called & self.sighted)
        chosen, rivals = shares[rows], 1 - shares[rows]

        def odds(values: np.ndarray, size: int, pull: float, usual: np.ndarray | None = None) -> np.ndarray:
            found, others = (np.bincount(values[rows], weights, size) for weights in (chosen, rivals))
            base = (others + 1) / (others.sum() + size)
            prior = base if usual is None else base * usual / (base @ usual)
            scale = 1 / (base * (found.sum() + pull))
            result = np.log((found + pull * prior) * scale).astype(np.float32).take(values)
            # Without a candidate's own count, or the first calls would confirm themselves.
            result[rows] = np.log(((found + pull * prior)[values[rows]] - chosen) * scale[values[rows]])
            return result

        known = self.around != kmers.UNKNOWN
        by_place = np.array([odds(row, 5, 100) for row in self.around]) * known
        zones = [by_place[a:b].sum(0) for a, b in ((0, _UP - 20), (_UP - 20, _UP - 3), (_UP - 3, _UP), (_UP + 3, None))]
        codon = odds(self.kind, 4, 20, np.array([2.0, 0.5, 0.25, 1.0])) * (self.kind < 3)
        site = self._site(rows, chosen, rivals) * self.sighted
        motifs = self._motifs(rows, chosen, rivals) * self.sighted
        # Proteins begin in typical ways, and what lies before a true start does not look like protein.
        heads = [
            self._pooled(self.beside[a:b], rows, chosen, rivals) for a, b in ((0, 10), (11, 12), (12, 17), (17, 31))
        ]
        total = codon + (zones[0] + zones[1] + zones[2] + site + motifs[0] + heads[1] + heads[2] + heads[3] / 2) / 2
        return [
            *zones,
            *heads,
            codon,
            *self._with_lead(site),
            *self._with_lead(motifs[0]),
            motifs[1],
            *self._with_lead(total),
        ]

    def _pooled(self, found: np.ndarray, rows: np.ndarray, chosen: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """The summed log odds of the codons [places, candidates], with one table for all the places."""
        at_starts, others = (sum(np.bincount(row, w, _CODONS) for row in found[:, rows]) for w in (chosen, rivals))
        base = (others + 1) / np.sum(others + 1)
        table = np.log((at_starts / base + 1000) / (np.sum(at_starts) + 1000)).astype(np.float32)
        table[codons.UNKNOWN] = 0
        return table.take(found).sum(0)

    def _site(self, rows: np.ndarray, chosen: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """The log odds of the best pairing with 16S rRNA, by its strength and its distance from the start."""
        places, strengths = np.arange(len(self.pairing)), np.arange(_STRENGTHS)
        found, others = (
            np.array([np.bincount(row, w, _STRENGTHS) for row in self.pairing[:, rows]]) for w in (chosen, rivals)
        )
        blur = np.exp(-((strengths[:, None] - strengths) ** 2.0))
        base = (others.sum(0) + 0.5**strengths) / (others.sum() + 2)
        usual = np.exp(np.outer(np.exp(-(((places - 7) / 4) ** 2)), 0.3 * strengths))
        odds = (found @ blur + 2 * usual) / (chosen.sum() * base @ blur + 2)
        return np.log(odds.astype(np.float32).take(self.pairing + _STRENGTHS * places[:, None]).mean(0))

    def _motifs(self, rows: np.ndarray, chosen: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """The best and the mean log odds of the 5-mers before a start. Nearby places share their counts."""
        places = np.arange(len(self.words))
        blur = np.exp(-(((places[:, None] - places) / 2.5) ** 2))
        found, others = (np.array([np.bincount(row, w, 1024) for row in self.words[:, rows]]) for w in (chosen, rivals))
        expected = np.outer(blur.sum(1), (others.sum(0) + 1) / (others.sum() + 1024)) * chosen.sum() + 5
        counts, index = blur @ found + 5, self.words + 1024 * places[:, None]
        odds = np.log(counts / expected).astype(np.float32).take(index)
        odds[:, rows] = np.log((counts.take(index[:, rows]) - chosen) / expected.take(index[:, rows]))
        return np.array([odds.max(0), odds.mean(0)])

    def _neighbours(self, calls: np.ndarray) -> list[np.ndarray]:
        """Distances to the nearest called genes, and how much of a candidate other calls cover."""
        o, far = self.orfs, 500
        own = calls[np.argsort(o.end[calls])]
        # Far-off stand-ins at both ends, so that every candidate has neighbours.
        starts, ends = (np.r_[-far, x[own], o.size + far] for x in (o.start, o.end))
        before = np.searchsorted(ends, np.minimum(o.start + 61, o.end)) - 1
        after = np.searchsorted(ends, o.end, "right")
        # The other strand's genes, as this strand meets them: stop first.
        stops, heads = o.size - ends[::-1], o.size - starts[::-1]
        behind = np.searchsorted(np.maximum.accumulate(heads), np.minimum(o.start + 201, o.end)) - 1
        ahead = np.searchsorted(stops, np.maximum(o.end - 200, o.start))
        space = o.start - ends[before]
        spaces = [space, starts[after] - o.end, o.start - heads[behind], stops[ahead] - o.end]

        def covered(lefts: np.ndarray, rights: np.ndarray) -> np.ndarray:
            def up_to(edges: np.ndarray, place: np.ndarray) -> np.ndarray:
                edges = np.sort(edges)
                passed = np.searchsorted(edges, place)
                return passed * place - np.r_[0, np.cumsum(edges)][passed]

            return up_to(lefts, o.end) - up_to(rights, o.end) - up_to(lefts, o.start) + up_to(rights, o.start)

        called_length = np.zeros(len(o.firsts), np.int64)
        called_length[o.orf[calls]] = o.length[calls]
        shared = [covered(starts, ends) - np.minimum(called_length[o.orf], o.length), covered(stops, heads)]
        return [
            *(_log(x.clip(-far, far) / 4) for x in spaces),
            *(space == -4, space == -1, (space >= 0) & (space < 20), space < -8),
            *(x for bases in shared for x in (_log(bases / 10), np.minimum(bases / o.length, 1))),
        ]
