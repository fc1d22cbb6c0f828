"""Causal attention that runs segment by segment, registered with transformers.

Packed sequences never see each other, and no [length, length] mask is built. Segments come from
the `segments` keyword, or else from where `position_ids` restart.
"""

from functools import lru_cache
from itertools import accumulate, groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import causal_mask_function, sdpa_mask

NAME = "genolib_segments"


def segment_starts(positions: Tensor) -> Tensor:
    """[rows, length]: where a packed sequence begins, as transformers reads `position_ids`."""
    return torch.diff(positions, prepend=positions[:, :1]) != 1


def _mask(*, q_length: int, kv_length: int, attention_mask: Tensor | None = None, **options: Any) -> Tensor | None:
    if q_length == kv_length and (attention_mask is None or attention_mask.all()):
        return None
    options = {"mask_function": causal_mask_function} | options
    return sdpa_mask(q_length=q_length, kv_length=kv_length, attention_mask=attention_mask, **options)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    segments: list[int] | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """[rows, heads, length, size] three times, to [rows, length, heads, size]."""
    rows, heads, length, _ = query.shape
    positions = options.get("position_ids")
    if segments is None and positions is not None and length == key.shape[2]:
        starts = segment_starts(positions).expand(rows, -1)
        if attention_mask is not None:
            number = starts.cumsum(1)[:, None]
            attention_mask = attention_mask & (number[..., None] == number[..., None, :])
        elif starts[:, 1:].any():
            segments = torch.diff(
                starts.flatten().nonzero()[:, 0], append=positions.new_tensor([rows * length])
            ).tolist()
    if segments is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)

    # Under autocast, rotary embeddings leave the query and key in float32.
    q, k, v = (x.transpose(1, 2).flatten(0, 1).to(value.dtype) for x in (query, key, value))
    dropout, scale, grouped = options.get("dropout", 0.0), options.get("scaling"), k.shape[1] != heads
    if _has_varlen(q) and not dropout:
        from torch.nn.attention.varlen import varlen_attn

        bounds, longest = _bounds(tuple(segments), q.device), max(segments)
        out: Any = varlen_attn(
            q, k, v, bounds, bounds, longest, longest, scale=scale, window_size=(-1, 0), enable_gqa=grouped
        )
    else:
        # Neighbours of equal length are one call.
        runs = [(len(list(run)), size) for size, run in groupby(segments)]
        outs = []
        for shape, *parts in zip(runs, *(x.split([n * size for n, size in runs]) for x in (q, k, v)), strict=True):
            a, b, c = (part.unflatten(0, shape).transpose(1, 2) for part in parts)
            out = scaled_dot_product_attention(a, b, c, None, dropout, True, scale=scale, enable_gqa=grouped)
            outs.append(out.transpose(1, 2).flatten(0, 1))
        out = torch.cat(outs) if len(outs) > 1 else outs[0]
    return out.unflatten(0, (rows, length)), None


def _has_varlen(query: Tensor) -> bool:
    """The fused kernel needs half precision, a head size that it was built for, and Ampere or newer."""
    fits = query.dtype in (torch.bfloat16, torch.float16) and query.shape[-1] % 8 == 0 and query.shape[-1] <= 256
    return query.is_cuda and fits and torch.cuda.get_device_capability(query.device) >= (8, 0)


@lru_cache(maxsize=1)
def _bounds(segments: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor([0, *accumulate(segments)], dtype=torch.int32).to(device, non_blocking=True)


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, _mask)
