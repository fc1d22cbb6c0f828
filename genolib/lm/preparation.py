"""Notebook 01: from sequence files to a corpus, and optionally to LongAlign's files."""

from dataclasses import dataclass

from genolib import datasets
from genolib.errors import InputError
from genolib.io.paths import shown
from genolib.lm import describe, export
from genolib.lm.corpus import Corpus
from genolib.lm.inputs import inputs_of, store_corpus
from genolib.lm.settings import CorpusSettings
from genolib.lm.windows import Windows
from genolib.run import report
from genolib.run.folder import Run


def start_corpus(settings: CorpusSettings) -> Run[CorpusSettings]:
    """Check the inputs and open the run folder."""
    inputs = inputs_of(settings.sequences, datasets.ECOLI, longalign=False)
    outputs = ["corpus", *["longalign"] * settings.export_longalign, *["genes.fna"] * (not settings.sequences)]
    return Run("corpus", settings, {"sequences": inputs}, outputs)


@dataclass(frozen=True)
class Prepared:
    run: Run[CorpusSettings]
    windows: Windows

    @property
    def metrics(self) -> dict[str, float]:
        s, facts = self.run.settings, self.windows.corpus.facts
        fills = describe.fills(self.windows, s.context, s.batch_size)
        counts = {"bases": facts["bases"], "records": facts["records"], "duplicates": self.windows.corpus.duplicates()}
        return counts | {"fill": fills["packed"], "sorted_fill": fills["sorted"], "padded_fill": fills["padded"]}

    @property
    def headline(self) -> str:
        m = self.metrics
        return (
            f"The corpus has {m['bases']:,} bases in {report.count(int(m['records']), 'record')}; packs are "
            f"{m['fill']:.1%} full, against {m['padded_fill']:.1%} for padded batches."
        )

    def summary(self) -> report.Section:
        """Lengths, composition, duplicates, and what was dropped."""
        demo = f"No sequences were named, so these are the genes of the bundled genome: {datasets.ECOLI_CREDIT}"
        return report.Section("" if self.run.settings.sequences else demo, describe.source(self.windows))

    def batching(self) -> report.Section:
        """What each way of batching wastes on this corpus."""
        return describe.batching(self.windows, self.run.settings.context, self.run.settings.batch_size)


def prepare(run: Run[CorpusSettings]) -> Prepared:
    """Write corpus/, and longalign/ if it is asked for."""
    s = run.settings
    if s.sequences:
        store_corpus(run, "corpus", run.inputs["sequences"])
    else:
        datasets.write_ecoli_genes(run / "genes.fna")
        store_corpus(run, "corpus", inputs_of(run / "genes.fna"))
    windows = Windows.of(Corpus(run / "corpus"), s.k, s.context)
    if not len(windows):
        raise InputError(
            f"{shown(run.inputs['sequences'][0].path)}: no record has {s.k} bases. Lower k, or give longer ones."
        )
    if s.export_longalign and not (run / "longalign").exists():
        with run.writing("longalign") as scratch:
            export.write(windows.corpus, scratch, k=s.k, width=s.context, group_size=s.batch_size, seed=s.seed)
    return Prepared(run, windows)
