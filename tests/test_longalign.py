import json
import pickle
from itertools import pairwise
from pathlib import Path

import numpy as np
import oracles
import pytest
import torch
import transformers
from helpers import corpus_of, dna, metrics, refusal, train

from genolib import LMDataset, LMPackDataset, LMSortDataset
from genolib.dna import kmers
from genolib.lm import export
from genolib.lm.data import open_data

RECORDS = [dna(30) + "NNN" + dna(27, 1), *(dna(3 * n, n) for n in range(2, 24))]
IDS = [[1, *kmers.to_ids(kmers.encode(record), 3).tolist(), 2] for record in RECORDS]


@pytest.fixture
def folder(tmp_path):
    export.write(corpus_of(tmp_path, RECORDS), tmp_path / "la", k=3, width=32, group_size=4, seed=0)
    return tmp_path / "la"


def change(folder, name, how):
    if name.endswith(".json"):
        (folder / name).write_text(json.dumps(how(json.loads((folder / name).read_text()))))
    else:
        np.save(folder / name, how(np.load(folder / name)))


def at_row_2(value):
    def put(rows):
        rows[2][1] = value
        return rows

    return put


def test_padded_rows_hold_whole_records_even_with_n(folder):
    for item, ids in zip(LMDataset(folder), IDS, strict=True):
        assert item["input_ids"].tolist() == ids + [0] * (32 - len(ids))
        assert item["labels"].tolist() == [i if i > 1 else -100 for i in ids] + [-100] * (32 - len(ids))
        assert item["labels"].dtype == torch.int64


def test_sorted_rows_come_in_groups_of_like_length(folder):
    lengths = [item["input_ids"].tolist().index(2) + 1 for item in LMSortDataset(folder)]
    ordered = sorted(map(len, IDS))
    assert lengths != ordered
    assert sorted(lengths[at : at + 4] for at in range(0, 23, 4)) == [ordered[at : at + 4] for at in range(0, 23, 4)]


@pytest.mark.parametrize("group_size", [None, 4])
def test_packs_keep_every_row_and_nums_counts_a_steps_sequences(folder, group_size):
    items, found, size = list(LMPackDataset(folder, group_size)), [], group_size or 1
    assert len(items) % 4
    for number, item in enumerate(items):
        (_, weights, nums), bounds = item["labels"], item["attention_mask"]
        assert (bounds.dtype, weights.dtype, bounds[-1]) == (torch.int32, torch.float32, 32)
        for start, stop in pairwise(bounds[:-1]):
            found.append(item["input_ids"][start:stop].tolist())
            assert weights[start:stop].sum() == pytest.approx(1)
        group = items[number // size * size :][:size]
        assert nums == pytest.approx(sum(len(other["attention_mask"]) - 2 for other in group))
    assert sorted(found) == sorted(IDS)


def test_the_warm_up_is_opt_in_and_spares_short_rows(folder):
    plain, cut = LMPackDataset(folder), LMPackDataset(folder, warmup_rows=1, warmup_length=16)
    assert (len(cut[0]["input_ids"]), cut[0]["attention_mask"][-1], len(cut[1]["input_ids"])) == (16, 16, 32)
    assert torch.equal(cut[0]["labels"][1], plain[0]["labels"][1][:16] * 2)
    assert torch.equal(LMPackDataset(folder, warmup_rows=32)[0]["labels"][1], plain[0]["labels"][1])


def test_datasets_are_mapped_and_travel_without_their_contents(folder):
    dataset = LMPackDataset(folder)
    sent = pickle.dumps(dataset)
    assert len(sent) < dataset.input_ids.nbytes
    assert isinstance(pickle.loads(sent).weights, np.memmap)
    assert torch.equal(pickle.loads(sent)[-1]["input_ids"], dataset[-1]["input_ids"])


@pytest.mark.parametrize(
    ("name", "how", "words"),
    [
        ("labels.npy", lambda rows: rows[:-1], "labels.npy, row 22: has shape (22, 32)"),
        ("weights_pack.npy", lambda rows: rows[:, 1:], "weights_pack.npy, row 0: has shape"),
        ("inputs_pack.npy", at_row_2(96), "inputs_pack.npy, row 2: id 96"),
        ("inputs.npy", at_row_2(-100), "inputs.npy, row 2: id -100"),
        ("labels_sort.npy", at_row_2(-1), "labels_sort.npy, row 2: id -1"),
        ("weights_pack.npy", at_row_2(np.nan), "weights_pack.npy, row 2"),
        ("inputs_sort.npy", lambda rows: rows / 2, "inputs_sort.npy: holds float64"),
        ("attention_masks_pack.json", at_row_2(0), "attention_masks_pack.json, row 2: the boundaries"),
        ("attention_masks_pack.json", at_row_2(40), "attention_masks_pack.json, row 2: the boundaries"),
        ("attention_masks_pack.json", lambda packs: packs[:3], "attention_masks_pack.json, row 3: lists 3"),
    ],
)
def test_files_that_disagree_are_refused_with_file_and_row(folder, name, how, words):
    change(folder, name, how)
    assert words in refusal(train, sequences=folder)


def test_an_export_trains_a_new_model_with_its_own_k(folder):
    run = train(sequences=folder, k=5)
    assert {"bits_per_base", "markov_bits_per_base"} < metrics(run).keys()
    assert json.loads((run / "model/genolib.json").read_text())["k"] == 3


@pytest.mark.parametrize("batching", ["packed", "padded"])
def test_text_trains_on_its_own_labels_and_weights(batching):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, initializer_range=0.5)
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0
    network, rng = transformers.GPT2LMHeadModel(config), np.random.default_rng(0)
    network.save_pretrained("gpt")
    for name in ("train", "test"):
        Path(name).mkdir()
    # Each pack has a sequence of 5 tokens and one of 7. Each starts with a prompt that is not learned.
    ids, learned = rng.integers(0, 50, (6, 12)), np.array([0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 1, 1], bool)
    ids[:, 0] = np.arange(6)
    labels, weights = np.where(learned, ids, -100), (rng.random((6, 12)) * learned).astype(np.float32)
    for name, values in (("inputs", ids), ("labels", labels), ("weights", weights)):
        np.save(f"train/{name}_pack.npy", values)
        if name != "weights":
            np.save(f"test/{name}.npy", values[:, 4:] if name == "labels" else values[:, 4:] // 2)
    Path("train/attention_masks_pack.json").write_text(json.dumps([[0, 5, 12, 12]] * 6))

    run = train(sequences="train", eval_sequences="test", model="gpt", steps=1, batch_size=16, batching=batching)

    total = count = 0
    for length, row, start in open_data(run.settings, run.path).train.places.tolist():
        part = torch.tensor(ids[row, start : start + length])
        each = oracles.loss_of_each(network(part[None]).logits[0, :-1], part[1:]).detach().numpy()
        total += each @ weights[row, start + 1 : start + length]
        count += weights[row, start + 1 : start + length].sum()
    assert json.loads((run / "history.jsonl").read_text().splitlines()[1])["loss"] == pytest.approx(
        total / count, rel=1e-5
    )
    assert metrics(run).keys() == {"loss_per_token", "starting_loss_per_token", "test_tokens", "tokens_per_second"}
    assert metrics(run)["test_tokens"] == 6 * 4
    assert "per base" not in run.report
