"""Token cross-entropy and GENERator's base-pair loss, fused with the output layer.

The logits exist one chunk of rows at a time, and each chunk's gradient is taken while it is still
in the cache. The price is that the gradient is computed in the forward pass, and only once.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from genolib.lm import softmax
from genolib.lm.native import loss as kernel

_REDONE = 32
_CHUNK_LOGITS = {"cpu": 512 * 4128, "gpu": 2**26}
_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class Loss(NamedTuple):
    total: Tensor  # the weighted sum; it carries the gradient
    each: Tensor  # [tokens], unweighted and detached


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


def _to_redo(underflowed: Tensor, may_wait: bool) -> tuple[Tensor, ...]:
    """Counting them would make a step wait for the GPU. There, a fixed number are redone and any more skipped."""
    if may_wait:
        return underflowed.nonzero()[:, 0].split(_REDONE)
    return (underflowed.float().topk(min(_REDONE, len(underflowed))).indices,)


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
        if k := self.k:
            is_kmer, columns = softmax.are_kmers(targets, k), softmax.base_columns(targets, k)
            members = softmax.base_indicator(k, logits.shape[1], self.specials_count_as_a, logits.device).T.bool()
            marginals = [log_p.masked_fill(~members[column], -torch.inf).logsumexp(1) for column in columns.T]
            each = torch.where(is_kmer, -torch.stack(marginals).sum(0), each) / k
        return Loss((each * weights).sum(), each.detach())


class _Fused(torch.autograd.Function):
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
        differentiate = (
            partial(kernel.differentiate, k=kind.k, specials_as_a=kind.specials_count_as_a)
            if kernel.suits(weight, targets, kind.k)
            else softmax.Softmax(hidden, weight, kind.k, kind.specials_count_as_a).differentiate
        )
        # Chunks of equal size, since a last sliver would cost a whole chunk's overhead.
        step = math.ceil(len(hidden) / math.ceil(len(hidden) / step)) if len(hidden) else step
        for start in range(0, len(hidden), step):
            rows = slice(start, start + step)
            h = hidden[rows]
            logits = _product(h, weight.T, softmax.scratch("logits", len(h) * size, h).view(len(h), size))
            likelihoods[rows], gradient, masses = differentiate(logits, targets[rows], learning)
            if d_hidden is None:
                continue
            # Weights and masses scale the narrow side of each product, which saves a pass over the gradient.
            kept = ~(likelihoods[rows].amin(1, keepdim=True) < softmax.SMALLEST)
            scale = (weights[rows, None] * kept / (k * masses)).to(h.dtype)
            torch.mul(_product(gradient, weight, d_hidden[rows]), scale, out=d_hidden[rows])
            if d_weight is not None:
                _product(gradient.T, h * scale, d_weight, add=True)

        underflowed = likelihoods.amin(1) < softmax.SMALLEST
        each = -likelihoods.log().mean(1).masked_fill(underflowed, 0)
        each = torch.where(softmax.are_kmers(targets, k), each, each / k)
        ctx.save_for_backward(d_hidden, d_weight)
        ctx.mark_non_differentiable(each, underflowed)
        return each @ weights, each, underflowed

    @staticmethod
    def backward(ctx: Any, d_total: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if d is None else d * d_total for d in ctx.saved_tensors), None, None, None, None
