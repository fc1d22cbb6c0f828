"""Annotate the run's genomes, and report the result beside the baselines."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from genolib.annotation import accuracy, codons, figures, frames, genomes, model, outputs, tracks
from genolib.annotation.data import Data
from genolib.annotation.genomes import Genome
from genolib.annotation.settings import CdsSettings
from genolib.annotation.training import Fit
from genolib.dna import seen
from genolib.io import paths
from genolib.run import report
from genolib.run.folder import Run
from genolib.run.progress import Progress

_METHODS = {"": "genolib", "orf_": "Longest ORFs of 300 bases or more", "pyrodigal_": "pyrodigal"}
_USUAL_DENSITY = 0.5


@dataclass(frozen=True)
class Annotations:
    genomes: dict[str, Genome]
    facts: dict[str, dict[str, Any]]
    card: dict[str, Any]

    @property
    def metrics(self) -> dict[str, Any]:
        test = {f"training_test_{name}": value for name, value in self.card["test"].items()}
        if not self.facts:
            return test | {name: self.card["test"][name] for name in ("base_f1", "orf_base_f1")}
        each = {"genomes": {name: self._of([name]) for name in self.facts}} if len(self.facts) > 1 else {}
        return self._of(list(self.facts)) | test | each

    def _of(self, names: list[str]) -> dict[str, Any]:
        """Scores are pooled over the genomes that have a reference."""
        facts, bases = [self.facts[name] for name in names], sum(self.genomes[name].size for name in names)
        found: dict[str, Any] = {"bases": bases, "cpu_seconds_per_mbp": sum(f["seconds"] for f in facts) * 1e6 / bases}
        for kind, segmented in (("genes", False), ("segments", True)):
            if counts := [f["genes"] for f in facts if bool(f["why_not"]) == segmented]:
                found[kind] = sum(counts)
        scored = [name for name in names if self.facts[name]["tallies"]]
        measures = accuracy.MEASURES[: 1 if any(self.facts[name]["why_not"] for name in scored) else 3]
        for method in _METHODS if scored else ():
            if all(method in self.facts[name]["tallies"] for name in scored):
                scores = accuracy.f1(np.sum([self.facts[name]["tallies"][method] for name in scored], 0)).tolist()
                found |= {f"{method}{measure}_f1": score for measure, score in zip(measures, scores, strict=False)}
        if scored:
            found["share_seen"] = sum(self.facts[n]["seen"] for n in scored) / sum(self.genomes[n].size for n in scored)
        return found

    @property
    def headline(self) -> str:
        m, found = self.metrics, "On the held-out part of the training data,"
        if self.facts:
            counts = (
                report.count(m[f"{kind}s"], noun)
                for kind, noun in (("gene", "gene"), ("segment", "coding segment"))
                if f"{kind}s" in m
            )
            found = f"Found {' and '.join(counts)} in {m['bases']:,} bases."
            if "base_f1" not in m:
                return f"{found} With no reference annotation, they are not scored."
            partly_seen = m["share_seen"] >= seen.WORTH_A_WARNING
            found += f" Against the reference, which was {'partly trained on' if partly_seen else 'held out'},"
        measure = "exact" if "exact_f1" in m else "base"
        own, baseline = m[f"{measure}_f1"], m[f"orf_{measure}_f1"]
        verdict = "beats" if own > baseline else "does not beat"
        return f"{found} the {measure} F1 is {own:.3f}, which {verdict} the longest ORFs ({baseline:.3f})."

    def summary(self) -> report.Section:
        """The scores, what to beware of, a stretch of the genome, and the lengths."""
        if not self.facts:
            return report.Section(self.headline)
        m, first = self.metrics, next(iter(self.facts))
        rows = [
            [label, *(m.get(f"{method}{measure}_f1") for measure in accuracy.MEASURES)]
            for method, label in _METHODS.items()
            if f"{method}base_f1" in m
        ]
        each = [
            [
                name,
                f["genes"],
                f["partial"],
                f["bare"],
                f"{f['coding'] / self.genomes[name].size:.0%}",
                self._of([name]).get("exact_f1"),
            ]
            for name, f in self.facts.items()
        ]
        return report.Section(
            self.headline,
            report.Table(["", "Base F1", "Stop F1", "Exact F1"], rows) if rows else None,
            report.long_table(["Genome", "Found", "Partial", "Contigs with none", "Coding", "Exact F1"], each),
            *[warning for name in self.facts for warning in self._warnings(name)][:20],
            self.facts[first].get("lack"),
            figures.browser(self.facts[first]["shown"], bool(self.genomes[first].genes)),
            figures.lengths(np.sum([facts["lengths"] for facts in self.facts.values()], 0), "genes" in m),
        )

    def _warnings(self, name: str) -> list[report.Text]:
        facts, genome, found = self.facts[name], self.genomes[name], []
        if facts["why_not"]:
            found.append(
                f"has tracks and coding segments, but no genes or proteins, because {facts['why_not']}. Segments have "
                "no reading frame and no exact ends, and exons are not joined."
            )
        if not facts["genes"]:
            found.append(f"has no {'coding segment' if facts['why_not'] else 'gene'}, so its files list none.")
        if codons.CODES[genome.code] != codons.CODES[genome.likely_code]:
            found.append(
                f"was read with genetic code {genome.code}, but seems to use code {genome.likely_code}"
                f"{', in which TGA is tryptophan, as in Mycoplasma' * (genome.likely_code == 4)}. "
                f"Genes are then cut short or run on. Set genetic_code: {genome.likely_code}."
            )
        elif not facts["why_not"] and genome.size > 100_000 and facts["coding"] < _USUAL_DENSITY * genome.size:
            found.append("has few genes for a prokaryote. If it has introns, set introns: true.")
        if (share := facts.get("seen", 0) / genome.size) >= seen.WORTH_A_WARNING:
            found.append(
                f"shares about {share:.0%} of its bases with the training data, so its scores are not held out."
            )
        return [report.warning(f"{name} {text}") for text in found]


def _why_no_genes(settings: CdsSettings, genome: Genome, calls_genes: bool) -> str:
    reasons = {
        "it has introns": settings.introns or genome.has_introns,
        "it has a contig too long for a prokaryote": max(genome.lengths.values()) > tracks.LONGEST_PROKARYOTE,
        "the model was trained on shards alone, on genomes with introns, or on too few genes": not calls_genes,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def annotate(run: Run[CdsSettings], data: Data, fit: Fit) -> Annotations:
    """Write each genome's files: in the run folder for one, and under genomes/ for several."""
    named = dict(zip(genomes.names([genome.path for genome in data.queries]), data.queries, strict=True))

    def work() -> list[dict[str, Any]]:
        annotator, facts = model.load(fit.folder, device=run.settings.device), list[dict[str, Any]]()
        lack = frames.library.lack() if frames.suits(annotator.network) else ""
        progress = Progress("Annotated genome", len(named), quiet_for=10)

        def write(genome: Genome, folder: Path) -> None:
            why_not = _why_no_genes(run.settings, genome, fit.card["calls_genes"])
            written = outputs.write(annotator, genome, folder, call=not why_not)
            facts.append(written | {"why_not": why_not, "lack": lack})
            progress.update(len(facts))

        if len(named) > 1:
            paths.remove(run / "genomes")
            with run.writing("genomes") as folder:
                for name, genome in named.items():
                    (folder / name).mkdir(parents=True)
                    write(genome, folder / name)
        elif named:
            with paths.disk_errors(run.path):
                write(data.queries[0], run.path)
        return facts

    return Annotations(named, dict(zip(named, run.once("annotations", work), strict=True)), fit.card)
