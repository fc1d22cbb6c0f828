"""Tracks and gene calling, with a briefly trained model on real genomes."""

import os
import re
import shutil
import subprocess
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pybigtools
import pytest
import torch
import transformers
from helpers import annotate, dna, fasta, metrics, refusal, reverse_complement, toy_model
from hypothesis import given
from hypothesis import strategies as st

from genolib import KmerTokenizer, annotation, datasets
from genolib.annotation import accuracy, codons, encoders, genomes, model, orfs, recoding, tracks, windows
from genolib.dna import kmers

STOPS = ("TAA", "TAG", "TGA")
TEXT = st.lists(st.sampled_from(["ATG", "TAA", "CAT", "TCA", "A", "N", "N" * 12, "GCC" * 12]), min_size=1).map("".join)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GENOLIB_RUNS", os.fspath(folder))
        return annotate(steps=200)


@pytest.fixture(scope="module")
def trained(demo):
    return annotation.load(demo.path, device="cpu")


@pytest.fixture(scope="module")
def archaeon():
    (contig,) = genomes.read_genome(*(files[0] for files in datasets.annotated([datasets.TO_ANNOTATE]))).contigs()
    return contig


@pytest.fixture(scope="module")
def piece(archaeon):
    return kmers.decode(archaeon.bases[100_000:140_000])


def applied(demo, sequences, **settings):
    return annotate(model=demo.path, steps=0, genome=fasta(Path("g.fa"), sequences), **settings)


def gff(path):
    return [line.split("\t") for line in path.read_text().splitlines() if "\tCDS" in line]


def test_the_demo_beats_the_longest_orfs_on_a_held_out_genome(demo):
    found = metrics(demo)
    assert all(found[f"{name}_f1"] > found[f"orf_{name}_f1"] for name in accuracy.MEASURES)
    assert found["share_seen"] < 0.01 and found["stop_f1"] > 0.93
    ids = re.findall(r"^>(\S+)", (demo / "proteins.faa").read_text(), re.MULTILINE)
    assert ids == [row[8].split(";")[0].removeprefix("ID=") for row in gff(demo / "genes.gff3")]
    assert len(set(ids)) == found["genes"]


def test_a_second_genome_reuses_the_model(demo, piece, monkeypatch):
    monkeypatch.setenv("GENOLIB_RUNS", os.fspath(demo.path.parent))
    run = annotate(steps=200, genome=fasta(Path("g.fa"), [piece]))
    assert not (run / "shards").exists() and "base_f1" not in metrics(run)
    assert (run / "model/genolib.json").read_text() == (demo / "model/genolib.json").read_text()


def test_scores_on_a_training_genome_are_not_called_held_out(demo):
    genome = datasets.ecoli()[1][:30_000]
    Path("g.gff").write_text("c\t.\tCDS\t337\t2799\t.\t+\t0\t\n")
    assert "its scores are not held out" in applied(demo, {"c": genome}, annotation="g.gff").report


def test_the_reverse_complement_gives_the_mirrored_genes(trained, piece):
    one, other = (annotation.find_genes(trained, text) for text in (piece, reverse_complement(piece)))
    assert len(one) > 30
    assert {(g.start, g.end, g.protein) for g in one} == {(40_001 - g.end, 40_001 - g.start, g.protein) for g in other}


def test_no_call_spans_a_gap(trained, piece):
    longest = max(annotation.find_genes(trained, piece), key=lambda gene: len(gene.protein))
    middle = (longest.start + longest.end) // 2
    found = annotation.find_genes(trained, piece[:middle] + "N" * 60 + piece[middle + 60 :])
    assert not [gene for gene in found if gene.start <= middle + 60 and gene.end > middle]
    assert [g.partial for g in found if longest.start <= (g.start + g.end) / 2 <= longest.end] == [True, True]


def test_a_rotated_circle_gives_the_same_proteins_and_valid_files(demo, trained, piece):
    before = annotation.find_genes(trained, piece, circular=True)
    cuts = [(gene.start + gene.end) // 2 for gene in before[3:12]]
    for rotated in (piece[at:] + piece[:at] for at in cuts):
        after = annotation.find_genes(trained, rotated, circular=True)
        assert sorted(gene.protein for gene in after) == sorted(gene.protein for gene in before)
        assert after[-1].end > len(piece) and not any(gene.partial for gene in after)
    run = applied(demo, {"p;1=a% circular=true": rotated, "é,2": rotated[:5000]})
    assert int([row for row in gff(run / "genes.gff3") if row[0] == "p%3B1%3Da%25"][-1][4]) > len(piece)
    assert any("partial=true;start_range=.," in row[8] for row in gff(run / "genes.gff3"))
    again = genomes.read_genome(Path("g.fa"), run / "genes.gff3")
    assert again.counts["genes"] == metrics(run)["genes"]
    with pybigtools.open(str(run / "cds.minus.bw")) as file:
        wanted = annotation.coding_probabilities(trained, rotated[:5000])[1]
        np.testing.assert_allclose(file.values("é,2", 0, 5000, fillna=None), wanted, atol=0.011)
    if shutil.which("gt"):
        subprocess.run(["gt", "gff3validator", "-typecheck", "so", run / "genes.gff3"], check=True)


def test_genetic_code_4(demo):
    """Simulated: a low-GC archaeon with TGA for tryptophan and TAA for its stops."""
    files = (found[0] for found in datasets.annotated(["methanococcus_maripaludis"]))
    contig, parts = next(genomes.read_genome(*files).contigs()), []
    for gene in contig.genes[:200]:
        words = re.findall("...", kmers.decode(gene.bases(contig.bases)))[:-1]
        parts.append("".join("TGA" if word == "TGG" or at % 90 == 89 else word for at, word in enumerate(words)))
    text = "TAATTTAAATTAGGAGGTGAAAAA".join(parts)
    fasta(Path("h.fa"), {"c": text})
    run = annotate(
        model=demo.path, steps=0, genome=[fasta(Path("g.fa"), {"c": text}), "h.fa"], genetic_code=["auto", 11]
    )
    assert "h was read with genetic code 11, but seems to use code 4" in run.report and "g was read" not in run.report
    assert "*" not in (run / "genomes/g/proteins.faa").read_text()
    assert {row[8].split(";")[1] for row in gff(run / "genomes/g/genes.gff3")} == {"transl_table=4"}
    assert 190 <= metrics(run)["genomes"]["g"]["genes"] <= 210


def test_dna_that_is_mostly_not_coding_is_not_taken_for_code_4():
    """Simulated: low GC, with a tenth of it in frames that only TGA interrupts."""
    rng, gene = np.random.default_rng(0), "ATG" + ("AAT" * 30 + "TGA") * 10 + "TAA"
    text = gene.join("".join(rng.choice(list("AATTCG"), 9000)) for _ in range(20))
    assert codons.guess_code(kmers.encode(text)) == 11


def test_a_contig_with_no_gene(demo):
    run = applied(demo, {"a": "TTAATTAATTAA" * 30, "b": "N" * 100, "c": "A"}, circular=True)
    assert "has no gene" in run.report and not gff(run / "genes.gff3") and not (run / "proteins.faa").read_text()


def test_a_repeated_id_is_refused_before_training():
    Path("g.fa").write_text(">a x\nACGT\n>a y\nACGT\n")
    assert "g.fa, line 3: the id 'a' is already used" in refusal(annotate, genome="g.fa")
    assert not list(Path("runs").glob("*/history.jsonl"))


def test_training_from_shards_alone_gives_segments(demo, piece):
    run = annotate(shards=demo / "shards/methanococcus_maripaludis.h5", steps=60, genome=fasta(Path("g.fa"), [piece]))
    assert "no genes or proteins, because the model was trained on shards alone" in run.report
    assert gff(run / "segments.gff3") and not (run / "genes.gff3").exists()
    assert metrics(run)["training_test_base_f1"] > 0.8


@pytest.mark.parametrize("causal", [True, False])
def test_a_transformers_encoder(demo, causal):
    if causal:
        toy_model(k=3, context=64).save(Path("encoder"))
    else:
        shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=4128, **shape)).save_pretrained("encoder")
        KmerTokenizer(6).save_pretrained("encoder")
    given = {"shards": demo / "shards/methanococcus_maripaludis.h5", "context": 64, "evaluate_every": 9}
    run = annotate(encoder="encoder", steps=3, **given)
    shutil.rmtree("encoder")
    network = annotation.load(run.path, device="cpu").network
    rows = np.stack([kmers.encode(dna(96))] * 2)
    rows[1, 48:54] ^= 1
    with torch.no_grad():
        plus, minus = torch.diff(network(rows, np.array([11, 11])), dim=0)[0].abs() > 1e-6
    assert (plus[:48].any(), plus[54:].any(), minus[:48].any(), minus[54:].any()) == (
        not causal,
        True,
        True,
        not causal,
    )
    assert annotation.coding_probabilities(run.path, dna(1001)).shape == (2, 1001)


def test_windows_agree_with_one_pass_and_ignore_their_neighbours(trained, piece):
    bases = kmers.encode(piece[:38_400])
    with torch.no_grad():
        wanted = trained.network(bases[None], np.array([11]))[0].sigmoid().numpy() * tracks.SCALE
    found, short, _ = tracks.predict(trained.network, [bases, bases[:700], bases[700:1400]], 11)
    assert np.abs(found - wanted).mean() < 0.5
    assert np.abs(short.astype(int) - tracks.predict(trained.network, [bases[:700]], 11)[0]).max() <= 1


@pytest.mark.parametrize("row_tokens", [16, 2000])
def test_no_training_base_is_held_out(row_tokens):
    fasta(Path("g.fa"), {"c": dna(30_000)})
    Path("g.gff").write_text("c\t.\tCDS\t1\t300\t.\t+\t0\t\n")
    source = windows.Source(annotation.write_shards("g.fa", "g.gff", "s", row_tokens=row_tokens))
    texts = [[kmers.decode(source.read(row, part).bases) for row in rows] for part, rows in source.rows.items()]
    words = [{text[at : at + 18] for text in part for at in range(len(text) - 17)} for part in texts]
    assert all(one and other and not one & other for one, other in combinations(words, 2))


def plain_candidates(text):
    for reverse, strand in enumerate((text, reverse_complement(text))):
        for stretch in re.finditer(r"[ACGT]+(N{1,9}[ACGT]+)*", strand):
            whole, first = stretch[0], stretch.start()
            for at in (at for at in range(len(whole)) if at < 3 or whole[at : at + 3] in ("ATG", "GTG", "TTG")):
                words = re.findall("...", whole[at:])
                stop = next((n + 1 for n, word in enumerate(words) if word in STOPS), 0)
                length = 3 * (stop or len(words))
                if length >= (orfs.SHORTEST if stop and at >= 3 else orfs.SHORTEST_PARTIAL):
                    yield len(text) - first - at - length if reverse else first + at, length, bool(reverse), not stop


@given(TEXT)
def test_candidates_match_a_plain_search(text):
    found = orfs.Orfs([kmers.encode(text)], 11)
    columns = found.left - orfs.SPACER, found.length, found.reverse, found.open_end
    assert sorted(zip(*(column.tolist() for column in columns), strict=True)) == sorted(plain_candidates(text))


@given(st.integers(0, 1000))
def test_selection_is_the_best_of_all_subsets(seed):
    found, rng = orfs.Orfs([kmers.encode(dna(900, seed))], 11), np.random.default_rng(seed)
    among = rng.permutation(found.firsts)[:9]
    worth, right = rng.random(len(found)), found.left + found.length

    def fits(subset):
        return all(
            found.left[a] < found.left[b]
            and right[a] < right[b]
            and right[a] - found.left[b] <= (60 if found.reverse[a] == found.reverse[b] else 200)
            for a, b in pairwise(sorted(subset, key=right.__getitem__))
        )

    best = max(worth[list(s)].sum() for size in range(len(among) + 1) for s in combinations(among, size) if fits(s))
    chosen = found.select(among, worth[among])
    assert fits(chosen) and worth[chosen].sum() == pytest.approx(best)


@given(TEXT)
def test_frame_features_match_a_plain_count(text):
    text = text.ljust(-(-len(text) // 6) * 6, "A")
    _, found = encoders.frame_inputs(kmers.encode(text)[None], np.array([11]))
    for frame in range(3):
        words = re.findall("...", text[frame:] + "N" * frame)
        closed = [-1, *(at for at, word in enumerate(words) if word in STOPS or "N" in word), len(words)]
        for token in range(len(text) // 6):
            after = min(at for at in closed if at >= 2 * token)
            is_open = after == len(words) or "N" in words[after]
            wanted = np.log1p(min(2 * (after - 2 * token) + is_open, 800)) / 2 - 2
            assert found[[1, 5], 0, frame, token].tolist() == pytest.approx([wanted, int(is_open)], abs=1e-5)


def test_recoding_keeps_the_proteins_and_changes_the_codons():
    files = (found[0] for found in datasets.annotated([datasets.TO_ANNOTATE]))
    contig = genomes.cut(next(genomes.read_genome(*files).contigs()), 0, 50_000)
    coding = genomes.coding_bases(contig.genes, 50_000)
    bases = recoding.recoded(contig.bases, coding, 11, np.random.default_rng(0))
    before, after = ("".join(codons.translate(g.bases(b), 11) for g in contig.genes) for b in (contig.bases, bases))
    assert np.mean([a == b for a, b in zip(before, after, strict=True)]) > 0.99
    assert (bases != contig.bases).mean() > 0.08 and (bases == contig.bases)[~coding.any(0)].all()


def test_scores_by_hand():
    wanted = [genomes.Gene(((0, 30),), False), genomes.Gene(((40, 70),), True), genomes.Gene(((80, 90),), False, True)]
    called = [genomes.Gene(((0, 30),), False), genomes.Gene(((40, 61),), True), genomes.Gene(((80, 89),), False)]
    found = accuracy.tally(genomes.Contig("c", np.zeros(100, np.uint8), False, wanted), called)
    assert found.tolist() == [[60, 60, 70], [2, 3, 2], [1, 3, 2]]
    assert accuracy.f1(found).tolist() == pytest.approx([12 / 13, 0.8, 0.4])


def test_a_model_of_another_kind_or_version_is_refused(demo):
    shutil.copytree(demo / "model", "m")
    card = Path("m/genolib.json")
    card.write_text(card.read_text().replace('"format": 1', f'"format": {model.FORMAT + 1}'))
    assert "Upgrade" in refusal(annotation.load, "m")
    card.write_text(card.read_text().replace('"cds"', '"lm"'))
    assert "holds a model of notebook 02" in refusal(annotation.load, "m")
