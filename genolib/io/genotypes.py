"""Genotypes from VCF, BCF, PLINK, zarr or a table, as blocks of biallelic sites.

A call is one byte: the share of ALT among its alleles, in 120ths, which is exact for every usual ploidy. A call with
any allele unknown is missing.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from genolib.errors import InputError, brief
from genolib.io import paths, tables, text, variants
from genolib.io.calls import Site, read_calls
from genolib.io.paths import shown

SCALE, MISSING = 120, -1
SAMPLE_COLUMNS = (
    "sampleid",
    "sample",
    "iid",
    "individual",
    "individualid",
    "ind",
    "samplename",
    "id",
    "accession",
    "name",
)
LONGITUDES = ("lon", "long", "longitude", "lng", "decimallongitude")
LATITUDES = ("lat", "latitude", "decimallatitude")
_NO_SNPS = (
    "",
    "unnamed0",
    "fid",
    "pat",
    "mat",
    "sex",
    "phenotype",
    "pop",
    "population",
    "site",
    "group",
    "region",
    "x",
    "y",
)
_PLINK = (".bed", ".bim", ".fam")
_BLOCK_CALLS = 1 << 23


Block = tuple[list[Site], np.ndarray]  # and [sites, samples] of calls


@dataclass
class Reader:
    """`ploidy` (each sample's highest) and `left_out` are complete once `blocks` has been read."""

    samples: list[str]
    blocks: Iterator[Block] = field(default_factory=lambda: iter(()))
    ploidy: Any = 0
    left_out: Counter[str] = field(default_factory=Counter)


def expand(named: paths.Paths) -> list[Path]:
    """Each data set once. PLINK's is its .bed file, and may be named by any of the three or by their stem."""
    items: Any = named if isinstance(named, list | tuple) else [named]
    found = paths.expand([f"{item}.bed" if paths.resolve(f"{item}.bed").exists() else item for item in items])
    return list(dict.fromkeys(path.with_suffix(".bed") if path.suffix in _PLINK else path for path in found))


def sample_id(name: str) -> str:
    """macOS writes an accent as a letter of its own."""
    return unicodedata.normalize("NFC", name)


def parts_of(path: Path) -> list[Path]:
    """The files whose contents make up a data set."""
    return (
        paths.expand([path.with_suffix(ending) for ending in _PLINK]) if path.suffix == ".bed" else paths.files_in(path)
    )


def open_genotypes(path: Path, ploidy: int = 2) -> Reader:
    """`ploidy` is that of a table, which does not say."""
    if path.suffix == ".bed":
        reader = _plink(path)
    elif path.is_dir():
        reader = _zarr(path)
    elif text.magic(path).startswith(b"BCF") or (not tables.typed_format(path) and variants.is_vcf(text.head(path))):
        reader = _vcf(path)
    else:
        reader = _table(path, ploidy)
    reader.samples = list(map(sample_id, reader.samples))
    if repeated := [name for name, count in Counter(reader.samples).items() if count > 1]:
        raise InputError(f"{shown(path)}: has the sample {brief(repeated[0], 60)!r} twice. Give each its own id.")
    if not reader.samples:
        raise InputError(f"{shown(path)}: has no samples. Name a file with genotypes.")
    return reader


def _from_alleles(reader: Reader, sites: Sequence[Site], alleles: np.ndarray) -> Block:
    """From [sites, samples, ploidy], with -1 for an unknown allele and -2 for none."""
    several, undeclared = np.array(["," in site.alt for site in sites]), alleles.max((1, 2)) > 1
    reader.left_out.update(multiallelic=int(several.sum()), undeclared=int((undeclared & ~several).sum()))
    kept = ~(several | undeclared)
    alleles = alleles[kept]
    copies, known = (alleles >= 0).sum(2, dtype=np.int16), (alleles != -1).all(2)
    reader.ploidy = np.maximum(reader.ploidy, (copies * known).max(0, initial=0))
    shares = np.rint((alleles == 1).sum(2, dtype=np.float32) * SCALE / np.maximum(copies, 1))
    calls = np.where(known & (copies > 0), shares, MISSING).astype(np.int8)
    return [site for site, keep in zip(sites, kept, strict=True) if keep], calls


def _vcf(path: Path) -> Reader:
    samples, found = read_calls(path)

    def blocks() -> Iterator[Block]:
        while batch := list(islice(found, max(_BLOCK_CALLS // 4 // len(samples), 1))):
            some = [(site, given) for site, given in batch if given is not None]
            reader.left_out["uncalled"] += len(batch) - len(some)
            if some:
                alleles = np.full((len(some), len(samples), max(x.shape[1] for _, x in some)), -2, np.int16)
                for row, (_, given) in zip(alleles, some, strict=True):
                    row[:, : given.shape[1]] = given
                yield _from_alleles(reader, [site for site, _ in some], alleles)

    reader = Reader(samples, blocks())
    return reader


def _plink(path: Path) -> Reader:
    from bed_reader import open_bed

    samples = [cells[1] for _, cells in _columns(path.with_suffix(".fam"), 2)]

    def blocks() -> Iterator[Block]:
        count = sum(1 for _ in _columns(path.with_suffix(".bim"), 6))
        lines, step = _columns(path.with_suffix(".bim"), 6), max(_BLOCK_CALLS // len(samples), 1)
        calls = np.full(256, MISSING, np.int8)
        calls[:3] = 0, SCALE // 2, SCALE
        for first in range(0, count, step):
            # The first allele is the one that is counted.
            sites = [
                Site(chrom, variants.position(pos.lstrip("-"), path.with_suffix(".bim"), place), name, ref, alt)
                for place, (chrom, name, _, pos, alt, ref, *_) in islice(lines, step)
            ]
            try:
                found = open_bed(path, len(samples), count).read(np.s_[:, first : first + step], "int8")
            except (ValueError, OSError) as error:
                raise InputError(
                    f"{shown(path)}: is damaged, or not the file of its .bim and .fam ({brief(error, 60)}). Copy all "
                    "three again."
                ) from None
            yield sites, calls[found.T.view(np.uint8)]

    return Reader(samples, blocks(), 2)


def _columns(path: Path, needed: int) -> Iterator[tuple[str, list[str]]]:
    for number, line in enumerate(text.lines(path), 1):
        if 0 < len(cells := line.split()) < needed:
            raise InputError(f"{shown(path)}, line {number}: has {len(cells)} of PLINK's 6 columns. Copy it again.")
        if cells:
            yield f"line {number}", cells


def _zarr(path: Path) -> Reader:
    """As scikit-allel writes it, or as sgkit and bio2zarr do."""
    try:
        import zarr
    except ImportError:
        raise InputError(f"{shown(path)}: reading zarr needs an extra. Run: pip install zarr") from None

    def words(values: Any) -> Any:
        return np.asarray(np.asarray(values[:]).tolist()).astype(str)

    try:
        group: Any = zarr.open_group(path, mode="r")
        if "call_genotype" in group:
            calls, samples, alleles = group["call_genotype"], words(group["sample_id"]), words(group["variant_allele"])
            chroms, places = words(group["contig_id"])[group["variant_contig"][:]], group["variant_position"][:]
        else:
            calls, samples = group["calldata/GT"], words(group["samples"])
            alleles = np.column_stack([words(group["variants/REF"]), words(group["variants/ALT"])])
            chroms, places = words(group["variants/CHROM"]), group["variants/POS"][:]
        rows = zip(chroms.tolist(), places.tolist(), alleles.tolist(), strict=True)
        sites = [Site(chrom, pos, "", ref, ",".join(filter(None, alts))) for chrom, pos, (ref, *alts) in rows]
        if calls.shape[:2] != (len(sites), len(samples)) or len(calls.shape) != 3:
            raise ValueError(f"the calls have shape {calls.shape}")
    except (KeyError, OSError, ValueError) as error:
        raise InputError(
            f"{shown(path)}: is no zarr store of genotypes ({brief(error, 80)}). Write one with scikit-allel or "
            "bio2zarr."
        ) from None
    reader, step = Reader(samples.tolist()), max(_BLOCK_CALLS // 4 // max(len(samples), 1), 1)
    reader.blocks = (
        _from_alleles(reader, sites[at : at + step], calls[at : at + step]) for at in range(0, len(sites), step)
    )
    return reader


def _table(path: Path, ploidy: int) -> Reader:
    """A row a sample, and a column a SNP."""
    # R leaves the column of row names without a header.
    table, samples, rows = tables.read_table(path, (*SAMPLE_COLUMNS, "")), [], []
    name = table.require(path, (*SAMPLE_COLUMNS, ""))
    others = {*_NO_SNPS, *SAMPLE_COLUMNS, *LONGITUDES, *LATITUDES}
    columns = [at for at, key in enumerate(table.columns) if key not in others and at != name]
    for place, cells in table.rows:
        if table.short_row:
            raise InputError(f"{shown(path)}, {place}: has fewer cells than the header. Check that the file is whole.")
        words, where = set(map(cells.__getitem__, columns)), f"{shown(path)}, {place}"
        # A dosage is never in the thousands, so a comma in one is a decimal mark.
        values = tables.numbers(words, ";", where)
        calls = {word: round(value * SCALE / ploidy) for word, value in values.items() if 0 <= value <= ploidy}
        calls |= {word: MISSING for word in words if tables.is_missing(word) or values.get(word) in (-1, -9)}
        for at in (at for at in columns if cells[at] not in calls) if len(calls) < len(words) else ():
            raise InputError(
                f"{where}: {brief(table.headers[at], 30)} is {brief(cells[at], 20)!r}. Give a count or dosage from 0 "
                f"to {ploidy}, or NA. For more copies set ploidy; if it is no SNP, remove the column."
            )
        samples.append(cells[name])
        rows.append(np.fromiter((calls[cells[at]] for at in columns), np.int8, len(columns)))
    # PLINK's --recode A adds the counted allele to each name.
    names = (re.fullmatch(r"(.*?)(?:_([ACGT]+))?", table.headers[at], re.DOTALL) for at in columns)
    sites = [Site("", 0, found[1], "", found[2] or "") for found in names if found]
    return Reader(
        samples, iter([(sites, np.array(rows).T)]), ploidy, Counter(columns=len(table.columns) - len(columns) - 1)
    )
