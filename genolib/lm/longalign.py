"""LongAlign's three datasets, memory-mapped, and the checks that a folder's files agree."""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from genolib.errors import InputError, brief
from genolib.io import paths
from genolib.io.paths import shown

BOUNDARIES = "attention_masks_pack.json"
_BLOCK_VALUES = 1 << 22


class LMDataset(Dataset):
    """Padded rows of inputs.npy and labels.npy. An item has `input_ids` and `labels`, not shifted."""

    _suffix = ""

    def __init__(self, filepath: str | os.PathLike[str]) -> None:
        self.folder = paths.resolve(filepath)
        self._map()

    def __len__(self) -> int:
        return len(self.input_ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"input_ids": _tensor(self.input_ids[index]), "labels": _tensor(self.labels[index])}

    def __getstate__(self) -> dict[str, Any]:
        # A spawned DataLoader worker would otherwise be sent the arrays' whole contents.
        return {name: value for name, value in vars(self).items() if not isinstance(value, np.memmap)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._map()

    def _check(self, vocabulary: int) -> None:
        """Read every value once, and refuse one that no model with this vocabulary can take."""
        for name, array in (("inputs", self.input_ids), ("labels", self.labels)):
            for first, block in _blocks(array):
                bad = (block >= vocabulary) | (block < 0) & ((block != -100) | (name == "inputs"))
                if bad.any():
                    row, column = np.argwhere(bad)[0]
                    raise InputError(
                        f"{self._name(name)}, row {first + row}: id {block[row, column]} is outside the vocabulary of "
                        f"{vocabulary:,}. Set `model` to the model whose tokenizer made these files."
                    )

    def _map(self) -> None:
        self.input_ids = self._array("inputs", "iu")
        self.labels = self._array("labels", "iu", like=self.input_ids)

    def _name(self, name: str) -> str:
        return shown(self.folder / f"{name}{self._suffix}.npy")

    def _array(self, name: str, kinds: str, like: np.ndarray | None = None) -> np.ndarray:
        file, cure = self._name(name), "Write the folder's files again, together."
        try:
            array = np.load(paths.resolve(file), mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"{file}: cannot be read ({brief(getattr(error, 'strerror', error), 60)}). {cure}"
            ) from None
        if array.ndim != 2 or not array.size or array.dtype.kind not in kinds:
            wanted = "integers" if "i" in kinds else "floats"
            raise InputError(f"{file}: holds {array.dtype} of shape {array.shape}, not rows of {wanted}. {cure}")
        if like is not None and array.shape != like.shape:
            row = min(len(array), len(like)) if array.shape[1] == like.shape[1] else 0
            raise InputError(
                f"{file}, row {row}: has shape {array.shape}, but {self._name('inputs')} has {like.shape}. {cure}"
            )
        return array


class LMSortDataset(LMDataset):
    """The rows of inputs_sort.npy and labels_sort.npy, in groups of like length. Read them in order."""

    _suffix = "_sort"


class LMPackDataset(LMDataset):
    """Packs. An item has `input_ids`, `attention_mask` (the boundaries) and `labels` = (labels, weights, nums).

    `nums` sums the weights over the `group_size` packs of one step, by default one for each process.
    The first `warmup_rows` are cut to `warmup_length` tokens and, if that shortens them, their weights doubled.
    """

    _suffix = "_pack"

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        group_size: int | None = None,
        *,
        warmup_rows: int = 0,
        warmup_length: int = 32768,
    ) -> None:
        super().__init__(filepath)
        processes = torch.distributed.get_world_size() if torch.distributed.is_initialized() else None
        self.group_size = (processes or int(os.environ.get("WORLD_SIZE", 1))) if group_size is None else group_size
        if self.group_size < 1:
            raise InputError(f"group_size: {group_size} is out of range. Give the number of packs in one step.")
        self.warmup_rows, self.warmup_length = warmup_rows, warmup_length
        self.attention_masks = self._boundaries()

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self))[index]
        ids, labels, weights = (_tensor(array[index]) for array in (self.input_ids, self.labels, self.weights))
        boundaries, first = self.attention_masks[index], index - index % self.group_size
        if index < self.warmup_rows and len(ids) > (cut := self.warmup_length):
            ids, labels, weights = ids[:cut], labels[:cut], weights[:cut] * 2
            boundaries = [*(end for end in boundaries if end < cut), cut]
        return {
            "input_ids": ids,
            "attention_mask": torch.tensor(boundaries, dtype=torch.int32),
            "labels": (labels, weights, _tensor(self.weights[first : first + self.group_size]).sum()),
        }

    def _check(self, vocabulary: int) -> None:
        super()._check(vocabulary)
        for first, block in _blocks(self.weights):
            if len(rows := np.flatnonzero(~((block >= 0) & np.isfinite(block)).all(1))):
                raise InputError(
                    f"{self._name('weights')}, row {first + rows[0]}: has a weight that is negative or no number. "
                    "Give each target 1 / the targets in its sequence, and the rest 0."
                )

    def _map(self) -> None:
        super()._map()
        self.weights = self._array("weights", "f", like=self.input_ids)

    def _boundaries(self) -> list[list[int]]:
        file, (rows, width) = self.folder / BOUNDARIES, self.input_ids.shape
        packs = paths.read_json(file)
        if (count := len(packs) if isinstance(packs, list) else 0) != rows:
            raise InputError(
                f"{shown(file)}, row {min(count, rows)}: lists {count} packs, but {self._name('inputs')} has {rows}. "
                "Write the folder's files again, together."
            )
        for row, ends in enumerate(packs):
            whole = isinstance(ends, list) and len(ends) > 1 and all(type(end) is int for end in ends)
            # A full pack has an empty last segment, and so may give the width twice.
            if not (
                whole and ends[0] == 0 and ends[-2] <= ends[-1] == width and all(a < b for a, b in pairwise(ends[:-1]))
            ):
                raise InputError(
                    f"{shown(file)}, row {row}: the boundaries {brief(ends, 60)} do not rise from 0 to {width}. "
                    "List 0, each sequence's end, then the width."
                )
        return packs


def open_checked(folder: Path, vocabulary: int) -> LMDataset:
    """Check every set of files that is there, and return the packs if there are any, since they have weights."""
    kinds = [kind for kind in (LMPackDataset, LMDataset, LMSortDataset) if any(folder.glob(f"*s{kind._suffix}.npy"))]
    datasets = [kind(folder) for kind in kinds]
    for dataset in datasets:
        dataset._check(vocabulary)
    return datasets[0]


def _tensor(values: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(values.astype(np.float32 if values.dtype.kind == "f" else np.int64, subok=False))


def _blocks(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    rows = max(_BLOCK_VALUES // array.shape[1], 1)
    return ((first, np.asarray(array[first : first + rows])) for first in range(0, len(array), rows))
