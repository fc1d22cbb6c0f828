"""The data of a training run: read once into the run folder, and split three ways."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from genolib import datasets
from genolib.dna import kmers
from genolib.errors import InputError
from genolib.io.paths import shown
from genolib.lm import corpus, describe, export, layout, split
from genolib.lm.inputs import ready_folder, store_corpus
from genolib.lm.rows import Rows
from genolib.lm.settings import TrainSettings
from genolib.lm.windows import Windows
from genolib.run import report
from genolib.run.folder import Run

# Validation runs ten times or more, so it is kept small.
_VALIDATION_SIZE = 200_000


@dataclass(frozen=True)
class Data:
    settings: TrainSettings
    k: int | None
    context: int
    whole: Windows | Rows
    train: Windows | Rows
    validation: Windows | Rows
    test: Windows | Rows
    own_test: Windows | Rows | None  # the user's eval_sequences

    @property
    def by_sequence(self) -> bool:
        weighted = isinstance(self.train, Rows) and self.train.weighted
        return self.settings.reduction == "sequence" or (self.settings.reduction == "auto" and weighted)

    @property
    def validation_sample(self) -> Windows | Rows:
        return self.validation.sample(min(_VALIDATION_SIZE, self.settings.eval_bases) // (1 if self.k else 8))

    @property
    def test_sample(self) -> Windows | Rows:
        return self.test.sample(self.settings.eval_bases // (1 if self.k else 8))

    def copies_in_test(self) -> int:
        """How many of the user's own test records are also training or validation records."""
        return int(np.isin(self.own_test.digests, self.whole.digests).sum()) if self.own_test is not None else 0

    def summary(self) -> report.Section:
        """What was read and what was dropped, the split, and how full the batches are."""
        s, unit = self.settings, "Bases" if self.k else "Tokens"
        parts = [
            ("Training", self.train, self.train, "fits the model and the baseline"),
            ("Validation", self.validation, self.validation_sample, "picks the weights and the baseline's order"),
            ("Test", self.test, self.test_sample, "is reported"),
        ]
        rows = [(name, len(p.digests), p.size, used.size, _extent(p), use) for name, p, used, use in parts]
        copies = self.copies_in_test()
        return report.Section(
            "" if s.sequences else f"No sequences were named, so this is the bundled genome: {datasets.ECOLI_CREDIT}",
            describe.source(self.whole),
            report.Section("From eval_sequences:", describe.source(self.own_test, figure=False))
            if self.own_test
            else None,
            report.Table(["Part", "Records", unit, f"{unit} used", "Extent", "This part"], rows),
            report.warning(
                f"{copies:,} of the {len(self.test.digests):,} records of eval_sequences are also in sequences, in one "
                "orientation or the other. The test figures are not held out until they are taken out of one."
            )
            if copies
            else None,
            f"k is {self.k}, from the model." if s.model and self.k not in (None, s.k) else "",
            f"The context is {self.context:,} tokens, the folder's longest sequence."
            if isinstance(self.whole, Rows)
            else "",
            "Each sequence has the same weight in the loss, or the weights that came with it."
            if self.by_sequence
            else "",
            describe.batching(self.train, self.context, s.batch_size, s.batching),
        )


def _extent(part: Windows | Rows) -> str:
    if isinstance(part, Rows):
        return "whole sequences"
    partial = part.regions[part.lengths < part.corpus.records["length"][part.regions[:, 0]]]
    if len(part.regions) == 1 and len(partial):
        return f"{part.name(partial[0, 0])}:{partial[0, 1] + 1:,}-{partial[0, 2]:,}"
    return (
        f"{len(partial):,} regions, {len(part.regions) - len(partial):,} whole records"
        if len(partial)
        else "whole records"
    )


def load_data(run: Run[TrainSettings]) -> Data:
    """Read, check and split the run's sequences."""
    for parameter, name in (("sequences", "corpus"), ("eval_sequences", "eval_corpus")):
        if run.inputs[parameter] and not ready_folder(getattr(run.settings, parameter)):
            store_corpus(run, name, run.inputs[parameter])
    data = open_data(run.settings, run.path)
    for name, part in (("training", data.train), ("validation", data.validation_sample), ("test", data.test_sample)):
        k = data.k
        if not len(part) or (k and not any(kmers.to_ids(piece.codes, k).any() for piece in part.pieces())):
            item = run.inputs["eval_sequences" if name == "test" and run.settings.eval_sequences else "sequences"][0]
            raise InputError(
                f"{shown(item.path)}: leaves not one {f'{k}-mer without N' if k else 'sequence'} for {name}. "
                "Give more sequence, or raise test_fraction and validation_fraction."
            )
    return data


def open_data(settings: TrainSettings, folder: Path) -> Data:
    """The data of a run folder that `load_data` has filled."""
    main = ready_folder(settings.sequences) or folder / "corpus"
    model = layout.find(settings.model) if settings.model else None
    if model:
        k = layout.kmer_size(model) if export.folder_of(main) else layout.require_kmers(model)
        vocabulary = layout.vocabulary_size(model)
    else:
        k = export.kmer_size(main) or settings.k
        vocabulary = kmers.FIRST_KMER + 4**k

    def source(path: Path) -> Windows | Rows:
        if export.folder_of(path):
            return Rows.open(path, k, vocabulary)
        if not k:
            raise InputError(
                "eval_sequences: a text model cannot read DNA. Name a LongAlign folder, or leave it empty."
            )
        return Windows.of(corpus.Corpus(path), k, settings.context)

    whole = source(main)
    own = source(ready_folder(settings.eval_sequences) or folder / "eval_corpus") if settings.eval_sequences else None
    shares = settings.validation_fraction, 0 if own is not None else settings.test_fraction
    train: Windows | Rows
    if isinstance(whole, Rows):
        sides = split.whole(whole.digests, whole.lengths, *shares)
        train, *held = (whole.subset(sides == side) for side in range(3))
        context = max(int(part.places[:, 0].max()) for part in (whole, own) if isinstance(part, Rows))
        return Data(settings, k, context, whole, train, held[0], held[1] if own is None else own, own)
    train, validation, test = (replace(whole, regions=part) for part in split.regions(whole.corpus.records, *shares))
    train = replace(train, both_strands=settings.both_strands, all_phases=settings.all_phases)
    return Data(settings, k, settings.context, whole, train, validation, test if own is None else own, own)
