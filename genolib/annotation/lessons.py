"""Train the gene scorer on the shared loop.

It learns in the rounds that it is used in: first on evidence from the track's own calls, then also on evidence from
its calls. Besides whole genomes it sees drafts and small pieces cut from them, as users bring those too.
"""

import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from genolib.annotation import genes, tracks
from genolib.annotation.evidence import Evidence
from genolib.annotation.genomes import Contig, Genome, coding_bases, cut
from genolib.annotation.model import Network
from genolib.annotation.orfs import Orfs, side_by_side
from genolib.annotation.scorer import Scorer, sum_by
from genolib.annotation.settings import CdsSettings
from genolib.run.progress import Progress
from genolib.training.loop import Loop, Objective, make_accelerator
from genolib.training.settings import LoopSettings

FEWEST_GENES = 50
_MOST_BASES = 30_000_000
_STOPS_A_STEP = 512
_NOISE = 0.35
# A short run gets a short-trained scorer. Past the upper limit it learns its few genomes too well.
_STEPS = 300, 2000


class Lesson(NamedTuple):
    """Candidates with their answers. The last three have one value a stop."""

    features: Tensor
    is_start: Tensor
    sizes: Tensor
    is_gene: Tensor
    weight: Tensor

    @property
    def divisor(self) -> float:
        return len(self.sizes)

    @property
    def items(self) -> float:
        return self.divisor

    def to(self, device: torch.device) -> Self:
        return self


class Choices(Objective):
    def __init__(self, scorer: Scorer, lessons: Sequence[Lesson], held: np.ndarray, seed: int) -> None:
        super().__init__()
        self.scorer, self.seed, self.all = scorer, seed, Lesson(*map(torch.cat, zip(*lessons, strict=True)))
        self.firsts = self.all.sizes.cumsum(0) - self.all.sizes
        self.training_stops, self.validation = (
            np.flatnonzero(~held),
            self._batch(np.flatnonzero(held)[:: 1 + len(held) // 400_000]),
        )

    def _batch(self, stops: np.ndarray) -> Lesson:
        sizes = self.all.sizes[stops]
        rows = (self.firsts[stops] - sizes.cumsum(0) + sizes).repeat_interleave(sizes) + torch.arange(int(sizes.sum()))
        return Lesson(*(x.index_select(0, rows) for x in self.all[:2]), *(x[stops] for x in self.all[2:]))

    def forward(self, batch: Lesson, step: int | None) -> Tensor:
        orf = torch.repeat_interleave(batch.sizes)
        # On another genome every feature is a little off, which noise prepares the scorer for.
        noise = torch.randn(len(batch.sizes), len(self.scorer.spread))[orf] * self.scorer.spread
        features = batch.features if step is None else batch.features + _NOISE * noise
        log_shares, odds = self.scorer(features, orf, len(batch.sizes))
        losses = binary_cross_entropy_with_logits(odds, batch.is_gene[:, None].expand_as(odds), reduction="none")
        loss = (losses - sum_by(log_shares * batch.is_start[:, None], orf, len(odds))).mean(1) @ batch.weight
        return loss if step is not None else torch.stack([loss, batch.weight.sum()])

    def batches(self, first_step: int, parts: range, of: int) -> Iterator[list[Lesson]]:
        for step in count(first_step):
            yield [self._batch(np.random.default_rng([self.seed, step]).choice(self.training_stops, _STOPS_A_STEP))]

    def validation_batches(self, parts: range, of: int) -> Iterable[Lesson]:
        return [self.validation]


def fragments(contigs: Iterable[Contig], shortest: int, longest: int, rng: np.random.Generator) -> list[Contig]:
    """The contigs cut at random into pieces, as in a draft assembly."""
    found = []
    for contig in contigs:
        length, rights = len(contig.bases), np.maximum.accumulate([gene.right for gene in contig.genes])
        ends = np.cumsum(rng.integers(shortest, longest, length // shortest + 1, endpoint=True))
        lefts = [gene.left for gene in contig.genes]
        for start, stop in pairwise([0, *ends[ends < length].tolist(), length]):
            near = contig.genes[int(np.searchsorted(rights, start)) : bisect_left(lefts, stop)]
            found.append(cut(contig._replace(genes=near), start, stop))
    return found


def _assemblies(genome: Genome, bases: int, rng: np.random.Generator) -> Iterator[list[Contig]]:
    """The genome, up to `bases` of it; a draft of a third of that; and some small pieces, each alone."""
    whole = []
    for contig in genome.contigs():
        whole += [cut(contig, 0, min(bases, len(contig.bases)))] if bases > 0 else []
        bases -= len(contig.bases)
    yield whole
    pieces = fragments(whole, 500, 8000, rng)
    yield pieces[::3]
    for size in (1, 1, 2, 2, 4, 4, 8, 16, 32, 64):
        first = int(rng.integers(len(pieces)))
        yield pieces[first : first + size]


def _answers(orfs: Orfs, contigs: Sequence[Contig]) -> tuple[Tensor, ...]:
    ends = [
        (orfs.size - offset - gene.right, orfs.size - offset - gene.left)
        if gene.reverse
        else (offset + gene.left, offset + gene.right)
        for contig, offset in zip(contigs, orfs.offsets.tolist(), strict=True)
        for gene in contig.genes
        if not gene.pseudo
    ]
    start, end = np.reshape(ends, (-1, 2)).T
    is_gene = np.isin(orfs.end[orfs.firsts], end)
    is_start = np.isin(orfs.start, start) & is_gene[orfs.orf]
    # A piece of a pseudogene is neither a gene nor an example of what is none.
    broken = [coding_bases([g for g in c.genes if g.pseudo], len(c.bases)) for c in contigs]
    plus, minus = side_by_side(broken, 0)
    doubtful = np.r_[plus, minus[::-1]][(orfs.start + orfs.end)[orfs.firsts] // 2] > 0
    answers = is_start, np.bincount(orfs.orf), is_gene, is_gene | ~doubtful
    return tuple(torch.from_numpy(x if x.dtype != bool else x.astype(np.float32)) for x in answers)


def teach(network: Network, genomes: Sequence[Genome], settings: CdsSettings, start: Scorer | None) -> Scorer:
    rng, progress = (
        np.random.default_rng(settings.seed),
        Progress("Gene scorer, part", len(genomes) + genes.ROUNDS, quiet_for=2),
    )
    cases = []
    for number, genome in enumerate(genomes):
        progress.update(number)
        for contigs in _assemblies(genome, max(_MOST_BASES // len(genomes), 200_000), rng):
            pieces = [contig.bases for contig in contigs]
            if len(orfs := Orfs(pieces, genome.code)):
                evidence = Evidence(orfs, tracks.predict(network, pieces, genome.code))
                cases.append((evidence, _answers(orfs, contigs), evidence.first_guess))
    # A stop is known by its last bases, so it is on the same side in every assembly and round.
    held = [
        e.orfs.bases[e.orfs.end[e.orfs.firsts, None] - np.arange(4, 20)] @ np.arange(1, 17) % 20 == 0 for e, *_ in cases
    ]
    torch.manual_seed(settings.seed)
    scorer, lessons = start or Scorer(), list[Lesson]()
    for number in range(genes.ROUNDS):
        progress.update(len(genomes) + number)
        latest = [e.features(*calls) for e, _, calls in cases]
        lessons += [Lesson(torch.from_numpy(x), *case[1]) for x, case in zip(latest, cases, strict=True)]
        if not (number or start):
            spread, scorer.centre = torch.std_mean(torch.cat([lesson.features for lesson in lessons]), 0)
            scorer.spread = spread.clamp(min=0.1)
        last = number == genes.ROUNDS - 1
        objective = Choices(scorer, lessons, np.concatenate(held * (number + 1)), settings.seed + number)
        _fit(objective, settings.seed, int(np.clip(settings.steps, *_STEPS) * (1 if last else 0.3)))
        for place, ((evidence, answers, _), features) in enumerate(zip(cases, latest, strict=True) if not last else ()):
            gene, shares = scorer.probabilities(features, evidence.orfs.orf)
            cases[place] = evidence, answers, (genes.choose(evidence.orfs, gene, shares), shares)
    return scorer


def _fit(objective: Choices, seed: int, steps: int) -> None:
    """The scorer is tiny, so it always trains here, on the CPU, and keeps no checkpoint."""
    how: dict[str, Any] = {"device": "cpu", "precision": "fp32", "checkpoint_every": 0, "evaluate_every": steps}
    own = LoopSettings(seed=seed, steps=steps, learning_rate=0.005, optimizer="muon", **how)
    with tempfile.TemporaryDirectory() as folder:
        loop = Loop(objective, own, Path(folder), make_accelerator(own))
        loop.run(lambda _: None)
    objective.load_state_dict(loop.best)
