"""Genetic codes. A codon is its value in base 4, as a k-mer is, or 64 if a base is unknown."""

from functools import cache
from itertools import product

import numpy as np

from genolib.dna import kmers

UNKNOWN = 64
# NCBI's standard table, in NCBI's order of bases.
_STANDARD = dict(
    zip(
        map("".join, product("TCAG", repeat=3)),
        "FFLLSSSSYY**CC*WLLLLPPPPHHQQRRRRIIIMTTTTNNKKSSRRVVVVAAAADDEEGGGG",
        strict=True,
    )
)
# Each code's reassigned stop codons, and a codon that means the same in the standard code.
CODES: dict[int, dict[str, str]] = {1: {}, 4: {"TGA": "TGG"}, 11: {}, 15: {"TAG": "CAG"}, 25: {"TGA": "GGA"}}


def value(codon: str) -> int:
    return int(kmers.encode(codon) @ (16, 4, 1))


STOPS = [value(codon) for codon in ("TAA", "TAG", "TGA")]
STARTS = [value(codon) for codon in ("ATG", "GTG", "TTG")]
IS_STOP, IS_START = (np.isin(np.arange(UNKNOWN + 1), members) for members in (STOPS, STARTS))
_LETTERS = np.array([*(_STANDARD["".join(codon)] for codon in product(kmers.BASES, repeat=3)), "X"], "S1")


@cache
def _table(code: int) -> np.ndarray:
    table = np.full((5, 5, 5), UNKNOWN, np.uint8)
    table[:4, :4, :4] = np.arange(64).reshape(4, 4, 4)
    for stop, synonym in CODES[code].items():
        table[table == value(stop)] = value(synonym)
    return table.ravel()


def at_each_base(bases: np.ndarray, code: int) -> np.ndarray:
    """The codon that starts at each base of [..., bases].

    A reassigned stop is given as its synonym, so whatever reads codons needs only the standard code.
    """
    codons = np.full(bases.shape, UNKNOWN, np.uint8)
    codons[..., :-2] = kmers.look_up(_table(code), bases[..., :-2] * 25 + bases[..., 1:-1] * 5 + bases[..., 2:])
    return codons


def translate(bases: np.ndarray, code: int) -> str:
    return _LETTERS[at_each_base(bases, code)[:-2:3]].tobytes().decode()


def open_frames(bases: np.ndarray, code: int) -> np.ndarray:
    """The length in bases of every stretch from one stop or unknown codon to the next, in all six frames."""
    lengths = []
    for strand in (bases, kmers.reverse_complement(bases)):
        codons = at_each_base(strand, code)
        closed = IS_STOP[codons] | (codons == UNKNOWN)
        lengths += [3 * np.diff(np.flatnonzero(closed[frame::3]), prepend=-1) for frame in range(3)]
    return np.concatenate(lengths)


def guess_code(bases: np.ndarray) -> int:
    """4 if long open frames fill the sequence only when TGA is read through, as in Mycoplasma; else 11."""
    standard, through = (np.sum(found[found >= 600]) for found in (open_frames(bases, code) for code in (11, 4)))
    # Where GC is high, TAA and TAG are so rare that reading through TGA gives long frames by chance.
    low_gc = np.count_nonzero(bases & 2) < 0.45 * np.count_nonzero(bases != kmers.UNKNOWN)
    # A genome with introns has few long frames under either code.
    fills = standard < 0.6 * len(bases) and through > max(0.5 * len(bases), 1.35 * standard + 5000)
    return 4 if low_gc and fills else 11
