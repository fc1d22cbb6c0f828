"""Token cross-entropy and GENERator's base-pair loss, fused with the output layer.

The logits exist one chunk of rows at a time, and each chunk's gradient is taken while it is still
in the cache. The price is that the gradient is computed in the forward pass, and only once.
"""

import math
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from genolib.dna import kmers

# A float32 probability below this is near underflow, so its row is redone in log space.
_SMALLEST = 1e-25
# Logits within this of 0 can be exponentiated as they are.
_TAME = 60
_REDONE = 32
_CHUNK_LOGITS = {"cpu": 512 * 4128, "gpu": 2**26}
_kept = threading.local()
_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class Loss(NamedTuple):
    total: Tensor  # the weighted sum; it carries the gradient
    each: Tensor  # [tokens], unweighted and detached


@cache
def base_indicator(k: int, size: int, specials_as_a: bool, device: torch.device) -> Tensor:
    """[size, 4k]: column 4j + b is 1 for the tokens whose base j is b."""
    codes = kmers.to_codes(np.arange(size), k)
    if specials_as_a:
        codes[: kmers.FIRST_KMER] = 0
    matches = (codes[:, :, None] == np.arange(4)).reshape(size, 4 * k)
    with torch.inference_mode(False):
        return torch.tensor(matches, dtype=torch.float32, device=device)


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
        factors = _scratch("factors", grid.numel(), p).view(len(p), *self.shape)
        grid.unflatten(1, self.shape).mul_(
            torch.add((of_rows + constant)[:, :, None], of_columns[:, None], out=factors)
        )
        specials.mul_(of_specials + constant)
        padding.mul_(constant)


def chunk_rows(weight: Tensor) -> int:
    """How many rows of logits to hold at once."""
    return max(32, _CHUNK_LOGITS["cpu" if weight.is_cpu else "gpu"] // len(weight))


def _product(x: Tensor, y: Tensor, out: Tensor, *, add: bool = False) -> Tensor:
    """x @ y, in or added to `out`. torch would call MKL, which is a quarter slower than oneDNN on AMD's AVX-512."""
    if _HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32:
        linear = torch.ops.mkldnn._linear_pointwise
        # oneDNN copies its first operand if that is transposed, so the large one goes second.
        return out.add_(linear(y.T, x, None, "none", [], "").T) if add else linear(x, y.T, None, "none", [], "")
    if not add:
        return torch.mm(x, y, out=out)
    return out.addmm_(x, y) if out.dtype == x.dtype else out.add_(x @ y)


def _scratch(name: str, size: int, like: Tensor) -> Tensor:
    """Room for `size` values. On a CPU it is kept between calls, since fresh pages cost as much as the softmax."""
    if not like.is_cpu:
        return like.new_empty(size)
    kept = getattr(_kept, name, None)
    if kept is None or len(kept) < size or kept.dtype != like.dtype:
        with torch.inference_mode(False):
            setattr(_kept, name, kept := torch.empty(size, dtype=like.dtype))
    return kept[:size]


def _to_redo(underflowed: Tensor, may_wait: bool) -> tuple[Tensor, ...]:
    """Counting them would make a step wait for the GPU. There, a fixed number are redone and any more skipped."""
    if may_wait:
        return underflowed.nonzero()[:, 0].split(_REDONE)
    return (underflowed.float().topk(min(_REDONE, len(underflowed))).indices,)


def _is_tame(hidden: Tensor, weight: Tensor) -> bool:
    """Whether the softmax can do without its passes for the maximum and the division. On a GPU, asking would wait."""
    if not (hidden.is_cpu and len(hidden)) or hidden.dtype == torch.bfloat16:
        return False
    return bool(hidden.norm(dim=1).max() * weight.norm(dim=1).max() < _TAME)


@dataclass(frozen=True)
class Criterion:
    """Cross-entropy in nats a token or, given `k`, the base-pair loss in nats a base.

    Targets are ids of the vocabulary. To ignore one, leave it out or give it a weight of zero.
    """

    k: int | None = None
    specials_count_as_a: bool = False

    def fused(self, hidden: Tensor, weight: Tensor, targets: Tensor, weights: Tensor) -> Loss:
        """The loss of `hidden` [tokens, width] under the output matrix `weight` [vocabulary, width]."""
        device = hidden.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        with torch.autocast(device, enabled=False):
            # float16 cannot hold the small probabilities that the gradient is made of.
            dtype = torch.float32 if dtype == torch.float16 else dtype
            hidden, weight = hidden.to(dtype), weight.to(dtype)
            learning = torch.is_grad_enabled() and (hidden.requires_grad or weight.requires_grad)
            total, each, underflowed = _Fused.apply(hidden, weight, targets, weights, self, learning)
            for rows in filter(len, _to_redo(underflowed, may_wait=hidden.is_cpu or not learning)):
                exact = self.from_logits(hidden[rows] @ weight.T, targets[rows], weights[rows] * underflowed[rows])
                total, each = total + exact.total, each.index_put((rows,), exact.each)
        return Loss(total, each)

    def from_logits(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Loss:
        """The same loss from finished `logits` [tokens, vocabulary], in log space throughout."""
        log_p = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        each = -log_p.gather(1, targets[:, None])[:, 0]
        if self.k:
            k, is_kmer, columns = self.k, *self.columns(targets)
            members = self.indicator(logits.shape[1], logits.device).T.bool()
            marginals = [log_p.masked_fill(~members[column], -torch.inf).logsumexp(1) for column in columns.T]
            each = torch.where(is_kmer, -torch.stack(marginals).sum(0), each) / k
        return Loss((each * weights).sum(), each.detach())

    def indicator(self, size: int, device: torch.device) -> Tensor:
        return base_indicator(self.k, size, self.specials_count_as_a, device)

    def columns(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Which targets are k-mers, and [tokens, k] the indicator's column for each of their bases."""
        assert self.k
        values = targets - kmers.FIRST_KMER
        place = torch.arange(self.k, device=targets.device)
        bases = (values[:, None] >> 2 * (self.k - 1 - place)) & 3
        return (values >= 0) & (values < 4**self.k), 4 * place + bases


class _Fused(torch.autograd.Function):
    """With p the softmax and m_j the marginal of the target's base j, the logits' gradient is

    p_v * mean_j (1 - [base j of v is the target's] / m_j)   for a k-mer under the base-pair loss,
    p_v - [v is the target]                                  for any other target.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, weights: Tensor, kind: Criterion, learning: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        exact = torch.promote_types(hidden.dtype, torch.float32)
        k, size, step = kind.k or 1, len(weight), chunk_rows(weight)
        weights = weights.to(exact)
        likelihoods = hidden.new_empty(len(hidden), k, dtype=exact)
        d_hidden = torch.empty_like(hidden) if learning else None
        d_weight = torch.zeros_like(weight, dtype=exact) if learning and ctx.needs_input_grad[1] else None
        is_kmer = torch.zeros_like(targets, dtype=torch.bool)
        if kind.k:
            is_kmer, columns = kind.columns(targets)
            grid = _Grid(k, kind.indicator(size, hidden.device).to(exact))
            ones = torch.where(is_kmer, 1.0, 1.0 / k).to(exact)[:, None]
        at_target = torch.where(is_kmer, 0.0, -1.0).to(exact)[:, None].div(k)

        # Chunks of equal size, since a last sliver would cost a whole chunk's overhead.
        step = math.ceil(len(hidden) / math.ceil(len(hidden) / step)) if len(hidden) else step
        tame = _is_tame(hidden, weight)
        for start in range(0, len(hidden), step):
            rows = slice(start, start + step)
            h, target = hidden[rows], targets[rows, None]
            # p is the softmax times each row's `mass`.
            p = _product(h, weight.T, _scratch("logits", len(h) * size, h).view(len(h), size))
            p = p.exp_() if tame else torch.softmax(p, 1, out=p if p.is_cpu else None)
            likelihood = p.gather(1, target).to(exact)
            if kind.k:
                marginals, mass = grid.marginals(p)
                likelihood = torch.where(is_kmer[rows, None], marginals.gather(1, columns[rows]), likelihood)
            else:
                mass = p.sum(1, keepdim=True) if tame else torch.ones_like(likelihood)
            likelihoods[rows] = likelihood = likelihood / mass
            if d_hidden is None:
                continue
            if kind.k:
                pull = is_kmer[rows, None] / (-k * likelihood.clamp(min=_SMALLEST))
                grid.scale_(p, ones[rows], pull.new_zeros(len(h), 4 * k).scatter_(1, columns[rows], pull))
            p.scatter_add_(1, target, (at_target[rows] * mass).to(p.dtype))
            # Weights and masses scale the narrow side of each product, which saves a pass over p.
            scale = (weights[rows, None] / mass * ~(likelihood.amin(1, keepdim=True) < _SMALLEST)).to(p.dtype)
            torch.mul(_product(p, weight, d_hidden[rows]), scale, out=d_hidden[rows])
            if d_weight is not None:
                _product(p.T, h * scale, d_weight, add=True)

        underflowed = likelihoods.amin(1) < _SMALLEST
        each = -likelihoods.log().mean(1).masked_fill(underflowed, 0)
        each = torch.where(is_kmer, each, each / k)
        ctx.save_for_backward(d_hidden, d_weight)
        ctx.mark_non_differentiable(each, underflowed)
        return each @ weights, each, underflowed

    @staticmethod
    def backward(ctx: Any, d_total: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if d is None else d * d_total for d in ctx.saved_tensors), None, None, None, None
