"""Open a run of notebook 06, and read and check its genotypes and places."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from genolib.errors import InputError
from genolib.geography import demo, kernel, model, places, table
from genolib.geography.indices import IndexSet
from genolib.geography.settings import LocateSettings
from genolib.geography.space import Space
from genolib.geography.table import Table
from genolib.io import genotypes, paths
from genolib.run import report, saved
from genolib.run.folder import Input, Run, files_named
from genolib.training import launch

FEWEST_LOCATED = 10
# Below this share of samples at shared sites, ordinary radii still hold 87% of those from new sites.
_SHARED_ENOUGH = 0.25
_OUTPUTS = (
    "genotypes",
    "demo",
    "model",
    "predictions.tsv",
    "predictions.geojson",
    "cross_validation.tsv",
    "windows.tsv",
)
_LEFT_OUT = {
    "multiallelic": "more than two alleles",
    "undeclared": "an allele that ALT does not list",
    "uncalled": "no GT field",
}


def start(settings: LocateSettings) -> Run[LocateSettings]:
    """Check that the inputs are there, and open the run folder."""
    s = settings
    launch.check(s)
    if s.model and not s.genotypes and not saved.find(s.model, model.KIND, model.FORMAT)[1]["simulated"]:
        raise InputError("model: needs `genotypes`, the samples to locate. Name that file too.")
    named = genotypes.expand(s.genotypes or [])
    inputs = {
        "genotypes": [
            Input(path, paths.fingerprint(list(map(paths.checksum, genotypes.parts_of(path))))) for path in named
        ],
        "samples": files_named(s.samples),
        "model": saved.as_input(s.model, model.KIND, model.FORMAT),
    }
    return Run("locate", s, inputs, [*_OUTPUTS, "window_predictions.tsv", *launch.OUTPUTS])


@dataclass(frozen=True)
class Data:
    settings: LocateSettings
    table: Table
    space: Space
    points: np.ndarray  # NaN where the place is unknown
    mismatches: list[str]
    query: model.Query | None = None  # for a saved model

    @property
    def located(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.points[:, 0]) & (self.table.call_rates > 0))

    @cached_property
    def site_distance(self) -> float:
        """Each animal or plant may have its own GPS fix, so a site is more than one exact place."""
        points = self.points[self.located]
        if self.settings.site_distance or not len(points):
            return self.settings.site_distance
        some = points[:: 1 + len(points) // 1000]
        # Less in a large set, where near neighbours are chance and would chain across the map.
        return 0.01 * float(np.percentile(self.space.all_distances(some, some), 75)) / max(len(points) / 300, 1) ** 0.5

    @cached_property
    def sites(self) -> np.ndarray:
        found = np.full(len(self.points), -1)
        if len(self.located):
            found[self.located] = self.space.near_sites(self.points[self.located], self.site_distance)
        return found

    @property
    def shares_sites(self) -> bool:
        sizes = np.bincount(self.sites[self.located])
        return len(sizes) > 2 and sizes[sizes > 1].sum() >= _SHARED_ENOUGH * sizes.sum()

    def folds(self, by_site: bool) -> list[IndexSet]:
        groups, s = self.sites if by_site else np.arange(len(self.points)), self.settings
        others, k = np.setdiff1d(np.arange(len(groups)), self.located), min(s.folds, len(set(groups[self.located])))
        return IndexSet.k_fold(len(groups), k, groups=groups, predict=others, seed=s.seed)

    def summary(self) -> report.Section:
        """The samples, the sites that were left out, and the ids that did not match."""
        facts, located, rates = self.table.facts, self.located, self.table.call_rates
        ploidies = " and ".join(map(str, sorted(set(facts["ploidy"]) - {0})))
        rows = [(f"Sites with {what}", facts["left_out"].get(key, 0), "left out") for key, what in _LEFT_OUT.items()]
        if skipped := facts["left_out"].get("columns"):
            rows.append(("Columns such as pop or sex, which are no SNPs", skipped, "left out"))
        rows.append(("Samples with no call at all", int((rates == 0).sum()), "neither used nor located"))
        if self.query:
            counts = self.query.counts
            rows += [
                ("The model's SNPs that are in the file", counts["found"], "used"),
                ("Of those, with REF and ALT swapped", counts["swapped"], "turned back"),
                ("Of those, with no alleles to compare", counts["unchecked"], "taken to count the same allele"),
                ("The model's SNPs with other alleles in the file", counts["other alleles"], "missing"),
                ("The model's SNPs that are absent", counts["absent"], "missing"),
                ("The file's SNPs that the model does not have", counts["unused"], "not used"),
            ]
        return report.Section(
            "" if self.settings.genotypes else "No genotypes were named, so this landscape is simulated.",
            f"{report.count(len(rates), 'sample')} of ploidy {ploidies} at "
            f"{report.count(facts['sites'], 'biallelic site')}, with {1 - rates.mean():.1%} of calls missing. "
            f"{len(located):,} have a known place, at {report.count(len(set(self.sites[located])), 'sampling site')} "
            f"(places within {self.site_distance:.3g} {self.space.unit} are one).",
            report.Table(["In the input", "Count", "What is done"], rows),
            *map(report.warning, self.mismatches),
            report.warning("with only two sites, the radii hold only for samples that come from one of them.")
            if not self.query and len(set(self.sites[located])) == 2
            else None,
            report.warning(
                "the alleles of some SNPs are not given, so they cannot be checked. If this file counts the other "
                "allele than the model's did, the places are wrong."
            )
            if self.query and self.query.counts["unchecked"]
            else None,
        )


def open_data(s: LocateSettings, folder: Path) -> Data:
    found = Table(folder / "genotypes")
    coordinates = saved.find(s.model, model.KIND, model.FORMAT)[1]["coordinates"] if s.model else s.coordinates
    files, space = (
        paths.expand(s.samples or []) if s.genotypes else [folder / "demo/samples.tsv"],
        Space(coordinates == "degrees"),
    )
    known, mismatches = places.read_places(files, found.samples, space.on_sphere)
    return Data(s, found, space, space.points(known), mismatches)


def load_data(run: Run[LocateSettings]) -> Data:
    """Read the genotypes once into the run folder, and match the places, and a saved model's SNPs, to them."""
    s, files = run.settings, [item.path for item in run.inputs["genotypes"]] or [run / "demo/genotypes.vcf"]
    if not (s.genotypes or (run / "demo").exists()):
        with run.writing("demo") as folder:
            demo.write(folder, s.seed)
    # The small file first, so that a slip in it is found before a large one is read.
    for item in [] if s.model else run.inputs["samples"]:
        places.rows_of(item.path, s.coordinates == "degrees")
    key = [run.identity["genotypes"] or s.seed, s.ploidy]
    if not ((run / "genotypes").exists() or run.reuse("genotypes", key)):
        with run.writing("genotypes", key) as folder:
            table.write(files, s.ploidy, folder)
    data = open_data(s, run.path)
    if s.model:
        return Data(
            s,
            data.table,
            data.space,
            data.points,
            data.mismatches,
            model.Query.of(run.inputs["model"][0].path, data.table, files[0]),
        )
    located = data.located
    if len(located) < FEWEST_LOCATED or len(set(data.sites[located])) < 2:
        raise InputError(
            f"{paths.shown(run.inputs['samples'][0].path)}: {len(located)} samples have both genotypes and a place. "
            f"Give at least {FEWEST_LOCATED}, from at least 2 sites. {' '.join(data.mismatches)}"
        )
    if len(located) > kernel.MOST_SAMPLES and (s.method == "kernel" or s.window_bases):
        raise InputError(
            f"method: the kernel takes up to {kernel.MOST_SAMPLES:,} located samples, and there are {len(located):,}. "
            "Set method: network, and no window_bases."
        )
    return data
