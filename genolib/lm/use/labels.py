"""Labels of variants, and how well scores rank them."""

import re
from collections.abc import Collection

import numpy as np

from genolib.errors import InputError, brief

_WORDS = {
    1: "1 1.0 true t yes y positive pathogenic deleterious damaging lof",
    0: "0 0.0 false f no n negative benign neutral tolerated func",
}
_MEANINGS = {word: value for value, words in _WORDS.items() for word in words.split()}
_RESAMPLES = 200


def meaning(label: str) -> int | None:
    """1 for disruptive, 0 for harmless, and None for anything else. ClinVar's likely classes count."""
    found = {_MEANINGS.get(re.sub(r"^likely[ _]", "", part.strip())) for part in label.lower().split("/")}
    return found.pop() if len(found) == 1 else None


def check(words: Collection[str], name: str, file: str) -> None:
    if not {0, 1} <= set(map(meaning, words)):
        found = brief(", ".join(sorted(filter(None, words))), 60) if any(words) else "no values"
        raise InputError(
            f"{file}: `{name}` has {found}, but labels need both classes. "
            "Name the INFO field or column that has 1 and 0, true and false, or pathogenic and benign."
        )


def ranking(labels: np.ndarray, scores: np.ndarray, seed: int) -> dict[str, float]:
    """AUROC with its 95% bootstrap interval, and AUPRC."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    rng, classes = np.random.default_rng(seed), [np.flatnonzero(labels == value) for value in (0, 1)]
    draws = (np.concatenate([rng.choice(rows, len(rows)) for rows in classes]) for _ in range(_RESAMPLES))
    low, high = np.quantile([roc_auc_score(labels[rows], scores[rows]) for rows in draws], [0.025, 0.975])
    return {
        "auroc": float(roc_auc_score(labels, scores)),
        "auroc_low": float(low),
        "auroc_high": float(high),
        "auprc": float(average_precision_score(labels, scores)),
    }


def curve(labels: np.ndarray, scores: np.ndarray) -> list[list[float]]:
    """False and true positive rates, at no more points than a figure can show."""
    from sklearn.metrics import roc_curve

    rates = np.array(roc_curve(labels, scores)[:2])
    return rates[:, np.unique(np.linspace(0, rates.shape[1] - 1, 200).astype(int))].tolist()
