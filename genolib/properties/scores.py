"""Test scores with bootstrap intervals, beside a trivial and a linear baseline."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from genolib.errors import InputError, brief
from genolib.properties import tokens
from genolib.properties.model import Predictor, Readout
from genolib.properties.settings import PropertySettings
from genolib.properties.tasks import Task
from genolib.properties.tokens import Tokens

MAIN = {"bool": "auroc", "classes": "accuracy", "number": "spearman"}
_RESAMPLES = 200
_DRAWN = 2000
_SEARCHED = 300


def measures(task: Task, labels: np.ndarray, values: np.ndarray, threshold: float) -> dict[str, float]:
    """A measure that these labels leave undefined is NaN."""
    import sklearn
    from scipy.stats import spearmanr
    from sklearn import metrics

    if task.kind == "number":
        ranked = np.nan if np.ptp(labels) == 0 else 0.0 if np.ptp(values) == 0 else spearmanr(labels, values).statistic
        return {"spearman": ranked, "rmse": np.sqrt(np.mean((labels - values) ** 2))}
    calls, labels = (values >= threshold).astype(int) if task.kind == "bool" else values.argmax(1), labels.astype(int)
    found = {"accuracy": np.mean(calls == labels)}
    with warnings.catch_warnings(action="ignore"), sklearn.config_context(skip_parameter_validation=True):
        found["mcc"] = metrics.matthews_corrcoef(labels, calls)
        if task.outputs <= 2:
            chances, both = values if task.kind == "bool" else values[:, 1], np.ptp(labels) > 0
            found["auroc"] = metrics.roc_auc_score(labels, chances) if both else np.nan
            found["auprc"] = metrics.average_precision_score(labels, chances) if both else np.nan
            found["f1"] = 2 * (calls @ labels) / max(calls.sum() + labels.sum(), 1)
    return found


def _scored(
    readout: Readout, labels: np.ndarray, values: np.ndarray, baseline: np.ndarray, seed: int
) -> dict[str, Any]:
    task, calibration, rng = readout.task, readout.calibration, np.random.default_rng(seed)
    usual = np.broadcast_to(readout.usual if task.kind == "classes" else readout.usual[-1], values.shape)
    found: dict[str, Any] = measures(task, labels, values, calibration.threshold)
    resampled = [
        measures(task, labels[rows], values[rows], calibration.threshold)
        for rows in (rng.integers(len(labels), size=len(labels)) for _ in range(_RESAMPLES))
    ]
    for name in [name for name, value in found.items() if value == value]:
        found[f"{name}_low"], found[f"{name}_high"] = np.nanpercentile([row[name] for row in resampled], [2.5, 97.5])
    for prefix, *given in (("linear_", baseline, readout.baseline_calibration.threshold), ("trivial_", usual, 0.5)):
        found |= {prefix + name: value for name, value in measures(task, labels, *given).items()}  # type: ignore[arg-type]
    if calibration.radius is not None:
        found["coverage_90"] = np.mean(np.abs(labels - values) <= calibration.radius)
    return {name: float(value) for name, value in found.items() if value == value} | {"test_labels": len(labels)}


def _in_models_terms(own: Task, given: Task, labels: np.ndarray) -> np.ndarray:
    """New data may have fewer classes, or only whole numbers, and so another type than the model's task."""
    if not given.classes and (not own.classes or given.kind == "bool") and (own.kind, given.kind) != ("bool", "number"):
        return labels if not own.classes else _in_models_terms(own, Task.of("", "int", ["0", "1"]), labels)
    names = [name.casefold() for name in own.classes or ("0", "1")]
    try:
        values = [float(name) if own.kind == "number" else names.index(name.casefold()) for name in given.classes]
        return np.array(values, float)[labels.astype(int)]
    except (ValueError, IndexError):
        raise InputError(
            f"data: the labels of {own.task_name} are not those that the model was trained on "
            f"({brief(', '.join(own.classes)) or own.dtype}). Give the same type and classes, or leave the task out."
        ) from None


def on_rows(
    predictor: Predictor,
    cache: Tokens,
    rows: np.ndarray,
    outputs_of: Callable[[np.ndarray], tuple[list[np.ndarray], np.ndarray]],
    settings: PropertySettings,
    split: np.ndarray | None = None,
) -> dict[str, Any]:
    """Scores, and what the report draws. Rows that the model has seen are counted and left out."""
    seen = np.isin(tokens.digests(cache.some(rows)), predictor.seen)
    rows, facts = rows[~seen], dict[str, Any](overlap=int(seen.sum()), tasks={}, drawn={})
    if not len(rows):
        return facts
    sequences, (outputs, means) = cache.some(rows), outputs_of(rows)
    columns = {task.task_name.casefold(): column for column, task in enumerate(cache.tasks)}
    related = {} if split is None else _related(cache, rows, cache.some(np.flatnonzero(split == 0)), settings.identity)
    for readout, values in zip(predictor.readouts, predictor.values(sequences, outputs, means), strict=True):
        task, column = readout.task, columns.get(readout.task.task_name.casefold())
        if column is None or not (known := ~np.isnan(cache.labels[rows, column])).any():
            continue
        labels = _in_models_terms(task, cache.tasks[column], cache.labels[rows, column][known])
        baseline = readout.baseline_calibration(task, [readout.baseline(sequences, means)])[known]
        found = facts["tasks"][task.task_name] = _scored(readout, labels, values[known], baseline, settings.seed)
        found |= {"share_with_relative": related[column]} if related else {}
        shown = [x.argmax(1) if x.ndim == 2 else x for x in (labels, values[known], baseline)]
        facts["drawn"][task.task_name] = np.array(shown, float)[:, :: 1 + len(labels) // _DRAWN].tolist()
    return facts


def _related(cache: Tokens, rows: np.ndarray, training: Sequence[np.ndarray], identity: float) -> dict[int, float]:
    """For each task, the share of an even sample of its test sequences that have a relative in training."""
    from genolib.properties import homology

    samples = {column: rows[~np.isnan(cache.labels[rows, column])] for column in range(len(cache.tasks))}
    samples = {column: some[:: 1 + len(some) // _SEARCHED] for column, some in samples.items() if len(some)}
    searched = np.unique(np.concatenate(list(samples.values())))
    found = homology.have_relatives(cache.some(searched), training, cache.facts["alphabet"], identity)
    return {column: float(found[np.searchsorted(searched, some)].mean()) for column, some in samples.items()}
