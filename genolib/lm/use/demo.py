"""The demo of notebook 03: the bundled genome's model, and inputs made from the genes that it never saw."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from genolib import datasets
from genolib.io import sequences, tables
from genolib.lm import data, evaluation, training
from genolib.lm.settings import TrainSettings
from genolib.lm.use.settings import UseSettings

LABELS = "stop_gained"
KINDS = ("synonymous", "missense", "stop-gaining")
_OF_EACH_KIND = 500
_AMINO_ACIDS = "FFLLSSSSYY**CC*WLLLLPPPPHHQQRRRRIIIMTTTTNNKKSSRRVVVVAAAADDEEGGGG"
_CODE = dict(zip(map("".join, product("TCAG", repeat=3)), _AMINO_ACIDS, strict=True))


def model(settings: UseSettings) -> Path:
    """Notebook 02's run on the bundled genome, trained now unless it is there already."""
    run = training.start_training(TrainSettings(steps=settings.demo_steps, device=settings.device))
    split = data.load_data(run)
    result = evaluation.evaluate(run, split, training.train(run, split))
    run.finish(result.metrics, f"The demo's model: {result.headline}")
    return run / "model"


def write_inputs(folder: Path, seed: int) -> None:
    """genes.fna, shuffled.fna, prompts.fna and variants.tsv, all from the genome's test region."""
    rng, (contig, genome) = np.random.default_rng(seed), datasets.ecoli()
    genes = held_out_genes(len(genome))
    folder.mkdir()
    named = [(gene.name, gene.bases(genome)) for gene in genes]
    sequences.write_fasta(folder / "genes.fna", named)
    sequences.write_fasta(folder / "shuffled.fna", ((name, "".join(rng.permutation(list(s)))) for name, s in named))
    sequences.write_fasta(folder / "prompts.fna", ((name, bases[:200]) for name, bases in named[:8]))
    rows = [(contig, *row) for row in changes(genome, genes, rng)]
    tables.write_table(folder / "variants.tsv", ["chrom", "pos", "ref", "alt", "id", LABELS], rows)


def held_out_genes(length: int) -> list[datasets.Gene]:
    return [gene for gene in datasets.ecoli_genes() if gene.start >= (1 - TrainSettings.test_fraction) * length]


def region() -> str:
    """The 60 bases around the start of a held-out gene."""
    contig, genome = datasets.ecoli()
    gene = next(gene for gene in held_out_genes(len(genome)) if not gene.reverse)
    return f"{contig}:{gene.start - 14}-{gene.start + 45}"


def changes(
    genome: str, genes: list[datasets.Gene], rng: np.random.Generator
) -> list[tuple[int, str, str, str, object]]:
    """(pos, ref, alt, kind, label), drawn evenly from all the genes' single-base changes of each kind."""
    found: dict[str, list[tuple[int, str]]] = {kind: [] for kind in KINDS}
    for gene in genes:
        for place, alt, kind in _every_change(gene, gene.bases(genome)):
            found[kind].append((place, alt))
    rows = []
    for kind, label in zip(KINDS, (0, None, 1), strict=True):
        chosen = (found[kind][number] for number in rng.choice(len(found[kind]), _OF_EACH_KIND, replace=False))
        rows += [(place + 1, genome[place], alt, kind, label) for place, alt in chosen]
    return sorted(rows, key=lambda row: row[0])


def _every_change(gene: datasets.Gene, bases: str) -> Iterator[tuple[int, str, str]]:
    """On the genome's own strand. The start and stop codons are left alone."""
    for at in range(3, len(bases) - 3):
        codon, offset = bases[at - at % 3 :][:3], at % 3
        for alt, opposite in zip("ACGT", "TGCA", strict=True):
            old, new = _CODE[codon], _CODE[codon[:offset] + alt + codon[offset + 1 :]]
            if alt != bases[at] and old != "*":
                kind = KINDS[0 if new == old else 2 if new == "*" else 1]
                yield (gene.stop - 1 - at, opposite, kind) if gene.reverse else (gene.start + at, alt, kind)
