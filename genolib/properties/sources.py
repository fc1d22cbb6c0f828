"""Label files as one SQL view, `raw`: a row for each sequence and task, with its number as the label.

A source is a database in Prot2Prop's schema, its token cache, or tables, wide or long.
"""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import duckdb

from genolib.errors import InputError, brief
from genolib.io import sequences, tables
from genolib.io.paths import shown
from genolib.io.tables import column_key
from genolib.properties import exchange, tasks
from genolib.properties.settings import PropertySettings
from genolib.properties.tasks import Task

FORMAT = 1
_TASK = ("taskname", "task", "property", "assay")
_LABEL = ("label", "value", "y", "target", "measurement", "class", "score")
_NO_TASKS = re.compile(
    r"|unnamed\d*|index|split|set|fold|cluster|length|gene|protein|description|notes?|comments?|source.*"
)
_SPLIT_NAMES = re.compile(r"[\W_]*(train(ing)?|test(ing)?|val(id(ation)?)?|dev|part|batch|\d+)[\W_]*", re.IGNORECASE)


class Cell(NamedTuple):
    sequence: str
    task: str
    text: str
    source: str
    id: str
    split: str


@dataclass
class Found:
    tasks: list[Task]
    ignored: list[str] = field(default_factory=list)
    has_split: bool = False  # a cache comes with its own


def quoted(path: Path) -> str:
    """ATTACH takes no parameters."""
    return "'" + str(path).replace("'", "''") + "'"


def load(database: duckdb.DuckDBPyConnection, files: Sequence[Path], s: PropertySettings, scratch: Path) -> Found:
    for file in files:
        is_database = tables.typed_format(file) == "duckdb"
        if is_database or exchange.is_cache(file):
            if len(files) > 1:
                raise InputError(
                    f"{shown(file)}: a database or a cache cannot be mixed with other files. Name it alone."
                )
            found = _database(database, file, s) if is_database else _cache(database, file, scratch)
            return _chosen(found, s, file)
    return _tables(database, files, s, scratch)


def _chosen(found: Found, s: PropertySettings, file: Path) -> Found:
    wanted = {column_key(name): dtype for name, dtype in s.chosen_tasks.items()}
    _refuse_unknown(s, [task.task_name for task in found.tasks], file)
    kept = [task for task in found.tasks if not wanted or column_key(task.task_name) in wanted]
    for task in kept:
        if wanted.get(column_key(task.task_name)) not in (None, "", task.dtype):
            raise InputError(f"tasks: {shown(file)} gives {task.task_name} the type {task.dtype}. Give only its name.")
    return Found(kept, [task.task_name for task in found.tasks if task not in kept], found.has_split)


def _refuse_unknown(s: PropertySettings, names: Sequence[str], file: Path) -> None:
    for name in s.chosen_tasks:
        if column_key(name) not in map(column_key, names):
            raise InputError(
                f"tasks: {shown(file)} has no labels for {name!r}, only for: {brief(', '.join(names), 120)}. "
                "Give each task as name or name:type, with the type bool, class or float."
            )


def _database(database: duckdb.DuckDBPyConnection, file: Path, s: PropertySettings) -> Found:
    try:
        database.execute(f"ATTACH {quoted(file)} AS given (READ_ONLY, TYPE duckdb)")
        own = {
            row[0]
            for row in database.execute(
                "SELECT table_name FROM duckdb_tables() WHERE database_name = 'given'"
            ).fetchall()
        }
        names = defaultdict(list)
        if "genolib" in own:
            if database.execute("SELECT 1 FROM given.genolib WHERE format > ?", [FORMAT]).fetchone():
                raise InputError(f"{shown(file)}: was written by a newer genolib. Upgrade it.")
            for task, name in database.execute("SELECT task_name, name FROM given.classes ORDER BY label").fetchall():
                names[task].append(name)
        keys = ("task_name", "dtype", "head_type", "num_classes", "loss")
        rows = database.execute(f"SELECT DISTINCT {', '.join(keys)} FROM given.tasks ORDER BY 1").fetchall()
        columns = [row[0] for row in database.execute("DESCRIBE given.samples").fetchall()]
        split = next((name for name in columns if column_key(name) == column_key(s.split_column)), None)
        split = '"' + split.replace('"', '""') + '"' if split else "''"
        database.execute(
            f"""CREATE TEMP VIEW raw AS SELECT sequence::VARCHAR AS sequence, task_name::VARCHAR AS task_name,
            label::DOUBLE AS label, 'table samples' AS source, '' AS id, {split}::VARCHAR AS split FROM given.samples"""
        )
        used = database.execute("SELECT task_name, max(label) FROM raw GROUP BY 1 ORDER BY 1").fetchall()
    except duckdb.Error as error:
        raise InputError(
            f"{shown(file)}: cannot be read as Prot2Prop's `tasks` and `samples` ({brief(error, 110)}). Check its "
            "tables, and close any program that has it open."
        ) from None
    listed = Counter(row[0] for row in rows)
    if wrong := [name for name in [*listed, *dict(used)] if listed[name] != 1]:
        raise InputError(f"{shown(file)}: has {listed[wrong[0]]} rows for {wrong[0]!r} in table tasks. Give it one.")
    return Found([Task.checked(dict(zip(keys, row, strict=True), classes=names[row[0]]), shown(file)) for row in rows])


def _cache(database: duckdb.DuckDBPyConnection, file: Path, scratch: Path) -> Found:
    found, rows = exchange.read(file)
    _stage(database, rows, scratch)
    return Found(found, has_split=True)


def _stage(database: duckdb.DuckDBPyConnection, rows: Iterable[Sequence[object]], scratch: Path) -> None:
    # Through a file, since DuckDB inserts from Python a row at a time.
    with (scratch / "raw.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    database.execute(
        """CREATE TEMP TABLE raw AS FROM read_csv(?, auto_detect = false, header = false, quote = '"', escape = '"',
        new_line = '\\n', strict_mode = false, parallel = false, max_line_size = 16000000, hive_partitioning = false,
        columns = {sequence: 'VARCHAR', task_name: 'VARCHAR', label: 'DOUBLE', source: 'VARCHAR', id: 'VARCHAR',
        split: 'VARCHAR'})""",
        [tables.without_glob(scratch / "raw.csv")],
    )


def _cells(files: Sequence[Path], s: PropertySettings) -> Iterator[tuple[str, Cell]]:
    """Every label cell of every table, with the table's delimiter."""
    wanted = set(map(column_key, s.chosen_tasks))
    found = [(file, table) for file in files for table in tables.read_tables(file, sequences.SEQUENCE_COLUMNS)]
    stems = {file: _SPLIT_NAMES.sub("", file.name.partition(".")[0]) for file in files}
    for file, table in found:
        sequence, name = table.require(file, sequences.SEQUENCE_COLUMNS), table.find(sequences.ID_COLUMNS)
        split = table.require(file, [column_key(s.split_column)]) if s.split == "column" else None
        task, label = table.find(_TASK), table.find(_LABEL)
        columns = {
            # Two files that each say `label` are two tasks, unless they are parts of one set.
            at: file.name.partition(".")[0]
            if key in _LABEL and key not in wanted and len(set(stems.values())) > 1
            else table.headers[at]
            for at, key in enumerate(table.columns)
            if at not in (sequence, split)
            and (
                key in wanted
                or not (key in sequences.ID_COLUMNS + sequences.SEQUENCE_COLUMNS or _NO_TASKS.fullmatch(key))
            )
            and table.require(file, [key]) == at
        }
        for place, cells in table.rows:
            rest = f"{shown(file)}, {place}", *("" if at is None else cells[at] for at in (name, split))
            letters = "" if tables.is_missing(cells[sequence]) else cells[sequence]
            long = [(cells[task], cells[label])] if task is not None and label is not None else None
            for column, text in long or ((column, cells[at]) for at, column in columns.items()):
                yield table.delimiter, Cell(letters, column, text, *rest)


def _tables(database: duckdb.DuckDBPyConnection, files: Sequence[Path], s: PropertySettings, scratch: Path) -> Found:
    wanted, blank = (
        {column_key(name): dtype for name, dtype in s.chosen_tasks.items()},
        {w.lower() for w in s.missing_labels},
    )
    key_of, names = dict[str, str](), dict[str, str]()
    counts, places, delimiters = defaultdict[str, Counter](Counter), defaultdict[str, dict](dict), defaultdict(set)
    for delimiter, cell in _cells(files, s):
        if not (tables.is_missing(cell.text) or cell.text.lower() in blank):
            if cell.task not in key_of:
                key_of[cell.task] = column_key(cell.task)
                if not key_of[cell.task]:
                    raise InputError(f"{cell.source}: the label has no task. Name its task.")
            names.setdefault(key := key_of[cell.task], cell.task)
            if not wanted or key in wanted:
                counts[key][cell.text] += 1
                places[key].setdefault(cell.text, cell.source)
                delimiters[key].add(delimiter)
    _refuse_unknown(s, list(names.values()), files[0])
    inferred = {
        key: typed
        for key, cells in counts.items()
        if (
            typed := tasks.infer(
                names[key], wanted.get(key, ""), cells, delimiters[key], places[key], asked=bool(wanted)
            )
        )
    }
    if not inferred:
        raise InputError(f"{shown(files[0])}: has no column of labels beside its sequences. Name one with `tasks`.")
    _stage(
        database,
        (
            (cell.sequence, names[key], inferred[key][1][cell.text], *cell[3:])
            for _, cell in _cells(files, s)
            if (key := key_of.get(cell.task, "")) in inferred and cell.text in inferred[key][1]
        ),
        scratch,
    )
    found = sorted((task for task, _ in inferred.values()), key=lambda task: task.task_name)
    return Found(found, [name for key, name in names.items() if key not in inferred])
