"""The figures of notebook 04."""

from typing import Any

import numpy as np

from genolib.annotation.outputs import LENGTH_BINS
from genolib.annotation.tracks import SCALE
from genolib.run import report


def browser(shown: dict[str, Any], has_reference: bool) -> report.Picture:
    """The plus strand above the axis and the minus strand below it, as in a genome browser."""
    picture = report.Picture(height=3.8)
    (axes,), places = picture.axes, np.arange(shown["start"], shown["stop"], shown["step"]) / 1000
    for sign, track in zip((1, -1), shown["track"], strict=True):
        name = "Probability of coding" if sign > 0 else None
        axes.fill_between(places, sign * np.array(track) / SCALE, color="#9CC9E3", linewidth=0, label=name)
    lanes = [("calls", "Called", report.BLUE, 1.22), *[("reference", "Reference", report.ORANGE, 1.52)] * has_reference]
    for key, name, colour, height in lanes:
        axes.plot([], [], color=colour, linewidth=6, label=name)
        for number, (start, stop, reverse) in enumerate(shown[key]):
            tail, tip = (stop, start) if reverse else (start, stop)
            # Neighbours are staggered, so that an overlap shows.
            level = (height + 0.05 * (number % 2)) * (-1 if reverse else 1)
            head = min(stop - start, (shown["stop"] - shown["start"]) / 100) / 1000
            shape = {"width": 0.12, "head_width": 0.2, "head_length": head, "length_includes_head": True}
            axes.arrow(tail / 1000, level, (tip - tail) / 1000, 0, facecolor=colour, edgecolor="white", **shape)
    axes.axhline(0, color=report.GREY, linewidth=0.8)
    axes.set(xlim=(shown["start"] / 1000, shown["stop"] / 1000), ylim=(-1.8, 1.8))
    axes.set_yticks([-1, 0, 1], ["1", "0", "1"])
    axes.ticklabel_format(axis="x", useOffset=False, style="plain")
    title = "Coding sequence on both strands, in the middle of the longest contig"
    report.label(axes, title, f"Position on {shown['contig']} (kbp)", "Minus strand   |   Plus strand")
    axes.legend(frameon=False, fontsize=9, loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3)
    return picture


def lengths(counts: np.ndarray, of_genes: bool) -> report.Picture | None:
    if not counts.any():
        return None
    picture, what = report.Picture(height=2.8), "genes" if of_genes else "coding segments"
    (axes,), used = picture.axes, np.flatnonzero(counts.sum(0))
    axes.stairs(counts[0], LENGTH_BINS, fill=True, color=report.BLUE, label="Called")
    if counts[1].any():
        axes.stairs(counts[1], LENGTH_BINS, color=report.ORANGE, linewidth=2, label="Reference")
    axes.set(xscale="log", xlim=(LENGTH_BINS[used[0]] / 1.5, LENGTH_BINS[used[-1] + 1] * 1.5))
    report.label(axes, f"Lengths of the {what}", "Length (bases)", what.capitalize())
    return picture
