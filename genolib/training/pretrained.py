"""Load a transformers checkpoint from its safetensors weights, running none of its own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers.utils import logging

from genolib.errors import InputError, brief
from genolib.io.paths import shown


def network(loader: Any, folder: Path, what: str, *, pickle: bool = False) -> Any:
    options = {"trust_remote_code": False, "use_safetensors": None if pickle else True}
    try:
        with quietly():
            found, loading = loader.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **options)
    except Exception as error:  # a bad config or weight file fails in many ways
        raise InputError(
            f"{shown(folder)}: is no {what} that loads ({brief(error, 120)}). Check it, or fetch it again."
        ) from None
    # A masked language model is saved without the pooler that its base class has, and genolib never uses one.
    if missing := sorted(name for name in loading["missing_keys"] if not name.startswith("pooler.")):
        raise InputError(f"{shown(folder)}: has no weights for {missing[0]}. Name a whole {what}.")
    return found


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' progress bars and loading reports, which would be outputs of the notebook."""
    bars, level = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
