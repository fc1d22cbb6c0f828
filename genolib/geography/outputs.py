"""The files of notebook 06."""

from pathlib import Path
from typing import Any

import numpy as np

from genolib.geography import model
from genolib.geography.data import Data
from genolib.geography.radii import Radii
from genolib.geography.training import Fit
from genolib.io import paths
from genolib.io.tables import write_table

# A recorded place this many radii from where the genotypes put it is worth a look.
SUSPECT = 2
HELD_OUT_COLUMNS = ("sampleID", "recorded_x", "recorded_y", "x", "y", "error", "radius_90", "disagrees")
_RADII = {"radius_90": "radii", "radius_90_known_site": "known_site_radii"}
_FEW_CALLS = 0.5


def held_out(card: dict[str, Any]) -> list[list[Any]]:
    columns = card["samples"], card["places"], *(card["by_sample"][key] for key in ("places", "errors", "radii"))
    # Where nearly every sample is put exactly on its site, a radius is next to nothing, and says little alone.
    far = card["by_sample"]["scores"]["centroid"]["median_error"] / 4
    return [
        [name, *recorded, *found, error, radius, int(radius is not None and error > max(SUSPECT * radius, far))]
        for name, recorded, found, error, radius in zip(*columns, strict=True)
    ]


def predict(data: Data, fit: Fit, folder: Path) -> dict[str, Any]:
    """Write predictions.tsv and its GeoJSON, and return what the report needs."""
    card, samples = fit.card, np.flatnonzero(np.isnan(data.points[:, 0]) | fit.applied)
    names = [data.table.samples[row] for row in samples]
    points, spreads, shares = np.zeros((0, data.points.shape[1])), np.zeros(0), np.zeros(0)
    if names:
        points, spreads, shares = (data.query or model.Query.of(fit.folder, data.table, folder)).locate(samples)
    radii = {column: Radii(*card[key])(spreads) for column, key in _RADII.items() if key in card}
    trained_on, sparse = np.isin(np.array(names, str), card["samples"]), shares < _FEW_CALLS * card["call_rate"]
    reasons = {
        "no call at any of the model's SNPs, so no place": shares == 0,
        "far fewer calls than the training samples, so the radius is too small": sparse & (shares > 0),
        "the id of a training sample, so the place is no test of the model": trained_on,
    }
    notes = ["; ".join(reason for reason, holds in reasons.items() if holds[row]) for row in range(len(names))]
    values = np.where(shares[:, None] > 0, np.column_stack([data.space.places(points), *radii.values()]), np.nan)
    rows = ([name, *row, note] for name, row, note in zip(names, values.tolist(), notes, strict=True))
    write_table(folder / "predictions.tsv", ["sampleID", "x", "y", *radii, "note"], rows)
    # JSON has no infinity.
    placed = {
        names[row]: [x if np.isfinite(x) else None for x in values[row].tolist()]
        for row in np.flatnonzero(shares).tolist()
    }
    _write_geojson(folder / "predictions.geojson", placed, list(radii))
    scored = ~np.isnan(data.points[samples, 0]) & ~trained_on & (shares > 0)
    return {
        "predicted": [row[:3] for row in placed.values()],
        "new_samples": _scores(data, card, samples[scored], points[scored], radii["radius_90"][scored]),
        "notes": {reason: int(holds.sum()) for reason, holds in reasons.items() if holds.any()},
    }


def _write_geojson(path: Path, placed: dict[str, list[Any]], radii: list[str]) -> None:
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": [x, y]},
            "properties": {"sampleID": name, **dict(zip(radii, rest, strict=True))},
        }
        for name, (x, y, *rest) in placed.items()
    ]
    paths.write_json(path, {"type": "FeatureCollection", "features": features})


def _scores(
    data: Data, card: dict[str, Any], rows: np.ndarray, points: np.ndarray, radii: np.ndarray
) -> dict[str, float]:
    """A saved model on the samples of known place that it was not trained on."""
    if not len(rows):
        return {}
    space, truth = data.space, data.points[rows]
    errors, centroid = space.distance(points, truth), space.centroid(space.points(np.array(card["places"])))
    return {
        "new_samples": len(rows),
        "new_samples_mean_error": errors.mean(),
        "new_samples_coverage_90": np.mean(errors <= radii),
        "new_samples_centroid_mean_error": space.distance(truth, centroid).mean(),
    }
