"""Error radii by conformal calibration: the 90% point of the errors on held-out samples.

Where a method says how spread out each answer is, errors are measured against that, so a vaguer answer gets a wider
circle.
"""

import math
from typing import NamedTuple

import numpy as np


class Radii(NamedTuple):
    floor: float
    factor: float | None  # None with under 9 errors, which cannot bound 90%

    @classmethod
    def fit(cls, errors: np.ndarray, spreads: np.ndarray) -> "Radii":
        floor = float(np.mean(spreads)) + 0.1 * float(np.mean(errors)) or 1.0
        rank, scores = math.ceil(0.9 * (len(errors) + 1)), np.sort(errors / (spreads + floor))
        return cls(floor, float(scores[rank - 1]) if rank <= len(errors) else None)

    def __call__(self, spreads: np.ndarray) -> np.ndarray:
        return (spreads + self.floor) * (np.inf if self.factor is None else self.factor)
