"""The gene network in C, against the one in torch."""

import numpy as np
import pytest
import torch
from helpers import COMPILERS, compiler, dna
from hypothesis import given
from hypothesis import strategies as st

from genolib.annotation import frames, model, tracks
from genolib.dna import kmers

WORDS = st.sampled_from(["ATG", "TAA", "TGA", "CAT", "TCA", "A", "N", "N" * 12, "GCC" * 450, dna(100), dna(700, 1)])


def network(width=16):
    torch.manual_seed(0)
    made = model.new("", width, 512)
    for weight in made.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return made


@pytest.fixture(scope="module", params=COMPILERS)
def each_width(request):
    with compiler(request.param, frames.library):
        yield


@given(st.lists(WORDS, min_size=1), st.sampled_from([1, 2, 7, 32]), st.sampled_from([4, 11, 15]))
def test_the_log_odds_are_the_networks(each_width, words, blocks, code):
    made, codes = network(), np.array([11, code])
    bases = np.resize(kmers.encode("".join(words)), (2, 6 * model.BLOCK * blocks))
    predict = frames.predictor(made)
    assert predict is not made
    torch.testing.assert_close(predict(bases, codes), made(bases, codes), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [16, 8])
def test_tracks_are_the_same_with_no_compiler(width):
    found, sequences = [], [kmers.encode(dna(length)) for length in (1, 200, 30_000)]
    for command in ("gcc", None):
        with compiler(command, frames.library):
            found.append(np.concatenate(tracks.predict(network(width), sequences, 11), 1).astype(int))
    assert abs(found[0] - found[1]).max() <= 1 and found[0].std() > 5
