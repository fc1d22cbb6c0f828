"""The data of a run: the label store, the token cache and the split, all checked before any long work."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from genolib import datasets
from genolib.errors import InputError, brief
from genolib.io import paths
from genolib.properties import cleaning, encoders, exchange, job, model, prediction, splits, store
from genolib.properties.exchange import SPLITS
from genolib.properties.settings import PropertySettings
from genolib.properties.tasks import Task
from genolib.properties.tokens import Tokens
from genolib.run import report
from genolib.run.folder import Run

_COUNTS = {
    "changed": ("Labels whose sequence was tidied", "upper case; no spaces or closing *; rare letters as unknown"),
    "invalid": ("Labels whose sequence is empty or has other characters", "left out"),
    "missing": ("Labels that are empty, NA or in missing_labels", "missing for that task alone"),
    "repeats": ("Further labels for a sequence and task", "merged"),
    "conflicts": ("Sequences and tasks whose labels disagree", "numbers are averaged; classes go by majority"),
    "ties": ("Ties among those", "missing for that task alone"),
}
_METHODS = {
    "hash": "Each sequence's split follows from its own letters, so it stays when data is added.",
    "cluster": "Relatives are kept together, in {clusters:,} clusters.",
    "shuffle": "The split is Prot2Prop's own shuffle.",
    "column": "The split came with the data. Sequences that were in two parts, and went to the earlier: {in_two:,}.",
}


@dataclass(frozen=True)
class Data:
    settings: PropertySettings
    cache: Tokens | None  # None if a saved model only predicts
    split: np.ndarray
    facts: dict[str, Any]

    def summary(self) -> report.Section:
        """The tasks with their types, what was cleaned, and the split."""
        s, cache = self.settings, self.cache
        if cache is None:
            return report.Section("No data was named, so the scores below are those from the model's training.")
        lengths, ignored = np.diff(cache.offsets), cache.facts["ignored"]
        unit = "bases" if cache.facts["alphabet"] == "dna" else "residues"
        rows = [
            [task.task_name, _type(task), *_counts(labels, self.split), _spread(task, labels[~np.isnan(labels)])]
            for task, labels in zip(cache.tasks, cache.labels.T, strict=True)
        ]
        counts = [(what, cache.facts["counts"][key], done) for key, (what, done) in _COUNTS.items()]
        counts.append((f"Sequences over {cache.limit:,} {unit}", int((lengths > cache.limit).sum()), "cut there"))
        return report.Section(
            "" if s.data else f"No data was named, so this is the bundled table: {datasets.PEPTIDES_CREDIT}",
            f"{report.count(len(cache), 'distinct sequence')} of {lengths.min():,} to {lengths.max():,} {unit}.",
            report.Table(["Task", "Type", "Train", "Validation", "Test", "Labels"], rows),
            f"Not used as tasks: {brief(', '.join(ignored))}. `tasks` chooses the columns and their types."
            if ignored
            else "",
            report.Table(["In the input", "Count", "What is done"], counts),
            _METHODS[self.facts["method"]].format(**self.facts) if s.trains else "",
            f"Moved to train, since the starting model has learned them: {self.facts['moved']:,} sequences."
            if self.facts.get("moved")
            else "",
            "It has no validation part, so one was taken from train." if self.facts.get("carved") else "",
        )


def _type(task: Task) -> str:
    return {"bool": "bool", "number": "float", "classes": f"{len(task.classes)} classes"}[task.kind]


def _counts(labels: np.ndarray, split: np.ndarray) -> list[int]:
    return np.bincount(split[~np.isnan(labels)], minlength=len(SPLITS)).tolist()


def _spread(task: Task, labels: np.ndarray) -> str:
    if task.kind == "classes":
        return brief(", ".join(task.classes), 60)
    if not len(labels):
        return ""
    return f"{labels.mean():.0%} true" if task.kind == "bool" else f"{labels.min():.4g} to {labels.max():.4g}"


def open_cache(s: PropertySettings, folder: Path) -> Tokens:
    cache = Tokens(folder / "tokens", 0)
    cache.limit = job.starting_card(s).get("limit") or s.max_length or cleaning.LONGEST[cache.facts["alphabet"]]
    return cache


def load_data(run: Run[PropertySettings]) -> Data:
    """Clean, check and split the labels, and check the sequences to predict."""
    s, files = run.settings, [item.path for item in run.inputs["data"]]
    card, cache, split, facts = job.starting_card(s), None, np.zeros(0, np.int8), {}
    if files:
        if not ((run / "tokens").exists() and (run / "labels.duckdb").exists()):
            paths.remove(run / "tokens")
            alphabet = card.get("alphabet") or encoders.alphabet_of(next((i.path for i in run.inputs["encoder"]), None))
            with run.writing("labels.duckdb") as database, run.writing("tokens") as folder:
                store.build(files, s, alphabet, database, folder)
        cache = open_cache(s, run.path)
        if not len(cache):
            raise InputError(f"{paths.shown(files[0])}: has no valid sequence with a label. Check its columns.")
        facts = run.once("split", lambda: _split(run, cache, files[0]))
        split = np.load(run / "split.npy")[0]
        for task, labels in zip(cache.tasks, cache.labels.T, strict=True) if s.trains else ():
            _check(task, labels, split, files[0])
        if s.export_cache and not (run / "tokens.pt").exists():
            order = np.load(run / "split.npy")[1]
            with run.writing("tokens.pt") as scratch:
                exchange.write(
                    cache, [order[split[order] == part] for part in range(3)], s, paths.shown(files[0]), scratch
                )
    alphabet = cache.facts["alphabet"] if cache else card["alphabet"]
    for _ in prediction.queries([item.path for item in run.inputs["predict"]], alphabet, s.skip_invalid):
        pass
    return Data(s, cache, split, facts)


def _split(run: Run[PropertySettings], cache: Tokens, file: Path) -> dict[str, Any]:
    split, order, facts = splits.make(cache, run.settings, run / "labels.duckdb", file)
    if run.settings.model and run.settings.trains:
        moved = (split > 0) & np.isin(cache.digests(), model.digests_of(run.inputs["model"][0].path)[0])
        split[moved], facts["moved"] = 0, int(moved.sum())
    with paths.atomic(run / "split.npy") as scratch, scratch.open("wb") as handle:
        np.save(handle, np.stack([split, order]))
    # Plain letters need none of a table writer's care, which would take as long as the whole store.
    endings = [f"\t{name}\n".encode() for name in SPLITS]
    with paths.atomic(run / "splits.tsv") as scratch, scratch.open("wb") as handle:
        handle.write(b"sequence\tsplit\n")
        handle.writelines(letters + endings[part] for letters, part in zip(cache.texts(), split.tolist(), strict=True))
    return facts


def _check(task: Task, labels: np.ndarray, split: np.ndarray, file: Path) -> None:
    known, (train, validation, test) = ~np.isnan(labels), _counts(labels, split)
    start = f"{paths.shown(file)}: {task.task_name} has {train} train, {validation} validation and {test} test labels"
    if len(np.unique(labels[known])) == 1:
        raise InputError(f"{start}, all with one value. Give it others, or leave it out with `tasks`.")
    if not train or not validation:
        raise InputError(
            f"{start}, and needs the first two. Give more, another split or other fractions, or leave it out."
        )
    if len(np.unique(labels[known & (split == 0)])) == 1:
        raise InputError(f"{start}, and those in train have one value. Give more, or another split or seed.")
