"""Variants against a reference: where each lies, or why it does not, and saturation mutagenesis."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from genolib.dna import kmers
from genolib.errors import InputError, brief
from genolib.io.variants import loose_contig
from genolib.lm.likelihood import BATCH_TOKENS
from genolib.lm.use.effects import Method, Scorer, Site
from genolib.lm.use.given import Model, codes_of, dna_model

LONGEST_ALLELE = 10_000
LONGEST_REGION = 10_000


class Effect(NamedTuple):
    score: float  # NaN if there is none
    note: str  # why there is none


class Reference:
    """Base codes by contig name."""

    def __init__(self, contigs: Mapping[str, np.ndarray]) -> None:
        self.contigs = contigs

    def site(self, scorer: Scorer, chrom: str, pos: int, ref: str, alt: str) -> Site | str:
        """The variant at the 1-based `pos`, or the reason that it cannot be scored."""
        if chrom not in self.contigs:
            return self.unknown(chrom)
        contig = self.contigs[chrom]
        for name, allele in (("REF", ref), ("ALT", alt)):
            if not re.fullmatch("[ACGTU]+", allele.upper()):
                return f"{name} is not a plain sequence of A, C, G and T; give an indel with the base before it"
            if len(allele) > LONGEST_ALLELE:
                return f"{name} is longer than {LONGEST_ALLELE:,} bases"
        if not 1 <= pos <= len(contig) - len(ref) + 1:
            return f"lies outside {chrom}, which has {len(contig):,} bases; is the reference another assembly?"
        wanted, other = kmers.encode(ref), kmers.encode(alt)
        if not np.array_equal(contig[pos - 1 : pos - 1 + len(ref)], wanted):
            return _mismatch(contig, pos - 1, wanted, other)
        return scorer.site(contig, pos - 1, wanted, other)

    def unknown(self, chrom: str) -> str:
        if (like := self._loose_names.get(loose_contig(chrom))) is not None:
            return f"contig {chrom} is not in the reference, which calls it {like}; rename one of them"
        names = ", ".join(islice(self.contigs, 3)) + ", ..." * (len(self.contigs) > 3)
        return f"contig {chrom} is not in the reference ({names}); is it another assembly, or named another way?"

    def region(self, text: str) -> tuple[str, int, int]:
        """contig:first-last, counted from 1 as genome browsers do."""
        if not (match := re.fullmatch(r"(.+?)\s*:\s*(\d[\d,]*)\s*(?:-|\.\.)\s*(\d[\d,]*)", text.strip())):
            raise InputError(
                f"region: cannot read {brief(text, 60)!r}. Write it as contig:first-last, such as chr1:101-160."
            )
        chrom, first, last = match[1], int(match[2].replace(",", "")), int(match[3].replace(",", ""))
        if chrom not in self.contigs:
            raise InputError(f"region: {self.unknown(chrom)}")
        _check_span("region", first, last, len(self.contigs[chrom]))
        return chrom, first, last

    @cached_property
    def _loose_names(self) -> dict[str, str]:
        return {loose_contig(name): name for name in self.contigs}


def _check_span(name: str, first: int, last: int, length: int) -> None:
    if not 1 <= first <= last <= length or last - first >= LONGEST_REGION:
        raise InputError(
            f"{name}: cannot use {first:,} to {last:,}. Give up to {LONGEST_REGION:,} bases between 1 and {length:,}."
        )


def _mismatch(contig: np.ndarray, start: int, ref: np.ndarray, alt: np.ndarray) -> str:
    def lies_at(codes: np.ndarray, place: int) -> bool:
        return np.array_equal(contig[place : place + len(codes)], codes)

    causes = {
        "the reference is unknown or masked here": kmers.UNKNOWN in contig[start : start + len(ref)],
        "REF and ALT may be swapped": lies_at(alt, start),
        "positions may count from 0, not 1": lies_at(ref, start + 1),
        "the alleles may be those of the other strand": lies_at(kmers.reverse_complement(ref), start),
    }
    cause = next((cause for cause, fits in causes.items() if fits), "the reference may be another assembly")
    found = kmers.decode(contig[start : start + len(ref)])
    return f"REF is {brief(kmers.decode(ref), 20)} but the reference has {brief(found, 20)}; {cause}"


def effects(
    scorer: Scorer, reference: Reference, variants: Iterable[tuple[str, int, str, str]]
) -> Iterator[tuple[Site | None, Effect]]:
    """For each (chrom, pos, ref, alt), in order: its site if it has one, and its effect."""
    sites = (reference.site(scorer, *variant) for variant in variants)
    for site, score in scorer.scores((site, None if isinstance(site, str) else site) for site in sites):
        yield (None, Effect(score, site)) if isinstance(site, str) else (site, Effect(score, ""))


def substitutions(scorer: Scorer, reference: Reference, chrom: str, first: int, last: int) -> np.ndarray:
    """[bases, 4]: the score of A, C, G and T at each place. The reference's own base has 0, and N has NaN."""
    bases = kmers.decode(reference.contigs[chrom][first - 1 : last])
    changes = [(chrom, first + at, ref, alt) for at, ref in enumerate(bases) for alt in "ACGT"]
    scores = np.array([effect.score for _, effect in effects(scorer, reference, changes)])
    return np.where([ref == alt for _, _, ref, alt in changes], 0, scores).reshape(-1, 4)


def score_variants(
    model: Model,
    reference: Mapping[str, str],
    variants: Iterable[tuple[str, int, str, str]],
    *,
    method: Method = "two_sided",
    flank: int = 0,
    phases: int = 0,
    batch_tokens: int = BATCH_TOKENS,
) -> list[Effect]:
    """(score, note) for each (chrom, pos, ref, alt). `reference` maps names to sequences; pos counts from 1."""
    contigs = Reference(dict(zip(reference, codes_of(reference.values()), strict=True)))
    scorer = Scorer(*dna_model(model), method, flank, phases, batch_tokens)
    return [effect for _, effect in effects(scorer, contigs, variants)]


def mutagenesis(model: Model, sequence: str, first: int = 1, last: int | None = None, *, phases: int = 0) -> np.ndarray:
    """[bases, 4]: the two-sided score of A, C, G and T at each place from `first` to `last`, counted from 1."""
    (codes,) = codes_of(sequence)
    last = len(codes) if last is None else last
    _check_span("first and last", first, last, len(codes))
    return substitutions(Scorer(*dna_model(model), phases=phases), Reference({"": codes}), "", first, last)
