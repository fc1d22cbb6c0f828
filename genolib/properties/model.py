"""A saved model: the encoder, the network, and for each task its linear partner, baseline and calibration."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file

from genolib.io import paths
from genolib.properties import encoders
from genolib.properties.calibration import Calibration
from genolib.properties.cleaning import Alphabet
from genolib.properties.linear import Linear
from genolib.properties.network import Network, Shape
from genolib.properties.tasks import Task
from genolib.run import saved
from genolib.run.folder import link
from genolib.training import checkpoints
from genolib.training.hardware import pick_device

FORMAT = 1
KIND = "properties"


class Readout(NamedTuple):
    """What turns the network's output for one task into a prediction, and the task's baselines."""

    task: Task
    scale: float  # undoes the standardisation of a number
    offset: list[float]  # its mean; or what undoes the class weights
    usual: list[float]  # the training mean or class shares: the trivial baseline
    partner: Linear | None
    baseline: Linear
    calibration: Calibration
    baseline_calibration: Calibration

    def members(self, outputs: np.ndarray, sequences: Sequence[np.ndarray], means: np.ndarray) -> list[np.ndarray]:
        own = outputs.astype(np.float64) * self.scale + self.offset
        return [own, self.partner(sequences, means)] if self.partner else [own]


@dataclass
class Predictor:
    network: Network
    readouts: list[Readout]
    alphabet: Alphabet
    limit: int
    lora_rank: int
    learned: np.ndarray  # digests of the sequences that it was trained on
    seen: np.ndarray  # those, and the ones that it was calibrated on
    encoder: encoders.Encoder

    def outputs(self, sequences: Sequence[np.ndarray], budget: int = 2048) -> tuple[list[np.ndarray], np.ndarray]:
        """The network's outputs for each task, and the mean vectors."""
        lengths = self.encoder.lengths(np.array(list(map(len, sequences))))
        return self.network.apply_to(
            encoders.batches(lengths, budget),
            lambda rows: (self.encoder([sequences[row] for row in rows]), torch.from_numpy(lengths[rows])),
        )

    def values(self, sequences: Sequence[np.ndarray], outputs: list[np.ndarray], means: np.ndarray) -> list[np.ndarray]:
        """Calibrated predictions for each task."""
        pairs = zip(self.readouts, outputs, strict=True)
        return [r.calibration(r.task, r.members(found, sequences, means)) for r, found in pairs]

    def save(self, folder: Path, encoder_folder: Path | None, facts: dict[str, Any]) -> None:
        folder.mkdir()
        for file in encoder_files(encoder_folder) if encoder_folder else ():
            link(file, folder / "encoder" / file.name)
        tensors = {f"network.{name}": x for name, x in self.network.state_dict().items()}
        tensors |= {f"encoder.{name}": x for name, x in self.encoder.state_dict().items() if "lora_" in name}
        readouts = []
        for number, readout in enumerate(self.readouts):
            for role in ("partner", "baseline"):
                parts = getattr(readout, role) or ()
                tensors |= {
                    f"{role}.{number}.{n}": torch.from_numpy(x) for n, x in zip(Linear._fields, parts, strict=False)
                }
            fields = {"task": dataclasses.asdict(readout.task), "scale": readout.scale, "offset": readout.offset}
            calibrations = {role: getattr(readout, role)._asdict() for role in ("calibration", "baseline_calibration")}
            readouts.append(fields | {"usual": readout.usual} | calibrations)
        save_file(checkpoints.on_cpu(tensors), folder / "weights.safetensors")
        np.savez(folder / "digests.npz", learned=self.learned, seen=self.seen)
        card = {"format": FORMAT, "kind": KIND, "shape": self.network.shape._asdict(), "readouts": readouts}
        card |= {"alphabet": self.alphabet, "limit": self.limit, "lora_rank": self.lora_rank}
        paths.write_json(folder / saved.CARD, card | facts)


def digests_of(folder: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """What a saved model has learned, and what it has seen."""
    if folder is None:
        return np.zeros(0, np.uint64), np.zeros(0, np.uint64)
    with np.load(folder / "digests.npz") as file:
        return file["learned"], file["seen"]


def encoder_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.suffix in (".json", ".txt", ".safetensors", ".bin"))


def encoder_in(folder: Path) -> Path | None:
    return folder / "encoder" if (folder / "encoder").exists() else None


def make_encoder(folder: Path | None, lora_rank: int, pickle: bool) -> encoders.Encoder:
    if folder is None:
        return encoders.OneHot()
    encoder = encoders.Pretrained(folder, pickle=pickle)
    if lora_rank:
        encoder.add_lora(lora_rank)
    return encoder.eval()


def load(name: str | os.PathLike[str], *, device: str = "auto", allow_pickle: bool = False) -> Predictor:
    """A model from its folder, or from a run of notebook 05."""
    folder, card = saved.find(name, KIND, FORMAT)
    tensors = checkpoints.read_tensors(folder / "weights.safetensors", "Copy the model again, whole.")

    def under(prefix: str) -> dict[str, torch.Tensor]:
        return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}

    readouts = []
    for number, row in enumerate(card["readouts"]):
        fields = row | {role: Calibration(**row[role]) for role in ("calibration", "baseline_calibration")}
        for role in ("partner", "baseline"):
            parts = {name: x.numpy() for name, x in under(f"{role}.{number}.").items()}
            fields[role] = Linear(**parts) if parts else None
        readouts.append(Readout(**fields | {"task": Task.checked(row["task"], paths.shown(folder))}))
    network = Network(Shape(**card["shape"]), [readout.task for readout in readouts])
    network.load_state_dict(under("network."))
    encoder = make_encoder(encoder_in(folder), card["lora_rank"], allow_pickle)
    encoder.load_state_dict(under("encoder."), strict=False)
    facts, target = (card[key] for key in ("alphabet", "limit", "lora_rank")), pick_device(device)
    return Predictor(network.to(target).eval(), readouts, *facts, *digests_of(folder), encoder.to(target))  # type: ignore[call-arg]
