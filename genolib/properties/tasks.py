"""What a task is, and how its type follows from the cells of its column."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from genolib.errors import InputError, brief
from genolib.io import tables

_MOST_NUMBERED_CLASSES = 10
_MOST_CLASSES = 200


@dataclass(frozen=True)
class Task:
    """A row of Prot2Prop's `tasks` table, with the names of its classes."""

    task_name: str
    dtype: str
    head_type: str
    num_classes: int | None
    loss: str
    classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, dtype: str, classes: Collection[str] = ()) -> "Task":
        if dtype == "int":
            return cls(name, dtype, "sequence_multiclass", len(classes), "ce", tuple(classes))
        return (
            cls(name, dtype, "sequence_binary", 2, "bce")
            if dtype == "bool"
            else cls(name, dtype, "sequence_regression", None, "mse")
        )

    @classmethod
    def checked(cls, row: Mapping[str, Any], where: str) -> "Task":
        """From a database, a cache or a saved model."""
        name = str(row["task_name"])
        words = {key: str(row[key]).strip().lower() for key in ("dtype", "head_type", "loss")}
        heads = {"bool": ["binary"], "float": ["regression"], "int": ["binary", "regression", "multiclass"]}
        losses = {"binary": ["bce"], "regression": ["mse", "mae", "l1"], "multiclass": ["ce"]}
        head = words["head_type"].removeprefix("sequence_")
        count = None if row["num_classes"] is None else int(row["num_classes"])
        if (
            head not in heads.get(words["dtype"], ())
            or words["loss"] not in losses[head]
            or (head == "multiclass" and not count)
        ):
            raise InputError(
                f"{where}: task {brief(name, 60)!r} has {', '.join(f'{k} {v}' for k, v in words.items())}, which "
                "do not go together. Give bool, sequence_binary, bce; or float, sequence_regression, mse or mae; or "
                "int, sequence_multiclass, ce and num_classes."
            )
        classes = tuple(row.get("classes") or map(str, range(count or 0))) if head == "multiclass" else ()
        return cls(name, words["dtype"], f"sequence_{head}", count, words["loss"], classes)

    @property
    def kind(self) -> Literal["bool", "classes", "number"]:
        return "classes" if self.classes else "bool" if self.head_type == "sequence_binary" else "number"

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1


def task_key(name: str) -> str:
    """Letter case and spacing do not tell two tasks apart. Signs do."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def refuse_unknown(wanted: Iterable[str], names: Sequence[str], where: str) -> None:
    for name in wanted:
        if task_key(name) not in map(task_key, names):
            raise InputError(
                f"tasks: {where} has no labels for {name!r}, only for: {brief(', '.join(names), 120)}. "
                "Give each task as name or name:type, with the type bool, class or float."
            )


def infer(
    name: str, dtype: str, cells: Counter[str], where: Mapping[str, str], *, asked: bool
) -> tuple[Task, dict[str, float]] | None:
    """The task and each cell's label; or None for a column of names or notes that nobody `asked` for.

    `where` gives the file and place of each distinct cell.
    """
    first = next(iter(where.values()))
    found = tables.numbers(cells, ",", first)
    truths = {cell: tables.TRUTH.get(f"{found[cell]:g}" if cell in found else cell.lower()) for cell in cells}
    numeric = sum(cells[cell] for cell in found) > cells.total() / 2
    values = sorted(set(found.values()))
    few = len(values) <= min(_MOST_NUMBERED_CLASSES, cells.total() / 5) and all(v.is_integer() for v in values)
    few = few and (not values or values[-1] - values[0] < _MOST_NUMBERED_CLASSES)
    if not dtype:
        mostly_truths = sum(cells[cell] for cell in cells if truths[cell] is not None) > 0.95 * cells.total()
        is_bool = mostly_truths and (not numeric or set(values) <= {0, 1})
        dtype = "bool" if is_bool else "float" if numeric and not few else "int"
        if not (asked or is_bool or numeric or 1 < len(cells) <= min(_MOST_CLASSES, cells.total() / 3)):
            return None
    labels: dict[str, float] = {cell: float(truth) for cell, truth in truths.items() if truth is not None}
    classes: list[str] = []
    if dtype == "bool":
        labels |= {cell: float(value > 0.5) for cell, value in found.items() if 0 <= value <= 1 or value == -1}
    elif dtype == "float":
        labels = found
    elif numeric:
        classes, numbers = [f"{value:.12g}" for value in values], {value: n for n, value in enumerate(values)}
        labels = {cell: numbers[value] for cell, value in found.items()}
    else:
        # Spellings that differ only in letter case are one class, under the commonest.
        spellings = {cell.casefold(): cell for cell, _ in reversed(cells.most_common())}
        classes, keys = (
            [spellings[key] for key in sorted(spellings)],
            {key: n for n, key in enumerate(sorted(spellings))},
        )
        labels = {cell: keys[cell.casefold()] for cell in cells}
    for cell in (cell for cell in cells if cell not in labels):
        wanted = "true or false" if dtype == "bool" else "a finite number"
        raise InputError(
            f"{where[cell]}: {name} is {brief(cell, 30)!r}, not {wanted}. Correct it, list it in missing_labels, "
            "or choose the columns and their types with `tasks`."
        )
    if len(classes) > _MOST_CLASSES:
        raise InputError(
            f"{first}: {name} has {len(classes):,} classes. Give at most {_MOST_CLASSES}, or another type."
        )
    return Task.of(name, dtype, classes), labels
