"""GENERanno's HDF5 shards: rows of 6-mer ids, with a label for each base of each strand.

Both tracks are in the coordinates of the row; the minus track is not reversed.
"""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch.utils.data import Dataset

from genolib.annotation import genomes
from genolib.dna import kmers
from genolib.errors import InputError, brief
from genolib.io import paths as files

FORMAT = 1
K = 6
NAMES = ("input_ids", "label_plus", "label_minus")
ROW_TOKENS = 16_384
_OPEN_FILES = 128
_AGAIN = "Write or fetch the shard again."


class PackedAnnotationDataset(Dataset):
    """An item has `input_ids`, an all-ones `attention_mask`, and `labels`: plus then minus, -100 on ignored tokens."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]], ignored_token_ids: Iterable[int] = range(5)) -> None:
        self.paths = sorted(files.expand(paths if isinstance(paths, str | os.PathLike) else list(paths)))
        if not self.paths:
            raise InputError("paths: no shard was given. Name at least one .h5 file.")
        self.ignored_token_ids = np.array(list(ignored_token_ids), np.int64)
        self.shapes = [_checked_shape(path) for path in self.paths]
        self.ends = list(accumulate(rows for rows, _ in self.shapes))
        self._owner, self._open = 0, dict[int, list[h5py.Dataset]]()

    def __len__(self) -> int:
        return self.ends[-1]

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        ids, coding = self._row(index)
        # Labels are set as bytes and widened once: an int64 row is 1.5 MB.
        labels = coding.view(np.int8).reshape(2, -1, K)
        labels[:, np.isin(ids, self.ignored_token_ids)] = kmers.IGNORE
        return {
            "input_ids": torch.from_numpy(ids),
            "attention_mask": torch.from_numpy(np.ones_like(ids)),
            "labels": torch.from_numpy(labels.ravel().astype(np.int64)),
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": {}}

    def _shard_of(self, index: int) -> int:
        if not 0 <= index < len(self):
            raise IndexError(f"row {index} of {len(self)}")
        return bisect_right(self.ends, index)

    def _row(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The ids, and [2, bases] of truth values."""
        shard = self._shard_of(index)
        row = int(index) - self.ends[shard] + self.shapes[shard][0]
        try:
            ids, *tracks = (dataset[row] for dataset in self._datasets(shard))
        except OSError as error:
            raise InputError(
                f"{files.shown(self.paths[shard])}, row {row}: is damaged ({brief(error, 80)}). {_AGAIN}"
            ) from None
        coding = np.empty((2, len(ids) * K), bool)
        for track, out in zip(tracks, coding, strict=True):
            np.not_equal(track, 0, out=out)
        return ids.astype(np.int64), coding

    def _datasets(self, shard: int) -> list[h5py.Dataset]:
        # A forked worker must not use its parent's handles.
        if self._owner != os.getpid():
            self._owner, self._open = os.getpid(), {}
        if shard not in self._open:
            if len(self._open) == _OPEN_FILES:
                del self._open[next(iter(self._open))]
            # Room for the chunks of a few rows, however the shard was chunked.
            file = h5py.File(self.paths[shard], "r", rdcc_nbytes=max((64 << 20) // len(self.paths), 1 << 20))
            self._open[shard] = [file[name] for name in NAMES]
        return self._open[shard]


def _checked_shape(path: Path) -> tuple[int, int]:
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise InputError(f"{files.shown(path)}: is no whole HDF5 file ({brief(error, 80)}). {_AGAIN}") from None
    with file:
        for name in NAMES:
            if not isinstance(found := file.get(name), h5py.Dataset):
                raise InputError(f"{files.shown(path)}: has no dataset `{name}`. A shard has {', '.join(NAMES)}.")
            shape: Any = file[NAMES[0]].shape or ()
            wanted = (shape[0], shape[1] * (1 if name == NAMES[0] else K)) if len(shape) == 2 and shape[1] else None
            if found.shape != wanted or found.dtype.kind not in "iub":
                raise InputError(
                    f"{files.shown(path)}: `{name}` holds {found.dtype} of shape {found.shape}, not integers of shape "
                    f"{wanted or '(rows, tokens)'}. {_AGAIN}"
                )
        if file.attrs.get("genolib_format", FORMAT) > FORMAT:
            raise InputError(f"{files.shown(path)}: was written by a newer genolib. Upgrade it.")
        return shape


def genetic_code(path: Path) -> int:
    """The code that genolib noted in a shard. Any other is read with the standard stops."""
    with h5py.File(path, "r") as file:
        return int(file.attrs.get("genetic_code", 11))


def write(genome: genomes.Genome, path: Path, row_tokens: int = ROW_TOKENS) -> None:
    """Contigs follow each other as <s> ... </s>, and go on from row to row. The last row is padded."""
    with h5py.File(path, "w") as file:
        file.attrs.update(genolib_format=FORMAT, genetic_code=genome.code)
        datasets = [
            file.create_dataset(name, (0, width), kind, maxshape=(None, width), chunks=(1, width), compression="gzip")
            for name, kind, width in zip(NAMES, ("u2", "u1", "u1"), (row_tokens, *[K * row_tokens] * 2), strict=True)
        ]
        for number, (ids, coding) in enumerate(_rows(genome.contigs(), row_tokens)):
            for dataset, values in zip(datasets, (ids, *coding.reshape(2, -1)), strict=True):
                dataset.resize(number + 1, 0)
                dataset[number] = values.astype(dataset.dtype)


def _rows(contigs: Iterable[genomes.Contig], width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    ids, coding = np.zeros(0, np.int64), np.zeros((2, 0, K), bool)
    for contig in contigs:
        tokens = kmers.to_ids(contig.bases, K)
        labels = genomes.coding_bases(contig.genes, len(contig.bases))[:, : len(tokens) * K].reshape(2, -1, K)
        ids = np.r_[ids, kmers.BOS, tokens, kmers.EOS]
        coding = np.concatenate([coding, np.pad(labels, ((0, 0), (1, 1), (0, 0)))], 1)
        while len(ids) >= width:
            yield ids[:width], coding[:, :width]
            ids, coding = ids[width:], coding[:, width:]
    if len(ids):
        room = (0, width - len(ids))
        yield np.pad(ids, room, constant_values=kmers.PAD), np.pad(coding, ((0, 0), room, (0, 0)))


def annotated(sequences: Sequence[Path], annotations: Sequence[Path]) -> Iterator[genomes.Genome]:
    """Genomes that can be trained on."""
    for path, annotation in genomes.pair(sequences, annotations):
        genome = genomes.read_genome(path, annotation)
        if not genome.genes:
            raise InputError(f"{files.shown(path)}: has no CDS to learn from. Name its GFF3 or GTF file too.")
        yield genome


def write_shards(
    genome: files.Paths, annotation: files.Paths, folder: str | os.PathLike[str], *, row_tokens: int = ROW_TOKENS
) -> list[Path]:
    """One shard for each genome. For GenBank files, `annotation` may be empty."""
    found = list(annotated(files.expand(genome), files.expand(annotation or [])))
    targets = [files.resolve(folder) / f"{name}.h5" for name in genomes.names([one.path for one in found])]
    files.resolve(folder).mkdir(parents=True, exist_ok=True)
    for one, target in zip(found, targets, strict=True):
        with files.atomic(target) as scratch:
            write(one, scratch, row_tokens)
    return targets
