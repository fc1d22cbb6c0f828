"""The quick ways of gene calling, against one base, candidate or member at a time."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from genolib import datasets
from genolib.annotation import scorer, signals
from genolib.annotation.genomes import Contig
from genolib.annotation.orfs import Orfs
from genolib.annotation.tracks import View
from genolib.dna import kmers


@pytest.fixture(scope="module")
def case():
    orfs, rng = Orfs([kmers.encode(datasets.ecoli()[1][:20_000])], 11), np.random.default_rng(0)
    orfs.keep((np.minimum(orfs.left, orfs.size // 2 - orfs.left - orfs.length) > 200) & ~orfs.open_start)
    called = (rng.random(len(orfs.firsts)) < 0.6)[orfs.orf]
    shares = rng.uniform(0.1, 1, len(orfs)) * (rng.random(len(orfs)) < 0.3)
    return orfs, called, shares, signals.Signals(orfs, np.zeros(len(orfs), int))


@pytest.mark.parametrize(("zone", "first", "stop"), [(0, -45, -21), (1, -21, -3), (2, -3, 0), (3, 3, 21)])
def test_the_odds_of_bases_leave_out_a_candidates_own_count(case, zone, first, stop):
    orfs, called, shares, made = case
    wanted = np.zeros(len(orfs))
    for place in range(first, stop):
        bases, at_starts, at_rivals = orfs.bases[orfs.start + place], Counter(), Counter()
        for base, share in zip(bases[called], shares[called], strict=True):
            at_starts[base] += share
            at_rivals[base] += 1 - share
        for row, base in enumerate(bases):
            usual = (at_rivals[base] + 1) / (at_rivals.total() + 4)
            others = at_starts[base] - shares[row] * called[row]
            wanted[row] += np.log((others + 100 * usual) / (at_starts.total() + 100) / usual)
    np.testing.assert_allclose(made.odds(called, shares)[0][zone], wanted, atol=0.02)


def test_the_words_before_a_start(case):
    orfs, *_, made = case
    for row, start in enumerate(orfs.start[:50]):
        for place, first in enumerate(range(start - 22, start - 7)):
            five, eight = (kmers.to_ids(orfs.bases[first : first + k], k)[0] - kmers.FIRST_KMER for k in (5, 8))
            assert (made.words[place, row], made.pairing[place, row]) == (five, signals._pairing()[eight])


@given(st.integers(0, 70_000), st.sampled_from([1, 2]))
def test_look_up_is_indexing(length, rows):
    rng = np.random.default_rng(length)
    table, index = rng.random(200), rng.integers(200, size=(rows, length), dtype=np.uint8)
    np.testing.assert_array_equal(kmers.look_up(table, index[:, ::-1]), table[index[:, ::-1]])


@given(st.integers(32, 5000), st.integers(0, 5000), st.booleans())
def test_a_circle_has_one_form_however_it_is_turned(length, shift, flipped):
    bases = np.random.default_rng(length).integers(4, size=length, dtype=np.uint8)
    turned = np.roll(kmers.reverse_complement(bases) if flipped else bases, shift)
    np.testing.assert_array_equal(*(View.of(Contig("", form, True)).bases() for form in (bases, turned)))


def test_the_scorers_members_side_by_side_are_each_alone():
    torch.manual_seed(0)
    made, features = scorer.Scorer(), torch.randn(1100, scorer.FEATURES)
    made.centre, made.spread = torch.randn(scorer.FEATURES), torch.rand(scorer.FEATURES) + 0.1
    wanted = torch.stack([member((features - made.centre) / made.spread).T for member in made.members])
    torch.testing.assert_close(made._outputs(features), wanted)
    with torch.no_grad():
        torch.testing.assert_close(made._outputs(features), wanted)
