"""From a chunk of logits to its likelihoods and its gradient, in torch, for any device and precision.

With p the softmax and m_j the marginal of the target's base j, the gradient of k times a row's loss is

    p_v * sum_j (1 - [base j of v is the target's] / m_j)   for a k-mer under the base-pair loss,
    p_v - [v is the target]                                 for any other target.
"""

import threading
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from genolib.dna import kmers

# A float32 probability below this is near underflow, so its row is redone in log space.
SMALLEST = 1e-25
# Logits within this of 0 can be exponentiated as they are.
_TAME = 60
_kept = threading.local()


class Rows(NamedTuple):
    likelihoods: Tensor  # [rows, k]: each base's marginal, or else the target's probability k times
    gradient: Tensor  # [rows, vocabulary], times each row's mass. It takes the logits' place
    masses: Tensor  # [rows, 1]


def scratch(name: str, size: int, like: Tensor) -> Tensor:
    """Room for `size` values. On a CPU it is kept between calls, since fresh pages cost as much as the softmax."""
    if not like.is_cpu:
        return like.new_empty(size)
    kept = getattr(_kept, name, None)
    if kept is None or len(kept) < size or kept.dtype != like.dtype:
        with torch.inference_mode(False):
            setattr(_kept, name, kept := torch.empty(size, dtype=like.dtype))
    return kept[:size]


@cache
def base_indicator(k: int, size: int, specials_as_a: bool, device: torch.device) -> Tensor:
    """[size, 4k]: column 4j + b is 1 for the tokens whose base j is b."""
    codes = kmers.to_codes(np.arange(size), k)
    if specials_as_a:
        codes[: kmers.FIRST_KMER] = 0
    matches = (codes[:, :, None] == np.arange(4)).reshape(size, 4 * k)
    with torch.inference_mode(False):
        return torch.tensor(matches, dtype=torch.float32, device=device)


def are_kmers(ids: Tensor, k: int) -> Tensor:
    return (ids >= kmers.FIRST_KMER) & (ids < kmers.FIRST_KMER + 4**k)


def base_columns(targets: Tensor, k: int) -> Tensor:
    """[tokens, k]: the indicator's column for each base of the targets that are k-mers."""
    values, place = targets[:, None] - kmers.FIRST_KMER, torch.arange(k, device=targets.device)
    return 4 * place + ((values >> 2 * (k - 1 - place)) & 3)


class _Grid:
    """The k-mers as a grid of first halves by second halves, 64 by 64 at k = 6.

    A base lies in one half, so the indicator matrix need only meet the grid's row and column sums.
    That costs a quarter of its product with all the probabilities.
    """

    def __init__(self, k: int, indicator: Tensor) -> None:
        self.shape = 4 ** (k // 2), 4 ** (k - k // 2)
        self.sizes = [kmers.FIRST_KMER, 4**k, len(indicator) - kmers.FIRST_KMER - 4**k]
        specials, grid, _ = indicator.split(self.sizes)
        grid, first_half = grid.unflatten(0, self.shape), torch.arange(4 * k, device=grid.device) < 4 * (k // 2)
        self.indicator = torch.cat([specials, grid[:, 0] * first_half, grid[0] * ~first_half])

    def marginals(self, p: Tensor) -> tuple[Tensor, Tensor]:
        """p @ indicator, and each row's sum."""
        specials, grid, padding = p.split(self.sizes, 1)
        grid = grid.unflatten(1, self.shape)
        sums = torch.cat([specials, grid.sum(2), grid.sum(1)], 1).to(self.indicator.dtype)
        return sums @ self.indicator, sums[:, : -self.shape[1]].sum(1, keepdim=True) + padding.sum(1, keepdim=True)

    def scale_(self, p: Tensor, constant: Tensor, by_marginal: Tensor) -> None:
        """p *= constant + by_marginal @ indicator.T, in place."""
        specials, grid, padding = p.split(self.sizes, 1)
        of_specials, of_rows, of_columns = (by_marginal @ self.indicator.T).split([kmers.FIRST_KMER, *self.shape], 1)
        factors = scratch("factors", grid.numel(), p).view(len(p), *self.shape)
        grid.unflatten(1, self.shape).mul_(
            torch.add((of_rows + constant)[:, :, None], of_columns[:, None], out=factors)
        )
        specials.mul_(of_specials + constant)
        padding.mul_(constant)


def _is_tame(hidden: Tensor, weight: Tensor) -> bool:
    """Whether the softmax can do without its passes for the maximum and the division. On a GPU, asking would wait."""
    if not (hidden.is_cpu and len(hidden)) or hidden.dtype == torch.bfloat16:
        return False
    return bool(hidden.norm(dim=1).max() * weight.norm(dim=1).max() < _TAME)


class Softmax:
    """For chunks of `hidden @ weight.T`. `k` is None for cross-entropy."""

    def __init__(self, hidden: Tensor, weight: Tensor, k: int | None, specials_as_a: bool) -> None:
        self.k, self.tame, self.exact = k, _is_tame(hidden, weight), torch.promote_types(weight.dtype, torch.float32)
        if k:
            self.grid = _Grid(k, base_indicator(k, len(weight), specials_as_a, weight.device).to(self.exact))

    def differentiate(self, logits: Tensor, targets: Tensor, learning: bool) -> Rows:
        p = logits.exp_() if self.tame else torch.softmax(logits, 1, out=logits if logits.is_cpu else None)
        likelihoods = p.gather(1, targets[:, None]).to(self.exact)
        if k := self.k:
            is_kmer, columns = are_kmers(targets, k)[:, None], base_columns(targets, k)
            marginals, masses = self.grid.marginals(p)
            likelihoods = torch.where(is_kmer, marginals.gather(1, columns), likelihoods) / masses
            if learning:
                pulls = is_kmer / -likelihoods.clamp(min=SMALLEST)
                self.grid.scale_(p, 1 + (k - 1) * is_kmer, torch.zeros_like(marginals).scatter_(1, columns, pulls))
            at_target = -masses * ~is_kmer
        else:
            masses = p.sum(1, keepdim=True) if self.tame else torch.ones_like(likelihoods)
            likelihoods, at_target = likelihoods / masses, -masses
        return Rows(likelihoods, p.scatter_add_(1, targets[:, None], at_target.to(p.dtype)), masses)
