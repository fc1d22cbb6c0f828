"""Prot2Prop's cache, `multitask_sequence_masked_v1`: read and written."""

import dataclasses
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from genolib.errors import InputError, brief
from genolib.io.paths import shown
from genolib.properties import tokens
from genolib.properties.settings import PropertySettings
from genolib.properties.tasks import Task

CACHE_FORMAT = "multitask_sequence_masked_v1"
SPLITS = ("train", "validation", "test")
_MAX_TOKENS = 2048


def is_cache(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.endswith("data.pkl") for name in archive.namelist())
    return path.suffix == ".pt"


def write(cache: tokens.Tokens, orders: list[np.ndarray], s: PropertySettings, database: str, path: Path) -> None:
    """`orders` are each split's rows, in the order to store them."""
    import torch

    known, raw = torch.from_numpy(~np.isnan(cache.labels)), torch.from_numpy(np.nan_to_num(cache.labels)).float()
    mean, spread = torch.zeros(len(cache.tasks)), torch.ones(len(cache.tasks))
    for column, task in enumerate(cache.tasks):
        if task.dtype == "float":
            values = raw[orders[0], column][known[orders[0], column]]
            mean[column], spread[column] = values.mean(), values.std(correction=0) or 1
    splits = {}
    for name, rows in zip(SPLITS, orders, strict=True):
        ids = [np.r_[tokens.PREFIX, cache.whole(row)[: _MAX_TOKENS - 2], tokens.END].astype(np.int64) for row in rows]
        lengths = list(map(len, ids))
        splits[name] = {
            # Views of one tensor, which is then one entry of the archive.
            "input_ids": list(torch.from_numpy(np.concatenate(ids)).split(lengths)) if ids else [],
            "raw_labels": raw[rows],
            "normalized_labels": torch.where(known[rows], (raw[rows] - mean) / spread, 0),
            "label_mask": known[rows],
            "lengths": torch.tensor(lengths, dtype=torch.long),
        }
    metas = {
        task.task_name: {k: v for k, v in dataclasses.asdict(task).items() if k != "classes"} for task in cache.tasks
    }
    config = {"model_name": "Rostlab/ProstT5", "db_path": database, "split_seed": s.seed}
    config |= dict(zip(("train_fraction", "val_fraction", "test_fraction"), s.fractions, strict=True))
    config |= {"max_length": _MAX_TOKENS, "pad_token_id": tokens.PAD, "cache_format": CACHE_FORMAT}
    whole = {"task_order": list(metas), "task_metas": metas, "config": config}
    with path.open("wb") as file:
        torch.save(whole | {"normalization": {"train_mean": mean, "train_std": spread}, "splits": splits}, file)


def read(path: Path) -> tuple[list[Task], Iterator[tuple[Any, ...]]]:
    """The tasks, and a row for each label: sequence, task, label, place, id and split."""
    import pathlib

    import torch

    def refusal(error: object) -> InputError:
        return InputError(f"{shown(path)}: is no whole {CACHE_FORMAT} cache ({brief(error, 80)}). Write it again.")

    try:
        # Its config may hold the database's path as an object, which runs no code.
        with torch.serialization.safe_globals([pathlib.PosixPath, (pathlib.PosixPath, "pathlib.PosixPath")]):
            cache = torch.load(path, "cpu", weights_only=True)
        if (found := cache["config"]["cache_format"]) != CACHE_FORMAT:
            raise ValueError(f"its format is {found}")
        metas = [dict(cache["task_metas"][name], task_name=name) for name in cache["task_order"]]
        parts = {
            split: [cache["splits"][split][key] for key in ("input_ids", "raw_labels", "label_mask")]
            for split in SPLITS
        }
        if any(x.shape != (len(ids), len(metas)) for ids, *rest in parts.values() for x in rest):
            raise ValueError("its labels have not one row for each sequence")
        tasks = [Task.checked(meta, shown(path)) for meta in metas]
    except InputError:
        raise
    except Exception as error:  # a zip, an unpickling or a look-up error
        raise refusal(error) from None

    def rows() -> Iterator[tuple[Any, ...]]:
        for split, (sequences, labels, mask) in parts.items():
            for row, (ids, values, known) in enumerate(zip(sequences, labels.tolist(), mask.tolist(), strict=True)):
                ids = np.asarray(ids)
                letters = tokens.decode(ids[(ids > tokens.END) & (ids != tokens.PREFIX)].clip(max=255))
                for task, value, is_known in zip(tasks, values, known, strict=True):
                    if is_known:
                        yield letters, task.task_name, value, f"{shown(path)}, {split} row {row}", "", split

    return sorted(tasks, key=lambda task: task.task_name), rows()
