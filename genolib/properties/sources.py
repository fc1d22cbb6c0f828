"""Label files as one SQL view, `raw`: a row for each sequence and task, with its number as the label.

A source is a database in Prot2Prop's schema, its token cache, or tables, wide or long.
"""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from genolib.errors import InputError, brief
from genolib.io import tables
from genolib.io.paths import shown
from genolib.io.tables import column_key
from genolib.properties import columns, exchange, tasks
from genolib.properties.settings import PropertySettings
from genolib.properties.tasks import Task, task_key

FORMAT = 1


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
    typed, unused, rows = columns.read(files, s)
    _stage(database, rows, scratch)
    return Found(typed, unused)


def _chosen(found: Found, s: PropertySettings, file: Path) -> Found:
    wanted = {task_key(name): dtype for name, dtype in s.chosen_tasks.items()}
    tasks.refuse_unknown(s.chosen_tasks, [task.task_name for task in found.tasks], shown(file))
    kept = [task for task in found.tasks if not wanted or task_key(task.task_name) in wanted]
    for task in kept:
        if wanted.get(task_key(task.task_name)) not in (None, "", task.dtype):
            raise InputError(f"tasks: {shown(file)} gives {task.task_name} the type {task.dtype}. Give only its name.")
    return Found(kept, [task.task_name for task in found.tasks if task not in kept], found.has_split)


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
        fields = [row[0] for row in database.execute("DESCRIBE given.samples").fetchall()]
        split = next((name for name in fields if column_key(name) == column_key(s.split_column)), None)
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
