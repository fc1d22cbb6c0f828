"""The parameters of the language-model notebooks. The defaults are the full runs of params/."""

from dataclasses import dataclass
from typing import Literal

from genolib.dna.kmers import MAX_K
from genolib.errors import InputError
from genolib.io.paths import Paths
from genolib.lm.packing import Batching
from genolib.run.settings import Settings, setting
from genolib.training.settings import LoopSettings

MAX_CONTEXT = 1 << 20


@dataclass(frozen=True, kw_only=True)
class CorpusSettings(Settings):
    sequences: Paths = ""
    k: int = setting(6, 1, MAX_K)
    context: int = setting(1024, 4, MAX_CONTEXT)
    batch_size: int = setting(16, 1)
    export_longalign: bool = False


@dataclass(frozen=True, kw_only=True)
class TrainSettings(LoopSettings):
    sequences: Paths = ""
    eval_sequences: Paths = ""
    test_fraction: float = setting(0.05, 0.0001, 0.45)
    validation_fraction: float = setting(0.025, 0.0001, 0.45)
    eval_bases: int = setting(2_000_000, 1000)
    both_strands: bool = True
    all_phases: bool = True

    k: int = setting(6, 1, MAX_K)
    context: int = setting(128, 4, MAX_CONTEXT)
    layers: int = setting(2, 1)
    width: int = setting(48, 2)
    heads: int = setting(2, 1)
    mlp_width: int = setting(128, 1)
    composed: bool = True

    steps: int = setting(1800, 0)
    learning_rate: float = setting(0.01, 0)
    optimizer: Literal["adamw", "muon"] = "muon"
    bp_start: float = setting(0.7, 0, 1)
    batch_size: int = setting(16, 1)
    batching: Batching = "packed"
    reduction: Literal["auto", "token", "sequence"] = "auto"
    gradient_checkpointing: bool = setting(False, affects_result=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % (2 * self.heads):
            raise InputError(
                f"width: {self.width} does not suit {self.heads} heads. Give a multiple of {2 * self.heads}."
            )
        if self.processes > self.batch_size:
            raise InputError(
                f"batch_size: a step's {self.batch_size} rows cannot keep {self.processes} processes busy. "
                f"Raise it to a multiple of {self.processes}."
            )
