"""Pack a million lengths, beside TRL's best fit decreasing if trl is installed."""

import numpy as np
from common import interleaved

from genolib.lm import packing

WIDTH = 16_384


def with_trl(lengths, width):
    import datasets
    import pyarrow as pa
    import trl

    datasets.disable_progress_bars()
    rows = pa.ListArray.from_arrays(np.r_[0, np.cumsum(lengths)].astype(np.int32), np.zeros(lengths.sum(), np.int8))
    table = datasets.Dataset(pa.table({"input_ids": rows}))
    return lambda: len(trl.pack_dataset(table, width, "bfd", map_kwargs={"batch_size": len(lengths)}))


def main():
    rng = np.random.default_rng(0)
    long_tailed = np.clip(rng.lognormal(6, 1.3, 10**6).astype(int), 1, WIDTH)
    for name, lengths in {"long-tailed": long_tailed, "uniform": rng.integers(1, WIDTH + 1, 10**6)}.items():
        seconds = interleaved({"": lambda lengths=lengths: packing.members(packing.best_fit(lengths, WIDTH))}, 3)[""]
        fill = lengths.sum() / (packing.best_fit(lengths, WIDTH).max() + 1) / WIDTH
        print(f"1,000,000 {name} lengths: {seconds:.2f} s, {fill:.3%} full")
    fewer = long_tailed[:100_000]
    try:
        jobs = {"genolib": lambda: len(packing.members(packing.best_fit(fewer, WIDTH))), "trl": with_trl(fewer, WIDTH)}
    except ImportError:
        print("trl is not installed.")
        return
    for name, seconds in interleaved(jobs, 3).items():
        print(f"100,000 lengths, {name}: {seconds:.2f} s, {jobs[name]():,} packs")


if __name__ == "__main__":
    main()
