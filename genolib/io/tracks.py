"""A value for each base, as bigWig."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from pathlib import Path

import numpy as np

from genolib.io.paths import atomic


def write_bigwig(path: Path, lengths: Mapping[str, int], parts: Iterable[tuple[str, int, np.ndarray]]) -> None:
    """`parts` are (sequence, start from 0, values), in order within each sequence. NaN leaves a gap."""
    import pybigtools

    def intervals() -> Iterator[tuple[str, int, int, float]]:
        for name, start, values in parts:
            # Equal neighbours are one interval.
            edges = np.r_[np.flatnonzero(np.diff(values, prepend=np.nan)), len(values)]
            known = ~np.isnan(values[edges[:-1]])
            firsts, lasts = edges[:-1][known], edges[1:][known]
            yield from zip(repeat(name), (firsts + start).tolist(), (lasts + start).tolist(), values[firsts].tolist())

    with atomic(path) as scratch:
        # pybigtools goes by the file's extension.
        named = scratch.with_suffix(".partial.bw")
        try:
            pybigtools.open(str(named), "w").write(dict(lengths), intervals())
            named.replace(scratch)
        finally:
            named.unlink(missing_ok=True)
