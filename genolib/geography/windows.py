"""The kernel's fit again in windows along the genome. Windows that disagree can show a sample of mixed ancestry."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from genolib.errors import InputError
from genolib.geography import table, validation
from genolib.geography.data import Data
from genolib.io.tables import write_table
from genolib.run.progress import Progress

FEWEST_SNPS = 20


def windows_of(data: Data) -> dict[tuple[str, int], list[int]]:
    """The rows of each window, by its chromosome and first base."""
    size, found = data.settings.window_bases, defaultdict(list)
    for row, site in enumerate(table.read_sites(data.table.folder / "sites.tsv")):
        if site.pos:
            found[site.chrom, (site.pos - 1) // size * size + 1].append(row)
    if max(map(len, found.values()), default=0) < FEWEST_SNPS:
        raise InputError(
            f"window_bases: no window has {FEWEST_SNPS} SNPs. Raise it, and give genotypes with positions."
        )
    return found


def write(data: Data, folder: Path) -> list[list[Any]]:
    """Returns the rows of windows.tsv. A window with too few SNPs has no error."""
    windows, located, folds = windows_of(data), data.located, data.folds(False)
    unknown, progress = (
        np.flatnonzero(np.isnan(data.points[:, 0]) & (data.table.call_rates > 0)),
        Progress("Window", len(windows), quiet_for=10),
    )
    summary, predictions = list[list[Any]](), []

    def locate(training: np.ndarray, rows: list[int], samples: np.ndarray) -> np.ndarray:
        fitted, related = validation.fit_kernel(
            data, data.table.filtered(training, data.settings, np.array(rows)), training
        )
        return fitted.locate(related[samples], data.space)[0]

    for (chrom, start), rows in windows.items():
        progress.update(len(summary))
        where, error = [chrom, start, start + data.settings.window_bases - 1], None
        if len(rows) >= FEWEST_SNPS:
            found = (
                data.space.distance(locate(np.union1d(f.train, f.val), rows, f.test), data.points[f.test])
                for f in folds
            )
            error = float(np.concatenate(list(found)).mean())
            places = data.space.places(locate(located, rows, unknown)).tolist()
            predictions += [
                [data.table.samples[row], *where, *place] for row, place in zip(unknown, places, strict=True)
            ]
        summary.append([*where, len(rows), error])
    write_table(folder / "windows.tsv", ["chrom", "start", "end", "snps", "mean_error"], summary)
    write_table(folder / "window_predictions.tsv", ["sampleID", "chrom", "start", "end", "x", "y"], predictions)
    return summary
