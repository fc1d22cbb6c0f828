import numpy as np
import oracles
import pytest
import torch
from helpers import dna, refusal, toy_model
from hypothesis import given
from hypothesis import strategies as st

from genolib import lm
from genolib.dna import kmers

TOY = toy_model(context=8)
MIXED = [dna(length, length) for length in (1, 2, 3, 20, 21, 22, 200)] + ["", "NNNN", dna(40) + "N" + dna(9)]


@given(
    st.text("ACGT" * 4 + "N", max_size=70), st.sampled_from([TOY, toy_model(k=1, context=5), toy_model(k=4, context=9)])
)
def test_each_base_is_scored_once_by_the_chain_rule(sequence, toy):
    np.testing.assert_allclose(lm.score_bases(toy, sequence), oracles.base_bits(toy, sequence), atol=1e-4)


def test_bits_per_base_is_the_token_likelihood_over_k():
    ids = [1, *kmers.to_ids(kmers.encode(sequence := dna(21)), 3)]
    assert lm.score(TOY, sequence)[0] == pytest.approx(
        oracles.mean_loss(TOY.network, [ids]).item() / 3 / np.log(2), rel=1e-5
    )
    assert lm.score(TOY, sequence.lower().replace("t", "u")) == lm.score(TOY, sequence)


@pytest.mark.parametrize(
    "function", [lm.score, lm.embed, lambda *given, **more: lm.embed(*given, pooling="last", **more)]
)
def test_results_do_not_depend_on_the_batch(function):
    alone = np.concatenate([function(TOY, sequence) for sequence in MIXED])
    for tokens in (1, 30, 4096):
        np.testing.assert_allclose(function(TOY, MIXED[::-1], batch_tokens=tokens)[::-1], alone, atol=1e-5)
    assert np.isnan(alone[7:9]).all()
    assert not np.isnan(alone[2:7]).any()


def test_embeddings_are_the_states_of_the_known_kmers():
    sequence = dna(9) + "ANA" + dna(6, 1) + "NNNG"
    ids = torch.tensor([1, *kmers.to_ids(kmers.encode(sequence), 3)])
    states = TOY.network.model(ids[None])[0][0].detach()[ids > 31]
    np.testing.assert_allclose(lm.embed(TOY, sequence)[0], states.mean(0), atol=1e-5)
    np.testing.assert_allclose(lm.embed(TOY, sequence, pooling="last")[0], states[-1], atol=1e-5)
    np.testing.assert_allclose(*lm.embed(TOY, [dna(300), dna(300)[-21:]], pooling="last"), atol=1e-5)


def test_a_string_that_is_not_dna_is_refused():
    assert "sequence 2 has 'E' at position 4" in refusal(lm.score, TOY, ["ACGT", "MKTE"])
