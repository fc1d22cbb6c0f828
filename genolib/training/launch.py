"""Run the loop in this process, or in several under torchrun.

Several run in a subprocess, because forking from a kernel hangs once it has run a threaded backward
pass. papermill does not pass signals on, so the workers watch a pipe from here instead.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from genolib.errors import InputError, brief
from genolib.io import paths
from genolib.run.folder import Run, work_lock
from genolib.run.progress import Progress
from genolib.run.saved import CARD
from genolib.training import checkpoints, hardware
from genolib.training.loop import Loop, Objective, make_accelerator
from genolib.training.settings import LoopSettings

OUTPUTS = ("history.jsonl", "checkpoints", "workers.log")
Build = Callable[[Any, Path], Objective]


class WorkerError(RuntimeError):
    """A training process failed; workers.log has its traceback."""

    _render_traceback_ = InputError._render_traceback_


def check(settings: LoopSettings) -> None:
    """Refuse hardware settings that cannot work, before any data is read."""
    device = hardware.pick_device(settings.device)
    if device.type != "cpu" and settings.processes > (found := max(torch.cuda.device_count(), 1)):
        raise InputError(f"processes: {settings.processes} need as many GPUs, and there are {found}. Lower it.")
    if settings.accelerate_config:
        paths.expand(settings.accelerate_config)


def has_model(run: Run, key: object) -> bool:
    """Whether the run has its model, or could take it from a run that trained one under the same `key`."""
    if not (run / "model").exists() and key and run.reuse("model", key):
        history = paths.read_json(run / "model" / CARD).get("history", [])
        paths.write_text(run / "history.jsonl", "".join(json.dumps(record) + "\n" for record in history))
    return (run / "model").exists()


def reporter(steps: int) -> Callable[[dict[str, float]], None]:
    progress = Progress("Step", steps)
    return lambda record: progress.update(int(record["step"]), f"loss {record['loss']:.4f}" if "loss" in record else "")


def note_hardware(run: Run, processes: int, threads: int | None = None) -> None:
    device = hardware.pick_device(run.settings.device)
    run.note_provenance(
        device=hardware.describe(device),
        precision=hardware.pick_precision(run.settings.precision, device),
        processes=processes,
        threads=threads or torch.get_num_threads(),
    )


def fit(
    run: Run, build: Build, folder: Path | None = None, *, quiet: bool = False
) -> tuple[Objective, checkpoints.State]:
    """Train `build(settings, folder)`, and return it with its best weights.

    `build` must be a module's own function, since each process calls it for itself. `folder` is the run's,
    unless the run trains several models.
    """
    settings, objective, folder = run.settings, None, folder or run.path
    report = (lambda _: None) if quiet else reporter(settings.steps)
    with work_lock(folder):
        found = checkpoints.latest(folder)
        done = found is not None and checkpoints.read_state(found).finished
        alone = not settings.steps or (settings.processes == 1 and not settings.accelerate_config)
        if not done:
            note_hardware(run, 1 if alone else settings.processes, None if alone else _threads(settings))
        if alone and not done:
            objective = build(settings, folder)
            Loop(objective, settings, folder, make_accelerator(settings)).run(report)
    if not alone and not done:
        _spawn(settings, folder, build, report)
    final = checkpoints.latest(folder)
    assert final
    objective = objective or build(settings, folder)
    objective.load_state_dict(checkpoints.read_tensors(final / "best.safetensors"))
    return objective.eval(), checkpoints.read_state(final)


def _threads(settings: LoopSettings) -> int:
    return max(torch.get_num_threads() // settings.processes, 1)


def _launcher(settings: LoopSettings) -> list[str]:
    if settings.accelerate_config:
        config = str(paths.resolve(settings.accelerate_config))
        return ["accelerate.commands.launch", "--config_file", config, f"--num_processes={settings.processes}"]
    return ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={settings.processes}"]


def _spawn(settings: LoopSettings, folder: Path, build: Build, report: Callable[[dict[str, float]], None]) -> None:
    log_file = folder / "workers.log"
    with tempfile.TemporaryDirectory() as scratch, log_file.open("a") as log:
        errors = Path(scratch, "errors.jsonl")
        job = {
            "build": f"{build.__module__}:{build.__name__}",
            "settings_type": f"{type(settings).__module__}:{type(settings).__name__}",
            "settings": dataclasses.asdict(settings),
            "folder": str(folder),
            "errors": str(errors),
        }
        paths.write_json(Path(scratch, "job.json"), job)
        command = [sys.executable, "-m", *_launcher(settings), "-m", "genolib.training.worker", f"{scratch}/job.json"]
        environment = os.environ | {"OMP_NUM_THREADS": str(_threads(settings))}
        # Leaving this block, for any reason, closes the pipe and waits for the workers to save.
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment) as workers:
            running = True
            while running:
                time.sleep(0.25)
                running = workers.poll() is None
                with suppress(OSError, ValueError, IndexError):  # not there yet, or half written
                    report(json.loads((folder / "history.jsonl").read_text().splitlines()[-1]))
        if errors.exists():
            # The others fail only because the first one did.
            first = json.loads(errors.read_text().splitlines()[0])
            if first["input_error"]:
                raise InputError(first["message"])
            raise WorkerError(
                f"Process {first['rank']} failed: {brief(first['message'])}. See {paths.shown(log_file)}."
            )
        if workers.returncode:
            raise WorkerError(
                f"The training processes were stopped or could not start; see {paths.shown(log_file)}. "
                "If they were killed, the same command resumes; if for memory, raise accumulation."
            )
