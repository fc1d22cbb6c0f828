"""One split for all tasks: 0 for train, 1 for validation and 2 for test.

It goes by what the encoder reads, so sequences that differ only past the cut stay together.
"""

import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from genolib.errors import InputError, brief
from genolib.io import paths, tables, text
from genolib.io.paths import shown
from genolib.properties import tokens
from genolib.properties.exchange import SPLITS
from genolib.properties.settings import PropertySettings
from genolib.properties.sources import quoted
from genolib.properties.tokens import Tokens

_WORDS = {"train": 0, "training": 0, "validation": 1, "valid": 1, "val": 1, "dev": 1, "test": 2, "testing": 2}


def make(
    cache: Tokens, s: PropertySettings, store: Path, file: Path
) -> tuple[np.ndarray, np.ndarray, dict[str, object]]:
    """Each sequence's split, the order in which Prot2Prop would store them, and what the report says."""
    digests, order = cache.digests(s.seed), np.arange(len(cache))
    # Sorted sequences with one beginning are neighbours.
    groups = np.cumsum(np.r_[True, digests[1:] != digests[:-1]]) - 1
    method = "column" if cache.facts["has_split"] and s.split == "hash" else s.split
    facts: dict[str, object] = {"method": method}
    if method == "hash":
        split = np.searchsorted(np.cumsum(s.fractions[:2]), digests / 2.0**64, "right")
    elif method == "shuffle":
        shuffled = list(range(groups[-1] + 1))
        random.Random(s.seed).shuffle(shuffled)
        ranks = np.argsort(shuffled)[groups]
        ends = np.cumsum([int(share * len(shuffled)) for share in s.fractions[:2]])
        split, order = np.searchsorted(ends, ranks, "right"), np.argsort(ranks, kind="stable")
    elif method == "column":
        split, facts["in_two"] = _given(cache, groups, store, file)
        if not (split == 1).any():
            share = s.validation_fraction / (s.train_fraction + s.validation_fraction)
            split[(split == 0) & (digests / 2.0**64 < share)], facts["carved"] = 1, True
    else:
        members = (
            _from_table(cache, groups, store, paths.resolve(s.clusters)) if s.clusters else _aligned(cache, s, file)
        )
        split, facts["clusters"] = _dealt(members, digests, ~np.isnan(cache.labels), s.fractions), len(set(members))
    return split.astype(np.int8), order, facts


def records(cache: Tokens, store: Path) -> Iterator[tuple[int, str, str]]:
    """The row, id and split of each input row that had either."""
    rows = {digest: row for row, digest in enumerate(tokens.digests(map(cache.whole, range(len(cache)))).tolist())}
    with tables.connect() as database:
        database.execute(f"ATTACH {quoted(store)} AS store (READ_ONLY)")
        result = database.execute("SELECT sequence, coalesce(id, ''), coalesce(split, '') FROM store.records")
        for sequence, name, split in iter(result.fetchone, None):
            yield rows[int(tokens.digests([tokens.encode(sequence)])[0])], name, split


def _given(cache: Tokens, groups: np.ndarray, store: Path, file: Path) -> tuple[np.ndarray, int]:
    """A sequence that is given in two splits goes to the earlier, so that it is never scored after being learned."""
    given = np.zeros((groups[-1] + 1, len(SPLITS)), bool)
    words = dict.fromkeys(range(len(cache)), "")
    for row, _, word in records(cache, store):
        if word.strip().lower() in _WORDS:
            given[groups[row], _WORDS[word.strip().lower()]] = True
        elif word:
            words[row] = word
    for row, word in words.items():
        if word or not given[groups[row]].any():
            raise InputError(
                f"{shown(file)}: the split of {brief(tokens.decode(cache[row]), 30)} is {brief(word, 20)!r}. "
                "Give each row train, validation or test, in the column that split_column names."
            )
    return given.argmax(1)[groups], int((given.sum(1) > 1).sum())


def _aligned(cache: Tokens, s: PropertySettings, file: Path) -> np.ndarray:
    from genolib.properties import homology

    if len(cache) > homology.MOST_TO_CLUSTER:
        raise InputError(
            f"{shown(file)}: has {len(cache):,} sequences, and genolib clusters up to {homology.MOST_TO_CLUSTER:,}. "
            "Run mmseqs easy-cluster, and name its table as `clusters`."
        )
    return homology.clusters(cache.some(range(len(cache))), cache.facts["alphabet"], s.identity)


def _from_table(cache: Tokens, groups: np.ndarray, store: Path, table: Path) -> np.ndarray:
    """mmseqs2 lists a representative and a member on each line. Here they are ids, or the sequences themselves."""
    sets = DisjointSet()
    for number, line in enumerate(text.lines(table), 1):
        if len(names := line.strip().split("\t" if "\t" in line else None)) == 2:
            sets.add(names[0])
            sets.add(names[1])
            sets.merge(*names)
        elif line.strip():
            raise InputError(f"{shown(table)}, line {number}: has {len(names)} columns. Name mmseqs2's cluster table.")
    itself = ((row, tokens.decode(cache.whole(row)), "") for row in range(len(cache)))
    for row, name, _ in (*records(cache, store), *itself):
        if name in sets:
            sets.add(int(groups[row]))
            sets.merge(int(groups[row]), name)
    if absent := [row for row, group in enumerate(groups.tolist()) if group not in sets]:
        raise InputError(
            f"{shown(table)}: lacks {len(absent):,} sequences, such as {brief(tokens.decode(cache[absent[0]]), 30)}. "
            "Cluster them all, under the ids of the table's `id` column."
        )
    return np.unique(
        [str(sets[group]) + "#" * isinstance(sets[group], int) for group in groups.tolist()], return_inverse=True
    )[1]


def _dealt(members: np.ndarray, digests: np.ndarray, known: np.ndarray, fractions: tuple[float, ...]) -> np.ndarray:
    """Clusters go, the largest first, to the split that is least full in their tasks."""
    _, first, members, sizes = np.unique(members, return_index=True, return_inverse=True, return_counts=True)
    counts = np.zeros((len(sizes), known.shape[1]))
    np.add.at(counts, members, known)
    room = np.outer(fractions, counts.sum(0)) + 1e-9
    filled, sides = np.zeros_like(room), np.zeros(len(sizes), int)
    for cluster in np.lexsort((digests[first], -sizes)):
        sides[cluster] = side = np.argmin((filled + counts[cluster] / 2) / room @ counts[cluster])
        filled[side] += counts[cluster]
    return sides[members]
