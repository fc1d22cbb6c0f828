"""Notebook parameters as frozen dataclasses, converted and checked by their declared types."""

import ast
import dataclasses
import difflib
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args, get_origin, get_type_hints

import yaml

from genolib.errors import InputError, brief
from genolib.io import text
from genolib.io.paths import Paths, resolve

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def setting(default: Any, low: float = -math.inf, high: float = math.inf, *, affects_result: bool = True) -> Any:
    """A field with bounds. One that does not affect the result may change when a run is resumed."""
    return field(default=default, metadata={"low": low, "high": high, "affects_result": affects_result})


@dataclass(frozen=True, kw_only=True)
class Settings:
    out_dir: str = setting("", affects_result=False)
    overwrite: bool = setting(False, affects_result=False)
    inputs_were: str = setting("", affects_result=False)
    seed: int = setting(0, 0, 2**32 - 1)

    def __post_init__(self) -> None:
        types = get_type_hints(type(self))
        for item in dataclasses.fields(self):
            value = convert(item.name, getattr(self, item.name), types[item.name])
            low, high = item.metadata.get("low", -math.inf), item.metadata.get("high", math.inf)
            if isinstance(value, int | float) and not low <= value <= high:
                wanted = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise InputError(f"{item.name}: {value} is out of range. Give a number {wanted}.")
            object.__setattr__(self, item.name, value)

    @classmethod
    def from_file(cls, file: str | os.PathLike[str]) -> Self:
        """Settings from a params file. An unknown name is an error."""
        try:
            values = yaml.safe_load("".join(text.lines(resolve(file)))) or {}
        except yaml.YAMLError as error:
            place = f", line {error.problem_mark.line + 1}" if hasattr(error, "problem_mark") else ""
            raise InputError(f"{file}{place}: is not valid YAML. Write each parameter as `name: value`.") from None
        if not isinstance(values, dict):
            raise InputError(f"{file}: is not a params file. Write each parameter as `name: value`.")
        cls._check_names(values)
        return cls(**values)

    @classmethod
    def from_notebook(cls, namespace: Mapping[str, Any]) -> Self:
        """Settings from a notebook's `globals()`."""
        # papermill only warns of an unknown name, so the cell that it injected is read here.
        cells = [cell for cell in namespace.get("In", ()) if cell.startswith("# Parameters")]
        for node in ast.parse(cells[-1]).body if cells else ():
            targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
            cls._check_names(target.id for target in targets if isinstance(target, ast.Name))
        return cls(**{item.name: namespace[item.name] for item in dataclasses.fields(cls) if item.name in namespace})

    @classmethod
    def _check_names(cls, names: Iterable[str]) -> None:
        known = [item.name for item in dataclasses.fields(cls)]
        for name in names:
            if name not in known:
                cure = _nearest(str(name), known) or "`papermill --help-notebook NOTEBOOK` lists the parameters."
                raise InputError(f"{name}: this notebook has no such parameter. {cure}")

    def that_affect_result(self) -> dict[str, Any]:
        fields = dataclasses.fields(self)
        return {item.name: getattr(self, item.name) for item in fields if item.metadata.get("affects_result", True)}


def _nearest(word: str, choices: Iterable[str]) -> str:
    matches = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f"Did you mean `{matches[0]}`?" if matches else ""


def convert(name: str, value: Any, kind: Any) -> Any:
    if kind is Any:
        return value  # its class checks it
    if kind is bool:
        if (truth := _TRUTH.get(str(value).strip().lower())) is None:
            raise InputError(f"{name}: {brief(repr(value))} is neither true nor false. Give one of the two.")
        return truth
    if kind in (int, float):
        return _number(name, value, kind)
    if get_origin(kind) is Literal:
        if (choice := str(value).strip().lower()) not in get_args(kind):
            cure = _nearest(choice, get_args(kind)) or "Give one of them."
            raise InputError(f"{name}: {brief(repr(value))} is not one of {', '.join(get_args(kind))}. {cure}")
        return choice
    if kind == Paths and isinstance(value, list | tuple):
        return [path for item in value if (path := convert(name, item, str))]
    if value is None:
        return ""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | dict):
        raise InputError(f"{name}: takes one name or path, not {brief(repr(value), 60)}. Give it as plain text.")
    raise InputError(f"{name}: was read as {value!r}, not as a name or path. Put it in quotes (or use papermill -r).")


def _number(name: str, value: Any, kind: type) -> int | float:
    try:
        # YAML reads 1e-3 as text.
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        wanted = "a whole number, such as 100" if kind is int else "a number, such as 0.001 or 1e-3"
        raise InputError(f"{name}: cannot use {brief(repr(value), 60)}. Give {wanted}.")
    return kind(number)
