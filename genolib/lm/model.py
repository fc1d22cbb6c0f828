"""A causal transformers model with its tokenizer, and which of the fast paths are right for it.

Neither is assumed from the model's name: each is tried on a few tokens against the model's own answer.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from genolib.dna import kmers
from genolib.errors import InputError
from genolib.io.paths import shown
from genolib.lm import attention, composed, layout
from genolib.lm.batches import Batch
from genolib.lm.loss import Criterion, Loss
from genolib.lm.native import llama
from genolib.lm.tokenizer import KmerTokenizer
from genolib.training import pretrained
from genolib.training.hardware import pick_device


class LanguageModel:
    """`network` is the transformers model. `k` is None for a model of text."""

    def __init__(self, network: Any, k: int | None, context: int, folder: Path | None = None) -> None:
        self.network, self.k, self.context, self.folder = network.eval(), k, context, folder
        self.plain_head = has_plain_head(network)
        self.packs = _use_segments(network, context)

    def __repr__(self) -> str:
        return f"LanguageModel(k={self.k}, context={self.context}, parameters={self.network.num_parameters():,})"

    @property
    def head(self) -> Tensor:
        return self.network.get_output_embeddings().weight

    def hidden(self, batch: Batch) -> Tensor:
        """[rows * length, width], the last layer's output."""
        body, ids = self.network.base_model, batch.input_ids
        if llama.is_body(body) and llama.suits(body, segments := batch.segments or [ids.shape[1]] * len(ids)):
            return llama.hidden(body, ids, batch.position_ids, segments)
        return body(**_arguments(batch))[0].flatten(0, 1)

    def states(self, batch: Batch) -> Tensor:
        """What `loss` and `logits` need of each target: hidden states under a plain output layer, else logits."""
        states = self.hidden(batch) if self.plain_head else self.network(**_arguments(batch)).logits.flatten(0, 1)
        return states.index_select(0, batch.predicting)

    def logits(self, states: Tensor) -> Tensor:
        return states @ self.head.T if self.plain_head else states

    def loss(self, criterion: Criterion, states: Tensor, targets: Tensor, weights: Tensor) -> Loss:
        if self.plain_head:
            return criterion.fused(states, self.head, targets, weights)
        return criterion.from_logits(states, targets, weights)

    def save(self, folder: Path) -> None:
        composed.fold(self.network)
        self.network.config.__dict__.pop("auto_map", None)
        with pretrained.quietly():
            self.network.save_pretrained(folder)
        if self.k:
            KmerTokenizer(self.k).save_pretrained(folder)
        elif self.folder and any(self.folder.glob("tokenizer*")):
            transformers.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False).save_pretrained(folder)


def _arguments(batch: Batch) -> dict[str, Any]:
    packing = _packed(batch.position_ids, batch.segments) if batch.segments else {}
    return {"input_ids": batch.input_ids, "use_cache": False, **packing}


def _packed(positions: Any, segments: list[int]) -> dict[str, Any]:
    # A mask that looks finished keeps transformers from reading the positions, which would wait for the GPU.
    unused = positions.new_ones((1, 1, 1, 1), dtype=torch.bool)
    return {"position_ids": positions, "segments": segments, "attention_mask": unused}


def new(*, k: int, context: int, layers: int, width: int, heads: int, mlp_width: int, compose: bool) -> LanguageModel:
    """An untrained Llama, from torch's current random state."""
    options: dict[str, Any] = {
        "vocab_size": kmers.FIRST_KMER + 4**k,
        "hidden_size": width,
        "intermediate_size": mlp_width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "max_position_embeddings": context,
        "bos_token_id": kmers.BOS,
        "eos_token_id": kmers.EOS,
        "pad_token_id": kmers.PAD,
    }
    network = transformers.LlamaForCausalLM(transformers.LlamaConfig(**options))
    model = LanguageModel(network, k, context)
    for layer in (network.get_input_embeddings(), network.get_output_embeddings()) if compose else ():
        composed.compose(layer, k, network.config.initializer_range)
    return model


def load(name: str | os.PathLike[str], *, device: str = "auto", context: int = 0) -> LanguageModel:
    """A model from a folder, a run folder or a Hugging Face name. `context` 0 is the one it was trained with."""
    folder = layout.find(name)
    k, trained_context = layout.kmer_size(folder), layout.card(folder).get("context")
    network = pretrained.network(transformers.AutoModelForCausalLM, folder, "causal model")
    if k and network.get_input_embeddings().num_embeddings < kmers.FIRST_KMER + 4**k:
        raise InputError(
            f"{shown(folder)}: the weights have fewer tokens than vocab.txt. Check that they belong together."
        )
    limit = getattr(network.config, "max_position_embeddings", None) or context or 2048
    # Rotary positions go on past the trained length, which is how a context is extended.
    if context > limit and not getattr(network.config, "rope_parameters", None):
        raise InputError(f"{shown(folder)}: reads at most {limit} tokens, not {context}. Use a shorter context.")
    model = LanguageModel(network, k, context or trained_context or limit, folder)
    model.network.to(pick_device(device))
    return model


def load_encoder(name: str) -> tuple[Any, int]:
    """A DNA model without its output layer, causal or not, and its k."""
    folder = layout.find(name)
    k = layout.require_kmers(folder)
    return pretrained.network(transformers.AutoModel, folder, "encoder"), k


@torch.no_grad()
def has_plain_head(network: Any) -> bool:
    """Whether the logits are the last hidden states times one matrix: no bias, scale or cap."""
    head = network.get_output_embeddings() if hasattr(network, "get_output_embeddings") else None
    if not isinstance(head, nn.Linear) or type(head).forward is not nn.Linear.forward or head.bias is not None:
        return False
    seen: dict[str, Tensor] = {}

    def replace_logits(_: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
        # Large values, since a cap hardly moves an untrained model's small ones.
        seen.update(hidden=inputs[0], logits=torch.full_like(logits, 64.0))
        return seen["logits"].clone()

    ids, training = torch.arange(4, 6, device=head.weight.device)[None], network.training
    with head.register_forward_hook(replace_logits):
        logits = network.eval()(input_ids=ids, use_cache=False).logits
    hidden = network.base_model(input_ids=ids, use_cache=False)[0]
    network.train(training)
    return bool(seen) and torch.equal(logits.float(), seen["logits"].float()) and torch.equal(hidden, seen["hidden"])


@torch.no_grad()
def _use_segments(network: Any, context: int) -> bool:
    """Switch to attention by segments if that gives packed sequences what each gets alone."""
    config, before = network.config, network.config._attn_implementation
    # These change attention only on long or extreme input, which a short trial would not show.
    windows = [getattr(config, name, None) or context for name in ("sliding_window", "attention_chunk_size")]
    if min(windows) < context or getattr(config, "attn_logit_softcapping", None) or not network.is_backend_compatible():
        return False
    ids = torch.arange(4, 12, device=network.device).view(2, 4)[:, :context]
    length = ids.shape[1]
    alone = network.base_model(input_ids=ids, use_cache=False)[0].flatten(0, 1)
    network.set_attn_implementation(attention.NAME)
    positions = torch.arange(length, device=ids.device).repeat(1, 2)
    # A model that does more with its mask than pass it on fails here.
    with suppress(RuntimeError, ValueError, IndexError):
        packed = network.base_model(input_ids=ids.reshape(1, -1), use_cache=False, **_packed(positions, [length] * 2))
        if torch.allclose(packed[0][0], alone, atol=1e-4 * float(alone.abs().max())):
            return True
    network.set_attn_implementation(before)
    return False
