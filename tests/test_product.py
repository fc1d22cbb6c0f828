"""Comparing and repeating runs, the genolib command, limits, and users' text."""

import gzip
import lzma
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from helpers import ROOT, metrics, refusal, table, train

from genolib import cli, compare, lm
from genolib.io import sequences, tables, text
from genolib.run import report


def compared(**settings):
    run = compare.start(compare.CompareSettings(**settings))
    result = compare.collect(run)
    run.report = repr(result.summary())
    run.finish(result.metrics, result.headline)
    return run


def test_runs_are_compared_by_what_differs_and_unfinished_ones_are_marked(genome):
    fast, slow = (train(sequences=genome, learning_rate=rate, out_dir=f"it's [a]/x={rate}") for rate in (0.01, 0.001))
    (slow / "metrics.json").unlink()
    with (slow / "history.jsonl").open("a") as file:
        file.write('{"step": 7, "validation_lo')
    run = compared(runs="it's [a]")
    rows = table(run / "runs.tsv")
    assert [(row["status"], row["learning_rate"]) for row in rows] == [("unfinished", "0.001"), ("finished", "0.01")]
    assert "steps" not in rows[0] and not rows[0]["bits_per_base"] and float(rows[0]["best_validation"]) > 0
    assert float(rows[1]["bits_per_base"]) == pytest.approx(metrics(fast)["bits_per_base"])
    assert "Figure: Validation" in run.report and "holds no run" in refusal(compared, runs=genome)


def test_with_no_runs_two_are_made():
    assert metrics(compared()) == metrics(compared()) == {"runs": 2, "unfinished": 0}


def test_params_yaml_repeats_a_run_and_tells_of_a_changed_input(genome):
    first = train(sequences=genome)
    wanted, given = metrics(first), vars(lm.TrainSettings.from_file(first / "params.yaml"))
    shutil.rmtree("runs")
    again = train(**given)
    assert (
        metrics(again) | {"bases_per_second": 0} == wanted | {"bases_per_second": 0} and "changed" not in again.report
    )
    genome.write_text(genome.read_text() + "ACGT\n")
    assert "sequences changed since the run that this one repeats" in train(**given).report


def test_init_overwrites_nothing():
    Path("w/params").mkdir(parents=True)
    Path("w/params/lm.yaml").write_text("mine")
    cli.main(["init", "w"])
    assert Path("w/params/lm.yaml").read_text() == "mine"
    assert {file.name for file in Path("w").glob("*/*")} == {
        file.name for kind in ("notebooks/*.ipynb", "params/*") for file in ROOT.glob(kind)
    }


def test_a_report_is_one_file_without_code_or_anything_to_load():
    cli.main(["report", shutil.copy(ROOT / "notebooks/02_train_lm.ipynb", "r.ipynb")])
    page = Path("r.html").read_text()
    assert "held-out bases the model needs" in page and page.count("data:image/png") == 3
    assert not re.search(r"<script|<link|(src|href)=\"(?!data:)|from_notebook|Step 0", page)
    notebook = nbformat.read("r.ipynb", 4)
    notebook.cells[-1].execution_count = None
    nbformat.write(notebook, "r.ipynb")
    with pytest.raises(SystemExit, match="has not been run to its end"):
        cli.main(["report", "r.ipynb"])


def test_users_text_stays_text():
    assert "<b>" not in report.Table(["<b>"], [["<b>"]])._repr_html_() + report.Text("<b>")._repr_html_()
    picture = report.Picture()
    report.label(picture.axes[0], r"$\nonsense$", "x", "y")
    assert picture._repr_png_().startswith(b"\x89PNG")
    tables.write_table(Path("t.tsv"), ["=a", "b"], [["=1+1", -2.5], ["x\ty", "@z"]])
    assert table(Path("t.tsv")) == [{"'=a": "'=1+1", "b": "-2.5"}, {"'=a": "x\ty", "b": "'@z"}]


@pytest.mark.parametrize(
    ("module", "limit", "content", "words"),
    [
        (sequences, "LONGEST_RECORD", b">a\n" + b"ACGT\n" * 300, "line 1: a has over 1,000 bases"),
        (text, "LONGEST_LINE", b"sequence\n" + b"A" * 2000, "has a line of over 1,000 bytes"),
        (tables, "MOST_COLUMNS", gzip.compress(b"sequence" + b",x" * 1000 + b"\n"), "has over 1,000 columns"),
        (text, "FREE_EXPANSION", lzma.compress(b">a\n" + b"A" * 2_000_000), "unpacks to over 1,000 times its size"),
    ],
    ids=range(4),
)
def test_input_beyond_a_limit_is_refused(module, limit, content, words, monkeypatch):
    Path("input").write_bytes(content)
    monkeypatch.setattr(module, limit, 1000)
    assert words in refusal(list, sequences.read_dna(Path("input")))
