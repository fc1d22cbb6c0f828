"""Notebook 02: open a run, train on the shared loop, and save the model with its baseline."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from genolib import datasets
from genolib.dna import kmers, seen
from genolib.io import paths
from genolib.lm import layout, markov, model
from genolib.lm.data import Data, open_data
from genolib.lm.inputs import inputs_of
from genolib.lm.native import library
from genolib.lm.objective import NextToken
from genolib.lm.settings import TrainSettings
from genolib.run import report
from genolib.run.folder import Run
from genolib.run.progress import Progress
from genolib.training import curves, hardware, launch

_OUTPUTS = ("corpus", "eval_corpus", "model", *launch.OUTPUTS)


def _on_cpu(settings: TrainSettings) -> bool:
    return hardware.pick_device(settings.device).type == "cpu"


def start_training(settings: TrainSettings) -> Run[TrainSettings]:
    """Check the inputs and the hardware, and open the run folder."""
    launch.check(settings)
    if _on_cpu(settings):
        library.start()
    inputs = {
        "sequences": inputs_of(settings.sequences, datasets.ECOLI),
        "eval_sequences": inputs_of(settings.eval_sequences),
        "model": layout.as_input(settings.model),
    }
    return Run("lm", settings, inputs, _OUTPUTS)


def build_objective(settings: TrainSettings, folder: Path) -> NextToken:
    s, data = settings, open_data(settings, folder)
    torch.manual_seed(s.seed)
    if s.model:
        lm = model.load(s.model, device="cpu", context=data.context)
    else:
        shape = {"layers": s.layers, "width": s.width, "heads": s.heads, "mlp_width": s.mlp_width}
        lm = model.new(k=data.k or s.k, context=data.context, compose=s.composed, **shape)
    return NextToken(lm, data.train, data.validation_sample, s, data.by_sequence).train()


@dataclass(frozen=True)
class Fit:
    """A trained model's folder, and what its genolib.json says of the training."""

    folder: Path
    card: dict[str, Any]
    settings: TrainSettings

    @property
    def speed(self) -> float:
        """Bases a second, or tokens for text."""
        return self.card["items"] / self.card["seconds"] if self.card["step"] else 0.0

    def summary(self) -> report.Section:
        """Throughput and learning curves."""
        card, s = self.card, self.settings
        if not card["step"]:
            return report.Section("With steps: 0 the model is not trained, only applied.")
        return report.Section(
            curves.account(card, "bases" if card["k"] else "tokens"),
            "This model's attention cannot keep packed sequences apart, so they were padded instead."
            if s.batching == "packed" and not card["packs"]
            else "",
            ""
            if card["fused"]
            else "This model's output layer is more than a matrix product, so the loss was not fused.",
            card.get("lack"),
            self._curves(),
        )

    def _curves(self) -> report.Picture:
        card, picture = self.card, report.Picture()
        (axes,), dna = picture.axes, bool(card["k"])
        draw = partial(curves.draw, axes, card)
        draw("loss", 1 / np.log(2) if dna else 1, color="#BBBBBB", linewidth=1, label="Training loss")
        if dna:
            token = draw("validation_bits_per_base", color=report.BLUE, marker="o", label="Validation")
            marginal = draw(
                "validation_marginal_bits_per_base", color=report.GREEN, marker="s", label="Validation, marginal"
            )
            baseline = card["markov_validation"][card["markov_order"]]
            axes.axhline(baseline, color=report.ORANGE, linestyle="--", label="Markov chain, validation")
            # An untrained model's first point would flatten the rest.
            axes.set_ylim(top=max(*token[1:], *marginal[1:], baseline, min(token[0], 2.0)) + 0.03)
            if 0 < self.settings.bp_start < 1:
                switch = self.settings.bp_start * card["step"]
                axes.axvline(switch, color=report.GREY, linestyle=":", label="Base-pair loss takes over")
        else:
            draw("validation_loss", color=report.BLUE, marker="o", label="Validation")
        report.label(axes, "Learning curves (lower is better)", "Step", "Bits per base" if dna else "Nats per token")
        axes.legend(frameon=False, fontsize=9, loc="center left", bbox_to_anchor=(1, 0.5))
        return picture


def train(run: Run[TrainSettings], data: Data) -> Fit:
    """Train, resume or reuse, until the run folder has model/."""
    # Other test data costs only the evaluation, so it is no part of a model's key.
    key = run.identity | {"eval_sequences": bool(run.identity["eval_sequences"])}
    if not launch.has_model(run, None if run.settings.out_dir else key):
        objective, state = launch.fit(run, build_objective)
        lm = cast(NextToken, objective).lm
        with run.writing("model", key) as folder:
            lm.save(folder)
            card = {"format": layout.FORMAT, "kind": "lm", "k": lm.k, "context": lm.context}
            card |= {"packs": lm.packs, "fused": lm.plain_head, "parameters": lm.network.num_parameters()}
            card["lack"] = library.lack() if _on_cpu(run.settings) else ""
            card |= _save_baseline(data, lm, folder) if lm.k else {}
            paths.write_json(folder / layout.CARD, card | dataclasses.asdict(state))
    paths.remove(run / "checkpoints")
    return Fit(run / "model", layout.card(run / "model"), run.settings)


def _save_baseline(data: Data, lm: model.LanguageModel, folder: Path) -> dict[str, Any]:
    """Fit the Markov chain to the same training data, and note which data that was."""
    progress = Progress("Markov chain, bases", data.train.size, quiet_for=5)

    def pieces() -> Iterator[np.ndarray]:
        done = 0
        for piece in data.train.pieces():
            progress.update(done := done + len(piece.codes))
            yield piece.codes

    chain = markov.Chain.fit(pieces(), getattr(data.train, "both_strands", False))
    held = np.concatenate(list(kmers.joined(piece.codes for piece in data.validation_sample.pieces())))
    costs = [float(np.nanmean(chain.of_order(order).bits(held), dtype=np.float64)) for order in range(chain.order + 1)]
    order = int(np.argmin(costs))
    chain.of_order(order).save(folder)
    trained_on = (piece.codes for piece in data.train.pieces()) if data.settings.steps else ()
    np.save(folder / seen.FILE, seen.merge(seen.load(lm.folder), seen.sample(trained_on, data.train.size)))
    return {"markov_order": order, "markov_validation": costs}
