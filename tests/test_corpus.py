from dataclasses import replace

import numpy as np
import pytest
from helpers import corpus_of, dna, fasta, metrics, refusal, reverse_complement, train
from hypothesis import given
from hypothesis import strategies as st

from genolib import lm
from genolib.dna import kmers
from genolib.lm import batches, corpus, split
from genolib.lm.windows import Windows


def prepare(**settings):
    run = lm.start_corpus(lm.CorpusSettings(**settings))
    prepared = lm.prepare(run)
    run.report = repr([prepared.summary(), prepared.batching()])
    run.finish(prepared.metrics, prepared.headline)
    return run


def spelt(ids, k):
    return kmers.decode(kmers.to_codes(ids[(ids > 2) | (ids == 0)], k))


def test_everything_dropped_or_changed_is_counted(tmp_path):
    fasta(tmp_path / "a.fa", {"a": "ACGUacgtNR-GC", "empty": "", "short": "GG"})
    fasta(tmp_path / "b.fa", {"a": "CC"})
    run = prepare(sequences="*.fa", k=5)
    assert (metrics(run)["bases"], metrics(run)["records"]) == (16, 3)
    assert "GC content is 71.4%" in run.report
    for row in [
        "records | 1",
        "5 bases | 2",
        "5-mer | 2",
        ".) | 1",
        "ambiguous bases | 2",
        "case bases | 4",
        "U | 1",
        "strand | 1",
    ]:
        assert row in run.report


def test_a_corpus_is_read_once_and_trains_like_its_files(mixed, monkeypatch):
    first = prepare(sequences=mixed)
    monkeypatch.setattr(corpus, "write", None)
    assert prepare(sequences=mixed, k=4, out_dir="elsewhere").path != first.path
    runs = [train(sequences=given) for given in (mixed, first.path, first / "corpus")]
    assert len({metrics(run)["bits_per_base"] for run in runs}) == 1


def test_corpora_and_files_mix(tmp_path, mixed, genome):
    assert metrics(prepare(sequences=[prepare(sequences=mixed).path, genome]))["records"] == 61


def test_a_damaged_corpus_is_refused(mixed):
    folder = prepare(sequences=mixed) / "corpus"
    (folder / "bases.u8").write_bytes(b"\0" * 5)
    assert "corpus is damaged" in refusal(train, sequences=folder)


def test_one_genome_is_tested_on_its_last_five_percent(tmp_path):
    parts = split.regions(corpus_of(tmp_path, [dna(10_000)]).records, 0.025, 0.05)
    assert [part.tolist() for part in parts] == [[[0, 0, 9250]], [[0, 9250, 9500]], [[0, 9500, 10_000]]]


@given(st.lists(st.sampled_from([400, 500, 900, 3000, 20_000]), min_size=1, max_size=30), st.integers(0, 99))
def test_sides_cover_everything_and_share_nothing_even_with_copies(tmp_path_factory, lengths, seed):
    distinct = [dna(length, seed * 100 + n) for n, length in enumerate(lengths)]
    sequences = [*distinct, *map(reverse_complement, distinct[::2]), *(s.lower() for s in distinct[::3])]
    parts = split.regions(corpus_of(tmp_path_factory.mktemp("c"), sequences).records, 0.025, 0.05)
    texts = [[sequences[record][start:stop].upper() for record, start, stop in part] for part in parts]
    assert all(texts)
    assert sum(len(text) for side in texts for text in side) == sum(map(len, sequences))
    for one, other in ((0, 1), (0, 2), (1, 2)):
        joined = " ".join(texts[one])
        ends = [end for text in texts[other] for end in (text[:24], text[-24:]) if len(end) == 24]
        assert not any(end in joined or reverse_complement(end) in joined for end in ends)


@given(st.lists(st.integers(1, 120), min_size=1, max_size=5), st.integers(1, 4), st.integers(4, 12))
def test_windows_hold_every_kmer_once_and_end_only_at_true_ends(tmp_path_factory, lengths, k, context):
    sequences = [dna(length, n) for n, length in enumerate([*lengths, 9])]
    windows = replace(Windows.of(corpus_of(tmp_path_factory.mktemp("c"), sequences), k, context), both_strands=True)
    found = [windows.read(place).ids.tolist() for place in windows.locate(np.arange(len(windows))).tolist()]
    wanted = []
    for sequence in [*sequences, *map(reverse_complement, sequences)]:
        ids = [*kmers.to_ids(kmers.encode(sequence), k).tolist(), 2]
        wanted += [[1, *ids[at : at + context - 1]] for at in range(0, len(ids) - 1, context - 1)]
    assert found == wanted


@pytest.mark.parametrize(("both_strands", "all_phases"), [(True, True), (False, True), (True, False)])
def test_training_draws_strands_and_phases_from_its_own_region(tmp_path, both_strands, all_phases):
    sequence = dna(3000)
    windows = Windows(corpus_of(tmp_path, [sequence]), np.array([[0, 600, 2400]]), 6, 11, both_strands, all_phases)
    strands, drawn = [sequence[600:2400], reverse_complement(sequence[600:2400])], set()
    for (places, _), _ in zip(batches.pools(windows, 0), range(3), strict=False):
        for ids in (windows.read(place).ids for place in places.tolist()):
            assert kmers.EOS not in ids
            strand = spelt(ids, 6) not in strands[0]
            drawn.add((strand, strands[strand].index(spelt(ids, 6)) % 6))
    assert drawn == {(s, p) for s in range(1 + both_strands) for p in range(6 if all_phases else 1)}


def test_an_epoch_in_pools_has_every_window_once(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_POOL", 30)
    windows = Windows.of(corpus_of(tmp_path, [dna(1000)]), 1, 11)
    pools = batches.pools(windows, 0)
    assert sorted(first for _ in range(4) for first in next(pools)[0][:, 1]) == list(range(0, 1000, 10))
