"""The loss and a Llama's layers in C, for float32 on a CPU."""

from pathlib import Path

from genolib.native import Library

library = Library(Path(__file__).parent)
