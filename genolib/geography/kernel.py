"""A Gaussian process on the relationship matrix.

For each sampled site it predicts a Gaussian bump around that site. The scores are clipped at zero and raised to a
power, and the answer is the weighted mean of the sites. So it never lies outside the sampled area.
"""

from typing import NamedTuple

import numpy as np

from genolib.geography.space import Space, sites_of

MOST_SAMPLES = 5000
_MOST_SITES = 1000
_NOISES = (0.001, 0.03, 0.1, 0.3, 1, 3)  # of the mean variance
_BANDWIDTHS = (0.03, 0.05, 0.08, 0.125, 0.2, 0.32, 0.5)  # of the median distance
_SQUARINGS = 4  # powers 2, 4, 8 and 16


class Kernel(NamedTuple):
    sites: np.ndarray
    weights: np.ndarray  # [training samples, sites]
    bias: np.ndarray
    choice: np.ndarray  # noise, bandwidth and power

    def locate(self, relationship: np.ndarray, space: Space) -> tuple[np.ndarray, np.ndarray]:
        """From [samples, training samples]: the points, and how far the sites behind each one lie from it."""
        shares = _relative(relationship @ self.weights + self.bias) ** self.choice[2]
        shares /= shares.sum(1, keepdims=True)
        points = space.onto(shares @ self.sites)
        return points, (shares * space.all_distances(points, self.sites)).sum(1)


def _relative(scores: np.ndarray) -> np.ndarray:
    # The floor keeps powers out of the slow subnormal range.
    return np.maximum(scores / np.maximum(scores.max(1, keepdims=True), 1e-12), 1e-9)


class LeaveOneOut:
    """Exact leave-one-out predictions, with a free intercept, for any noise and targets."""

    def __init__(self, relationship: np.ndarray) -> None:
        self.means = relationship.mean(0)
        centred = relationship - self.means - self.means[:, None] + self.means.mean()
        self.variance = max(float(np.trace(centred)) / len(centred), 1e-12)
        # The constant direction is pushed below all others and then dropped: the intercept takes it.
        values, vectors = np.linalg.eigh(centred - self.variance)
        self.values, self.vectors = np.maximum(values[1:], 0), vectors[:, 1:]

    def solve(self, rotated: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        """For `vectors.T @ targets`: the weights, and each target's residual when it is left out."""
        scaled = self.vectors / (self.values + noise * self.variance)
        weights = scaled @ rotated
        return weights, weights / (scaled * self.vectors).sum(1, keepdims=True)


def fit(relationship: np.ndarray, points: np.ndarray, importance: np.ndarray, space: Space) -> Kernel:
    """Noise, bandwidth and power are those with the lowest leave-one-out error."""
    site = sites_of(points)
    _, first, sizes = np.unique(site, return_index=True, return_counts=True)
    kept = np.sort(np.random.default_rng(0).permutation(len(first))[:_MOST_SITES])
    sites, solver = points[first[kept]], LeaveOneOut(relationship)
    distances = space.all_distances(points, sites)
    typical = np.median(distances[distances > 0]) if distances.any() else 1.0
    # A sample that is left out takes its site with it, unless others are there too.
    allowed = (site[:, None] != kept) | (sizes[kept] > 1) | (len(kept) == 1)
    best_error, best = np.inf, None
    for bandwidth in _BANDWIDTHS:
        bumps = np.exp(-0.5 * np.minimum(distances / (bandwidth * typical), 12) ** 2)
        rotated = solver.vectors.T @ bumps
        for noise in _NOISES:
            weights, residuals = solver.solve(rotated, noise)
            shares = _relative((bumps - residuals) * allowed)
            for squarings in range(1, _SQUARINGS + 1):
                shares *= shares
                error = space.distance(space.onto(shares @ sites / shares.sum(1, keepdims=True)), points) @ importance
                if error < best_error:
                    choice = np.array([noise, bandwidth * typical, 2**squarings])
                    best_error, best = error, Kernel(sites, weights, bumps.mean(0) - solver.means @ weights, choice)
    assert best
    return best
