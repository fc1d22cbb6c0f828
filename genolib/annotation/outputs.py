"""Annotate one genome, a group of contigs at a time, and write its files."""

import re
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from genolib.annotation import accuracy, genes, peer, tracks
from genolib.annotation.genes import Result
from genolib.annotation.genomes import Gene, Genome
from genolib.annotation.model import Annotator
from genolib.dna import seen
from genolib.io import features, sequences
from genolib.io.tracks import write_bigwig

LENGTH_BINS = np.geomspace(10, 100_000, 81)
_SHOWN_BASES = 12_000
_BLOCK = 1 << 20


def write(annotator: Annotator, genome: Genome, folder: Path, *, call: bool) -> dict[str, Any]:
    """Returns what the report needs. Tracks wait on disk, and the genome is read again for its proteins."""
    began, summary, found = time.process_time(), _Summary(annotator, genome, call), dict[str, list[Gene]]()
    with tempfile.TemporaryFile(dir=folder) as plus, tempfile.TemporaryFile(dir=folder) as minus:
        for group in genes.groups(genome.contigs()):
            results = genes.annotate_group(annotator, group, genome.code, call=call)
            for contig, track, called in results:
                found[contig.name] = called
                plus.write(track[0].tobytes())
                minus.write(track[1].tobytes())
            summary.add(results)
        for name, spool in (("cds.plus.bw", plus), ("cds.minus.bw", minus)):
            write_bigwig(folder / name, genome.lengths, _unspooled(spool, genome))
    numbers = dict(zip(found, np.cumsum([1, *map(len, found.values())]).tolist(), strict=False))

    def named(contig: str) -> Iterator[tuple[str, Gene]]:
        # Numbers run through the whole genome, so ids stay distinct without the characters that GFF3 would escape.
        stem = re.sub(r"[^A-Za-z0-9_.|-]", "_", contig)
        return ((f"{stem}_{number}", gene) for number, gene in enumerate(found[contig], numbers[contig]))

    rows = (_row(contig, name, gene, genome.code if call else 0) for contig in found for name, gene in named(contig))
    features.write_gff(folder / ("genes.gff3" if call else "segments.gff3"), genome.lengths, genome.circular, rows)
    if call:
        proteins = (
            (name, genes.protein(gene, contig.bases, genome.code))
            for contig in genome.contigs()
            for name, gene in named(contig.name)
        )
        sequences.write_fasta(folder / "proteins.faa", proteins)
    return summary.facts() | {"seconds": time.process_time() - began - summary.seconds}


def _unspooled(spool: IO[bytes], genome: Genome) -> Iterator[tuple[str, int, np.ndarray]]:
    spool.seek(0)
    for name, length in genome.lengths.items():
        for start in range(0, length, _BLOCK):
            yield name, start, np.frombuffer(spool.read(min(_BLOCK, length - start)), np.uint8) / tracks.SCALE


def _row(contig: str, name: str, gene: Gene, code: int) -> features.Row:
    attributes: dict[str, object] = {"ID": name} | ({"transl_table": code} if code else {})
    open_left, open_right = (gene.open_start, gene.open_end)[:: -1 if gene.reverse else 1]
    # As NCBI marks a partial gene.
    attributes |= {"partial": "true"} if open_left or open_right else {}
    attributes |= {"start_range": (".", gene.left + 1)} if open_left else {}
    attributes |= {"end_range": (gene.right, ".")} if open_right else {}
    kind = "CDS" if code else "CDS_fragment"
    return features.Row(contig, kind, gene.left, gene.right, gene.score, gene.reverse, attributes)


class _Summary:
    """Counts, scores beside the baselines, and a stretch to draw."""

    def __init__(self, annotator: Annotator, genome: Genome, call: bool) -> None:
        self.genome, self.call, self.sample = genome, call, seen.load(annotator.folder)
        self.longest = max(genome.lengths, key=genome.lengths.__getitem__)
        self.counts, self.seconds, self.shown = Counter[str](), 0.0, dict[str, Any]()
        self.tallies: dict[str, Any] = defaultdict(int)
        self.lengths = np.zeros((2, len(LENGTH_BINS) - 1), np.int64)

    def add(self, results: Sequence[Result]) -> None:
        began, contigs = time.process_time(), [result.contig for result in results]
        for contig, track, called in results:
            partial = sum(gene.open_start or gene.open_end for gene in called)
            self.counts.update(
                genes=len(called), partial=partial, bare=int(not called), coding=sum(g.length for g in called)
            )
            whole = [gene.length for gene in contig.genes if not gene.pseudo]
            wanted = whole if self.call else [b - a for a, b in {part for g in contig.genes for part in g.parts}]
            for row, lengths in zip(self.lengths, ([gene.length for gene in called], wanted), strict=True):
                row += np.histogram(np.clip(lengths, LENGTH_BINS[0], LENGTH_BINS[-1]), LENGTH_BINS)[0]
            if contig.name == self.longest:
                self.shown = _stretch(Result(contig, track, called))
        if self.genome.genes:
            methods = {"": [result.genes for result in results], "orf_": genes.longest_orfs(contigs, self.genome.code)}
            if self.call and peer.is_installed():
                methods["pyrodigal_"] = peer.genes(contigs, self.genome.code)
            for method, calls in methods.items():
                self.tallies[method] += accuracy.total(contigs, calls)
            share = seen.share(self.sample, (contig.bases for contig in contigs))
            self.counts["seen"] += round(share * sum(len(contig.bases) for contig in contigs))
        self.seconds += time.process_time() - began

    def facts(self) -> dict[str, Any]:
        tallies = {method: tally.tolist() for method, tally in self.tallies.items()}
        return {**self.counts, "tallies": tallies, "lengths": self.lengths.tolist(), "shown": self.shown}


def _stretch(result: Result) -> dict[str, Any]:
    """The middle of the contig."""
    start = max(len(result.contig.bases) - _SHOWN_BASES, 0) // 2
    track = result.track[:, start : start + _SHOWN_BASES]
    stop, step = start + track.shape[1], 1 + track.shape[1] // 1500

    def within(found: Sequence[Gene]) -> list[list[int]]:
        return [[a, b, int(gene.reverse)] for gene in found for a, b in gene.parts if a < stop and b > start]

    place = {"contig": result.contig.name, "start": start, "stop": stop, "step": step}
    return place | {
        "track": track[:, ::step].tolist(),
        "calls": within(result.genes),
        "reference": within(result.contig.genes),
    }
