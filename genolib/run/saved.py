"""Find a model that genolib saved, and check that it is of the kind that is wanted."""

import os
from pathlib import Path
from typing import Any

from genolib.errors import InputError
from genolib.io import paths
from genolib.run.folder import Input

CARD = "genolib.json"
_NOTEBOOKS = {"lm": "02", "cds": "04", "properties": "05", "locate": "06"}


def find(name: str | os.PathLike[str], kind: str, newest_format: int) -> tuple[Path, dict[str, Any]]:
    """The model's folder and its card. `name` is that folder, or the run that holds it."""
    path, cure = paths.resolve(name), f"Name a finished run of notebook {_NOTEBOOKS[kind]}, or its model folder."
    folder = next((folder for folder in (path / "model", path) if (folder / CARD).is_file()), None)
    if not folder:
        raise InputError(f"{paths.shown(path)}: holds no model that genolib saved. {cure}")
    if (found := paths.read_json(folder / CARD).get("kind", "lm")) != kind:
        raise InputError(f"{paths.shown(path)}: holds a model of notebook {_NOTEBOOKS.get(found, found)}. {cure}")
    return folder, paths.read_json(folder / CARD, newest_format)


def as_input(name: str, kind: str, newest_format: int) -> list[Input]:
    folders = [find(name, kind, newest_format)[0]] if name else []
    return [Input(folder, paths.checksum(folder)) for folder in folders]
