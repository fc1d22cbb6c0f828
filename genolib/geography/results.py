"""Locate the samples of unknown place, and report the errors beside the baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from genolib.geography import figures, outputs, windows
from genolib.geography.data import Data
from genolib.geography.outputs import SUSPECT
from genolib.geography.settings import LocateSettings
from genolib.geography.space import Space
from genolib.geography.training import Fit
from genolib.io.tables import write_table
from genolib.run import report
from genolib.run.folder import Run

_LABELS = {
    "": "genolib",
    "kernel": "The kernel alone",
    "network": "A network alone",
    "neighbour": "Baseline: the closest relative's place",
    "centroid": "Baseline: the centroid",
}


@dataclass(frozen=True)
class Locations:
    card: dict[str, Any]
    facts: dict[str, Any]
    space: Space

    @property
    def metrics(self) -> dict[str, Any]:
        found: dict[str, Any] = {"method": self.card["method"], "located": len(self.facts["predicted"])}
        for prefix, scheme in (("", "by_sample"), ("new_site_", "by_site")):
            for name, scores in self.card.get(scheme, {}).get("scores", {}).items():
                found |= {f"{prefix}{name}{'_' * bool(name)}{key}": value for key, value in scores.items()}
            found |= {f"{prefix}coverage_90": self.card[scheme]["coverage_90"]} if scheme in self.card else {}
        return found | self.facts["new_samples"]

    @property
    def headline(self) -> str:
        m, unit = self.metrics, self.space.unit
        baseline, name = min(
            (m["centroid_mean_error"], "the centroid"), (m["neighbour_mean_error"], "the closest relative's place")
        )
        new_site = (
            f" For a sample from a new site it is {_number(m['new_site_mean_error'])} {unit}."
            if "by_site" in self.card
            else ""
        )
        return (
            f"Located {report.count(m['located'], 'sample')}. On held-out samples the mean error is "
            f"{_number(m['mean_error'])} {unit}, which {'beats' if m['mean_error'] < baseline else 'does not beat'} "
            f"{name} ({_number(baseline)} {unit}).{new_site}"
        )

    def summary(self) -> report.Section:
        """The errors beside the baselines, the maps, and the samples whose recorded place is in doubt."""
        card, unit, new = self.card, self.space.unit, self.facts["new_samples"]
        schemes = [card[name] for name in ("by_sample", "by_site") if name in card]
        compared = {"kernel", "network"} <= schemes[0]["scores"].keys()
        rows = [
            [
                label,
                *(
                    scheme["scores"].get(name, {}).get(key)
                    for scheme in schemes
                    for key in ("mean_error", "median_error")
                ),
            ]
            for name, label in _LABELS.items()
            if compared or name not in ("kernel", "network")
        ]
        columns = [f"Error in {unit}", "Mean", "Median", *["Mean, new site", "Median, new site"] * (len(schemes) - 1)]
        suspects = [[name, error, radius] for name, *_, error, radius, flag in outputs.held_out(card) if flag]
        return report.Section(
            self.headline,
            report.Table(columns, rows),
            "In each fold, genolib's row uses the method that the other folds favour." if compared else "",
            f"The 90% radii, each fold's calibrated on the others, hold {_share(schemes[0]['coverage_90'])} of the "
            "held-out samples.",
            f"Samples share sites, so whole sites were held out too. Radii calibrated on known sites hold "
            f"{schemes[1]['covered_by_known']:.0%} of the samples from new ones, and radii calibrated on held-out "
            f"sites hold {_share(schemes[1]['coverage_90'])}. radius_90 is the second kind; radius_90_known_site is "
            "the first."
            if len(schemes) > 1
            else "",
            f"{report.count(new['new_samples'], 'sample')} in this file had a known place and were not trained on. "
            f"Their mean error is {_number(new['new_samples_mean_error'])} {unit}, against "
            f"{_number(new['new_samples_centroid_mean_error'])} for the centroid, and the radii hold "
            f"{new['new_samples_coverage_90']:.0%}."
            if new
            else "",
            *(
                report.warning(f"{report.count(count, 'sample')}: {note}.")
                for note, count in self.facts["notes"].items()
            ),
            figures.maps(self.space, np.array(card["places"]), np.array(schemes[0]["places"]), self.facts["predicted"]),
            figures.errors(schemes, unit),
            report.Section(
                f"The genotypes of these samples disagree with their recorded place by over {SUSPECT} radii. They "
                "may be migrants, or mislabelled.",
                report.long_table(
                    ["Sample", f"Error ({unit})", f"90% radius ({unit})"], sorted(suspects, key=lambda row: -row[1])
                ),
            )
            if suspects
            else f"No sample's genotypes disagree with its recorded place by over {SUSPECT} radii.",
            figures.along_genome(self.facts["windows"], schemes[0]["scores"], unit) if self.facts["windows"] else None,
        )


def _share(coverage: float | None) -> str:
    return "an unknown share (there are too few to check)" if coverage is None else f"{coverage:.0%}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def locate(run: Run[LocateSettings], data: Data, fit: Fit) -> Locations:
    """Write predictions.tsv and its GeoJSON. A saved model locates every sample in the file."""

    def work() -> dict[str, Any]:
        if not fit.applied:
            write_table(run / "cross_validation.tsv", outputs.HELD_OUT_COLUMNS, outputs.held_out(fit.card))
        along = windows.write(data, run.path) if run.settings.window_bases else []
        return outputs.predict(data, fit, run.path) | {"windows": along}

    return Locations(fit.card, run.once("locations", work), data.space)
