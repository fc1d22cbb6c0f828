import json
from contextlib import nullcontext

import numpy as np
import oracles
import pytest
import torch
import transformers
from helpers import gradient, refusal, relative_error, toy_model

from genolib import lm
from genolib.dna import kmers
from genolib.lm import attention, batches, composed, loss, model
from genolib.lm.loss import Criterion
from genolib.lm.windows import Example
from genolib.training.optimizers import Muon, inner_matrices

SMALL = {"vocab_size": 96, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
SMALL |= {"initializer_range": 0.3, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 3}
SEQUENCES = [np.random.default_rng(n).integers(32, 96, length) for n, length in enumerate([4, 8, 8, 16, 100])]


@pytest.mark.parametrize("options", [{}, {"attention_mask": torch.ones(1, 12)}, {"use_cache": True}])
def test_packed_sequences_do_not_see_each_other(options):
    network, ids = toy_model().network, torch.arange(40, 52)[None]
    options = {"use_cache": False, "position_ids": torch.tensor([[*range(5), *range(3), *range(4)]])} | options
    before, after = (network(x, **options).logits[0] for x in (ids, torch.cat([ids[:, :5] + 9, ids[:, 5:]], 1)))
    assert torch.equal(before[5:], after[5:])
    assert not torch.allclose(before[:5], after[:5])
    torch.testing.assert_close(before[8:], network(ids[:, 8:]).logits[0])


def test_left_padding_and_generation_match_plain_attention():
    ids, mask = torch.tensor([[3, 3, 1, 40, 41], [1, 50, 51, 52, 53]]), torch.tensor([[0, 0, 1, 1, 1], [1] * 5])
    ours, plain = toy_model().network, toy_model().network
    plain.set_attn_implementation("eager")
    assert ours.config._attn_implementation == attention.NAME
    torch.testing.assert_close(*(n(ids, attention_mask=mask).logits[mask > 0] for n in (ours, plain)))
    assert torch.equal(*(n.generate(ids, attention_mask=mask, max_new_tokens=6) for n in (ours, plain)))


@pytest.mark.parametrize(
    ("kind", "options", "plain_head", "packs"),
    [
        ("llama", {"num_key_value_heads": 1}, True, True),
        ("gpt2", {}, True, True),
        ("mistral", {"num_key_value_heads": 1, "sliding_window": 8}, True, False),
        ("gemma2", {"num_key_value_heads": 1, "head_dim": 8, "final_logit_softcapping": 30.0}, False, False),
        ("granite", {"logits_scaling": 4.0}, False, True),
        ("phi", {}, False, True),
        ("bloom", {}, True, False),
        ("lfm2", {"num_key_value_heads": 1, "layer_types": ["conv", "full_attention"]}, True, False),
    ],
)
def test_any_causal_model_gets_its_own_loss_and_gradient(kind, options, plain_head, packs):
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **SMALL | options))
    oracles.mean_loss(network.eval(), SEQUENCES).backward()
    wanted = gradient(network)
    network.zero_grad()
    wrapped = model.LanguageModel(network, None, 128)
    assert (wrapped.plain_head, wrapped.packs) == (plain_head, packs)
    batch = batches.collate([Example(ids, ids) for ids in SEQUENCES], packed=wrapped.packs)
    (wrapped.loss(Criterion(), wrapped.states(batch), batch.targets, batch.weights).total / batch.divisor).backward()
    assert relative_error(gradient(network), wanted) < 1e-5


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_fused_attention_on_a_gpu_matches_the_cpu():
    toy, batch = toy_model(), batches.collate([Example(ids, ids) for ids in SEQUENCES], packed=True)
    wanted = toy.hidden(batch)
    toy.network.cuda()
    with torch.autocast("cuda", torch.bfloat16):
        assert relative_error(toy.hidden(batch.to(torch.device("cuda"))).float().cpu(), wanted) < 0.05


@pytest.mark.parametrize("k", [1, 2, 5])
def test_composed_vectors_are_sums_of_parts_and_fold_unchanged(k):
    layer = torch.nn.Embedding(32 + 4**k, 4)
    composed.compose(layer, k, 1.0)
    sums = layer.parametrizations.weight[0]
    for number, token in list(enumerate(kmers.vocabulary(k)))[32::7]:
        rows = [kmers.vocabulary(end - start).index(token[start:end]) - 32 for start, end in sums.words]
        torch.testing.assert_close(
            layer.weight[number], sum(part[row] for part, row in zip(sums.parts, rows, strict=True))
        )
    before = layer.weight.detach()
    composed.fold(layer)
    assert list(layer.state_dict()) == ["weight"]
    assert torch.equal(layer.weight, before)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "unpickles nothing"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut"), "no causal model that loads"),
        (lambda f: (f / "genolib.json").write_text(json.dumps({"format": 2})), "Upgrade"),
        (lambda f: toy_model().network.model.save_pretrained(f), "no weights for lm_head"),
    ],
)
def test_bad_model_folders(tmp_path, damage, words):
    toy_model().save(tmp_path / "m")
    damage(tmp_path / "m")
    assert words in refusal(lm.load, "m")


@pytest.mark.parametrize("varlen", [False, True])
@pytest.mark.parametrize("k", [None, 3])
def test_a_packed_step_reads_no_value_back_from_its_device(varlen, k, monkeypatch):
    """The meta device holds no values, so any such read raises. It also checks the fused attention's arguments."""
    toy = toy_model()
    toy.network.to("meta", torch.bfloat16).train()
    monkeypatch.setattr(attention, "_has_varlen", lambda _: varlen)
    # The meta device has no autocast.
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    batch = batches.collate(
        [Example(ids, ids, None) for ids in (np.arange(32, 40), np.arange(32, 37))], packed=True, k=3
    ).to(torch.device("meta"))
    found = toy.loss(loss.Criterion(k), toy.states(batch), batch.targets, batch.weights)
    found.total.backward()
    torch.nn.utils.clip_grad_norm_(toy.network.parameters(), 1)
    Muon(inner_matrices(toy.network), 0.1).step()
    assert found.each.shape == (11,) and all(p.grad is not None for p in toy.network.parameters())
    assert [len(rows) for rows in loss._to_redo(found.each > 0, may_wait=False)] == [11]
