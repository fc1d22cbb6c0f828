"""The parts of notebook 03 that read `reference`: variant effects and saturation mutagenesis."""

import re
from array import array
from collections.abc import Iterator
from itertools import tee
from typing import Any

import numpy as np

from genolib.dna import kmers
from genolib.io import tables
from genolib.lm.use import demo, labels, variants
from genolib.lm.use.effects import Scorer
from genolib.lm.use.job import Job
from genolib.run import report
from genolib.run.progress import Progress

_DRAWN = 2000
_AXIS = "Score: log p(ref) - log p(alt), in nats"
_COLOURS = (report.BLUE, report.GREY, report.RED)


def _scorer(job: Job) -> Scorer:
    s = job.settings
    return Scorer(job.model, job.k, s.variant_method, s.flank, s.phases, s.batch_tokens)


def report_variants(job: Job) -> report.Section:
    """Write variants.tsv, a row for each ALT allele. With labels, report how well the scores rank them."""
    if not job.files["variants"]:
        return report.Section("No `variants` were named, so this part did not run.")
    facts = job.run.once("variants", lambda: _variants(job))
    m, total = facts["metrics"], job.counts["variants"]
    job.metrics |= m
    job.findings["variants"] = scored = f"Scored {m['variants_scored']:,} of {report.count(total, 'variant')}."
    if "auroc" in m:
        sides = "stop-gaining from synonymous changes" if job.settings.is_demo else "the labelled variants"
        against = f"{m['markov_auroc']:.3f} for the Markov chain" if job.chain else "0.5 by chance"
        job.findings["variants"] = (
            f"Variant scores separate {sides} with an AUROC of {m['auroc']:.3f}, against {against}."
        )
    return report.Section(
        f"{scored} The {job.settings.variant_method} method read up to {_scorer(job).reach:,} bases of flank.",
        report.Section(
            report.warning(
                f"{total - m['variants_scored']:,} have no score; the note column of variants.tsv says why."
            ),
            report.Table(["Variants", "The first of them", "Why"], facts["unscored"]),
        )
        if facts["unscored"]
        else None,
        _ranking(job, m) if job.labels else None,
        job.unseen(facts["share_seen"], "these variants' flanks") if m["variants_scored"] else "",
        _figure(facts) if m["variants_scored"] else None,
    )


def _variants(job: Job) -> dict[str, Any]:
    scorer, total = _scorer(job), job.counts["variants"]
    progress, every = Progress("Variants", total, quiet_for=15), -(-total // _DRAWN)
    labelled, unscored, drawn, flanks = array("d"), dict[str, list[Any]](), dict[str, list[float]](), []

    def rows() -> Iterator[list[object]]:
        mine, theirs = tee(job.variants())
        found = variants.effects(scorer, job.reference, (variant[:4] for variant in theirs))
        for number, (variant, (site, (score, note))) in enumerate(zip(mine, found, strict=True)):
            progress.update(number)
            baseline = scorer.baseline(job.chain, site) if site and job.chain else np.nan
            label = labels.meaning(variant.label)
            if site is None:
                # Notes of one kind end in the same cause.
                kind = re.sub(r".*; ", "", note)
                unscored.setdefault(kind, [0, f"{variant.chrom}:{variant.pos}", note])[0] += 1
            elif label is not None:
                labelled.extend([label, score, baseline])
            if site and (number % every == 0 or not drawn):
                group = "Unlabelled" if label is None else f"Labelled {label}"
                drawn.setdefault(variant.id if job.settings.is_demo else group, []).append(score)
                flanks.append(np.concatenate([site.left[-200:], site.ref, site.right[:200]]))
            yield [*variant[:4], score, baseline, variant.id, variant.label, note]

    columns = ["chrom", "pos", "ref", "alt", "score", "markov_score", "id", "label", "note"]
    tables.write_table(job.run / "variants.tsv", columns, rows())
    truth, scores, baselines = np.array(labelled).reshape(-1, 3).T
    metrics: dict[str, float] = {"variants": total, "variants_scored": total - sum(row[0] for row in unscored.values())}
    facts: dict[str, Any] = {"metrics": metrics, "unscored": list(unscored.values()), "drawn": drawn, "roc": {}}
    if job.labels:
        metrics |= {"labelled_1": int(truth.sum()), "labelled_0": int((1 - truth).sum())}
    if 0 < truth.sum() < len(truth):
        for name, prefix, values in [("This model", "", scores), ("Markov chain", "markov_", baselines)][
            : 1 + bool(job.chain)
        ]:
            metrics |= {prefix + key: value for key, value in labels.ranking(truth, values, job.settings.seed).items()}
            facts["roc"][name] = labels.curve(truth, values)
    return facts | {"share_seen": job.share_seen(iter(flanks))}


def _ranking(job: Job, m: dict[str, Any]) -> report.Section:
    positive, negative = m["labelled_1"], m["labelled_0"]
    counts = (
        f"Of those scored, `{job.labels}` marks {positive:,} as disruptive (1) and {negative:,} as harmless (0); "
        f"{m['variants_scored'] - positive - negative:,} have neither label and are left out here."
    )
    if "auroc" not in m:
        return report.Section(counts, report.warning("AUROC needs scored variants of both classes."))
    rows = [
        (name, m[f"{p}auroc"], f"{m[f'{p}auroc_low']:.3f} to {m[f'{p}auroc_high']:.3f}", m[f"{p}auprc"])
        for name, p in (("This model", ""), ("Markov chain", "markov_"))
        if f"{p}auroc" in m
    ]
    chance = ("Chance", 0.5, "", positive / (positive + negative))
    return report.Section(
        counts,
        report.Table(["", "AUROC", "95% interval", "AUPRC"], [*rows, chance]),
        "The model does no better than the baseline here." if m["auroc"] <= m.get("markov_auroc", 0.5) else "",
    )


def _figure(facts: dict[str, Any]) -> report.Picture:
    picture, drawn = report.Picture(1 + bool(facts["roc"]), height=3.6), facts["drawn"]
    bins, axes = np.histogram_bin_edges(np.concatenate(list(drawn.values())), 40), picture.axes[0]
    for names in (demo.KINDS, ("Labelled 0", "Unlabelled", "Labelled 1")):
        for name, colour, style in zip(names, _COLOURS, ("-", ":", "--"), strict=True):
            if name in drawn:
                axes.hist(drawn[name], bins, histtype="step", linewidth=1.8, color=colour, linestyle=style, label=name)
    axes.yaxis.get_major_locator().set_params(integer=True)
    report.label(axes, "Variant scores (higher is more disruptive)", _AXIS, "Variants")
    if facts["roc"]:
        axes = picture.axes[1]
        for (name, curve), colour, style in zip(
            facts["roc"].items(), (report.BLUE, report.ORANGE), ("-", "--"), strict=False
        ):
            axes.plot(*curve, color=colour, linestyle=style, label=name)
        axes.plot([0, 1], [0, 1], color="black", linestyle=":", label="Chance")
        report.label(axes, "ROC curve", "False positive rate", "True positive rate")
    return picture


def report_mutagenesis(job: Job) -> report.Section:
    """Write mutagenesis.tsv, with every single-base change in `region`, and draw it."""
    if not job.region:
        return report.Section("No `region` was named, so this part did not run.")
    chrom, first, last = job.reference.region(job.region)
    bases = kmers.decode(job.reference.contigs[chrom][first - 1 : last])

    def work() -> list[list[float | None]]:
        found = variants.substitutions(_scorer(job), job.reference, chrom, first, last)
        rows = (
            (chrom, first + at, ref, alt, score)
            for at, ref in enumerate(bases)
            for alt, score in zip("ACGT", found[at].tolist(), strict=True)
            if alt != ref
        )
        tables.write_table(job.run / "mutagenesis.tsv", ["chrom", "pos", "ref", "alt", "score"], rows)
        return [[None if np.isnan(score) else score for score in row] for row in found.tolist()]

    scores = np.array(job.run.once("mutagenesis", work), float)
    job.findings["mutagenesis"] = f"Scored every single-base change in {chrom}:{first:,}-{last:,}."
    picture, limit = report.Picture(height=2.6), np.abs(np.nan_to_num(scores)).max() or 1
    (axes,), extent = picture.axes, (first - 0.5, last + 0.5, 3.5, -0.5)
    image = axes.imshow(
        scores.T, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", extent=extent, interpolation="nearest"
    )
    for at, base in enumerate(bases if len(bases) <= 120 else ""):
        if base in "ACGT":
            axes.text(first + at, "ACGT".index(base), base, ha="center", va="center", fontsize=7)
    axes.set_yticks(range(4), "ACGT")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.get_major_locator().set_params(integer=True, nbins=6)
    picture.figure.colorbar(image, label="Score (nats)")
    report.label(
        axes,
        "Saturation mutagenesis (red is disruptive; letters are the reference)",
        f"Position on {chrom}",
        "New base",
    )
    unknown = bases.count("N")
    return report.Section(
        "The demo's region is the 15 bases before a held-out gene, and its first 45." if job.settings.is_demo else "",
        f"{unknown:,} places are N in the reference, and have no score." if unknown else "",
        picture,
    )
