"""The genotype table on disk, a byte a call, and what is fitted to its training samples.

Samples are in the order of their ids, so no result depends on the order in a file.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from genolib.errors import InputError, brief
from genolib.geography.settings import LocateSettings
from genolib.io import paths
from genolib.io.genotypes import MISSING, SCALE, Site, open_genotypes
from genolib.io.paths import shown
from genolib.io.variants import loose_contig

FORMAT = 1
_BLOCK_CALLS = 1 << 22


def write(files: Sequence[Path], ploidy: int, folder: Path) -> None:
    """Several files are several parts of the genome, for the same samples."""
    folder.mkdir()
    samples, ploidies, left_out, count = list[str](), np.zeros(1, int), Counter[str](), 0
    with (folder / "calls.i8").open("wb") as calls, (folder / "sites.tsv").open("w", encoding="utf-8") as listing:
        for file in files:
            reader = open_genotypes(file, ploidy)
            samples, order = (
                samples or sorted(reader.samples),
                sorted(range(len(reader.samples)), key=reader.samples.__getitem__),
            )
            if odd := set(samples) ^ set(reader.samples):
                raise InputError(
                    f"{shown(file)}: has other samples than {shown(files[0])}, such as {brief(min(odd), 60)!r}. "
                    "Merge the files first, with bcftools merge."
                )
            for sites, block in reader.blocks:
                calls.write(block.take(order, 1).tobytes())
                listing.writelines("\t".join(" ".join(str(x).split()) for x in site) + "\n" for site in sites)
                count += len(sites)
            ploidies, left_out = (
                np.maximum(ploidies, np.broadcast_to(reader.ploidy, len(samples))[order]),
                left_out + reader.left_out,
            )
    if not count:
        raise InputError(f"{shown(files[0])}: has no biallelic site with genotypes. Check the file.")
    facts = {"format": FORMAT, "sites": count, "samples": samples, "ploidy": ploidies.tolist(), "left_out": left_out}
    paths.write_json(folder / "genotypes.json", facts)


def read_sites(path: Path) -> Iterator[Site]:
    try:
        with path.open(encoding="utf-8") as file:
            for chrom, pos, name, ref, alt in (line[:-1].split("\t") for line in file):
                yield Site(chrom, int(pos), name, ref, alt)
    except (OSError, ValueError):
        raise InputError(f"{shown(path)}: is missing or damaged. Copy its folder again, whole.") from None


class Snps(NamedTuple):
    """The SNPs that passed the filters on some training samples, with their ALT frequencies there."""

    rows: np.ndarray
    frequency: np.ndarray
    dropped: dict[str, int]

    def capped(self, most: int) -> "Snps":
        """Evenly spaced along the genome."""
        if not 0 < most < len(self.rows):
            return self
        kept, over = np.arange(most) * len(self.rows) // most, self.dropped.get("cap", 0) + len(self.rows) - most
        return Snps(self.rows[kept], self.frequency[kept], self.dropped | {"cap": over})


def standardised(calls: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """[SNPs, samples] in float32. A missing call is 0, the training mean."""
    values = np.subtract(calls, (frequency * SCALE)[:, None], dtype=np.float32)
    values *= (1 / SCALE / np.sqrt(frequency * (1 - frequency)))[:, None]
    values *= calls != MISSING
    return values


class Table:
    """`calls` is [SNPs, samples]."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.facts = folder, paths.read_json(folder / "genotypes.json", FORMAT)
        self.samples: list[str] = self.facts["samples"]
        self.calls = np.memmap(folder / "calls.i8", np.int8, "r", shape=(self.facts["sites"], len(self.samples))).view(
            np.ndarray
        )

    @cached_property
    def call_rates(self) -> np.ndarray:
        return np.sum([(self.calls[part] != MISSING).sum(0) for part in self.parts(len(self.calls))], 0) / len(
            self.calls
        )

    def parts(self, count: int) -> Iterator[slice]:
        step = max(_BLOCK_CALLS // len(self.samples), 1)
        return (slice(first, first + step) for first in range(0, count, step))

    def filtered(self, training: np.ndarray, s: LocateSettings, among: np.ndarray | None = None) -> Snps:
        rows = np.arange(len(self.calls)) if among is None else among
        weights = np.zeros((len(self.samples), 2), np.float32)
        weights[training] = np.column_stack([np.ones(len(training)), np.take(self.facts["ploidy"], training)])
        sums = np.empty((2, len(rows), 2))
        for part in self.parts(len(rows)):
            block = self.calls[rows[part]]
            sums[0, part], sums[1, part] = (block != MISSING) @ weights, np.maximum(block, 0) @ weights
        (called, copies), (shares, alt) = sums[0].T, sums[1].T / SCALE
        sparse = called < (1 - s.max_missing) * len(training)
        # The rarer allele counts, whichever of the two is REF.
        rare = ~sparse & (np.minimum(alt, copies - alt) < max(s.min_mac - 1e-3, 1e-3))
        kept = ~(sparse | rare)
        dropped = {"missing": int(sparse.sum()), "rare": int(rare.sum())}
        return Snps(rows[kept], (shares[kept] / called[kept]).astype(np.float32), dropped).capped(s.max_snps)

    def relationship(self, snps: Snps, these: np.ndarray | None = None) -> np.ndarray:
        """[these samples, all samples]. Each sample's share is scaled up for its missing calls."""
        total, called = np.zeros((len(self.samples if these is None else these), len(self.samples))), 0
        for part in self.parts(len(snps.rows)):
            values = standardised(block := self.calls[snps.rows[part]], snps.frequency[part])
            total += (values if these is None else values[:, these]).T @ values
            called += np.count_nonzero(block != MISSING, 0)
        share = np.maximum(called, 1) / max(len(snps.rows), 1)
        return total / np.outer(share if these is None else share[these], share) / max(len(snps.rows), 1)


def match(wanted: Sequence[Site], table: Table) -> tuple[np.ndarray, np.ndarray, dict[str, int]]:
    """For each of a model's SNPs: its row in the table or -1, and whether REF and ALT are swapped there.

    They are matched by place and alleles, or by id where either file has no places.
    """
    given = list(read_sites(table.folder / "sites.tsv"))
    by_place = all(any(site.pos for site in sites) for sites in (wanted, given))

    def key(site: Site) -> object:
        return (loose_contig(site.chrom), site.pos) if by_place and site.pos else site.id

    candidates: dict[object, list[int]] = {}
    for row, site in enumerate(given):
        candidates.setdefault(key(site), []).append(row)
    rows, swapped, others = np.full(len(wanted), -1), np.zeros(len(wanted), bool), 0
    for number, site in enumerate(wanted):
        here = sorted(candidates.get(key(site), ()) if key(site) else (), key=lambda row: given[row].id != site.id)
        ways = ((row, _orientation(site, given[row])) for row in here)
        rows[number], swapped[number] = next(((row, way) for row, way in ways if way is not None), (-1, False))
        if rows[number] >= 0:
            candidates[key(site)].remove(rows[number])
        others += bool(here) and rows[number] < 0
    found, unchecked = (
        int((rows >= 0).sum()),
        sum(not (any(wanted[n][3:]) and any(given[rows[n]][3:])) for n in np.flatnonzero(rows >= 0).tolist()),
    )
    counts = {"found": found, "swapped": int(swapped.sum()), "unchecked": unchecked, "other alleles": int(others)}
    return rows, swapped, counts | {"absent": len(wanted) - found - int(others), "unused": len(given) - found}


def _orientation(wanted: Site, given: Site) -> bool | None:
    """Whether the alleles are swapped; None if they are others. A site that does not vary may name just one."""
    for swapped, pair in ((False, (given.ref, given.alt)), (True, (given.alt, given.ref))):
        if all(a.upper() == b.upper() or b in ("", ".", "0") or not a for a, b in zip(wanted[3:], pair, strict=True)):
            return swapped
    return None
