"""The parts of notebook 03 that read `sequences` or `prompts`. Records stream through, so memory stays flat."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any

import h5py
import numpy as np

from genolib.dna import kmers
from genolib.io import paths, sequences, tables, tracks
from genolib.lm.use import embedding, recovering, scoring
from genolib.lm.use.generation import Generator
from genolib.lm.use.job import Job
from genolib.run import report
from genolib.run.progress import Progress

EMBEDDINGS_FORMAT = 1
_NOT_ASKED = "No `{}` were named, so this part did not run."
_DRAWN = 2000
_BLOCK = 1 << 20


def _followed(job: Job, name: str, label: str) -> Iterator[tuple[str, np.ndarray]]:
    progress = Progress(label, job.counts["prompts" if name == "prompts" else "sequences"], quiet_for=15)
    for number, record in enumerate(job.records(name)):
        progress.update(number)
        yield record


def _gc(codes: np.ndarray) -> float:
    return 100 * np.count_nonzero(codes & 2) / (np.count_nonzero(codes != kmers.UNKNOWN) or np.nan)


def report_scores(job: Job) -> report.Section:
    """Write scores.tsv, and scores.bw if a track is asked for."""
    if not job.files["sequences"]:
        return report.Section(_NOT_ASKED.format("sequences"))
    facts = job.run.once("scores", lambda: _scores(job))
    m = facts["metrics"]
    job.metrics |= m
    if not m["scored_bases"]:
        job.findings["scores"] = "No sequence had a known base to score."
        return report.Section(report.warning("no sequence has a known base to score."))
    against = f"{m['markov_bits_per_base']:.3f} for the Markov chain" if job.chain else "2 for guessing"
    job.findings["scores"] = f"The sequences cost {m['bits_per_base']:.3f} bits per base, against {against}."
    series = [
        ("This model", "bits_per_base", report.BLUE),
        ("Markov chain", "markov_bits_per_base", report.ORANGE),
        ("This model, each record's bases shuffled", "shuffled_bits_per_base", report.GREY),
    ]
    series = [item for item in series if item[1] in m]
    picture = report.Picture(height=2.8)
    bins = np.histogram_bin_edges([2, *(value for _, key, _ in series for value in facts[key])], 60)
    for name, key, colour in series:
        picture.axes[0].hist(facts[key], bins, color=colour, alpha=0.6, label=name)
    picture.axes[0].axvline(2, color="black", linestyle=":", label="Guessing")
    picture.axes[0].yaxis.get_major_locator().set_params(integer=True)
    report.label(picture.axes[0], "What each record costs (lower is more predictable)", "Bits per base", "Records")
    skipped = job.counts["bases in them"] - m["scored_bases"]
    return report.Section(
        report.Table(
            [f"Over {m['scored_bases']:,} bases", "Bits per base"], [(name, m[key]) for name, key, _ in series]
        ),
        job.unseen(m.get("share_seen"), "these sequences"),
        f"{skipped:,} bases have no score, being unknown or after an unknown one in their k-mer." if skipped else "",
        f"{report.count(m['unscored_records'], 'record')} have a note in place of a score."
        if m["unscored_records"]
        else "",
        picture,
    )


def _scores(job: Job) -> dict[str, Any]:
    totals, drawn = Counter[str](), dict[str, list[float]]()
    every, lengths = -(-job.counts["sequences"] // _DRAWN), dict[str, int]()

    def note(key: str, number: int, mean: float, count: int) -> None:
        if count:
            totals.update({key: mean * count, f"{key} count": count})
            if number % every == 0 or key not in drawn:
                drawn.setdefault(key, []).append(mean)

    def rows(spool: IO[bytes]) -> Iterator[list[object]]:
        tagged = ((record, record[1], 0) for record in job.records("sequences"))
        progress, done = Progress("Scored bases", job.counts["bases in them"], quiet_for=15), 0
        for number, ((name, codes), parts) in enumerate(scoring.per_base(job.model, tagged, job.settings.batch_tokens)):
            sums, count, at = np.zeros(2), 0, 0
            for bits in _joined(parts):
                known = ~np.isnan(bits)
                sums[0] += bits[known].sum(dtype=np.float64)
                if job.chain:
                    start = max(at - job.chain.order, 0)
                    sums[1] += job.chain.bits(codes[start : at + len(bits)])[at - start :][known].sum(dtype=np.float64)
                if job.settings.track and len(bits):
                    lengths[name] = len(codes)
                    spool.write(bits.astype(np.float32).data)
                count, at = count + int(known.sum()), at + len(bits)
                progress.update(done := done + len(bits))
            mine, baseline = (sums / (count or np.nan)).tolist()
            note("bits_per_base", number, mine, count)
            note("markov_bits_per_base", number, baseline, count if job.chain else 0)
            totals["unscored"] += not count
            reason = "" if count else "no base can be scored, for N" if len(codes) else "the record is empty"
            yield [name, len(codes), mine, baseline if job.chain else None, count, reason]

    # A track needs every record's length first, so its values wait on disk.
    with paths.disk_errors(job.run / "scores.bw"), tempfile.TemporaryFile(dir=job.run.path) as spool:
        columns = ["id", "bases", "bits_per_base", "markov_bits_per_base", "scored_bases", "note"]
        tables.write_table(job.run / "scores.tsv", columns, rows(spool))
        if job.settings.track and totals["bits_per_base count"]:
            spool.seek(0)
            spans = (
                (name, at, min(_BLOCK, size - at)) for name, size in lengths.items() for at in range(0, size, _BLOCK)
            )
            values = ((name, at, np.frombuffer(spool.read(4 * size), np.float32)) for name, at, size in spans)
            tracks.write_bigwig(job.run / "scores.bw", lengths, values)
    if "shuffled" in job.files:
        tagged = ((number, codes, 0) for number, (_, codes) in enumerate(job.records("shuffled")))
        for number, parts in scoring.per_base(job.model, tagged):
            note("shuffled_bits_per_base", number, *scoring.mean_of(parts))
    metrics = {key: totals[key] / totals[f"{key} count"] for key in drawn}
    metrics |= {"scored_bases": totals["bits_per_base count"], "unscored_records": totals["unscored"]}
    share = job.share_seen(
        codes[at : at + _BLOCK] for _, codes in job.records("sequences") for at in range(0, len(codes), _BLOCK)
    )
    return {"metrics": metrics | ({} if share is None else {"share_seen": share}), **drawn}


def _joined(parts: Iterable[np.ndarray], windows: int = 64) -> Iterator[np.ndarray]:
    parts = iter(parts)
    while some := list(islice(parts, windows)):
        yield np.concatenate(some)


def report_recovery(job: Job) -> report.Section:
    """GENERator's sequence recovery, beside the Markov chain's."""
    if not job.files["sequences"] or not job.settings.recovery_prompts:
        return report.Section(_NOT_ASKED.format("recovery_prompts" if job.files["sequences"] else "sequences"))
    found = job.run.once("recovery", lambda: _recovery(job))
    if not found:
        return report.Section(f"No record has room for a prompt and {recovering.BASES} known bases after it.")
    job.metrics |= {"recovery": found[job.settings.decoding][0], "recovery_prompts": found["prompts"]}
    job.metrics |= {"markov_recovery": found["markov"][0]} if "markov" in found else {}
    names = {"token": "This model, token by token", "base": "This model, base by base", "markov": "Markov chain"}
    rows = [(name, *found[key]) for key, name in names.items() if key in found]
    return report.Section(
        report.Table(
            [f"After {found['prompts']:,} prompts", "Recovery", "Standard error"], [*rows, ("Guessing", 0.25, None)]
        )
    )


def _recovery(job: Job) -> dict[str, Any]:
    codes = (codes for _, codes in job.records("sequences"))
    trials = list(recovering.trials(codes, job.counts["bases in them"], job.settings.recovery_prompts, job.k))
    if not trials:
        return {}
    shares = {
        "token": recovering.matches(Generator(job.model, job.k, decoding="token"), trials),
        "base": recovering.matches(Generator(job.model, job.k, decoding="base"), trials),
    }
    if chain := job.chain:
        shares["markov"] = np.array(
            [np.mean(truth == chain.continuation(prompt, len(truth))) for truth, prompt in trials]
        )
    errors = {key: float(s.std(ddof=1) / len(s) ** 0.5) if len(s) > 1 else None for key, s in shares.items()}
    return {"prompts": len(trials)} | {key: [float(s.mean()), errors[key]] for key, s in shares.items()}


def report_embeddings(job: Job) -> report.Section:
    """Write embeddings.h5, and draw its first two principal components."""
    if not job.files["sequences"]:
        return report.Section(_NOT_ASKED.format("sequences"))
    missing = job.run.once("embeddings", lambda: _embeddings(job))
    with h5py.File(job.run / "embeddings.h5") as file:
        (count, width), every = file["embeddings"].shape, -(-job.counts["sequences"] // _DRAWN)
        vectors, gc = file["embeddings"][::every], file["gc"][::every]
    known = ~np.isnan(vectors[:, 0])
    return report.Section(
        f"embeddings.h5 has {report.count(count, 'vector')} of {width} numbers."
        + (f" {missing:,} of them are NaN, for records with no whole k-mer of known bases." if missing else ""),
        _projection(vectors[known], gc[known]) if known.sum() >= 3 else "There are too few to draw.",
    )


def _embeddings(job: Job) -> int:
    tagged = (((name, _gc(codes)), codes) for name, codes in _followed(job, "sequences", "Embedded records"))
    results = embedding.vectors(job.model, tagged, job.settings.pooling, job.settings.batch_tokens)
    count, at, missing = job.counts["sequences"], 0, 0
    with paths.atomic(job.run / "embeddings.h5") as scratch, h5py.File(scratch, "w") as file:
        file.attrs.update(format=EMBEDDINGS_FORMAT, pooling=job.settings.pooling)
        while block := list(islice(results, 1024)):
            vectors = np.array([vector for _, vector in block])
            empty = np.isnan(vectors[:, 0])
            columns: dict[str, Any] = {
                "embeddings": vectors,
                "ids": np.array([name for (name, _), _ in block], h5py.string_dtype()),
                "gc": np.array([gc for (_, gc), _ in block], np.float32),
                "notes": np.array(["no whole k-mer of known bases" * int(e) for e in empty], h5py.string_dtype()),
            }
            for name, values in columns.items():
                file.require_dataset(name, (count, *values.shape[1:]), values.dtype)[at : at + len(block)] = values
            at, missing = at + len(block), missing + int(empty.sum())
    return missing


def _projection(vectors: np.ndarray, gc: np.ndarray) -> report.Picture:
    left, spread, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    shares, picture = spread**2 / (np.sum(spread**2) or 1), report.Picture(height=4)
    points = picture.axes[0].scatter(*(left[:, :2] * spread[:2]).T, c=gc, s=18, cmap="viridis")
    picture.figure.colorbar(points, label="GC (%)")
    x, y = (f"Principal component {n + 1} ({shares[n]:.0%} of variance)" for n in range(2))
    report.label(picture.axes[0], f"Embeddings of {len(vectors):,} records", x, y)
    return picture


def report_generation(job: Job) -> report.Section:
    """Write generated.fasta: for each prompt, its new bases alone."""
    s = job.settings
    if not job.files["prompts"]:
        return report.Section(_NOT_ASKED.format("prompts"))
    job.metrics["generated_bases"] = job.counts["prompts"] * s.generate_bases
    job.findings["generation"] = (
        f"Generated {s.generate_bases:,} bases for {report.count(job.counts['prompts'], 'prompt')}."
    )
    how = f"sampled at temperature {s.temperature:g} and top-p {s.top_p:g}" if s.temperature else "chosen greedily"
    return report.Section(
        f"{job.findings['generation']} They were {how}, {s.decoding} by {s.decoding}. The first records begin:",
        report.Table(
            ["Prompt", "Its GC (%)", "New GC (%)", "New bases"], job.run.once("generation", lambda: _generate(job))
        ),
    )


def _generate(job: Job) -> list[list[object]]:
    s, shown = job.settings, list[list[object]]()
    generator = Generator(job.model, job.k, s.temperature, s.top_p, s.decoding, s.seed)
    tagged = (((name, _gc(codes)), codes) for name, codes in _followed(job, "prompts", "Prompts"))

    def records() -> Iterator[tuple[str, str]]:
        for (name, gc), new in generator.continuations(tagged, s.generate_bases):
            if len(shown) < 5:
                shown.append([name, None if np.isnan(gc) else f"{gc:.0f}", f"{_gc(new):.0f}", kmers.decode(new[:48])])
            yield name, kmers.decode(new)

    sequences.write_fasta(job.run / "generated.fasta", records())
    return shown
