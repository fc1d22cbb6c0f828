"""Notebook 03's steps, from files to files."""

import tracemalloc
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pybigtools
import pytest
from helpers import dna, fasta, metrics, refusal, table, toy_model, train, use
from test_variants import GENOME, VCF

from genolib import datasets, lm
from genolib.dna import kmers
from genolib.lm import markov, model
from genolib.lm.use import demo, scoring

RECORDS = {"z": dna(700), "empty": "", "=a": "AC", "n": "NNNN", "gappy": dna(50) + "N" * 7 + dna(50, 1)}


@pytest.fixture
def saved(tmp_path):
    toy_model(context=16).save(tmp_path / "toy")
    fasta(tmp_path / "ref.fa", {"1": GENOME})
    Path("v.vcf").write_text(VCF)
    return "toy"


def test_every_record_gives_a_row_a_vector_and_a_track(tmp_path, saved):
    run = use(model=saved, sequences=fasta(tmp_path / "s.fa", RECORDS), track=True)
    rows = table(run / "scores.tsv")
    assert [(row["id"].lstrip("'"), int(row["bases"])) for row in rows] == [(n, len(s)) for n, s in RECORDS.items()]
    np.testing.assert_allclose(
        [float(r["bits_per_base"] or "nan") for r in rows], lm.score(saved, RECORDS.values()), atol=1e-5
    )
    assert [bool(row["note"]) for row in rows] == [False, True, False, True, False]
    track = pybigtools.open(str(run / "scores.bw"))
    for name in ("z", "gappy"):
        found = np.full(len(RECORDS[name]), np.nan)
        for start, stop, value in track.records(name):
            found[start:stop] = value
        np.testing.assert_allclose(found, lm.score_bases(saved, RECORDS[name]), atol=1e-4)
    with h5py.File(run / "embeddings.h5") as file:
        assert list(file["ids"].asstr()) == list(RECORDS)
        assert [bool(note) for note in file["notes"]] == [False, True, True, True, False]
        np.testing.assert_allclose(file["embeddings"], lm.embed(saved, RECORDS.values()), atol=1e-5)
    assert metrics(run)["recovery"] == lm.recovery(saved, RECORDS.values())
    assert "cannot tell whether" in run.report
    assert not (run / "variants.tsv").exists()


def test_variants_region_and_prompts(tmp_path, saved):
    prompts = fasta(tmp_path / "p.fa", RECORDS)
    run = use(
        model=saved,
        reference="ref.fa",
        variants="v.vcf",
        labels="BAD",
        region="1:99-104",
        prompts=prompts,
        generate_bases=7,
    )
    rows = table(run / "variants.tsv")
    assert [(row["alt"], bool(row["score"]), bool(row["note"])) for row in rows] == [
        ("G", 1, 0),
        ("AT", 1, 0),
        (".", 0, 1),
    ]
    assert metrics(run)["auroc"] == (float(rows[0]["score"]) > float(rows[1]["score"]))
    assert "1 | 1:102 | ALT is not" in run.report
    changes = {(row["pos"], row["alt"]): float(row["score"]) for row in table(run / "mutagenesis.tsv")}
    assert (len(changes), changes["101", "G"]) == (18, pytest.approx(float(rows[0]["score"]), abs=1e-5))
    new = lm.generate(saved, RECORDS.values(), 7, temperature=1)
    assert (run / "generated.fasta").read_text() == "".join(f">{n}\n{s}\n" for n, s in zip(RECORDS, new, strict=True))


def test_training_data_is_not_passed_off_as_held_out_and_results_are_reused(tmp_path, monkeypatch):
    genome = fasta(tmp_path / "g.fa", [dna(5000)])
    given = {"model": train(sequences=genome).path, "sequences": genome}
    first = use(**given)
    chain = markov.Chain.load(given["model"] / "model")
    assert "not held out" in first.report
    assert metrics(first)["markov_bits_per_base"] == pytest.approx(chain.bits(kmers.encode(dna(5000))).mean(), abs=1e-5)
    monkeypatch.setattr(scoring, "per_base", None)
    assert use(**given).report == first.report


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"variants": "v.vcf"}, "without `reference`"),
        ({"reference": "ref.fa"}, "needs `variants` or `region`"),
        ({"reference": "ref.fa", "region": "1:190-210"}, "between 1 and 200"),
        ({"reference": "ref.fa", "region": "chr1:1-9"}, "which calls it 1"),
        ({"reference": "ref.fa", "region": "here"}, "contig:first-last"),
        ({"reference": "ref.fa", "variants": "v.vcf", "labels": "SIG"}, "v.vcf: `SIG` has Benign"),
        ({"reference": ["ref.fa", "copy.fa"], "variants": "v.vcf"}, "copy.fa: the reference has 1 twice"),
        ({"sequences": ["ref.fa", "copy.fa"], "track": True}, "copy.fa, line 1: the id '1' is used twice"),
        ({"sequences": "ref.fa", "prompts": "v.vcf"}, "v.vcf, line 1"),
    ],
)
def test_bad_input_fails_before_a_model_is_trained_or_loaded(tmp_path, saved, monkeypatch, settings, words):
    fasta(tmp_path / "copy.fa", {"1": GENOME})
    monkeypatch.setattr(demo, "model", None)
    monkeypatch.setattr(model, "load", None)
    assert words in refusal(use, **settings)


def test_memory_does_not_grow_with_the_records(tmp_path, saved):
    peaks = []
    for count in (2000, 2000, 8000):
        run = lm.start_use(
            lm.UseSettings(model=saved, sequences=fasta(tmp_path / "s.fa", [dna(45)] * count), seed=len(peaks))
        )
        job = lm.open_job(run)
        tracemalloc.start()
        lm.report_scores(job)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Less than the added records' own letters, read and held twice over.
    assert peaks[2] - peaks[1] < 6000 * 2 * 55


def test_the_demos_changes_are_what_they_are_called():
    _, genome = datasets.ecoli()
    genes = demo.held_out_genes(len(genome))
    rows = demo.changes(genome, genes, np.random.default_rng(0))
    assert Counter(row[3] for row in rows) == dict.fromkeys(demo.KINDS, 500)
    for pos, ref, alt, kind, _ in rows[::10]:
        assert pos > 0.95 * len(genome) and genome[pos - 1] == ref != alt
        mutant = genome[: pos - 1] + alt + genome[pos:]
        codons = [
            g.bases(mutant)[at : at + 3]
            for g in genes
            if g.start < pos <= g.stop
            for at in range(0, g.stop - g.start - 3, 3)
        ]
        assert bool({"TAA", "TAG", "TGA"} & set(codons)) == (kind == "stop-gaining")
