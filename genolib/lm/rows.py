"""The sequences in a LongAlign folder, as a source for training in any of the three ways of batching."""

import hashlib
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from genolib.dna import kmers
from genolib.errors import InputError
from genolib.io.paths import shown
from genolib.lm import corpus, export, longalign
from genolib.lm.windows import Example, Piece, evenly


@dataclass(frozen=True)
class Rows:
    dataset: longalign.LMDataset
    k: int | None
    places: np.ndarray  # [sequences, 3] of length, row and start
    digests: np.ndarray
    without_targets: int = 0

    @classmethod
    def open(cls, folder: Path, k: int | None, vocabulary: int) -> Self:
        if (written := export.kmer_size(folder)) not in (None, k):
            raise InputError(
                f"{shown(folder)}: holds {written}-mers, which this model does not read. Use one with k = {written}."
            )
        dataset = longalign.open_checked(folder, vocabulary)
        width, found, skipped = dataset.input_ids.shape[1], array("q"), 0
        packs = getattr(dataset, "attention_masks", None)
        for row, (ids, labels) in enumerate(
            zip(np.asarray(dataset.input_ids), np.asarray(dataset.labels), strict=True)
        ):
            for start, stop in pairwise(packs[row] if packs else (0, width)):
                targets = np.flatnonzero(_labels(labels[start:stop], k)[1:] != kmers.IGNORE)
                if not len(targets):
                    skipped += bool(ids[start:stop].any())
                    continue
                # <oov> is id 0, so a row's end cannot be found by its first zero.
                length = int(targets[-1]) + 2
                found.extend([length, row, start, _digest(ids[start : start + length], k)])
        if not found:
            raise InputError(
                f"{shown(folder)}: every label is -100, so there is nothing to learn. Write the labels again."
            )
        table = np.frombuffer(found, np.int64).reshape(-1, 4)
        return cls(dataset, k, table[:, :3], table[:, 3], skipped)

    @property
    def lengths(self) -> np.ndarray:
        return (self.places[:, 0] - 1) * self.k if self.k else self.places[:, 0]

    @property
    def size(self) -> int:
        return int(self.lengths.sum())

    @property
    def weighted(self) -> bool:
        return isinstance(self.dataset, longalign.LMPackDataset)

    def __len__(self) -> int:
        return len(self.places)

    def subset(self, which: np.ndarray) -> Self:
        return replace(self, places=self.places[which], digests=self.digests[which])

    def locate(self, numbers: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        return self.places[numbers]

    def read(self, place: list[int]) -> Example:
        length, row, start = place
        data, span = self.dataset, (row, slice(start, start + length))
        weights = data.weights[span] if isinstance(data, longalign.LMPackDataset) else None
        return Example(data.input_ids[span], _labels(data.labels[span], self.k), weights)

    def pieces(self) -> Iterator[Piece]:
        assert self.k
        for place in self.places.tolist():
            yield Piece(place[1], 0, _bases(self.read(place).ids, self.k))

    def name(self, record: int) -> str:
        return f"row {record}"

    def sample(self, size: int) -> Self:
        return self if self.size <= size else self.subset(evenly(self.lengths, size))


def _labels(labels: np.ndarray, k: int | None) -> np.ndarray:
    labels = np.asarray(labels, np.int64)
    return np.where((labels == kmers.OOV) | (labels == kmers.PAD), kmers.IGNORE, labels) if k else labels


def _bases(ids: np.ndarray, k: int) -> np.ndarray:
    return kmers.to_codes(ids[(ids >= kmers.FIRST_KMER) | (ids == kmers.OOV)], k).ravel()


def _digest(ids: np.ndarray, k: int | None) -> int:
    if k:
        return corpus.identity([_bases(ids, k)])[0]
    return int.from_bytes(hashlib.sha256(ids.astype(np.int64).data).digest()[:8], "little", signed=True)
