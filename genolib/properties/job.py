"""Open a run of notebook 05."""

from pathlib import Path
from typing import Any

from genolib import datasets
from genolib.lm import layout
from genolib.properties import embeddings, encoders, model
from genolib.properties.settings import OF_THE_QUERY, PropertySettings
from genolib.run import saved
from genolib.run.folder import Run, bundled, files_named
from genolib.training import launch

_OUTPUTS = (
    "labels.duckdb",
    "tokens",
    "splits.tsv",
    "split.npy",
    embeddings.FILE,
    "model",
    "predictions.tsv",
    "tokens.pt",
)


def start(settings: PropertySettings) -> Run[PropertySettings]:
    """Check that the inputs are there, and open the run folder."""
    s = settings
    launch.check(s)
    inputs = {name: files_named(getattr(s, name)) for name in ("data", "predict", "clusters")}
    if s.trains and not s.data:
        inputs["data"] = bundled([datasets.PEPTIDES])
    inputs["model"] = saved.as_input(s.model, model.KIND, model.FORMAT)
    own = "" if s.model or s.encoder == encoders.ONE_HOT else s.encoder
    inputs["encoder"] = layout.as_input(own, pickle=s.allow_pickle)
    for item in inputs["encoder"]:
        encoders.kind_of(item.path)
    return Run("properties", s, inputs, [*_OUTPUTS, *launch.OUTPUTS])


def encoder_folder(s: PropertySettings) -> Path | None:
    if s.model:
        return model.encoder_in(saved.find(s.model, model.KIND, model.FORMAT)[0])
    return None if s.encoder == encoders.ONE_HOT else layout.find(s.encoder, pickle=s.allow_pickle)


def starting_card(s: PropertySettings) -> dict[str, Any]:
    return saved.find(s.model, model.KIND, model.FORMAT)[1] if s.model else {}


def model_key(run: Run[PropertySettings]) -> dict[str, object]:
    return {name: value for name, value in run.identity.items() if name not in OF_THE_QUERY}
