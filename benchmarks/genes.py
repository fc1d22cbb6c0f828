"""Gene calling on six prokaryotes beside pyrodigal, whole and as drafts, and coding bases of Arabidopsis."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import interleaved

from genolib import annotation, datasets
from genolib.annotation import accuracy, genes, genomes, lessons, peer
from genolib.dna import kmers
from genolib.io import features, sequences

PROKARYOTES = ("ecoli_k12", "mgenitalium", "bsubtilis", "saureus", "mtuberculosis", "caulobacter")


def run_notebook(**settings):
    run = annotation.start(annotation.CdsSettings(**settings))
    data = annotation.load_data(run)
    fit = annotation.train(run, data)
    result = annotation.annotate(run, data, fit)
    run.finish(result.metrics, result.headline)
    return fit.folder, result.metrics


def model_without(name, folder, default):
    """The default model. For E. coli, which that is trained on, B. subtilis takes its place in training."""
    if name not in datasets.TO_TRAIN_ON:
        return default or run_notebook()[0]
    fasta, gff = datasets.annotated([other for other in datasets.TO_TRAIN_ON if other != name])
    fasta, gff = [*fasta, folder / "bsubtilis.fna.gz"], [*gff, folder / "bsubtilis.gff3.gz"]
    return run_notebook(train_genomes=fasta, train_annotations=gff)[0]


def both_tools(model, contigs, code):
    """genolib's three scores and CPU seconds a Mbp, then pyrodigal's. Each runs on one thread."""
    tools = [lambda: [result.genes for result in genes.annotate_group(model, contigs, code)]]
    tools += [lambda: peer.genes(contigs, code)] * peer.is_installed()
    threads, found = torch.get_num_threads(), np.full((2, 4), np.nan)
    torch.set_num_threads(1)
    seconds = interleaved(dict(enumerate(tools)), 3, time.process_time)
    for number, tool in enumerate(tools):
        per_mbp = seconds[number] * 1e6 / sum(len(contig.bases) for contig in contigs)
        found[number] = *accuracy.f1(accuracy.total(contigs, tool())), per_mbp
    torch.set_num_threads(threads)
    return found


def mirrored_share(model, contig, code):
    one, other = (
        genes.annotate_group(model, [contig._replace(bases=bases)], code)[0].genes
        for bases in (contig.bases, kmers.reverse_complement(contig.bases))
    )
    mirrored = {((len(contig.bases) - gene.right) % len(contig.bases), gene.length, not gene.reverse) for gene in other}
    return np.mean([(gene.left, gene.length, gene.reverse) in mirrored for gene in one])


def prokaryotes(folder, default):
    def line(found):
        return " | ".join(f"{a:.3f} / {b:.3f} / {c:.3f}, {seconds:.2f} s" for a, b, c, seconds in found)

    print("base / stop / exact F1, CPU seconds a Mbp: genolib | pyrodigal || the same on contigs of 1 to 20 kbp")
    results = []
    for name in PROKARYOTES:
        model = annotation.load(model_without(name, folder, default), device="cpu")
        genome = genomes.read_genome(folder / f"{name}.fna.gz", folder / f"{name}.gff3.gz")
        whole = list(genome.contigs())
        draft = lessons.fragments(whole, 1000, 20_000, np.random.default_rng(0))
        results.append([both_tools(model, contigs, genome.code) for contigs in (whole, draft)])
        print(f"{name:14} code {genome.code:2}", " || ".join(map(line, results[-1])), flush=True)
    print(f"{'mean':22}", " || ".join(map(line, np.mean(results, 0))))
    print(f"mirrored on the reverse complement of {name}: {mirrored_share(model, whole[0], genome.code):.2%}")


def arabidopsis(folder, scratch):
    records = {record.id: record.sequence.decode() for record in sequences.read_dna(folder / "athaliana_1pct.fna.gz")}
    rows = [cells for _, cells in features._rows(folder / "athaliana_1pct.gff3.gz")]
    for part, names in (("train", ["Chr1", "Chr2", "Chr3", "Chr4"]), ("test", ["Chr5"])):
        sequences.write_fasta(scratch / f"{part}.fa", ((name, records[name]) for name in names))
        (scratch / f"{part}.gff3").write_text("".join("\t".join(cells) + "\n" for cells in rows if cells[0] in names))
    given = {
        "train_genomes": "train.fa",
        "train_annotations": "train.gff3",
        "genome": "test.fa",
        "annotation": "test.gff3",
    }
    _, metrics = run_notebook(**{name: scratch / file for name, file in given.items()})
    print(f"Arabidopsis chromosome 5: base F1 {metrics['base_f1']:.3f}, longest ORFs {metrics['orf_base_f1']:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with genomes/NAME.fna.gz and NAME.gff3.gz")
    parser.add_argument("--model", help="a finished default run of notebook 04, to save training it again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GENOLIB_RUNS"] = scratch
        prokaryotes(arguments.data.resolve() / "genomes", arguments.model)
        arabidopsis(arguments.data.resolve() / "genomes", Path(scratch))
