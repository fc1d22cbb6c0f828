import copy
import hashlib
import pickle

import numpy as np
import pytest
from helpers import refusal, reverse_complement
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from genolib import KmerTokenizer
from genolib.dna import kmers

TOKENIZERS = {k: KmerTokenizer(k) for k in range(1, 9)}


def test_vocabulary_is_generators(tmp_path):
    tokenizer = KmerTokenizer(k=6)
    tokenizer.save_pretrained(tmp_path)
    checksum = hashlib.sha256((tmp_path / "vocab.txt").read_bytes()).hexdigest()
    assert checksum == "068e0d76ca42ac672ade448afb2462ce4bd800a1fc1ad863d0b65992d90cf881"
    assert (len(tokenizer), tokenizer.unk_token_id, tokenizer.pad_token_id) == (4128, 0, 3)
    assert tokenizer.ids_to_tokens[tokenizer.vocab[tokenizer.special_tokens[31]]] == "<sp2>"


@pytest.mark.parametrize(
    ("sequence", "ids"),
    [
        ("AAAAAATTTTTT", [32, 1397]),
        ("ACGNACACGTAC", [0, 754]),
        ("ACGTACGT", [754]),
        ("aaaAAAuuUUtt", [32, 1397]),
        ("<s>AAAAAA\nTTTTTT</s>", [1, 32, 1397, 2]),
    ],
)
def test_published_examples_soft_masking_and_rna(sequence, ids):
    assert TOKENIZERS[6].encode(sequence) == ids


@given(st.text("ACGTacgtUuNR", max_size=60), st.integers(1, 8))
def test_both_fast_paths_match_a_dictionary(sequence, k):
    tokenizer, clean = TOKENIZERS[k], sequence.upper().replace("U", "T")
    wanted = [tokenizer.vocab.get(clean[at : at + k], 0) for at in range(0, len(clean) - k + 1, k)]
    assert kmers.to_ids(kmers.encode(sequence), k).tolist() == wanted
    assert tokenizer(sequence)["input_ids"] == [1, *wanted]


@given(st.text("ACGT", max_size=60), st.integers(1, 8))
def test_round_trips(sequence, k):
    codes, whole = kmers.encode(sequence), sequence[: len(sequence) // k * k]
    assert kmers.decode(kmers.to_codes(kmers.to_ids(codes, k), k)) == whole
    assert TOKENIZERS[k].decode(TOKENIZERS[k](sequence)["input_ids"], skip_special_tokens=True) == whole
    assert kmers.decode(kmers.reverse_complement(codes)) == reverse_complement(sequence)


@given(st.text("AAACCCGGGTTTN", max_size=80), st.integers(1, 32))
def test_sliding_words(sequence, size):
    words, known = kmers.sliding_words(kmers.encode(sequence), size)
    for end in range(len(sequence)):
        word = sequence[: end + 1].split("N")[-1][-size:]
        assert known[end] == len(word)
        assert int(words[end]) % 4 ** len(word) == sum(4**n * "ATCG".index(base) for n, base in enumerate(word[::-1]))


def test_saved_copied_and_pickled(tmp_path):
    TOKENIZERS[4].save_pretrained(tmp_path)
    same = [AutoTokenizer.from_pretrained(tmp_path), KmerTokenizer.from_pretrained(tmp_path)]
    for tokenizer in (*same, copy.deepcopy(TOKENIZERS[4]), pickle.loads(pickle.dumps(TOKENIZERS[4]))):
        batch = tokenizer(["aaaaTTTTC", "AAAT"], padding=True, return_tensors="np")
        assert np.array_equal(batch["input_ids"], [[1, 32, 117], [1, 33, 3]])


def test_k_out_of_range():
    assert "1 to 8" in refusal(KmerTokenizer, 9)
