"""The one reader of tables: Parquet, or delimited text as spreadsheets save it. Cells stay text."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from genolib.errors import InputError, brief
from genolib.io import text
from genolib.io.paths import atomic, shown

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", ".", "-", "?"})
_TITLE_LINES = 30


class Table(NamedTuple):
    columns: list[str]  # as `column_key` spells them
    rows: Iterator[tuple[str, list[str]]]  # each row's place in the file, and its cells

    def find(self, names: Iterable[str]) -> int | None:
        """The column with the first of `names` that the table has."""
        return next((self.columns.index(name) for name in names if name in self.columns), None)

    def require(self, path: Path, names: Sequence[str]) -> int:
        found = self.find(names)
        if found is None:
            columns = brief(", ".join(self.columns), 80)
            raise InputError(
                f"{shown(path)}: has no `{names[0]}` column, only {columns}. Check the file and its header."
            )
        if self.columns.count(self.columns[found]) > 1:
            raise InputError(f"{shown(path)}: has two columns named `{self.columns[found]}`. Rename one.")
        return found


def column_key(name: str) -> str:
    """A header without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"PAR1"
    except OSError:
        return False  # the text reader says what is wrong


def read_table(path: Path, needs: Sequence[str]) -> Table:
    """Stream a table. Its header is the first row that holds one of the names in `needs`."""
    table = _parquet(path) if is_parquet(path) else _delimited(path, needs)
    table.require(path, needs)
    return table


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write tab-separated text. None is empty, and text that a spreadsheet would run gets a leading apostrophe."""
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerows(map(_cell, row) for row in chain([columns], rows))


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.8g}" if value == value else ""
    if isinstance(value, str) and len(value) > 1 and value[0] in "=+-@\t\r":
        return "'" + value
    return value


def _parquet(path: Path) -> Table:
    import duckdb

    def damaged(error: Exception) -> InputError:
        return InputError(f"{shown(path)}: is a damaged Parquet file ({brief(error, 100)}). Fetch it again.")

    def rows() -> Iterator[tuple[str, list[str]]]:
        try:
            for number, row in enumerate(iter(result.fetchone, None), 1):
                yield (
                    f"row {number}",
                    ["" if c is None else text.decode(c) if type(c) is bytes else str(c) for c in row],
                )
        except duckdb.Error as error:
            raise damaged(error) from None

    # DuckDB reads a name as a glob, and key=value folders as columns.
    literal = re.sub(r"[*?\[]", r"[\g<0>]", str(path))
    try:
        result = duckdb.connect().execute("SELECT * FROM read_parquet(?, hive_partitioning = false)", [literal])
    except duckdb.Error as error:
        raise damaged(error) from None
    return Table([column_key(column[0]) for column in result.description], rows())


def _delimited(path: Path, needs: Collection[str]) -> Table:
    csv.field_size_limit(2**31 - 1)
    lines = text.lines(path)
    top = list(islice(lines, _TITLE_LINES))
    layouts = [
        (number, delimiter, [column_key(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])])
        for number, line in enumerate(top)
        for delimiter in "\t,;|"
        if line.strip()
    ]
    if not layouts:
        raise InputError(f"{shown(path)}: is empty. Check that it was saved or copied whole.")
    fitting = [layout for layout in layouts if any(name in needs for name in layout[2])] or layouts[:4]
    # The widest wins, since a title above the header may be the column's name too.
    header, delimiter, columns = max(fitting, key=lambda layout: sum(map(bool, layout[2])))
    reader = csv.reader(chain(top[header + 1 :], lines), delimiter=delimiter, strict=True, skipinitialspace=True)

    def rows() -> Iterator[tuple[str, list[str]]]:
        line = header + 2
        try:
            for cells in reader:
                place, line = f"line {line}", header + reader.line_num + 2
                cells = [cell.strip() for cell in cells]
                if any(cells[len(columns) :]):
                    raise InputError(
                        f"{shown(path)}, {place}: has {len(cells)} cells but the header has {len(columns)}. "
                        f"Put quotes around a cell that holds {delimiter!r}."
                    )
                if any(cells) and not _repeats_header(cells, columns):
                    yield place, cells + [""] * (len(columns) - len(cells))
        except csv.Error as error:
            raise InputError(f"{shown(path)}, line {line}: {brief(error)}. Check the quotes there.") from None

    return Table(columns, rows())


def _repeats_header(cells: list[str], columns: list[str]) -> bool:
    # Tables joined with cat have a header at the start of each part.
    return len(cells[0]) < 100 and all(column_key(cell) == name for cell, name in zip(cells, columns, strict=False))
