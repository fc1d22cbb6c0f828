"""What the scorer knows of each candidate.

Some of it is fixed: the network's track, lengths, the start codon. The rest is estimated again from the calls so
far on this very genome: its codon pairs, what lies around its starts, and the neighbouring genes. Each estimate is
pulled towards a neutral or usual value, so a plasmid alone does no harm.

A saved scorer expects exactly these features, and those of signals.py. To change one is to change the model's format.
"""

import numpy as np

from genolib.annotation import codons
from genolib.annotation.orfs import Orfs, side_by_side
from genolib.annotation.signals import Signals
from genolib.annotation.tracks import SCALE
from genolib.dna.kmers import look_up

_CODONS = codons.UNKNOWN + 1
_MILLI = 1000
_FLAT = 0.01


def _log(x: np.ndarray) -> np.ndarray:
    """Like a logarithm, but for either sign. np.arcsinh gives the same, more slowly."""
    x = x.astype(np.float32)
    return np.copysign(np.log(np.abs(x) + np.sqrt(x * x + 1)), x)


def _counts(pairs: np.ndarray) -> np.ndarray:
    """[64, 64]. In blocks, since bincount would widen all the pairs to 64 bits at once."""
    blocks = np.array_split(pairs, len(pairs) // 100_000 + 1)
    counts = np.sum([np.bincount(block, minlength=_CODONS**2) for block in blocks], 0)
    return counts.reshape(_CODONS, -1)[:-1, :-1]


class Evidence:
    """It takes the hopeless candidates out of `orfs`."""

    def __init__(self, orfs: Orfs, tracks: list[np.ndarray]) -> None:
        self.orfs, (plus, minus) = orfs, side_by_side(tracks, 0)
        # Sums may wrap around, since only their differences are used.
        self.sums = np.concatenate([[0], plus, minus[::-1]], dtype=np.int32)
        np.cumsum(self.sums, out=self.sums)
        self._prune()
        self.first_guess = self._guess()
        self.pairs = orfs.codons.astype(np.int16) * _CODONS + np.roll(orfs.codons, -3)
        self.all_pairs = _counts(self.pairs)
        self.signals = Signals(orfs, self.kind)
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
                self.signals.sighted,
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
        inside = _counts(self.pairs[places])
        anywhere = (self.all_pairs.sum(0) + 1) / (self.all_pairs.sum() + 64)
        in_genes = (inside.sum(0) + 1000 * anywhere) / (inside.sum() + 1000)
        table = np.zeros((_CODONS, _CODONS))
        table[:-1, :-1] = np.log((inside + 500 * in_genes) / (inside.sum(1, keepdims=True) + 500))
        table[:-1, :-1] -= np.log((self.all_pairs + 3000 * anywhere) / (self.all_pairs.sum(1, keepdims=True) + 3000))
        # Other frames are compared too, and their stops would drown everything else.
        table[codons.STOPS] = table[:, codons.STOPS] = 0
        sums = np.zeros((o.size // 3 + 2, 3), np.int32)
        look_up(np.rint(table * _MILLI).astype(np.int32).ravel(), self.pairs, sums.ravel()[3 : o.size + 3])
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
        zones, heads, codon, site, motifs = self.signals.odds(called, shares)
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
