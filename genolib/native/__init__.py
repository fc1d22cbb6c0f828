"""C kernels, built for this CPU when they are first needed. Each has a twin in torch, which runs where they cannot.

Building takes about a second, and nothing is cached: on a cluster, the next node may have another CPU.
"""

import ctypes
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from genolib.errors import brief

# Given this way, -fopenmp links no runtime. So the kernels run on torch's threads, and do not compete with them.
_THREADS = "-Xpreprocessor -fopenmp"
# Fast maths, should CC ask for it, would undo the rounding in common.h.
_MATHS = "-fno-fast-math -fno-unsafe-math-optimizations -fno-trapping-math -fno-math-errno"
_FLAGS = f"{_THREADS} {_MATHS} -O2 -funroll-loops -march=native -fPIC -shared"


class Library:
    """The C files of one folder."""

    def __init__(self, folder: Path) -> None:
        # By process, since a forked one does not get the thread that is building.
        self.folder, self._building = folder, dict[int, Future[bytes]]()

    def start(self) -> None:
        """Let the compiler run beside other work."""
        # On macOS, calling a missing compiler opens a dialogue.
        if sys.platform == "linux" and os.getpid() not in self._building:
            self._building[os.getpid()] = ThreadPoolExecutor(1).submit(self._build)

    def is_available(self) -> bool:
        return not isinstance(self._functions, str)

    def lack(self) -> str:
        """For the report, if the kernels cannot be had."""
        if self.is_available():
            return ""
        return f"The quicker CPU code, which needs Linux and gcc, was not used: {self._functions}."

    def call(self, name: str, *arguments: torch.Tensor | float) -> None:
        """Tensors are contiguous, and ints are 64 bits wide. The caller answers for shapes and types."""
        getattr(self._functions, name)(*map(_for_c, arguments))

    def _build(self) -> bytes:
        compiler, sources = shlex.split(os.environ.get("CC") or "gcc"), sorted(self.folder.glob("*.c"))
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, "kernels.so")
            command: list[Any] = [*compiler, *_FLAGS.split(), "-I", Path(__file__).parent, *sources, "-o", built]
            subprocess.run(command, check=True, capture_output=True, timeout=120)
            return built.read_bytes()

    @cached_property
    def _functions(self) -> ctypes.CDLL | str:
        """Or why there are none."""
        self.start()
        if not (building := self._building.get(os.getpid())):
            return f"this is {sys.platform}"
        try:
            with tempfile.NamedTemporaryFile(suffix=".so") as file:
                file.write(building.result())
                file.flush()
                return ctypes.CDLL(file.name)
        except subprocess.CalledProcessError as error:
            return f"the compiler failed ({brief(error.stderr.decode(errors='replace') or 'it gave no reason', 120)})"
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            return brief(error, 120)


def require(fits: bool) -> None:
    """C checks no bounds, and an assert can be turned off."""
    if not fits:
        raise ValueError("a C kernel was given a tensor of the wrong shape or type; set CC=false to do without them")


def _for_c(value: torch.Tensor | float) -> Any:
    if not isinstance(value, torch.Tensor):
        return ctypes.c_int64(value) if isinstance(value, int) else ctypes.c_float(value)
    require(value.is_cpu and value.is_contiguous() and value.dtype in (torch.float32, torch.int64, torch.uint8))
    return ctypes.c_void_p(value.data_ptr())
