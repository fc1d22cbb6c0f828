"""What makes two sequences the same. The rules are SQL, and serve both training and prediction."""

import re
from collections.abc import Sequence
from typing import Literal

import duckdb

from genolib.errors import InputError, brief
from genolib.io import tables

Alphabet = Literal["protein", "dna"]
_PLAIN = {"protein": "ACDEFGHIKLMNPQRSTVWYX", "dna": "ACGTN"}
_RARE = {"protein": ("UZOBJ", "XXXXX"), "dna": ("URYSWKMBDHVX", "T" + "N" * 11)}
# ProstT5 reads 2,048 tokens, two of which are not residues.
LONGEST = {"protein": 2046, "dna": 12_000}


def connect(alphabet: Alphabet = "protein") -> duckdb.DuckDBPyConnection:
    """A database in memory, with `define`'s macros."""
    database = tables.connect()
    define(database, alphabet)
    return database


def define(database: duckdb.DuckDBPyConnection, alphabet: Alphabet) -> None:
    """`cleaned(s)` is upper case, without white space or a closing *, and with rare letters as unknown."""
    rare, unknown = _RARE[alphabet]
    database.execute(f"CREATE OR REPLACE TEMP MACRO is_plain(s) AS regexp_full_match(s, '[{_PLAIN[alphabet]}]+')")
    database.execute(
        f"""CREATE OR REPLACE TEMP MACRO cleaned(s) AS CASE WHEN is_plain(s) THEN s ELSE translate(
            upper(regexp_replace(regexp_replace(coalesce(s, ''), '[\\s\\pZ]', '', 'g'), '\\*$', '')),
            '{rare}', '{unknown}') END"""
    )


def looks_like_dna(sequences: Sequence[str]) -> bool:
    share = sum(bool(re.fullmatch(r"(?i)[ACGTUN\s]+", text)) for text in sequences) / max(len(sequences), 1)
    return share > 0.9 and sum(map(len, sequences)) >= 100


def problem(cleaned: str, alphabet: Alphabet) -> str:
    """What is wrong with a cleaned sequence, if anything."""
    if bad := re.search(f"[^{_PLAIN[alphabet]}]", cleaned):
        return (
            f"has {bad[0]!r} at position {bad.end()}, which is not {'a base' if alphabet == 'dna' else 'an amino acid'}"
        )
    return "" if cleaned else "is empty"


def refusal(where: str, name: str, cleaned: str, alphabet: Alphabet) -> InputError:
    cure = "For proteins, name a protein encoder" if alphabet == "dna" and cleaned.isalpha() else "Correct it"
    return InputError(
        f"{where}: {brief(name or cleaned, 30) or 'the sequence'} {problem(cleaned, alphabet)}. {cure}, or set "
        "skip_invalid: true to leave such rows out."
    )
