"""The per-base network with GENERanno's head, and the saved model that holds it with its gene scorer."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from genolib.annotation.encoders import FrameEncoder, PretrainedEncoder
from genolib.annotation.scorer import Scorer
from genolib.io import paths
from genolib.run import saved
from genolib.training import checkpoints
from genolib.training.hardware import pick_device

FORMAT = 1
KIND = "cds"
# Windows are a multiple of this many tokens.
BLOCK = 32
# The built-in network sees only nearby bases, so it can predict in longer windows than it was trained on.
_LONG_WINDOW = 4096


class Network(nn.Module):
    """One linear layer a strand gives each of a token's k bases two logits."""

    def __init__(self, encoder: FrameEncoder | PretrainedEncoder, context: int) -> None:
        super().__init__()
        self.encoder, self.k = encoder, encoder.k
        self.heads = nn.ModuleList(nn.Linear(encoder.width, 2 * self.k) for _ in range(2))
        if isinstance(encoder, PretrainedEncoder):
            # One position is taken by <s>.
            context = min(context, getattr(encoder.network.config, "max_position_embeddings", context + 1) - 1)
        self.context = context // BLOCK * BLOCK or context
        self.window = max(_LONG_WINDOW, self.context) if isinstance(encoder, FrameEncoder) else self.context

    def forward(self, bases: np.ndarray, codes: np.ndarray) -> Tensor:
        """[rows, bases] and each row's genetic code, to [rows, 2 strands, bases] log odds of coding."""
        states = self.encoder(bases, codes)
        logits = torch.stack([head(strand) for head, strand in zip(self.heads, states, strict=True)], 1)
        no, yes = logits.float().reshape(len(bases), 2, -1, 2).unbind(3)
        return yes - no

    def describe(self) -> dict[str, Any]:
        """What `rebuild` needs."""
        if isinstance(self.encoder, FrameEncoder):
            return {"context": self.context, "width": self.encoder.width // 3}
        config = self.encoder.network.config.to_dict() | {"_name_or_path": ""}
        return {"context": self.context, "k": self.k, "config": config}


def new(encoder: str, width: int, context: int) -> Network:
    if not encoder:
        return Network(FrameEncoder(width), context)
    from genolib.lm import model

    return Network(PretrainedEncoder(*model.load_encoder(encoder)), context)


def _rebuild(shape: dict[str, Any]) -> Network:
    if "config" not in shape:
        return new("", shape["width"], shape["context"])
    from transformers import AutoConfig, AutoModel

    network = AutoModel.from_config(AutoConfig.for_model(**shape["config"]), trust_remote_code=False)
    return Network(PretrainedEncoder(network.float(), shape["k"]), shape["context"])


@dataclass
class Annotator:
    """`scorer` is None if the training data had no whole genes without introns."""

    network: Network
    scorer: Scorer | None
    folder: Path | None = None

    def save(self, folder: Path, facts: dict[str, Any]) -> None:
        folder.mkdir()
        save_file(checkpoints.on_cpu(self.network.state_dict()), folder / "network.safetensors")
        if self.scorer:
            save_file(checkpoints.on_cpu(self.scorer.state_dict()), folder / "scorer.safetensors")
        card = {"format": FORMAT, "kind": KIND, "network": self.network.describe(), "calls_genes": bool(self.scorer)}
        paths.write_json(folder / saved.CARD, card | facts)


def load(name: str | os.PathLike[str], *, device: str = "auto") -> Annotator:
    """A model from its folder, or from a run of notebook 04."""
    folder, card = saved.find(name, KIND, FORMAT)
    network = checkpoints.restored(_rebuild(card["network"]), folder / "network.safetensors")
    scorer = checkpoints.restored(Scorer(), folder / "scorer.safetensors") if card["calls_genes"] else None
    return Annotator(network.to(pick_device(device)), scorer, folder)
