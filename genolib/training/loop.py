"""The one training loop.

An objective returns loss sums, and the loop divides by the count of the whole optimiser step. A
mean for each micro-batch would weigh short batches too much, over accumulation and over processes.
"""

import json
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from torch import Tensor, nn

from genolib.errors import InputError
from genolib.io import paths
from genolib.training import checkpoints, hardware, optimizers
from genolib.training.settings import LoopSettings


class Batch(Protocol):
    @property
    def divisor(self) -> float:
        """What this batch adds to the count that the step's loss is divided by."""

    @property
    def items(self) -> float:
        """What it adds to throughput."""

    def to(self, device: torch.device) -> Self: ...


class Objective(nn.Module):
    """A model with its data. `forward(batch, step)` gives a loss sum; with no step, a vector of validation sums.

    A step's data is cut into `of` parts. Every process must get as many batches, so a part may be empty.
    """

    patience = 0  # stop after this many validations without a new best; 0 never does

    def batches(self, first_step: int, parts: range, of: int) -> Iterator[list[Any]]:
        """For each step from `first_step` on, its batches for `parts`. They depend on nothing but the seed."""
        raise NotImplementedError

    def validation_batches(self, parts: range, of: int) -> Iterable[Any]:
        raise NotImplementedError

    def usual_interval(self, steps: int) -> int:
        """Steps between validations, unless the settings say."""
        return max(steps // 10, 1)

    def scores(self, sums: list[float]) -> dict[str, float]:
        """Validation figures from the summed vectors. The lowest `validation_loss` picks the weights to keep."""
        return {"validation_loss": sums[0] / sums[1]}

    def hidden_matrices(self) -> Iterable[nn.Parameter]:
        return optimizers.inner_matrices(self)


def make_accelerator(settings: LoopSettings) -> Accelerator:
    if not torch.distributed.is_initialized():
        # accelerate keeps one state a process, and would refuse a second run with another precision.
        AcceleratorState._reset_state(reset_partial_state=True)
    device = hardware.pick_device(settings.device)
    accelerator = Accelerator(
        cpu=device.type == "cpu",
        mixed_precision="bf16" if hardware.pick_precision(settings.precision, device) == "bf16" else "no",
        # Buckets are otherwise rebuilt after the first step, and a resumed run would add in another order.
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )
    if checkpoints.is_sharded(accelerator) and settings.optimizer == "muon":
        raise InputError("optimizer: muon needs whole matrices, which FSDP and DeepSpeed split. Set optimizer: adamw.")
    if plugin := accelerator.state.deepspeed_plugin:
        # The loop does the batching and the division, so DeepSpeed must do neither.
        plugin.deepspeed_config.pop("train_batch_size", None)
        plugin.deepspeed_config.update(
            train_micro_batch_size_per_gpu=1, gradient_accumulation_steps=1, gradient_clipping=settings.clip
        )
    return accelerator


class Loop:
    """Trains until `folder` holds the checkpoint of the last step, going on from any that is there."""

    def __init__(self, objective: Objective, settings: LoopSettings, folder: Path, accelerator: Accelerator) -> None:
        self.objective, self.settings, self.accelerator = objective, settings, accelerator
        objective.to("cpu" if checkpoints.is_sharded(accelerator) else accelerator.device)
        built = optimizers.build(objective, objective.hidden_matrices(), settings)
        self.module, *self.optimizers = accelerator.prepare(objective, *built)
        self.store = checkpoints.Store(folder, accelerator, objective, self.optimizers)
        self.history_file = folder / "history.jsonl"
        first = accelerator.process_index * settings.accumulation
        self.share = range(first, first + settings.accumulation), settings.accumulation * accelerator.num_processes
        self.state, self.best = checkpoints.State(), dict[str, Tensor]()

    def run(self, on_record: Callable[[dict[str, float]], None], stop: threading.Event | None = None) -> bool:
        """Return whether training is complete. Once `stop` is set in any process, all save and return."""
        steps, self.on_record = self.settings.steps, on_record
        if checkpoint := checkpoints.latest(self.store.folder):
            if checkpoints.read_state(checkpoint).finished:
                return True
            self.state, self.best = self.store.load(checkpoint)
        state = self.state
        if self.accelerator.is_main_process:
            paths.write_text(self.history_file, "".join(json.dumps(record) + "\n" for record in state.history))
        if not checkpoint:
            self._record({"step": 0} | self._validate())
        evaluate_every = self.settings.evaluate_every or self.objective.usual_interval(steps)
        source = self.objective.batches(state.step, *self.share)
        recent: list[Tensor] = []
        stopping, began = False, time.perf_counter()
        state.finished = not steps
        while not (state.finished or stopping):
            batches = next(source)
            local = [sum(b.divisor for b in batches), sum(b.items for b in batches), bool(stop and stop.is_set())]
            divisor, items, stops = self._sum(local)
            recent.append(self._step(batches, divisor))
            state.step, state.items, stopping = state.step + 1, state.items + items, stops > 0
            validating = state.step % evaluate_every == 0 or state.step == steps
            saving = stopping or state.step % (self.settings.checkpoint_every or math.inf) == 0
            # Losses are read only here, so that a GPU is not waited for at every step.
            if validating or saving or len(recent) >= min(max(steps // 100, 1), 100):
                loss = self._mean_loss(recent)
                state.seconds += time.perf_counter() - began
                rate = optimizers.schedule(state.step - 1, self.settings)
                record = {"step": state.step, "loss": loss, "learning_rate": rate, "seconds": state.seconds}
                self._record(record | (self._validate() if validating else {}))
                stalled = validating and 0 < self.objective.patience * evaluate_every <= state.step - state.best_step
                state.finished = stalled or state.step == steps
                if saving and not state.finished:
                    self.store.save(state, self.best)
                recent, began = [], time.perf_counter()
        if state.finished:
            self.store.save(state, self.best)
        return state.finished

    def _step(self, batches: list[Batch], divisor: float) -> Tensor:
        """One optimiser step. Returns this process's share of the loss, and the gradient's norm."""
        accelerator, step = self.accelerator, self.state.step
        seed = int(np.random.SeedSequence([self.settings.seed, step, accelerator.process_index]).generate_state(1)[0])
        # torch.manual_seed would also queue a call, with a stack trace, for each kind of absent GPU.
        torch.default_generator.manual_seed(seed) if accelerator.device.type == "cpu" else torch.manual_seed(seed)
        for group in (group for optimizer in self.optimizers for group in optimizer.param_groups):
            group["lr"] = optimizers.schedule(step, self.settings)
        loss = torch.zeros((), device=accelerator.device)
        for batch in batches:
            accelerator.sync_gradients = batch is batches[-1]
            # Without the exchange, a sharded model would hold its whole gradient in every process.
            exchange = accelerator.sync_gradients or checkpoints.is_sharded(accelerator)
            with nullcontext() if exchange else accelerator.no_sync(self.module):
                share = self.module(batch.to(accelerator.device), step) / (divisor or 1)
                # Processes average their gradients, and a sum is needed.
                accelerator.backward(share * accelerator.num_processes)
            loss += share.detach()
        norm = accelerator.clip_grad_norm_(self.module.parameters(), self.settings.clip or math.inf)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        norm = norm.full_tensor() if hasattr(norm, "full_tensor") else torch.as_tensor(0.0 if norm is None else norm)
        return torch.stack([loss, norm.to(loss)])

    def _sum(self, values: list[float]) -> list[float]:
        if self.accelerator.num_processes == 1:
            return values
        total = torch.tensor(values, dtype=torch.float64, device=self.accelerator.device)
        return self.accelerator.reduce(total, "sum").tolist()

    def _mean_loss(self, recent: list[Tensor]) -> float:
        values = np.reshape(self._sum(torch.stack(recent).flatten().tolist()), (-1, 2))
        broken = np.flatnonzero(~np.isfinite(values).all(axis=1))
        if len(broken):
            raise self._diverged(self.state.step - len(recent) + 1 + broken[0])
        return float(values[:, 0].mean())

    def _diverged(self, step: int) -> InputError:
        kept = checkpoints.latest(self.store.folder)
        return InputError(
            f"The loss turned NaN or infinite at step {step}. Lower learning_rate "
            f"(now {self.settings.learning_rate:g}), or set precision: fp32."
            + (f" The last good checkpoint is {paths.shown(kept)}." if kept else "")
        )

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        self.module.eval()
        batches = self.objective.validation_batches(*self.share)
        sums = torch.stack([self.module(batch.to(self.accelerator.device), None).cpu() for batch in batches])
        self.module.train()
        scores = self.objective.scores(self._sum(sums.double().sum(0).tolist()))
        loss, state = scores["validation_loss"], self.state
        if not math.isfinite(loss):
            raise self._diverged(state.step)
        if state.best_loss is None or loss < state.best_loss:
            state.best_step, state.best_loss = state.step, loss
            sharded = checkpoints.is_sharded(self.accelerator)
            weights = self.accelerator.get_state_dict(self.module) if sharded else self.objective.state_dict()
            self.best = checkpoints.on_cpu(weights) if self.accelerator.is_main_process else {}
        return scores

    def _record(self, record: dict[str, float]) -> None:
        self.state.history.append(record)
        if self.accelerator.is_main_process:
            with paths.disk_errors(self.history_file), self.history_file.open("a") as file:
                file.write(json.dumps(record) + "\n")
            self.on_record(record)
