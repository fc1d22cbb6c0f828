"""Training and prediction of properties, on simulated sequences and small untrained encoders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import (
    dna,
    fasta,
    fit_properties,
    gradient,
    metrics,
    protein,
    refusal,
    relative_error,
    table,
    toy_model,
    write_rows,
)
from safetensors.torch import load_file

from genolib import properties
from genolib.properties import calibration, embeddings, encoders, linear, network, tokens, training
from genolib.properties.tasks import Task

HEADER = ["sequence", "charge", "has_w", "start"]


def labelled(count=240, first=0):
    sequences = (protein(12 + seed % 9, seed) for seed in range(first, first + count))
    return [
        [
            s,
            1000.5 + 50 * (s.count("K") - s.count("E")),
            int("WW" in s or s.count("W") > 1),
            "abc"[min(s.count("A"), 2)],
        ]
        for s in sequences
    ]


@pytest.fixture
def data():
    return write_rows("t.csv", HEADER, labelled())


def encoder(kind):
    torch.manual_seed(0)
    if kind == "dna":
        toy_model(k=3, context=16).save(Path(kind))
    elif kind == "t5":
        shape = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
        transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=150, **shape)).save_pretrained(kind)
    else:
        shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        places = {"position_embedding_type": "rotary", "max_position_embeddings": 66, "token_dropout": True}
        config = transformers.EsmConfig(vocab_size=33, pad_token_id=1, mask_token_id=32, **shape, **places)
        transformers.EsmForMaskedLM(config).save_pretrained(kind)
        Path(kind, "vocab.txt").write_text(
            "\n".join(["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWCXBUZO"])
        )
    return kind


def test_it_learns_and_predicts_in_the_tasks_own_units(data):
    new = labelled(100, 1000)
    Path("new.csv").write_text("id,sequence\n" + "".join(f"{n:04},{row[0].lower()}*\n" for n, row in enumerate(new)))
    run = fit_properties(data=data, predict="new.csv", steps=100)
    scores, rows = metrics(run)["tasks"], table(run / "predictions.tsv")
    assert scores["charge"]["rmse"] < scores["charge"]["trivial_rmse"] / 2 and scores["has_w"]["auroc"] > 0.9
    assert [(row["id"], row["sequence"]) for row in rows] == [(f"{n:04}", row[0]) for n, row in enumerate(new)]
    covered = [
        float(r["charge_low_90"]) <= truth[1] <= float(r["charge_high_90"]) for r, truth in zip(rows, new, strict=True)
    ]
    assert np.mean(covered) > 0.75 and np.mean([r["start"] == t[3] for r, t in zip(rows, new, strict=True)]) > 0.8
    assert sum(float(rows[0][f"start_probability_{name}"]) for name in "abc") == pytest.approx(1)
    assert properties.predict(run.path, new[0][0])[0]["charge"] == pytest.approx(float(rows[0]["charge"]))


def test_prediction_applies_the_calibration_and_the_length_limit(data):
    run = fit_properties(
        data=data, max_length=15, predict=fasta(Path("n.fa"), ["K" * 15, "K" * 15 + "E" * 99, "K0"]), skip_invalid=True
    )
    short, long, bad = table(run / "predictions.tsv")
    assert float(short["charge"]) == pytest.approx(float(long["charge"])) and long["note"] == "cut at 15"
    assert not bad["charge"] and "position 2" in bad["note"]
    card = json.loads((run / "model/genolib.json").read_text())
    card["readouts"][0]["calibration"]["shift"] += 7
    card["readouts"][1]["calibration"]["threshold"] = 0
    (run / "model/genolib.json").write_text(json.dumps(card))
    (found,) = properties.predict(run.path, "K" * 15)
    assert (found["charge"], found["has_w"], short["has_w"]) == (pytest.approx(float(short["charge"]) + 7), 1, "0")


@pytest.mark.parametrize("kind", ["esm", "t5", "dna"])
def test_an_embedding_does_not_depend_on_its_batch(kind):
    made, make = encoders.Pretrained(Path(encoder(kind))), dna if kind == "dna" else protein
    short, long = tokens.encode(make(21)), tokens.encode(make(200, 1))
    together = made([long, short])
    assert len(together) == made.lengths(np.array([200, 21])).sum()
    torch.testing.assert_close(together[-(21 // made.k) :], made([short]), rtol=0, atol=1e-5)
    if kind == "t5":
        wanted = made.network(torch.tensor([[149, 19, 14, 11, 23, 1]]))[0][0, 1:-1]
        torch.testing.assert_close(made([tokens.encode("MKTX")]), wanted)


@pytest.mark.parametrize(("kind", "lora_rank"), [("esm", 0), ("t5", 0), ("dna", 0), ("esm", 2)])
def test_a_saved_model_repeats_its_test_scores_without_its_encoders_folder(data, kind, lora_rank):
    if kind == "dna":
        write_rows(data, ["sequence", "charge"], [(s := dna(60, seed), s.count("G")) for seed in range(200)])
    run = fit_properties(data=data, encoder=encoder(kind), lora_rank=lora_rank, tasks="charge:float")
    shutil.rmtree(kind)
    tuned = [x for name, x in load_file(run / "model/weights.safetensors").items() if "lora_B" in name]
    assert any(x.any() for x in tuned) == bool(lora_rank)
    again = fit_properties(data=data, model=run.path, steps=0)
    before, after = (metrics(one)["tasks"]["charge"] for one in (run, again))
    assert after["rmse"] == pytest.approx(before["rmse"], rel=1e-3) and after["test_labels"] == before["test_labels"]
    assert metrics(again)["overlap"] > 150 and "were in the model's training data" in again.report


def test_other_head_settings_embed_nothing_again_and_a_new_query_trains_nothing(data, monkeypatch):
    given = {"data": data, "encoder": encoder("esm"), "tasks": "charge:float"}
    first = fit_properties(**given)
    monkeypatch.setattr(embeddings, "write", None)
    assert metrics(fit_properties(head_width=8, **given)) != metrics(first)
    assert "charge" in metrics(fit_properties(data=data, model=first.path, tasks="charge:float"))["tasks"]
    monkeypatch.setattr(training, "build_objective", None)
    assert metrics(fit_properties(predict=fasta(Path("n.fa"), ["MKT"]), **given))["tasks"] == metrics(first)["tasks"]


def test_dna_is_refused_by_a_protein_encoder():
    rows = [(dna(60, seed), seed) for seed in range(50)]
    assert "looks like DNA" in refusal(
        fit_properties, data=write_rows("d.csv", HEADER[:2], rows), encoder=encoder("esm")
    )


def objective(data, **settings):
    run = properties.start(properties.PropertySettings(data=data, encoder="onehot", dropout=0, **settings))
    properties.load_data(run)
    run.close()
    return training.build_objective(run.settings, run.path)


def test_the_network_equals_its_adapters_applied_to_every_residue():
    made, vectors = network.Network(network.Shape(10, 4, 8, 0), [Task.of("t", "float")]), torch.randn(9, 10)
    for weight in made.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    (branch,), gelu, wanted = made.branches, torch.nn.functional.gelu, []
    for x in vectors.split([6, 3]):
        x = x + made.shared.up(gelu(made.shared.down(x)))
        hidden = gelu(branch.adapter.down(x))
        pooled = (branch.attention(hidden).softmax(0) * (x + branch.adapter.up(hidden))).sum(0)
        wanted.append(branch.head(torch.cat([pooled, x.mean(0), torch.tensor([len(x)]).log() - 4])))
    torch.testing.assert_close(made(vectors, torch.tensor([6, 3]), [True])[0], torch.stack(wanted))


def test_class_weights_change_the_loss(data):
    on, off = (objective(data, class_weights=weighted, tasks="has_w") for weighted in (True, False))
    assert abs(on(next(on.batches(0, range(1), 1))[0], 0) - off(next(off.batches(0, range(1), 1))[0], 0)) > 1e-3


def test_a_step_is_the_mean_of_its_tasks_masked_losses_however_it_is_divided():
    rows = [[s, a if n % 3 else "", b if n % 5 == 0 else "", c] for n, (s, a, b, c) in enumerate(labelled())]
    made = objective(
        write_rows("t.csv", HEADER, rows), class_weights=False, batch_size=12, tasks=["charge:float", "has_w", "start"]
    )
    (whole,), each = next(made.batches(0, range(1), 1)), [[], [], []]
    for row in whole.rows:
        number, odds, logits = made.network(*made.vectors(np.array([row])), [True] * 3)
        (charge, has_w, start), (mean, spread) = made.cache.labels[row], made.scalings[0]
        each[0] += [] if np.isnan(charge) else [(number[0, 0] - (charge - mean) / spread) ** 2]
        each[1] += [] if np.isnan(has_w) else [-torch.sigmoid(odds[0, 0] * (2 * has_w - 1)).log()]
        each[2].append(-logits[0].softmax(0)[int(start)].log())
    (sum(sum(losses) / len(losses) for losses in each) / 3).backward()
    wanted = gradient(made)
    for parts in (1, 5, 20):
        made.zero_grad()
        batches = next(made.batches(0, range(parts), parts))
        (sum(made(batch, 0) for batch in batches) / sum(batch.divisor for batch in batches)).backward()
        assert relative_error(gradient(made), wanted) < 1e-5


def test_training_that_never_improves_stops_early_and_still_saves_a_model(data):
    run = fit_properties(data=data, learning_rate=0, steps=500, patience=2, tasks="has_w")
    assert "no step improved" in run.report and "took 20 steps" in run.report
    assert len(properties.predict(run.path, ["MKT"])) == 1


def test_the_best_weights_are_kept_and_a_winning_baseline_is_named():
    rows = [(s, s.count("K") + np.random.default_rng(n).normal(0, 0.3)) for n, (s, *_) in enumerate(labelled(300))]
    given = {"data": write_rows("t.csv", HEADER[:2], rows), "blend": False, "patience": 0, "dropout": 0}
    run = fit_properties(steps=200, learning_rate=0.02, **given)
    card = json.loads((run / "model/genolib.json").read_text())
    made = training.build_objective(run.settings, run.path)
    made.network = properties.load(run.path, device="cpu").network
    assert made(*made.validation_batches(range(1), 1), None)[0].item() == pytest.approx(card["best_loss"], rel=1e-4)
    assert "A baseline wins" in fit_properties(steps=1, **given).report


def test_the_linear_model_learns_places_in_variants_of_one_protein():
    rng, wild = np.random.default_rng(0), tokens.encode(protein(30))
    variants = np.where(rng.random((400, 30)) < 0.1, rng.integers(3, 23, (400, 30)), wild).astype(np.uint8)
    labels, none = (variants != wild) @ rng.normal(size=30), np.zeros((400, 0))
    found = linear.fit(Task.of("t", "float"), variants[:300], none[:300], labels[:300])(variants[300:], none[300:])
    assert np.corrcoef(found[:, 0], labels[300:])[0, 1] > 0.9


def test_calibration_mends_overconfidence_and_its_interval_holds():
    rng = np.random.default_rng(0)
    odds = rng.normal(size=(4000, 1))
    found = calibration.fit(Task.of("t", "bool"), [3 * odds], 1.0 * (rng.random(4000) < 1 / (1 + np.exp(-odds[:, 0]))))
    assert found.weights == pytest.approx([1 / 3], abs=0.04)
    task, labels = Task.of("t", "float"), 5 + 2 * odds[:, 0] + rng.standard_t(3, 4000)
    found = calibration.fit(task, [odds[:1000]], labels[:1000])
    assert np.mean(np.abs(found(task, [odds[1000:]]) - labels[1000:]) <= found.radius) == pytest.approx(0.9, abs=0.03)


def test_further_training_holds_out_nothing_that_was_learned_and_ids_are_kept():
    data = write_rows("t.csv", ["id", *HEADER[:2]], [(f"p{n}", *row[:2]) for n, row in enumerate(labelled(1000))])
    first = fit_properties(data=data)
    runs = first, fit_properties(data=data, model=first.path, seed=5)
    before, after = ({row["sequence"] for row in table(run / "splits.tsv") if row["split"] == "train"} for run in runs)
    assert before < after and all(row["id"].startswith("p") for row in table(first / "predictions.tsv"))
    assert "looks like DNA" in refusal(properties.predict, first.path, dna(300))


def test_the_demo_beats_its_baselines_with_the_released_esm2():
    run = fit_properties(encoder=properties.PropertySettings.encoder, tasks="antimicrobial", steps=50)
    found = metrics(run)["tasks"]["antimicrobial"]
    assert found["auroc_low"] > found["linear_auroc"] > found["trivial_auroc"] and found["share_with_relative"] > 0.4
    made, short = properties.load(run.path, device="cpu").encoder, tokens.encode("MKTAYIAK")
    torch.testing.assert_close(made([tokens.encode(protein(300)), short])[-8:], made([short]), rtol=0, atol=1e-5)
