"""Token cross-entropy and GENERator's base-pair loss, fused with the output layer.

The logits exist one chunk of rows at a time, and each chunk's gradient is taken while it is still
in the cache. The price is that the gradient is computed in the forward pass, and only once.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from genolib.lm import kmers

# A float32 probability below this is near underflow, so its row is redone in log space.
_SMALLEST = 1e-25
_CHUNK_LOGITS = {"cpu": 2**20, "gpu": 2**26}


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


def chunk_rows(weight: Tensor) -> int:
    """How many rows of logits to hold at once."""
    return max(32, _CHUNK_LOGITS["cpu" if weight.is_cpu else "gpu"] // len(weight))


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
            for rows in underflowed.nonzero()[:, 0].split(32):
                if len(rows):
                    exact = self.from_logits(hidden[rows] @ weight.T, targets[rows], weights[rows])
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
        logits = hidden.new_empty(min(step, len(hidden)), size)
        softmax = torch.empty_like(logits)
        d_hidden = torch.empty_like(hidden) if learning else None
        d_weight = torch.zeros_like(weight, dtype=exact) if learning and ctx.needs_input_grad[1] else None
        is_kmer = torch.zeros_like(targets, dtype=torch.bool)
        if kind.k:
            is_kmer, columns = kind.columns(targets)
            indicator = kind.indicator(size, hidden.device).to(hidden.dtype)
            # The row of ones lets one product give the whole factor that multiplies p.
            spread = torch.cat([indicator.T, indicator.new_ones(1, size)])
            ones = torch.where(is_kmer, 1.0, 1.0 / k).to(exact)[:, None]
        at_target = torch.where(is_kmer, 0.0, -1.0).to(exact)[:, None].div(k).to(hidden.dtype)

        for start in range(0, len(hidden), step):
            rows = slice(start, start + step)
            h, target = hidden[rows], targets[rows, None]
            scratch = torch.mm(h, weight.T, out=logits[: len(h)])
            p = torch.softmax(scratch, 1, out=softmax[: len(h)])
            likelihood = p.gather(1, target)
            if kind.k:
                likelihood = torch.where(is_kmer[rows, None], (p @ indicator).gather(1, columns[rows]), likelihood)
            likelihoods[rows] = likelihood
            if d_hidden is None:
                continue
            if kind.k:
                pull = is_kmer[rows, None] / (-k * likelihoods[rows].clamp(min=_SMALLEST))
                factors = torch.cat([pull.new_zeros(len(h), 4 * k).scatter_(1, columns[rows], pull), ones[rows]], 1)
                p.mul_(torch.mm(factors.to(p.dtype), spread, out=scratch))
            p.scatter_add_(1, target, at_target[rows])
            # Weights scale the narrow side of each product, which saves a pass over p.
            scale = (weights[rows, None] * ~(likelihood.amin(1, keepdim=True) < _SMALLEST)).to(p.dtype)
            torch.mm(p, weight, out=d_hidden[rows]).mul_(scale)
            if d_weight is not None and p.dtype == exact:
                d_weight.addmm_(p.T, h * scale)
            elif d_weight is not None:
                d_weight += p.T @ (h * scale)

        underflowed = likelihoods.amin(1) < _SMALLEST
        each = -likelihoods.log().mean(1).masked_fill(underflowed, 0)
        each = torch.where(is_kmer, each, each / k)
        ctx.save_for_backward(d_hidden, d_weight)
        ctx.mark_non_differentiable(each, underflowed)
        return each @ weights, each, underflowed

    @staticmethod
    def backward(ctx: Any, d_total: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if d is None else d * d_total for d in ctx.saved_tensors), None, None, None, None
