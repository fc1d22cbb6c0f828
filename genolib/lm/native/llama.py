"""A transformers Llama's forward pass over packed sequences, on the kernels. The model itself is not changed."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPast

from genolib.lm.attention import segment_starts
from genolib.lm.native import library
from genolib.lm.native.layers import Attend, Gate, Norm, Rotate

# With more values than this in a head's keys, they leave the cache, and torch's attention is quicker.
_MOST_VALUES = 2**17
_tried = WeakKeyDictionary[nn.Module, bool]()


def is_body(module: nn.Module) -> bool:
    """Whether this is transformers' own LlamaModel, with nothing attached to it."""
    return _is_llamas(module, "LlamaModel") and not _is_watched(module)


def suits(body: Any, segments: list[int]) -> bool:
    """Whether a LlamaModel has plain layers in float32 on the CPU, and the kernels are quicker for these lengths."""
    if torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu") or not (segments and _is_plain(body)):
        return False
    longest, config = max(segments), body.config
    # A thread takes one head of one segment, so a few long segments would leave most threads idle.
    jobs = config.num_attention_heads * sum(length**2 for length in segments) / longest**2
    if longest * config.head_dim > _MOST_VALUES or 2 * jobs < torch.get_num_threads() or not library.is_available():
        return False
    if body not in _tried:
        _tried[body] = _gives_its_own_answer(body)
    return _tried[body]


def hidden(body: Any, ids: Tensor, positions: Tensor, segments: list[int], kept: Tensor | None = None) -> Tensor:
    """[rows, length] of ids to [tokens, width], the last layer's output. `kept` picks from the flattened rows."""
    return _layers(body, body.embed_tokens(ids), positions, segments, kept)


def stand_in(body: Any, needed: Tensor) -> Callable[..., Any]:
    """A forward for `body` that skips the padding where it can. `needed` [rows, length] marks the states that count."""
    own = body.forward

    def forward(
        input_ids: Any = None, attention_mask: Any = None, position_ids: Any = None, *rest: Any, **options: Any
    ) -> Any:
        unusual = any(value is not None and value is not False for value in (*rest, *options.values()))
        layout = None if unusual else _layout(needed, input_ids, attention_mask, position_ids)
        if not (layout and suits(body, layout[1])):
            return own(input_ids, attention_mask, position_ids, *rest, **options)
        states: Any = hidden(body, input_ids, *layout)
        if (kept := layout[2]) is not None:
            states = states.new_zeros(needed.numel(), states.shape[1]).index_copy(0, kept, states)
        return BaseModelOutputWithPast(last_hidden_state=states.unflatten(0, needed.shape))

    return forward


def _layout(needed: Tensor, ids: Any, mask: Any, positions: Any) -> tuple[Tensor, list[int], Tensor | None] | None:
    """Positions, segments and kept places, as transformers reads the mask or else the positions."""
    if not (torch.is_tensor(ids) and ids.is_cpu and ids.shape == needed.shape):
        return None
    if mask is not None and (positions is not None or mask.shape != ids.shape or (needed & (mask == 0)).any()):
        return None
    positions = torch.arange(ids.shape[1])[None] if positions is None else positions
    if positions.shape not in (ids.shape, (1, ids.shape[1])):
        return None
    numbers = segment_starts(positions).expand_as(ids).flatten().cumsum(0)
    kept = None if mask is None or mask.all() else mask.flatten().nonzero()[:, 0]
    lengths = (numbers if kept is None else numbers[kept]).unique_consecutive(return_counts=True)[1]
    return positions, lengths.tolist(), kept


def _is_llamas(module: nn.Module, name: str) -> bool:
    return (type(module).__module__, type(module).__name__) == ("transformers.models.llama.modeling_llama", name)


def _is_plain(body: Any) -> bool:
    """The embedding and the projections are called as they are, so they may be anything. The rest are passed over."""
    passed_over = [(body.norm, "LlamaRMSNorm")]
    for layer in body.layers:
        if not _is_llamas(layer, "LlamaDecoderLayer") or getattr(layer, "gradient_checkpointing", True):
            return False
        passed_over += [(layer, "LlamaDecoderLayer"), (layer.self_attn, "LlamaAttention"), (layer.mlp, "LlamaMLP")]
        passed_over += [(norm, "LlamaRMSNorm") for norm in (layer.input_layernorm, layer.post_attention_layernorm)]
    return (
        all(p.is_cpu and p.dtype == torch.float32 and type(p) is nn.Parameter for p in body.parameters())
        and (body.config.hidden_act, body.config.attention_dropout) == ("silu", 0)
        and all(_is_llamas(module, name) and not _is_watched(module) for module, name in passed_over)
    )


def _is_watched(m: nn.Module) -> bool:
    hooks = m._forward_hooks, m._forward_pre_hooks, m._backward_hooks, m._backward_pre_hooks
    return any(hooks) or "forward" in vars(m)


@torch.no_grad()
def _gives_its_own_answer(body: Any) -> bool:
    """In case a setting, or a later transformers, means something else by a Llama."""
    x = torch.randn(1, 8, body.config.hidden_size, generator=torch.Generator().manual_seed(0), dtype=torch.float32) / 50
    # An adapter's dropout would fail the trial, and move the random state.
    modes = {module: module.training for module in body.modules()}
    try:
        own = type(body).forward(body.eval(), inputs_embeds=x, use_cache=False)[0][0]
        found = _layers(body, x, torch.arange(8)[None], [8], None)
    except (AttributeError, TypeError, ValueError, RuntimeError):
        return False
    finally:
        for module, training in modes.items():
            module.training = training
    return torch.allclose(found, own, atol=1e-4 * float(own.abs().max()))


def _layers(body: Any, x: Tensor, positions: Tensor, segments: list[int], kept: Tensor | None) -> Tensor:
    parts = (part.expand(len(x), -1, -1).flatten(0, 1) for part in (x, *body.rotary_emb(x, positions)))
    x, cos, sin = (part.contiguous() if kept is None else part.index_select(0, kept) for part in parts)
    bounds = torch.tensor([0, *accumulate(segments)])
    for layer in body.layers:
        x = x + _attention(layer.self_attn, _norm(layer.input_layernorm, x), cos, sin, bounds)
        mlp, normed = layer.mlp, _norm(layer.post_attention_layernorm, x)
        x = x + mlp.down_proj(Gate.apply(mlp.gate_proj(normed), mlp.up_proj(normed)))
    return _norm(body.norm, x)


def _norm(layer: Any, x: Tensor) -> Tensor:
    return Norm.apply(x, layer.weight.contiguous(), layer.variance_epsilon)


def _attention(layer: Any, x: Tensor, cos: Tensor, sin: Tensor, bounds: Tensor) -> Tensor:
    q, k, v = (part(x).view(len(x), -1, layer.head_dim) for part in (layer.q_proj, layer.k_proj, layer.v_proj))
    q, k = Rotate.apply(q, cos, sin, layer.scaling), Rotate.apply(k, cos, sin, 1)
    if (sharing := layer.num_key_value_groups) > 1:
        k, v = k.repeat_interleave(sharing, 1), v.repeat_interleave(sharing, 1)
    return layer.o_proj(Attend.apply(q, k, v, bounds).flatten(1))
