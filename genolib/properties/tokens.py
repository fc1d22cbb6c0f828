"""The token cache: every distinct sequence in sorted order, a byte a residue, with a row of labels each.

The bytes are ProstT5's ids whatever the encoder, which looks up its own. DNA's letters are among them.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from genolib.io import paths
from genolib.properties.tasks import Task

FORMAT = 1
PAD, END, PREFIX = 0, 1, 149
LETTERS = "XXXALGVSREDTIPKFQNYMHWCXBOUZ"
_TO_ID = bytes(max(LETTERS.rfind(chr(byte)), 0) for byte in range(256))
_TO_LETTER = LETTERS.encode().ljust(256, b"X")


def encode(sequence: str) -> np.ndarray:
    return np.frombuffer(sequence.encode().translate(_TO_ID), np.uint8)


def decode(ids: np.ndarray) -> str:
    return ids.astype(np.uint8).tobytes().translate(_TO_LETTER).decode()


def digests(sequences: Iterable[Any], salt: int = 0) -> np.ndarray:
    """A number for each sequence, the same on any machine."""
    key = salt.to_bytes(8, "little")
    return np.frombuffer(b"".join(hashlib.blake2b(ids, digest_size=8, salt=key).digest() for ids in sequences), "<u8")


def write(database: Any, folder: Path, facts: dict[str, Any]) -> None:
    """From the store's `sequences` and `settled` tables."""
    folder.mkdir()
    lengths, keys, content = [0], list[int](), hashlib.sha256()
    result = database.execute("SELECT sequence, rowid FROM sequences ORDER BY sequence")
    with (folder / "tokens.u8").open("wb") as file:
        while rows := result.fetchmany(10_000):
            texts, numbers = zip(*rows, strict=True)
            file.write(block := encode("".join(texts)).data)
            content.update(block)
            lengths += map(len, texts)
            keys += numbers
    columns = database.execute(
        "SELECT sequences.rowid, number, label FROM settled JOIN sequences USING (key) WHERE label IS NOT NULL"
    )
    row, task, label = columns.fetchnumpy().values()
    labels = np.full((len(keys), len(facts["tasks"])), np.nan)
    labels[row, task] = label
    offsets = np.cumsum(lengths)
    content.update(offsets.data)
    np.save(folder / "offsets.npy", offsets)
    np.save(folder / "labels.npy", labels[keys])
    paths.write_json(folder / "tokens.json", {"format": FORMAT, "checksum": content.hexdigest(), **facts})


class Tokens:
    """`labels` is [sequences, tasks], with NaN where there is none. A sequence is read up to `limit`."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.facts, self.limit = paths.read_json(folder / "tokens.json", FORMAT), limit
        self.tasks = [Task.checked(row, paths.shown(folder)) for row in self.facts["tasks"]]
        self.offsets, self.labels = np.load(folder / "offsets.npy"), np.load(folder / "labels.npy")
        self.ids = (
            np.memmap(folder / "tokens.u8", np.uint8, "r").view(np.ndarray) if len(self) else np.zeros(0, np.uint8)
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def whole(self, row: int) -> np.ndarray:
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    def __getitem__(self, row: int) -> np.ndarray:
        return self.whole(row)[: self.limit]

    def some(self, rows: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        return [self[row] for row in rows]

    def digests(self, salt: int = 0) -> np.ndarray:
        return digests((ids[: self.limit] for ids in self._each()), salt)

    def texts(self) -> Iterator[bytes]:
        return (ids.tobytes().translate(_TO_LETTER) for ids in self._each())

    def _each(self) -> Iterator[memoryview]:
        whole = self.ids.data
        return (whole[start:stop] for start, stop in pairwise(self.offsets.tolist()))
