"""The C files of this folder, built for this CPU when they are first needed.

Building takes a second, and nothing is cached: on a cluster, the next node may have another CPU.
"""

import ctypes
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

# Given this way, -fopenmp links no runtime. So the kernels run on torch's threads, and do not compete with them.
_THREADS = "-Xpreprocessor -fopenmp"
_FLAGS = f"{_THREADS} -O2 -funroll-loops -march=native -fno-trapping-math -fno-math-errno -fPIC -shared"
# By process, since a forked one does not get the thread that is building.
_building: dict[int, Future[bytes]] = {}


def _build() -> bytes:
    sources = sorted(map(str, Path(__file__).parent.glob("*.c")))
    with tempfile.TemporaryDirectory() as folder:
        command = [*shlex.split(os.environ.get("CC") or "gcc"), *_FLAGS.split(), *sources, "-o", f"{folder}/kernels.so"]
        subprocess.run(command, check=True, capture_output=True, timeout=120)
        return Path(folder, "kernels.so").read_bytes()


def start_building() -> Future[bytes] | None:
    """Call this early, and the compiler runs while torch is imported."""
    # On macOS, calling a missing compiler opens a dialogue.
    if sys.platform == "linux" and os.getpid() not in _building:
        _building[os.getpid()] = ThreadPoolExecutor(1).submit(_build)
    return _building.get(os.getpid())


@cache
def load() -> ctypes.CDLL | None:
    """The kernels, or None if they cannot be had here."""
    import torch  # noqa: F401  It brings the OpenMP runtime.

    if not (building := start_building()):
        return None
    try:
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(building.result())
            file.flush()
            return ctypes.CDLL(file.name)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def call(name: str, *arguments: Any) -> None:
    """Each argument is a whole number, a float or a contiguous tensor. The caller answers for the shapes."""
    getattr(load(), name)(*map(_for_c, arguments))


def _for_c(value: Any) -> Any:
    if isinstance(value, int | float):
        return ctypes.c_int64(value) if isinstance(value, int) else ctypes.c_float(value)
    assert value.is_cpu and value.is_contiguous() and str(value.dtype) in ("torch.float32", "torch.int64")
    return ctypes.c_void_p(value.data_ptr())
