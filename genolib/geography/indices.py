"""Which samples train, which pick the weights, which are scored and which are to be located."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from genolib.errors import InputError

SPLITS = ("train", "val", "test", "predict")


@dataclass(frozen=True, eq=False)
class IndexSet:
    """Disjoint sample indices. Give them by hand, or use `random`, `k_fold` or `by_group`.

    >>> IndexSet(train=[0, 2], test=[1]).get_split("train")
    array([0, 2])
    """

    train: Any = ()
    val: Any = ()
    test: Any = ()
    predict: Any = ()

    def __post_init__(self) -> None:
        for name in SPLITS:
            given = np.asarray([] if getattr(self, name) is None else getattr(self, name))
            if given.ndim != 1 or (given.size and (given.dtype.kind not in "iu" or given.min() < 0)):
                raise InputError(f"IndexSet: {name} must be a list of whole numbers from 0.")
            object.__setattr__(self, name, given.astype(np.int64))
        values, counts = np.unique(np.concatenate([getattr(self, name) for name in SPLITS]), return_counts=True)
        if (counts > 1).any():
            raise InputError(f"IndexSet: sample {values[counts.argmax()]} is listed twice. Give each sample one split.")

    def get_split(self, name: str) -> np.ndarray:
        if name not in SPLITS:
            raise InputError(f"IndexSet: has no split {name!r}. Give one of {', '.join(SPLITS)}.")
        return getattr(self, name)

    @classmethod
    def random(
        cls, samples: int, *, val: float = 0.1, test: float = 0.1, predict: Sequence[int] = (), seed: int = 0
    ) -> Self:
        """`val` and `test` are shares of the samples that are not in `predict`."""
        return cls.by_group(np.arange(samples), val=val, test=test, predict=predict, seed=seed)

    @classmethod
    def by_group(cls, groups: Any, *, val: float = 0.1, test: float = 0.1, predict: Any = (), seed: int = 0) -> Self:
        """Samples of one group, such as a site, stay together. The shares are of the groups."""
        if not (val >= 0 and test >= 0 and val + test < 1):
            raise InputError(
                f"IndexSet: val {val} and test {test} leave nothing to train on. Give shares that sum to less than 1."
            )
        rows, ranks = _ranked(groups, predict, seed)
        tested, held = (_some(share, ranks.max(initial=-1) + 1) for share in (test, val))
        sides = np.searchsorted([tested, tested + held], ranks, "right")
        return cls(rows[sides == 2], rows[sides == 1], rows[sides == 0], predict)

    @classmethod
    def k_fold(
        cls, samples: int, k: int = 5, *, groups: Any = None, val: float = 0.1, predict: Any = (), seed: int = 0
    ) -> list[Self]:
        """Each sample is in one fold's `test`. `val` is a share of that fold's other groups."""
        rows, ranks = _ranked(np.arange(samples) if groups is None else groups, predict, seed)
        if not 2 <= k <= ranks.max(initial=-1) + 1 or not 0 <= val < 1:
            raise InputError(f"IndexSet: cannot make {k} folds of {len(set(ranks))} groups. Give from 2 to that many.")
        found = []
        for fold in range(k):
            others = np.random.default_rng([seed, fold]).permutation(np.unique(ranks[ranks % k != fold]))
            held = np.isin(ranks, others[: min(_some(val, len(others)), len(others) - 1)])
            found.append(cls(rows[(ranks % k != fold) & ~held], rows[held], rows[ranks % k == fold], predict))
        return found


def _some(share: float, count: int) -> int:
    return max(round(share * count), share > 0)


def _ranked(groups: Any, predict: Any, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The samples that are not to be predicted, and each one's group's place in a random order."""
    rows = np.setdiff1d(np.arange(len(groups)), predict)
    names, numbers = np.unique(np.asarray(groups)[rows], return_inverse=True)
    return rows, np.random.default_rng(seed).permutation(len(names))[numbers]
