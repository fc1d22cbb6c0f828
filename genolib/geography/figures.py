"""The figures of notebook 06. Maps of the sphere are centred on the samples, which suits any place on Earth."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from genolib import datasets
from genolib.geography.space import EARTH_KM, Space
from genolib.run import report

_MOST_DRAWN = 400


def maps(space: Space, recorded: np.ndarray, held_out: np.ndarray, predicted: list[list[Any]]) -> report.Picture:
    """`predicted` rows are x, y and radius."""
    points = space.points(recorded)
    centre, step = space.centroid(points), 1 + len(recorded) // _MOST_DRAWN
    known, guessed = (space.flat(x, centre) for x in (points, space.points(held_out)))
    new = space.points(np.array([row[:2] for row in predicted]).reshape(-1, 2))
    everything = np.concatenate([known, guessed, space.flat(new, centre)])
    margin = 0.15 * np.ptp(everything, axis=0).max()
    low, high = everything.min(0) - margin, everything.max(0) + margin
    picture = report.Picture(
        2, height=float(np.clip(4.3 * (high - low)[1] / (high - low)[0], 2, 5.5)) + 1.1, sharey=True
    )
    left, right = picture.axes
    for axes in picture.axes:
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
        if space.on_sphere:
            _earth(axes, space, centre)
        axes.scatter(*known.T, s=9, color=report.GREY, linewidths=0, label="Recorded place", zorder=3)
    for point, (_, _, radius) in list(zip(new, predicted, strict=True))[:_MOST_DRAWN]:
        if radius is not None:
            left.plot(*space.flat(space.circle(point, radius), centre).T, color=report.RED, linewidth=0.7, alpha=0.6)
    if predicted:
        left.scatter(
            *space.flat(new, centre).T, s=22, color=report.RED, marker="D", label="Located, with 90% radius", zorder=4
        )
    right.quiver(
        *known[::step].T,
        *(guessed - known)[::step].T,
        angles="xy",
        scale_units="xy",
        scale=1,
        width=0.003,
        color=report.BLUE,
        zorder=4,
    )
    x, y = (
        ("East of the centre (km)", "North of the centre (km)")
        if space.on_sphere
        else ("x (map units)", "y (map units)")
    )
    report.label(left, "Samples and predictions", x, y)
    report.label(right, "Held-out errors: from recorded to predicted", x, "")
    right.get_legend().remove()
    left.legend(frameon=False, fontsize=9, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=3.5, ncols=2)
    return picture


def _earth(axes: Any, space: Space, centre: np.ndarray) -> None:
    def draw(places: np.ndarray, **style: Any) -> np.ndarray:
        flat = space.flat(space.points(places), centre)
        # Near the opposite point, neighbours land on opposite sides of the map.
        flat[np.linalg.norm(flat, axis=1) > 2.9 * EARTH_KM] = np.nan
        axes.plot(*flat.T, **style)
        return flat

    draw(np.loadtxt(datasets.COASTLINES), color="#7FA6B8", linewidth=0.8)
    (west, east), (south, north), middle = axes.get_xlim(), axes.get_ylim(), space.places(centre[None])[0]
    reach = np.degrees(max(east - west, north - south) / EARTH_KM)
    spans = np.minimum([reach / max(np.cos(np.radians(middle[1])), 0.05), reach], 180)
    for axis, letters in enumerate(("EW", "NS")):
        for value in MaxNLocator(9, steps=[1, 2, 3, 5, 10]).tick_values(
            *(middle[axis] + spans[axis] * np.array([-1, 1]))
        ):
            line = np.linspace(middle - spans, middle + spans, 400)
            line[:, axis] = value
            flat = draw(line[np.abs(line[:, 1]) < 90], color="#E4E4E4", linewidth=0.6, zorder=0)
            inside = flat[(flat[:, 0] > west) & (flat[:, 0] < east) & (flat[:, 1] > south) & (flat[:, 1] < north)]
            if len(inside):
                value = (value + 180) % 360 - 180
                text = f"{abs(value):g}°{letters[int(value < 0)]}"
                axes.text(*inside[inside[:, 1 - axis].argmin()], text, fontsize=7, color="#888888", clip_on=True)


def errors(schemes: list[dict[str, Any]], unit: str) -> report.Picture:
    picture = report.Picture(height=2.8)
    (axes,), scores = picture.axes, schemes[0]["scores"]
    bins = np.histogram_bin_edges([0, *(error for scheme in schemes for error in scheme["errors"])], 40)
    axes.hist(schemes[0]["errors"], bins, color=report.BLUE, label="Held-out samples")
    for scheme in schemes[1:]:
        axes.hist(scheme["errors"], bins, color=report.GREEN, histtype="step", linewidth=2, label="From held-out sites")
    _means(axes.axvline, scores)
    report.label(axes, "Errors in cross-validation", f"Error ({unit})", "Samples")
    return picture


def _means(line: Any, scores: dict[str, Any]) -> None:
    line(scores[""]["mean_error"], color="black", label="Mean error")
    line(scores["neighbour"]["mean_error"], color=report.ORANGE, linestyle="--", label="Closest relative's")
    line(scores["centroid"]["mean_error"], color=report.RED, linestyle=":", label="Centroid's")


def along_genome(rows: list[list[Any]], scores: dict[str, Any], unit: str) -> report.Section:
    picture, fitted = report.Picture(height=2.8), [row for row in rows if row[-1] is not None]
    (axes,), chroms = picture.axes, [row[0] for row in fitted]
    names = list(dict.fromkeys(chroms))
    axes.scatter(
        range(len(fitted)),
        [row[-1] for row in fitted],
        s=14,
        c=[(report.BLUE, report.GREEN)[names.index(c) % 2] for c in chroms],
    )
    shown = names[:: 1 + len(names) // 25]
    axes.set_xticks(list(map(chroms.index, shown)), shown, fontsize=8)
    _means(axes.axhline, scores)
    axes.set_ylim(bottom=0)
    report.label(axes, "Each window alone, beside the whole genome", "Windows, by chromosome", f"Mean error ({unit})")
    return report.Section(picture, f"Windows with too few SNPs to fit: {len(rows) - len(fitted):,} of {len(rows):,}.")
