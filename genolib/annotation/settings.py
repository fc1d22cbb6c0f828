"""The parameters of notebook 04. The defaults are the full run of params/cds.yaml."""

from dataclasses import dataclass
from typing import Any, Literal

from genolib.annotation.codons import CODES
from genolib.errors import InputError, brief
from genolib.io.paths import Paths
from genolib.run.settings import convert, setting
from genolib.training.settings import LoopSettings

# These choose what is annotated, so a model is shared between runs that differ only in them.
OF_THE_QUERY = ("genome", "annotation", "genetic_code", "circular", "introns")


@dataclass(frozen=True, kw_only=True)
class CdsSettings(LoopSettings):
    genome: Paths = ""
    annotation: Paths = ""
    genetic_code: Any = "auto"
    circular: Any = False
    introns: bool = False

    train_genomes: Paths = ""
    train_annotations: Paths = ""
    shards: Paths = ""
    encoder: str = ""
    width: int = setting(16, 1)
    context: int = setting(512, 32, 1 << 20)
    recode: float = setting(0.7, 0, 1)
    batch_size: int = setting(8, 1)

    steps: int = setting(3000, 0)
    learning_rate: float = setting(0.01, 0)
    optimizer: Literal["adamw", "muon"] = "muon"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, needed in (("annotation", "genome"), ("train_annotations", "train_genomes")):
            if getattr(self, name) and not getattr(self, needed):
                raise InputError(f"{name}: is of no use without `{needed}`. Name that file too.")
        if self.model and self.encoder:
            raise InputError("encoder: a saved `model` has its own. Give only one of the two.")
        codes = self.genetic_code
        object.__setattr__(self, "genetic_code", list(map(_code, codes)) if isinstance(codes, list) else _code(codes))
        names = isinstance(self.circular, list)
        if not names and str(self.circular).lower() not in ("true", "false", "yes", "no"):
            raise InputError(f"circular: cannot use {brief(repr(self.circular), 60)}. Give true, false or [id, id].")
        object.__setattr__(self, "circular", convert("circular", self.circular, Paths if names else bool))

    @property
    def trains(self) -> bool:
        return bool(self.steps or not self.model)

    @property
    def is_demo(self) -> bool:
        return not (self.genome or (self.trains and (self.train_genomes or self.shards)))

    def codes(self, genomes: int) -> list[int]:
        """Each genome's genetic code, or 0 to go by its files."""
        given = self.genetic_code if isinstance(self.genetic_code, list) else [self.genetic_code] * genomes
        if len(given) != genomes:
            raise InputError(
                f"genetic_code: lists {len(given)} codes for {genomes} genomes. Give one, or one for each."
            )
        return [0 if code == "auto" else code for code in given]


def _code(given: object) -> int | str:
    choices: dict[str, int | str] = {"auto": "auto"} | {str(code): code for code in CODES}
    if (word := str(given).strip().lower()) not in choices:
        raise InputError(f"genetic_code: cannot use {brief(repr(given), 60)}. Give one of {', '.join(choices)}.")
    return choices[word]
