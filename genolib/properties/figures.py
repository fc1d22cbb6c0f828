"""The figures of notebook 05, from a task's test labels, the model's values and the linear baseline's."""

from typing import Any

import numpy as np

from genolib.errors import brief
from genolib.properties.tasks import Task
from genolib.run import report

_MOST_NAMED_CLASSES = 25


def of_task(task: Task, labels: np.ndarray, values: np.ndarray, baseline: np.ndarray) -> report.Picture | None:
    if task.kind == "bool" and not np.ptp(labels):
        return None
    shared = task.kind != "bool"
    picture = report.Picture(2, height=4.2 if len(task.classes) > 4 else 3.2, sharex=shared, sharey=shared)
    series = [("This model", values, report.BLUE), ("Linear baseline", baseline, report.ORANGE)]
    if task.kind == "bool":
        _curves(picture.axes, labels, series)
    for axes, (name, found, colour) in zip(picture.axes, series if shared else (), strict=False):
        if task.kind == "classes":
            _confusion(axes, task, labels, found, name)
        else:
            axes.scatter(labels, found, s=12, color=colour, alpha=0.6, linewidths=0)
            axes.axline((labels[0], labels[0]), slope=1, color=report.GREY, linestyle=":", label="Perfect")
            report.label(
                axes, f"{name}: predicted against measured", f"Measured {brief(task.task_name, 30)}", "Predicted"
            )
    return picture


def _curves(both: list[Any], labels: np.ndarray, series: list[tuple[str, np.ndarray, str]]) -> None:
    from sklearn.calibration import calibration_curve
    from sklearn.metrics import roc_curve

    left, right = both
    for name, chances, colour in series:
        left.plot(*roc_curve(labels, chances)[:2], color=colour, label=name)
        true, predicted = calibration_curve(
            labels, chances, n_bins=int(np.clip(len(labels) // 25, 2, 10)), strategy="quantile"
        )
        right.plot(predicted, true, color=colour, marker="o", label=name)
    for axes, name in ((left, "Trivial baseline"), (right, "Perfect")):
        axes.plot([0, 1], [0, 1], color=report.GREY, linestyle=":", label=name)
    report.label(left, "ROC curve", "Share of the false that are called", "Share of the true that are called")
    report.label(right, "Calibration", "Predicted probability", "Share that are true")


def _confusion(axes: Any, task: Task, labels: np.ndarray, calls: np.ndarray, name: str) -> None:
    size = len(task.classes)
    counts = np.bincount((labels * size + calls).astype(int), minlength=size**2).reshape(size, size)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if size <= _MOST_NAMED_CLASSES:
        names = [brief(label, 18) for label in task.classes]
        axes.set_xticks(range(size), names, rotation=45, ha="right", fontsize=8)
        axes.set_yticks(range(size), names, fontsize=8)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", fontsize=8, color=colour)
    report.label(axes, f"{name}: test sequences by class", "Predicted class", "True class")
