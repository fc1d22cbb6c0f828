"""GENERator's k-mer tokenizer as a plain transformers tokenizer, so that saved models need no code of ours."""

import json
import os
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from genolib.dna import kmers
from genolib.errors import InputError
from genolib.io import paths
from genolib.lm import layout

_ROLES = {"unk_token": "<oov>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "mask_token": "<mask>"}


class KmerTokenizer(PreTrainedTokenizerFast):
    """Non-overlapping k-mers of DNA or RNA in either case. Bases after the last whole k-mer are dropped.

    `encode` gives the k-mers' ids alone; calling the tokenizer gives a model's input, which starts with <s>.

    >>> KmerTokenizer(k=6).encode("AAAAAATTTTTT")
    [32, 1397]
    >>> KmerTokenizer(k=6)("acgtacgt")["input_ids"]
    [1, 754]
    """

    def __init__(self, k: int = 6, **options: Any) -> None:
        if not 1 <= k <= kmers.MAX_K:
            raise InputError(f"k: {k} is out of range. Give a number from 1 to {kmers.MAX_K}.")
        self.k = k
        self.special_tokens = list(kmers.SPECIALS)
        self.ids_to_tokens = dict(enumerate(kmers.vocabulary(k)))
        self._ids = {token: number for number, token in self.ids_to_tokens.items()}
        defaults = _ROLES | {"model_input_names": ["input_ids", "attention_mask"]}
        super().__init__(tokenizer_object=_backend(k, self._ids), **defaults | options)

    @property
    def vocab(self) -> dict[str, int]:
        return self._ids

    def encode(self, text: Any, text_pair: Any = None, add_special_tokens: bool = False, **options: Any) -> Any:
        if isinstance(text, str) and text.isalpha() and not (text_pair or add_special_tokens or options):
            return kmers.to_ids(kmers.encode(text), self.k).tolist()
        return super().encode(text, text_pair, add_special_tokens=add_special_tokens, **options)

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], **options: Any) -> "KmerTokenizer":  # type: ignore[override]
        """The tokenizer of a folder or hub model in GENERator's layout. None of the model's own code runs."""
        folder = paths.resolve(name)
        return cls(layout.require_kmers(folder if (folder / "vocab.txt").exists() else layout.find(name)), **options)

    def save_pretrained(self, folder: str | os.PathLike[str], *args: Any, **options: Any) -> tuple[str, ...]:  # type: ignore[override]
        files = super().save_pretrained(folder, *args, **options)
        config, listing = Path(folder, "tokenizer_config.json"), Path(folder, "vocab.txt")
        portable = json.loads(config.read_text()) | {"tokenizer_class": "PreTrainedTokenizerFast"}
        config.write_text(json.dumps(portable, indent=2) + "\n")
        listing.write_bytes("".join(f"{token} {number}\n" for token, number in self._ids.items()).encode())
        return (*files, str(listing))


def _backend(k: int, ids: dict[str, int]) -> Tokenizer:
    backend = Tokenizer(models.WordLevel(ids, unk_token="<oov>"))
    spellings = {r"\s": "", "a": "A", "c": "C", "g": "G", "[tuU]": "T"}
    backend.normalizer = normalizers.Sequence([normalizers.Replace(Regex(old), new) for old, new in spellings.items()])
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(f".{{{k}}}"), "removed", invert=True)
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", kmers.BOS)])
    backend.decoder = decoders.Fuse()
    backend.add_special_tokens(list(kmers.SPECIALS))
    return backend
