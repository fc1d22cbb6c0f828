from collections import Counter

import numpy as np
import oracles
import pytest
from helpers import dna, fasta, toy_model, train
from hypothesis import given
from hypothesis import strategies as st

from genolib import lm

TOY = toy_model(context=64)
PROMPTS = [dna(length, length) for length in range(14)]


def plain_greedy(prompt, bases, decoding):
    text = prompt[: len(prompt) // 3 * 3]
    while len(text) < len(prompt) + bases:
        chances = {w: p for w, p in oracles.next_kmers(TOY, text).items() if w.startswith(prompt[len(text) :])}
        if decoding == "token":
            text += max(chances, key=chances.get)
        else:
            text += "".join(
                max("ACGT", key=lambda b, j=j: sum(p for w, p in chances.items() if w[j] == b)) for j in range(3)
            )
    return text[len(prompt) :][:bases]


@pytest.mark.parametrize("decoding", ["token", "base"])
def test_the_cache_and_the_batch_change_nothing(decoding):
    assert lm.generate(TOY, PROMPTS, 20, decoding=decoding) == [plain_greedy(p, 20, decoding) for p in PROMPTS]


@given(st.integers(1, 70), st.sampled_from([0, 1.5]), st.sampled_from([1, 0.3]), st.sampled_from(["token", "base"]))
def test_exactly_the_bases_asked_for_past_the_context_too(bases, temperature, top_p, decoding):
    prompts = [*PROMPTS, "ACNNA", dna(99)]
    new = lm.generate(
        toy_model(k=6, context=8), prompts, bases, temperature=temperature, top_p=top_p, decoding=decoding
    )
    assert [len(text) for text in new] == [bases] * len(prompts)
    assert set("".join(new)) <= set("ACGT")


def test_sampling_is_seeded_and_independent_of_neighbours():
    prompts = [*PROMPTS, dna(400)]
    together = lm.generate(TOY, prompts, 250, temperature=1, seed=1)
    assert together == lm.generate(TOY, prompts[::-1], 250, temperature=1, seed=1, batch_size=2)[::-1]
    assert together != lm.generate(TOY, prompts, 250, temperature=1, seed=2)


@pytest.mark.parametrize(("temperature", "top_p"), [(1, 1), (0.5, 1), (2, 0.6)])
def test_samples_follow_the_model_given_the_leftover_base(temperature, top_p):
    chances = {w[1:]: p ** (1 / temperature) for w, p in oracles.next_kmers(TOY, "ACG").items() if w[0] == "T"}
    kept = {}
    for word in sorted(chances, key=chances.get, reverse=True):
        if sum(kept.values()) < top_p * sum(chances.values()):
            kept[word] = chances[word]
    drawn = Counter(lm.generate(TOY, ["ACGT"] * 3000, 2, temperature=temperature, top_p=top_p))
    assert drawn.keys() <= kept.keys()
    assert max(abs(drawn[word] / 3000 - p / sum(kept.values())) for word, p in kept.items()) < 0.03


def test_a_model_that_memorised_two_sequences_continues_each(tmp_path):
    two = [dna(84, 1), dna(84, 2)]
    # Each has its own tail, so that the split, which keeps copies together, has something to hold out.
    records = [sequence + dna(6, n) for sequence in two for n in range(20)]
    shape = {"width": 32, "steps": 200, "both_strands": False, "all_phases": False, "bp_start": 1}
    run = train(sequences=fasta(tmp_path / "two.fa", records), **shape)
    for length in (12, 13, 14):
        for decoding in ("token", "base"):
            new = lm.generate(run.path, [sequence[:length] for sequence in two], 40, decoding=decoding)
            assert new == [sequence[length : length + 40] for sequence in two]
    assert lm.recovery(run.path, two) == 1
    assert lm.recovery(run.path, [dna(3000, 3)]) == pytest.approx(0.25, abs=0.04)
    assert np.isnan(lm.recovery(run.path, "ACGT"))
