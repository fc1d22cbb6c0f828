"""Notebook 03's run: its inputs, all checked before any long work, and then its model."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from genolib import datasets
from genolib.dna import kmers, seen
from genolib.errors import InputError
from genolib.io.paths import shown
from genolib.io.variants import Variant, read_variants
from genolib.lm import corpus, inputs, layout, markov, model
from genolib.lm.use import demo, labels
from genolib.lm.use.settings import UseSettings
from genolib.lm.use.variants import Reference
from genolib.run import report
from genolib.run.folder import Run, files_named
from genolib.training.hardware import describe, pick_device

_OUTPUTS = {
    "sequences": ("scores.tsv", "scores.bw", "embeddings.h5"),
    "reference": ("reference", "variants.tsv", "mutagenesis.tsv"),
    "prompts": ("generated.fasta",),
}


def start_use(settings: UseSettings) -> Run[UseSettings]:
    """Check that the inputs are there, and open the run folder."""
    s = settings
    pick_device(s.device)
    named = {name: inputs.inputs_of(getattr(s, name), longalign=False) for name in ("sequences", "prompts")}
    named["reference"] = inputs.inputs_of(s.reference, datasets.ECOLI if s.is_demo else None, longalign=False)
    named["variants"] = files_named(s.variants)
    named["model"] = layout.as_input(s.model)
    for item in named["model"]:
        layout.require_kmers(item.path)
    outputs = [name for given, names in _OUTPUTS.items() if s.is_demo or named[given] for name in names]
    return Run("use_lm", s, named, outputs + ["demo"] * s.is_demo)


@dataclass
class Job:
    """What the parts of the report share. Each part adds to `metrics` and `findings`."""

    run: Run[UseSettings]
    files: dict[str, list[Path]]
    labels: str
    region: str
    counts: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    findings: dict[str, str] = field(default_factory=dict)

    @property
    def settings(self) -> UseSettings:
        return self.run.settings

    @cached_property
    def folder(self) -> Path:
        return self.run.inputs["model"][0].path if self.settings.model else demo.model(self.settings)

    @cached_property
    def model(self) -> model.LanguageModel:
        return model.load(self.folder, device=self.settings.device, context=self.settings.context)

    @cached_property
    def k(self) -> int:
        return layout.require_kmers(self.folder)

    @cached_property
    def chain(self) -> markov.Chain | None:
        return markov.Chain.load(self.folder)

    @cached_property
    def reference(self) -> Reference:
        ready = inputs.ready_folder(self.settings.reference)
        if not ready:
            inputs.store_corpus(self.run, "reference", self.run.inputs["reference"])
        stored, contigs = corpus.Corpus(ready or self.run / "reference"), {}
        for name, (start, length, file) in zip(
            stored.ids, stored.records[["start", "length", "file"]].tolist(), strict=True
        ):
            if name in contigs:
                raise InputError(
                    f"{stored.facts['files'][file]}: the reference has {name} twice. Name a single assembly."
                )
            contigs[name] = stored.bases[start : start + length]
        return Reference(contigs)

    def records(self, name: str) -> Iterator[tuple[str, np.ndarray]]:
        for file in self.files[name]:
            for record in corpus.records_of(file):
                yield record.id, kmers.encode(record.sequence)

    def variants(self) -> Iterator[Variant]:
        for file in self.files["variants"]:
            yield from read_variants(file, self.labels)

    def unseen(self, share: float | None, what: str) -> report.Text | str:
        """Whether figures on `what` count as held out."""
        if share is None:
            return f"genolib did not train this model, so it cannot tell whether {what} were in its training data."
        found = (
            f"an estimated {share:.0%} of the bases of {what} also occur in the data that genolib trained this model on"
        )
        if share >= seen.WORTH_A_WARNING:
            return report.warning(f"{found}, so these figures are not held out.")
        return f"Only {found}."

    def share_seen(self, pieces: Iterator[np.ndarray]) -> float | None:
        sample = seen.load(self.folder)
        return seen.share(sample, pieces) if len(sample) else None

    @property
    def headline(self) -> str:
        return " ".join(self.findings.values())

    def summary(self) -> report.Section:
        """The model, its baseline and the inputs."""
        s, lm = self.settings, self.model
        origin = s.model or f"notebook 02's, after {s.demo_steps:,} steps on the bundled genome"
        return report.Section(
            f"The model is {origin}. It has {lm.network.num_parameters():,} parameters, and reads {self.k}-mers, "
            f"{lm.context:,} tokens at a time.",
            f"The baseline is the Markov chain of order {self.chain.order} that was saved with it."
            if self.chain
            else "It came without a Markov chain, so the baseline is chance. To add one, run notebook 02 on related "
            "sequence with this model and steps: 0, and name that run here.",
            f"No input was named, so the inputs are made from the genes in the last 5% of {datasets.ECOLI_CREDIT} "
            "The variants are simulated."
            if s.is_demo
            else "",
            report.Table(
                ["Input", "Count"], [(name.capitalize(), count) for name, count in self.counts.items() if count]
            ),
        )


def open_job(run: Run[UseSettings]) -> Job:
    """Read every input through once, and only then load or train the model."""
    s, files = run.settings, {name: [item.path for item in items] for name, items in run.inputs.items()}
    job = Job(run, files, s.labels, s.region)
    if s.is_demo:
        if not (run / "demo").exists():
            with run.writing("demo") as folder:
                demo.write_inputs(folder, s.seed)
        made = {
            "sequences": "genes.fna",
            "shuffled": "shuffled.fna",
            "prompts": "prompts.fna",
            "variants": "variants.tsv",
        }
        files |= {name: [run / "demo" / file] for name, file in made.items()}
        job.labels, job.region = demo.LABELS, demo.region()
    job.counts = run.once("inputs", lambda: _count(job))
    run.note_provenance(device=describe(job.model.network.device), model=shown(job.folder))
    return job


def _count(job: Job) -> dict[str, int]:
    counts = dict.fromkeys(("sequences", "bases in them", "alignment gaps dropped", "variants", "prompts"), 0)
    names: set[str] = set()
    for kind in ("sequences", "prompts"):
        for file in job.files[kind]:
            for record in corpus.records_of(file):
                counts[kind] += 1
                counts["alignment gaps dropped"] += record.gaps
                counts["bases in them"] += len(record.sequence) * (kind == "sequences")
                if job.settings.track and kind == "sequences":
                    if record.id in names:
                        raise InputError(
                            f"{shown(file)}, {record.place}: the id {record.id!r} is used twice, and a track needs "
                            "each once. Rename it, or set track: false."
                        )
                    names.add(record.id)
    words: set[str] = set()
    for variant in job.variants():
        counts["variants"] += 1
        if len(words) < 10_000:
            words.add(variant.label)
    if job.labels:
        labels.check(words, job.labels, shown(job.files["variants"][0]))
    if job.files["reference"]:
        counts["contigs in the reference"] = len(job.reference.contigs)
    if job.region:
        job.reference.region(job.region)
    return counts
