"""Coding features from GFF3, GTF or GenBank, and GFF3 output.

GFF is split here: gffutils by default refuses NCBI's own files, and needs a database for what is one pass.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from genolib.errors import InputError, brief
from genolib.io import sequences, text
from genolib.io.paths import atomic, shown

_CODING = ("cds", "stop_codon")
_GTF_ATTRIBUTE = re.compile(r'([^\s;="]+)\s+(?:"([^"]*)"|([^\s;]+))')


class Part(NamedTuple):
    start: int  # from 0
    stop: int
    phase: int
    place: str


class Feature(NamedTuple):
    """A CDS on one strand of one sequence, as the file gives it."""

    contig: str
    reverse: bool
    parts: list[Part]
    pseudo: bool
    code: int  # 0 if the file does not say


@dataclass
class Annotation:
    features: list[Feature] = field(default_factory=list)
    circular: set[str] = field(default_factory=set)


class Row(NamedTuple):
    """A line of GFF3 to write."""

    contig: str
    kind: str
    start: int  # from 0
    stop: int
    score: float
    reverse: bool
    attributes: Mapping[str, object]


def read_features(path: Path) -> Annotation:
    return _genbank(path) if sequences.is_genbank(text.head(path)) else _gff(path)


def write_gff(path: Path, lengths: Mapping[str, int], circular: Collection[str], rows: Iterable[Row]) -> None:
    """A row that crosses the origin of a circular sequence ends past its length, as GFF3 prescribes."""

    def name(contig: str) -> str:
        return quote(contig, safe=".:^*$@!+_?-|")

    def value(given: object) -> str:
        items = given if isinstance(given, tuple) else [given]
        return ",".join(re.sub(r"[\x00-\x1f\x7f%;=&,]", lambda found: quote(found[0]), str(item)) for item in items)

    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write("##gff-version 3\n")
        file.writelines(f"##sequence-region {name(contig)} 1 {length}\n" for contig, length in lengths.items())
        for contig in filter(circular.__contains__, lengths):
            file.write(f"{name(contig)}\tgenolib\tregion\t1\t{lengths[contig]}\t.\t+\t.\tIs_circular=true\n")
        for row in rows:
            attributes = ";".join(f"{key}={value(given)}" for key, given in row.attributes.items())
            file.write(
                f"{name(row.contig)}\tgenolib\t{row.kind}\t{row.start + 1}\t{row.stop}\t{row.score:.3f}\t"
                f"{'+-'[row.reverse]}\t{'0' if row.kind == 'CDS' else '.'}\t{attributes}\n"
            )


def _rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    empty = True
    for number, line in enumerate(text.lines(path), 1):
        line = line.strip()
        if line.upper().startswith("##FASTA") or (line.startswith(">") and not empty):
            return
        empty = empty and not line
        if not line or line.startswith(("#", '"#', "track ", "browser ")):
            continue
        cells = [cell.strip() for cell in line.split("\t" if "\t" in line else None, 8)]
        if len(cells) < 8:
            raise InputError(
                f"{shown(path)}, line {number}: {brief(line, 30)!r} has {len(cells)} of the 9 columns of GFF3 or GTF. "
                "Name a whole GFF3, GTF or GenBank file."
            )
        # A spreadsheet puts quotes around a cell that holds a comma or a quote.
        yield (
            f"line {number}",
            [cell[1:-1].replace('""', '"') if re.fullmatch('".*"', cell) else cell for cell in [*cells, ""][:9]],
        )
    if empty:
        raise InputError(f"{shown(path)}: is empty. Check that it was saved or copied whole.")


def _attributes(cell: str) -> dict[str, str]:
    """Keys in lower case. Values stay escaped, since a comma separates parents."""
    if re.match(r"[^\s;=]+\s*=", cell):
        pairs = (item.partition("=") for item in cell.split(";"))
        return {key.strip().lower(): value.strip() for key, _, value in pairs}
    return {key.lower(): quoted or bare for key, quoted, bare in _GTF_ATTRIBUTE.findall(cell)}


def _is_pseudo(attributes: Mapping[str, str]) -> bool:
    kinds = (attributes.get(key, "") for key in ("gene_biotype", "biotype", "gene_type"))
    flagged = attributes.get("pseudo", "false").lower() != "false" or "pseudogene" in attributes
    return flagged or any("pseudogene" in kind for kind in kinds)


def _part(path: Path, place: str, cells: list[str]) -> Part:
    numbers = [cell.removesuffix(".0") for cell in cells[3:5]]
    if not all(re.fullmatch("[0-9]{1,15}", n) for n in numbers) or not 0 < int(numbers[0]) <= int(numbers[1]):
        raise InputError(
            f"{shown(path)}, {place}: cannot use {brief(cells[3], 20)} to {brief(cells[4], 20)} as start and end. "
            "Give whole numbers from 1, the lower first."
        )
    if cells[6] not in ("+", "-"):
        raise InputError(f"{shown(path)}, {place}: a CDS has the strand {brief(cells[6], 20)!r}. Give + or -.")
    return Part(int(numbers[0]) - 1, int(numbers[1]), {"1": 1, "2": 2}.get(cells[7], 0), place)


def _code(attributes: Mapping[str, str]) -> int:
    stated = attributes.get("transl_table", "")
    return int(stated) if re.fullmatch("[0-9]{1,2}", stated) else 0


def _gff(path: Path) -> Annotation:
    found, transcripts, pseudogenes = Annotation(), set(), set()
    by_name: dict[tuple[str, bool, str], tuple[Feature, str]] = {}
    for place, cells in _rows(path):
        contig, kind, attributes = unquote(cells[0]), cells[2].lower(), _attributes(cells[8])
        name, parents = attributes.get("id", ""), attributes.get("parent", "")
        if attributes.get("is_circular", "").lower() == "true":
            found.circular.add(contig)
        if kind not in _CODING:
            if name and kind in ("mrna", "transcript"):
                transcripts.add(name)
            if name and (kind.startswith("pseudogen") or _is_pseudo(attributes) or parents in pseudogenes):
                pseudogenes.add(name)
            continue
        in_gtf = " ".join(attributes.get(key, "") for key in ("gene_id", "transcript_id")).strip()
        names = (
            [name]
            if name and kind == "cds"
            else parents.split(",")
            if parents not in ("", cells[0])
            else [in_gtf or place]
        )
        part, reverse = _part(path, place, cells), cells[6] == "-"
        for key in names:
            new = Feature(contig, reverse, [], _is_pseudo(attributes), _code(attributes))
            feature, _ = by_name.setdefault((contig, reverse, key), (new, parents))
            # A stop codon alone is no gene: in GFF3 it repeats the end of a CDS that has an ID.
            if kind == "cds" or feature.parts or in_gtf:
                feature.parts.append(part)
    # Some tools give each piece of a CDS its own ID, and only the transcript joins them.
    pieces: dict[tuple[str, bool, str], Feature] = {}
    for (contig, reverse, _), (feature, parent) in by_name.items():
        feature = feature._replace(pseudo=feature.pseudo or parent in pseudogenes)
        is_piece = len(feature.parts) == 1 and parent in transcripts
        if is_piece and (first := pieces.setdefault((contig, reverse, parent), feature)) is not feature:
            first.parts.extend(feature.parts)
        elif feature.parts:
            found.features.append(feature)
    return found


def _ranges(location: Any, reverse: bool = False) -> Iterator[tuple[bool, int, int]]:
    """A location's pieces on this record. One on another record, or between two bases, has none."""
    kind = type(location).__name__
    if kind == "Range":
        yield reverse, location.start, location.end
    elif kind == "Complement":
        yield from _ranges(location.location, not reverse)
    elif kind in ("Join", "Order"):
        for inner in location.locations:
            yield from _ranges(inner, reverse)


def _genbank(path: Path) -> Annotation:
    found = Annotation()
    for place, name, entry in sequences.genbank_entries(path):
        if entry.circular:
            found.circular.add(name)
        for feature in (feature for feature in entry.features if feature.kind == "CDS"):
            attributes = {item.key: item.value or "" for item in feature.qualifiers}
            phase = {"2": 1, "3": 2}.get(attributes.get("codon_start", ""), 0)
            strands = defaultdict(list)
            for reverse, start, stop in _ranges(feature.location):
                strands[reverse].append(Part(start, stop, phase, f"the entry at {place}"))
            found.features += [
                Feature(name, reverse, parts, _is_pseudo(attributes), _code(attributes))
                for reverse, parts in strands.items()
            ]
    return found
