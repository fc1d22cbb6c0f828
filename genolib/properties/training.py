"""Embed once, train the network on the shared loop, then fit each task's readout and save the model."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from genolib.io import paths
from genolib.properties import calibration, data, embeddings, encoders, job, linear, model, scores
from genolib.properties.model import Predictor, Readout
from genolib.properties.network import Network, Shape
from genolib.properties.objective import Properties
from genolib.properties.settings import PropertySettings
from genolib.properties.tokens import Tokens
from genolib.run import report, saved
from genolib.run.folder import Run
from genolib.training import curves, hardware, launch

_ROWS_FOR_SCALE = 500


@dataclass(frozen=True)
class Fit:
    folder: Path
    card: dict[str, Any]

    def summary(self) -> report.Section:
        """The learning curve, and how each task blends its two models."""
        weights = {row["task"]["task_name"]: row["calibration"]["weights"] for row in self.card["readouts"]}
        rows = [(name, *pair) for name, pair in weights.items() if len(pair) == 2]
        return report.Section(
            curves.summary(self.card, "sequences", "Mean loss of the tasks"),
            report.Table(["Task", "Weight of the network", "Weight of its linear partner"], rows) if rows else None,
        )


def _lora_rank(s: PropertySettings) -> int:
    return job.starting_card(s).get("lora_rank", s.lora_rank)


def build_objective(settings: PropertySettings, folder: Path) -> Properties:
    s, cache, split = settings, data.open_cache(settings, folder), np.load(folder / "split.npy")[0]
    torch.manual_seed(s.seed)
    stored = embeddings.Embeddings(folder / embeddings.FILE) if (folder / embeddings.FILE).exists() else None
    before = model.load(s.model, device="cpu", allow_pickle=s.allow_pickle) if s.model else None
    encoder = (
        None
        if stored
        else before.encoder
        if before
        else model.make_encoder(job.encoder_folder(s), s.lora_rank, s.allow_pickle)
    )
    width = stored.vectors.shape[1] if stored else cast(encoders.Encoder, encoder).width
    network = Network(
        before.network.shape if before else Shape(width, s.adapter_width, s.head_width, s.dropout), cache.tasks
    )
    objective = Properties(network, encoder, stored, cache, split, s)
    if before:
        network.centre, network.spread, network.shared = (
            before.network.centre,
            before.network.spread,
            before.network.shared,
        )
        for readout, branch in zip(before.readouts, before.network.branches, strict=True):
            if readout.task in cache.tasks:
                network.branches[cache.tasks.index(readout.task)] = branch
    elif not isinstance(encoder, encoders.OneHot):
        rows = np.flatnonzero(split == 0)
        rows = rows[:: 1 + len(rows) // _ROWS_FOR_SCALE]
        with torch.no_grad():
            spread, network.centre = torch.std_mean(
                torch.cat([objective.vectors(rows[at])[0] for at in objective.groups(rows)]), 0
            )
        network.spread = spread.clamp(min=1e-4)
    return objective.train()


def _embed(run: Run[PropertySettings], cache: Tokens) -> None:
    s, folder = run.settings, job.encoder_folder(run.settings)
    if folder is None or _lora_rank(s) or (run / embeddings.FILE).exists():
        return
    key = [cache.facts["checksum"], cache.limit, *map(paths.checksum, model.encoder_files(folder))]
    if not run.reuse(embeddings.FILE, key):
        encoder = model.make_encoder(folder, 0, s.allow_pickle).to(hardware.pick_device(s.device))
        with run.writing(embeddings.FILE, key) as scratch:
            embeddings.write(encoder, cache, scratch, s.batch_tokens)


def train(run: Run[PropertySettings], loaded: data.Data) -> Fit:
    """Train, resume or reuse, until the run folder has model/."""
    s, cache = run.settings, loaded.cache
    if cache is None or not s.trains:
        run.adopt("model", run.inputs["model"][0].path)
    elif not launch.has_model(run, job.model_key(run)):
        _embed(run, cache)
        found, state = launch.fit(run, build_objective)
        objective = cast(Properties, found).to(hardware.pick_device(s.device))
        earlier, digests = model.digests_of(run.inputs["model"][0].path if s.model else None), cache.digests()
        predictor = Predictor(
            objective.network,
            [_readout(objective, column, loaded.split) for column in range(len(cache.tasks))],
            cache.facts["alphabet"],
            cache.limit,
            _lora_rank(s),
            np.union1d(earlier[0], digests[loaded.split == 0]),
            np.union1d(earlier[1], digests[loaded.split < 2]),
            objective.encoder or encoders.Encoder(),
        )
        facts: dict[str, Any] = {
            "test": scores.on_rows(
                predictor, cache, np.flatnonzero(loaded.split == 2), objective.outputs, s, loaded.split
            )
        }
        facts["parameters"] = sum(weight.numel() for weight in objective.parameters() if weight.requires_grad)
        with run.writing("model", job.model_key(run)) as folder:
            predictor.save(folder, job.encoder_folder(s), facts | dataclasses.asdict(state))
    paths.remove(run / "checkpoints")
    return Fit(*saved.find(run.path, model.KIND, model.FORMAT))


def _readout(objective: Properties, column: int, split: np.ndarray) -> Readout:
    cache, task, labels = objective.cache, objective.cache.tasks[column], objective.cache.labels[:, column]
    train, held = (np.flatnonzero(~np.isnan(labels) & (split == part)) for part in (0, 1))
    (mean, scale), weights = objective.scalings[column], objective.class_weights[column]
    # Class weights move the log odds by a known amount.
    offset = np.full(task.outputs, mean) if weights is None else (np.log(weights[0]) - np.log(weights))[-task.outputs :]
    usual = (
        [mean]
        if task.kind == "number"
        else np.bincount(labels[train].astype(int), minlength=max(task.outputs, 2)) / len(train)
    )
    train, held = (np.sort(np.random.default_rng(0).permutation(rows)[: linear.MOST_ROWS]) for rows in (train, held))
    sequences, (outputs, means) = cache.some(held), objective.outputs(held)
    baseline = partner = linear.fit(task, cache.some(train), np.zeros((len(train), 0)), labels[train])
    if objective.settings.blend and not isinstance(objective.encoder, encoders.OneHot):
        partner = linear.fit(task, cache.some(train), objective.outputs(train)[1], labels[train])
    own = calibration.fit(task, [baseline(sequences, means)], labels[held])
    found = Readout(
        task,
        scale,
        offset.tolist(),
        list(map(float, usual)),
        partner if objective.settings.blend else None,
        baseline,
        own,
        own,
    )
    return found._replace(
        calibration=calibration.fit(task, found.members(outputs[column], sequences, means), labels[held])
    )
