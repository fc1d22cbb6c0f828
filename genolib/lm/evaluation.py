"""A trained model on the test data, beside its baselines. The saved model is what is measured, in float32."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from genolib.dna import kmers, seen
from genolib.lm import likelihood, markov, model
from genolib.lm.data import Data
from genolib.lm.settings import TrainSettings
from genolib.lm.training import Fit
from genolib.lm.windows import Source
from genolib.run import report
from genolib.run.folder import Run
from genolib.run.progress import Progress

_BINS = 100
_BLOCKS = 20


@dataclass(frozen=True)
class Evaluation:
    facts: dict[str, Any]

    @property
    def metrics(self) -> dict[str, float]:
        return self.facts["metrics"]

    @property
    def headline(self) -> str:
        m, unseen = self.metrics, "held-out"
        if self.facts["copies"] or m.get("test_share_seen", 0) >= seen.WORTH_A_WARNING:
            unseen = "partly seen test"
        if "bits_per_base" not in m:
            return (
                f"On {m['test_tokens']:,} {unseen} tokens the model's loss is {m['loss_per_token']:.3f} nats a token, "
                f"against {m['starting_loss_per_token']:.3f} before this training."
            )
        gain = m["markov_bits_per_base"] - m["bits_per_base"]
        return (
            f"On {m['test_bases']:,} {unseen} bases the model needs {m['bits_per_base']:.3f} bits per base, and "
            f"{'beats' if gain > 0 else 'loses to'} the best Markov chain "
            f"({m['markov_bits_per_base']:.3f}) by {abs(gain):.3f}."
        )

    def summary(self) -> report.Section:
        """The result beside the baselines, and along the test data."""
        m = self.metrics
        if "bits_per_base" not in m:
            losses = [("This model", m["loss_per_token"]), ("Before this training", m["starting_loss_per_token"])]
            return report.Section(self.headline, report.Table(["", "Nats per token"], losses))
        rows = [
            ("This model", m["bits_per_base"], m["marginal_bits_per_base"]),
            ("Before this training", m.get("starting_bits_per_base"), m.get("starting_marginal_bits_per_base")),
            (
                f"Markov chain of order {m['markov_order']}, the best of 0 to 10 on validation",
                m["markov_bits_per_base"],
                None,
            ),
            ("Guessing", 2.0, 2.0),
        ]
        overlap = f"an estimated {m['test_share_seen']:.0%} of the test bases also occur in the training data"
        return report.Section(
            self.headline,
            report.Table(["", "Bits per base", "Marginal bits per base"], [row for row in rows if row[1] is not None]),
            f"The difference from the Markov chain has a standard error of {m['gain_standard_error']:.4f}, over "
            f"{_BLOCKS} consecutive parts of the test data."
            if "gain_standard_error" in m
            else "",
            report.warning(f"{overlap}, so these figures flatter the model. Hold out sequence that is unrelated.")
            if m["test_share_seen"] >= seen.WORTH_A_WARNING
            else f"Through repeats, {overlap}.",
            self._along(),
        )

    def _along(self) -> report.Picture:
        along, picture = self.facts["along"], report.Picture()
        (axes,), places = picture.axes, np.array(along["position"]) / 1000
        axes.plot(places, along["markov"], color=report.ORANGE, linestyle="--", label="Markov chain")
        axes.plot(places, along["model"], color=report.BLUE, label="This model")
        axes.ticklabel_format(useOffset=False, style="plain")
        where = f"Position on {along['record']}" if along["record"] else "Scored test bases, end to end"
        report.label(axes, "Bits per base along the test data (lower is better)", f"{where} (kbp)", "Bits per base")
        return picture


def evaluate(run: Run[TrainSettings], data: Data, fit: Fit) -> Evaluation:
    """Score the test data, or read the scores of an earlier start of this run."""
    return Evaluation(run.once("evaluation", lambda: _measure(run.settings, data, fit)))


def _measure(settings: TrainSettings, data: Data, fit: Fit) -> dict[str, Any]:
    test, lm = data.test_sample, model.load(fit.folder, device=settings.device)
    facts: dict[str, Any] = _dna(lm, test, fit) if data.k else {"metrics": _text(lm, test)}
    facts["metrics"]["bases_per_second" if data.k else "tokens_per_second"] = fit.speed
    if settings.model:
        del lm  # two large models may not fit
        lm = model.load(settings.model, device=settings.device, context=data.context)
        before = _means(_per_token(lm, test)[0]) if data.k else _text(lm, test)
        facts["metrics"] |= {f"starting_{name}": value for name, value in before.items() if name != "test_tokens"}
    return facts | {"copies": data.copies_in_test()}


def _per_token(
    lm: model.LanguageModel, test: Source, chain: markov.Chain | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For each k-mer without N: its bits per base by each measure and by the chain, and its start in the record."""
    assert lm.k
    progress, done = Progress("Scored bases", test.size, quiet_for=10), 0
    sequences = ((piece, kmers.to_ids(piece.codes, lm.k)) for piece in test.pieces())
    rows, starts = [], []
    for piece, bits in likelihood.per_token(lm, sequences, likelihood.both_losses):
        if chain:
            bits = np.column_stack([bits, chain.bits(piece.codes[: len(bits) * lm.k]).reshape(-1, lm.k).mean(1)])
        known = np.flatnonzero(~np.isnan(bits[:, 0]))
        rows.append(bits[known])
        starts.append(piece.start + lm.k * known)
        progress.update(done := done + len(piece.codes))
    return np.concatenate(rows, dtype=np.float64), np.concatenate(starts)


def _means(bits: np.ndarray) -> dict[str, float]:
    names = ("bits_per_base", "marginal_bits_per_base", "markov_bits_per_base")
    return dict(zip(names, bits.mean(0).tolist(), strict=False))


def _dna(lm: model.LanguageModel, test: Source, fit: Fit) -> dict[str, Any]:
    assert lm.k
    bits, starts = _per_token(lm, test, markov.Chain.load(fit.folder))
    metrics = _means(bits) | {"markov_order": fit.card["markov_order"], "test_bases": len(bits) * lm.k}
    metrics["test_share_seen"] = seen.share(seen.load(fit.folder), (piece.codes for piece in test.pieces()))
    if len(bits) >= _BLOCKS:
        gains = [part.mean() for part in np.array_split(bits[:, 2] - bits[:, 0], _BLOCKS)]
        metrics["gain_standard_error"] = float(np.std(gains, ddof=1) / np.sqrt(_BLOCKS))
    records = {piece.record for piece in test.pieces()}
    one = len(records) == 1 and (np.diff(starts) > 0).all()
    table = np.column_stack([starts if one else lm.k * np.arange(len(bits)), bits[:, 0], bits[:, 2]])
    binned = np.array([part.mean(0) for part in np.array_split(table, min(_BINS, len(table)))])
    along = dict(zip(("position", "model", "markov"), binned.T.tolist(), strict=True))
    return {"metrics": metrics, "along": along | {"record": test.name(records.pop()) if one else None}}


def _text(lm: model.LanguageModel, test: Source) -> dict[str, float]:
    examples = ((None, test.read(place)) for place in test.locate(np.arange(len(test))).tolist())
    bits = np.concatenate([values for _, values in likelihood.measure(lm, examples, likelihood.token_bits)])
    return {"loss_per_token": float(bits.mean(dtype=np.float64) * np.log(2)), "test_tokens": len(bits)}
