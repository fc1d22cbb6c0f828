"""Find a saved model and read what kind it is, without loading torch or running any of its code."""

import os
import re
from pathlib import Path
from typing import Any

from genolib.dna import kmers
from genolib.errors import InputError, brief
from genolib.io import paths, text
from genolib.io.paths import shown
from genolib.run.folder import Input
from genolib.run.saved import CARD

FORMAT = 1


def find(name: str | os.PathLike[str], *, pickle: bool = False) -> Path:
    """The folder of a model given as a folder, a run folder or a Hugging Face name."""
    folder = paths.resolve(name)
    if not folder.exists():
        folder = _download(os.fspath(name), pickle)
    if (folder / "run.json").exists():
        if not (folder / "model").exists():
            raise InputError(f"{shown(folder)}: this run has no model. Finish it, or name a run of notebook 02.")
        folder /= "model"
    if not (folder / "config.json").is_file():
        raise InputError(
            f"{shown(folder)}: is not a model folder, since it has no config.json. Name the folder itself."
        )
    if not any(folder.glob("*.safetensors")) and not (pickle and any(folder.glob("pytorch_model*.bin"))):
        raise InputError(f"{shown(folder)}: has no safetensors weights, and genolib unpickles nothing. Convert them.")
    return folder


def as_input(name: str, *, pickle: bool = False) -> list[Input]:
    folders = [find(name, pickle=pickle)] if name else []
    return [Input(folder, paths.checksum(folder), "" if paths.resolve(name).exists() else name) for folder in folders]


def _download(name: str, pickle: bool) -> Path:
    # A mistyped path should not be sent to the hub.
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or paths.resolve(name).parent.exists():
        raise InputError(f"{brief(name)}: no such model folder. Check it, or give a Hugging Face name as owner/model.")
    from huggingface_hub import snapshot_download, utils

    wanted = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja", *["pytorch_model*.bin"] * pickle]
    try:
        # Each update of a progress bar would be an output of the notebook.
        with utils.disable_progress_bars():
            return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))
    except Exception as error:  # the hub's client passes on its HTTP library's errors
        raise InputError(
            f"{name}: is no folder here, and Hugging Face did not give it ({brief(error, 60)}). Check the name."
        ) from None


def card(folder: Path) -> dict[str, Any]:
    """What genolib noted about a model that it trained; empty for any other."""
    return paths.read_json(folder / CARD, FORMAT) if (folder / CARD).exists() else {}


def kmer_size(folder: Path) -> int | None:
    """k if the model has GENERator's vocabulary, else None."""
    tokens: list[str] = []
    if (folder / "vocab.txt").exists():
        rows = [line.split() for line in text.lines(folder / "vocab.txt") if line.strip()]
        tokens = [row[0] for number, row in enumerate(rows) if row[1:] in ([], [str(number)])]
    elif (folder / "tokenizer.json").exists():
        ids = paths.read_json(folder / "tokenizer.json").get("model", {}).get("vocab")
        tokens = sorted(ids, key=ids.__getitem__) if isinstance(ids, dict) else []
    k = len(tokens[-1]) if tokens else 0
    return k if 1 <= k <= kmers.MAX_K and tokens == kmers.vocabulary(k) else None


def require_kmers(folder: Path) -> int:
    if k := kmer_size(folder):
        return k
    raise InputError(
        f"{shown(folder)}: has no vocab.txt with GENERator's k-mers, so it cannot read DNA. Name a DNA model; "
        "a text model trains only from a LongAlign folder."
    )


def vocabulary_size(folder: Path) -> int:
    config = paths.read_json(folder / "config.json")
    if size := config.get("text_config", config).get("vocab_size"):
        return size
    raise InputError(f"{shown(folder / 'config.json')}: gives no vocab_size. Name a causal language model.")
