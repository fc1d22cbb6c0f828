"""The table of sampling places, matched to the genotypes by id."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from genolib.errors import InputError, brief
from genolib.io import tables
from genolib.io.genotypes import LATITUDES, LONGITUDES, SAMPLE_COLUMNS, sample_id
from genolib.io.paths import shown

_PLANAR = ("x", "easting", "utmx"), ("y", "northing", "utmy")
_NO_PLACE = ([-9999, -9999], [-999, -999])
_NAMED = 10


class Places(NamedTuple):
    known: np.ndarray  # [samples, 2] in the genotypes' order, NaN where unknown
    mismatches: list[str]  # sentences that name the ids that are in only one file


def _coordinates(table: tables.Table, path: Path, degrees: bool) -> list[int]:
    """The two columns, as a pair: beside lon and lat, an X is R's row number or a map's easting."""
    angles = [
        (
            *names,
            *(key for key in table.columns if re.fullmatch(rf"({'|'.join(names)})(dd|deg.*|dec.*|wgs.*|[en])", key)),
        )
        for names in (LONGITUDES, LATITUDES)
    ]
    for pair in (angles, _PLANAR) if degrees else (_PLANAR, angles):
        if all(table.find(names) is not None for names in pair):
            return [table.require(path, names) for names in pair]
    headers = brief(", ".join(table.headers), 80)
    raise InputError(f"{shown(path)}: has no columns x and y, or lon and lat, only {headers}. Rename two of them.")


def rows_of(path: Path, degrees: bool) -> list[tuple[str, str, list[float]]]:
    table = tables.read_table(path, SAMPLE_COLUMNS)
    name, columns = table.require(path, SAMPLE_COLUMNS), _coordinates(table, path, degrees)
    rows = list(table.rows)
    # No angle is in the thousands, so a comma in one is a decimal mark.
    values = tables.numbers(
        {cells[at] for _, cells in rows for at in columns}, ";" if degrees else table.delimiter, shown(path)
    )
    found = []
    for place, cells in rows:
        where, words = f"{shown(path)}, {place}", [cells[at] for at in columns]
        if not all(map(tables.is_missing, words)):
            for word, at in ((word, at) for word, at in zip(words, columns, strict=True) if word not in values):
                raise InputError(
                    f"{where}: {table.headers[at]} is {brief(word, 30)!r}. Give both as plain numbers"
                    f"{' of decimal degrees, negative to the south and west' * degrees}, or both as NA."
                )
        x, y = [np.nan] * 2 if (pair := [values.get(word, np.nan) for word in words]) in _NO_PLACE else pair
        if degrees and (abs(y) > 90 or x < -180 or x > 360):
            what = (
                f"latitude {y:.10g} is outside -90 to 90"
                if abs(y) > 90
                else f"longitude {x:.10g} is outside -180 to 360"
            )
            raise InputError(f"{where}: {what}. Are x and y swapped? For map units, set coordinates: planar.")
        found.append((sample_id(cells[name]), where, [x, y]))
    return found


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)


def read_places(files: Sequence[Path], samples: Sequence[str], degrees: bool) -> Places:
    given, repeated = dict[str, list[float]](), []
    for name, where, place in (row for file in files for row in rows_of(file, degrees)):
        if name in given:
            repeated.append(f"{where}: the sample {brief(name, 60)!r} is listed twice.")
        given[name] = place
    absent, extra = [name for name in samples if name not in given and files], sorted(given.keys() - set(samples))
    for number, name in enumerate(extra[:_NAMED]):
        # A spreadsheet takes the zeros off 007.
        like = [other for other in absent if other.lstrip("0") == name] or difflib.get_close_matches(name, absent, 1)
        extra[number] = repr(brief(name, 60)) + (f" (is it {like[0]!r}?)" if like else "")
    mismatches = [f"In the table but without genotypes, so not used: {_listed(extra)}."] * bool(extra)
    mismatches += [
        f"With genotypes but not in the table, so of unknown place: {_listed(list(map(repr, absent)))}."
    ] * bool(absent)
    if degrees and (zeros := [repr(name) for name, place in given.items() if place == [0, 0]]):
        mismatches.append(f"At 0, 0, which is taken as a real place; write NA if it is unknown: {_listed(zeros)}.")
    if repeated:
        raise InputError(" ".join([repeated[0], "Give each sample one row.", *mismatches]))
    return Places(np.array([given.get(name, [np.nan] * 2) for name in samples]), mismatches)
