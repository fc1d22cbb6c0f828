"""Each base's probability of coding on each strand, by overlapping windows.

A contig is first turned, and if circular rotated, to a form that depends only on its bases. So its reverse
complement or any rotation gives exactly the same result.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from genolib.annotation import frames
from genolib.annotation.genomes import Contig
from genolib.annotation.model import BLOCK, Network
from genolib.dna import kmers

SCALE = 100  # tracks are bytes, in hundredths
LONGEST_PROKARYOTE = 20_000_000
_BATCH_TOKENS = 4096
_OVERLAP_TOKENS = 256


class View(NamedTuple):
    """A contig read from `origin` on, after turning it if `flipped`."""

    contig: Contig
    flipped: bool
    origin: int

    @classmethod
    def of(cls, contig: Contig) -> "View":
        bases, mirror = contig.bases, kmers.reverse_complement(contig.bases)
        if not contig.circular or not 32 <= len(bases) <= LONGEST_PROKARYOTE:
            first = int(np.argmax(bases != mirror))
            return cls(contig, bool(mirror[first] < bases[first]), 0)
        # The origin is the first 32-mer that occurs once, among some 500 whose last half has a low hash.
        words = np.array([kmers.words_ending(np.r_[strand[-15:], strand], 16)[15:] for strand in (bases, mirror)])
        hashes = (words.ravel() + np.uint32(1)) * np.uint32(0x9E3779B1)
        low = np.flatnonzero(hashes <= max(hashes.min(), 2**32 // len(hashes) * min(len(bases), 500)))
        strand, place = np.divmod(low, len(bases))
        whole = hashes[low].astype(np.uint64) << 32 | words[strand, place - 16]
        _, first_of, copies = np.unique(whole, return_index=True, return_counts=True)
        flipped, origin = divmod(int(low[first_of[np.argmin(copies)]]), len(bases))
        return cls(contig, bool(flipped), origin)

    def bases(self) -> np.ndarray:
        turned = kmers.reverse_complement(self.contig.bases) if self.flipped else self.contig.bases
        return np.roll(turned, -self.origin) if self.origin else turned

    def restore(self, track: np.ndarray) -> np.ndarray:
        """[2, bases] of this view, in the contig's own coordinates."""
        track = np.roll(track, self.origin, 1) if self.origin else track
        return track[::-1, ::-1] if self.flipped else track


def of_views(network: Network, views: Sequence[View], code: int) -> list[np.ndarray]:
    """[2, bases] for each view. A circular one is read with its own other end on either side."""
    margins = [min(_OVERLAP_TOKENS * network.k, len(v.contig.bases)) * v.contig.circular for v in views]
    padded = [
        np.pad(v.bases(), margin, "wrap") if margin else v.bases() for v, margin in zip(views, margins, strict=True)
    ]
    found = predict(network, padded, code)
    return [track[:, margin : track.shape[1] - margin] for track, margin in zip(found, margins, strict=True)]


@torch.no_grad()
def predict(network: Network, sequences: Sequence[np.ndarray], code: int) -> list[np.ndarray]:
    """[2, bases] for each sequence. Where two windows overlap, one fades into the other."""
    size, overlap = network.window * network.k, min(_OVERLAP_TOKENS, network.window // 2) * network.k
    fade = (np.arange(overlap, dtype=np.float32) + 0.5) / overlap
    tracks, tails = [np.empty((2, len(bases)), np.uint8) for bases in sequences], dict[int, np.ndarray]()
    log_odds = frames.predictor(network)
    for length, windows in _batches(list(map(len, sequences)), size, overlap, network.k):
        rows = np.full((len(windows), length), kmers.UNKNOWN, np.uint8)
        for row, (number, start) in zip(rows, windows, strict=True):
            row[: len(sequences[number]) - start] = sequences[number][start : start + length]
        found = log_odds(rows, np.full(len(rows), code)).sigmoid().cpu().numpy()
        found *= (rows[:, None] != kmers.UNKNOWN) * np.float32(SCALE)
        for values, (number, start) in zip(found, windows, strict=True):
            if start:
                values[:, :overlap] += (tails.pop(number) - values[:, :overlap]) * fade[::-1]
            if start + size < len(sequences[number]):
                tails[number] = values[:, -overlap:].copy()
            tracks[number][:, start : start + length] = np.rint(values[:, : len(sequences[number]) - start])
    return tracks


def _batches(lengths: list[int], size: int, overlap: int, k: int) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Windows of one padded length go together, so none depends on its neighbours. The longest come first."""
    by_length = defaultdict(list)
    for number, length in enumerate(lengths):
        for start in range(0, max(length - overlap, 1), size - overlap):
            by_length[min(-(-(length - start) // (BLOCK * k)) * BLOCK * k, size)].append((number, start))
    for length in sorted(filter(None, by_length), reverse=True):
        windows, step = by_length[length], max(_BATCH_TOKENS * k // length, 1)
        yield from ((length, windows[first : first + step]) for first in range(0, len(windows), step))
