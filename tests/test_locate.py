"""Genotypes and places. All of them are simulated."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import zarr
from bed_reader import to_bed
from cyvcf2 import VCF, Writer
from helpers import locate, metrics, refusal, table, write_rows
from hypothesis import given
from hypothesis import strategies as st

from genolib import IndexSet, array_batches, build_genotype_table, flip_genotypes, geography, index_batches
from genolib.geography import demo, kernel
from genolib.geography import table as stored
from genolib.geography.places import read_places
from genolib.geography.space import Space

EARTH = Space(True)
GRID = np.random.default_rng(0).uniform((0, 40), (20, 55), (70, 2)).round(3)
COUNTS = demo.simulate(GRID, 500, np.random.default_rng(1), 1.0)
NAMES = [f"{number:03}" for number in range(70)]


def vcf(rows, names, path="g.vcf"):
    """`rows` are (position, REF, ALT, calls)."""
    head = '##fileformat=VCFv4.2\n##contig=<ID=1>\n##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
    head += "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *names]) + "\n"
    lines = (
        "\t".join([f"1\t{pos}\ts{pos}\t{ref}\t{alt}\t.\t.\t.\tGT", *calls]) + "\n" for pos, ref, alt, calls in rows
    )
    Path(path).write_text(head + "".join(lines))
    return path


def sites(counts):
    return [(pos, "A", "G", np.array(["0/0", "0|1", "1/1", "./."])[row]) for pos, row in enumerate(counts, 1)]


def files(places=GRID, counts=COUNTS, hidden=10):
    names = [f"{number:03}" for number in range(len(places))]
    rows = [
        [name, *(("NA", "NA") if n < hidden else place)]
        for n, (name, place) in enumerate(zip(names, places, strict=True))
    ]
    return {"genotypes": vcf(sites(counts), names), "samples": write_rows("s.csv", ["sampleID", "x", "y"], rows)}


def predicted(run):
    return np.array(
        [[float(row[key] or "nan") for key in ("x", "y", "radius_90")] for row in table(run / "predictions.tsv")]
    )


def read(path, folder="t"):
    stored.write([Path(path)], 2, Path(folder))
    return stored.Table(Path(folder))


def test_the_demo_beats_its_baselines_and_its_radii_hold():
    run = locate(window_bases=500_000)
    found = metrics(run)
    assert (
        found["mean_error"] < found["neighbour_mean_error"] < found["centroid_mean_error"] and "simulated" in run.report
    )
    assert 0.85 <= found["coverage_90"] <= 0.95 and len(table(run / "windows.tsv")) == 4
    (first, *_) = json.loads((run / "predictions.geojson").read_text())["features"]
    assert [*first["geometry"]["coordinates"], first["properties"]["radius_90"]] == pytest.approx(predicted(run)[0])


def test_every_format_gives_the_same_calls():
    counts = np.where(np.random.default_rng(0).random((40, 70)) < 0.1, -1, COUNTS[:40])
    vcf(sites(counts), NAMES)
    writer = Writer("g.bcf", reader := VCF("g.vcf"), "wb")
    for record in reader:
        writer.write_record(record)
    writer.close()
    to_bed("g.bed", np.where(counts < 0, np.nan, counts).T, {"iid": NAMES})
    write_rows(
        "g.csv",
        ["sampleID", *(f"s{n}" for n in range(40))],
        ([name, *("NA" if x < 0 else x for x in row)] for name, row in zip(NAMES, counts.T, strict=True)),
    )
    Path("windows.vcf").write_bytes(Path("g.vcf").read_text().replace("\n", "\r\n\r\n").encode("utf-16"))
    group = zarr.open_group("g.zarr", mode="w", zarr_format=2)
    arrays = {
        "calldata/GT": np.array([[0, 0], [0, 1], [1, 1], [-1, 1]], "i1")[counts],
        "samples": np.array(NAMES),
        "variants/POS": np.arange(40),
    }
    for name, values in (
        arrays | {f"variants/{key}": np.full(40, x) for key, x in (("CHROM", "1"), ("REF", "A"), ("ALT", "G"))}
    ).items():
        group[name] = values
    for path in ("g.vcf", "g.bcf", "g.bed", "g.csv", "windows.vcf", "g.zarr"):
        found = read(path, f"{path}.read")
        assert found.samples == NAMES and (found.calls == np.where(counts < 0, -1, 60 * counts)).all(), path


def test_any_ploidy_is_read_and_other_sites_are_counted():
    rows = [(1, "A", "G", ["1", "0/1", "0/0/0/1", "./1"]), (2, "A", "C,G,T", ["3", "0/1", "0/0/0/2", "0/0"])]
    rows += [(3, "A", "G", ["0", "0/2", "0/0/0/1", "0/0"]), (4, "A", "G", [".", "1|1", "0/./0/1", "0/0"])]
    found = read(vcf(rows, list("abcd")))
    assert found.calls.tolist() == [[120, 60, 30, -1], [-1, 120, -1, 0]]
    assert (found.facts["left_out"], found.facts["ploidy"]) == ({"multiallelic": 1, "undeclared": 1}, [1, 2, 4, 2])


def test_damaged_genotypes_are_named():
    Path(vcf(sites(COUNTS[:5]), NAMES)).write_text(Path("g.vcf").read_text()[:-30])
    assert "g.vcf, line 9: has 72 columns" in refusal(read, "g.vcf", "a")
    assert "has the sample 'a' twice" in refusal(read, vcf([], ["a", "a"]), "b")
    to_bed("g.bed", COUNTS.T.astype("i1"))
    Path("g.bed").write_bytes(Path("g.bed").read_bytes()[:-9])
    assert "g.bed: is damaged" in refusal(read, "g.bed", "c")


def test_filters_count_the_rarer_allele_in_training_samples_alone():
    counts = np.array([[2, 2, 2, 1, 0], [0, 0, 0, 1, 2], [0, 0, 1, 1, 2], [-1, -1, -1, 1, 1], [0, 2, 2, -1, 0]])
    snps = read(vcf(sites(counts), list("abcde"))).filtered(np.arange(4), geography.LocateSettings())
    assert (snps.rows.tolist(), snps.dropped) == ([2, 4], {"missing": 1, "rare": 2})
    assert snps.frequency.tolist() == pytest.approx([1 / 4, 2 / 3])


def test_the_sample_table_may_be_in_any_shape():
    given = files()
    wanted = predicted(locate(**given))
    rows = [f'"x";"{y}";"{name}";"{x}"'.replace(".", ",") for name, x, y in map(dict.values, table(Path("s.csv"), ","))]
    Path("s.csv").write_text("\n".join(["Our samples", "site;Latitude;Sample ID;Longitude", *reversed(rows)]))
    assert (predicted(locate(**given)) == wanted).all()


def test_ids_that_do_not_match_are_named():
    given, text = files(), Path("s.csv").read_text().replace("042,", "O42,") + "stray,1,41\n"
    Path("s.csv").write_text(text)
    assert "'O42' (is it '042'?), 'stray'" in locate(**given).report
    Path("s.csv").write_text(text + "011,1,41\n")
    assert all(
        name in refusal(locate, **given) for name in ("line 73: the sample '011' is listed twice", "O42", "stray")
    )
    Path("s.csv").write_text("sampleID,x,y\na,31,121.5\n")
    assert "s.csv, line 2: latitude 121.5 is outside -90 to 90" in refusal(locate, **given)


@pytest.mark.parametrize("method", ["kernel", "network"])
def test_uninformative_snps_are_harmless_and_unknown_samples_shape_nothing(method):
    counts = np.vstack([COUNTS, *(np.full(70, value) for value in (0, 2, -1))])
    options = {"method": method, "steps": 40, "width": 32, "layers": 2, "folds": 3, "min_mac": 0, "max_missing": 1}
    run = locate(**files(counts=counts), **options)
    assert np.isfinite(predicted(run)).all() and metrics(run)["mean_error"] < 0.6 * metrics(run)["centroid_mean_error"]
    counts[:, 1:9], counts[:, 9] = 1, -1
    other = predicted(locate(**files(counts=counts), **options))
    assert other[0] == pytest.approx(predicted(run)[0], rel=1e-5) and np.isnan(other[9]).all()


def test_with_shuffled_places_no_method_beats_the_centroid():
    found = metrics(locate(**files(np.random.default_rng(2).permutation(GRID)), method="auto", steps=40, width=32))
    assert min(found[f"{name}mean_error"] for name in ("", "kernel_", "network_")) > 0.95 * found["centroid_mean_error"]


def test_the_radius_for_a_new_site_is_calibrated_on_held_out_sites():
    rng = np.random.default_rng(0)
    centres = rng.uniform((0, 40), (20, 55), (56, 2))
    drift = np.clip(demo.simulate(centres, 800, rng, 1.0) / 2, 0.1, 0.9)
    places = np.repeat(centres, 5, 0)
    run = locate(**files(places, rng.binomial(2, np.repeat(drift, 5, 1)), hidden=100))
    errors = EARTH.distance(EARTH.points(predicted(run)[:, :2]), EARTH.points(places[:100]))
    known = np.array([float(row["radius_90_known_site"]) for row in table(run / "predictions.tsv")])
    assert np.mean(errors <= predicted(run)[:, 2]) > 0.75 > 0.4 > np.mean(errors <= known)
    assert metrics(run)["new_site_mean_error"] > 2 * metrics(run)["mean_error"]


@pytest.mark.parametrize("method", ["kernel", "network"])
def test_a_ring_around_the_pole(method):
    places = np.column_stack([np.random.default_rng(0).uniform(-180, 180, 80), np.full(80, 80)])
    counts = demo.simulate(EARTH.points(places), 500, np.random.default_rng(0), 1.0)
    run = locate(
        **files(places, counts),
        method=method,
        steps=60,
        width=32,
        layers=2,
        folds=3,
        sample_weights="density",
        learning_rate=0.003,
    )
    # The centroid, which is the pole, is 1,112 km from every sample.
    assert (np.abs(predicted(run)[:, 1] - 80) < 4).all() and metrics(run)["mean_error"] < 0.4 * 1112
    assert EARTH.distance(*EARTH.points(np.array([[179.5, 0], [-179.5, 0]]))) == pytest.approx(111.2, abs=0.1)


@pytest.mark.parametrize("method", ["kernel", "network"])
def test_a_saved_model_matches_a_query_to_its_snps(method):
    run = locate(**files(GRID * 1000), coordinates="planar", method=method, steps=30, width=32, layers=2, folds=2)
    plain, turned = sites(COUNTS[:, :10]), [(pos, "G", "A", calls) for pos, _, _, calls in sites(2 - COUNTS[:, :10])]
    same = locate(model=run.path, steps=0, genotypes=vcf((plain[:200] + turned[200:])[::-1], NAMES[:10], "q.vcf"))
    assert predicted(same) == pytest.approx(predicted(run), rel=1e-4)
    fewer = locate(
        model=run.path, steps=0, genotypes=vcf([*turned[50:], (3, "A", "T", plain[0][3])], NAMES[:10], "q.vcf")
    )
    assert np.abs(predicted(fewer) - predicted(run))[:, :2].mean() < 600
    assert "other alleles in the file | 1 |" in fewer.report and "absent | 0 |" not in fewer.report
    assert "none of the model's SNPs" in refusal(
        locate, model=run.path, genotypes=vcf([(900, "A", "G", ["0/1"])], ["a"])
    )


def test_a_mislabelled_sample_is_flagged():
    places, far = GRID.copy(), int(GRID.sum(1).argmin())
    places[far] = 20, 55
    run = locate(**files(places, hidden=0))
    assert NAMES[far] in [row["sampleID"] for row in table(run / "cross_validation.tsv") if row["disagrees"] == "1"]


@given(st.integers(0, 999), st.integers(3, 12), st.sampled_from([0.01, 1.0]))
def test_leave_one_out_equals_fitting_again(seed, count, noise):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(count, 7)), rng.normal(size=(count, 2))
    solver = kernel.LeaveOneOut(x @ x.T)
    _, residuals = solver.solve(solver.vectors.T @ y, noise)
    for row in range(count):
        a, b = np.delete(x, row, 0), np.delete(y, row, 0)
        centred = a - a.mean(0)
        slopes = np.linalg.solve(centred.T @ centred + noise * solver.variance * np.eye(7), centred.T @ b)
        assert y[row] - b.mean(0) - (x[row] - a.mean(0)) @ slopes == pytest.approx(residuals[row], abs=1e-6)


@pytest.mark.parametrize("kind", ["density", "histogram"])
def test_crowded_samples_weigh_less(kind):
    weights = EARTH.weights(EARTH.points(np.vstack([np.tile([5.0, 45], (50, 1)), [[18, 54]]])), kind)
    assert weights.mean() == pytest.approx(1) and weights[-1] > 10 * weights[0]


@given(st.lists(st.integers(0, 9), min_size=8).filter(lambda groups: len(set(groups[1:])) > 3), st.integers(0, 99))
def test_folds_keep_groups_together_and_test_each_sample_once(groups, seed):
    folds = IndexSet.k_fold(len(groups), 3, groups=groups, predict=[0], seed=seed)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(1, len(groups)))
    for split in (*folds, IndexSet.by_group(groups, predict=[0], seed=seed)):
        sides = [{groups[row] for row in split.get_split(name)} for name in ("train", "val", "test")]
        assert all(sides) and sum(map(len, sides)) == len(set(groups[1:]))


def test_the_published_pipeline():
    calls, places, split = COUNTS.astype("i1"), GRID, IndexSet(train=[9, 2, 5, 7, 1], test=[3, 0, 4])
    for values in (calls, calls.astype("f4") / 2):
        found = build_genotype_table(values, "cpu")
        assert found.is_contiguous() and found.numpy().dtype == values.dtype and (found.numpy() == values.T).all()
    loader = index_batches(places, split, "train", 2, sample_weights=[90, 20, 50, 70, 10])
    epochs = [[rows.tolist() for rows, *_ in loader] for _ in range(4)]
    assert {len(epoch) for epoch in epochs} == {2} and len(set(map(str, epochs))) > 1
    assert all((w == 10 * rows).all() and torch.equal(xy, torch.tensor(places).float()[rows]) for rows, xy, w in loader)
    assert [rows.tolist() for rows, _ in index_batches(places, split, "test", 2, training=False)] == [[3, 0], [4]]
    assert [len(rows) for rows, _ in index_batches(places, split, "train")] == [5]
    assert "0 and 0 rows" in refusal(index_batches, places, split, "val")
    assert "5 and 5 and 1 rows" in refusal(index_batches, places, split, "train", 2, [1])
    assert "sample 2 is listed twice" in refusal(IndexSet, [1, 2], [2])
    loaders = array_batches(
        calls.T[:7], places[:7], calls.T[7:12], places[7:12], calls.T[12:15], places[12:15], batch_size=4
    )
    assert [[(len(x), x.dtype) for x, _ in loader] for loader in loaders] == [
        [(n, torch.float32) for n in sizes] for sizes in ([4], [4, 1], [3])
    ]


def test_the_flip_touches_only_0_and_1():
    values = np.tile(np.array([0, 1, 2, -1, 1.5], "f4"), (4000, 1))
    assert flip_genotypes(values, 1)[0].tolist() == [1, 0, 2, -1, 1.5]
    found = flip_genotypes(torch.tensor(values), generator=torch.Generator().manual_seed(0)).numpy()
    assert (found != values).mean(0) == pytest.approx([0.05, 0.05, 0, 0, 0], abs=0.015)


def test_gps_scatter_does_not_hide_shared_sites():
    places = np.repeat(GRID[:14], 5, 0) + np.random.default_rng(0).normal(0, 1e-4, (70, 2))
    assert "at 12 sampling sites" in (run := locate(**files(places))).report and "new_site_mean_error" in metrics(run)


def test_too_few_samples_give_no_coverage():
    assert metrics(locate(**files(hidden=60)))["coverage_90"] is None


@pytest.mark.parametrize(
    "text",
    [
        "X,sampleID,Longitude (WGS84),Latitude (WGS84)\n1,a,10,50\n2,e\u0301,11,51\n",
        '"sampleID"\t"x"\t"y"\n"1"\t"a"\t10\t50\n"2"\t"é"\t11\t51\n',
        "The sample list\nsample  lon lat\na 10  50\né 11 51 \n",
    ],
    ids=["row numbers", "R's row names", "spaces"],
)
def test_sample_tables_from_other_programs(text):
    Path("s.txt").write_text(text, encoding="utf-8")
    assert read_places([Path("s.txt")], ["a", "é"], True).known.tolist() == [[10, 50], [11, 51]]


@pytest.mark.parametrize(
    "text",
    ["FID IID PAT MAT SEX PHENOTYPE s1_G s2_A\nf a 0 0 1 -9 0 1\nf b 0 0 2 -9 2 NA\n", ",pop,s1,s2\na,1,0,1\nb,2,2,\n"],
    ids=["PLINK's raw", "R's matrix"],
)
def test_genotype_tables_from_other_programs(text):
    Path("g.txt").write_text(text)
    found = read("g.txt")
    assert (found.samples, found.calls.tolist()) == (["a", "b"], [[0, 120], [60, -1]])
    swapped = stored.match([stored.Site("1", 5, name, "A", "G") for name in ("s1", "s2")], found)[1]
    assert swapped.tolist() == [False, "_A" in text]
    Path("g.txt").write_text(text[:-4])
    assert "line 3: has fewer cells" in refusal(read, "g.txt", "cut")


def test_joined_vcfs_with_their_samples_in_another_order_are_refused():
    parts = [Path(vcf(sites(COUNTS[:2, :2]), names)).read_text() for names in ("ab", "ba")]
    Path("g.vcf").write_text("".join(parts))
    assert "line 10: starts another VCF" in refusal(read, "g.vcf")


def test_a_bad_call_is_named_where_the_header_declares_nothing():
    Path("g.vcf").write_text("#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b\nchr 9 . A G . . . GT:DP ./%:1 1:2\n")
    assert "g.vcf, line 2: is damaged" in refusal(read, "g.vcf")
