"""LongAlign's three ways to batch sequences of unequal length. No token is lost in any of them."""

from bisect import bisect_left, insort
from typing import Literal

import numpy as np

Batching = Literal["packed", "sorted", "padded"]


def cut(lengths: np.ndarray, width: int) -> np.ndarray:
    """Cut sequences into pieces of at most `width`: [pieces, 3] of sequence, start and stop."""
    counts = -(-lengths // width)
    sequence = np.repeat(np.arange(len(lengths)), counts)
    start = (np.arange(len(sequence)) - (np.cumsum(counts) - counts)[sequence]) * width
    return np.column_stack([sequence, start, np.minimum(start + width, lengths[sequence])])


def best_fit(lengths: np.ndarray, width: int) -> np.ndarray:
    """Each sequence's pack, by best fit decreasing: longest first, into the fullest pack that takes it."""
    if lengths.max(initial=0) > width:
        raise ValueError(f"a sequence of {lengths.max()} tokens does not fit a pack of {width}; cut it first")
    order = np.argsort(-lengths, kind="stable")
    # Packs with equal room are alike, so the search is over amounts of room, not over packs.
    rooms: list[int] = []
    packs_with: dict[int, list[int]] = {}
    chosen, opened = [], 0
    for length in lengths[order].tolist():
        at = bisect_left(rooms, length)
        if at == len(rooms):
            pack, room, opened = opened, width, opened + 1
        else:
            room = rooms[at]
            pack = packs_with[room].pop()
            if not packs_with[room]:
                del packs_with[room], rooms[at]
        chosen.append(pack)
        if room := room - length:
            if room not in packs_with:
                packs_with[room] = []
                insort(rooms, room)
            packs_with[room].append(pack)
    packs = np.empty(len(lengths), np.int64)
    packs[order] = chosen
    return packs


def members(packs: np.ndarray) -> list[list[int]]:
    """The sequences in each pack."""
    rows: list[list[int]] = [[] for _ in range(packs.max(initial=-1) + 1)]
    for sequence, pack in enumerate(packs.tolist()):
        rows[pack].append(sequence)
    return rows


def plan(
    lengths: np.ndarray, batching: Batching, width: int, batch_size: int, rng: np.random.Generator
) -> list[list[list[int]]]:
    """Shuffled steps. Each has at most `batch_size` rows, and each row lists its sequences."""
    rows = members(best_fit(lengths, width) if batching == "packed" else np.arange(len(lengths)))
    order = rng.permutation(len(rows))
    if batching == "sorted":
        order = order[np.argsort(lengths[order], kind="stable")]
    steps = np.array_split(order, -(-len(rows) // batch_size)) if rows else []
    return [[rows[row] for row in steps[step].tolist()] for step in rng.permutation(len(steps))]


def fill(lengths: np.ndarray, batching: Batching, width: int, batch_size: int) -> float:
    """The share of slots that hold real tokens. Rows are padded to their step's longest; packs count as `width`."""
    steps = plan(lengths, batching, width, batch_size, np.random.default_rng(0))
    slots = sum(len(rows) * (width if batching == "packed" else lengths[np.ravel(rows)].max()) for rows in steps)
    return float(lengths.sum() / max(slots, 1))
