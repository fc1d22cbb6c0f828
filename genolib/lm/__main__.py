"""Train from a params file on several nodes: torchrun [options] -m genolib.lm params/lm.yaml

The nodes must share the run folder. Afterwards papermill, given the same file, writes the report
without training again.
"""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list

from genolib.errors import InputError
from genolib.io import paths
from genolib.lm.data import load_data
from genolib.lm.settings import TrainSettings
from genolib.lm.training import build_objective, start_training
from genolib.run.folder import work_lock
from genolib.training import launch
from genolib.training.loop import Loop, make_accelerator
from genolib.training.worker import leave, stop_on_sigterm


def main(params: Path) -> None:
    settings = TrainSettings.from_file(params)
    accelerator = make_accelerator(settings)
    found: list[Any] = [None]
    with ExitStack() as stack:
        if accelerator.is_main_process:
            try:
                run = start_training(settings)
                load_data(run)
                stack.enter_context(work_lock(run.path))
                found = [run.path]
                if not (run / "model").exists():
                    launch.note_hardware(run, accelerator.num_processes)
            except InputError as error:
                found = [error]
        (folder,) = broadcast_object_list(found)
        if isinstance(folder, InputError):
            raise folder
        complete = (folder / "model").exists()
        if not complete:
            loop = Loop(build_objective(settings, folder), settings, folder, accelerator)
            complete = loop.run(launch.reporter(settings.steps), stop_on_sigterm())
        accelerator.wait_for_everyone()
    trained = f"Trained in {paths.shown(folder)}. Run notebook 02 with {params} to save the model and report."
    accelerator.print(trained if complete else "Stopped and saved. The same command resumes.")
    leave(0 if complete else 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="torchrun [options] -m genolib.lm", description=__doc__)
    parser.add_argument("params", type=Path, help="a params file of notebook 02")
    try:
        main(parser.parse_args().params)
    except InputError as error:
        sys.exit(f"InputError: {error}")
