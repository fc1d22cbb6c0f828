"""The language model as an objective of the shared loop."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from genolib.dna import kmers
from genolib.lm import batches, packing
from genolib.lm.batches import Batch
from genolib.lm.loss import Criterion
from genolib.lm.model import LanguageModel
from genolib.lm.settings import TrainSettings
from genolib.lm.windows import Source
from genolib.training.loop import Objective


class NextToken(Objective):
    def __init__(
        self, model: LanguageModel, train: Source, validation: Source, settings: TrainSettings, by_sequence: bool
    ) -> None:
        super().__init__()
        self.lm, self.network, self.settings, self.by_sequence = model, model.network, settings, by_sequence
        self.source, self.validation = train, validation
        # FSDP looks here for the layers to shard one by one.
        self._no_split_modules = getattr(model.network, "_no_split_modules", None)
        if settings.gradient_checkpointing:
            # transformers is renaming this method.
            enable = getattr(
                self.network, "activation_checkpointing_enable", self.network.gradient_checkpointing_enable
            )
            enable()

    def forward(self, batch: Batch, step: int | None) -> Tensor:
        k = self.lm.k
        with parametrize.cached():
            states = self.lm.states(batch)
            if step is None:
                return self._validation_sums(states, batch)
            base_pair = k is not None and step >= self.settings.bp_start * self.settings.steps
            total = self.lm.loss(Criterion(k if base_pair else None), states, batch.targets, batch.weights).total
        # Both losses are in nats a base, so the optimiser meets no jump in scale at the switch.
        return total if base_pair else total / (k or 1)

    def batches(self, first_step: int, parts: range, of: int) -> Iterator[list[Batch]]:
        s = self.settings
        for rows in islice(
            batches.steps(self.source, s.batching, self.lm.context, s.batch_size, s.seed), first_step, None
        ):
            yield [
                self._collate(self.source, rows[part::of], s.batching == "packed", self.by_sequence) for part in parts
            ]

    def validation_batches(self, parts: range, of: int) -> Iterable[Batch]:
        places = self.validation.locate(np.arange(len(self.validation)))
        batching: packing.Batching = "packed" if self.lm.packs else "sorted"
        for rows in packing.plan(
            places[:, 0], batching, self.lm.context, self.settings.batch_size, np.random.default_rng(0)
        ):
            for part in parts:
                yield self._collate(self.validation, [places[row].tolist() for row in rows[part::of]], True, False)

    def scores(self, sums: list[float]) -> dict[str, float]:
        count, token, marginal = sums
        if not self.lm.k:
            return {"validation_loss": token / count}
        token, marginal, share = token / count / self.lm.k, marginal / count, self.settings.bp_start
        return {
            # Weights are judged by each loss in the measure that they are trained on it.
            "validation_loss": share * token + (1 - share) * marginal,
            "validation_bits_per_base": token / math.log(2),
            "validation_marginal_bits_per_base": marginal / math.log(2),
        }

    def hidden_matrices(self) -> Iterable[nn.Parameter]:
        ends = (self.network.get_input_embeddings(), self.network.get_output_embeddings())
        tables = [*ends, *(layer for layer in self.network.modules() if isinstance(layer, nn.Embedding))]
        outer = {id(p) for layer in tables for p in layer.parameters()}
        return [p for p in self.network.parameters() if p.ndim == 2 and id(p) not in outer]

    def _collate(self, source: Source, rows: list[list[list[int]]], packed: bool, by_sequence: bool) -> Batch:
        # In order of length, since attention takes neighbours of equal length in one call.
        examples = [source.read(place) for place in sorted(place for row in rows for place in row)]
        return batches.collate(examples, packed=packed and self.lm.packs, by_sequence=by_sequence, k=self.lm.k)

    def _validation_sums(self, states: Tensor, batch: Batch) -> Tensor:
        k = self.lm.k
        weights = batch.weights * (batch.targets >= kmers.FIRST_KMER) if k else batch.weights
        token = self.lm.loss(Criterion(), states, batch.targets, weights).total
        marginal = self.lm.loss(Criterion(k), states, batch.targets, weights).total if k else token
        return torch.stack([weights.sum(), token, marginal])
