"""The genomes of a run, all read and checked before any long work. Training genomes become shards."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genolib import datasets
from genolib.annotation import genomes, job, model, shards
from genolib.annotation.genomes import Genome
from genolib.annotation.settings import CdsSettings
from genolib.annotation.windows import Source
from genolib.errors import InputError
from genolib.io import paths
from genolib.run import report, saved
from genolib.run.folder import Run
from genolib.run.progress import Progress
from genolib.training import launch

_COLUMNS = ("Genome", "Contigs", "Circular", "Bases", "GC", "Code", "Genes", "With introns", "Pseudogenes")
_CHANGES = {
    "unknown": "Unknown bases, which are neither learned nor called",
    "gaps": "Alignment gaps dropped",
    "empty": "Empty records dropped",
    "stops added": "Annotated genes that were given the stop codon after them",
    "remainders": "Bases after a contig's last whole 6-mer, left out of the shards",
}


@dataclass(frozen=True)
class Data:
    settings: CdsSettings
    queries: list[Genome]
    training: list[Genome]  # empty if the model is already trained
    trained_on: dict[str, Any]

    def summary(self) -> report.Section:
        """What is trained on, what is annotated, and what was changed on the way in."""
        s, rows = self.settings, self.trained_on["rows"]
        return report.Section(
            "The model learns from:" if s.trains else "The model learned from:",
            _table(self.trained_on),
            f"{report.count(rows, 'row')} of shards in all. 5% of them pick the weights, and another 5% are a test.",
            f"These genomes are bundled. {datasets.TRAINING_CREDIT}"
            if s.trains and not (s.train_genomes or s.shards)
            else "",
            report.Section("To annotate:", _table(_described(self.queries)))
            if self.queries
            else "No genome was named, so only the held-out part of the training data is scored.",
            f"No genome was named, so this is the bundled one: {datasets.TO_ANNOTATE_CREDIT}" if s.is_demo else "",
        )


def _described(found: list[Genome]) -> dict[str, Any]:
    rows, doubts = [], list[str]()
    for name, g in zip(genomes.names([genome.path for genome in found]), found, strict=True):
        gc = f"{g.counts['gc'] / max(g.size - g.counts['unknown'], 1):.0%}"
        genes = [g.counts[key] if g.genes else None for key in ("genes", "spliced", "pseudogenes")]
        rows.append([name, len(g.lengths), len(g.circular), g.size, gc, g.code, *genes])
        doubts += [f"{name} {doubt}" for doubt in g.doubts]
    return {
        "genomes": rows,
        "doubts": doubts,
        "changes": {key: sum(genome.counts[key] for genome in found) for key in _CHANGES},
    }


def _table(facts: dict[str, Any]) -> report.Section:
    return report.Section(
        report.long_table(_COLUMNS, facts["genomes"]) if facts["genomes"] else None,
        " ".join(f"{_CHANGES[key]}: {count:,}." for key, count in facts["changes"].items() if count),
        *map(report.warning, facts["doubts"][:20]),
    )


def source(settings: CdsSettings, folder: Path) -> Source:
    return Source([*folder.glob("shards/*.h5"), *paths.expand(settings.shards or [])])


def load_data(run: Run[CdsSettings]) -> Data:
    """Read and check every input."""
    s, files = run.settings, {name: [item.path for item in items] for name, items in run.inputs.items()}
    pairs, queries = genomes.pair(files["genome"], files["annotation"]), list[Genome]()
    progress = Progress("Checked genome", len(pairs), quiet_for=10)
    for (path, annotation), code in zip(pairs, s.codes(len(pairs)), strict=True):
        progress.update(len(queries))
        queries.append(genomes.read_genome(path, annotation, code=code, circular=s.circular))
    for name in s.circular if isinstance(s.circular, list) else ():
        if not any(name in genome.lengths for genome in queries):
            raise InputError(f"circular: no genome has a sequence named {name!r}. Give its id, up to the first space.")
    if not s.trains or launch.has_model(run, job.model_key(run)):
        _, card = saved.find(run.path if s.trains else s.model, model.KIND, model.FORMAT)
        return Data(s, queries, [], card["trained_on"])
    training = list(shards.annotated(files["train_genomes"], files["train_annotations"]))
    if training and not (run / "shards").exists():
        with run.writing("shards") as folder:
            folder.mkdir()
            for name, genome in zip(genomes.names(files["train_genomes"]), training, strict=True):
                shards.write(genome, folder / f"{name}.h5")
    for genome in training:
        genome.counts["remainders"] = sum(length % shards.K for length in genome.lengths.values())
    rows = source(s, run.path)
    if not (len(rows.dataset) and rows.held_out("validation") and rows.held_out("test")):
        first = [*files["train_genomes"], *files["shards"]][0]
        raise InputError(f"{paths.shown(first)}: has too few known bases to hold any out. Give more training data.")
    return Data(s, queries, training, _described(training) | {"rows": len(rows.dataset)})
