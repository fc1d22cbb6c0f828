"""Which data trains, which picks the weights (validation) and which is reported (test).

A record too large to hold out whole gives its end to test, and the stretch before that to
validation. The others go whole, by a digest of their bases: copies stay together, and the split does
not depend on the seed or on the order of the files.
"""

import numpy as np

_LARGE_SHARE = 0.05
_LARGE_BASES = 2000


def whole(digests: np.ndarray, sizes: np.ndarray, validation: float, test: float, *, alone: bool = True) -> np.ndarray:
    """For each item: 0 for train, 1 for validation or 2 for test. `alone` makes sure that each has some."""
    _, first, group = np.unique(digests, return_index=True, return_inverse=True)
    middles = (np.cumsum(sizes[first]) - sizes[first] / 2) / max(sizes[first].sum(), 1)
    tested, held = np.searchsorted(middles, [test, test + validation])
    if alone:
        tested = np.clip(tested, test > 0, max(len(first) - 2, 0))
        held = np.clip(held, tested + 1, len(first) - 1)
    return (group < held).astype(int) + (group < tested)


def regions(records: np.ndarray, validation: float, test: float) -> list[np.ndarray]:
    """For train, validation and test: [regions, 3] of record, start and stop."""
    lengths = records["length"]
    _, first, group = np.unique(records["digest"], return_index=True, return_inverse=True)
    large = (lengths > max(_LARGE_SHARE * lengths[first].sum(), _LARGE_BASES)) | (len(first) < 3)
    side = np.full(len(records), -1)
    if not large.all():
        side[~large] = whole(records["digest"][~large], lengths[~large], validation, test, alone=not large.any())
    # A copy on the other strand is cut from its other end, so that the same bases are held out.
    mirrored = records["flipped"] != records["flipped"][first][group]
    cuts = [np.floor(lengths * share).astype(int) for share in (0, 1 - test - validation, 1 - test, 1)]
    parts = []
    for number in range(3):
        start, stop = cuts[number], cuts[number + 1]
        start, stop = np.where(mirrored, lengths - stop, start), np.where(mirrored, lengths - start, stop)
        start, stop = np.where(large, start, 0), np.where(large, stop, lengths * (side == number))
        parts.append(np.column_stack([np.arange(len(records)), start, stop])[stop > start])
    return parts
