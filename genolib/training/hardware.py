"""What `device` and `precision` mean on this machine."""

import torch

from genolib.errors import InputError


def pick_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = "cuda" if present["cuda"] else "cpu"
    if not present.get(name.partition(":")[0]):
        raise InputError(
            f"device: PyTorch finds no {name} device here. Set device: cpu, or install a GPU build of torch."
        )
    return torch.device(name)


def pick_precision(name: str, device: torch.device) -> str:
    """`auto` is bf16 only where the hardware has it: emulated, it is 2 to 3 times slower than fp32."""
    if name != "auto":
        return name
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    # Without AMX, a CPU's bf16 products save about what the casts cost.
    return "bf16" if device.type == "cpu" and torch.cpu.get_capabilities().get("amx_bf16") else "fp32"


def describe(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
