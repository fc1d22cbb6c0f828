import pytest
from helpers import dna, fasta


@pytest.fixture(autouse=True)
def fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GENOLIB_RUNS")


@pytest.fixture
def genome(tmp_path):
    """Simulated: a repeat that a tiny model can learn in a few steps."""
    return fasta(tmp_path / "genome.fa", {"chr": "ACGGTCATTG" * 600})


@pytest.fixture
def mixed(tmp_path):
    """Simulated records of unequal length."""
    return fasta(tmp_path / "mixed.fa", [dna(9 + n * n // 8, n).replace("T", "A") for n in range(60)])
