"""The network as an objective of the shared loop. The loss is the mean over the tasks present of each one's mean."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from genolib.properties import encoders
from genolib.properties.embeddings import Embeddings
from genolib.properties.network import Network
from genolib.properties.settings import PropertySettings
from genolib.properties.tasks import Task
from genolib.properties.tokens import Tokens
from genolib.training.loop import Objective

_MOST_VALIDATED = 5000
_VECTORS_AT_ONCE = 4096


class Batch(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray  # [rows, tasks], 0 where there is no label
    divisor: float

    @property
    def items(self) -> float:
        return len(self.rows) if self.divisor else 0

    def to(self, device: torch.device) -> Self:
        return self


def scaling(task: Task, labels: np.ndarray) -> tuple[float, float]:
    """The mean and the population standard deviation of a number's training labels."""
    return (float(labels.mean()), float(labels.std()) or 1.0) if task.kind == "number" else (0.0, 1.0)


def class_weights(task: Task, labels: np.ndarray) -> np.ndarray:
    """Inverse frequencies, under a square root so that a class of three does not rule its task. Their mean is 1."""
    counts = np.bincount(labels.astype(int), minlength=max(task.outputs, 2))
    weights = np.maximum(counts, 1) ** -0.5
    return weights * counts.sum() / (weights @ counts)


def losses(task: Task, outputs: Tensor, labels: Tensor) -> Tensor:
    if task.kind == "classes":
        return functional.cross_entropy(outputs, labels.long(), reduction="none")
    choices: dict[str, Any] = {"bce": functional.binary_cross_entropy_with_logits, "mse": functional.mse_loss}
    return choices.get(task.loss, functional.l1_loss)(outputs[:, 0], labels, reduction="none")


class Properties(Objective):
    """`stored` is None where the encoder runs at every step: onehot, or one that is being tuned."""

    def __init__(
        self,
        network: Network,
        encoder: encoders.Encoder | None,
        stored: Embeddings | None,
        cache: Tokens,
        split: np.ndarray,
        settings: PropertySettings,
    ) -> None:
        super().__init__()
        self.network, self.encoder, self.stored, self.cache, self.settings = network, encoder, stored, cache, settings
        self.patience, known = settings.patience, ~np.isnan(cache.labels)
        self.members = [np.flatnonzero(column & (split == 0)) for column in known.T]
        self.scalings, self.class_weights = [], []
        self.targets, self.weights = np.nan_to_num(cache.labels), known.astype(np.float32)
        for column, (task, rows) in enumerate(zip(cache.tasks, self.members, strict=True)):
            self.scalings.append(scaling(task, cache.labels[rows, column]))
            self.targets[:, column] = (self.targets[:, column] - self.scalings[-1][0]) / self.scalings[-1][1]
            weighted = task.kind != "number" and settings.class_weights
            self.class_weights.append(class_weights(task, cache.labels[rows, column]) if weighted else None)
            if (by_class := self.class_weights[-1]) is not None:
                self.weights[:, column] *= by_class[self.targets[:, column].astype(int)]
        held = (np.flatnonzero(column & (split == 1)) for column in known.T)
        self.validation = np.unique(np.concatenate([rows[:: 1 + len(rows) // _MOST_VALIDATED] for rows in held]))

    def vectors(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        if self.stored:
            found = self.stored.read(rows)
        else:
            assert self.encoder
            sequences = self.cache.some(rows)
            found = self.encoder(sequences), torch.from_numpy(self.encoder.lengths(np.array(list(map(len, sequences)))))
        return found[0].to(self.network.centre.device), found[1].to(self.network.centre.device)

    def groups(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Places in `rows`, a few of like length at a time."""
        return encoders.batches(
            np.minimum(self.cache.offsets[rows + 1] - self.cache.offsets[rows], self.cache.limit), _VECTORS_AT_ONCE
        )

    def forward(self, batch: Batch, step: int | None) -> Tensor:
        total = torch.zeros((), device=self.network.centre.device)
        for places in self.groups(batch.rows):
            rows, weights = batch.rows[places], batch.weights[places]
            outputs = self.network(
                *self.vectors(rows), weights.any(0).tolist() if batch.divisor else [True] * weights.shape[1]
            )
            for column, (task, found) in enumerate(zip(self.cache.tasks, outputs, strict=True)):
                if found is not None:
                    total = total + losses(
                        task, found, found.new_tensor(self.targets[rows, column])
                    ) @ found.new_tensor(weights[:, column])
        return total if step is not None else torch.stack([total, total.new_tensor(batch.divisor)])

    def _shared_out(self, rows: np.ndarray, parts: range, of: int) -> list[Batch]:
        counts = (self.weights[rows] > 0).sum(0)
        weights = self.weights[rows] / np.maximum(counts, 1) / np.count_nonzero(counts)
        # An empty share still gets a row, of no weight, so that every process takes part in the exchange.
        return [
            Batch(rows[part::of], weights[part::of], len(rows[part::of]) / len(rows))
            if part < len(rows)
            else Batch(rows[:1], 0 * weights[:1], 0)
            for part in parts
        ]

    def batches(self, first_step: int, parts: range, of: int) -> Iterator[list[Batch]]:
        # By the square root of their size, so a small task's rows come up more often than a large one's.
        chances = np.sqrt(list(map(len, self.members)))
        for step in count(first_step):
            rng = np.random.default_rng([self.settings.seed, step])
            counts = rng.multinomial(self.settings.batch_size, chances / chances.sum())
            yield self._shared_out(np.concatenate(list(map(rng.choice, self.members, counts))), parts, of)

    def usual_interval(self, steps: int) -> int:
        return max(min(max(map(len, self.members)) // self.settings.batch_size // 2, steps // 10), 50)

    def validation_batches(self, parts: range, of: int) -> Iterable[Batch]:
        return self._shared_out(self.validation, parts, of)

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        """Without the encoder's frozen weights, which would make each checkpoint as large as the encoder."""
        return {
            name: x
            for name, x in super().state_dict(*arguments, **options).items()
            if not name.startswith("encoder.") or "lora_" in name
        }

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        return super().load_state_dict(state_dict, False, assign)

    @torch.no_grad()
    def outputs(self, rows: Sequence[int] | np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Each task's outputs for `rows`, and their mean vectors."""
        rows = np.asarray(rows)
        return self.network.apply_to(self.groups(rows), lambda places: self.vectors(rows[places]))
