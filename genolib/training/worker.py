"""One of several training processes. When its parent's pipe closes or SIGTERM comes, it saves and stops."""

import json
import os
import pkgutil
import signal
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path
from typing import NoReturn

from genolib.errors import InputError
from genolib.io import paths
from genolib.run.folder import work_lock

_SECONDS_TO_SAVE = 100


def stop_on_sigterm() -> threading.Event:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    return stop


def leave(status: int) -> NoReturn:
    """End a training process at once. Freeing the model after gloo's group is closed can deadlock inside PyTorch."""
    from torch import distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _watch_parent(stops: list[threading.Event]) -> None:
    while os.read(0, 1024):
        pass
    # Before training starts there is nothing to save.
    for stop in stops:
        stop.set()
        time.sleep(_SECONDS_TO_SAVE)
    os._exit(1)


def main(job_file: str) -> NoReturn:
    stops: list[threading.Event] = []
    threading.Thread(target=_watch_parent, args=(stops,), daemon=True).start()
    job, rank = paths.read_json(Path(job_file)), int(os.environ.get("RANK", 0))
    try:
        # Imported late, so that the parent is already watched while torch loads.
        from genolib.training.loop import Loop, make_accelerator

        settings, folder = pkgutil.resolve_name(job["settings_type"])(**job["settings"]), Path(job["folder"])
        build = pkgutil.resolve_name(job["build"])
        with work_lock(folder) if rank == 0 else nullcontext():
            accelerator = make_accelerator(settings)
            loop = Loop(build(settings, folder), settings, folder, accelerator)
            stops.append(stop_on_sigterm())
            complete = loop.run(lambda _: None, stops[0])
            accelerator.wait_for_everyone()
        leave(0 if complete else 1)
    except Exception as error:
        mine = isinstance(error, InputError)
        message = str(error) if mine else f"{type(error).__name__}: {error}"
        with open(job["errors"], "a") as file:
            file.write(json.dumps({"rank": rank, "input_error": mine, "message": message}) + "\n")
        raise


if __name__ == "__main__":
    main(sys.argv[1])
