"""Records from FASTA, FASTQ, GenBank, or a table's `sequence` column. The content tells the format.

dnaio, gb-io and DuckDB do the parsing. FASTA is split here, in blocks: the libraries hold several
copies of a chromosome, and cannot give the line of a bad character.
"""

import re
import string
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from genolib.errors import InputError, brief
from genolib.io import tables, text
from genolib.io.paths import atomic, shown

LONGEST_RECORD = 2**31 - 1
_SPACE = string.whitespace.encode()
_BASES = b"ACGTUNacgtun"
_GAPS = b"-."
_NUCLEOTIDES = _BASES + b"RYSWKMBDHVXryswkmbdhvx" + _GAPS
# As Unicycler, NCBI's submission format, Flye and Canu write it in a header.
_CIRCULAR = re.compile(r"circular=(true|y)|topology=circular", re.IGNORECASE)
SEQUENCE_COLUMNS = (
    "sequence",
    "seq",
    "sequences",
    "dnasequence",
    "proteinsequence",
    "aasequence",
    "aaseq",
    "mutatedsequence",
    "dna",
    "peptide",
)
ID_COLUMNS = ("id", "sequenceid", "seqid", "recordid", "accession", "entry", "name")


class Record(NamedTuple):
    id: str
    sequence: bytes | bytearray  # as written, without white space
    place: str  # "line 12", for messages
    gaps: int = 0  # alignment gaps that were taken out
    circular: bool = False  # as far as the file says


def read_dna(path: Path) -> Iterator[Record]:
    """The file's records, checked to be DNA or RNA. Empty records are passed on, for the caller to count."""
    kind, names, bases = format_of(path), array("q"), 0
    for record in _READERS[kind](path):
        names.append(hash(record.id))
        if unusual := _without(record.sequence, _BASES):
            record = _checked(record, unusual, path, kind)
        bases += len(record.sequence)
        yield record
    if not bases:
        raise InputError(f"{shown(path)}: holds no bases. Check that it was saved with its sequences.")
    # Mates share a name, and a table may hold several pieces of one accession.
    if kind in ("fasta", "genbank", "gff"):
        _refuse_repeated_ids(path, kind, np.sort(names))


def read_any(path: Path) -> Iterator[Record]:
    """The file's records as they are, whatever their letters and ids."""
    return _READERS[format_of(path)](path)


def dna_from_text(sequence: str, name: str) -> bytes:
    """A sequence given in a program, without its white space. Gaps are refused, since they would move positions."""
    letters = "".join(sequence.split())
    if bad := re.search(f"[^{_NUCLEOTIDES.translate(None, _GAPS).decode()}]", letters):
        raise InputError(
            f"{name} has {bad[0]!r} at position {bad.end()}, which is not a base. Give DNA or RNA, as text."
        )
    return letters.encode()


def format_of(path: Path) -> str:
    if tables.typed_format(path):
        return "table"
    start = text.head(path).lstrip()
    if not start:
        raise InputError(f"{shown(path)}: is empty. Check that it was saved or copied whole.")
    if re.match(rb"(\s*[;#].*\n)*\s*>", start):
        return "fasta"
    if start.startswith(b"@"):
        return "fastq"
    if is_genbank(start):
        return "genbank"
    if start.startswith(b"##gff-version"):
        return "gff"
    first = text.decode(start[:200]).splitlines()[0]
    names = {tables.column_key(cell) for cell in re.split(r"[\t,;|\n]", text.decode(start))}
    if not start.startswith(b"##") and (
        names.intersection(SEQUENCE_COLUMNS) or {".csv", ".tsv"}.intersection(path.suffixes)
    ):
        return "table"
    raise InputError(
        f"{shown(path)}, line 1: starts with {brief(first, 30)!r}, which is not FASTA, FASTQ, GenBank or a table with "
        "a `sequence` column. Name a sequence file; in FASTA, each record starts with a line like >name."
    )


def is_genbank(start: bytes) -> bool:
    return bool(re.search(rb"^LOCUS {2,}\S", start, re.MULTILINE))


def write_fasta(path: Path, records: Iterable[tuple[str, str]]) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        for name, sequence in records:
            file.write(f">{' '.join(name.split())}\n")
            file.writelines(sequence[start : start + 80] + "\n" for start in range(0, len(sequence), 80))


def _refuse_repeated_ids(path: Path, kind: str, hashes: np.ndarray) -> None:
    """Only hashes are kept while reading, so the file is read again to name a repeat."""
    suspects = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())
    places: dict[str, str] = {}
    for record in _READERS[kind](path) if suspects else ():
        if record.id in places:
            raise InputError(
                f"{shown(path)}, {record.place}: the id {brief(record.id, 60)!r} is already used at "
                f"{places[record.id]}. An id ends at the first space; give each record its own."
            )
        if hash(record.id) in suspects:
            places[record.id] = record.place


def _without(sequence: bytes | bytearray, letters: bytes) -> bytes:
    # In blocks, since translate allocates the whole input's size.
    return b"".join(sequence[i : i + text.BLOCK].translate(None, letters) for i in range(0, len(sequence), text.BLOCK))


def _checked(record: Record, unusual: bytes, path: Path, kind: str) -> Record:
    """Refuse what is not DNA, and take out alignment gaps."""
    letters = unusual.translate(None, _GAPS + b"Xx")
    foreign = letters.translate(None, _NUCLEOTIDES)
    name, size = brief(record.id, 60), len(record.sequence)
    if letters.replace(b"*", b"").isalpha() and len(letters) > (0.2 * size if foreign else max(0.5 * size, 10)):
        raise InputError(f"{shown(path)}, {record.place}: {name} looks like protein. Give its DNA or RNA sequence.")
    if foreign:
        place = _line_with(path, record.place, foreign[0]) if kind == "fasta" else record.place
        raise InputError(
            f"{shown(path)}, {place}: {name} has {text.decode(foreign[:4])[0]!r} at position "
            f"{record.sequence.index(foreign[0]) + 1}, which is not a base. Remove it, or write N for an unknown base."
        )
    gaps = sum(map(unusual.count, _GAPS))
    return record._replace(sequence=record.sequence.translate(None, _GAPS), gaps=gaps) if gaps else record


def _line_with(path: Path, header: str, byte: int) -> str:
    after = int(header.removeprefix("line "))
    lines = enumerate(text.stream(text.blocks(path)), 1)
    return next((f"line {number}" for number, line in lines if number > after and byte in line), header)


def _gff(path: Path) -> Iterator[Record]:
    """The sequences that Prokka and Bakta put at the end of a GFF3 file."""
    file = text.stream(text.blocks(path))
    for number, line in enumerate(file, 1):
        if line.startswith(b"##FASTA"):
            return _fasta(path, file, number + 1)
    raise InputError(f"{shown(path)}: is a GFF3 file with no sequences in it. Name the genome's FASTA file here.")


def _fasta(path: Path, file: BinaryIO | None = None, line: int = 1) -> Iterator[Record]:
    record: Record | None = None
    sequence, file = bytearray(), file or text.stream(text.blocks(path, LONGEST_RECORD))
    while block := file.read(text.BLOCK) + file.readline(text.BLOCK):
        # Only a line of bases may go on in the next block.
        if max(map(block.rfind, b">;#")) > block.rfind(b"\n"):
            block += file.readline()
        if b";" in block or b"#" in block:
            block = re.sub(rb"(?m)^[;#].*", b"", block)
        at = 0
        while at < len(block):
            mark = block.find(b">", at)
            body = block[at:] if mark < 0 else block[at:mark]
            line += body.count(b"\n")
            # A no-break space comes with text pasted from a web page.
            sequence += (body if body.isascii() else body.replace(b"\xc2\xa0", b"")).translate(None, _SPACE)
            if record and len(sequence) > LONGEST_RECORD:
                raise InputError(
                    f"{shown(path)}, {record.place}: {brief(record.id, 60)} has over {LONGEST_RECORD:,} bases. Split "
                    "it."
                )
            if mark < 0:
                break
            if record:
                yield record
            at = block.find(b"\n", mark) + 1 or len(block)
            words = text.decode(block[mark + 1 : at]).split(maxsplit=1)
            if not words:
                raise InputError(f"{shown(path)}, line {line}: the record has no id. Write a name after the >.")
            sequence = bytearray()
            circular = len(words) > 1 and bool(_CIRCULAR.search(words[1]))
            record, line = Record(words[0], sequence, f"line {line}", circular=circular), line + 1
    if record:
        yield record


def _fastq(path: Path) -> Iterator[Record]:
    import dnaio

    try:
        for number, read in enumerate(dnaio.FastqReader(text.stream(_fastq_blocks(path))), 1):
            yield Record(read.id, read.sequence.strip().encode(), f"read {number}")
    except dnaio.FileFormatError as error:
        place = "" if error.line is None else f", read {error.line // 4 + 1}"
        raise InputError(
            f"{shown(path)}{place}: is not whole four-line FASTQ ({brief(error.message)}). Fetch it again."
        ) from None


def _fastq_blocks(path: Path) -> Iterator[bytes]:
    """The text without what dnaio refuses: blank lines between reads, and accents in names."""
    file, batch, position = text.stream(text.blocks(path)), [], 0
    for line in file:
        # A read that was trimmed to nothing has blank second and fourth lines.
        if position % 2 or not line.isspace():
            batch.append(line if line.isascii() else text.decode(line).encode("ascii", "backslashreplace"))
            position += 1
        if len(batch) == 4096:
            yield b"".join(batch)
            batch = []
    yield b"".join(batch)


def genbank_entries(path: Path) -> Iterator[tuple[str, str, Any]]:
    """Each entry's place, name and gb-io record. Entries are parsed singly, so that errors have a line."""
    import gb_io

    entry: list[bytes] = []
    for number, line in enumerate(chain(text.stream(text.blocks(path)), [b"LOCUS "]), 1):
        if line.startswith(b"LOCUS "):
            if entry:
                raise InputError(f"{shown(path)}, line {number - 1}: an entry ends without //. Fetch the file again.")
            entry, place = [line], f"line {number}"
        elif entry and line.startswith(b"//"):
            whole = text.decode(b"".join(entry)).encode() + b"//\n"
            try:
                parsed = gb_io.load(text.stream(iter([whole])))[0]
            except (ValueError, OSError, IndexError) as error:
                raise InputError(
                    f"{shown(path)}, {place}: the GenBank entry is damaged ({brief(error, 80)}). Fetch it again."
                ) from None
            # gb-io misses the topology on a LOCUS line that lacks another field.
            parsed.circular = b"circular" in entry[0].lower().split()[2:]
            yield place, (parsed.version or parsed.name or "unnamed").split()[0], parsed
            entry = []
        elif entry and not line.isspace():
            entry.append(line.rstrip() + b"\n")


def _genbank(path: Path) -> Iterator[Record]:
    for place, name, entry in genbank_entries(path):
        if not entry.sequence:
            raise InputError(f"{shown(path)}, {place}: {name} has no sequence. Download it as 'GenBank (full)'.")
        yield Record(name, entry.sequence, place, circular=entry.circular)


def _table(path: Path) -> Iterator[Record]:
    table = tables.read_table(path, SEQUENCE_COLUMNS)
    column, id_column = table.require(path, SEQUENCE_COLUMNS), table.find(ID_COLUMNS)
    for number, (place, cells) in enumerate(table.rows, 1):
        name, cell = "" if id_column is None else cells[id_column], cells[column]
        sequence = "" if tables.is_missing(cell) else "".join(cell.split())
        yield Record(name or f"row{number}", sequence.encode(), place)


_READERS: dict[str, Callable[[Path], Iterator[Record]]] = {
    "fasta": _fasta,
    "fastq": _fastq,
    "genbank": _genbank,
    "gff": _gff,
    "table": _table,
}
