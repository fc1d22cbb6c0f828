"""What a path in a parameter means, and how files are written so that none is ever half there."""

import errno
import glob
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from genolib.errors import InputError, brief

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def project_root() -> Path:
    """Where relative paths start. JupyterLab and nbval run in notebooks/, papermill above it."""
    here = Path.cwd()
    return here.parent if here.name == "notebooks" else here


def resolve(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(project_root() / os.path.expanduser(path)))


def shown(path: Path) -> str:
    """The path as the user would type it."""
    root = project_root()
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def expand(paths: Paths) -> list[Path]:
    """The existing files or folders that a path, a glob or a list of them names, each once."""
    found: list[Path] = []
    for item in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = resolve(item)
        if os.path.exists(path):
            found.append(path)
        elif matches := glob.glob(os.path.expanduser(item), root_dir=project_root(), recursive=True):
            found += map(resolve, sorted(matches))
        else:
            raise InputError(f"{brief(item)}: no such file. Check the name; relative paths start in {project_root()}.")
    return list(dict.fromkeys(found))


def files_in(path: Path) -> list[Path]:
    """A folder's files at any depth, or the file itself."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def checksum(path: Path) -> str:
    """SHA-256 of a file, or of the names and contents of the visible files directly in a folder."""
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if file.is_file() and not file.name.startswith(".")]
        return fingerprint({file.name: checksum(file) for file in files})
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{shown(path)}: cannot be read ({error.strerror}). Check its permissions.") from None


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def partial(path: Path) -> Path:
    """Where `path` is built. The name is fixed, so the next attempt clears what a killed one left."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def disk_errors(path: Path) -> Iterator[None]:
    """Turn a full disk into one line, whichever library met it."""
    try:
        yield
    except Exception as error:
        # safetensors and HDF5 pass on only the system's message.
        reasons = (os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
        if isinstance(error, InputError) or not (reason := next((r for r in reasons if r in str(error)), None)):
            raise
        raise InputError(
            f"{shown(path)}: cannot be written ({reason}). Free some disk space and run the same command again; "
            "what was saved before, the last checkpoint included, is intact."
        ) from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch name; the file or folder made there becomes `path` if the block ends well."""
    scratch = partial(path)
    remove(scratch)
    try:
        with disk_errors(path):
            yield scratch
            for file in files_in(scratch):
                with file.open("rb") as handle:
                    os.fsync(handle.fileno())
            scratch.replace(path)
    finally:
        remove(scratch)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path, newest_format: int | None = None) -> Any:
    """A JSON file. With `newest_format`, one of genolib's own, whose version is checked."""
    try:
        value = json.loads(path.read_bytes())
        version = value["format"] if newest_format else 0
    except (OSError, ValueError, KeyError, TypeError) as error:
        reason = error.strerror if isinstance(error, OSError) else brief(error)
        raise InputError(f"{shown(path)}: cannot be read ({reason}). Restore the file, or make it again.") from None
    if newest_format and version > newest_format:
        raise InputError(f"{shown(path)}: has format {version}; this genolib reads up to {newest_format}. Upgrade it.")
    return value
