"""Generation with a key-value cache, in batches.

Bases left over after a prompt's last whole k-mer restrict the next token, so the frame is kept. When
the context is full, the cache is rebuilt from its latest part.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal, TypeVar, get_args

import numpy as np
import torch

from genolib.dna import kmers
from genolib.errors import InputError
from genolib.lm.model import LanguageModel
from genolib.lm.use.given import Model, Sequences, codes_of, dna_model

Decoding = Literal["token", "base"]
T = TypeVar("T")
_CACHED_TOKENS = 16_384


@dataclass(frozen=True)
class Generator:
    model: LanguageModel
    k: int
    temperature: float = 0.0  # 0 is greedy
    top_p: float = 1.0
    decoding: Decoding = "token"
    seed: int = 0
    batch_size: int = 0  # 0 follows the context

    def __post_init__(self) -> None:
        if self.decoding not in get_args(Decoding) or self.temperature < 0 or not 0 <= self.top_p <= 1:
            raise InputError("Give decoding as token or base, temperature from 0 up, and top_p from 0 to 1.")

    def continuations(self, prompts: Iterable[tuple[T, np.ndarray]], bases: int) -> Iterator[tuple[T, np.ndarray]]:
        """Each tag with exactly `bases` new base codes, in order."""
        prompts, copies = iter(prompts), Counter[int]()
        while batch := list(islice(prompts, self.batch_size or max(_CACHED_TOKENS // self.model.context, 1))):
            rngs = []
            for _, codes in batch if self.temperature else ():
                # A prompt's draws follow from its own bases, whatever else is in the file; its copies differ.
                copies[key := zlib.crc32(codes.tobytes())] += 1
                rngs.append(np.random.default_rng([self.seed, key, copies[key]]))
            new = self._batch([codes for _, codes in batch], bases, rngs)
            yield from zip((tag for tag, _ in batch), new, strict=True)

    @cached_property
    def _spelling(self) -> np.ndarray:
        return kmers.to_codes(np.arange(4**self.k) + kmers.FIRST_KMER, self.k)

    @torch.no_grad()
    def _batch(self, prompts: list[np.ndarray], bases: int, rngs: list[np.random.Generator]) -> list[np.ndarray]:
        k, context, device = self.k, self.model.context, self.model.network.device
        leftovers = [codes[len(codes) - len(codes) % k :] for codes in prompts]
        rows = [kmers.to_ids(codes[max(len(codes) // k - context, 0) * k :], k).tolist() for codes in prompts]
        # Enough for the longest possible leftover, so that no row's schedule depends on its neighbours.
        steps = -(-(bases + k - 1) // k)
        stride = min(max(context // 4, 1), steps)
        for step in range(steps):
            if step % stride == 0:
                kept = [[kmers.BOS, *row[max(len(row) - (context - stride), 0) :]] for row in rows]
                width = max(map(len, kept))
                ids = torch.tensor([[kmers.PAD] * (width - len(row)) + row for row in kept], device=device)
                mask, cache = (ids != kmers.PAD).long(), dict[str, object]()
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            output = self.model.network(
                ids, attention_mask=mask, position_ids=positions, use_cache=True, logits_to_keep=1, **cache
            )
            # transformers is renaming this field.
            cache = {name: output[name] for name in ("cache", "past_key_values") if name in output.keys()}  # noqa: SIM118
            logits = output.logits[:, -1, kmers.FIRST_KMER : kmers.FIRST_KMER + 4**k].cpu().double().numpy()
            for row, leftover in enumerate(leftovers if step == 0 else ()):
                known = np.flatnonzero(leftover != kmers.UNKNOWN)
                logits[row, (self._spelling[:, known] != leftover[known]).any(1)] = -np.inf
            chosen = self._choose(logits, rngs) + kmers.FIRST_KMER
            for history, token in zip(rows, chosen.tolist(), strict=True):
                history.append(token)
            ids, mask = torch.from_numpy(chosen)[:, None].to(device), torch.nn.functional.pad(mask, (0, 1), value=1)
        new = (kmers.to_codes(np.array(row[-steps:]), k).ravel() for row in rows)
        return [codes[len(leftover) :][:bases] for codes, leftover in zip(new, leftovers, strict=True)]

    def _choose(self, logits: np.ndarray, rngs: list[np.random.Generator]) -> np.ndarray:
        """[rows, 4**k] to each row's k-mer, as its value in base 4."""
        if self.decoding == "token":
            return self._draw(logits, rngs)
        p, value = np.exp(logits - logits.max(1, keepdims=True)), np.zeros(len(logits), np.int64)
        for place in range(self.k):
            with np.errstate(divide="ignore"):
                value = 4 * value + self._draw(np.log(p.reshape(len(p), 4**place, 4, -1).sum((1, 3))), rngs)
        return value

    def _draw(self, logits: np.ndarray, rngs: list[np.random.Generator]) -> np.ndarray:
        if not self.temperature:
            return logits.argmax(1)
        logits = (logits - logits.max(1, keepdims=True)) / self.temperature
        if self.top_p < 1:
            falling = -np.sort(-logits, 1)
            mass = np.exp(falling).cumsum(1)
            last = (mass < self.top_p * mass[:, -1:]).sum(1, keepdims=True)
            logits = np.where(logits >= np.take_along_axis(falling, last, 1), logits, -np.inf)
        # Gumbel noise, since with 4,096 steps in a cumulative sum, rounding would often move a draw.
        return (logits + np.stack([rng.gumbel(size=logits.shape[1]) for rng in rngs])).argmax(1)


def generate(
    model: Model,
    prompts: Sequences,
    bases: int,
    *,
    temperature: float = 0.0,
    top_p: float = 1.0,
    decoding: Decoding = "token",
    seed: int = 0,
    batch_size: int = 0,
) -> list[str]:
    """Exactly `bases` new bases for each prompt. A temperature of 0 is greedy."""
    if bases < 1:
        raise InputError(f"bases: {bases} is out of range. Give a number of at least 1.")
    generator = Generator(*dna_model(model), temperature, top_p, decoding, seed, batch_size)
    return [kmers.decode(new) for _, new in generator.continuations(enumerate(codes_of(prompts)), bases)]
