import ast
import doctest
import os
import re
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, fasta, protein, table, write_rows

import genolib
from genolib import annotation, cli, compare, datasets, geography, lm, properties

SOURCES = sorted(ROOT.glob("genolib/*/**/*.py"))
CONDA_NAMES = {
    "nbconvert-core": "nbconvert",
    "pytorch": "torch",
    "python-duckdb": "duckdb",
    "matplotlib-base": "matplotlib",
    "huggingface_hub": "huggingface-hub",
}


@pytest.fixture
def known():
    genome, genes = datasets.ecoli()[1], [gene for gene in datasets.ecoli_genes() if gene.stop < 150_000]
    Path("known").mkdir()
    fasta(Path("known/a.fna"), {"a": genome[:150_000]})
    rows = (f"a\t.\tCDS\t{gene.start + 1}\t{gene.stop}\t.\t{'+-'[gene.reverse]}\t0\t\n" for gene in genes)
    Path("known/a.gff3").write_text("".join(rows))


def test_environment_and_constraints_are_in_step_with_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    environment = yaml.safe_load((ROOT / "environment.yml").read_text())
    *conda, pip = environment["dependencies"]
    conda = [re.sub(r"^[\w-]+", lambda name: CONDA_NAMES.get(name[0], name[0]), line) for line in conda[1:]]
    wanted = project["dependencies"] + project["optional-dependencies"]["lab"]
    assert {*conda, *pip["pip"]} - {"pip", "-e ."} == set(wanted)
    assert environment["channels"] == ["conda-forge", "nodefaults"]
    pins = (ROOT / "constraints.txt").read_text().lower().replace("_", "-").splitlines()
    names = {line.split(">")[0] for line in wanted + project["optional-dependencies"]["test"]}
    assert names <= {line.split("==")[0] for line in pins}
    assert "torch==2.13.0" in pins


@pytest.mark.parametrize("before", ["pass", "gc.disable()", "gc.freeze()"])
def test_lazy_imports_leave_the_garbage_collector_as_it_was(before):
    state = "(gc.isenabled(), gc.get_freeze_count() > 0)"
    code = f"import gc; from genolib import lm; {before}; was = {state}; lm.TrainSettings; assert {state} == was"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_checking_parameters_does_not_import_torch():
    code = "import sys; from genolib import lm; lm.TrainSettings(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("package", [genolib, lm, annotation, properties, geography, compare])
def test_public_names_exist_and_are_documented(package):
    manual = "".join(file.read_text() for file in ROOT.glob("docs/*.md"))
    for name in package.__all__:
        assert getattr(package, name).__name__ == name
        assert re.search(rf"[`.]{name}\b", manual), name


def test_imports_run_one_way():
    below = {
        "io": [],
        "datasets": ["io"],
        "run": ["io"],
        "training": ["io", "run"],
        "dna": [],
        "native": [],
        "lm": ["io", "run", "training", "datasets", "dna", "native"],
        "annotation": ["io", "run", "training", "datasets", "dna", "native", "lm"],
        "properties": ["io", "run", "training", "datasets", "dna", "lm"],
        "compare": ["io", "run", "lm"],
        "geography": ["io", "run", "training", "datasets"],
    }
    for file in SOURCES:
        home = file.relative_to(ROOT).parts[1]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("genolib"):
                used = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                assert set(used) <= {"errors", "_lazy", home, *below[home]}, file


@pytest.mark.parametrize("file", [file for file in SOURCES if ">>> " in file.read_text()], ids=lambda file: file.stem)
def test_docstring_examples(file):
    assert doctest.testmod(import_module(f"genolib.{file.parent.name}.{file.stem}")).failed == 0


@pytest.mark.parametrize(
    "page", [p for p in sorted(ROOT.glob("docs/*.md")) if "```python" in p.read_text()], ids=lambda p: p.stem
)
def test_examples_in_the_docs_run(page, mixed, known):
    mixed.rename("genes.fa")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})


def run_shell(page):
    cli.main(["init", "."])
    (script,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    subprocess.run(["bash", "-ec", script], check=True, env=os.environ | {"PATH": path, "QUICK": "-p steps 20"})


def test_the_sweep_in_the_docs():
    run_shell("compare.md")
    assert "They differ in learning_rate." in Path("sweep.html").read_text()


def test_the_chain_in_the_docs(known):
    fasta(Path("new.fna"), {"new": datasets.ecoli()[1][400_000:415_000]})
    write_rows("measurements.csv", ["sequence", "simulated"], [(protein(20, n), n / 7) for n in range(100)])
    run_shell("chain.md")
    ids = re.findall("ID=([^;]+)", Path("called/genes.gff3").read_text())
    assert len(ids) > 5 and [row["id"] for row in table(Path("predicted/predictions.tsv"))] == ids
