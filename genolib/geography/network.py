"""Locator's network, as an objective of the shared loop."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from genolib.geography.batches import build_genotype_table, index_batches
from genolib.geography.indices import IndexSet
from genolib.geography.settings import LocateSettings
from genolib.geography.space import Space
from genolib.geography.table import Snps, Table
from genolib.io.genotypes import MISSING, SCALE
from genolib.training.loop import Objective

MOST_SNPS = 100_000


class Network(nn.Module):
    """Genotypes are normalised by the training samples' frequencies. That is what batch norm tends to, and it does
    not depend on how a step is divided."""

    def __init__(self, snps: int, dimensions: int, layers: int, width: int, dropout: float) -> None:
        super().__init__()
        self.shape = {"snps": snps, "dimensions": dimensions, "layers": layers, "width": width, "dropout": dropout}
        self.frequency: Tensor
        self.frame: Tensor  # the places' mean, then their one scale
        self.register_buffer("frequency", torch.full((snps,), 0.5))
        self.register_buffer("frame", torch.ones(dimensions + 1, dtype=torch.float64))
        parts: list[nn.Module] = []
        for layer in range(layers):
            parts += [nn.Linear(width if layer else snps, width), nn.ELU()]
            parts += [nn.Dropout(dropout)] * (layer + 1 == (layers + 1) // 2)
        self.layers = nn.Sequential(*parts, nn.Linear(width, dimensions))

    def forward(self, calls: Tensor, masking: float = 0) -> Tensor:
        """[samples, SNPs] of calls to standardised places. `masking` hides calls, of either homozygote alike."""
        called = calls != MISSING
        if masking:
            # Each row gets the same draws, shifted by one: a draw for every call would cost a sixth of a step.
            called &= (torch.rand(sum(calls.shape), device=calls.device) >= masking).unfold(0, calls.shape[1], 1)[1:]
        spread = (self.frequency * (1 - self.frequency)).sqrt()
        values = calls.float().sub_(SCALE * self.frequency).div_(SCALE * spread).mul_(called)
        # Scaled so that the first layer learns at the same pace for any number of SNPs and of missing calls.
        scale = 64 * calls.shape[1] ** 0.5 / called.sum(1, keepdim=True).clamp(min=1)
        return self.layers(values.mul_(scale)).float()

    @torch.no_grad()
    def points(self, table: Tensor) -> np.ndarray:
        """Means of points, not yet on the sphere."""
        found = torch.cat([self(rows.to(self.frame.device)) for rows in table.split(256)])
        return (found * self.frame[-1] + self.frame[:-1]).cpu().numpy()


class Batch(NamedTuple):
    rows: Tensor
    places: Tensor
    weights: Tensor
    divisor: float

    @property
    def items(self) -> float:
        return len(self.rows)

    def to(self, device: torch.device) -> Self:
        return self._replace(rows=self.rows.to(device), places=self.places.to(device), weights=self.weights.to(device))


class Distance(Objective):
    def __init__(
        self, table: Table, snps: Snps, points: np.ndarray, split: IndexSet, space: Space, s: LocateSettings
    ) -> None:
        super().__init__()
        self.snps, self.split, self.settings, self.patience = snps, split, s, s.patience
        self.network = Network(len(snps.rows), points.shape[1], s.layers, s.width, s.dropout)
        centre = points[split.train].mean(0)
        # One scale for all directions, so that the loss is proportional to the error.
        scale = np.sqrt(np.mean((points[split.train] - centre) ** 2)) or 1.0
        self.network.frequency, self.network.frame = torch.from_numpy(snps.frequency), torch.tensor([*centre, scale])
        self.places, self.weights = (points - centre) / scale, space.weights(points[split.train], s.sample_weights)
        self.table: Tensor
        self.register_buffer("table", build_genotype_table(table.calls[snps.rows], "cpu"), persistent=False)

    def forward(self, batch: Batch, step: int | None) -> Tensor:
        found = self.network(self.table[batch.rows], 0 if step is None else self.settings.masking)
        loss = ((found - batch.places).square().sum(1) + 1e-8).sqrt() @ batch.weights
        return loss if step is not None else torch.stack([loss, loss.new_tensor(batch.divisor)])

    def batches(self, first_step: int, parts: range, of: int) -> Iterator[list[Batch]]:
        s = self.settings
        steps = max(len(self.split.train) // s.batch_size, 1)
        for epoch in count(first_step // steps):
            loader = index_batches(
                self.places, self.split, "train", s.batch_size, self.weights, seed=hash((s.seed, epoch)) % 2**32
            )
            for step, batch in enumerate(loader, epoch * steps):
                if step >= first_step:
                    yield [_share(batch, part, of) for part in parts]

    def usual_interval(self, steps: int) -> int:
        return max(len(self.split.train) // self.settings.batch_size, 10)

    def validation_batches(self, parts: range, of: int) -> Iterable[Batch]:
        loader = index_batches(
            self.places, self.split, "val", sample_weights=np.ones(len(self.split.val)), training=False
        )
        return (_share(batch, part, of) for batch in loader for part in parts)


def _share(batch: tuple[Tensor, ...], part: int, of: int) -> Batch:
    rows, places, weights = (column[part::of] for column in batch)
    return Batch(rows, places, weights, float(weights.sum()))
