"""The gene scorer: for each stop, whether it ends a gene, and at which start that gene begins.

It is the mean of a few small networks, since on a new genome one alone varies with its seed.
"""

import numpy as np
import torch
from torch import Tensor, nn

FEATURES = 65
MEMBERS = 4
_WIDTH = 48
_BLOCK = 2048


def sum_by(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, values.shape[1]).index_add(0, groups, values)


class Scorer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.centre: Tensor
        self.spread: Tensor
        self.register_buffer("centre", torch.zeros(FEATURES))
        self.register_buffer("spread", torch.ones(FEATURES))
        self.members = nn.ModuleList(
            nn.Sequential(nn.Linear(FEATURES, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, 32), nn.SiLU(), nn.Linear(32, 2))
            for _ in range(MEMBERS)
        )

    def forward(self, features: Tensor, orf: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """`features` is [candidates, FEATURES], and `orf` numbers each one's stop from 0 to `count` - 1.

        Returns [candidates, members], the log of each start's probability if its stop ends a gene, and
        [stops, members], the log odds that it does.
        """
        blocks = ((block - self.centre) / self.spread for block in features.split(_BLOCK))
        start, gene = torch.cat([torch.stack([member(x) for member in self.members], 1) for x in blocks]).unbind(2)
        top = start.new_full((count, MEMBERS), -torch.inf)
        start = start - top.scatter_reduce(0, orf[:, None].expand_as(start), start.detach(), "amax")[orf]
        log_shares = start - sum_by(start.exp(), orf, count).log().index_select(0, orf)
        return log_shares, sum_by(log_shares.exp() * gene, orf, count)

    @torch.no_grad()
    def probabilities(self, features: np.ndarray, orf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each candidate: that its stop ends a gene, and that it is the start if so."""
        log_shares, odds = self(torch.from_numpy(features), torch.from_numpy(orf), int(orf[-1]) + 1)
        return odds.sigmoid().mean(1).numpy()[orf], log_shares.exp().mean(1).numpy()
