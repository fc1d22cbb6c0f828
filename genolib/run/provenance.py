"""What it takes to repeat a run: the code, the packages and the machine."""

import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from genolib.io.paths import checksum, fingerprint

_PACKAGE = Path(__file__).parents[1]


@cache
def source_checksum() -> str:
    files = (file for pattern in ("*.py", "*.[ch]") for file in _PACKAGE.rglob(pattern))
    return fingerprint({file.relative_to(_PACKAGE).as_posix(): checksum(file) for file in files})


def describe() -> dict[str, Any]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": _versions(),
        "git_commit": _git_commit(),
        "genolib_source": source_checksum(),
        "device": "cpu",
        "threads": sys.modules["torch"].get_num_threads() if "torch" in sys.modules else os.cpu_count(),
    }


def _versions() -> dict[str, str]:
    versions = {}
    with suppress(metadata.PackageNotFoundError):
        needs = [re.split(r"[^\w.-]", line)[0] for line in metadata.requires("genolib") or () if "extra" not in line]
        for name in ["genolib", *needs]:
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
    return versions


def _git_commit() -> str | None:
    """The commit of genolib's own checkout; an installed copy has none."""
    if not (_PACKAGE.parent / ".git").exists():
        return None
    command = ["git", "-C", str(_PACKAGE), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
