"""The GT field of a VCF or BCF, through cyvcf2."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from genolib.errors import InputError, brief
from genolib.io import text, variants
from genolib.io.paths import shown

_PIECE_BYTES = 1 << 25


class Site(NamedTuple):
    chrom: str
    pos: int  # 0 if the file gives none
    id: str
    ref: str
    alt: str


# Alleles are [samples, ploidy], with -1 for an unknown one and -2 for none. A site with no GT field has None.
Calls = Iterator[tuple[Site, np.ndarray | None]]


def read_calls(path: Path) -> tuple[list[str], Calls]:
    """The samples, and each site with its alleles."""
    if text.magic(path).startswith(b"BCF"):
        try:
            records = _open(path)
        except Exception as error:  # cyvcf2 raises the base class
            raise _damaged(path, "header", error) from None
        return records.samples, _binary(path, records)
    rows = _rows(path)
    samples = next((rest.split("\t")[1:] for _, first, rest in rows if first[0].upper() == "#CHROM"), [])
    return samples, _text(path, samples, rows)


def _open(file: Path) -> Any:
    from cyvcf2 import VCF, cyvcf2

    cyvcf2.set_htslib_log_level(0)
    return VCF(str(file))


def _damaged(path: Path, place: str, error: Exception) -> InputError:
    return InputError(f"{shown(path)}, {place}: is damaged ({brief(error, 80)}). Check the file, or fetch it again.")


def _site(chrom: str, pos: int, name: str, ref: str, alts: list[str]) -> Site:
    # A gVCF lists "any other allele" at every site.
    return Site(chrom, pos, name.strip("."), ref, ",".join(a for a in alts if a not in (".", "<*>", "<NON_REF>")))


def _binary(path: Path, records: Any) -> Calls:
    count = 0
    try:
        for record in records:
            site = _site(record.CHROM, record.start + 1, record.ID or "", record.REF, record.ALT)
            yield site, record.genotype.array()[:, :-1] if "GT" in record.FORMAT else None
            count += 1
    except Exception as error:
        raise _damaged(path, f"record {count + 1}", error) from None


def _rows(path: Path) -> Iterator[tuple[str, list[str], str]]:
    """Each line's place, its first eight cells, and the rest from FORMAT on."""
    for number, line in enumerate(text.lines(path), 1):
        line = line.strip()
        if "\t" not in line or '"' in line or " " in line:
            line = "\t".join(cell.strip(' "') for cell in line.split("\t" if "\t" in line else None))
        if line and (not line.startswith("#") or line[:6].upper() == "#CHROM"):
            cells = line.split("\t", 8)
            yield f"line {number}", cells[:8], "".join(cells[8:])


def _text(path: Path, samples: list[str], rows: Iterator[tuple[str, list[str], str]]) -> Calls:
    """htslib gives no line numbers, so the columns are checked here, and it gets the calls a piece at a time."""
    piece, size = list[tuple[str, Site, str]](), 0
    for place, first, rest in rows:
        if first[0].upper() == "#CHROM":
            if rest.split("\t")[1:] == samples:
                continue
            raise InputError(
                f"{shown(path)}, {place}: starts another VCF, whose samples are others or in another order. "
                "Name the files one by one, or join them with bcftools concat."
            )
        if (count := len(first) + bool(rest) + rest.count("\t")) != len(samples) + 9:
            raise InputError(
                f"{shown(path)}, {place}: has {count} columns but the header has {len(samples) + 9}. "
                "Check that the file is whole."
            )
        site = _site(first[0], variants.position(first[1], path, place), first[2], first[3], first[4].split(","))
        if not re.match(r"GT[:\t]", rest):
            yield site, None
            continue
        piece.append((place, site, rest))
        if (size := size + len(rest)) > _PIECE_BYTES:
            yield from _parsed(path, len(samples), piece)
            piece, size = [], 0
    yield from _parsed(path, len(samples), piece)


def _parsed(path: Path, samples: int, piece: list[tuple[str, Site, str]]) -> Calls:
    """All names are declared stand-ins: after an undeclared one cyvcf2 overlooks a parse error, and then crashes."""
    fields = [rest.count(":", 0, rest.find("\t")) for *_, rest in piece]
    names = ["GT", *(f"F{number}" for number in range(max(fields, default=0)))]
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "piece.vcf").open("w", encoding="utf-8") as file:
            file.write("##fileformat=VCFv4.3\n##contig=<ID=c>\n")
            file.writelines(f'##FORMAT=<ID={name},Number=1,Type=String,Description="">\n' for name in names)
            file.write("\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *map(str, range(samples))]))
            for count, (*_, rest) in zip(fields, piece, strict=True):
                file.write("\nc\t1\t.\tA\tC\t.\t.\t.\t" + ":".join(names[: count + 1]) + rest[rest.find("\t") :])
            file.write("\n")
        records = _open(Path(folder, "piece.vcf"))
        for place, site, _ in piece:
            try:
                alleles = next(records).genotype.array()[:, :-1]
            except Exception as error:
                raise _damaged(path, place, error) from None
            yield site, alleles
