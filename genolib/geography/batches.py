"""ReLocator's input pipeline, in PyTorch. A batch is indices, and the model gathers their rows on its device."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genolib.errors import InputError
from genolib.geography.indices import IndexSet
from genolib.training.hardware import pick_device


def build_genotype_table(genotypes: Any, device: str | torch.device = "auto") -> Tensor:
    """[SNPs, samples] to a contiguous [samples, SNPs]. int8 calls and float32 dosages keep their type."""
    table = _tensor(genotypes)
    if table.ndim != 2:
        raise InputError(f"genotypes: have the shape {tuple(table.shape)}. Give [SNPs, samples].")
    table = table.float() if table.is_floating_point() else table
    return table.T.contiguous().to(pick_device(device) if isinstance(device, str) else device)


def _tensor(values: Any) -> Tensor:
    return values if isinstance(values, Tensor) else torch.from_numpy(np.require(values, requirements=["C", "W"]))


class Loader:
    """Each pass is an epoch. The columns from `as_float` on are cast, a batch at a time."""

    def __init__(
        self, columns: Sequence[Tensor], as_float: int, batch_size: int, shuffle: bool, drop: bool, seed: int
    ) -> None:
        if batch_size < 1 or not len(columns[0]) or len(set(map(len, columns))) > 1:
            raise InputError(
                f"Cannot make batches of {batch_size} from {' and '.join(str(len(column)) for column in columns)} "
                "rows. Give a split that is not empty, with a place (and a weight) for each of its samples."
            )
        self.columns, self.as_float, self.batch_size = columns, as_float, batch_size
        self.generator = torch.Generator().manual_seed(seed) if shuffle else None
        # A split smaller than one batch is kept, or there would be nothing to train on.
        self.rows = len(columns[0]) // batch_size * batch_size or len(columns[0]) if drop else len(columns[0])

    def __len__(self) -> int:
        return -(-self.rows // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        count = len(self.columns[0])
        order = torch.arange(count) if self.generator is None else torch.randperm(count, generator=self.generator)
        for rows in order[: self.rows].split(self.batch_size):
            yield tuple(x[rows].float() if at >= self.as_float else x[rows] for at, x in enumerate(self.columns))


def index_batches(
    coordinates: Any,
    index_set: IndexSet,
    split: str,
    batch_size: int = 256,
    sample_weights: Any = None,
    training: bool = True,
    shuffle: bool = True,
    drop_remainder: bool | None = None,
    *,
    seed: int = 0,
) -> Loader:
    """Batches of (sample indices, coordinates), with weights third if given. Weights follow the split's order."""
    rows, places = torch.from_numpy(index_set.get_split(split)), _tensor(coordinates)
    if len(rows) and rows.max() >= len(places):
        raise InputError(
            f"coordinates: have {len(places)} rows, but {split} has sample {int(rows.max())}. Give one for each sample."
        )
    columns = [rows, places[rows], *([] if sample_weights is None else [_tensor(sample_weights)])]
    return Loader(
        columns, 1, batch_size, training and shuffle, training if drop_remainder is None else drop_remainder, seed
    )


def array_batches(
    train_gen: Any,
    train_locs: Any,
    test_gen: Any = None,
    test_locs: Any = None,
    val_gen: Any = None,
    val_locs: Any = None,
    batch_size: int = 256,
    *,
    seed: int = 0,
) -> Loader | tuple[Loader, ...]:
    """Batches of (genotypes, coordinates) from [samples, SNPs] arrays: one loader, or train, test and val."""
    given = {"train": (train_gen, train_locs), "test": (test_gen, test_locs), "val": (val_gen, val_locs)}
    loaders = []
    for name, pair in given.items():
        if any(x is None for x in pair) and (name == "train" or any(x is not None for x in pair)):
            raise InputError(f"{name}_gen and {name}_locs: give both.")
        if pair[0] is not None:
            loaders.append(Loader(list(map(_tensor, pair)), 0, batch_size, name == "train", name == "train", seed))
    return tuple(loaders) if len(loaders) > 1 else loaders[0]


def flip_genotypes(genotypes: Any, flip_rate: float = 0.05, *, generator: torch.Generator | None = None) -> Any:
    """Swap 0 and 1 at that rate, and touch no other value. An array gives an array, and a tensor a tensor."""
    if not 0 <= flip_rate <= 1:
        raise InputError(f"flip_rate: {flip_rate} is out of range. Give a number from 0 to 1.")
    values = _tensor(genotypes)
    chosen = torch.rand(values.shape, generator=generator, device=values.device) < flip_rate
    flipped = torch.where(chosen & ((values == 0) | (values == 1)), (values == 0).to(values.dtype), values)
    return flipped if isinstance(genotypes, Tensor) else flipped.numpy()
