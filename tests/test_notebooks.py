import ast
import dataclasses
import json
import re
from pathlib import Path

import papermill as pm
import pytest
import yaml
from helpers import ROOT, TINY, metrics, outputs, papermill, train, use

from genolib import annotation, compare, geography, lm, properties

NOTEBOOKS = {
    "01_prepare_corpus": (lm.CorpusSettings, "corpus"),
    "02_train_lm": (lm.TrainSettings, "lm"),
    "03_use_lm": (lm.UseSettings, "use_lm"),
    "04_annotate_cds": (annotation.CdsSettings, "cds"),
    "05_predict_properties": (properties.PropertySettings, "properties"),
    "06_locate_samples": (geography.LocateSettings, "locate"),
    "07_compare_runs": (compare.CompareSettings, "compare"),
}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_every_parameter_is_listed_with_help_and_its_default(name):
    kind, params = NOTEBOOKS[name]
    listed = pm.inspect_notebook(ROOT / "notebooks" / f"{name}.ipynb")
    assert listed.keys() == {field.name for field in dataclasses.fields(kind)}
    assert all(entry["help"] for entry in listed.values())
    # The notebook differs from the full run only in being short, and the params file only in being full.
    short = {key: ast.literal_eval(entry["default"]) for key, entry in listed.items()}
    full = short | yaml.safe_load((ROOT / "params" / f"{params}.yaml").read_text())
    assert kind(**full) == kind() == kind(**{key: value for key, value in short.items() if "steps" not in key})


@pytest.mark.parametrize("file", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda file: file.stem)
def test_notebooks_are_executed_plain_and_free_of_local_paths(file):
    assert file.stem in NOTEBOOKS
    cells = [cell for cell in json.loads(file.read_text())["cells"] if cell["cell_type"] == "code"]
    assert all(cell["execution_count"] for cell in cells)
    tree = ast.parse("\n".join("".join(cell["source"]) for cell in cells))
    assert not any(isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda) for node in ast.walk(tree))
    for output in (output for cell in cells for output in cell["outputs"]):
        assert not re.search(r"(?<![\w<.)])/\w+/", "".join(output.get("text") or output["data"]["text/plain"]))


def test_the_fine_tuning_params_are_valid():
    assert lm.TrainSettings.from_file(ROOT / "params/finetune.yaml").learning_rate < 1e-4


def test_a_misspelt_parameter_fails_in_one_line_before_any_work(tmp_path):
    assert papermill(tmp_path, stepz=5).wait() != 0
    (error,) = outputs(tmp_path)
    assert error["traceback"] == ["InputError: stepz: this notebook has no such parameter. Did you mean `steps`?"]
    assert not Path("runs").exists()


def test_a_run_from_notebooks_with_an_awkward_path(tmp_path, genome):
    for folder in ("run=1", "notebooks"):
        Path(folder).mkdir()
    genome.rename("run=1/a b é.fa")
    given = TINY | {"sequences": "run=1/a b é.fa", "learning_rate": "1e-3", "steps": 500}
    assert papermill(tmp_path / "notebooks", **given).wait() == 0
    (run,) = tmp_path.glob("runs/lm-*")
    shown = outputs(tmp_path / "notebooks")
    assert len(shown) <= 50
    assert f"{metrics(run)['bits_per_base']:.3f} bits per base" in str(shown[0])
    assert 5 < len(re.findall(r"Step \d+ of 500", Path("notebooks/terminal.txt").read_text())) <= 20
    assert train(**given).path == run


def test_the_demos_beat_their_baselines():
    found = metrics(use(demo_steps=300, phases=1, recovery_prompts=500))
    assert found["shuffled_bits_per_base"] > found["markov_bits_per_base"] > found["bits_per_base"]
    assert found["auroc"] > found["markov_auroc_high"]
    assert found["share_seen"] < 0.1
    (trained,) = map(metrics, Path("runs").glob("lm-*"))
    assert trained["bits_per_base"] < trained["markov_bits_per_base"] == pytest.approx(1.936, abs=0.001)
