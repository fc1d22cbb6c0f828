"""Linear models on composition and one-hot features: the baseline, and with the encoder's means the network's partner.

On a few hundred labels, or on variants of one protein, such a model is hard to beat. Its penalty is picked by
cross-validation inside the training split.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from genolib.properties.tasks import Task

MOST_ROWS = 20_000
_FIRST, _LETTERS = 3, 21
_PENALTIES = (3000, 1000, 300, 100, 30, 10, 3, 1, 0.3, 0.1)
# Against one-hot features, which have a length of about 1 for each change.
_DENSE_SCALES = (0.02, 0.1, 0.5)
# Of composition, against the means of the whole and of each end.
_COMPOSITION_SCALES, _MEAN_SCALES = (1, 3), (1, 0.7, 0.5)


class Linear(NamedTuple):
    dense: np.ndarray  # [composition, length and mean vector, outputs]
    one_hot: np.ndarray  # [places * letters, outputs]; empty unless the sequences are aligned
    bias: np.ndarray

    def __call__(self, sequences: Sequence[np.ndarray], means: np.ndarray) -> np.ndarray:
        features = _dense(sequences, means)[:, : len(self.dense)]
        return features @ self.dense + _one_hot(sequences, len(self.one_hot) // _LETTERS) @ self.one_hot + self.bias


def _dense(sequences: Sequence[np.ndarray], means: np.ndarray) -> np.ndarray:
    counts = np.array([np.bincount(ids, minlength=_FIRST + _LETTERS)[_FIRST : _FIRST + _LETTERS] for ids in sequences])
    lengths = counts.sum(1, keepdims=True)
    return np.hstack([counts / lengths, np.log(lengths), means])


def _one_hot(sequences: Sequence[np.ndarray], length: int) -> sparse.csr_array:
    """Only for sequences of that length: places mean nothing in the others."""
    fits = np.array([len(ids) == length for ids in sequences])
    letters = np.array([ids for ids in sequences if len(ids) == length], np.int32).reshape(fits.sum(), length)
    columns = (letters - _FIRST + _LETTERS * np.arange(length, dtype=np.int32)).ravel()
    ends = np.r_[0, np.cumsum(fits * length)].astype(np.int32)
    return sparse.csr_array((np.ones(len(columns)), columns, ends), (len(sequences), length * _LETTERS))


def fit(task: Task, sequences: Sequence[np.ndarray], means: np.ndarray, labels: np.ndarray) -> Linear:
    """`means` may have no columns. Outputs are log odds, or the number itself."""
    lengths = np.bincount(list(map(len, sequences)))
    length = int(lengths.argmax()) if lengths.max() > len(sequences) / 2 else 0
    dense, one_hot = _dense(sequences, means), _one_hot(sequences, length)
    centre, spread = dense.mean(0), np.where(dense.std(0) > 1e-6, dense.std(0), np.inf)
    shares = one_hot.mean(0)
    varied = np.flatnonzero((shares > 0) & (shares < 1 - 1e-9))
    folds = np.random.default_rng(0).permutation(len(labels)) % min(5, len(labels))
    best: tuple[float, Any, Any, float] = np.inf, None, 1, _PENALTIES[0]
    of_means = np.repeat(_MEAN_SCALES, means.shape[1] // len(_MEAN_SCALES))
    scales = [np.r_[np.full(_LETTERS + 1, x), of_means] for x in _COMPOSITION_SCALES[: 1 + bool(len(of_means))]]
    for scale in [scales[0] * x for x in _DENSE_SCALES] if length else scales:
        x = (dense - centre) / spread * scale
        if length:
            small = len(x) * len(varied) < 5_000_000
            x = np.hstack([x, one_hot[:, varied].toarray()]) if small else sparse.hstack([x, one_hot[:, varied]], "csr")
        last = np.inf
        for penalty in _PENALTIES:
            tried = range(folds.max() + 1 if len(labels) < 2000 else 1)
            loss = sum(
                _loss(
                    task, x[folds == n], labels[folds == n], *_solve(task, x[folds != n], labels[folds != n], penalty)
                )
                for n in tried
            )
            if loss < best[0]:
                best = loss, x, scale, penalty
            if loss > last:
                break
            last = loss
    _, x, scale, penalty = best
    weights, bias = _solve(task, x, labels, penalty)
    of_dense, of_one_hot = (
        weights[: len(centre)] * (scale / spread)[:, None],
        np.zeros((one_hot.shape[1], task.outputs)),
    )
    of_one_hot[varied] = weights[len(centre) :]
    return Linear(of_dense, of_one_hot, bias - centre @ of_dense)


def _solve(task: Task, x: Any, labels: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    weights, bias = np.zeros((x.shape[1], task.outputs)), np.zeros(task.outputs)
    if task.kind == "number":
        ridge = Ridge(penalty).fit(x, labels)
        return ridge.coef_[:, None], bias + ridge.intercept_
    present = np.unique(labels).astype(int)
    # A class that training lacks gets about the chance of one more row.
    bias -= np.log(len(labels) + 1) * (task.kind == "classes")
    bias[present if task.kind == "classes" else []] = 0
    if len(present) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            found = LogisticRegression(C=3 / penalty, tol=1e-3, max_iter=200).fit(x, labels)
        columns = [0] if task.kind == "bool" else present[-len(found.coef_) :]
        weights[:, columns], bias[columns] = found.coef_.T, found.intercept_
    return weights, bias


def _loss(task: Task, x: Any, labels: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> float:
    return total_loss(task, x @ weights + bias, labels)


def as_logits(task: Task, outputs: np.ndarray) -> np.ndarray:
    """[rows, classes], for bool tasks too."""
    return np.hstack([np.zeros_like(outputs), outputs]) if task.kind == "bool" else outputs


def total_loss(task: Task, outputs: np.ndarray, labels: np.ndarray) -> float:
    if task.kind == "number":
        return float(np.sum((outputs[:, 0] - labels) ** 2))
    return float(-log_softmax(as_logits(task, outputs), 1)[np.arange(len(labels)), labels.astype(int)].sum())
