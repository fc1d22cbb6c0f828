"""The parameters of every notebook that trains."""

from dataclasses import dataclass
from typing import Literal

from genolib.run.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class DeviceSettings(Settings):
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"


@dataclass(frozen=True, kw_only=True)
class LoopSettings(DeviceSettings):
    model: str = ""
    steps: int = setting(1000, 0)
    learning_rate: float = setting(1e-3, 0)
    optimizer: Literal["adamw", "muon"] = "adamw"
    weight_decay: float = setting(0.1, 0)
    warmup: float = setting(0.03, 0, 1)
    clip: float = setting(1.0, 0)
    evaluate_every: int = setting(0, 0)
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    # These divide up or save the same work, so they move nothing but rounding.
    accumulation: int = setting(1, 1, affects_result=False)
    processes: int = setting(1, 1, affects_result=False)
    accelerate_config: str = setting("", affects_result=False)
    checkpoint_every: int = setting(200, 0, affects_result=False)
