"""Reading annotation, and shards."""

import multiprocessing
from pathlib import Path

import gb_io
import h5py
import numpy as np
import pytest
import torch
from helpers import dna, fasta, refusal, reverse_complement
from hypothesis import given
from hypothesis import strategies as st

from genolib import PackedAnnotationDataset, annotation
from genolib.annotation import genomes
from genolib.dna import kmers
from genolib.io import features

GENE = "ATG" + "GCT" * 20 + "TAA"
CONTIG = "C" * 10 + GENE + "C" * 24 + reverse_complement(GENE) + "C" * 34
GENES = [genomes.Gene(((10, 76),), False), genomes.Gene(((100, 166),), True)]


def row(start, end, strand="+", attributes="", kind="CDS", contig="c", phase="0"):
    return f"{contig}\tx\t{kind}\t{start}\t{end}\t.\t{strand}\t{phase}\t{attributes}\n"


def read(text, sequence=CONTIG, **options):
    Path("a.gff").write_bytes(text if isinstance(text, bytes) else text.encode())
    return genomes.read_genome(fasta(Path("a.fa"), {"c": sequence}), Path("a.gff"), **options)


PLAIN = row(11, 76, "+", "ID=a") + row(101, 166, "-", "ID=b")
ONE, TWO = 'gene_id "a"; transcript_id "";', 'gene_id "b"; transcript_id "";'


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n\r\n").encode("utf-16"),
        PLAIN.replace("\t", "  "),
        PLAIN + "##FASTA\n>c\nACGT\n",
        row(11, 40, "+", "ID=a") + row(41, 76, "+", "ID=a") + row(101, 166, "-", "ID=b"),
        row(11, 76, "+", "Parent=x,y") + row(101, 166, "-"),
        row(11, 76, "+", "ID=t", "mRNA")
        + row(11, 40, "+", "ID=1;Parent=t")
        + row(41, 76, "+", "ID=2;Parent=t")
        + row(101, 166, "-"),
        row(11, 73, "+", ONE)
        + row(74, 76, "+", ONE, "stop_codon")
        + row(101, 103, "-", TWO, "stop_codon")
        + row(104, 166, "-", TWO),
        row(11, 73, "+", ONE) + row(104, 166, "-", TWO),
        PLAIN + row(74, 76, "+", "Parent=t", "stop_codon"),
    ],
    ids=range(10),
)
def test_each_way_of_writing_gives_the_same_genes(text):
    assert read(text).genes == {"c": GENES}


def test_a_gff_file_may_hold_its_own_sequences():
    Path("p.gff").write_text(f"##gff-version 3\n{PLAIN}##FASTA\n>c\n{CONTIG}\n")
    assert genomes.read_genome(*genomes.pair([Path("p.gff")], [])[0]).genes == {"c": GENES}


def test_pseudogenes_are_coding_bases_and_not_genes():
    genome = read(
        row(11, 76, "+", "ID=g", "pseudogene") + row(11, 76, "+", "Parent=g") + row(101, 166, "-", "pseudo=true")
    )
    assert (genome.counts["genes"], genome.counts["pseudogenes"]) == (0, 2)
    assert genomes.coding_bases(genome.genes["c"], len(CONTIG)).sum() == 132


def test_a_genbank_join_across_the_origin():
    location = gb_io.Complement(gb_io.Join([gb_io.Range(900, 1000), gb_io.Range(0, 50)]))
    entry = gb_io.Record(b"C" * 1000, name="p", circular=True, features=[gb_io.Feature("CDS", location, [])])
    gb_io.dump(entry, "p.gb")
    (genes,) = genomes.read_genome(Path("p.gb"), Path("p.gb")).genes.values()
    plus, minus = genomes.coding_bases(genes, 1000)
    assert (plus.sum(), minus.sum(), minus[:50].sum(), genes[0].parts) == (0, 150, 50, ((900, 1050),))


def test_an_end_past_the_sequence_wraps_only_on_a_circle():
    text = row(11, 76) + row(171, 230)
    assert "a.gff, line 2: a CDS ends at 230, but c has 200 bases" in refusal(read, text)
    for genome in (read(text + row(1, 200, "+", "Is_circular=true", "region")), read(text, circular=["c"])):
        assert genomes.coding_bases(genome.genes["c"][1:], 200)[0].nonzero()[0].tolist() == [
            *range(30),
            *range(170, 200),
        ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (row(11, 76, contig="chr1"), "line 1: 'chr1' is not in a.fa, which has 'c'"),
        (row(76, 11), "line 1: cannot use 76 to 11"),
        (row(11, 76, "."), "line 1: a CDS has the strand '.'"),
        (row(11, 76, kind="gene"), "has no CDS rows"),
        (">c\nACGT\n", "line 1: '>c' has 1 of the 9 columns"),
        ("\n", "is empty"),
    ],
)
def test_bad_annotation_is_named(text, words):
    assert words in refusal(read, text)


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1), st.text(st.characters(exclude_categories=["Cs"])))
def test_any_name_survives_writing_and_reading(tmp_path_factory, contig, note):
    path = tmp_path_factory.getbasetemp() / "names.gff3"
    features.write_gff(path, {contig: 99}, [contig], [features.Row(contig, "CDS", 3, 12, 0.5, True, {"Note": note})])
    found = features.read_features(path)
    assert found.circular == {contig}
    assert [(f.contig, f.reverse, f.parts[0][:2]) for f in found.features] == [(contig, True, (3, 12))]


@given(st.lists(st.sampled_from([*PLAIN.replace("\t", " \t ").split(" "), "\n", '"', "=", ";", "%", "9" * 30, "²"])))
def test_any_text_is_read_or_refused_in_one_line(tmp_path_factory, words):
    path = tmp_path_factory.getbasetemp() / "noise.gff3"
    path.write_text("".join(words))
    try:
        assert all(part.start < part.stop for f in features.read_features(path).features for part in f.parts)
    except genomes.InputError as error:
        assert str(error).startswith(str(path))


def test_files_are_matched_by_name_before_order():
    fastas, gffs = [Path("a.fna.gz"), Path("b.fa")], [Path("b.gff3"), Path("a.gtf.gz")]
    assert genomes.pair(fastas, gffs) == list(zip(fastas, gffs[::-1], strict=True))
    assert "cannot be matched" in refusal(genomes.pair, fastas, [Path("c.gff")])
    assert genomes.names([Path("x/contigs.fa"), Path("y/contigs.fa")]) == ["x_contigs", "y_contigs"]


@pytest.fixture
def shards():
    """Simulated, with other types and row lengths than genolib writes."""
    rng = np.random.default_rng(0)
    for name, rows, tokens, kind in (("b.h5", 3, 10, "i8"), ("a.h5", 2, 10, "i1"), ("c.h5", 1, 7, "u2")):
        with h5py.File(name, "w") as file:
            file["input_ids"] = rng.choice([0, 1, 3, 4, 5, 40, 4127], (rows, tokens)).astype("i2")
            for track in ("label_plus", "label_minus"):
                file[track] = rng.choice([0, 1, 2], (rows, 6 * tokens)).astype(kind)
    return ["c.h5", "b.h5", "a.h5"]


def plain_items(paths):
    for path in sorted(paths):
        with h5py.File(path) as file:
            for ids, *tracks in zip(file["input_ids"], file["label_plus"], file["label_minus"], strict=True):
                labels = [-100 if ids[at // 6] < 5 else int(x != 0) for track in tracks for at, x in enumerate(track)]
                values = {"input_ids": ids.tolist(), "attention_mask": [1] * len(ids), "labels": labels}
                yield {name: torch.tensor(value) for name, value in values.items()}


@pytest.mark.parametrize("start", [None, *sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))])
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_items_match_a_plain_reader_in_any_worker(shards, start):
    dataset = PackedAnnotationDataset(shards)
    assert len(dataset[0]["labels"]) == 120  # the parent now has a handle open
    workers = {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start} if start else {}
    found = list(torch.utils.data.DataLoader(dataset, batch_size=None, **workers))
    torch.testing.assert_close(found, list(plain_items(shards)), rtol=0, atol=0)
    with pytest.raises(IndexError):
        dataset[6]


def test_a_bad_shard_is_refused_by_name(shards):
    with h5py.File("b.h5", "a") as file:
        del file["label_minus"]
    assert "b.h5: has no dataset `label_minus`" in refusal(PackedAnnotationDataset, shards)
    with h5py.File("b.h5", "a") as file:
        file["label_minus"] = np.zeros((3, 59), "u1")
    assert "b.h5: `label_minus` holds uint8 of shape (3, 59)" in refusal(PackedAnnotationDataset, shards)
    Path("b.h5").write_bytes(Path("a.h5").read_bytes()[:900])
    assert "b.h5: is no whole HDF5 file" in refusal(PackedAnnotationDataset, shards)


def test_written_shards_hold_the_bases_and_labels():
    other = dna(61)
    fasta(Path("g.fa"), {"c": CONTIG, "d": other})
    Path("g.gff3").write_text(PLAIN)
    items = list(PackedAnnotationDataset(annotation.write_shards("g.fa", "g.gff3", "shards", row_tokens=8)))
    ids = torch.cat([item["input_ids"] for item in items]).numpy()
    labels = torch.cat([item["labels"].view(2, -1) for item in items], 1).numpy()
    assert kmers.decode(kmers.to_codes(ids[ids >= 32], 6).ravel()) == CONTIG[:198] + other[:60]
    assert [track[track >= 0].nonzero()[0].tolist() for track in labels] == [[*range(10, 76)], [*range(100, 166)]]


def test_an_annotation_that_does_not_fit_is_doubted():
    assert not read(PLAIN).doubts
    assert "does not fit a.gff" in read(row(1, 900), dna(1000)).doubts[0]
    assert read(row(11, 76, "+", "Parent=c") + row(77, 100, "+", "Parent=c")).counts["genes"] == 2
    fastas, gffs = [Path("s1.fa"), Path("s10.fa")], [Path("s10_genes.gff"), Path("s1_genes.gff")]
    assert genomes.pair(fastas, gffs) == list(zip(fastas, gffs[::-1], strict=True))


def test_a_gtf_gene_that_ends_in_tryptophan_under_code_4_gets_its_stop():
    (gene,) = read(row(1, 9, "+", ONE + ' transl_table "4";'), "ATGGCTTGATAACC").genes["c"]
    assert gene.parts == ((0, 12),)
