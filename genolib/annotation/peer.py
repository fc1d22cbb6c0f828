"""pyrodigal's genes, for comparison only. It is GPL, so it is optional, and no call of genolib depends on it."""

from collections.abc import Sequence
from importlib.util import find_spec

from genolib.annotation.genomes import Contig, Gene
from genolib.dna import kmers

_ENOUGH_TO_TRAIN = 100_000


def is_installed() -> bool:
    return find_spec("pyrodigal") is not None


def genes(contigs: Sequence[Contig], code: int) -> list[list[Gene]]:
    """With its defaults: trained on these contigs, or with its ready models if they are too short for that."""
    import pyrodigal

    texts = [kmers.decode(contig.bases) for contig in contigs]
    trained = sum(map(len, texts)) >= _ENOUGH_TO_TRAIN
    finder = pyrodigal.GeneFinder(meta=not trained)
    if trained:
        finder.train(*texts, translation_table=code)
    return [[Gene(((g.begin - 1, g.end),), g.strand < 0) for g in finder.find_genes(text)] for text in texts]
