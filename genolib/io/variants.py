"""Variant sites from VCF or BCF (through cyvcf2), or from a table with chrom, pos, ref and alt columns."""

import re
import tempfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from genolib.errors import InputError, brief
from genolib.io import tables, text
from genolib.io.paths import shown

_COLUMNS = (
    ("chrom", "chromosome", "chr", "contig"),
    ("pos", "position"),
    ("ref", "reference", "refallele", "referenceallele"),
    ("alt", "alternate", "altallele", "alternateallele", "alternative"),
)


class Variant(NamedTuple):
    chrom: str
    pos: int  # from 1
    ref: str
    alt: str
    id: str
    label: str


def read_variants(path: Path, label: str = "") -> Iterator[Variant]:
    """One variant for each ALT allele, in the file's order. `label` names an INFO field or a column."""
    if text.magic(path).startswith(b"BCF"):
        yield from _through_htslib(path, path, label)
    elif not tables.typed_format(path) and is_vcf(text.head(path)):
        with tempfile.TemporaryDirectory() as folder:
            clean = Path(folder, "sites.vcf")
            with clean.open("w", encoding="utf-8") as file:
                file.writelines(_sites(path))
            yield from _through_htslib(clean, path, label)
    else:
        yield from _table(path, label)


@lru_cache(1024)
def loose_contig(name: str) -> str:
    """A chromosome's name without what differs between builds of one genome."""
    name = re.sub(r"^chr(om(osome)?)?_?(?=.)|\.\d+$", "", name.lower())
    return "mt" if name == "m" else name


def is_vcf(start: bytes) -> bool:
    return bool(
        re.search(rb'(?im)^\s*"?(##fileformat=VCF|#CHROM\s+POS\s+ID\s+REF\s+ALT\s+QUAL\s+FILTER\s+INFO)', start)
    )


def position(cell: str, path: Path, place: str) -> int:
    # Spreadsheets add thousands separators, pandas a decimal point, and R writes 100000 as 1e+05.
    if re.fullmatch(r"\d(\.\d)?e\+0[5-9]", cell):
        return round(float(cell))
    if not re.fullmatch(r"\d{1,15}(\.0)?|\d{1,3}(,\d{3})+", cell):
        raise InputError(f"{shown(path)}, {place}: the position {brief(cell, 30)!r} is not a whole number. Correct it.")
    return int(cell.replace(",", "").removesuffix(".0"))


def _sites(path: Path) -> Iterator[str]:
    """The VCF's first eight columns, as htslib wants them. It gives no line numbers, so they are checked here."""
    yield "##fileformat=VCFv4.3\n"
    in_header = True
    for number, line in enumerate(text.lines(path), 1):
        line = line.strip()
        if line.startswith("##INFO=<") and line.endswith(">") and in_header:
            yield line + "\n"
        if not line or line.startswith(("#", '"#')):
            continue
        cells = [cell.strip(' "') or "." for cell in line.split("\t" if "\t" in line else None, 8)[:8]]
        if len(cells) < 8:
            raise InputError(
                f"{shown(path)}, line {number}: has {len(cells)} of a VCF's 8 columns. Check that the file is whole."
            )
        if in_header:
            yield "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
            in_header = False
        cells[1], cells[5:7] = str(position(cells[1], path, f"line {number}")), (".", ".")
        yield "\t".join(cells) + "\n"
    if in_header:
        yield "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"


def _through_htslib(file: Path, path: Path, label: str) -> Iterator[Variant]:
    from cyvcf2 import VCF, cyvcf2

    # It warns of every contig and field that the header leaves out, and reads them all the same.
    cyvcf2.set_htslib_log_level(0)
    count = 0
    try:
        reader = VCF(str(file), lazy=True)
        flag = label and any(
            h.info().get("ID") == label and h.info().get("Type") == "Flag" for h in reader.header_iter()
        )
        for record in reader:
            alts, value = record.ALT or ["."], record.INFO.get(label) if label else None
            values = value if isinstance(value, tuple) else [bool(value)] if flag else str(value).split(",")
            # One label serves every allele, unless there is one for each.
            labels = list(map(str, values)) if len(values) == len(alts) else [",".join(map(str, values))] * len(alts)
            for alt, word in zip(alts, labels, strict=True):
                yield Variant(
                    record.CHROM, record.start + 1, record.REF, alt, record.ID or "", "" if word == "None" else word
                )
            count += 1
    except Exception as error:  # cyvcf2 raises the base class
        raise InputError(
            f"{shown(path)}, record {count + 1}: is damaged ({brief(error, 80)}). Check the file."
        ) from None


def _table(path: Path, label: str) -> Iterator[Variant]:
    table = tables.read_table(path, _COLUMNS[0])
    chrom, pos, ref, alt = (table.require(path, names) for names in _COLUMNS)
    id_column, label_column = (
        table.find(["id", "rsid"]),
        table.require(path, [tables.column_key(label)]) if label else None,
    )
    for place, cells in table.rows:
        name, word = ("" if column is None else cells[column] for column in (id_column, label_column))
        for allele in cells[alt].split(","):
            yield Variant(cells[chrom], position(cells[pos], path, place), cells[ref], allele.strip(), name, word)
