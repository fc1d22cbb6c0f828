"""Encoders: a vector for each residue (or k-mer) of each sequence, whatever else is in the batch."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genolib.dna import kmers
from genolib.errors import InputError
from genolib.io import paths, text
from genolib.lm import layout
from genolib.properties import tokens
from genolib.properties.cleaning import Alphabet

ONE_HOT = "onehot"
_REACH = 2
_LETTERS = 21
_TO_BASE = kmers.encode(tokens.LETTERS)


class Encoder(nn.Module):
    width: int
    k = 1  # letters in a token

    def lengths(self, letters: np.ndarray) -> np.ndarray:
        """How many vectors sequences of these lengths get."""
        return np.maximum(letters // self.k, 1)

    def forward(self, sequences: Sequence[np.ndarray]) -> Tensor:
        """[vectors, width], one sequence after another."""
        raise NotImplementedError


class OneHot(Encoder):
    """A residue and its two neighbours on each side."""

    width = (2 * _REACH + 1) * _LETTERS

    def forward(self, sequences: Sequence[np.ndarray]) -> Tensor:
        windows = [np.lib.stride_tricks.sliding_window_view(np.pad(ids, _REACH), 2 * _REACH + 1) for ids in sequences]
        return torch.from_numpy(np.concatenate(windows)[..., None] == np.arange(3, 3 + _LETTERS)).flatten(1).float()


class Pretrained(Encoder):
    """ESM, ProstT5 or a k-mer model. A sequence longer than its context is read in windows of equal size."""

    def __init__(self, folder: Path, *, pickle: bool = False) -> None:
        import transformers

        from genolib.training import pretrained

        super().__init__()
        kind = kind_of(folder)
        loader = transformers.T5EncoderModel if kind == "t5" else transformers.AutoModel
        self.network = pretrained.network(loader, folder, "encoder", pickle=pickle).eval().requires_grad_(False)
        config, self.is_dna = self.network.config, kind == "dna"
        self.width, self.table = config.hidden_size, np.arange(len(tokens.LETTERS))
        self.marks: tuple[list[int], list[int]]  # the ids before and after a window
        if kind == "dna":
            self.k, self.marks, self.pad = layout.require_kmers(folder), ([kmers.BOS], []), kmers.PAD
            self.window = (layout.card(folder).get("context") or config.max_position_embeddings) - 1
        elif kind == "t5":
            # ProtT5 has the same residue ids, and no prefix.
            self.marks = [tokens.PREFIX] * (config.vocab_size > tokens.PREFIX), [tokens.END]
            self.pad, self.window = tokens.PAD, 2046
        else:
            ids = {word: number for number, word in enumerate("".join(text.lines(folder / "vocab.txt")).split())}
            self.table = np.array([ids[letter] for letter in tokens.LETTERS])
            self.marks, self.pad = ([ids["<cls>"]], [ids["<eos>"]]), ids["<pad>"]
            self.window = config.max_position_embeddings - 4

    def add_lora(self, rank: int) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        inject_adapter_in_model(
            LoraConfig(r=rank, lora_alpha=rank, target_modules=r".*\.(query|value|q|v|q_proj|v_proj)"), self.network
        )

    def forward(self, sequences: Sequence[np.ndarray]) -> Tensor:
        windows = [
            part for ids in map(self._own, sequences) for part in np.array_split(ids, -(-len(ids) // self.window))
        ]
        (before, after), lengths = self.marks, np.array(list(map(len, windows)))[:, None]
        ids = np.full((len(windows), lengths.max() + len(before) + len(after)), self.pad)
        for row, window in zip(ids, windows, strict=True):
            row[: len(before) + len(window) + len(after)] = np.r_[before, window, after]
        places = np.arange(ids.shape[1]) - len(before)
        given: list[Any] = [ids, (places < lengths + len(after)).astype(np.int64), (places >= 0) & (places < lengths)]
        ids_given, mask, own = (torch.from_numpy(x).to(self.network.device) for x in given)
        return self.network(input_ids=ids_given, attention_mask=mask)[0][own]

    def _own(self, ids: np.ndarray) -> np.ndarray:
        if not self.is_dna:
            return self.table[ids]
        return kmers.to_ids(_TO_BASE[ids], self.k) if len(ids) >= self.k else np.array([kmers.OOV])


def kind_of(folder: Path) -> str:
    """esm, t5 or dna."""
    config = paths.read_json(folder / "config.json")
    if layout.kmer_size(folder):
        return "dna"
    if config.get("model_type") == "t5" and config.get("vocab_size", 0) < 1000:
        return "t5"
    words = "".join(text.lines(folder / "vocab.txt")).split() if (folder / "vocab.txt").exists() else []
    if config.get("model_type") == "esm" and {*tokens.LETTERS, "<cls>", "<eos>", "<pad>"} <= set(words):
        return "esm"
    raise InputError(
        f"{paths.shown(folder)}: is no known encoder. Name ESM-2, ProstT5, a run of notebook 02, or onehot."
    )


def alphabet_of(folder: Path | None) -> Alphabet | None:
    """None for onehot, which reads either."""
    return None if folder is None else "dna" if kind_of(folder) == "dna" else "protein"


def batches(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Rows of like length, as many at a time as fit `budget` tokens when padded. The longest go first."""
    order, first = np.argsort(-lengths, kind="stable"), 0
    while first < len(order):
        count = max(budget // (int(lengths[order[first]]) + 2), 1)
        yield order[first : first + count]
        first += count
