import bz2
import gzip
import lzma
from pathlib import Path

import duckdb
import pytest
from helpers import dna, refusal
from hypothesis import given
from hypothesis import strategies as st

from genolib.io import paths, tables, text
from genolib.io.sequences import read_dna, write_fasta

WANTED = [("a", "ACGTACGTAC"), ("b", "GGCCNNTT")]
FASTA = ">a first\nACGTA\nCGTAC\n>b\nGGCCNNTT\n"
FASTQ = "@a first\nACGTACGTAC\n+\nIIIIIIIIII\n@b\nGGCCNNTT\n+\n@IIIIIII\n"
GENBANK = "".join(
    f"LOCUS       {name:<16} {len(bases):>11} bp    DNA     linear   BCT 01-JAN-2020\n"
    f"DEFINITION  Café.\nORIGIN\n        1 {bases.lower()}\n//\n"
    for name, bases in WANTED
)
CSV = "id,sequence\na,ACGTACGTAC\nb,GGCCNNTT\n"
SAVED = {
    "plain": str.encode,
    "windows": lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda t: t.replace("\n", "\r").encode("cp1252"),
    "utf-16": lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 unmarked": lambda t: t.encode("utf-16-le"),
    "blank lines": lambda t: f"\n\n{t}\n\n".encode(),
    "no last newline": lambda t: t.rstrip().encode(),
    "gzip": lambda t: gzip.compress(t.encode()),
    "bzip2": lambda t: bz2.compress(t.encode()),
    "xz": lambda t: lzma.compress(t.encode()),
}


def read(content, name="in.txt"):
    path = Path(name).absolute()
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [(record.id, record.sequence.decode().upper()) for record in read_dna(path)]


@pytest.mark.parametrize("save", SAVED)
@pytest.mark.parametrize("content", [FASTA, FASTQ, GENBANK, CSV], ids=["fasta", "fastq", "genbank", "csv"])
def test_every_format_as_people_save_it(content, save):
    assert read(SAVED[save](content)) == WANTED


@pytest.mark.parametrize(
    "content",
    [
        "My sequences\n\n ID ;Sequence \na;ACGTA CGTAC\n;\nb;GGCCNNTT;\n",
        'sequence\tnote\tid\n"ACGTA\nCGTAC"\tx, y\ta\nGGCCNNTT\t\tb\n',
        "id,sequence\na,ACGTACGTAC\n\ufeffid,sequence\nb,GGCCNNTT\n",
        "; a comment with a > in it\n>a\nACGTA CGTAC \n\n;another\n\ufeff> b\nGGCC--NNTT",
    ],
)
def test_untidy_files(content):
    assert read(content) == WANTED


def test_parquet_in_a_path_that_looks_like_a_glob():
    Path("id=1").mkdir()
    duckdb.sql(
        "COPY (FROM (VALUES ('a', 'ACGTACGTAC'), ('b', 'GGCCNNTT'), ('c', NULL)) t(id, Sequence)) TO 'x.parquet'"
    )
    Path("x.parquet").rename("id=1/it's [1].parquet")
    assert read(None, "id=1/it's [1].parquet") == [*WANTED, ("c", "")]


def test_a_plain_file_named_gz():
    assert read(FASTA, "in.fa.gz") == WANTED


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot be read"),
        ("", "is empty"),
        (">a\n>b\n", "no bases"),
        (gzip.compress(f">a\n{dna(5000)}\n".encode())[:-200], "damaged"),
        (bytes.fromhex("1f8b08040000000000ff0600424302001b00") + b"x" * 40, "end marker"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        (b"PAR1 and nothing else", "damaged Parquet"),
        (b"PK\x03\x04", "zip"),
        ("##gff-version 3\nchr\t.\tCDS\t1\t9\t.\t+\t0\tID=a\n", "GFF3 file with no sequences"),
        (">p\nMKTAYIAKQRQISFVKSHFSRQLEERLGLIEVQ*\n", "looks like protein"),
        (">a\nACGT\nAC5T\n", "line 3: a has '5' at position 7"),
        (">a x\nACGT\n>a y\nACGT\n", "line 3: the id 'a' is already used at line 1"),
        (">\nACGT\n", "line 1: the record has no id"),
        (FASTQ[:-6], "read 2"),
        (GENBANK[:-3], "ends without //"),
        (GENBANK.replace("acgtacgtac", "acgt"), "line 1"),
        ("id,sequence\na,ACGT,extra\n", "line 2: has 3 cells"),
        ('id,sequence\na,"ACGT\nb,ACGT\n', "line 2"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_files_get_one_line_with_the_name(content, words):
    message = refusal(read, content)
    assert message.startswith("in.txt")
    assert words in message


def test_a_table_without_sequences_lists_its_columns():
    assert "no `sequence` column, only name, size" in refusal(read, "name,size\na,1\n", "in.csv")


@given(st.lists(st.text("ACGTNacgtu", min_size=1, max_size=200), min_size=1, max_size=6), st.integers(24, 90))
def test_fasta_round_trip_at_any_block_size(tmp_path_factory, sequences, block):
    path = tmp_path_factory.mktemp("fasta") / "x.fa"
    write_fasta(path, [(f"é{number} {'long > name ' * 9}", sequence) for number, sequence in enumerate(sequences)])
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK", block)
        assert [(r.id, r.sequence.decode()) for r in read_dna(path)] == [(f"é{n}", s) for n, s in enumerate(sequences)]


def test_written_tables_keep_text_as_text(tmp_path):
    tables.write_table(tmp_path / "t.tsv", ["id", "score"], [("=1+1", -0.5), ("0012", None), ("a\tb", float("nan"))])
    rows = [cells for _, cells in tables.read_table(tmp_path / "t.tsv", ["id"]).rows]
    assert rows == [["'=1+1", "-0.5"], ["0012", ""], ["a\tb", ""]]


def test_paths_lists_and_globs(tmp_path, monkeypatch):
    for name in ("b.fa", "a.fa", "c[1].fa", "notebooks/x"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    wanted = [tmp_path / name for name in ("c[1].fa", "a.fa", "b.fa")]
    assert paths.expand(["c[1].fa", "*.fa"]) == wanted
    monkeypatch.chdir("notebooks")
    assert paths.expand(["c[1].fa", "*.fa"]) == wanted
    assert refusal(paths.expand, "*.gb").startswith("*.gb: no such file")
