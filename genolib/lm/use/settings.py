"""The parameters of notebook 03."""

from dataclasses import dataclass
from typing import Literal

from genolib.dna.kmers import MAX_K
from genolib.errors import InputError
from genolib.io.paths import Paths
from genolib.lm.settings import MAX_CONTEXT, TrainSettings
from genolib.run.settings import setting
from genolib.training.settings import DeviceSettings


@dataclass(frozen=True, kw_only=True)
class UseSettings(DeviceSettings):
    model: str = ""
    demo_steps: int = setting(TrainSettings.steps, 0)
    context: int = setting(0, 0, MAX_CONTEXT)
    batch_tokens: int = setting(4096, 1, affects_result=False)

    sequences: Paths = ""
    track: bool = False
    pooling: Literal["mean", "last"] = "mean"
    recovery_prompts: int = setting(2000, 0)

    reference: Paths = ""
    variants: Paths = ""
    labels: str = ""
    variant_method: Literal["two_sided", "upstream"] = "two_sided"
    flank: int = setting(0, 0, 1_000_000)
    phases: int = setting(0, 0, MAX_K)
    region: str = ""

    prompts: Paths = ""
    generate_bases: int = setting(300, 1)
    temperature: float = setting(1.0, 0)
    top_p: float = setting(1.0, 0, 1)
    decoding: Literal["token", "base"] = "token"

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.context < 4:
            raise InputError(f"context: {self.context} is too short. Give 4 or more, or 0 for the model's own.")
        for name, needed in (("variants", "reference"), ("region", "reference"), ("labels", "variants")):
            if getattr(self, name) and not getattr(self, needed):
                raise InputError(f"{name}: is of no use without `{needed}`. Name that file too.")
        if self.reference and not (self.variants or self.region):
            raise InputError(
                "reference: needs `variants` or `region`. To score the genome itself, name it as `sequences`."
            )

    @property
    def is_demo(self) -> bool:
        return not (self.sequences or self.reference or self.prompts)
