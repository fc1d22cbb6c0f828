"""From the network's and the linear model's outputs to a prediction. All of it is fitted on validation data."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from genolib.properties import linear
from genolib.properties.tasks import Task

# Penalties in nats, so that a small validation set moves little.
_FOR_NO_CORRECTION, _FOR_AN_EVEN_BLEND = 2.0, 8.0


class Calibration(NamedTuple):
    weights: list[float]  # one for each member
    shift: float
    threshold: float = 0.5  # for bool
    radius: float | None = None  # for numbers; None if there were too few labels for 90%

    def __call__(self, task: Task, members: list[np.ndarray]) -> np.ndarray:
        """[rows]: the number, or the probability of true. [rows, classes] for classes."""
        outputs = np.tensordot(self.weights, members, 1) + self.shift
        if task.kind == "number":
            return outputs[:, 0]
        chances = softmax(linear.as_logits(task, outputs), 1)
        return chances[:, 1] if task.kind == "bool" else chances


def fit(task: Task, members: list[np.ndarray], labels: np.ndarray) -> Calibration:
    """`members` are outputs [rows, outputs], in the task's units or as log odds."""
    even = np.r_[np.full(len(members), 1 / len(members)), 0]
    centre, unit, scale = 0.0, 1.0, 1.0
    if task.kind == "number":
        centre, unit = labels.mean(), labels.std() or 1.0
        scale = 2 * np.mean((np.mean(members, 0)[:, 0] - labels) ** 2) / unit**2 or 1.0
    centred, wanted = (np.array(members, np.float64) - centre) / unit, (labels - centre) / unit

    def cost(x: np.ndarray) -> float:
        loss = linear.total_loss(task, np.tensordot(x[:-1], centred, 1) + x[-1], wanted) / scale
        return loss + _FOR_NO_CORRECTION * np.sum((x - even) ** 2) + _FOR_AN_EVEN_BLEND * np.ptp(x[:-1]) ** 2

    *weights, shift = minimize(cost, even, bounds=[(0.01, None)] * len(members) + [(None, None)]).x.tolist()
    found = Calibration(weights, float(shift * unit + centre * (1 - sum(weights))))
    values = found(task, members)
    if task.kind == "number":
        rank, errors = math.ceil(0.9 * (len(labels) + 1)), np.sort(np.abs(values - labels))
        return found._replace(radius=float(errors[rank - 1]) if rank <= len(errors) else None)
    return found._replace(threshold=_threshold(values)) if task.kind == "bool" else found


def _threshold(chances: np.ndarray) -> float:
    """The best F1 that the calibrated chances lead one to expect. The labels' own best cut would be mostly noise."""
    falling = np.sort(chances)[::-1]
    best = int(np.argmax(2 * np.cumsum(falling) / (np.arange(1, len(falling) + 1) + falling.sum())))
    return float(np.mean(np.r_[falling, 0][best : best + 2]))
