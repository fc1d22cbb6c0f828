"""A transformers Llama's forward pass over packed sequences, on the kernels. The model itself is not changed."""

from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from genolib.lm.native import library
from genolib.lm.native.layers import Attend, Gate, Norm, Rotate

# With more values than this in a head's keys, they leave the cache, and torch's attention is quicker.
_MOST_VALUES = 2**17
_tried = WeakKeyDictionary[nn.Module, bool]()


def suits(body: Any, segments: list[int]) -> bool:
    """Whether `body` is a plain LlamaModel in float32 on the CPU, and the kernels are quicker for these lengths."""
    if not _is_llamas(body, "LlamaModel") or torch.is_autocast_enabled("cpu") or not _is_plain(body):
        return False
    longest, config = max(segments), body.config
    # A thread takes one head of one segment, so a few long segments would leave most threads idle.
    jobs = config.num_attention_heads * sum(length**2 for length in segments) / longest**2
    if longest * config.head_dim > _MOST_VALUES or 2 * jobs < torch.get_num_threads() or not library.is_available():
        return False
    if body not in _tried:
        _tried[body] = _gives_its_own_answer(body)
    return _tried[body]


def hidden(body: Any, ids: Tensor, positions: Tensor, segments: list[int]) -> Tensor:
    """[tokens] twice, to [tokens, width]: the last layer's output."""
    assert len(ids) == len(positions) == sum(segments)
    return _layers(body, body.embed_tokens(ids), positions, segments)


def _is_llamas(module: nn.Module, name: str) -> bool:
    return (type(module).__module__, type(module).__name__) == ("transformers.models.llama.modeling_llama", name)


def _is_plain(body: Any) -> bool:
    """Projections are called as they are, so they may be anything. The other modules are passed over."""
    passed_over = [(body, "LlamaModel"), (body.norm, "LlamaRMSNorm")]
    for layer in body.layers:
        if not _is_llamas(layer, "LlamaDecoderLayer") or layer.gradient_checkpointing:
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
    x = torch.randn(8, body.config.hidden_size, generator=torch.Generator().manual_seed(0)) * 0.02
    own = body(inputs_embeds=x[None], use_cache=False)[0][0]
    return torch.allclose(_layers(body, x, torch.arange(len(x)), [len(x)]), own, atol=1e-4 * float(own.abs().max()))


def _layers(body: Any, x: Tensor, positions: Tensor, segments: list[int]) -> Tensor:
    bounds = torch.tensor([0, *accumulate(segments)])
    cos, sin = (part[0].contiguous() for part in body.rotary_emb(x, positions[None]))
    for layer in body.layers:
        x = x + _attention(layer.self_attn, _norm(layer.input_layernorm, x), cos, sin, bounds)
        mlp, normed = layer.mlp, _norm(layer.post_attention_layernorm, x)
        x = x + mlp.down_proj(Gate.apply(mlp.gate_proj(normed), mlp.up_proj(normed)))
    return _norm(body.norm, x)


def _norm(layer: Any, x: Tensor) -> Tensor:
    return Norm.apply(x, layer.weight, layer.variance_epsilon)


def _attention(layer: Any, x: Tensor, cos: Tensor, sin: Tensor, bounds: Tensor) -> Tensor:
    q, k, v = (part(x).view(len(x), -1, layer.head_dim) for part in (layer.q_proj, layer.k_proj, layer.v_proj))
    q, k = Rotate.apply(q, cos, sin, layer.scaling), Rotate.apply(k, cos, sin, 1)
    if (sharing := layer.num_key_value_groups) > 1:
        k, v = k.repeat_interleave(sharing, 1), v.repeat_interleave(sharing, 1)
    return layer.o_proj(Attend.apply(q, k, v, bounds).flatten(1))
