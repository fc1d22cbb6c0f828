"""Cross-validate the methods, choose one, calibrate its radii, and save the model."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from genolib.geography import kernel, model, validation, windows
from genolib.geography.data import Data
from genolib.geography.settings import LocateSettings
from genolib.geography.validation import Answers
from genolib.io import paths
from genolib.run import report, saved
from genolib.run.folder import Run
from genolib.run.progress import Progress
from genolib.training import curves, launch

_DROPPED = {"missing": "missing too often", "rare": "with too rare an allele", "cap": "over the cap"}


@dataclass(frozen=True)
class Fit:
    folder: Path
    card: dict[str, Any]
    applied: bool

    def summary(self) -> report.Section:
        """The method, its SNPs and its settings."""
        card, unit = self.card, "km" if self.card["coordinates"] == "degrees" else "map units"
        dropped = ", ".join(f"{card['dropped'].get(key, 0):,} {why}" for key, why in _DROPPED.items())
        if card["method"] == "kernel":
            noise, bandwidth, power = card["choice"]
            how = (
                f"The model is the kernel, with noise {noise:g}, bandwidth {bandwidth:,.3g} {unit} and power "
                f"{power:g} by leave-one-out. It cannot place a sample outside the sampled area."
            )
        else:
            how = f"The model is the mean of {len(card['networks'])} networks, one from each fold."
        return report.Section(
            "The saved model is only applied. What follows is from its training." if self.applied else "",
            how,
            f"It uses {card['snps']:,} SNPs, filtered on its training samples alone. Left out: {dropped}.",
            report.Section("The first fold's network:", curves.summary(card, "samples", "Distance (standardised)"))
            if "history" in card
            else None,
        )


def train(run: Run[LocateSettings], data: Data) -> Fit:
    """Fit, resume or reuse, until the run folder has model/."""
    if run.settings.window_bases:
        windows.windows_of(data)  # a size that gives none fails before the long work
    key = {name: value for name, value in run.identity.items() if name != "window_bases"}
    if run.settings.model:
        run.adopt("model", run.inputs["model"][0].path)
    elif not launch.has_model(run, key):
        with run.writing("model", key) as folder:
            paths.write_json(folder / saved.CARD, _fit(run, data, folder))
    paths.remove(run / "checkpoints")
    return Fit(*saved.find(run.path, model.KIND, model.FORMAT), bool(run.settings.model))


def _fit(run: Run[LocateSettings], data: Data, folder: Path) -> dict[str, Any]:
    s, located = run.settings, data.located
    methods: list[str] = (
        [s.method] if s.method != "auto" else [*["kernel"] * (len(located) <= kernel.MOST_SAMPLES), "network"]
    )
    progress, done = Progress("Fitted fold", s.folds * (1 + data.shares_sites + ("network" in methods))), 0
    members, history = list[Any](), list[dict[str, float]]()
    paths.write_text(run / "history.jsonl", "")

    def cross_validate(by_site: bool, methods: list[str]) -> tuple[dict[str, Answers], dict[str, Any]]:
        nonlocal done
        for found in validation.by_kernel(data, by_site, with_kernel="kernel" in methods):  # noqa: B007
            progress.update(done := done + 1)
        if "network" in methods:
            found["network"] = Answers.empty(data)
            for fold, member in enumerate(validation.by_network(run, data, by_site, found["network"])):
                members.extend([member] * (not by_site))
                history.extend(record | {"fold": fold + s.folds * by_site} for record in member[2].history)
                paths.write_text(run / "history.jsonl", "".join(json.dumps(record) + "\n" for record in history))
                progress.update(done := done + (not by_site))
        own = {method: found[method] for method in methods}
        chosen, radii = validation.cross_checked(data, by_site, own)
        errors = {name: answers.errors(data)[located] for name, answers in (found | {"": chosen}).items()}
        scores = {name: {"mean_error": x.mean(), "median_error": np.median(x)} for name, x in errors.items()}
        drawn = {"places": data.space.places(chosen.points[located]).tolist(), "errors": errors[""].tolist()}
        drawn["radii"] = [radius if np.isfinite(radius) else None for radius in radii[located].tolist()]
        coverage = np.mean(errors[""] <= radii[located]) if np.isfinite(radii[located]).all() else None
        return own, {"scores": scores, "coverage_90": coverage, **drawn}

    answers, by_sample = cross_validate(False, methods)
    method = validation.better(data, answers, located)
    card: dict[str, Any] = {"format": model.FORMAT, "kind": model.KIND, "coordinates": s.coordinates, "method": method}
    card |= {
        "samples": [data.table.samples[row] for row in located],
        "places": data.space.places(data.points[located]).tolist(),
    }
    card |= {"by_sample": by_sample, "radii": answers[method].radii(data, located)}
    card["simulated"] = not s.genotypes
    card["call_rate"] = float(np.median(data.table.call_rates[located]))
    if data.shares_sites:
        known = answers[method].radii(data, located)
        answers, card["by_site"] = cross_validate(True, [method])
        card["known_site_radii"], card["radii"] = known, answers[method].radii(data, located)
        card["by_site"]["covered_by_known"] = np.mean(
            (answers[method].errors(data) <= known(answers[method].spreads))[located]
        )
    if method == "kernel":
        snps = validation.snps_for(data, located)
        fitted, _ = validation.fit_kernel(data, snps, located)
        model.save_kernel(folder, data.table, snps, located, fitted)
        card["choice"] = fitted.choice.tolist()
    else:
        snps, network, state = members[0]
        card["networks"] = model.save_networks(folder, data.table, [member[:2] for member in members])
        card |= dataclasses.asdict(state) | {"parameters": sum(weight.numel() for weight in network.parameters())}
    return card | {"snps": len(snps.rows), "dropped": snps.dropped}
