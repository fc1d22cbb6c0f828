import gzip
from pathlib import Path

import cyvcf2
import numpy as np
import oracles
import pytest
from helpers import dna, fasta, refusal, reverse_complement, toy_model, train
from test_sequences import SAVED

from genolib import lm
from genolib.dna import kmers
from genolib.io.variants import read_variants
from genolib.lm import markov
from genolib.lm.use import labels
from genolib.lm.use.effects import Scorer

TOY = toy_model(context=32)
GENOME = dna(100) + "ACGTTGCA" + dna(92, 1)
VCF = """##fileformat=VCFv4.2
##contig=<ID=1>
##INFO=<ID=BAD,Number=A,Type=Integer,Description="Café">
##INFO=<ID=SEEN,Number=0,Type=Flag,Description="x">
##INFO=<ID=SIG,Number=.,Type=String,Description="x">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO
1\t101\trs1\tA\tG,AT\t.\t.\tBAD=1,0;SEEN;SIG=Benign
1\t102\t.\tC\t.\t.\tPASS\t.
"""
READ = [("1", 101, "A", "G", "rs1", "1"), ("1", 101, "A", "AT", "rs1", "0"), ("1", 102, "C", ".", "", "")]


def scores(variants, genome=GENOME, model=TOY, **options):
    return [
        effect.score
        for effect in lm.score_variants(model, {"chr1": genome}, [("chr1", *v) for v in variants], **options)
    ]


def read(content, label="BAD"):
    Path("v").write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_variants(Path("v").absolute(), label))


@pytest.mark.parametrize("alt", ["A", "CAT"])
def test_two_sided_is_the_mean_ratio_over_strands_and_phases(alt):
    left, right, ratios = GENOME[91:101], GENOME[102:112], []
    for turn in (str, reverse_complement):
        for phase in range(3):
            texts = [turn(left + allele + right)[phase:] for allele in ("G", alt)]
            ref_bits, alt_bits = (oracles.base_bits(TOY, text)[(9 - phase) // 3 * 3 :] for text in texts)
            ratios.append(np.log(2) * (sum(alt_bits) - np.mean(ref_bits) * len(alt_bits)))
    assert scores([(102, "G", alt)], left.join([GENOME[:91], "G" + GENOME[102:]]), flank=10) == [
        pytest.approx(np.mean(ratios), abs=1e-4)
    ]


def test_upstream_is_the_first_base_marginal():
    chances = oracles.next_kmers(TOY, GENOME[100 - 93 : 100])
    ref, alt = (sum(p for word, p in chances.items() if word[0] == base) for base in "AC")
    found = lm.score_variants(TOY, {"c": GENOME}, [("c", 101, "A", "C"), ("c", 101, "AC", "A")], method="upstream")
    assert found[0].score == pytest.approx(np.log(ref / alt), abs=1e-5)
    assert "only single-base" in found[1].note


def test_symmetries():
    forward, padded, deletion = scores([(102, "C", "T"), (101, "ACG", "atg"), (101, "AC", "A")])
    assert padded == pytest.approx(forward, abs=1e-5)
    assert scores([(102, "T", "C")], GENOME[:101] + "T" + GENOME[102:]) == [pytest.approx(-forward, abs=1e-5)]
    mirrored = scores([(99, "G", "A"), (98, "CG", "C")], reverse_complement(GENOME))
    assert mirrored == pytest.approx([forward, deletion], abs=1e-5)


def test_a_neutral_indel_in_random_sequence_shows_no_frame_artefact(tmp_path):
    run = train(sequences=fasta(tmp_path / "g.fa", [dna(200_000)]), k=6, steps=60, learning_rate=0.003)
    genome, places, model = dna(2000, 5), range(100, 1900, 90), lm.load(run.path)
    for size in (1, 2, 3, 5, 6, 7):
        deletions = [(at + 1, genome[at : at + 1 + size], genome[at]) for at in places]
        insertions = [(at + 1, genome[at], genome[at] + dna(size, at)) for at in places]
        for variants in (deletions, insertions):
            # One base gained or lost would be worth 1.39 nats, and a dropped token 8.3.
            assert np.abs(scores(variants, genome, model, phases=1)).max() < 0.4


@pytest.mark.parametrize("method", ["two_sided", "upstream"])
def test_scores_do_not_depend_on_the_batch_even_at_ends_and_beside_n(method):
    genome = GENOME[:150] + "N" + GENOME[151:]
    variants = [(at, genome[at - 1], alt) for at in (1, 2, 100, 150, 152, 200) for alt in ("A", "C", "GG", "<DEL>")]
    alone = [scores([variant], genome, method=method)[0] for variant in variants]
    assert np.isfinite(alone).sum() >= (12 if method == "two_sided" else 6)
    for tokens in (50, 4096):
        np.testing.assert_allclose(scores(variants, genome, method=method, batch_tokens=tokens), alone, atol=1e-5)


@pytest.mark.parametrize(
    ("variant", "words"),
    [
        (("1", 101, "A", "G"), "which calls it chr1"),
        (("X", 101, "A", "G"), "contig X is not in the reference (chr1)"),
        (("chr1", 101, "G", "A"), "REF is G but the reference has A; REF and ALT may be swapped"),
        (("chr1", 101, "CG", "C"), "count from 0"),
        (("chr1", 101, "T", "G"), "other strand"),
        (("chr1", 101, "G", "T"), "another assembly"),
        (("chr1", 201, "A", "G"), "outside chr1"),
        (("chr1", 0, "A", "G"), "outside chr1"),
        (("chr1", 101, "A", "*"), "ALT is not a plain sequence"),
        (("chr1", 101, "A", "a"), "same as REF"),
    ],
)
def test_what_cannot_be_scored_has_a_reason(variant, words):
    ((score, note),) = lm.score_variants(TOY, {"chr1": GENOME}, [variant])
    assert np.isnan(score)
    assert words in note


def test_the_markov_baseline_is_the_same_ratio():
    chain, scorer = markov.Chain.fit([kmers.encode(dna(500, 3))], True).of_order(2), Scorer(TOY, 3)
    site = scorer.site(kmers.encode(GENOME), 101, kmers.encode("C"), kmers.encode("T"))
    ref, alt = (
        sum(
            chain.bits(kmers.encode(turn(GENOME[:101] + base + GENOME[102:]))).sum()
            for turn in (str, reverse_complement)
        )
        for base in "CT"
    )
    assert scorer.baseline(chain, site) == pytest.approx((alt - ref) / 2 * np.log(2), abs=1e-4)


def test_mutagenesis_is_every_substitution():
    found = lm.mutagenesis(TOY, GENOME, 101, 102)
    assert found.tolist()[0][0] == found[1, 1] == 0
    assert found[1, [0, 2, 3]] == pytest.approx(scores([(102, "C", alt) for alt in "AGT"]), abs=1e-5)


@pytest.mark.parametrize("save", SAVED)
def test_vcf_as_people_save_it(save):
    assert read(SAVED[save](VCF)) == READ


def test_bcf_tables_and_bare_headers():
    Path("in.vcf").write_text(VCF)
    source = cyvcf2.VCF("in.vcf")
    writer = cyvcf2.Writer("in.bcf", source, "wb")
    for record in source:
        writer.write_record(record)
    writer.close()
    assert read(Path("in.bcf").read_bytes()) == READ
    assert read(VCF[VCF.index("#CHROM") :].replace("\t", " ")) == READ
    assert read("Chr;Position;Ref;Alt;ID;bad\n1;101;A;G;rs1;1\n1;101.0;A;AT;rs1;0\n1;102;C;.;;\n") == READ
    assert [v.label for v in read(VCF, "SEEN")] == ["True", "True", "False"]
    assert [v.label for v in read(VCF, "SIG")] == ["Benign", "Benign", ""]
    assert read(VCF[: VCF.index("1\t101")]) == []


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (VCF.replace("102", "x"), "v, line 8: the position 'x'"),
        (VCF[:-12], "v, line 8: has 4 of"),
        (gzip.compress(VCF.encode())[:-20], "v: is damaged"),
        ("", "v: is empty"),
        (">a\nACGT\n", "v: has no `chrom` column"),
        ("chrom,pos,ref,alt\n1,1,A,C\n", "v: has no `bad` column"),
    ],
    ids=range(6),
)
def test_bad_variant_files(content, words):
    assert words in refusal(read, content)


def test_labels():
    words = ["1", "FALSE", "Pathogenic/Likely_pathogenic", "Likely benign", "Uncertain_significance", "", "2"]
    assert list(map(labels.meaning, words)) == [1, 0, 1, 0, None, None, None]
    found = labels.ranking(np.array([0, 0, 1, 1]), np.array([1, 3, 2, 4]), 0)
    assert (found["auroc"], found["auprc"]) == pytest.approx((0.75, 5 / 6))
