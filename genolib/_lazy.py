"""Public names that import their module on first use, so that importing genolib does not load torch."""

import gc
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def exports(package: str, modules: dict[str, str]) -> tuple[list[str], Callable[[str], Any]]:
    """A package's `__all__` and `__getattr__`, from each submodule's names."""
    homes = {name: module for module, names in modules.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = f"{package}.{homes[name]}"
        return getattr(import_module(module) if module in sys.modules else _import_quickly(module), name)

    return sorted(homes), find


def _import_quickly(module: str) -> Any:
    """A seventh of the time to import torch and transformers goes into looking for garbage among their modules."""
    if not gc.isenabled() or gc.get_freeze_count():
        return import_module(module)
    gc.disable()
    try:
        return import_module(module)
    finally:
        # This only moves what was imported to the oldest generation, which is seldom searched.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
