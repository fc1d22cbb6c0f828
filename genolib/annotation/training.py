"""Train the network on the shared loop, then its gene scorer, and save both."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from genolib.annotation import accuracy, data, genes, job, lessons, model, tracks
from genolib.annotation.genomes import Contig, coding_bases
from genolib.annotation.settings import CdsSettings
from genolib.annotation.windows import CodingBases, Source
from genolib.dna import kmers, seen
from genolib.io import paths
from genolib.run import report, saved
from genolib.run.folder import Run
from genolib.training import curves, hardware, launch


@dataclass(frozen=True)
class Fit:
    folder: Path
    card: dict[str, Any]

    def summary(self) -> report.Section:
        """The learning curve, and the tracks' score on the held-out part of the training data."""
        test = self.card["test"]
        return report.Section(
            curves.summary(self.card, "bases", "Cross-entropy (nats)"),
            f"On {test['bases']:,} held-out bases of the training data, the network's tracks alone have a base F1 of "
            f"{test['base_f1']:.3f}, against {test['orf_base_f1']:.3f} for the longest ORFs.",
        )


def build_objective(settings: CdsSettings, folder: Path) -> CodingBases:
    s = settings
    torch.manual_seed(s.seed)
    network = model.load(s.model, device="cpu").network if s.model else model.new(s.encoder, s.width, s.context)
    return CodingBases(network, data.source(s, folder), s).train()


def train(run: Run[CdsSettings], loaded: data.Data) -> Fit:
    """Train, resume or reuse, until the run folder has model/."""
    s = run.settings
    if not s.trains:
        run.adopt("model", run.inputs["model"][0].path)
    elif not (run / "model").exists():
        objective, state = launch.fit(run, build_objective)
        network, source = cast(CodingBases, objective).network, cast(CodingBases, objective).source
        network.to(hardware.pick_device(s.device))
        before = model.load(s.model, device="cpu") if s.model else None
        whole_genes = [genome for genome in loaded.training if not genome.has_introns]
        enough = sum(genome.counts["genes"] for genome in whole_genes) >= lessons.FEWEST_GENES
        scorer = before.scorer if before else None
        scorer = lessons.teach(network, whole_genes, s, scorer) if enough else scorer
        facts: dict[str, Any] = {"trained_on": loaded.trained_on, "test": _test(network, source)}
        facts["parameters"] = sum(weight.numel() for weight in network.parameters())
        rows = (source.read(row, "train").bases for row in source.rows["train"].tolist())
        sample = seen.merge(seen.load(before.folder if before else None), seen.sample(rows, source.size))
        with run.writing("model", job.model_key(run)) as folder:
            model.Annotator(network, scorer).save(folder, facts | dataclasses.asdict(state))
            np.save(folder / seen.FILE, sample)
    paths.remove(run / "checkpoints")
    return Fit(*saved.find(run.path, model.KIND, model.FORMAT))


def _test(network: model.Network, source: Source) -> dict[str, float]:
    tallies, bases = np.zeros((2, 3), np.int64), 0
    for stretch in source.held_out("test"):
        known = stretch.bases != kmers.UNKNOWN
        (track,) = tracks.predict(network, [stretch.bases], stretch.code)
        (orfs,) = genes.longest_orfs([Contig("", stretch.bases)], stretch.code)
        for row, found in zip(tallies, (track > tracks.SCALE // 2, coding_bases(orfs, len(known))), strict=True):
            row += accuracy.base_tally(found & known, stretch.coding & known)
        bases += int(known.sum())
    return dict(zip(("base_f1", "orf_base_f1"), accuracy.f1(tallies).tolist(), strict=True)) | {"bases": bases}
