"""Text files as people save them: compressed or not, in any usual encoding, with any line ends.

Every text reader starts here, and so sees UTF-8 with plain newlines, or a one-line error.
"""

import codecs
import io
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from genolib.errors import InputError, brief
from genolib.io.paths import shown

BLOCK = 1 << 22
LONGEST_LINE = 1 << 29
# Real sequence and genotypes shrink up to a few hundred times.
MOST_EXPANSION, FREE_EXPANSION = 1000, 1 << 28
_COMPRESSIONS = {b"\x1f\x8b": "gz", b"BZh": "bz2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zst"}
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def blocks(path: Path, longest_line: int = 0) -> Iterator[bytes]:
    """The file's text in blocks that may end anywhere in a line."""
    decoder, carried, first, in_line = None, b"", True, 0
    for block in _decompressed(path):
        if first:
            if block.startswith(b"PK\x03\x04"):
                raise InputError(f"{shown(path)}: is a zip archive or a workbook, or part of one. Give it as text.")
            if encoding := _utf16(block):
                decoder = codecs.getincrementaldecoder(encoding)("replace")
        if decoder:
            block = decoder.decode(block).encode()
        # Files joined with cat have a byte-order mark at the start of each part.
        if not block.isascii():
            block = block.replace(codecs.BOM_UTF8, b"")
        if b"\0" in block:
            raise InputError(f"{shown(path)}: holds binary data, so it is damaged or not text. Check the file.")
        first, block = False, carried + block
        # A carriage return at the very end may be the first half of a Windows line end.
        block, carried = (block[:-1], b"\r") if block.endswith(b"\r") else (block, b"")
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
        in_line = len(block) - end - 1 if (end := block.rfind(b"\n")) >= 0 else in_line + len(block)
        if in_line > (limit := longest_line or LONGEST_LINE):
            raise InputError(f"{shown(path)}: has a line of over {limit:,} bytes. Check the file, or split the record.")
        if block:
            yield block
    if carried:
        yield b"\n"


def stream(parts: Iterator[bytes]) -> io.BufferedReader:
    """Blocks as a file, for parsers that want one."""
    return io.BufferedReader(_Stream(parts), 1 << 16)


def lines(path: Path) -> Iterator[str]:
    return map(decode, stream(blocks(path)))


def head(path: Path) -> bytes:
    """The start of the text, to tell its format by."""
    with closing(blocks(path)) as parts:  # type: ignore[type-var]
        return next(parts, b"")[: 1 << 16]


def magic(path: Path) -> bytes:
    """The first bytes after decompression, of a file that need not be text."""
    with closing(_decompressed(path)) as parts:  # type: ignore[type-var]
        return next(parts, b"")[:8]


def decode(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")


def check_expansion(path: Path, size: int) -> None:
    if size > FREE_EXPANSION and size > MOST_EXPANSION * path.stat().st_size:
        raise InputError(
            f"{shown(path)}: unpacks to over {MOST_EXPANSION:,} times its size. If it is sound, unpack it first."
        )


def _utf16(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[0:16:2], start[1:16:2]
    return "utf-16-le" if all(even) and odd and not any(odd) else "utf-16-be" if all(odd) and not any(even) else None


def _decompressed(path: Path) -> Iterator[bytes]:
    from xopen import xopen

    if path.is_dir():
        raise InputError(f"{shown(path)}: is a folder. To read its files, name them with a glob: {shown(path)}/*.fa")
    try:
        with path.open("rb") as raw:
            magic = raw.read(16)
            # bgzip's blocks are whole gzip members, so only its end marker shows a cut between two.
            if magic[:4] == _BGZF_END[:4] and magic[12:14] == b"BC":
                raw.seek(-len(_BGZF_END), io.SEEK_END)
                if raw.read() != _BGZF_END:
                    raise EOFError("bgzip's end marker is missing")
            raw.seek(0)
            kind: Any = next((name for start, name in _COMPRESSIONS.items() if magic.startswith(start)), None)
            with xopen(raw, "rb", threads=0, format=kind) if kind else raw as file:
                size = 0
                while block := file.read(BLOCK):
                    check_expansion(path, size := size + len(block))
                    yield block
    except InputError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{shown(path)}: cannot be read ({error.strerror}). Check its name and permissions.") from None
    except Exception as error:  # each decompressor has error classes of its own
        raise InputError(f"{shown(path)}: is damaged or cut short ({brief(error)}). Fetch it again.") from None


class _Stream(io.RawIOBase):
    def __init__(self, parts: Iterator[bytes]) -> None:
        self.parts, self.rest = filter(None, parts), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.rest = self.rest or memoryview(next(self.parts, b""))
        size = min(len(buffer), len(self.rest))
        buffer[:size], self.rest = self.rest[:size], self.rest[size:]
        return size
