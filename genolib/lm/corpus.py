"""A corpus: every record's bases in one memory-mapped file, a byte a base.

It holds bases and not tokens, so that one corpus serves every k, phase and strand.
"""

import hashlib
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from genolib.dna import kmers
from genolib.errors import InputError, brief
from genolib.io import paths
from genolib.io.sequences import Record, read_dna
from genolib.io.text import BLOCK
from genolib.run.progress import Progress

FORMAT = 1
# `digest` is the same for a record and its reverse complement; `flipped` tells the two apart.
_RECORD = np.dtype([(name, "<i8") for name in ("start", "length", "gc", "unknown", "digest", "flipped", "file")])


def folder_of(path: Path) -> Path | None:
    """The corpus that a path names: the folder itself, or the one in a run folder."""
    return next((folder for folder in (path, path / "corpus") if (folder / "corpus.json").is_file()), None)


class Corpus:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.facts = paths.read_json(folder / "corpus.json", FORMAT)
        try:
            self.records = np.load(folder / "records.npy", mmap_mode="r").view(np.ndarray)
            self.bases = np.memmap(folder / "bases.u8", np.uint8, "r").view(np.ndarray)
            if (len(self.records), len(self.bases)) != (self.facts["records"], self.facts["bases"]):
                raise ValueError("its files have not the sizes that corpus.json gives")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"{paths.shown(folder)}: the corpus is damaged ({brief(error, 80)}). Delete it and prepare it again."
            ) from None

    @cached_property
    def ids(self) -> list[str]:
        return (self.folder / "ids.txt").read_text(encoding="utf-8").split("\n")[:-1]

    def scan(self, record: int, start: int, stop: int) -> np.ndarray:
        """Part of a record. It bypasses the map, so a pass over the corpus leaves nothing resident."""
        offset = int(self.records["start"][record] + start)
        if stop - start < 1 << 12:
            return self.bases[offset : offset + stop - start]
        return np.fromfile(self.folder / "bases.u8", np.uint8, stop - start, offset=offset)

    def duplicates(self) -> int:
        """Records that repeat an earlier one, in either orientation."""
        return len(self.records) - len(np.unique(self.records["digest"]))


def write(files: Sequence[Path], folder: Path) -> None:
    """Stream sequence files, or other corpora, into a new corpus. One record at a time is in memory."""
    folder.mkdir()
    table, counts = array("q"), Counter[str]()
    progress, content = Progress("Read file", len(files), quiet_for=5), hashlib.sha256()
    with (folder / "bases.u8").open("wb") as bases, (folder / "ids.txt").open("w", encoding="utf-8") as ids:
        for number, file in enumerate(files):
            progress.update(number)
            for record in records_of(file):
                counts["gaps"] += record.gaps
                counts["empty_records"] += not record.sequence
                if record.sequence:
                    row = _append(record.sequence, bases, counts)
                    table.extend([counts["bases"], len(record.sequence), *row, number])
                    counts["bases"] += len(record.sequence)
                    ids.write(" ".join(record.id.split()) + "\n")
                    content.update(record.id.encode() + table[-3:-1].tobytes())
    records = np.frombuffer(table, _RECORD)
    np.save(folder / "records.npy", records)
    facts = {"format": FORMAT, "checksum": content.hexdigest(), "records": len(records), **counts}
    paths.write_json(folder / "corpus.json", facts | {"files": [file.name for file in files]})


def identity(blocks: Sequence[np.ndarray]) -> tuple[int, bool]:
    """A digest of the bases that does not depend on their strand, and which strand gave it."""
    forward, reverse = hashlib.sha256(), hashlib.sha256()
    for block, mirror in zip(blocks, reversed(blocks), strict=True):
        forward.update(block.data)
        reverse.update(kmers.reverse_complement(mirror).data)
    one, other = forward.digest(), reverse.digest()
    return int.from_bytes(min(one, other)[-8:], "little", signed=True), other < one


def records_of(path: Path) -> Iterator[Record]:
    """The records of a sequence file or of a corpus."""
    if not (folder := folder_of(path)):
        yield from read_dna(path)
        return
    corpus = Corpus(folder)
    for number, name in enumerate(corpus.ids):
        yield Record(
            name,
            kmers.decode(corpus.scan(number, 0, corpus.records["length"][number])).encode(),
            f"record {number + 1}",
        )


def _append(sequence: bytes | bytearray, file: BinaryIO, counts: Counter[str]) -> list[int]:
    blocks, gc, unknown = [], 0, 0
    for start in range(0, len(sequence), BLOCK):
        letters = sequence[start : start + BLOCK]
        codes = kmers.encode(letters)
        file.write(codes.data)
        blocks.append(codes)
        gc += int(np.count_nonzero(codes & 2))
        unknown += int(np.count_nonzero(codes & kmers.UNKNOWN))
        counts["lower_case"] += int(np.count_nonzero(np.frombuffer(letters, np.uint8) & 0x20))
        if b"U" in letters or b"u" in letters:
            counts["uracil"] += letters.count(b"U") + letters.count(b"u")
    return [gc, unknown, *identity(blocks)]
