"""The built-in network's prediction in C, at its usual width. frames.c says how the weights lie."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from genolib.annotation import codons, encoders
from genolib.annotation.model import BLOCK, Network
from genolib.native import Library, require

library = Library(Path(__file__).parent)
_WIDTH = 16
_MARGIN = 16


def suits(network: Network) -> bool:
    encoder = network.encoder
    if not isinstance(encoder, encoders.FrameEncoder) or encoder.width != 3 * _WIDTH or network.window % BLOCK:
        return False
    return encoder.first.is_cpu and encoder.first.dtype == torch.float32


@torch.no_grad()
def predictor(network: Network) -> Callable[[np.ndarray, np.ndarray], Tensor]:
    """A function with the network's arguments and results, for its present weights. It may be the network itself."""
    if not (suits(network) and library.is_available()):
        return network
    weights = torch.cat([part.flatten() for part in _weights(network)])
    return partial(_predict, weights, weights.new_empty(10 * network.window + 2 * _MARGIN, _WIDTH))


def _weights(network: Any) -> Iterator[Tensor]:
    encoder = network.encoder
    yield from (encoder.pair_vectors(), encoder.from_frame.bias, encoder.from_frame.weight.T)
    for layer in (encoder.near, *encoder.far, encoder.last):
        yield from (layer.bias, layer.weight[:, :, 0].permute(2, 1, 0))
    for layer in encoder.rivals.values():
        yield from (layer.bias, layer.weight.T)
    for head in network.heads:
        # Only the difference of a base's two logits is needed. Each frame adds its part of it.
        bias, matrix = (pad(x[..., 1::2] - x[..., ::2], (0, _WIDTH - network.k)) for x in (head.bias, head.weight.T))
        for part in matrix.split(_WIDTH):
            yield from (bias / 3, part)
    yield from (torch.from_numpy(table).float() for table in (encoders.LOGS, codons.IS_STOP, codons.IS_START))


def _predict(weights: Tensor, scratch: Tensor, bases: np.ndarray, codes: np.ndarray) -> Tensor:
    tokens, rest = divmod(bases.shape[1], encoders.FrameEncoder.k)
    require(not (rest or tokens % BLOCK) and 10 * tokens + 2 * _MARGIN <= len(scratch))
    logits = weights.new_empty(len(bases), 2, bases.shape[1])
    for row, code, out in zip(bases, codes.tolist(), logits, strict=True):
        found = codons.at_each_base(encoders.both_strands(row[None]), code)
        library.call("predict", torch.from_numpy(found), tokens, weights, scratch, out)
    return logits
