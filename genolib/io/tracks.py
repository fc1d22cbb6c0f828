"""A value for each base, as bigWig."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from genolib.io.paths import atomic


def write_bigwig(path: Path, lengths: Mapping[str, int], parts: Iterable[tuple[str, int, np.ndarray]]) -> None:
    """`parts` are (sequence, start from 0, values), in order within each sequence. NaN leaves a gap."""
    import pybigtools

    def intervals() -> Iterator[tuple[str, int, int, float]]:
        for name, start, values in parts:
            places = np.flatnonzero(~np.isnan(values))
            for place, value in zip((places + start).tolist(), values[places].tolist(), strict=True):
                yield name, place, place + 1, value

    with atomic(path) as scratch:
        # pybigtools goes by the file's extension.
        named = scratch.with_suffix(".partial.bw")
        try:
            pybigtools.open(str(named), "w").write(dict(lengths), intervals())
            named.replace(scratch)
        finally:
            named.unlink(missing_ok=True)
