"""Geometry on the sphere or in the plane. Points on the sphere are unit vectors, so no place on Earth is special."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

EARTH_KM = 6371.0088


@dataclass(frozen=True)
class Space:
    on_sphere: bool

    @property
    def unit(self) -> str:
        return "km" if self.on_sphere else "map units"

    def points(self, places: np.ndarray) -> np.ndarray:
        """From [places, 2] of x and y."""
        if not self.on_sphere:
            return places
        longitude, latitude = np.radians(places).T
        return np.column_stack(
            [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
        )

    def places(self, points: np.ndarray) -> np.ndarray:
        if not self.on_sphere:
            return points
        x, y, z = points.T
        return np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))

    def onto(self, means: np.ndarray) -> np.ndarray:
        """The nearest points to means of points. The Earth's centre has none, and gets the pole."""
        if not self.on_sphere:
            return means
        lengths = np.linalg.norm(means, axis=-1, keepdims=True)
        return np.where(lengths < 1e-12, [0, 0, 1.0], means / np.maximum(lengths, 1e-12))

    def centroid(self, points: np.ndarray) -> np.ndarray:
        return self.onto(points.mean(0))

    def distance(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return self._along(np.linalg.norm(one - other, axis=-1))

    def all_distances(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return self._along(cdist(one, other))

    def _along(self, straight: np.ndarray) -> np.ndarray:
        return 2 * EARTH_KM * np.arcsin(np.minimum(straight / 2, 1)) if self.on_sphere else straight

    def flat(self, points: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """[points, 2] for a map: on the sphere, km east and north of `centre`, at their true distance from it."""
        if not self.on_sphere:
            return points
        local = points @ self._axes(centre).T
        return local * (self.distance(points, centre) / np.maximum(np.linalg.norm(local, axis=1), 1e-12))[:, None]

    def circle(self, centre: np.ndarray, radius: float) -> np.ndarray:
        turn = np.linspace(0, 2 * np.pi, 61)
        ring = np.column_stack([np.cos(turn), np.sin(turn)])
        if not self.on_sphere:
            return centre + radius * ring
        angle = min(radius / EARTH_KM, np.pi)
        return np.cos(angle) * centre + np.sin(angle) * ring @ self._axes(centre)

    def _axes(self, centre: np.ndarray) -> np.ndarray:
        longitude = np.arctan2(centre[1], centre[0])
        east = np.array([-np.sin(longitude), np.cos(longitude), 0])
        return np.array([east, np.cross(centre, east)])

    def near_sites(self, points: np.ndarray, reach: float) -> np.ndarray:
        """A number for each point. Those within `reach` of one another, or chained by such steps, have the same."""
        exact = sites_of(points)
        distinct = points[np.unique(exact, return_index=True)[1]]
        pairs = KDTree(distinct).query_pairs(reach / EARTH_KM if self.on_sphere else reach, output_type="ndarray")
        return connected_components(coo_array((np.ones(len(pairs)), pairs.T), (len(distinct),) * 2))[1][exact]

    def weights(self, points: np.ndarray, kind: str) -> np.ndarray:
        """Against uneven sampling: the inverse of the density around each point, with a mean of 1."""
        density: np.ndarray = np.ones(len(points))
        if kind == "histogram":
            flat = self.flat(points, self.centroid(points))
            cells = np.minimum((flat - flat.min(0)) * 10 // np.maximum(np.ptp(flat, axis=0), 1e-9), 9) @ [10, 1]
            _, cell, counts = np.unique(cells, return_inverse=True, return_counts=True)
            density = counts[cell]
        elif kind == "density":
            others = points[:: 1 + len(points) // 2000]
            distances = self.all_distances(points, others)
            # Scott's rule in two dimensions.
            bandwidth = np.sqrt(np.mean(distances**2)) / 2 * len(points) ** (-1 / 6)
            density = np.maximum(np.exp(-0.5 * (distances / bandwidth) ** 2).sum(1), 1)
        return 1 / density / np.mean(1 / density)


def sites_of(points: np.ndarray) -> np.ndarray:
    """A number for each point, the same for those at one place."""
    return np.unique(points.round(9) + 0.0, axis=0, return_inverse=True)[1].ravel()
