"""The parameters of notebook 06. The defaults are the full run of params/locate.yaml."""

from dataclasses import dataclass
from typing import Literal

from genolib.errors import InputError
from genolib.io.paths import Paths
from genolib.run.settings import setting
from genolib.training.settings import LoopSettings


@dataclass(frozen=True, kw_only=True)
class LocateSettings(LoopSettings):
    genotypes: Paths = ""
    samples: Paths = ""
    coordinates: Literal["degrees", "planar"] = "degrees"
    ploidy: int = setting(2, 1, 120)
    min_mac: int = setting(2, 0)
    max_missing: float = setting(0.5, 0, 1)
    max_snps: int = setting(0, 0)

    method: Literal["auto", "kernel", "network"] = "auto"
    folds: int = setting(5, 2, 100)
    sample_weights: Literal["none", "density", "histogram"] = "none"
    site_distance: float = setting(0.0, 0)
    window_bases: int = setting(0, 0)

    layers: int = setting(8, 1)
    width: int = setting(256, 1)
    dropout: float = setting(0.25, 0, 0.99)
    masking: float = setting(0.5, 0, 0.99)
    steps: int = setting(2000, 0)
    batch_size: int = setting(32, 1)
    learning_rate: float = setting(0.0005, 0)
    warmup: float = setting(0.005, 0, 1)
    patience: int = setting(5, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples and not self.genotypes:
            raise InputError("samples: is of no use without `genotypes`. Name that file too.")
        if self.genotypes and not (self.samples or self.model):
            raise InputError("genotypes: needs `samples`, the table of known places, or a saved `model`. Name one.")
        if self.method == "network" and not (self.steps or self.model):
            raise InputError("steps: with 0, the network would not be trained. Give more, or a saved `model`.")
        if self.model and self.window_bases:
            raise InputError(
                "window_bases: windows are fitted anew, and a saved `model` is only applied. Give one of them."
            )
