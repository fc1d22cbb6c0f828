"""loss.c, in the place of `softmax.Softmax`."""

import torch
from torch import Tensor

from genolib.dna import kmers
from genolib.lm.native import library
from genolib.lm.softmax import SMALLEST, Rows
from genolib.native import require


def suits(weight: Tensor, targets: Tensor, k: int | None) -> bool:
    """C checks no bounds, so ids outside the vocabulary are left to torch, which refuses them."""
    usual = weight.is_cpu and targets.is_cpu and weight.dtype == torch.float32 and len(targets)
    if torch.compiler.is_compiling() or not usual:
        return False
    lowest, highest = map(int, targets.aminmax())
    fits = not k or (k <= kmers.MAX_K and kmers.FIRST_KMER + 4**k <= len(weight))
    return fits and lowest >= 0 and highest < len(weight) and library.is_available()


def differentiate(logits: Tensor, targets: Tensor, learning: bool, *, k: int | None, specials_as_a: bool) -> Rows:
    require(targets.shape == logits.shape[:1])
    likelihoods, masses = logits.new_empty(len(logits), k or 1), logits.new_empty(len(logits), 1)
    options = k or 0, kmers.FIRST_KMER, specials_as_a, learning, SMALLEST
    library.call("differentiate", logits, targets.long().contiguous(), likelihoods, masses, *logits.shape, *options)
    return Rows(likelihoods, logits, masses)
