"""Prot2Prop's network: a shared residual adapter, then for each task an adapter, attention pooling and a head."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear

from genolib.properties.tasks import Task

_HEAD, _TAIL = 20, 10


class Shape(NamedTuple):
    width: int
    adapter_width: int
    head_width: int
    dropout: float


class _Adapter(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(shape.width, shape.adapter_width), nn.Linear(shape.adapter_width, shape.width)
        nn.init.zeros_(self.up.weight)


class _Branch(nn.Module):
    def __init__(self, shape: Shape, outputs: int) -> None:
        super().__init__()
        self.adapter, self.attention = _Adapter(shape), nn.Linear(shape.adapter_width, 1)
        self.head = nn.Sequential(
            nn.Dropout(shape.dropout),
            nn.Linear(2 * shape.width + 1, shape.head_width),
            nn.GELU(),
            nn.Dropout(shape.dropout),
            nn.Linear(shape.head_width, outputs),
        )

    def forward(self, vectors: Tensor, shared: Tensor, up: nn.Linear, outside: Tensor, whole: Tensor) -> Tensor:
        """Its input is vectors + up(shared). An adapter's last layer is linear, so it can follow the next layer and
        the pooling, and no array of the full width is made for each residue."""
        down = self.adapter.down
        hidden = gelu(down(vectors) + linear(shared, down.weight @ up.weight, down.weight @ up.bias))
        weights = (self.attention(hidden).T + outside).softmax(1)
        pooled = weights @ vectors + up(weights @ shared) + self.adapter.up(weights @ hidden)
        return self.head(torch.cat([pooled, whole], 1))


class Network(nn.Module):
    def __init__(self, shape: Shape, tasks: Sequence[Task]) -> None:
        super().__init__()
        self.shape, self.shared = shape, _Adapter(shape)
        self.branches = nn.ModuleList(_Branch(shape, task.outputs) for task in tasks)
        self.centre: Tensor
        self.spread: Tensor
        self.register_buffer("centre", torch.zeros(shape.width))
        self.register_buffer("spread", torch.ones(shape.width))

    def forward(self, vectors: Tensor, lengths: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        """From [vectors, width], one sequence after another: [sequences, outputs] for each wanted task."""
        vectors = (vectors - self.centre).div_(self.spread)
        owner = torch.repeat_interleave(lengths, output_size=len(vectors))
        inside = owner == torch.arange(len(lengths), device=owner.device)[:, None]
        evenly, outside = inside / lengths[:, None], torch.where(inside, 0.0, -torch.inf)
        hidden, means = gelu(self.shared.down(vectors)), evenly @ vectors
        whole = torch.cat([means + self.shared.up(evenly @ hidden), lengths[:, None].log() - 4], 1)
        return [
            branch(vectors, hidden, self.shared.up, outside, whole).float() if use else None
            for branch, use in zip(self.branches, wanted, strict=True)
        ]

    @torch.no_grad()
    def apply_to(
        self, groups: Iterable[np.ndarray], vectors: Callable[[np.ndarray], tuple[Tensor, Tensor]]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """For the places that `groups` share out: each task's outputs, and the means of the whole and of each end."""
        found, places = list[Any](), list(groups)
        for group in places:
            given, lengths = (x.to(self.centre.device) for x in vectors(group))
            # Signals for sorting lie at the ends, where a mean over the whole would drown them.
            means = [
                torch.cat([x.mean(0), x[:_HEAD].mean(0), x[-_TAIL:].mean(0)]) for x in given.split(lengths.tolist())
            ]
            outputs = self(given, lengths, [True] * len(self.branches))
            found.append([x.cpu().numpy() for x in (*outputs, torch.stack(means))])
        order = np.argsort(np.concatenate(places))
        columns = [np.concatenate(parts)[order] for parts in zip(*found, strict=True)]
        return columns[:-1], columns[-1]
