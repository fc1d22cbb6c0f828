import math
from collections import Counter

import numpy as np
import pytest
from helpers import dna, reverse_complement
from hypothesis import given, settings
from hypothesis import strategies as st

from genolib.dna import kmers, seen
from genolib.lm import markov


@settings(max_examples=6)
@given(st.lists(st.text("AAACCGTTTN", min_size=15, max_size=200), min_size=1, max_size=4), st.booleans())
def test_the_chain_matches_counting_by_hand(texts, both_strands):
    chain, query = markov.Chain.fit(map(kmers.encode, texts), both_strands), texts[0][:40] + "NAC"
    texts = [*texts, *map(reverse_complement, texts)] if both_strands else texts
    counts = Counter(t[at : at + n] for t in texts for n in range(1, 12) for at in range(len(t) - n + 1))
    for order in (0, 1, 4, 10):
        wanted = []
        for at, base in enumerate(query):
            before = query[max(at - order, 0) : at].split("N")[-1]
            chance = (counts[before + base] + 1) / sum(counts[before + other] + 1 for other in "ACGT")
            wanted.append(math.nan if base == "N" else -math.log2(chance))
        np.testing.assert_allclose(chain.of_order(order).bits(kmers.encode(query)), wanted, rtol=1e-5)


def test_the_chain_continues_a_repeat():
    chain = markov.Chain.fit([kmers.encode("AACAGT" * 20)], False).of_order(3)
    assert kmers.decode(chain.continuation(kmers.encode("GGNAC"), 9)) == "AGTAACAGT"


def test_the_share_of_a_sequence_that_was_in_training():
    genome = dna(50_000)
    sample = seen.sample([kmers.encode(genome)], len(genome))
    query = reverse_complement(genome[1001:4001]) + dna(7000, 1)
    assert seen.share(sample, [kmers.encode(query)]) == pytest.approx(0.3, abs=0.01)
    assert seen.share(sample, [kmers.encode(dna(7000, 1))]) == 0
