"""What a corpus looks like, for the reports: lengths, composition, what was dropped, and wasted padding."""

from typing import TYPE_CHECKING, get_args

import numpy as np

from genolib.lm import packing
from genolib.lm.windows import Source, Windows
from genolib.run import report

if TYPE_CHECKING:
    from genolib.lm.rows import Rows

_MOST_WINDOWS = 1 << 16


def source(data: "Windows | Rows", *, figure: bool = True) -> report.Section:
    if isinstance(data, Windows):
        return report.Section(_counts(data), _figure(data) if figure else None)
    lengths = data.places[:, 0]
    return report.Section(
        f"The LongAlign folder has {len(data):,} sequences of {lengths.min():,} to {lengths.max():,} tokens, "
        f"{lengths.sum():,} in all. {len(data) - len(np.unique(data.digests)):,} repeat an earlier one, and "
        f"{data.without_targets:,} more were dropped for having no label but -100."
    )


def _counts(windows: Windows) -> report.Section:
    corpus, lengths, k = windows.corpus, windows.lengths, windows.k
    facts, unknown = corpus.facts, int(corpus.records["unknown"].sum())
    gc = corpus.records["gc"].sum() / max(facts["bases"] - unknown, 1)
    sizes = f", from {lengths.min():,} to {lengths.max():,} bases long (median {np.median(lengths):,.0f})"
    rows = [
        ("Empty records", facts.get("empty_records", 0), "dropped"),
        (f"Records shorter than {k} bases", int((lengths < k).sum()), "dropped"),
        (f"Bases after a record's last whole {k}-mer", int((lengths % k)[lengths >= k].sum()), "dropped"),
        ("Alignment gaps (- and .)", facts.get("gaps", 0), "dropped"),
        ("N and other ambiguous bases", unknown, f"their {k}-mers are neither learned nor scored"),
        ("Lower-case bases", facts.get("lower_case", 0), "read as upper case"),
        ("U", facts.get("uracil", 0), "read as T"),
        ("Records that repeat another, on either strand", corpus.duplicates(), "kept, on the same side of the split"),
    ]
    return report.Section(
        f"Read {report.count(facts['bases'], 'base')} in {report.count(len(lengths), 'record')} from "
        f"{report.count(len(facts['files']), 'file')}{sizes if len(lengths) > 1 else ''}. GC content is {gc:.1%}.",
        report.Table(["In the input", "Count", "What is done"], rows),
    )


def _figure(windows: Windows) -> report.Picture:
    from matplotlib.ticker import EngFormatter

    records, picture = windows.corpus.records, report.Picture(2, height=2.8)
    left, right = picture.axes
    lengths = records["length"]
    left.hist(lengths, np.geomspace(lengths.min() / 2, lengths.max() * 2, 42), color=report.BLUE)
    left.set_xscale("log")
    # Plain labels, which also spare the report matplotlib's slow start of its maths parser.
    left.xaxis.set_major_formatter(EngFormatter(sep=""))
    left.xaxis.set_minor_formatter("")
    left.locator_params("x", numticks=5, subs=(1, 2, 5) if lengths.max() < 10 * lengths.min() else (1,))
    left.yaxis.get_major_locator().set_params(integer=True)
    report.label(left, "Lengths of the records", "Length (bases)", "Records")
    if len(records) >= 30:
        gc, known, what = records["gc"], lengths - records["unknown"], "records"
    else:
        parts = (
            p.codes[i : i + 1000] for p in windows.sample(2_000_000).pieces() for i in range(0, len(p.codes), 1000)
        )
        gc, known = np.array([(np.count_nonzero(part & 2), np.count_nonzero(part < 4)) for part in parts]).T
        what = "stretches of up to 1 kbp"
    right.hist(100 * gc[known > 0] / known[known > 0], np.arange(0, 102, 2), color=report.BLUE)
    report.label(right, f"GC content of {what}", "GC (%)", what.split()[0].capitalize())
    return picture


def fills(data: Source, context: int, batch_size: int) -> dict[str, float]:
    """For each way of batching, the share of slots with real tokens, on an even sample of the sequences."""
    lengths = data.locate(np.arange(0, len(data), -(-len(data) // _MOST_WINDOWS)))[:, 0]
    return {way: packing.fill(lengths, way, context, batch_size) for way in get_args(packing.Batching)}


def batching(data: Source, context: int, batch_size: int, chosen: str = "") -> report.Section:
    rows = [
        (way + " (this run)" * (way == chosen), f"{fill:.2%}", f"{1 - fill:.2%}")
        for way, fill in fills(data, context, batch_size).items()
    ]
    return report.Section(
        f"One pass is {report.count(len(data), 'window')} of up to {context:,} tokens, taken {batch_size} rows a step.",
        report.Table(["Batching", "Slots filled", "Slots wasted"], rows),
    )
