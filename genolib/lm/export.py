"""Write a corpus as LongAlign's eight files, a row at a time."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from genolib.dna import kmers
from genolib.io import paths
from genolib.lm import packing
from genolib.lm.corpus import Corpus
from genolib.lm.layout import CARD
from genolib.lm.windows import Windows

FORMAT = 1
_ARRAYS = (("inputs", "<i8", 0), ("labels", "<i8", kmers.IGNORE), ("weights", "<f4", 0))


def folder_of(path: Path) -> Path | None:
    """The path itself if it is a LongAlign folder, whoever wrote it."""
    names = (f"{name}{kind}.npy" for name in ("inputs", "labels") for kind in ("", "_sort", "_pack"))
    return path if any((path / name).is_file() for name in names) else None


def kmer_size(folder: Path) -> int | None:
    return paths.read_json(folder / CARD, FORMAT)["k"] if (folder / CARD).exists() else None


def write(corpus: Corpus, folder: Path, *, k: int, width: int, group_size: int, seed: int) -> None:
    """A record longer than a row goes on in the next. The sorted files come in groups of `group_size`."""
    # One slot stays free, so every pack ends in padding and its boundaries always rise.
    windows = Windows.of(corpus, k, width - 1)
    places = windows.locate(np.arange(len(windows)))
    lengths, rng = places[:, 0], np.random.default_rng(seed)
    by_length = np.argsort(lengths, kind="stable")
    # The rows that fill no group come last, so that reading in order keeps each group together.
    grouped = len(places) // group_size * group_size
    in_groups = np.r_[rng.permutation(by_length[:grouped].reshape(-1, group_size)).ravel(), by_length[grouped:]]
    packs = packing.members(packing.best_fit(lengths, width - 1))
    packs = [packs[number] for number in rng.permutation(len(packs))]

    folder.mkdir()
    _write_rows(folder, "", windows, (places[[row]] for row in range(len(places))), (len(places), width))
    _write_rows(folder, "_sort", windows, (places[[row]] for row in in_groups), (len(places), width))
    _write_rows(folder, "_pack", windows, (places[pack] for pack in packs), (len(packs), width))
    boundaries = [[0, *np.cumsum(lengths[pack]).tolist(), width] for pack in packs]
    (folder / "attention_masks_pack.json").write_text(json.dumps(boundaries))
    paths.write_json(folder / CARD, {"format": FORMAT, "k": k})


def _write_rows(folder: Path, kind: str, windows: Windows, rows: Iterable[np.ndarray], shape: tuple[int, int]) -> None:
    # Plain writes, not a map: on a full disk a map kills the process without a word.
    with ExitStack() as stack:
        files = []
        for name, dtype, _ in _ARRAYS if kind == "_pack" else _ARRAYS[:2]:
            files.append(stack.enter_context((folder / f"{name}{kind}.npy").open("wb")))
            np.lib.format.write_array_header_1_0(files[-1], {"descr": dtype, "fortran_order": False, "shape": shape})
        for places in rows:
            values, at = [np.full(shape[1], padding, dtype) for _, dtype, padding in _ARRAYS], 0
            for ids, labels, _ in map(windows.read, places.tolist()):
                wanted = labels != kmers.IGNORE
                for row, part in zip(values, (ids, labels, wanted / max(wanted.sum(), 1)), strict=True):
                    row[at : at + len(ids)] = part
                at += len(ids)
            for file, row in zip(files, values, strict=False):
                file.write(row.data)
