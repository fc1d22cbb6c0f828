"""Predictions for new sequences, cleaned and cut as in training, in each task's own units."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from genolib.errors import InputError
from genolib.io import sequences as files
from genolib.io import tables, text
from genolib.io.paths import shown
from genolib.properties import cleaning, model, tokens
from genolib.properties.cleaning import Alphabet
from genolib.properties.model import Predictor, Readout
from genolib.run.progress import Progress

_BLOCK = 2000


class Query(NamedTuple):
    id: str
    sequence: str
    place: str


def _cleaned(given: Iterable[Query], alphabet: Alphabet, skip_invalid: bool) -> Iterator[list[Query]]:
    given = iter(given)
    with cleaning.connect(alphabet) as database:
        while block := list(islice(given, _BLOCK)):
            if alphabet == "protein" and cleaning.looks_like_dna([query.sequence for query in block]):
                raise InputError(f"{block[0].place}: looks like DNA, and the model reads proteins. Translate it.")
            # One string, since DuckDB takes a list from Python an item at a time.
            joined = "\n".join(query.sequence.replace("\n", "") for query in block)
            rows = database.execute(
                "SELECT cleaned(s) FROM unnest(string_split(?, chr(10))) AS t(s)", [joined]
            ).fetchall()
            block = [query._replace(sequence=letters) for query, (letters,) in zip(block, rows, strict=True)]
            for query in () if skip_invalid else block:
                if cleaning.problem(query.sequence, alphabet):
                    raise cleaning.refusal(query.place, query.id, query.sequence, alphabet)
            yield block


def queries(paths: Sequence[Path], alphabet: Alphabet, skip_invalid: bool) -> Iterator[list[Query]]:
    """The files' records, cleaned, in blocks."""
    records = ((path, record) for path in paths for record in files.read_any(path))
    found = (Query(r.id, text.decode(bytes(r.sequence)), f"{shown(path)}, {r.place}") for path, r in records)
    return _cleaned(found, alphabet, skip_invalid)


def _columns(readout: Readout, values: np.ndarray) -> dict[str, list[Any]]:
    task, name, calibration = readout.task, readout.task.task_name, readout.calibration
    if task.kind == "bool":
        return {name: (values >= calibration.threshold).astype(int).tolist(), f"{name}_probability": values.tolist()}
    if task.kind == "classes":
        chances = {
            f"{name}_probability_{label}": column.tolist() for label, column in zip(task.classes, values.T, strict=True)
        }
        return {name: [task.classes[best] for best in values.argmax(1)], **chances}
    radius = np.inf if calibration.radius is None else calibration.radius
    return {
        name: values.tolist(),
        f"{name}_low_90": (values - radius).tolist(),
        f"{name}_high_90": (values + radius).tolist(),
    }


def _predicted(predictor: Predictor, block: Sequence[Query], budget: int, counts: Counter[str]) -> dict[str, list[Any]]:
    problems = [cleaning.problem(query.sequence, predictor.alphabet) for query in block]
    # A row that cannot be read gets a stand-in, whose predictions are then blanked.
    ids = [
        tokens.encode("A" if bad else query.sequence)[: predictor.limit]
        for query, bad in zip(block, problems, strict=True)
    ]
    found: dict[str, list[Any]] = {}
    for readout, values in zip(predictor.readouts, predictor.values(ids, *predictor.outputs(ids, budget)), strict=True):
        for name, column in _columns(readout, values).items():
            found[name] = [None if bad else value for value, bad in zip(column, problems, strict=True)]
    notes = []
    for query, bad, seen in zip(block, problems, np.isin(tokens.digests(ids), predictor.seen), strict=True):
        cut, seen = not bad and len(query.sequence) > predictor.limit, not bad and seen
        counts.update(predicted=int(not bad), invalid=int(bool(bad)), cut=int(cut), seen=int(seen))
        notes.append("; ".join(filter(None, [bad, f"cut at {predictor.limit}" * cut, "seen in training" * int(seen)])))
    own = {"id": [query.id for query in block], "sequence": [query.sequence for query in block]}
    return (
        own
        | {f"{name}_predicted" if name in (*own, "note") else name: x for name, x in found.items()}
        | {"note": notes}
    )


def write(predictor: Predictor, blocks: Iterable[list[Query]], total: int, path: Path, budget: int) -> dict[str, int]:
    counts, progress = Counter[str](), Progress("Predicted", total, quiet_for=10)

    def rows() -> Iterator[Sequence[object]]:
        for block in blocks:
            progress.update(counts["predicted"] + counts["invalid"])
            yield from zip(*_predicted(predictor, block, budget, counts).values(), strict=True)

    tables.write_table(path, list(_predicted(predictor, [Query("", "A", "")], budget, Counter())), rows())
    return dict(counts)


def predict(
    model_or_run: Predictor | str | os.PathLike[str], sequences: str | Iterable[str], /
) -> list[dict[str, Any]]:
    """For each sequence, its row of predictions.tsv."""
    predictor = model_or_run if isinstance(model_or_run, Predictor) else model.load(model_or_run)
    texts = [sequences] if isinstance(sequences, str) else list(sequences)
    if not all(isinstance(letters, str) for letters in texts):
        raise InputError("sequences: each must be text. Take out the missing ones.")
    given = (Query(str(number), letters, f"sequence {number}") for number, letters in enumerate(texts, 1))
    blocks = (_predicted(predictor, block, 2048, Counter()) for block in _cleaned(given, predictor.alphabet, False))
    return [dict(zip(columns, row, strict=True)) for columns in blocks for row in zip(*columns.values(), strict=True)]
