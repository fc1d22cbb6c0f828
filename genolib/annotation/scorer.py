"""The gene scorer: for each stop, whether it ends a gene, and at which start that gene begins.

It is the mean of a few small networks, since on a new genome one alone varies with its seed.
"""

import numpy as np
import torch
from torch import Tensor, nn

FEATURES = 65
MEMBERS = 4
_WIDTH = 48
_BLOCK = 512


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
        start, gene = self._outputs(features).permute(1, 2, 0).contiguous()
        top = start.new_full((count, MEMBERS), -torch.inf)
        start = start - top.scatter_reduce(0, orf[:, None].expand_as(start), start.detach(), "amax")[orf]
        log_shares = start - sum_by(start.exp(), orf, count).log().index_select(0, orf)
        return log_shares, sum_by(log_shares.exp() * gene, orf, count)

    def _outputs(self, features: Tensor) -> Tensor:
        """[members, 2, candidates]. The members run side by side, with the features' scaling in their first layer."""
        (first, shift), *later = (
            (torch.stack([one.weight for one in layers]), torch.stack([one.bias for one in layers])[..., None])
            for layers in zip(*(member[::2] for member in self.members), strict=True)  # type: ignore[index]
        )
        first = (first / self.spread).flatten(0, 1)
        shift, found = shift.flatten(0, 1) - first @ self.centre[:, None], []
        for block in features.split(_BLOCK):
            x = torch.addmm(shift, first, block.T).unflatten(0, (MEMBERS, -1))
            for weight, bias in later:
                x = torch.baddbmm(bias, weight, nn.functional.silu(x, inplace=not x.requires_grad))
            found.append(x)
        return torch.cat(found, 2)

    @torch.no_grad()
    def probabilities(self, features: np.ndarray, orf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each candidate: that its stop ends a gene, and that it is the start if so."""
        log_shares, odds = self(torch.from_numpy(features), torch.from_numpy(orf), int(orf[-1]) + 1)
        return odds.sigmoid().mean(1).numpy()[orf], log_shares.exp().mean(1).numpy()
