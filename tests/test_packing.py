import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from genolib.lm import packing


def plain_best_fit(lengths, width):
    packs = []
    for length in sorted(lengths, reverse=True):
        fitting = [number for number, used in enumerate(packs) if used + length <= width]
        if fitting:
            packs[max(fitting, key=packs.__getitem__)] += length
        else:
            packs.append(length)
    return sorted(packs)


@given(st.lists(st.integers(1, 250), min_size=1, max_size=80), st.sampled_from([3, 64, 65, 100]))
@example([2, 4, 5, 1], 3)
def test_every_token_is_kept_and_packs_match_the_plain_algorithm(lengths, width):
    pieces = packing.cut(np.array(lengths), width)
    tokens = [(sequence, at) for sequence, start, stop in pieces.tolist() for at in range(start, stop)]
    assert tokens == [(sequence, at) for sequence, length in enumerate(lengths) for at in range(length)]
    sizes = pieces[:, 2] - pieces[:, 1]
    assert sorted(np.bincount(packing.best_fit(sizes, width), sizes)) == plain_best_fit(sizes.tolist(), width)


@pytest.mark.parametrize("width", [64, 65, 100])
def test_packs_are_near_the_lower_bound(width):
    lengths = np.random.default_rng(width).integers(1, width + 1, 20_000)
    assert packing.best_fit(lengths, width).max() + 1 <= 1.01 * lengths.sum() / width


@given(st.lists(st.integers(1, 50), min_size=1), st.sampled_from(["packed", "sorted", "padded"]), st.integers(1, 9))
def test_a_plan_has_every_sequence_once(lengths, batching, batch_size):
    steps = packing.plan(np.array(lengths), batching, 50, batch_size, np.random.default_rng(0))
    assert sorted(n for rows in steps for row in rows for n in row) == list(range(len(lengths)))
    assert all(0 < len(rows) <= batch_size for rows in steps)


def test_fill():
    lengths = np.array([10, 2, 10, 2, 2, 2])
    assert packing.fill(lengths, "packed", 14, 2) == packing.fill(lengths, "sorted", 14, 2) == 1
    assert packing.fill(lengths, "padded", 14, 6) == 28 / 60
