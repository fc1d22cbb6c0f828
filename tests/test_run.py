import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import refusal

from genolib import lm
from genolib.io import paths
from genolib.run import progress, report
from genolib.run.folder import Input, Run


def start(inputs=(), **settings):
    named = {"sequences": [Input(Path(p).absolute(), paths.checksum(Path(p))) for p in inputs]}
    return Run("demo", lm.TrainSettings(**settings), named, ["model"])


def finished(**settings):
    run = start(**settings)
    with run.writing("model") as folder:
        folder.mkdir()
        (folder / "weights").write_text("w")
    run.finish({"score": 1}, "Done.")
    return run


def test_values_are_converted_by_their_declared_type():
    given = lm.TrainSettings(learning_rate="1e-3", steps="1e3", overwrite="False", batching="Sorted", sequences=None)
    assert given == lm.TrainSettings(learning_rate=0.001, steps=1000, batching="sorted")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("stepz: 5", "Did you mean `steps`?"),
        ("sequences: NO", "quotes"),
        ("out_dir: 0012", "quotes"),
        ("sequences: {a: b}", "plain text"),
        ("steps: 2.5", "whole number"),
        ("steps: yes", "whole number"),
        ("learning_rate: .nan", "a number"),
        ("k: 9", "from 1 to 8"),
        ("batching: pack", "Did you mean `packed`?"),
        ("overwrite: maybe", "neither true nor false"),
        ("width: 30", "multiple of 4"),
        ("a: [", "p.yaml, line"),
    ],
)
def test_bad_parameters(line, words):
    Path("p.yaml").write_text(line)
    assert words in refusal(lm.TrainSettings.from_file, "p.yaml")


def test_the_default_folder_follows_settings_and_contents():
    Path("a.fa").write_text("one")
    first = start(["a.fa"]).path
    assert first.parent == Path("runs").absolute()
    assert first == start(["a.fa"], checkpoint_every=7, processes=2).path != start(["a.fa"], seed=1).path
    Path("a.fa").write_text("two")
    assert start(["a.fa"]).path != first


def test_params_and_provenance_repeat_the_run():
    Path("a.fa").write_text("one")
    run = start(["a.fa"], sequences="*.fa", learning_rate="1e-5")
    assert yaml.safe_load((run / "params.yaml").read_text())["sequences"] == "a.fa"
    read = lm.TrainSettings.from_file(run / "params.yaml")
    assert read == lm.TrainSettings(sequences="a.fa", learning_rate=1e-5, inputs_were=read.inputs_were)
    facts = json.loads((run / "provenance.json").read_text())
    assert facts["inputs"]["sequences"]["a.fa"].startswith("7692c3ad")
    assert {"git_commit", "device", "threads", "seed"} < facts.keys()
    assert "torch" in facts["packages"]


def test_a_different_run_is_refused_and_overwrite_deletes_only_ours():
    finished(out_dir="out")
    Path("out/notes.txt").write_text("mine")
    assert "seed was 0, not 1" in refusal(start, out_dir="out", seed=1)
    Path("out/model/mine.txt").write_text("mine")
    assert "mine.txt: genolib did not write" in refusal(start, out_dir="out", seed=1, overwrite=True)
    Path("out/model/mine.txt").unlink()
    assert "is an input" in refusal(start, ["out/model"], out_dir="out", overwrite=True)
    start(out_dir="out", seed=1, overwrite=True)
    assert {p.name for p in Path("out").glob("[!.]*")} == {"notes.txt", "params.yaml", "provenance.json", "run.json"}


def test_a_users_file_with_an_outputs_name_is_safe():
    Path("out").mkdir()
    Path("out/params.yaml").write_text("mine")
    assert "did not write" in refusal(start, out_dir="out", overwrite=True)
    assert Path("out/params.yaml").read_text() == "mine"


def test_an_explicit_folder_survives_an_upgrade():
    record = finished(out_dir="out") / "run.json"
    old = json.loads(record.read_text()) | {"source": "older"}
    del old["identity"]["clip"]
    record.write_text(json.dumps(old))
    assert "reused. It was started by another version" in repr(start(out_dir="out"))
    record.write_text(json.dumps(old | {"format": 2}))
    assert "Upgrade" in refusal(start, out_dir="out")


def test_out_dir_that_cannot_be_written():
    Path("file").touch()
    assert refusal(start, out_dir="file/out").startswith("file/out: cannot be written")


def test_a_folder_in_use_is_refused():
    run = start(out_dir="out")
    code = (
        "from genolib import lm; from genolib.run.folder import Run;"
        "Run('demo', lm.TrainSettings(out_dir='out'), {'sequences': []}, [])"
    )
    assert (
        "in use by another run" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
    run.close()
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    paths.write_text(tmp_path / "a", "old")
    with pytest.raises(KeyboardInterrupt), paths.atomic(tmp_path / "a") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_progress_is_at_most_twenty_lines(capsys):
    bar = progress.Progress("Step", 10_000)
    for step in range(10_001):
        bar.update(step)
    lines = capsys.readouterr().err.splitlines()
    assert 10 < len(lines) <= 20
    assert lines[1].endswith("left")


def test_users_text_stays_text_in_reports():
    name = r"<script>$\oops{$"
    assert "<script>" not in report.Table([name], [[name]])._repr_html_() + report.warning(name)._repr_html_()
    picture = report.Picture()
    report.label(picture.axes[0], name, name, name)
    assert picture._repr_png_().startswith(b"\x89PNG")
