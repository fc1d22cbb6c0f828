"""k-mer vectors that are sums of vectors for their positioned words of 1 to 4 bases.

4,096 free vectors learn slowly from one genome, since each is seen a few hundred times. Sums share
what they learn, and fold into ordinary matrices, so the saved model is a plain Llama.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from genolib.dna.kmers import FIRST_KMER

_WORD_SIZES = (1, 2, 3, 4)


class _Sum(nn.Module):
    def __init__(self, k: int, width: int, std: float) -> None:
        super().__init__()
        self.k = k
        self.words = [(end - size, end) for end in range(1, k + 1) for size in _WORD_SIZES if size <= end]
        self.parts = nn.ParameterList(
            torch.randn(4 ** (end - start), width) * std / len(self.words) ** 0.5 for start, end in self.words
        )

    def forward(self, specials: Tensor) -> Tensor:
        width = specials.shape[1]
        # The table grows by one base at a time, so only the last additions are at full size.
        table = specials.new_zeros(1, width)
        for (start, _), part in zip(self.words, self.parts, strict=True):
            table = (table.view(4**start, -1, width) + part).view(-1, width)
        return torch.cat([specials, table])

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight[:FIRST_KMER].clone()


def compose(layer: nn.Module, k: int, std: float) -> None:
    """Replace the k-mer rows of an embedding or output layer by fresh sums of parts."""
    parametrize.register_parametrization(layer, "weight", _Sum(k, layer.get_parameter("weight").shape[1], std))


def fold(model: nn.Module) -> None:
    """Turn every composed layer back into an ordinary matrix with the same values."""
    for layer in list(model.modules()):
        if parametrize.is_parametrized(layer, "weight"):
            weight = layer.weight.detach()  # type: ignore[operator]
            parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
            layer.weight = nn.Parameter(weight)
