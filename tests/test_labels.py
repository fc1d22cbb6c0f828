"""The label store, the splits and the token caches. All sequences are simulated."""

import random
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import pytest
import torch
from helpers import dna, protein, refusal, table, write_rows
from hypothesis import given
from hypothesis import strategies as st

from genolib import properties
from genolib.io import tables
from genolib.properties import homology, tokens

SEQUENCES = [protein(30, seed) for seed in range(80)]
ROWS = [[sequence, n % 2, n / 8] for n, sequence in enumerate(SEQUENCES)]
HEADER = ["sequence", "binds", "melts"]


def load(rows=None, header=HEADER, **settings):
    if rows is not None:
        settings["data"] = write_rows("t.csv", header, rows)
    run = properties.start(properties.PropertySettings(encoder="onehot", **settings))
    try:
        data = properties.load_data(run)
    finally:
        run.close()
    run.report, run.data = repr(data.summary()), data
    return run


def labels(run):
    with duckdb.connect(run / "labels.duckdb", read_only=True) as database:
        return {
            (s, t): label for s, t, label in database.sql("SELECT sequence, task_name, label FROM samples").fetchall()
        }


def splits(run):
    return {row["sequence"]: row["split"] for row in table(run / "splits.tsv")}


def database(
    samples,
    tasks=(("binds", "bool", "sequence_binary", 2, "bce"), ("melts", "Float", "sequence_regression", None, "mse")),
):
    Path("it's.duckdb").unlink(missing_ok=True)
    with duckdb.connect("it's.duckdb") as made:
        made.execute("CREATE TABLE tasks (task_name TEXT, dtype TEXT, head_type TEXT, num_classes INT, loss TEXT)")
        made.execute("CREATE TABLE samples (sequence TEXT, task_name TEXT, label DOUBLE)")
        made.execute("BEGIN")
        for name, rows in (("tasks", tasks), ("samples", samples)):
            made.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        made.execute("COMMIT")
    return "it's.duckdb"


LONG = [(row[0], task, row[at]) for row in ROWS for at, task in ((1, "binds"), (2, "melts"))]
WANTED = {(sequence, task): label for sequence, task, label in LONG}


def workbook(rows):
    """The least that makes an xlsx file."""
    space, kinds = "http://schemas.openxmlformats.org", "officeDocument/2006/relationships"
    cell = lambda x: f'<c t="inlineStr"><is><t>{x}</t></is></c>' if isinstance(x, str) else f"<c><v>{x}</v></c>"  # noqa: E731
    link = f'<Relationships xmlns="{space}/package/2006/relationships">'
    link += f'<Relationship Id="r" Type="{space}/{kinds}/%s" Target="%s"/></Relationships>'
    with zipfile.ZipFile("t.xlsx", "w") as file:
        file.writestr("_rels/.rels", link % ("officeDocument", "xl/workbook.xml"))
        file.writestr("xl/_rels/workbook.xml.rels", link % ("worksheet", "worksheets/s.xml"))
        file.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns:r="{space}/{kinds}"><sheets><sheet name="s" r:id="r"/></sheets></workbook>',
        )
        body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        file.writestr("xl/worksheets/s.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>")
    return "t.xlsx"


def test_every_form_gives_the_same_labels():
    german = "Messungen\n Sequence ;BINDS;melts\n" + "".join(
        f"{s};{['FALSCH', 'WAHR'][a]};{str(b).replace('.', ',')}\r\n" for s, a, b in ROWS
    )
    Path("g.csv").write_bytes(german.replace("BINDS", "binds").encode("utf-16"))
    duckdb.sql(f"COPY (FROM '{write_rows('w.csv', HEADER, ROWS)}') TO 'w.parquet'")
    apart = [
        write_rows(f"{task}.csv", ["seq", "label"], [(s, x) for s, t, x in LONG if t == task]) for task in HEADER[1:]
    ]
    long = write_rows("l.csv", ["sequence", "Task", "Value"], LONG)
    for data in ("w.csv", "g.csv", "w.parquet", apart, long, workbook([["A title"], HEADER, *ROWS]), database(LONG)):
        run = load(data=data)
        assert labels(run) == WANTED, data
        assert [task.dtype for task in run.data.cache.tasks] == ["bool", "float"]
    assert labels(load(data=run / "labels.duckdb")) == WANTED


def test_types_are_inferred_and_can_be_set():
    header = ["id", "sequence", "place", "grade", "remark", "it's; DROP TABLE x"]
    rows = [
        [f"p{n}", s, ["Nucleus", "nucleus", "Wall", "U"][n % 4], 1 + n % 3, f"r{n}", "yes" if n % 2 else "No"]
        for n, s in enumerate(SEQUENCES)
    ]
    run = load(rows, header, missing_labels="u")
    found = {task.task_name: (task.kind, task.classes) for task in run.data.cache.tasks}
    assert found == {
        "place": ("classes", ("Nucleus", "Wall")),
        "grade": ("classes", ("1", "2", "3")),
        header[-1]: ("bool", ()),
    }
    assert "Not used as tasks: remark" in run.report
    assert [task.kind for task in load(rows, header, tasks=["Grade:float"]).data.cache.tasks] == ["number"]
    assert "has no labels for 'grede'" in refusal(load, rows, header, tasks="grede")


def test_spellings_of_one_sequence_are_one_sequence():
    spellings = ["mktayiakx", "MKTAYIAKX*", "MKTA\nYIAKX", " MKT AYI\u00a0AKU", "MKTAYIAKJ"]
    plain = splits(load([*ROWS, ["MKTAYIAKX", 1, 2]]))
    run = load([*ROWS, *([spelling, 1, 2] for spelling in spellings)])
    assert splits(run) == plain and run.data.cache.facts["counts"]["changed"] == 10


@pytest.mark.parametrize("bad", ["MK0T", "MK*T"])
def test_a_bad_letter_is_named_or_skipped_and_counted(bad):
    rows = [*ROWS, [bad, 1, ""]]
    assert f"t.csv, line 82: {bad} has {bad[2]!r} at position 3" in refusal(load, rows)
    run = load(rows, skip_invalid=True)
    assert labels(run) == WANTED and run.data.cache.facts["counts"]["invalid"] == 1


def test_a_missing_label_is_missing_for_its_task_alone():
    extra = [("MKT", "binds", float("nan")), ("MKT", "melts", 1.5), ("MKV", "melts", None), ("MKV", "binds", 0.7)]
    wanted = WANTED | {("MKT", "melts"): 1.5, ("MKV", "binds"): 1}
    assert (
        labels(load(data=database(LONG + extra)))
        == labels(load([*ROWS, ["MKT", "NaN", 1.5], ["MKV", 1, ""]]))
        == wanted
    )


def test_conflicts_go_by_mean_or_majority_and_are_counted():
    run = load([*ROWS, ["MKT", 1, 1], ["MKT", 1, 2], ["MKT", 0, 6], ["MKV", 0, ""], ["MKV", 1, ""]])
    assert labels(run) == WANTED | {("MKT", "binds"): 1, ("MKT", "melts"): 3}
    assert {key: run.data.cache.facts["counts"][key] for key in ("conflicts", "ties")} == {"conflicts": 3, "ties": 1}


def test_whole_numbers_round_half_to_even_and_classes_are_checked():
    tasks, rows = (
        [("c", "int", "sequence_multiclass", 3, "ce")],
        [(s, "c", [0.5, 1.5, 2.5, 1][n % 4]) for n, s in enumerate(SEQUENCES)],
    )
    found = labels(load(data=database(rows, tasks)))
    assert [found[sequence, "c"] for sequence in SEQUENCES[:4]] == [0, 2, 2, 1]
    assert "c is 3 for MKT. Give a class from 0 to 2" in refusal(load, data=database([*rows, ("MKT", "c", 3)], tasks))
    assert "do not go together" in refusal(load, data=database(rows, [("c", "text", *tasks[0][2:])]))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([[s, 1, b] for s, _, b in ROWS], "test labels, all with one value"),
        ([[s, a if n < 2 else "", b] for n, (s, a, b) in enumerate(ROWS)], "0 validation and"),
        ([*ROWS, ["MKT", 1, "<0.1"]], "line 82: melts is '<0.1', not a finite number"),
        ([*ROWS, ["MKT", "maybe", 1]], "line 82: binds is 'maybe', not true or false"),
    ],
)
def test_unusable_tasks_are_refused(rows, words):
    assert words in refusal(load, rows)


def test_adding_a_sequence_moves_no_other():
    before, after = splits(load(ROWS)), splits(load([["AAAA", 1, 1], *ROWS]))
    assert after.items() > before.items() and set(before.values()) == {"train", "validation", "test"}


@pytest.mark.parametrize("split", ["hash", "shuffle", "cluster"])
def test_sequences_that_differ_past_the_cut_stay_together(split):
    found = splits(load([[s + tail, a, b] for s, a, b in ROWS for tail in ("A", "WW")], max_length=30, split=split))
    assert all(found[sequence + "A"] == found[sequence + "WW"] for sequence in SEQUENCES)


def test_the_published_split_and_cache():
    rows = [*ROWS, ["MKTX", 1, ""], ["A" * 3000, "", 2]]
    run = load(rows, split="shuffle", seed=1, export_cache=True)
    order = sorted(row[0] for row in rows)
    random.Random(1).shuffle(order)
    assert [splits(run)[sequence] for sequence in order] == ["train"] * 65 + ["validation"] * 8 + ["test"] * 9
    cache = torch.load(run / "tokens.pt", weights_only=True)
    ids = [row.tolist() for part in cache["splits"].values() for row in part["input_ids"]]
    assert ids[order.index("MKTX")] == [149, 19, 14, 11, 23, 1] and len(ids[order.index("A" * 3000)]) == 2048
    train = cache["splits"]["train"]
    scaled = train["normalized_labels"][train["label_mask"][:, 1], 1]
    assert [scaled.mean(), scaled.std(correction=0)] == pytest.approx([0, 1], abs=1e-5)
    again = load(data=run / "tokens.pt")
    assert splits(again) == {sequence[:2046]: part for sequence, part in splits(run).items()}
    assert labels(again).items() > WANTED.items()


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_cache_runs_no_code():
    torch.save({"config": Payload()}, "tokens.pt")
    assert "tokens.pt: is no whole" in refusal(load, data="tokens.pt") and not Path("ran").exists()


def test_the_users_own_split():
    rows = [[*row, "Test" if n < 10 else "train"] for n, row in enumerate(ROWS)] + [[*ROWS[0], "train"]]
    run = load(rows, [*HEADER, "set"], split="column", split_column="set")
    assert {s for s, part in splits(run).items() if part == "test"} == set(SEQUENCES[1:10])
    assert "went to the earlier: 1" in run.report and "one was taken from train" in run.report


def mutated(sequence, share, seed, other=protein):
    keep, new = np.random.default_rng(seed).random(len(sequence)) > share, other(len(sequence), seed + 999)
    return "".join(a if kept else b for a, b, kept in zip(sequence, new, keep, strict=True))


def test_families_stay_together_by_alignment_or_by_table():
    rows = [
        [f"{family}.{n}", mutated(protein(120, family), 0.25, 9 * family + n), n % 2]
        for family in range(30)
        for n in range(3)
    ]
    Path("c.tsv").write_text("".join(f"{name[:-1]}0\t{name}\n" for name, *_ in rows))
    for options in ({}, {"clusters": "c.tsv"}):
        run = load(rows, ["id", "sequence", "binds"], split="cluster", **options)
        assert (
            len({(name[:-2], splits(run)[sequence]) for name, sequence, _ in rows}) == run.data.facts["clusters"] == 30
        )
        assert np.bincount(run.data.split).tolist() == [72, 9, 9]


@pytest.mark.parametrize(("alphabet", "make", "share"), [("protein", protein, 0.4), ("dna", dna, 0.1)])
def test_relatives_are_found_and_strangers_are_not(alphabet, make, share):
    targets = [make(200, seed) for seed in range(40)]
    queries = [mutated(targets[n], share, n, make) for n in range(10)] + [make(200, 100 + n) for n in range(10)]
    found = homology.have_relatives(*(list(map(tokens.encode, part)) for part in (queries, targets)), alphabet, 0.4)
    assert found.tolist() == [True] * 10 + [False] * 10


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_in_any_convention(cents, marks):
    cells = [f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in cents]
    found = tables.numbers(cells, "\t", "t")
    assert [found[cell] for cell in cells] == [value / 100 for value in cents]


def test_an_ambiguous_comma_is_refused():
    assert "may mark decimals or thousands" in refusal(tables.numbers, ["1,234", "7"], "\t", "t.tsv")
    assert tables.numbers(["1,234", "inf", "1e999"], ";", "t") == {"1,234": 1.234}


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (["ic50.csv", "ic90.csv"], ["ic50", "ic90"]),
        (["sol/data.csv", "tm/data.csv"], ["sol", "tm"]),
        (["sol_train.csv", "sol_test.csv", "exp.tm.csv"], ["exp.tm", "sol"]),
        (["train.csv", "test.csv"], ["value"]),
    ],
)
def test_columns_that_all_say_value_are_told_apart_by_their_files(files, wanted):
    for file in files:
        Path(file).parent.mkdir(exist_ok=True)
        write_rows(file, ["sequence", "value"], [row[::2] for row in ROWS])
    assert [task.task_name for task in load(data=files).data.cache.tasks] == wanted


def test_labels_that_look_missing_or_like_words():
    header = ["sequence", "plus", "level", "yield", "Tm (+Ca)", "Tm (-Ca)", "assay", "score", "split"]
    rows = [
        [
            s,
            "+-"[n % 2],
            ["none", "low", "high"][n % 3],
            f"{n % 20 * 5}%",
            -999.0 if n < 8 else n,
            n,
            "ELISA",
            n / 3,
            "test",
        ]
        for n, s in enumerate(SEQUENCES)
    ]
    run = load(rows, header, missing_labels=[-999])
    cache = run.data.cache
    found = {
        task.task_name: (task.kind, int((~np.isnan(x)).sum()))
        for task, x in zip(cache.tasks, cache.labels.T, strict=True)
    }
    numbers = dict.fromkeys(["yield", "Tm (-Ca)", "score"], ("number", 80))
    assert found == numbers | {"plus": ("bool", 80), "level": ("classes", 80), "Tm (+Ca)": ("number", 72)}
    assert cache.facts["ignored"] == ["split", "assay"] and cache.facts["counts"]["missing"] == 8


def test_each_table_has_its_own_decimal_mark():
    Path("a.csv").write_text("sequence;kd\n" + "".join(f"{s};1,{100 + n}\n" for n, s in enumerate(SEQUENCES)))
    found = labels(load(data=["a.csv", write_rows("b.csv", ["sequence", "kd"], [["MKT", "9.153"]])]))
    assert (found["MKT", "kd"], found[SEQUENCES[0], "kd"]) == (9.153, 1.1)
