"""The parameters of notebook 05. The defaults are the full run of params/properties.yaml."""

from dataclasses import dataclass
from typing import Any, Literal

from genolib.errors import InputError, brief
from genolib.io.paths import Paths
from genolib.run.settings import convert, setting
from genolib.training.settings import LoopSettings

# These choose what is done with a model, so one is shared between runs that differ only in them.
OF_THE_QUERY = ("predict", "export_cache")
_TYPES = {"": "", "auto": "", "bool": "bool", "binary": "bool", "float": "float", "number": "float"}
_TYPES |= dict.fromkeys(("class", "classes", "int", "multiclass"), "int")


@dataclass(frozen=True, kw_only=True)
class PropertySettings(LoopSettings):
    data: Paths = ""
    tasks: Any = ""
    missing_labels: Any = ""
    skip_invalid: bool = False
    max_length: int = setting(0, 0, 1_000_000)
    predict: Paths = ""
    export_cache: bool = False

    split: Literal["hash", "cluster", "shuffle", "column"] = "hash"
    train_fraction: float = setting(0.8, 0, 1)
    validation_fraction: float = setting(0.1, 0, 1)
    test_fraction: float = setting(0.1, 0, 1)
    split_column: str = "split"
    identity: float = setting(0.4, 0, 1)
    clusters: str = ""

    encoder: str = "facebook/esm2_t6_8M_UR50D"
    allow_pickle: bool = setting(False, affects_result=False)
    lora_rank: int = setting(0, 0)
    batch_tokens: int = setting(2048, 1, affects_result=False)
    adapter_width: int = setting(32, 1)
    head_width: int = setting(256, 1)
    dropout: float = setting(0.4, 0, 0.99)
    class_weights: bool = True
    blend: bool = True

    steps: int = setting(3000, 0)
    batch_size: int = setting(32, 1)
    learning_rate: float = setting(0.0007, 0)
    warmup: float = setting(0.01, 0, 1)
    patience: int = setting(6, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if abs(sum(self.fractions) - 1) > 1e-8:
            raise InputError(
                f"train_fraction: with validation_fraction and test_fraction it sums to {sum(self.fractions):g}. "
                "Give three that sum to 1."
            )
        if self.clusters and self.split != "cluster":
            raise InputError("clusters: is of no use without `split: cluster`. Set that too.")
        if self.lora_rank and self.encoder == "onehot":
            raise InputError("lora_rank: the onehot encoder has no weights to tune. Set it to 0.")
        if isinstance(self.tasks, dict):
            object.__setattr__(self, "tasks", [f"{name}:{kind or ''}" for name, kind in self.tasks.items()])
        for name in ("tasks", "missing_labels"):
            object.__setattr__(self, name, _words(name, getattr(self, name)))

    @property
    def fractions(self) -> tuple[float, float, float]:
        return self.train_fraction, self.validation_fraction, self.test_fraction

    @property
    def trains(self) -> bool:
        return bool(self.steps or not self.model)

    @property
    def chosen_tasks(self) -> dict[str, str]:
        """Each named task with its dtype, which is empty if it is to be inferred."""
        pairs = ((item, *item.rpartition(":")[::2]) for item in self.tasks)
        return dict(
            (name.strip(), _TYPES[kind.strip().lower()]) if name and kind.strip().lower() in _TYPES else (item, "")
            for item, name, kind in pairs
        )


def _words(name: str, given: Any) -> list[str]:
    """A list, or text with commas. In a list, YAML reads `a: float` as a mapping."""
    items = given if isinstance(given, list | tuple) else given.split(",") if isinstance(given, str) else [given]
    words = []
    for item in items:
        if isinstance(item, dict):
            words += [f"{key}:{kind or ''}" for key, kind in item.items()]
        elif name == "missing_labels" and type(item) in (int, float):
            words.append(str(item))
        elif isinstance(item, list):
            raise InputError(f"{name}: cannot use {brief(repr(item), 60)}. Give a flat list of names.")
        else:
            words.append(convert(name, item, str).strip())
    return list(filter(None, words))
