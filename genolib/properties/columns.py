"""Label tables, wide or long: which columns are tasks, and each cell as a number."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from genolib.errors import InputError, brief
from genolib.io import sequences, tables
from genolib.io.paths import shown
from genolib.properties import tasks
from genolib.properties.settings import PropertySettings
from genolib.properties.tasks import Task, task_key

_TASK, _MAYBE_TASK = ("taskname", "task"), ("property", "assay")
_LABEL = ("label", "value", "y", "measurement", "score", "target", "class")
_NO_TASKS = re.compile(
    r"|unnamed\d*|index|split|set|fold|cluster|length|gene|protein|description|notes?|comments?|source.*"
)
_PART_WORDS = re.compile(
    r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?|dev|(part|batch|chunk)[\W_]*\d+)(?![a-z])", re.IGNORECASE
)
_ENDINGS = re.compile(r"(\.(gz|bz2|xz|zst|csv|tsv|txt|tab|parquet|xlsx?|ods))+$", re.IGNORECASE)


@dataclass
class _Sheet:
    """One table, and where its labels are."""

    file: Path
    table: tables.Table
    origin: list[str]  # folder, file and sheet, without words such as train and test
    columns: dict[int, str] = field(default_factory=dict)  # if it is wide
    long: tuple[int, int] | None = None
    unused: list[str] = field(default_factory=list)

    def cells(self, s: PropertySettings) -> Iterator[tuple[str, str, str, tuple[str, ...]]]:
        """Sequence, task and text, with the row's place, id and split."""
        table = self.table
        sequence, name = table.find(sequences.SEQUENCE_COLUMNS), table.find(sequences.ID_COLUMNS)
        split = table.require(self.file, [tables.column_key(s.split_column)]) if s.split == "column" else None
        for place, cells in table.rows:
            letters, *rest = ("" if at is None else cells[at] for at in (sequence, name, split))
            letters, about = "" if tables.is_missing(letters) else letters, (f"{shown(self.file)}, {place}", *rest)
            if self.long:
                yield letters, cells[self.long[0]], cells[self.long[1]], about
            yield from ((letters, task, cells[at], about) for at, task in self.columns.items())


def _lay_out(sheet: _Sheet, s: PropertySettings) -> None:
    table, wanted = sheet.table, set(map(task_key, s.chosen_tasks))
    taken = {table.require(sheet.file, sequences.SEQUENCE_COLUMNS), table.find(sequences.ID_COLUMNS)}
    taken.add(table.find([tables.column_key(s.split_column)]) if s.split == "column" else None)
    free = [at for at in range(len(table.headers)) if at not in taken]
    named = [at for at in free if task_key(table.headers[at]) in wanted]
    others = sequences.ID_COLUMNS + sequences.SEQUENCE_COLUMNS
    likely = [
        at for at in free if at in named or not (table.columns[at] in others or _NO_TASKS.fullmatch(table.columns[at]))
    ]
    # Beside other columns, `assay` is more often a note on the row than the name of its task.
    task, label = table.find(_TASK + _MAYBE_TASK * (len(likely) == 2)), table.find(_LABEL)
    if task is not None and label is not None and not named:
        sheet.long, likely = (task, label), [task, label]
    else:
        sheet.columns = {at: table.headers[at] for at in likely}
    for key, count in Counter(map(task_key, sheet.columns.values())).items():
        if count > 1:
            raise InputError(f"{shown(sheet.file)}: has two columns named {brief(key, 60)!r}. Rename one.")
    sheet.unused = [table.headers[at] for at in free if at not in likely and table.headers[at]]


def _sheets(files: Sequence[Path], s: PropertySettings) -> list[_Sheet]:
    found = []
    for file in files:
        parts = tables.read_tables(file, sequences.SEQUENCE_COLUMNS)
        for table in parts:
            origin = file.parent.name, _ENDINGS.sub("", file.name), table.sheet * (len(parts) > 1)
            found.append(_Sheet(file, table, [_PART_WORDS.sub("", word).strip(" _-.") for word in origin]))
            _lay_out(found[-1], s)
    # Tables that each say `label` are different tasks, unless they are parts of one set.
    varying = [len(set(words)) > 1 for words in zip(*(sheet.origin for sheet in found), strict=True)]
    for sheet in found:
        own = " ".join(word for word, varies in zip(sheet.origin, varying, strict=True) if varies and word)
        generic = [at for at in sheet.columns if sheet.table.columns[at] in _LABEL]
        for at in generic:
            if own and task_key(sheet.columns[at]) not in map(task_key, s.chosen_tasks):
                sheet.columns[at] = own if len(generic) == 1 else f"{own} {sheet.columns[at]}"
    return found


def _spellings(cells: Counter[str], delimiter: str, where: str, blanks: Sequence[str]) -> dict[str, str]:
    """One table's cells of one task, in plain spelling. Missing ones are left out."""
    plain = {cell: unicodedata.normalize("NFKC", cell) for cell in cells}
    values = tables.numbers((text.removesuffix("%").strip() for text in plain.values()), delimiter, where)
    given = {cell: values.get(text.removesuffix("%").strip(), text) for cell, text in plain.items()}
    words = [x.lower() for x in given.values() if isinstance(x, str) and not tables.is_missing(x)]
    # Beside + or a scale of words, - and none are labels.
    labels = {"-"} if any(set(word) == {"+"} for word in words) else set()
    labels |= {"none"} if not values and any(word not in tables.TRUTH for word in words) else set()
    absent = {*map(str.lower, blanks), *tables.numbers(blanks, ",", "missing_labels").values()}
    return {
        cell: x if isinstance(x, str) else repr(x)
        for cell, x in given.items()
        if x not in absent and cell.lower() not in absent and (cell.lower() in labels or not tables.is_missing(cell))
    }


def read(files: Sequence[Path], s: PropertySettings) -> tuple[list[Task], list[str], Iterator[tuple[Any, ...]]]:
    """The tasks, what else the tables have, and a row for each cell: sequence, task, label, place, id and split."""
    wanted = {task_key(name): dtype for name, dtype in s.chosen_tasks.items()}
    names, unused, spellings = dict[str, str](), list[str](), list[dict[str, dict[str, str]]]()
    counts, places = defaultdict[str, Counter[str]](Counter), defaultdict[str, dict[str, str]](dict)
    for sheet in _sheets(files, s):
        seen, firsts = defaultdict[str, Counter[str]](Counter), dict[tuple[str, str], str]()
        for _, task, text, (place, *_) in sheet.cells(s):
            seen[task][text] += 1
            firsts.setdefault((task, text), place)
        unused += sheet.unused
        spellings.append({})
        for task, cells in seen.items():
            where = firsts[task, next(iter(cells))]
            if not task and not all(map(tables.is_missing, cells)):
                raise InputError(f"{where}: a label has no task. Name its task.")
            names.setdefault(key := task_key(task), task)
            if not wanted or key in wanted:
                spellings[-1][task] = _spellings(cells, sheet.table.delimiter, where, s.missing_labels)
                for cell, text in spellings[-1][task].items():
                    counts[key][text] += cells[cell]
                    places[key].setdefault(text, firsts[task, cell])
    tasks.refuse_unknown(
        s.chosen_tasks, [name for key, name in names.items() if key in counts or key not in wanted], shown(files[0])
    )
    inferred = {
        key: typed
        for key, cells in counts.items()
        if (typed := tasks.infer(names[key], wanted.get(key, ""), cells, places[key], asked=bool(wanted)))
    }
    if not inferred:
        raise InputError(f"{shown(files[0])}: has no column of labels beside its sequences. Name one with `tasks`.")

    def rows() -> Iterator[tuple[Any, ...]]:
        for sheet, spelling in zip(_sheets(files, s), spellings, strict=True):
            keys = {task: task_key(task) for task in spelling if task_key(task) in inferred}
            for letters, task, text, about in sheet.cells(s):
                if key := keys.get(task):
                    yield letters, names[key], inferred[key][1].get(spelling[task].get(text, ""), float("nan")), *about

    unused += [name for key, name in names.items() if key not in inferred and name]
    return (
        sorted((task for task, _ in inferred.values()), key=lambda task: task.task_name),
        list(dict.fromkeys(unused)),
        rows(),
    )
