import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import oracles
import pytest
import torch
import transformers
import unequal
from helpers import TINY, dna, fasta, gradient, metrics, refusal, relative_error, toy_model, train, weights

from genolib import lm
from genolib.dna import kmers
from genolib.lm.model import LanguageModel
from genolib.lm.objective import NextToken
from genolib.training import checkpoints, launch, optimizers
from genolib.training.loop import Loop


def history(run):
    return [json.loads(line) for line in (run / "history.jsonl").read_text().splitlines()]


def fail_at(monkeypatch, failing, how):
    forward = NextToken.forward
    monkeypatch.setattr(
        NextToken, "forward", lambda s, b, step: how(forward(s, b, step)) if step == failing else forward(s, b, step)
    )


def interrupt(_):
    raise KeyboardInterrupt


def test_a_run_learns_and_leaves_a_plain_llama(genome):
    run = train(sequences=genome, steps=60)
    assert metrics(run)["bits_per_base"] < 1
    assert {p.name for p in run.path.glob("[!.]*")} == {
        *("corpus", "model", "results.json", "history.jsonl", "metrics.json"),
        *("params.yaml", "provenance.json", "run.json"),
    }
    code = (
        "import sys, transformers as t; sys.modules['genolib'] = None; name = sys.argv[1];"
        "model, tokenizer = t.AutoModelForCausalLM.from_pretrained(name), t.AutoTokenizer.from_pretrained(name);"
        "ids = model.generate(**tokenizer('acggtcattgAC', return_tensors='pt'), max_new_tokens=2)[0];"
        "print(type(model).__name__, tokenizer.decode(ids))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, run / "model"], text=True)
    assert printed.strip() == "LlamaForCausalLM <s>ACGGTCATTGACGGTCAT"


def test_reported_figures_are_the_saved_models_on_the_last_five_percent(tmp_path):
    sequence = dna(1800)
    run = train(sequences=fasta(tmp_path / "g.fa", [sequence]))
    ids = [1, *kmers.to_ids(kmers.encode(sequence[1710:]), 3)]
    network = transformers.AutoModelForCausalLM.from_pretrained(run / "model")
    assert metrics(run)["bits_per_base"] == pytest.approx(
        oracles.mean_loss(network, [ids]).item() / 3 / np.log(2), rel=1e-5
    )
    assert metrics(run)["marginal_bits_per_base"] == pytest.approx(
        oracles.mean_loss(network, [ids], 3).item() / np.log(2), rel=1e-5
    )


def test_the_test_region_has_no_part_in_the_model(tmp_path):
    runs = [train(sequences=fasta(tmp_path / f"{n}.fa", [dna(3800) + dna(200, n)])) for n in (1, 2)]
    torch.testing.assert_close(*map(weights, runs), rtol=0, atol=0)
    assert np.array_equal(*(np.load(run / "model/markov.npy") for run in runs), equal_nan=True)


def test_the_best_weights_are_kept_when_a_small_genome_overfits(tmp_path):
    run = train(sequences=fasta(tmp_path / "g.fa", [dna(2000)]), steps=150, all_phases=False, validation_fraction=0.1)
    losses = [record["validation_bits_per_base"] for record in history(run) if "validation_loss" in record]
    assert losses[-1] > min(losses) + 0.1
    assert metrics(run)["bits_per_base"] < min(losses) + 0.1
    assert "loses to" in run.report


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_resuming_is_exact(mixed, monkeypatch, optimizer):
    settings = {"sequences": mixed, "steps": 60, "checkpoint_every": 7, "optimizer": optimizer}
    whole = train(out_dir="whole", **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_at(patch, 31, interrupt)
        train(out_dir="cut", **settings)
    fail_at(monkeypatch, 27, interrupt)
    resumed = train(out_dir="cut", **settings)
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    assert [r.get("loss") for r in history(resumed)] == [r.get("loss") for r in history(whole)]


def test_a_finished_run_and_its_model_are_reused(tmp_path, mixed, genome, monkeypatch):
    first = metrics(train(sequences=mixed, eval_sequences=genome))
    monkeypatch.setattr(launch, "fit", None)
    assert metrics(train(sequences=mixed, eval_sequences=genome)) == first
    other = train(sequences=mixed, eval_sequences=fasta(tmp_path / "other.fa", [dna(300, 77)]))
    assert metrics(other)["test_bases"] == 300
    assert "Warning" not in other.report


def test_overlap_with_the_users_test_data_is_counted(tmp_path):
    fasta(tmp_path / "train.fa", [dna(3000, n) for n in range(3)])
    fasta(tmp_path / "test.fa", [dna(3000, 1), dna(3000, 2)[500:1500], dna(1000, 9)])
    run = train(sequences="train.fa", eval_sequences="test.fa")
    assert "1 of the 3 records of eval_sequences" in run.report
    assert "partly seen" in run.report
    # 75 bases of the copy are validation data, and the estimate may miss a word at each of four edges.
    assert metrics(run)["test_share_seen"] == pytest.approx((2925 + 1000) / 5000, abs=4 * 32 / 5000)


def test_nan_stops_with_the_step_and_keeps_the_checkpoint(genome, monkeypatch):
    fail_at(monkeypatch, 4, lambda loss: loss * torch.nan)
    message = refusal(train, sequences=genome, out_dir="out", steps=300, checkpoint_every=3)
    assert "at step 5. Lower learning_rate" in message
    assert checkpoints.read_state(checkpoints.latest(Path("out"))).step == 3
    assert not Path("out/metrics.json").exists()


def test_a_full_disk_keeps_the_last_checkpoint(genome, monkeypatch):
    save_file = checkpoints.save_file

    def until_full(tensors, path):
        if "0004" in str(path) and "optimizer" in path.name:
            raise checkpoints.SafetensorError(f"I/O error: {os.strerror(errno.ENOSPC)}")
        save_file(tensors, path)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save_file", until_full)
        assert "Free some disk space" in refusal(train, sequences=genome, out_dir="out", checkpoint_every=2)
    assert os.listdir("out/checkpoints") == ["step-0000000002"]
    assert "goes on" in train(sequences=genome, out_dir="out").report


@pytest.mark.parametrize(("bp_start", "base_pair_steps"), [(0, 10), (0.7, 3), (1, 0)])
def test_bp_start(genome, monkeypatch, bp_start, base_pair_steps):
    used, loss = [], LanguageModel.loss

    def noted(model, criterion, states, *rest):
        used.extend([criterion.k] * states.requires_grad)
        return loss(model, criterion, states, *rest)

    monkeypatch.setattr(LanguageModel, "loss", noted)
    train(sequences=genome, steps=10, bp_start=bp_start)
    assert used == [None] * (10 - base_pair_steps) + [3] * base_pair_steps


@pytest.mark.parametrize("reduction", ["token", "sequence"])
@pytest.mark.parametrize(
    "settings",
    [{"batching": way, "accumulation": parts} for way in ("packed", "sorted", "padded") for parts in (1, 4)]
    + [{"accumulation": 7}, {"gradient_checkpointing": True}],
    ids=str,
)
def test_every_way_of_batching_gives_the_oracles_loss_and_gradient(tmp_path, reduction, settings):
    loss, found = unequal.first_step(tmp_path, reduction=reduction, **settings)
    network = toy_model().network
    wanted = oracles.mean_loss(network, unequal.SEQUENCES, 3, by_sequence=reduction == "sequence")
    wanted.backward()
    assert loss == pytest.approx(wanted.item(), rel=1e-5)
    assert relative_error(found, gradient(network)) < 1e-5


def test_muon_takes_torchs_step():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in [(8, 16), (8, 16), (24, 8)]]
    before, theirs = [p.detach().clone() for p in ours], [torch.nn.Parameter(p.detach().clone()) for p in ours]
    both = [optimizers.Muon(ours, 0.1), torch.optim.Muon(theirs, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")]
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in both:
            optimizer.param_groups[0]["lr"] = 0.1
            optimizer.step()
    # torch's works in bf16.
    assert all(
        relative_error((a - c).detach(), (b - c).detach()) < 0.03 for a, b, c in zip(ours, theirs, before, strict=True)
    )


def test_schedule_rises_holds_and_falls():
    rates = [optimizers.schedule(step, lm.TrainSettings(steps=100, warmup=0.1, learning_rate=1)) for step in range(100)]
    assert (rates[0], rates[9], rates[30], rates[65], rates[99]) == pytest.approx((0.1, 1, 1, 0.5, 1 / 70))


def test_fine_tuning_generators_layout_runs_none_of_its_code(tmp_path, genome):
    folder, shape = tmp_path / "released", {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=4128, num_attention_heads=4, num_key_value_heads=2, **shape)
    config.auto_map = {"AutoModelForCausalLM": "own.Model"}
    transformers.LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    (folder / "vocab.txt").write_text("".join(f"{token} {n}\n" for n, token in enumerate(kmers.vocabulary(6))))
    (folder / "tokenizer_config.json").write_text('{"auto_map": {"AutoTokenizer": ["own.DNAKmerTokenizer", null]}}')
    (folder / "own.py").write_text("raise SystemExit('ran')")
    run = train(sequences=genome, model=folder, steps=20, optimizer="adamw")
    assert metrics(run)["bits_per_base"] < metrics(run)["starting_bits_per_base"] - 0.1
    assert "k is 6, from the model" in run.report
    assert "auto_map" not in (run / "model/config.json").read_text()
    applied = train(sequences=genome, model=run.path, steps=0)
    assert metrics(applied)["bits_per_base"] == metrics(run)["bits_per_base"]


@pytest.mark.parametrize(
    ("sequence", "settings", "words"),
    [
        ("ACGTACGTAC", {}, "g.fa: leaves not one 3-mer without N for validation"),
        (dna(940) + "N" * 60, {}, "g.fa: leaves not one 3-mer without N for test"),
        (dna(999), {"eval_sequences": "absent.fa"}, "absent.fa: no such file"),
        (dna(999), {"eval_sequences": "."}, "no corpus or LongAlign folder"),
        (dna(999), {"model": "absent"}, "absent: no such model folder"),
    ],
    ids=range(5),
)
def test_bad_input_fails_before_training(tmp_path, monkeypatch, sequence, settings, words):
    monkeypatch.setattr(Loop, "run", None)
    assert words in refusal(train, sequences=fasta(tmp_path / "g.fa", [sequence]), **settings)


def test_precisions_follow_each_other_in_one_process(genome):
    found = [metrics(train(sequences=genome, precision=name))["bits_per_base"] for name in ("bf16", "fp32")]
    assert 0 < abs(found[0] - found[1]) < 0.05


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_an_absent_gpu():
    assert "device: cpu" in refusal(lm.start_training, lm.TrainSettings(**TINY | {"device": "cuda"}))
