"""Cross-validation. Filters, frequencies and tuning are all fitted again inside each fold."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch

from genolib.errors import InputError
from genolib.geography import data as loading
from genolib.geography import kernel, network
from genolib.geography.data import Data
from genolib.geography.radii import Radii
from genolib.geography.settings import LocateSettings
from genolib.geography.table import Snps
from genolib.run.folder import Run
from genolib.training import checkpoints, launch

_SNPS_FOR_NEIGHBOURS = 20_000


class Answers(NamedTuple):
    """One row a sample, filled in for those that were held out."""

    points: np.ndarray
    spreads: np.ndarray

    @classmethod
    def empty(cls, data: Data) -> "Answers":
        return cls(np.full_like(data.points, np.nan), np.zeros(len(data.points)))

    def errors(self, data: Data) -> np.ndarray:
        return data.space.distance(self.points, data.points)

    def radii(self, data: Data, rows: np.ndarray) -> Radii:
        return Radii.fit(self.errors(data)[rows], self.spreads[rows])


def snps_for(data: Data, training: np.ndarray) -> Snps:
    snps = data.table.filtered(training, data.settings)
    if not len(snps.rows):
        raise InputError(
            f"genotypes: no SNP is left for {len(training)} training samples: {snps.dropped['missing']:,} are missing "
            f"too often and {snps.dropped['rare']:,} too rare. Raise max_missing, or lower min_mac."
        )
    return snps


def fit_kernel(data: Data, snps: Snps, training: np.ndarray) -> tuple[kernel.Kernel, np.ndarray]:
    """The kernel, and every sample's relationship to the training samples."""
    related, points = data.table.relationship(snps)[:, training], data.points[training]
    importance = data.space.weights(points, data.settings.sample_weights)
    return kernel.fit(related[training], points, importance, data.space), related


def by_kernel(data: Data, by_site: bool, *, with_kernel: bool) -> Iterator[dict[str, Answers]]:
    """The baselines, and the kernel if it is wanted, as they stand after each fold."""
    found = {name: Answers.empty(data) for name in ("centroid", "neighbour", *["kernel"] * with_kernel)}
    for fold in data.folds(by_site):
        training = np.union1d(fold.train, fold.val)
        snps = snps_for(data, training)
        if with_kernel:
            fitted, related = fit_kernel(data, snps, training)
            found["kernel"].points[fold.test], found["kernel"].spreads[fold.test] = fitted.locate(
                related := related[fold.test], data.space
            )
        else:
            related = data.table.relationship(snps.capped(_SNPS_FOR_NEIGHBOURS), fold.test)[:, training]
        found["neighbour"].points[fold.test] = data.points[training[related.argmax(1)]]
        found["centroid"].points[fold.test] = data.space.centroid(data.points[training])
        yield found


def build_objective(settings: LocateSettings, folder: Path) -> network.Distance:
    """`folder` is checkpoints/SCHEME-FOLD in the run folder."""
    data, (scheme, number) = loading.open_data(settings, folder.parents[1]), folder.name.split("-")
    fold = data.folds(scheme == "sites")[int(number)]
    torch.manual_seed(settings.seed + int(number))
    snps = snps_for(data, fold.train).capped(network.MOST_SNPS)
    return network.Distance(data.table, snps, data.points, fold, data.space, settings).train()


def by_network(
    run: Run[LocateSettings], data: Data, by_site: bool, found: Answers
) -> Iterator[tuple[Snps, network.Network, checkpoints.State]]:
    """Train each fold's network on the shared loop, and put its answers into `found`."""
    for number, fold in enumerate(data.folds(by_site)):
        folder = run / "checkpoints" / f"{'sites' if by_site else 'samples'}-{number}"
        folder.mkdir(parents=True, exist_ok=True)
        trained, state = launch.fit(run, build_objective, folder, quiet=True)
        objective = cast(network.Distance, trained)
        found.points[fold.test] = data.space.onto(objective.network.points(objective.table[fold.test]))
        yield objective.snps, objective.network.cpu(), state


def cross_checked(data: Data, by_site: bool, answers: dict[str, Answers]) -> tuple[Answers, np.ndarray]:
    """Each fold's answers and radii, by the method and the calibration that the other folds favour."""
    chosen, radii = Answers.empty(data), np.full(len(data.points), np.nan)
    for fold in data.folds(by_site):
        others = np.union1d(fold.train, fold.val)
        best = answers[better(data, answers, others)]
        chosen.points[fold.test], chosen.spreads[fold.test] = best.points[fold.test], best.spreads[fold.test]
        radii[fold.test] = best.radii(data, others)(best.spreads[fold.test])
    return chosen, radii


def better(data: Data, answers: dict[str, Answers], rows: np.ndarray) -> str:
    """The network, only if it leads by more than a standard error: on a tie, the pick would follow noise."""
    if len(answers) == 1:
        return next(iter(answers))
    lead = (answers["kernel"].errors(data) - answers["network"].errors(data))[rows]
    return "network" if lead.mean() > lead.std() / np.sqrt(len(lead)) else "kernel"
