"""What `sequences` may name: sequence files, corpus folders, or one LongAlign folder."""

from collections.abc import Sequence
from pathlib import Path

from genolib.errors import InputError
from genolib.io import paths
from genolib.io.paths import shown
from genolib.lm import corpus, export
from genolib.run.folder import Input, Run, bundled


def inputs_of(named: paths.Paths, default: Path | None = None, *, longalign: bool = True) -> list[Input]:
    """Sequence files, corpus folders or a LongAlign folder, with their checksums."""
    if not named:
        return bundled([default] if default else [])
    found = []
    for path in paths.expand(named):
        folder = corpus.folder_of(path)
        if not longalign and export.folder_of(path):
            raise InputError(
                f"{shown(path)}: only notebook 02 takes a LongAlign folder. Name sequence files or a corpus."
            )
        if not folder and path.is_dir() and not export.folder_of(path):
            raise InputError(
                f"{shown(path)}: is no corpus or LongAlign folder. To read its files, use {shown(path)}/*.fa"
            )
        # A corpus carries its checksum, so a gigabase of it is not read just to start.
        found.append(Input(folder or path, corpus.Corpus(folder).facts["checksum"] if folder else paths.checksum(path)))
    return found


def store_corpus(run: Run, name: str, inputs: Sequence[Input]) -> None:
    """Read the files into the run folder, unless this run or a neighbouring one already has."""
    key = [[item.path.name, item.checksum] for item in inputs]
    if not (run / name).exists() and not run.reuse(name, key):
        with run.writing(name, key) as scratch:
            corpus.write([item.path for item in inputs], scratch)


def ready_folder(named: paths.Paths) -> Path | None:
    """The corpus or LongAlign folder that is named, if it can be used where it lies."""
    found = paths.expand(named) if named else []
    if len(found) > 1 and (rows := next(filter(export.folder_of, found), None)):
        raise InputError(f"{shown(rows)}: a LongAlign folder cannot be mixed with other inputs. Name it alone.")
    return corpus.folder_of(found[0]) or export.folder_of(found[0]) if len(found) == 1 else None
