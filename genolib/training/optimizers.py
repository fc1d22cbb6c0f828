"""AdamW, Muon for the matrices inside a network, and the learning-rate schedule."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from genolib.training.settings import LoopSettings

_DECAY_SHARE = 0.7


def schedule(step: int, settings: LoopSettings) -> float:
    """The learning rate: a linear warm-up, a plateau, and a linear decay to zero."""
    rising = (step + 1) / max(settings.warmup * settings.steps, 1)
    falling = (settings.steps - step) / max(_DECAY_SHARE * settings.steps, 1)
    return settings.learning_rate * min(rising, 1, falling)


def inner_matrices(module: nn.Module) -> list[nn.Parameter]:
    """The weights of linear and convolutional layers, without look-up tables and narrow output layers."""
    tables = {id(layer.weight) for layer in module.modules() if isinstance(layer, nn.Embedding)}
    weights = (p for name, p in module.named_parameters() if name.endswith("weight") and id(p) not in tables)
    return [p for p in weights if p.ndim >= 2 and min(p.shape[:2]) >= 16]


def build(module: nn.Module, inner: Iterable[nn.Parameter], settings: LoopSettings) -> list[torch.optim.Optimizer]:
    """`inner` are the hidden matrices: they alone have weight decay, and may use Muon."""
    matrices = [p for p in inner if p.requires_grad]
    taken = set(map(id, matrices))
    others = [p for p in module.parameters() if p.requires_grad and id(p) not in taken]
    groups: list[dict[str, Any]] = [{"params": others, "weight_decay": 0.0}]
    muon: list[torch.optim.Optimizer] = []
    if matrices and settings.optimizer == "muon":
        muon.append(Muon(matrices, settings.weight_decay))
    elif matrices:
        groups.append({"params": matrices, "weight_decay": settings.weight_decay})
    return [torch.optim.AdamW(groups, settings.learning_rate, betas=(0.9, 0.98), fused=True), *muon]


class Muon(torch.optim.Optimizer):
    """Momentum, made orthogonal and scaled to AdamW's step size, so one learning rate serves both.

    torch.optim.Muon takes the same step a matrix at a time and in bf16, which most CPUs only emulate.
    """

    def __init__(self, matrices: list[nn.Parameter], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        alike = defaultdict(list)
        for p in group["params"]:
            if p.grad is not None:
                if not self.state[p]:
                    self.state[p]["momentum"] = torch.zeros_like(p)
                alike[p.shape].append(p)
        for matrices in alike.values():
            momenta = [self.state[p]["momentum"].lerp_(p.grad, 0.05) for p in matrices]
            updates = torch.stack([p.grad for p in matrices]).lerp_(torch.stack(momenta), 0.95).flatten(2)
            size = 0.2 * max(updates.shape[1:]) ** 0.5 * group["lr"]
            for p, update in zip(matrices, _orthogonal(updates), strict=True):
                p.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(p.shape), alpha=size)


def _orthogonal(x: Tensor) -> Tensor:
    """Push the singular values of [matrices, rows, columns] towards 1 by five Newton-Schulz steps."""
    if x.shape[1] > x.shape[2]:
        return _orthogonal(x.mT).mT
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
