"""Genomes with their annotation: which files belong together, and whether they agree."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from genolib.annotation import codons
from genolib.dna import kmers
from genolib.errors import InputError, brief
from genolib.io import features, sequences
from genolib.io.paths import shown

_ENDINGS = r"(\.(gz|bgz|bz2|xz|zst|fa|fna|fas|fasta|fsa|gb|gbk|gbff|genbank|gff|gff3|gtf|txt))+$"
_ENOUGH_TO_GUESS = 2_000_000
_SPLICED_SHARE = _BROKEN_SHARE = 0.3
_LONG_CONTIG = 20_000
_SHORTEST_INTRON = 20


class Gene(NamedTuple):
    """`parts` are (start, stop) from 0, in rising order. Across the origin they go on past the contig's length."""

    parts: tuple[tuple[int, int], ...]
    reverse: bool
    pseudo: bool = False
    open_start: bool = False  # the 5' end is missing
    open_end: bool = False
    score: float = 1.0

    @property
    def left(self) -> int:
        return self.parts[0][0]

    @property
    def right(self) -> int:
        return self.parts[-1][1]

    @property
    def length(self) -> int:
        return sum(stop - start for start, stop in self.parts)

    def bases(self, contig: np.ndarray) -> np.ndarray:
        found = np.concatenate([contig[np.arange(start, stop) % len(contig)] for start, stop in self.parts])
        return kmers.reverse_complement(found) if self.reverse else found


class Contig(NamedTuple):
    name: str
    bases: np.ndarray
    circular: bool = False
    genes: Sequence[Gene] = ()  # of the reference annotation


def coding_bases(genes: Sequence[Gene], length: int) -> np.ndarray:
    """[2, length] of truth values, plus strand first."""
    coding = np.zeros((2, length), bool)
    for gene in genes:
        for start, stop in gene.parts:
            start, stop = start % length, start % length + stop - start
            coding[int(gene.reverse), start:stop] = coding[int(gene.reverse), : max(stop - length, 0)] = True
    return coding


def cut(contig: Contig, start: int, stop: int) -> Contig:
    """A stretch as a contig of its own. A gene that it cuts keeps its whole codons there."""
    genes = []
    for gene in contig.genes:
        if gene.parts[0][0] < stop and gene.parts[-1][1] > start:
            left, right = start + (gene.left - start) % 3, stop - (stop - gene.right) % 3
            parts = [(max(a, left) - start, min(b, right) - start) for a, b in gene.parts if a < right and b > left]
            genes += [gene._replace(parts=tuple(parts))] if parts else []
    return Contig(f"{contig.name}:{start + 1}-{stop}", contig.bases[start:stop], False, genes)


def name_of(path: Path) -> str:
    return re.sub(_ENDINGS, "", path.name, flags=re.IGNORECASE).strip(". ") or "genome"


def names(paths: Sequence[Path]) -> list[str]:
    """A name for each file that no other has: its own, else with its folder's, else with a number."""
    plain = list(map(name_of, paths))
    for found in (plain, [f"{path.parent.name}_{name}" for path, name in zip(paths, plain, strict=True)]):
        if len({name.casefold() for name in found}) == len(paths):
            return found
    return [f"{number}_{name}" for number, name in enumerate(plain, 1)]


def pair(genomes: Sequence[Path], annotations: Sequence[Path]) -> list[tuple[Path, Path | None]]:
    """Match by name, else by folder, else in order. With none named, GenBank and GFF3 genomes bring their own."""
    if not annotations:
        return [(path, path if sequences.format_of(path) in ("genbank", "gff") else None) for path in genomes]
    for key in (name_of, lambda path: path.parent):
        by_key = {key(path): path for path in annotations}
        if len(by_key) == len(annotations) and all(list(map(key, genomes)).count(k) == 1 for k in by_key):
            return [(path, by_key.get(key(path)) or pair([path], [])[0][1]) for path in genomes]
    # strain1_genes.gff3 goes with strain1.fna, though it sorts after strain10_genes.gff3.
    starting = [
        [a for a in annotations if re.match(re.escape(name_of(path)) + r"[\W_]", name_of(a))] for path in genomes
    ]
    if all(len(found) == 1 for found in starting) and sorted(found[0] for found in starting) == sorted(annotations):
        return [(path, found[0]) for path, found in zip(genomes, starting, strict=True)]
    if len(annotations) != len(genomes):
        raise InputError(
            f"{shown(annotations[0])}: {len(annotations)} annotation files cannot be matched to {len(genomes)} genome "
            "files. Give each the name of its genome's file, or list them in the same order."
        )
    return list(zip(genomes, annotations, strict=True))


@dataclass
class Genome:
    """A checked genome. Its bases stay in the file until `contigs` reads them, one at a time."""

    path: Path
    annotation: Path | None
    lengths: dict[str, int] = field(default_factory=dict)
    circular: set[str] = field(default_factory=set)
    genes: dict[str, list[Gene]] = field(default_factory=dict)
    code: int = 11  # the code that is used
    likely_code: int = 11  # the one that the files state or suggest
    counts: Counter[str] = field(default_factory=Counter)
    doubts: list[str] = field(default_factory=list)  # each goes on from the genome's name

    @property
    def size(self) -> int:
        return sum(self.lengths.values())

    @property
    def has_introns(self) -> bool:
        return self.counts["spliced"] > _SPLICED_SHARE * self.counts["genes"]

    def contigs(self) -> Iterator[Contig]:
        for record in sequences.read_dna(self.path):
            if record.sequence:
                name = record.id
                yield Contig(name, kmers.encode(record.sequence), name in self.circular, self.genes.get(name, []))


def read_genome(
    path: Path, annotation: Path | None = None, *, code: int = 0, circular: bool | Collection[str] = False
) -> Genome:
    """Read both files through once. `circular` adds to what they say; `code` 0 goes by them."""
    given = features.read_features(annotation) if annotation else features.Annotation()
    if annotation and annotation != path and not given.features:
        raise InputError(f"{shown(annotation)}: has no CDS rows. Name an annotation with coding sequence in it.")
    by_contig: dict[str, list[features.Feature]] = {}
    for feature in given.features:
        by_contig.setdefault(feature.contig, []).append(feature)
    stated = next(iter(Counter(f.code for f in given.features if f.code).most_common(1)), (0, 0))[0]
    likely = stated if stated in codons.CODES else codons.guess_code(_sample(path))
    genome = Genome(path, annotation, code=code or likely, likely_code=likely)
    if stated not in (0, *codons.CODES):
        genome.doubts.append(f"states genetic code {stated}, which genolib lacks; it is read with code {genome.code}.")
    for record in sequences.read_dna(path):
        name, bases = record.id, kmers.encode(record.sequence)
        genome.counts.update(gaps=record.gaps, empty=int(not len(bases)), unknown=int(np.count_nonzero(bases & 4)))
        if not len(bases):
            continue
        if name in genome.lengths:
            raise InputError(f"{shown(path)}, {record.place}: the id {name!r} is already used. Give each its own.")
        genome.lengths[name] = len(bases)
        genome.counts["gc"] += int(np.count_nonzero(bases & 2))
        if record.circular or name in given.circular or circular is True or name in (circular or ()):
            genome.circular.add(name)
        if annotation and name in by_contig:
            contig = Contig(name, bases, name in genome.circular)
            found = (_gene(feature, contig, annotation, genome) for feature in by_contig.pop(name))
            genome.genes[name] = sorted(set(found))
            for gene in (gene for gene in genome.genes[name][::10] if not gene.pseudo):
                genome.counts.update(read=1, broken=int("*" in codons.translate(gene.bases(bases), likely)[:-1]))
    if annotation and by_contig:
        feature, names = next(iter(by_contig.values()))[0], ", ".join(list(genome.lengths)[:3])
        raise InputError(
            f"{shown(annotation)}, {feature.parts[0].place}: {brief(feature.contig, 60)!r} is not in {shown(path)}, "
            f"which has {brief(names, 80)!r}. Use the same names in both files."
        )
    for gene in (gene for genes in genome.genes.values() for gene in genes):
        spliced = any(b[0] - a[1] >= _SHORTEST_INTRON for a, b in pairwise(gene.parts))
        genome.counts.update(pseudogenes=gene.pseudo, genes=not gene.pseudo, spliced=spliced and not gene.pseudo)
    if annotation and genome.counts["broken"] > _BROKEN_SHARE * genome.counts["read"]:
        genome.doubts.append(
            f"does not fit {annotation.name}: {genome.counts['broken'] / genome.counts['read']:.0%} of the genes "
            "there have a stop inside. Check that the files are of one assembly, and the genetic code."
        )
    bare = [name for name, length in genome.lengths.items() if length > _LONG_CONTIG and name not in genome.genes]
    if genome.genes and bare:
        genome.doubts.append(f"has no annotation on {brief(', '.join(bare), 60)}, which then counts as not coding.")
    return genome


def _sample(path: Path) -> np.ndarray:
    pieces = (kmers.encode(record.sequence[:_ENOUGH_TO_GUESS]) for record in sequences.read_dna(path))
    return next(kmers.joined(pieces, _ENOUGH_TO_GUESS))


def _gene(feature: features.Feature, contig: Contig, path: Path, genome: Genome) -> Gene:
    length, parts = len(contig.bases), sorted(feature.parts)
    for part in parts:
        if part.stop > (part.start + length if contig.circular and part.start < length else length):
            raise InputError(
                f"{shown(path)}, {part.place}: a CDS ends at {part.stop:,}, but {contig.name} has {length:,} bases. "
                "Check that the files are of one assembly; if it is circular, say Is_circular=true on its region row."
            )
    if contig.circular and len(parts) > 1:
        # The widest space between two parts is the outside of the gene, wherever the origin is.
        spaces = [parts[0].start + length - parts[-1].stop, *(b.start - a.stop for a, b in pairwise(parts))]
        first = int(np.argmax(spaces))
        parts = parts[first:] + [p._replace(start=p.start + length, stop=p.stop + length) for p in parts[:first]]
    spans: list[list[int]] = []
    for start, stop, *_ in parts:
        if spans and (start == spans[-1][1] or stop <= spans[-1][1]):
            spans[-1][1] = max(stop, spans[-1][1])
        else:
            spans.append([start, stop])

    def move(five_prime: bool, inward: int) -> None:
        left = five_prime != feature.reverse
        spans[0 if left else -1][0 if left else 1] += inward if left else -inward

    def gene() -> Gene:
        return Gene(tuple((start, stop) for start, stop in spans), feature.reverse, feature.pseudo)

    # A partial gene is trimmed to whole codons, as genolib's own calls are.
    if len(spans) == 1 and not feature.pseudo and gene().length >= 6:
        move(True, parts[-1 if feature.reverse else 0].phase)
        move(False, gene().length % 3)
    # GTF leaves out the stop codon, and does not always give it a row.
    move(False, -3)
    inside = contig.circular or 0 <= gene().left < gene().right <= length
    if inside and re.fullmatch(r".[^*]\*", codons.translate(gene().bases(contig.bases)[-9:], genome.likely_code)):
        genome.counts["stops added"] += 1
    else:
        move(False, 3)
    return gene()._replace(parts=tuple((a + length, b + length) for a, b in spans)) if gene().left < 0 else gene()
