"""Variant effects: log p(ref) - log p(alt), in nats. Higher is more disruptive.

`two_sided` reads both alleles between the same flanks, on both strands, in several k-mer phases.
`upstream` is GENERator's own: the next base's marginal, on one strand, for single-base variants.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar, get_args

import numpy as np
from torch import Tensor

from genolib.dna import kmers
from genolib.errors import InputError
from genolib.lm import likelihood
from genolib.lm.markov import Chain
from genolib.lm.model import LanguageModel
from genolib.lm.use import scoring

Method = Literal["two_sided", "upstream"]
T = TypeVar("T")
_UPSTREAM_BASES = 8192
_WIDEST_FLANK = 1536
# Tokens left free on each side, so that a short indel and both flanks fit one window.
_ROOM_FOR_ALLELE = 2


class Site(NamedTuple):
    """Base codes of a variant and of the known bases on either side of it."""

    left: np.ndarray
    ref: np.ndarray
    alt: np.ndarray
    right: np.ndarray

    def other_strand(self) -> "Site":
        return Site(*map(kmers.reverse_complement, (self.right, self.ref, self.alt, self.left)))


@dataclass(frozen=True)
class Scorer:
    model: LanguageModel
    k: int
    method: Method = "two_sided"
    flank: int = 0  # bases on each side; 0 is what the model's context holds
    phases: int = 0  # for substitutions; 0 is all k
    batch_tokens: int = likelihood.BATCH_TOKENS

    def __post_init__(self) -> None:
        if self.method not in get_args(Method):
            raise InputError(f"method: {self.method!r} is unknown. Give two_sided or upstream.")

    @property
    def reach(self) -> int:
        whole = (self.model.context - 1) * self.k
        if self.method == "upstream":
            return min(self.flank or _UPSTREAM_BASES, whole)
        return self.flank or min(max(whole // 2 - _ROOM_FOR_ALLELE * self.k, self.k), _WIDEST_FLANK)

    def site(self, contig: np.ndarray, start: int, ref: np.ndarray, alt: np.ndarray) -> Site | str:
        """The variant with its flanks, which end at the nearest N; or why this method cannot score it."""
        # VCF gives an indel the base before it, and a multi-allelic site pads its shorter alleles.
        end = _common(ref[::-1], alt[::-1])
        ref, alt = ref[: len(ref) - end], alt[: len(alt) - end]
        same = _common(ref, alt)
        start, ref, alt = start + same, ref[same:], alt[same:]
        if not len(ref) and not len(alt):
            return "ALT is the same as REF"
        if self.method == "upstream" and not len(ref) == len(alt) == 1:
            return "the upstream method scores only single-base variants; use two_sided"
        left = _up_to_unknown(contig[max(start - self.reach, 0) : start][::-1])[::-1]
        right = _up_to_unknown(contig[start + len(ref) :][: self.reach])
        if not (len(left) + len(right) or min(len(ref), len(alt))):
            return "no known base lies beside it"
        return Site(left, ref, alt, right)

    def scores(self, sites: Iterable[tuple[T, Site | None]]) -> Iterator[tuple[T, float]]:
        """Each tag with its site's score, in order. No site gives NaN."""
        return self._upstream(sites) if self.method == "upstream" else self._two_sided(sites)

    def baseline(self, chain: Chain, site: Site) -> float:
        """The same measure under a Markov chain."""
        if self.method == "upstream":
            ref, alt = (chain.bits(np.r_[site.left[-chain.order - 1 :], allele])[-1] for allele in (site.ref, site.alt))
            return float((alt - ref) * np.log(2))
        ratios = []
        for left, ref, alt, right in (site, site.other_strand()):
            left = left[-chain.order - 1 :]
            ratios.append(_ratio(*(chain.bits(np.concatenate([left, allele, right])) for allele in (ref, alt))))
        return float(np.mean(ratios))

    def _two_sided(self, sites: Iterable[tuple[T, Site | None]]) -> Iterator[tuple[T, float]]:
        def readings() -> Iterator[tuple[tuple[int, T], np.ndarray, int]]:
            for number, (tag, site) in enumerate(sites):
                if site is None:
                    yield (number, tag), np.zeros(0, np.uint8), 0
                    continue
                # An indel moves every later k-mer's frame, which evens out only over all the phases.
                phases = min(self.phases or self.k, self.k) if len(site.ref) == len(site.alt) else self.k
                for left, ref, alt, right in (site, site.other_strand()):
                    for phase in range(phases):
                        kept = left[phase % max(len(left), 1) :]
                        # Whole tokens before the variant cost both alleles the same.
                        first = max(len(kept) - 1, 0) // self.k
                        for allele in (ref, alt):
                            yield (number, tag), np.concatenate([kept, allele, right]), first

        results = scoring.per_base(self.model, readings(), self.batch_tokens)
        for tag, group in likelihood.regroup(results):
            bits = [np.concatenate(list(parts)) for parts in group]
            yield tag, float(np.mean(list(map(_ratio, bits[::2], bits[1::2])))) if len(bits) > 1 else np.nan

    def _upstream(self, sites: Iterable[tuple[T, Site | None]]) -> Iterator[tuple[T, float]]:
        def first_base(model: LanguageModel, states: Tensor, _: Tensor) -> Tensor:
            logits = model.logits(states)[:, kmers.FIRST_KMER : kmers.FIRST_KMER + 4**self.k]
            return logits.unflatten(1, (4, -1)).logsumexp(2)

        def window(site: Site | None) -> likelihood.Example:
            before = kmers.to_ids(site.left[len(site.left) % self.k :], self.k) if site else np.zeros(0, int)
            # The last token only marks the place to predict.
            return likelihood.window(np.append(before, kmers.FIRST_KMER), np.array([kmers.FIRST_KMER]))

        examples = (((tag, site), window(site)) for tag, site in sites)
        for (tag, site), (log_p,) in likelihood.measure(self.model, examples, first_base, self.batch_tokens):
            yield tag, float(log_p[site.ref[0]] - log_p[site.alt[0]]) if site else np.nan


def _ratio(ref_bits: np.ndarray, alt_bits: np.ndarray) -> float:
    """Any base costs about 2 bits, so ref's cost is scaled to alt's length: a neutral indel scores near 0."""
    ref, alt = ref_bits.sum(dtype=np.float64), alt_bits.sum(dtype=np.float64)
    return float((alt - ref * len(alt_bits) / len(ref_bits)) * np.log(2))


def _common(one: np.ndarray, other: np.ndarray) -> int:
    size = min(len(one), len(other))
    return int(np.argmin(np.append(one[:size] == other[:size], False)))


def _up_to_unknown(codes: np.ndarray) -> np.ndarray:
    return codes[: np.argmax(np.append(codes == kmers.UNKNOWN, True))]
