"""Progress: one live bar in JupyterLab, and otherwise at most 20 lines, which also reach the terminal."""

import html
import os
import sys
import time
from contextlib import suppress
from typing import Any

# For a notebook's main work, and for each lesser part.
_LINES, _FEW_LINES = 10, 3


def kernel() -> Any:
    """The Jupyter kernel that this code runs in, if any."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None)


def _interactive() -> bool:
    # papermill and nbval cannot answer input(), and tell the kernel so.
    return bool(getattr(kernel(), "_allow_stdin", False))


def to_terminal(line: str) -> None:
    """Under papermill, a cell's output never reaches the person who is waiting."""
    if kernel() and not _interactive():
        # ipykernel copies what is written to descriptor 2 into the cell, but keeps the terminal's own aside.
        with suppress(OSError):
            os.write(getattr(sys.stderr, "_original_stdstream_copy", None) or 2, f"\n{line}\n".encode())


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class Progress:
    """`quiet_for` seconds pass before the first line, so that quick work prints nothing."""

    def __init__(self, label: str, total: int, *, quiet_for: float = 0) -> None:
        self.label, self.total = label, max(total, 1)
        self._first: tuple[float, int] | None = None
        self._next_time = time.monotonic() + quiet_for
        self._lines, self._most = -1, _FEW_LINES if quiet_for else _LINES
        self._bar: Any = None

    def update(self, done: int, note: str = "") -> None:
        now = time.monotonic()
        began, already = self._first = self._first or (now, done)
        line = f"{self.label} {done:,} of {self.total:,}" + (f", {note}" if note else "")
        if already < done < self.total:
            line += f", {duration((now - began) / (done - already) * (self.total - done))} left"
        if now < self._next_time and not (self._bar and done >= self.total):
            return
        if _interactive():
            self._draw(done, line)
            self._next_time = now + 0.25
        elif done * self._most // self.total > self._lines:
            self._lines = done * self._most // self.total
            print(line, file=sys.stdout if kernel() else sys.stderr, flush=True)
            to_terminal(line)

    def _draw(self, done: int, line: str) -> None:
        from IPython.display import HTML, display

        bar = HTML(f'<progress value="{done}" max="{self.total}"></progress> {html.escape(line)}')
        if self._bar:
            self._bar.update(bar)
        else:
            self._bar = display(bar, display_id=True)
