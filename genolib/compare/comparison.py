"""DuckDB over the run folders: the settings that differ, the results, and the learning curves."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genolib.compare.runs import CompareSettings
from genolib.io import paths, tables
from genolib.run import report
from genolib.run.folder import Run

# The figures that a report shows, each with its baseline. runs.tsv has them all.
_SHOWN = {
    "corpus": "bases records fill padded_fill",
    "lm": "bits_per_base markov_bits_per_base loss_per_token starting_loss_per_token",
    "use_lm": "bits_per_base markov_bits_per_base auroc markov_auroc",
    "cds": "base_f1 orf_base_f1 exact_f1 orf_exact_f1",
    "properties": "auroc linear_auroc spearman linear_spearman accuracy linear_accuracy",
    "locate": "mean_error neighbour_mean_error coverage_90 new_samples_mean_error",
}
_COLOURS = (report.BLUE, report.ORANGE, report.GREEN, report.RED, "#56B4E9", "#CC79A7", "black")
_MOST_CURVES = 14
_DIFFERING = """
SELECT workflow, key
FROM (SELECT unnest(from_json(?, '[{"workflow": "VARCHAR", "key": "VARCHAR", "value": "VARCHAR"}]'), recursive := true))
GROUP BY ALL HAVING count(DISTINCT value) > 1 ORDER BY ALL
"""
# Bits per base mean the same under any loss, so they are preferred. Of several folds, the first is drawn.
_CURVE = """
SELECT step, coalesce(validation_bits_per_base, validation_loss) AS loss, validation_bits_per_base IS NOT NULL
FROM read_json(?, format = 'newline_delimited', ignore_errors = true, hive_partitioning = false,
    columns = {step: 'BIGINT', fold: 'INT', validation_loss: 'DOUBLE', validation_bits_per_base: 'DOUBLE'})
WHERE loss IS NOT NULL AND coalesce(fold, 0) = 0 ORDER BY step
"""


@dataclass(frozen=True)
class Comparison:
    rows: list[dict[str, Any]]
    differing: list[tuple[str, str]]  # workflow and setting
    curves: dict[str, list[tuple[int, float, bool]]]

    @property
    def metrics(self) -> dict[str, int]:
        return {"runs": len(self.rows), "unfinished": sum(row["status"] != "finished" for row in self.rows)}

    @property
    def headline(self) -> str:
        names = sorted({key for _, key in self.differing})
        differ = f"They differ in {', '.join(names[:6])}{' and more' * (len(names) > 6)}." if names else ""
        counts = f"{report.count(len(self.rows), 'run')}, {self.metrics['unfinished']} of them unfinished"
        return f"Compared {counts}. {differ}".strip()

    def summary(self) -> report.Section:
        """For each kind of run, a table and the overlaid learning curves."""
        return report.Section(self.headline, *map(self._section, sorted({row["workflow"] for row in self.rows})))

    def _section(self, workflow: str) -> report.Section:
        rows = [row for row in self.rows if row["workflow"] == workflow]
        settings, keys = (
            [key for kind, key in self.differing if kind == workflow],
            dict.fromkeys(key for row in rows for key in row),
        )
        results = [
            key for key in keys if key.rpartition(".")[2] in _SHOWN.get(workflow, "").split() and key not in settings
        ]
        columns = ["run", "status", *settings, "best_validation", *results]
        # Long names read better down the side.
        across = [
            [column, *(row.get(column) for row in rows)] for column in columns[1:] if any(column in row for row in rows)
        ]
        return report.Section(
            report.heading(workflow),
            report.Table(["", *(row["run"] for row in rows)], across)
            if len(rows) <= 4
            else report.long_table(columns, [[row.get(column) for column in columns] for row in rows], 100),
            report.warning("these runs have different inputs, so their scores are not of the same test.")
            if any(str(row.get(key)).startswith("checksum ") for row in rows for key in settings)
            else None,
            self._picture([row for row in rows if self.curves.get(row["run"])][-_MOST_CURVES:]),
        )

    def _picture(self, rows: list[dict[str, Any]]) -> report.Picture | None:
        if not rows:
            return None
        picture, later = report.Picture(), list[float]()
        (axes,) = picture.axes
        for number, row in enumerate(rows):
            steps, losses, in_bits = zip(*self.curves[row["run"]], strict=True)
            style = {
                "color": _COLOURS[number % len(_COLOURS)],
                "marker": "os"[number // len(_COLOURS)],
                "markersize": 3,
            }
            done = row["status"] == "finished"
            axes.plot(
                steps,
                losses,
                linestyle="-" if done else ":",
                label=f" {row['run']}" + " (unfinished)" * (not done),
                **style,
            )
            later += losses[1:]
        if later and max(later) > min(later):
            # An untrained model's first point would flatten the rest.
            margin = 0.15 * (max(later) - min(later))
            axes.set_ylim(min(later) - margin, max(later) + margin)
        report.label(
            axes, "Validation during training (lower is better)", "Step", "Bits per base" if in_bits[0] else "Loss"
        )
        axes.legend(frameon=False, fontsize=9, loc="center left", bbox_to_anchor=(1, 0.5))
        return picture


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _settings(folder: Path, identity: dict[str, Any]) -> dict[str, Any]:
    """An input counts by its contents, whatever its name."""
    inputs = paths.read_json(folder / "provenance.json")["inputs"] if (folder / "provenance.json").exists() else {}
    named = {key: f"checksum {paths.fingerprint(identity[key])[:8]}" if files else "" for key, files in inputs.items()}
    return {key: ", ".join(map(str, x)) if isinstance(x, list) else x for key, x in identity.items()} | named


def collect(run: Run[CompareSettings]) -> Comparison:
    """Write runs.tsv."""
    folders = [item.path for item in run.inputs["runs"]]
    names = [folder.name for folder in folders]
    names = names if len(set(names)) == len(names) else list(map(paths.shown, folders))
    rows, facts, curves = [], [], {}
    with tables.connect() as database:
        for name, folder in zip(names, folders, strict=True):
            record, finished = paths.read_json(folder / "run.json"), (folder / "metrics.json").exists()
            row = {"run": name, "workflow": record["workflow"], "status": "finished" if finished else "unfinished"}
            settings = _settings(folder, record["identity"])
            facts += [{"workflow": row["workflow"], "key": key, "value": repr(x)} for key, x in settings.items()]
            if (folder / "history.jsonl").exists():
                curves[name] = database.execute(_CURVE, [tables.without_glob(folder / "history.jsonl")]).fetchall()
            # One fold's network says little of a location run, whose every figure is cross-validated.
            if curves.get(name) and row["workflow"] != "locate":
                row["best_validation"] = min(loss for _, loss, _ in curves[name])
            results = _flat(paths.read_json(folder / "metrics.json")) if finished else ()
            rows.append((row, settings, {f"result.{key}" if key in settings else key: x for key, x in results}))
        differing = database.execute(_DIFFERING, [json.dumps(facts)]).fetchall()
    merged = [
        row | {key: settings.get(key) for kind, key in differing if kind == row["workflow"]} | results
        for row, settings, results in rows
    ]
    columns = list(
        dict.fromkeys(
            ["run", "workflow", "status", *(key for _, key in differing), *(key for row in merged for key in row)]
        )
    )
    tables.write_table(run / "runs.tsv", columns, ([row.get(column) for column in columns] for row in merged))
    return Comparison(merged, differing, curves)
