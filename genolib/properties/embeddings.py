"""A frozen encoder's output for every residue, computed once and kept in HDF5."""

from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import Tensor

from genolib.properties import encoders
from genolib.properties.tokens import Tokens
from genolib.run.progress import Progress

FORMAT = 1
FILE = "embeddings.h5"


@torch.no_grad()
def write(encoder: encoders.Encoder, cache: Tokens, path: Path, budget: int) -> None:
    lengths = encoder.lengths(np.minimum(np.diff(cache.offsets), cache.limit))
    offsets = np.r_[0, np.cumsum(lengths)]
    progress, done = Progress("Embedded residues", int(offsets[-1]), quiet_for=5), 0
    with h5py.File(path, "w") as file:
        file.attrs["format"], file["offsets"] = FORMAT, offsets
        vectors = file.create_dataset("embeddings", (offsets[-1], encoder.width), "<f4")
        for rows in encoders.batches(lengths, budget):
            for row, found in zip(rows, encoder(cache.some(rows)).cpu().split(lengths[rows].tolist()), strict=True):
                vectors[offsets[row] : offsets[row + 1]] = found.numpy()
            progress.update(done := done + int(lengths[rows].sum()))


class Embeddings:
    def __init__(self, path: Path) -> None:
        with h5py.File(path, "r") as file:
            self.offsets, vectors = file["offsets"][:], file["embeddings"]
            # The dataset is contiguous, so a map reads it many times faster than HDF5 would.
            self.vectors = np.memmap(path, "<f4", "r", vectors.id.get_offset(), vectors.shape).view(np.ndarray)

    def read(self, rows: Sequence[int] | np.ndarray) -> tuple[Tensor, Tensor]:
        """[vectors, width], and how many each row has."""
        parts = [self.vectors[self.offsets[row] : self.offsets[row + 1]] for row in rows]
        return torch.from_numpy(np.concatenate(parts)), torch.tensor(list(map(len, parts)))
