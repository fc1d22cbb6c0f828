"""attention.c and layers.c as functions that torch can differentiate. Inputs are float32, contiguous and on the CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from genolib.lm import softmax
from genolib.lm.native import library
from genolib.native import require

_GROUP = 64
_WIDEST_BLOCK = 32


class Norm(Function):
    """RMSNorm of [tokens, width]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        require(x.shape[1:] == weight.shape and x.ndim == 2)
        ctx.save_for_backward(x, weight)
        ctx.sizes = *x.shape, float(epsilon)
        library.call("norm", x, weight, *ctx.sizes, out := torch.empty_like(x))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        d_x, d_weights = torch.empty_like(x), x.new_zeros(len(x) // _GROUP + 1, len(weight))
        library.call("norm_backward", x, weight, *ctx.sizes, d_out.contiguous(), d_x, d_weights, _GROUP)
        return d_x, d_weights.sum(0), None


class Gate(Function):
    """silu(x) * y."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        require(x.shape == y.shape)
        ctx.save_for_backward(x, y)
        library.call("gate", x, y, x.numel(), out := torch.empty_like(x))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        gradients = tuple(map(torch.empty_like, ctx.saved_tensors))
        library.call("gate_backward", *ctx.saved_tensors, d_out.numel(), d_out.contiguous(), *gradients)
        return gradients


class Rotate(Function):
    """Rotary positions for [tokens, heads, size], times `scale`. `cos` and `sin` are [tokens, size]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor, scale: float) -> Tensor:
        require(cos.shape == sin.shape == x.shape[::2] and x.shape[2] % 2 == 0)
        ctx.given = cos, sin, *x.shape[:2], x.shape[2] // 2, float(scale)
        library.call("rotate", x, *ctx.given, 1.0, out := torch.empty_like(x))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None, None, None]:
        library.call("rotate", d_out.contiguous(), *ctx.given, -1.0, d_x := d_out.new_empty(d_out.shape))
        return d_x, None, None, None


class Attend(Function):
    """Causal attention of [tokens, heads, size], with no scaling, inside the segments that lie between `bounds`."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, bounds: Tensor) -> Tensor:
        require(q.shape == k.shape == v.shape and int(bounds[-1]) == len(q))
        ctx.save_for_backward(q, k, v, bounds)
        library.call("attend", *_attention_arguments(q, k, v, bounds), out := torch.empty_like(q))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        gradients = tuple(map(torch.empty_like, ctx.saved_tensors[:3]))
        library.call("attend_backward", *_attention_arguments(*ctx.saved_tensors), d_out.contiguous(), *gradients)
        return *gradients, None


def _attention_arguments(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor) -> tuple[Tensor | int, ...]:
    # For each key: a block's probabilities and their gradients, and the key's and value's padded gradients.
    room = 2 * _WIDEST_BLOCK * (2 + q.shape[2] // _WIDEST_BLOCK) * int(bounds.diff().max())
    threads = torch.get_num_threads()
    return (
        q,
        k,
        v,
        bounds,
        len(bounds) - 1,
        *q.shape[1:],
        softmax.scratch("attention", threads * room, q),
        threads,
        room,
    )
