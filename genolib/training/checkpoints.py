"""Checkpoints: a folder a step, renamed into place when whole. The older one goes only after that.

Batches and random numbers follow from the seed and the step, so neither needs saving.
"""

import dataclasses
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from accelerate import Accelerator, DistributedType
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from genolib.errors import InputError, brief
from genolib.io import paths

FORMAT = 1
M = TypeVar("M", bound=nn.Module)


@dataclass
class State:
    """How far training has come."""

    step: int = 0
    finished: bool = False  # at the last step, or earlier for want of progress
    best_step: int = 0
    best_loss: float | None = None
    seconds: float = 0.0  # spent in training steps, without validation or saving
    items: float = 0.0  # what the objective counts for throughput
    history: list[dict[str, float]] = field(default_factory=list)


def is_sharded(accelerator: Accelerator) -> bool:
    return accelerator.distributed_type in (DistributedType.FSDP, DistributedType.DEEPSPEED)


def latest(folder: Path) -> Path | None:
    return max(folder.glob("checkpoints/step-*"), default=None)


def read_state(checkpoint: Path) -> State:
    return State(**paths.read_json(checkpoint / "state.json", FORMAT)["state"])


def read_tensors(file: Path, cure: str = "Delete the checkpoints folder to start again.") -> dict[str, Tensor]:
    try:
        # A copy, since the file is deleted when the next checkpoint is whole.
        return {name: tensor.clone() for name, tensor in load_file(file).items()}
    except (OSError, SafetensorError) as error:
        raise InputError(f"{paths.shown(file)}: cannot be read ({brief(error, 80)}). {cure}") from None


def restored(module: M, file: Path) -> M:
    """The module with a saved model's weights, ready to predict."""
    module.load_state_dict(read_tensors(file, "Copy the model again, whole."))
    return module.eval()


def on_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


@dataclass
class Store:
    folder: Path
    accelerator: Accelerator
    module: nn.Module
    optimizers: list[Optimizer]

    def save(self, state: State, best: dict[str, Tensor]) -> None:
        """Every process calls this. The final checkpoint needs only the best weights."""
        target = self.folder / "checkpoints" / f"step-{state.step:010d}"
        main, sharded = self.accelerator.is_main_process, is_sharded(self.accelerator)
        with paths.atomic(target) if main else nullcontext(paths.partial(target)) as scratch:
            if main:
                scratch.mkdir(parents=True)
                paths.write_json(scratch / "state.json", {"format": FORMAT, "state": dataclasses.asdict(state)})
                save_file(best, scratch / "best.safetensors")
            if sharded and not state.finished:
                self.accelerator.wait_for_everyone()
                self.accelerator.save_state(str(scratch / "sharded"))
                self.accelerator.wait_for_everyone()
            elif main and not state.finished:
                save_file(on_cpu(self.module.state_dict()), scratch / "weights.safetensors")
                moments = {
                    f"{number}.{index}.{name}": value
                    for number, optimizer in enumerate(self.optimizers)
                    for index, values in optimizer.state_dict()["state"].items()
                    for name, value in values.items()
                }
                save_file(on_cpu(moments), scratch / "optimizer.safetensors")
        if main:
            for older in {*target.parent.glob("step-*"), *target.parent.glob(".step-*")} - {target}:
                paths.remove(older)

    def load(self, checkpoint: Path) -> tuple[State, dict[str, Tensor]]:
        if (checkpoint / "sharded").exists() != is_sharded(self.accelerator):
            raise InputError(
                f"{paths.shown(checkpoint)}: was saved under another accelerate_config. Resume with the same one."
            )
        if is_sharded(self.accelerator):
            self.accelerator.load_state(str(checkpoint / "sharded"))
        else:
            self.module.load_state_dict(read_tensors(checkpoint / "weights.safetensors"))
            states: list[dict[int, Any]] = [{} for _ in self.optimizers]
            for key, value in read_tensors(checkpoint / "optimizer.safetensors").items():
                number, index, name = key.split(".")
                states[int(number)].setdefault(int(index), {})[name] = value
            for optimizer, state in zip(self.optimizers, states, strict=True):
                optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        best = read_tensors(checkpoint / "best.safetensors") if self.accelerator.is_main_process else {}
        return read_state(checkpoint), best
