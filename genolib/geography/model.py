"""A saved model: its SNPs with their alleles and frequencies, and the kernel's weights or the networks."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file

from genolib.errors import InputError
from genolib.geography import table as tables
from genolib.geography.kernel import Kernel
from genolib.geography.network import Network
from genolib.geography.space import Space
from genolib.geography.table import Snps, Table
from genolib.io import paths
from genolib.io.genotypes import MISSING, SCALE
from genolib.run import saved
from genolib.training import checkpoints

FORMAT = 1
KIND = "locate"
_CURE = "Copy the model again, whole."


def _list_sites(folder: Path, table: Table, rows: np.ndarray) -> None:
    folder.mkdir()
    with (table.folder / "sites.tsv").open("rb") as source, (folder / "sites.tsv").open("wb") as target:
        target.writelines(compress(source, np.isin(np.arange(len(table.calls)), rows)))


def save_kernel(folder: Path, table: Table, snps: Snps, training: np.ndarray, kernel: Kernel) -> None:
    """A new sample is compared with each training sample, so their genotypes are part of the model."""
    _list_sites(folder, table, snps.rows)
    save_file({name: np.ascontiguousarray(x) for name, x in kernel._asdict().items()}, folder / "kernel.safetensors")
    step = max((1 << 25) // len(training), 1)
    for first in range(0, len(snps.rows), step):
        part = slice(first, first + step)
        block = {"calls": table.calls[snps.rows[part]].take(training, 1), "frequency": snps.frequency[part]}
        save_file(block, folder / f"calls-{first:010d}.safetensors")


def save_networks(folder: Path, table: Table, members: list[tuple[Snps, Network]]) -> list[dict[str, Any]]:
    """Returns their shapes, for the card."""
    rows = np.unique(np.concatenate([snps.rows for snps, _ in members]))
    _list_sites(folder, table, rows)
    for number, (snps, network) in enumerate(members):
        tensors = {name: x.numpy() for name, x in checkpoints.on_cpu(network.state_dict()).items()}
        save_file(tensors | {"rows": np.searchsorted(rows, snps.rows)}, folder / f"network-{number}.safetensors")
    return [network.shape for _, network in members]


@dataclass
class Query:
    """A saved model, and a table's samples in the terms of its SNP list."""

    folder: Path
    card: dict[str, Any]
    table: Table
    rows: np.ndarray
    swapped: np.ndarray
    counts: dict[str, int]

    @classmethod
    def of(cls, name: Path, table: Table, file: Path) -> "Query":
        folder, card = saved.find(name, KIND, FORMAT)
        wanted = list(tables.read_sites(folder / "sites.tsv"))
        query = cls(folder, card, table, *tables.match(wanted, table))
        if not query.counts["found"]:
            first = wanted[0]
            raise InputError(
                f"{paths.shown(file)}: has none of the model's SNPs, such as {first.chrom}:{first.pos} {first.id} "
                f"{first.ref}/{first.alt}. Call the samples against the same reference."
            )
        return query

    def calls(self, snps: np.ndarray, samples: np.ndarray) -> np.ndarray:
        found = self.table.calls[self.rows[snps]].take(samples, 1)
        found = np.where(self.swapped[snps, None] & (found != MISSING), SCALE - found, found)
        found[self.rows[snps] < 0] = MISSING
        return found

    def locate(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points, their spreads, and the share of the model's SNPs that each sample has."""
        space = Space(self.card["coordinates"] == "degrees")
        called = sum(
            np.count_nonzero(self.calls(np.arange(len(self.rows))[part], samples) != MISSING, 0)
            for part in self.table.parts(len(self.rows))
        )
        shares = np.asarray(called) / len(self.rows)
        if self.card["method"] == "network":
            return space.onto(np.mean(list(self._members(samples)), 0)), np.zeros(len(samples)), shares
        kernel = Kernel(**_arrays(self.folder / "kernel.safetensors"))
        total, own, first = np.zeros((len(samples), len(kernel.weights))), 0, 0
        for block in map(_arrays, sorted(self.folder.glob("calls-*.safetensors"))):
            snps, frequency = np.arange(first, first := first + len(block["calls"])), block["frequency"]
            for part in self.table.parts(len(snps)):
                given = tables.standardised(self.calls(snps[part], samples), frequency[part])
                total += given.T @ tables.standardised(block["calls"][part], frequency[part])
            own += np.count_nonzero(block["calls"] != MISSING, 0)
        if first != len(self.rows):
            raise InputError(f"{paths.shown(self.folder)}: some of its calls files are missing. {_CURE}")
        return *kernel.locate(total * first / np.outer(np.maximum(called, 1), np.maximum(own, 1)), space), shares

    def _members(self, samples: np.ndarray) -> Iterator[np.ndarray]:
        for number, shape in enumerate(self.card["networks"]):
            tensors, network = (
                checkpoints.read_tensors(self.folder / f"network-{number}.safetensors", _CURE),
                Network(**shape),
            )
            snps = tensors.pop("rows").numpy()
            network.load_state_dict(tensors)
            yield network.eval().points(torch.from_numpy(self.calls(snps, samples)).T)


def _arrays(file: Path) -> dict[str, np.ndarray]:
    return {name: x.numpy() for name, x in checkpoints.read_tensors(file, _CURE).items()}
