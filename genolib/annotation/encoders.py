"""Encoders: [rows, bases] of base codes to [2, rows, tokens, width], a state for each strand and token.

The minus strand's states are in the coordinates of the row, like its labels.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, embedding

from genolib.annotation import codons
from genolib.dna import kmers

_POOL = 4
# For doubled distances. Beyond 400 codons they are all alike.
LOGS = np.log1p(np.arange(801, dtype=np.float32)) / 2 - 2
FRAME_FEATURES = 6


def both_strands(bases: np.ndarray) -> np.ndarray:
    """[rows, bases] to [2 * rows, bases]: the rows, then each one's reverse complement."""
    return np.concatenate([bases, kmers.reverse_complement(bases.ravel()).reshape(bases.shape)[::-1]])


def frame_inputs(bases: np.ndarray, codes: np.ndarray) -> tuple[Tensor, Tensor]:
    """For [2 * rows, 3 frames, tokens]: the token's two codons as one id, and what its open frame is like."""
    strands, codes = both_strands(bases), np.tile(codes, 2)
    found = np.empty_like(strands)
    for code in np.unique(codes).tolist():
        found[codes == code] = codons.at_each_base(strands[codes == code], code)
    frames = np.ascontiguousarray(found.reshape(len(found), -1, 3).swapaxes(1, 2))
    # Places are doubled, so that the lowest bit can tell an unknown codon or an edge from a stop.
    count, unknown = frames.shape[2], frames == codons.UNKNOWN
    places, closed = 2 * np.arange(count, dtype=np.int32), codons.IS_STOP.take(frames) | unknown
    marks = places + unknown
    before = np.maximum.accumulate(np.where(closed, marks, -1), 2)
    after = np.minimum.accumulate(np.where(closed, marks, 2 * count + 1)[..., ::-1], 2)[..., ::-1]
    start = np.maximum.accumulate(np.where(codons.IS_START.take(frames), places, -2), 2)[..., ::2]
    here, before, after = places[::2], before[..., ::2], after[..., ::2]
    features = np.empty((FRAME_FEATURES, *before.shape), np.float32)
    distances = here - before + 1, after - here, after - before + 1, np.maximum(start - before, 0)
    for row, distance in zip(features, distances, strict=False):
        LOGS.take(distance, mode="clip", out=row)
    features[4:] = before & 1, after & 1
    pairs = frames[..., ::2].astype(np.int64) * (codons.UNKNOWN + 1) + frames[..., 1::2]
    return torch.from_numpy(pairs), torch.from_numpy(features)


class _Convolution(nn.Module):
    """A residual layer over [..., tokens, width]."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.weight = nn.Parameter(torch.randn(width, width, 1, 3) * 0.5 / math.sqrt(3 * width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        # As an image with its channels last, which needs no copy.
        image = x.relu().permute(0, 3, 1, 2)
        return x + conv2d(image, self.weight, self.bias, 1, (0, self.dilation), (1, self.dilation)).permute(0, 2, 3, 1)


class FrameEncoder(nn.Module):
    """The built-in network. All six reading frames go through the same weights, so each gene teaches all of them.

    Its long reach runs at a quarter of the tokens, where the frames also see each other. frames.c repeats it.
    """

    k = 6

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width, size = 3 * width, codons.UNKNOWN + 1
        self.first, self.second = (nn.Parameter(torch.randn(size, width) * 0.3) for _ in range(2))
        self.pair = nn.Parameter(torch.zeros(size * size, 4))
        self.from_pair, self.from_frame = nn.Linear(4, width, bias=False), nn.Linear(FRAME_FEATURES, width)
        self.near, self.last = _Convolution(width, 1), _Convolution(width, 1)
        self.far = nn.ModuleList(_Convolution(width, dilation) for dilation in (1, 2, 4, 8, 16, 1))
        self.rivals = nn.ModuleDict({str(layer): nn.Linear(2 * width, width) for layer in (1, 4)})

    def pair_vectors(self) -> Tensor:
        return (self.first[:, None] + self.second).flatten(0, 1) + self.from_pair(self.pair)

    def forward(self, bases: np.ndarray, codes: np.ndarray) -> Tensor:
        pairs, features = (x.to(self.first.device) for x in frame_inputs(bases, codes))
        fine = self.near(embedding(pairs, self.pair_vectors()) + self.from_frame(features.movedim(0, -1)))
        coarse = fine.relu().unflatten(2, (-1, _POOL)).sum(3) / _POOL
        for number, layer in enumerate(self.far):
            coarse = layer(coarse)
            if str(number) in self.rivals:
                own = coarse.relu().sum(1, keepdim=True) / 3
                other = own.roll(len(bases), 0).flip(2)
                coarse = coarse + self.rivals[str(number)](torch.cat([own, other], 3))
        fine = self.last((fine.unflatten(2, (-1, _POOL)) + coarse[:, :, :, None]).flatten(2, 3)).relu()
        plus, minus = fine.transpose(1, 2).chunk(2)
        return torch.stack([plus, minus.flip(1)]).flatten(3)


class PretrainedEncoder(nn.Module):
    """A transformers model with GENERator's vocabulary. A causal one reads each strand in its own direction."""

    def __init__(self, network: Any, k: int) -> None:
        super().__init__()
        self.network, self.k, self.width = network.eval(), k, network.config.hidden_size
        with torch.no_grad():
            ids = torch.tensor([[kmers.BOS, 32, 33], [kmers.BOS, 32, 34]], device=network.device)
            one, other = self._states(ids)[:, 1]
        self.causal = torch.allclose(one, other, atol=1e-6)

    def _states(self, ids: Tensor) -> Tensor:
        return self.network(input_ids=ids)[0]

    def forward(self, bases: np.ndarray, codes: np.ndarray) -> Tensor:
        strands = both_strands(bases) if self.causal else bases
        ids = kmers.to_ids(strands.ravel(), self.k).reshape(len(strands), -1)
        ids = np.pad(ids, ((0, 0), (1, 0)), constant_values=kmers.BOS)
        states = self._states(torch.from_numpy(ids).to(self.network.device))[:, 1:]
        if not self.causal:
            return states.expand(2, -1, -1, -1)
        plus, minus = states.chunk(2)
        return torch.stack([plus, minus.flip(1)])
