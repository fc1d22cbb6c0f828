"""GENERator's vocabulary, and the arithmetic between bases and k-mer ids.

Bases are uint8 codes: A=0, T=1, C=2, G=3, and 4 for anything else. A k-mer's id is 32 plus its
value in base 4, so tokenizing is a sum and needs no table of strings.
"""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

SPECIALS = tuple(
    f"<{name}>"
    for name in (
        "oov s /s pad mask bog eog bok eok + - cds pseudo tRNA rRNA ncRNA miscRNA "
        "mam vrt inv pln fng prt arc bct mit plt plm vir sp0 sp1 sp2"
    ).split()
)
OOV, BOS, EOS, PAD = range(4)
FIRST_KMER = len(SPECIALS)
IGNORE = -100
BASES = "ATCG"
UNKNOWN = 4
MAX_K = 8
_BLOCK = 1 << 15

TO_CODE = bytes(BASES.find(chr(byte).upper().replace("U", "T")[0]) % 5 for byte in range(256))
_TO_LETTER = b"ATCGN".ljust(256, b"N")
_COMPLEMENT = bytes([1, 0, 3, 2]).ljust(256, bytes([UNKNOWN]))


def vocabulary(k: int) -> list[str]:
    """Every token, in the order of its id."""
    return [*SPECIALS, *map("".join, product(BASES, repeat=k))]


def encode(sequence: str | bytes | bytearray) -> np.ndarray:
    """Base codes of DNA or RNA in either case."""
    raw = sequence.encode("ascii", "replace") if isinstance(sequence, str) else sequence
    return np.frombuffer(raw.translate(TO_CODE), np.uint8)


def decode(codes: np.ndarray) -> str:
    return codes.astype(np.uint8).tobytes().translate(_TO_LETTER).decode()


def reverse_complement(codes: np.ndarray) -> np.ndarray:
    return np.frombuffer(codes[::-1].tobytes().translate(_COMPLEMENT), np.uint8)


def to_ids(codes: np.ndarray, k: int) -> np.ndarray:
    """[bases] to [bases // k] ids. A k-mer with an unknown base is <oov>; a remainder is dropped."""
    rows = codes[: len(codes) // k * k].reshape(-1, k)
    ids = rows @ 4 ** np.arange(k - 1, -1, -1) + FIRST_KMER
    if codes.max(initial=0) == UNKNOWN:
        ids[(rows == UNKNOWN).any(axis=1)] = OOV
    return ids


def to_codes(ids: np.ndarray, k: int) -> np.ndarray:
    """[tokens] to [tokens, k] base codes. An id that is no k-mer gives unknown bases."""
    values = np.asarray(ids, np.int64) - FIRST_KMER
    codes = ((values[:, None] >> 2 * np.arange(k - 1, -1, -1)) & 3).astype(np.uint8)
    codes[(values < 0) | (values >= 4**k)] = UNKNOWN
    return codes


def look_up(table: np.ndarray, index: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """table[index], in blocks. numpy would first widen the whole index to 64 bits, which takes longer than the rest."""
    flat, found = index.ravel(), np.empty(index.size, table.dtype) if out is None else out
    for start in range(0, len(flat), _BLOCK):
        table.take(flat[start : start + _BLOCK], out=found[start : start + _BLOCK], mode="clip")
    return found.reshape(index.shape)


def words_ending(codes: np.ndarray, size: int) -> np.ndarray:
    """For each base, the value of the `size` bases that end at it, with an unknown one as A. `size` is at most 32."""
    words, span = codes & 3, 1
    while span < size:
        # Only as wide as needed so far, since the time goes into memory.
        words = words.astype(np.min_scalar_type(16**span - 1), copy=False)
        words[span:] |= words[:-span] * words.dtype.type(4**span)
        span *= 2
    return words.astype(np.uint32 if size <= 16 else np.uint64, copy=False) & (4**size - 1)


def sliding_words(codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`words_ending`, and how many of each word's bases are known, back to the nearest unknown one or the start."""
    places = np.arange(len(codes), dtype=np.int32)
    last_unknown = np.maximum.accumulate(np.where(codes == UNKNOWN, places, -1))
    return words_ending(codes, size), np.minimum(places - last_unknown, size)


def joined(pieces: Iterable[np.ndarray], block: int = 1 << 20) -> Iterator[np.ndarray]:
    """Pieces joined into large blocks, with an unknown base between them so that no word spans two."""
    held, size = [], 0
    for piece in pieces:
        held += [piece, np.array([UNKNOWN], np.uint8)]
        size += len(piece) + 1
        if size >= block:
            yield np.concatenate(held)
            held, size = [], 0
    if held:
        yield np.concatenate(held)
