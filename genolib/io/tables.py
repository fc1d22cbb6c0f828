"""The one reader of tables: Parquet, workbooks, or delimited text as spreadsheets save it. Cells stay text."""

import csv
import math
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from genolib.errors import InputError, brief
from genolib.io import text
from genolib.io.paths import atomic, shown

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "missing", "<na>", "\\n", ".", "-", "--", "?"})
TRUTH = dict.fromkeys(("true", "t", "yes", "y", "positive", "pos", "+", "wahr", "vrai", "1"), True)
TRUTH |= dict.fromkeys(("false", "f", "no", "n", "negative", "neg", "-", "falsch", "faux", "0"), False)
MOST_COLUMNS = 2_000_000
_TITLE_LINES = 30


@dataclass
class Table:
    headers: list[str]  # as typed
    rows: Iterator[tuple[str, list[str]]]  # each row's place in the file, and its cells
    delimiter: str = ""  # empty for a format that has types
    sheet: str = ""
    short_row: str = ""  # the first row so far that lacked its last cells, which then count as empty

    @cached_property
    def columns(self) -> list[str]:
        return list(map(column_key, self.headers))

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


def typed_format(path: Path) -> str:
    """parquet, workbook or duckdb; empty for text, and for a file that the text reader will refuse."""
    try:
        with path.open("rb") as file:
            start = file.read(12)
        if start.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(path) as archive:
                text.check_expansion(path, sum(item.file_size for item in archive.infolist()))
                return "workbook" if {"xl/workbook.xml", "content.xml"} & set(archive.namelist()) else ""
    except (OSError, zipfile.BadZipFile):
        return ""
    marks = {
        "parquet": start[:4] == b"PAR1",
        "workbook": start[:4] == b"\xd0\xcf\x11\xe0",
        "duckdb": start[8:] == b"DUCK",
    }
    return next((kind for kind, found in marks.items() if found), "")


def read_tables(path: Path, needs: Sequence[str]) -> list[Table]:
    """A file's table, or each sheet of a workbook. A header is a row near the top with one of the names in `needs`."""
    kind = typed_format(path)
    found = (
        _sheets(path, needs)
        if kind == "workbook"
        else [_parquet(path) if kind == "parquet" else _delimited(path, needs)]
    )
    for table in found:
        table.require(path, needs)
    return found


def read_table(path: Path, needs: Sequence[str]) -> Table:
    table, *more = read_tables(path, needs)
    if more:
        raise InputError(f"{shown(path)}: {len(more) + 1} sheets have a `{needs[0]}` column. Save the right one alone.")
    return table


def is_missing(cell: str) -> bool:
    return len(cell) < 8 and cell.lower() in MISSING


def numbers(cells: Iterable[str], delimiter: str, where: str) -> dict[str, float]:
    """The value of each cell of one column that is a finite number. The whole column decides what a comma means."""
    plain = {cell: re.sub(r"(?<=\d)[\s'](?=\d{3})", "", cell.replace("\N{MINUS SIGN}", "-")) for cell in cells}
    plain = {cell: digits for cell, digits in plain.items() if re.fullmatch(r"[-+]?[0-9.,]+([eE][-+]?[0-9]+)?", digits)}
    marked = [digits for digits in plain.values() if "," in digits or "." in digits]
    as_point = all(re.match(r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE]|$)", digits) for digits in marked)
    as_comma = all(re.match(r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE]|$)", digits) for digits in marked)
    commas = [digits for digits in marked if "," in digits]
    if commas and as_point and as_comma and delimiter not in (",", ";"):
        raise InputError(
            f"{where}: the comma in {commas[0]} may mark decimals or thousands. Write numbers with points."
        )
    decimal_comma = bool(commas) and as_comma and (not as_point or delimiter == ";")
    found = {}
    for cell, digits in plain.items():
        # In a column that mixes both ways, each mark is a decimal one.
        digits = digits.replace("." if decimal_comma else "," if as_point else "", "").replace(",", ".")
        with suppress(ValueError):
            if math.isfinite(value := float(digits)):
                found[cell] = value
    return found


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


def connect() -> Any:
    """DuckDB in memory. It downloads nothing, draws no progress bar, and spills to disk what does not fit."""
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False, "memory_limit": "900MB"})
    # In a notebook without ipywidgets there is no bar, and the setting is refused.
    with suppress(duckdb.InvalidInputException):
        database.execute("SET enable_progress_bar = false")
    return database


def without_glob(path: Path) -> str:
    """DuckDB reads a file's name as a glob."""
    return re.sub(r"[*?\[]", r"[\g<0>]", str(path))


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return "" if value is None else (text.decode(value) if isinstance(value, bytes) else str(value)).strip()


def _sheets(path: Path, needs: Collection[str]) -> list[Table]:
    from python_calamine import CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
            sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except Exception as error:  # zip, XML and workbook errors
        raise InputError(f"{shown(path)}: is a damaged workbook ({brief(error, 80)}). Save it again.") from None
    found, first = [], list[str]()
    for name, values in sheets.items():
        rows = [
            (f"sheet {name}, row {n}", list(map(_as_text, row)))
            for n, row in enumerate(values, 1)
            if any(c != "" for c in row)
        ]
        headers = [n for n, (_, cells) in enumerate(rows[:_TITLE_LINES]) if any(column_key(c) in needs for c in cells)]
        first = first or (rows[0][1] if rows else [])
        if headers:
            header = max(headers, key=lambda n: sum(map(bool, rows[n][1])))
            found.append(Table(rows[header][1], iter(rows[header + 1 :]), sheet=name))
    return found or [Table(first, iter([]))]


def _parquet(path: Path) -> Table:
    import duckdb

    def damaged(error: Exception) -> InputError:
        return InputError(f"{shown(path)}: is a damaged Parquet file ({brief(error, 100)}). Fetch it again.")

    def rows() -> Iterator[tuple[str, list[str]]]:
        try:
            for number, row in enumerate(iter(result.fetchone, None), 1):
                yield f"row {number}", list(map(_as_text, row))
        except duckdb.Error as error:
            raise damaged(error) from None

    # DuckDB would read key=value folders as columns.
    try:
        result = connect().execute("SELECT * FROM read_parquet(?, hive_partitioning = false)", [without_glob(path)])
    except duckdb.Error as error:
        raise damaged(error) from None
    return Table([column[0] for column in result.description], rows())


def _delimited(path: Path, needs: Collection[str]) -> Table:
    csv.field_size_limit(2**31 - 1)
    lines = text.lines(path)
    top, size = list[str](), 0
    # Titles are short, so a wide table's first rows need not all be tried as its header.
    while len(top) < _TITLE_LINES and size < 1 << 20 and (line := next(lines, "")):
        top.append(line)
        size += len(line)
    if max((line.count(delimiter) for line in top for delimiter in "\t,;|"), default=0) >= MOST_COLUMNS:
        raise InputError(f"{shown(path)}: has over {MOST_COLUMNS:,} columns. Give genotypes this many as VCF or PLINK.")
    layouts = [
        (
            number,
            delimiter,
            [
                cell.strip()
                for cell in next(csv.reader([line.strip("\n ")], delimiter=delimiter, skipinitialspace=True), [])
            ],
        )
        for number, line in enumerate(top)
        for delimiter in "\t,;|" + " " * (not re.search("[\t,;|]", top[-1] + line))
        if line.strip()
    ]
    if not layouts:
        raise InputError(f"{shown(path)}: is empty. Check that it was saved or copied whole.")
    fitting = [layout for layout in layouts if any(column_key(name) in needs for name in layout[2])] or layouts[:4]
    # The widest wins, since a title above the header may be the column's name too.
    header, delimiter, headers = max(fitting, key=lambda layout: _width(top, *layout))
    reader = csv.reader(chain(top[header + 1 :], lines), delimiter=delimiter, strict=True, skipinitialspace=True)
    # R's write.table gives the column of row names no header.
    below = [
        row for line in top[header + 1 : header + 4] if any(row := next(csv.reader([line], delimiter=delimiter), []))
    ]
    if len(below) > 1 and all(len(row) == len(headers) + 1 and row[-1].strip() for row in below) and delimiter in "\t ":
        headers = ["", *headers]
    columns = list(map(column_key, headers))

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
                    table.short_row = table.short_row or place * (len(cells) < len(columns))
                    yield place, cells + [""] * (len(columns) - len(cells))
        except csv.Error as error:
            raise InputError(f"{shown(path)}, line {line}: {brief(error)}. Check the quotes there.") from None

    table = Table(headers, rows(), delimiter)
    return table


def _width(top: list[str], number: int, delimiter: str, cells: list[str]) -> tuple[int, int]:
    # Words are columns only if the next line has as many, or a title would pass for a header.
    below = next((line for line in top[number + 1 :] if line.strip()), "")
    return sum(map(bool, cells)) * (delimiter != " " or len(below.split()) - len(cells) in (0, 1)), number * (
        delimiter == " "
    )


def _repeats_header(cells: list[str], columns: list[str]) -> bool:
    # Tables joined with cat have a header at the start of each part.
    return len(cells[0]) < 100 and all(column_key(cell) == name for cell, name in zip(cells, columns, strict=False))
