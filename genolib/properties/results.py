"""Each task's result beside its baselines, and predictions.tsv."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from genolib.errors import InputError
from genolib.io.paths import shown
from genolib.properties import figures, model, prediction, scores, splits, tokens
from genolib.properties.data import Data
from genolib.properties.prediction import Query
from genolib.properties.settings import PropertySettings
from genolib.properties.tasks import Task
from genolib.properties.training import Fit
from genolib.run import report
from genolib.run.folder import Run

_NAMES = {"auroc": "AUROC", "auprc": "AUPRC", "f1": "F1", "mcc": "MCC", "accuracy": "Accuracy"}
_NAMES |= {"spearman": "Spearman", "rmse": "RMSE"}
_MANY_RELATIVES = 0.2
_FEW_LABELS = 30


@dataclass(frozen=True)
class Evaluation:
    tasks: list[Task]
    test: dict[str, Any]
    predicted: dict[str, int]
    of_test_split: bool

    @property
    def metrics(self) -> dict[str, Any]:
        return {"tasks": self.test["tasks"], "overlap": self.test["overlap"], "predictions": self.predicted}

    def _main(self, task: Task) -> tuple[str, float, float] | None:
        """The main measure's name, the model's figure and the better baseline's."""
        found, name = self.test["tasks"].get(task.task_name, {}), scores.MAIN[task.kind]
        return (
            (_NAMES[name], found[name], max(found[f"linear_{name}"], found[f"trivial_{name}"]))
            if name in found
            else None
        )

    @property
    def headline(self) -> str:
        mains = {task.task_name: main for task in self.tasks if (main := self._main(task))}
        if not mains:
            return "There were too few held-out labels to score the model."
        wins = sum(own > baseline for _, own, baseline in mains.values())
        each = "; ".join(
            f"{task}, {name} {own:.3f} against {other:.3f}" for task, (name, own, other) in list(mains.items())[:4]
        )
        more, tasks = "; and more" * (len(mains) > 4), report.count(len(mains), "task")
        return f"On held-out sequences the model beats both baselines in {wins} of {tasks}: {each}{more}."

    def summary(self) -> report.Section:
        """For each task, the scores with their 95% bootstrap intervals, and a figure."""
        counts, overlap = self.predicted, self.test["overlap"]
        return report.Section(
            self.headline,
            report.warning(
                f"{overlap:,} of the sequences to score were in the model's training data, and are left out."
            )
            if overlap
            else None,
            *map(self._section, self.tasks),
            f"predictions.tsv has {report.count(counts.get('predicted', 0), 'prediction')}"
            + (", for the test split, since `predict` names no file." if self.of_test_split else ".")
            + f" Cut at the length limit: {counts.get('cut', 0):,}. Seen in training: {counts.get('seen', 0):,}."
            + f" Left blank as invalid: {counts.get('invalid', 0):,}."
            if counts
            else "",
        )

    def _section(self, task: Task) -> report.Section:
        found, main = self.test["tasks"].get(task.task_name), self._main(task)
        if not found:
            return report.Section(
                report.heading(task.task_name), "This task has no held-out label, so it is not scored."
            )
        rows = [
            (
                label,
                found[name],
                f"{found[f'{name}_low']:.3f} to {found[f'{name}_high']:.3f}",
                found[f"linear_{name}"],
                found[f"trivial_{name}"],
            )
            for name, label in _NAMES.items()
            if name in found
        ]
        notes = [f"Scored on {report.count(found['test_labels'], 'held-out label')}."]
        if main:
            name, own, baseline = main
            close = found[f"{scores.MAIN[task.kind]}_low"] <= baseline
            won = f"The model beats both baselines in {name}{', though by less than its interval' * close}."
            notes.append(
                won if own > baseline else f"A baseline {'wins' if baseline > own else 'does as well'} in {name}."
            )
        if "coverage_90" in found:
            notes.append(f"The 90% intervals hold {found['coverage_90']:.0%} of them.")
        elif task.kind == "number":
            notes.append("With under 9 validation labels, the 90% intervals are unbounded.")
        share = found.get("share_with_relative")
        relatives = "" if share is None else f"{share:.0%} of the test sequences have a close relative in training"
        many = share is not None and share >= _MANY_RELATIVES
        return report.Section(
            report.heading(task.task_name),
            " ".join(notes + [f"{relatives}."] * (bool(relatives) and not many)),
            report.Table(["", "This model", "95% interval", "Linear baseline", "Trivial baseline"], rows),
            report.warning(
                f"{relatives}, so these scores hold for such relatives. For new families, use split: cluster."
            )
            if many
            else None,
            report.warning("so few labels give only a rough score.") if found["test_labels"] < _FEW_LABELS else None,
            figures.of_task(task, *np.array(self.test["drawn"][task.task_name])),
        )


def evaluate(run: Run[PropertySettings], data: Data, fit: Fit) -> Evaluation:
    """The test scores, and predictions for `predict` or else for the test split.

    A model that is only applied is scored on all the rows of `data` that it has not seen.
    """
    s, cache, files = run.settings, data.cache, [item.path for item in run.inputs["predict"]]
    tasks = [Task.checked(row["task"], shown(fit.folder)) for row in fit.card["readouts"]]

    def work() -> dict[str, Any]:
        predictor, found = (
            model.load(fit.folder, device=s.device, allow_pickle=s.allow_pickle),
            {"test": fit.card["test"]},
        )
        if cache and not s.trains:
            if not {task.task_name.casefold() for task in tasks} & {task.task_name.casefold() for task in cache.tasks}:
                names = ", ".join(task.task_name for task in tasks)
                raise InputError(
                    f"{shown(run.inputs['data'][0].path)}: has none of the model's tasks ({names}). Rename its columns."
                )
            everything = np.arange(len(cache))
            found["test"] = scores.on_rows(
                predictor, cache, everything, lambda rows: predictor.outputs(cache.some(rows), s.batch_tokens), s
            )
        if files:
            total = sum(map(len, prediction.queries(files, predictor.alphabet, True)))
            blocks: Any = prediction.queries(files, predictor.alphabet, True)
        elif cache:
            rows = np.flatnonzero(data.split == 2)
            ids = {row: name for row, name, _ in sorted(splits.records(cache, run / "labels.duckdb"), reverse=True)}
            total, parts = len(rows), np.array_split(rows, 1 + len(rows) // 2000)
            blocks = (
                [Query(ids.get(row) or f"test{row}", tokens.decode(cache.whole(row)), "") for row in part]
                for part in parts
                if len(part)
            )
        else:
            return found | {"predicted": {}}
        return found | {
            "predicted": prediction.write(predictor, blocks, total, run / "predictions.tsv", s.batch_tokens)
        }

    found = run.once("evaluation", work)
    return Evaluation(tasks, found["test"], found["predicted"], not files)
