"""Find the run folders to compare."""

from dataclasses import dataclass
from pathlib import Path

from genolib import lm
from genolib.errors import InputError
from genolib.io import paths
from genolib.run import folder
from genolib.run.folder import Input, Run
from genolib.run.settings import Settings

_NAME = "compare"
_READ = ("run.json", "params.yaml", "metrics.json", "history.jsonl")


@dataclass(frozen=True, kw_only=True)
class CompareSettings(Settings):
    runs: paths.Paths = ""


def _runs_in(path: Path) -> list[Path]:
    files = [path / "run.json"] if (path / "run.json").exists() else sorted(path.glob("*/run.json"))
    # Other programs write a run.json too.
    ours = (file for file in files if isinstance(record := paths.read_json(file), dict) and "identity" in record)
    return [file.parent for file in ours if paths.read_json(file, folder.FORMAT)["workflow"] != _NAME]


def _tiny_run(learning_rate: float, seed: int) -> Path:
    shape = {"k": 3, "context": 32, "layers": 1, "width": 16, "mlp_width": 32, "eval_bases": 20_000}
    run = lm.start_training(lm.TrainSettings(steps=60, learning_rate=learning_rate, seed=seed, **shape))
    data = lm.load_data(run)
    result = lm.evaluate(run, data, lm.train(run, data))
    run.finish(result.metrics, f"A tiny run: {result.headline}")
    return run.path


def start(settings: CompareSettings) -> Run[CompareSettings]:
    """Find the runs, making two tiny ones if none were named and there are none, and open a run folder."""
    named = paths.expand(settings.runs) if settings.runs else [folder.runs_root()]
    found = list(dict.fromkeys(run for path in named for run in _runs_in(path)))
    if not found and settings.runs:
        raise InputError(f"{paths.shown(named[0])}: holds no run. Name run folders, or the folder that they are in.")
    found = found or [_tiny_run(rate, settings.seed) for rate in (0.001, 0.01)]
    inputs = [
        Input(
            run, paths.fingerprint([run.name, *(paths.checksum(run / name) for name in _READ if (run / name).exists())])
        )
        for run in found
    ]
    return Run(_NAME, settings, {"runs": inputs}, ["runs.tsv"])
