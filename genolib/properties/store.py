"""The label store: sequences cleaned and conflicts settled in SQL, in Prot2Prop's schema.

Where one sequence has several labels for a task, numbers are averaged and classes go by majority. A tie is no label.
"""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

from genolib.errors import InputError, brief
from genolib.io.paths import shown
from genolib.properties import cleaning, sources, tokens
from genolib.properties.cleaning import Alphabet
from genolib.properties.settings import PropertySettings
from genolib.properties.tasks import Task

# Rows are grouped by a digest, so that only one pass has to carry the sequences.
_STEPS = """
CREATE TEMP VIEW chosen AS
    SELECT cleaned(sequence) AS clean, raw.*, kind, dtype, top, number FROM raw JOIN kinds USING (task_name);
CREATE TEMP TABLE labelled AS
    SELECT md5_number(clean) AS key, number, kind, top, source, id, split, label AS given, is_plain(clean) AS valid,
        clean IS DISTINCT FROM sequence AS changed,
        CASE WHEN isnan(label) THEN NULL WHEN dtype = 'bool' THEN (label > 0.5)::DOUBLE
            WHEN dtype = 'int' THEN round_even(label, 0) ELSE label END AS label
    FROM chosen;
CREATE TEMP TABLE settled AS
    WITH votes AS (
        SELECT key, number, kind, label, count(*) AS n, min(source) AS source,
            max(count(*)) OVER (PARTITION BY key, number) AS most
        FROM labelled WHERE valid AND label IS NOT NULL GROUP BY key, number, kind, label)
    SELECT key, number, sum(n) AS given, count(*) > 1 AS conflict, min(source) AS source,
        CASE WHEN count(*) = 1 THEN min(label) WHEN kind = 'number' THEN fsum(label * n) / sum(n)
            WHEN count(*) FILTER (n = most) = 1 THEN arg_max(label, n) END AS label
    FROM votes GROUP BY key, number, kind;
"""
_COUNTS = """
SELECT count(*) FILTER (label IS NULL), count(*) FILTER (NOT valid AND label IS NOT NULL),
    count(*) FILTER (changed AND valid),
    (SELECT coalesce(sum(given - 1), 0) FROM settled), (SELECT count(*) FILTER (conflict) FROM settled),
    (SELECT count(*) FILTER (label IS NULL) FROM settled)
FROM labelled
"""


def build(files: Sequence[Path], s: PropertySettings, alphabet: Alphabet | None, store: Path, cache: Path) -> None:
    """Write the database and the flat token cache. With no `alphabet`, the sequences tell it."""
    with tempfile.TemporaryDirectory(dir=store.parent, prefix=".") as scratch, cleaning.connect() as database:
        database.execute("SET temp_directory = ?", [scratch])
        found = sources.load(database, files, s, Path(scratch))
        alphabet = _alphabet(database, alphabet, files[0])
        cleaning.define(database, alphabet)
        database.execute("CREATE TEMP TABLE kinds (task_name TEXT, kind TEXT, dtype TEXT, top INT, number INT)")
        for number, task in enumerate(found.tasks):
            row = [task.task_name, task.kind, task.dtype, max(task.outputs - 1, 1), number]
            database.execute("INSERT INTO kinds VALUES (?, ?, ?, ?, ?)", row)
        database.execute(_STEPS)
        _refuse_bad_rows(database, files[0], found.tasks, alphabet, s.skip_invalid)
        names = ("missing", "invalid", "changed", "repeats", "conflicts", "ties")
        facts: dict[str, Any] = {"counts": dict(zip(names, database.execute(_COUNTS).fetchall()[0], strict=True))}
        _write(database, found.tasks, store)
        facts |= {"alphabet": alphabet, "ignored": found.ignored, "has_split": found.has_split}
        tokens.write(database, cache, facts | {"tasks": list(map(dataclasses.asdict, found.tasks))})


def _alphabet(database: duckdb.DuckDBPyConnection, wanted: Alphabet | None, file: Path) -> Alphabet:
    some = database.execute("SELECT sequence FROM raw WHERE sequence <> '' LIMIT 1000").fetchall()
    is_dna = cleaning.looks_like_dna([text for (text,) in some])
    if is_dna and wanted == "protein":
        raise InputError(f"{shown(file)}: looks like DNA. Set encoder to a run of notebook 02, or to onehot.")
    return wanted or ("dna" if is_dna else "protein")


def _refuse_bad_rows(
    database: duckdb.DuckDBPyConnection, file: Path, tasks: Sequence[Task], alphabet: Alphabet, skip: bool
) -> None:
    def first(condition: str) -> tuple[str, str, str, float, Task] | None:
        if not (
            row := database.execute(
                f"SELECT key, source, id, given, number FROM labelled WHERE {condition} LIMIT 1"
            ).fetchone()
        ):
            return None
        (clean,) = database.execute(
            "SELECT clean FROM chosen WHERE md5_number(clean) = ?::UHUGEINT LIMIT 1", [str(row[0])]
        ).fetchall()[0]
        return row[1] if row[1] != "table samples" else f"{shown(file)}, {row[1]}", row[2], clean, row[3], tasks[row[4]]

    if not skip and (bad := first("NOT valid AND label IS NOT NULL")):
        raise cleaning.refusal(*bad[:3], alphabet)
    no_class = "kind <> 'number' AND (label NOT BETWEEN 0 AND top OR given NOT BETWEEN -0.5 AND top + 0.5)"
    if bad := first(f"label IS NOT NULL AND (abs(given) > 1e30 OR {no_class})"):
        where, _, clean, label, task = bad
        wanted = "a finite number" if task.kind == "number" else f"a class from 0 to {max(task.outputs - 1, 1)}"
        raise InputError(f"{where}: {task.task_name} is {label:g} for {brief(clean, 30)}. Give {wanted}.")


def _write(database: duckdb.DuckDBPyConnection, tasks: Sequence[Task], store: Path) -> None:
    database.execute(
        f"""
        CREATE TEMP TABLE sequences AS
            WITH kept AS (SELECT DISTINCT key FROM settled WHERE label IS NOT NULL),
            numbered AS (SELECT md5_number(clean) AS key, clean FROM chosen)
            SELECT key, any_value(clean) AS sequence FROM numbered SEMI JOIN kept USING (key) GROUP BY key;
        ATTACH {sources.quoted(store)} AS store (TYPE duckdb);
        -- Compressing sequences would take longer than everything else here.
        SET force_compression = 'uncompressed';
        CREATE TABLE store.genolib AS SELECT {sources.FORMAT} AS format;
        CREATE TABLE store.tasks (task_name TEXT, dtype TEXT, head_type TEXT, num_classes INT, loss TEXT);
        CREATE TABLE store.classes (task_name TEXT, label INT, name TEXT);
        CREATE TABLE store.samples AS SELECT sequence, task_name, label, source
            FROM sequences JOIN settled USING (key) JOIN kinds USING (number) WHERE label IS NOT NULL;
        CREATE TABLE store.records AS SELECT sequence, id, split
            FROM (SELECT DISTINCT key, id, split FROM labelled WHERE id <> '' OR split <> '')
            JOIN sequences USING (key);
        """
    )
    for task in tasks:
        database.execute("INSERT INTO store.tasks VALUES (?, ?, ?, ?, ?)", dataclasses.astuple(task)[:5])
        for row in enumerate(task.classes):
            database.execute("INSERT INTO store.classes VALUES (?, ?, ?)", [task.task_name, *row])
    database.execute("DETACH store")
