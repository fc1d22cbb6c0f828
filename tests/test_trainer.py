import oracles
import pytest
import torch
from helpers import compiler, dna, gradient, refusal, relative_error, toy_model
from transformers import (
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    DataCollatorWithFlattening,
    LlamaForCausalLM,
    TrainingArguments,
)

from genolib import BPTrainer, KmerTokenizer
from genolib.lm.native import llama as native

TOKENIZER = KmerTokenizer(3)
ROWS = [[1, *TOKENIZER.encode(dna(3 * n - 9, n) + "ANA"), 2] for n in (4, 8, 16, 100)]


def llama(padding=0):
    network = toy_model().network
    network.set_attn_implementation("sdpa")
    network.resize_token_embeddings(96 + padding, mean_resizing=False)
    return network


def trainer(network, rows=ROWS, batch=4, accumulation=1, bf16=False, **options):
    arguments = TrainingArguments(
        "out",
        per_device_train_batch_size=batch,
        per_device_eval_batch_size=batch,
        gradient_accumulation_steps=accumulation,
        max_steps=1,
        optim="sgd",
        learning_rate=1.0,
        max_grad_norm=0,
        use_cpu=True,
        bf16=bf16,
        disable_tqdm=True,
        save_strategy="no",
    )
    data = [{"input_ids": row} for row in rows]
    defaults = {"processing_class": TOKENIZER, "data_collator": DataCollatorForLanguageModeling(TOKENIZER, mlm=False)}
    return BPTrainer(model=network, args=arguments, train_dataset=data, eval_dataset=data, **defaults | options)


def step_of(made):
    before = torch.nn.utils.parameters_to_vector(made.model.parameters()).detach()
    made.train()
    return before - torch.nn.utils.parameters_to_vector(made.model.parameters()).detach()


def wanted_gradient(padding=0, **options):
    network = llama(padding)
    oracles.mean_loss(network, ROWS, 3, **options).backward()
    return gradient(network)


@pytest.mark.parametrize("only", [False, True])
@pytest.mark.parametrize(("batch", "accumulation"), [(4, 1), (1, 4)])
def test_accumulation_gives_the_whole_batchs_gradient(batch, accumulation, only):
    found = step_of(trainer(llama(), ROWS, batch, accumulation, bp_loss_only=only))
    assert relative_error(found, wanted_gradient(first_target=32 * only)) < 1e-5


def test_published_numbers_and_a_padded_vocabulary():
    found = step_of(trainer(llama(8), specials_count_as_a=True))
    assert relative_error(found, wanted_gradient(8, specials_count_as_a=True)) < 1e-5


def with_and_without_kernels(make, batch, monkeypatch):
    """The gradients' relative difference, and how many tokens went through the kernels."""
    seen, hidden, gradients = [], native.hidden, []
    monkeypatch.setattr(native, "hidden", lambda *given: seen.append(sum(given[3])) or hidden(*given))
    for command in ("gcc", None):
        with compiler(command):
            trainer(network := make()).compute_loss(network, batch).backward()
        assert "forward" not in vars(network.model)
        gradients.append(gradient(network))
    return relative_error(*gradients), sum(seen)


def padded(side="right", first_label=1):
    batch = dict(TOKENIZER.pad({"input_ids": ROWS * 16}, padding_side=side, return_tensors="pt"))
    return batch | {"labels": batch["input_ids"].masked_fill(batch["input_ids"] == 1, first_label)}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("first_label", [1, -100])
def test_leaving_out_the_padding_changes_nothing(side, first_label, monkeypatch):
    error, tokens = with_and_without_kernels(llama, padded(side, first_label), monkeypatch)
    # On the left, the last <pad> would have to predict <s>.
    assert error < 1e-5 and tokens == (0 if (side, first_label) == ("left", 1) else 16 * sum(map(len, ROWS)))


def test_what_a_user_adds_around_the_layers_still_counts(monkeypatch):
    class Masking(LlamaForCausalLM):
        def forward(self, input_ids, **options):
            return super().forward(input_ids.masked_fill(input_ids % 7 == 0, 4), **options)

    def make():
        network = llama()
        network.__class__ = Masking
        network.model.embed_tokens.register_forward_hook(lambda _, __, output: output.cumsum(1))
        return network

    error, tokens = with_and_without_kernels(make, padded(), monkeypatch)
    assert error < 1e-5 and tokens


def test_bf16_on_a_cpu():
    assert 1e-4 < relative_error(step_of(trainer(llama(), bf16=True)), wanted_gradient()) < 0.1


def test_flattened_batches():
    found = step_of(trainer(llama(), data_collator=DataCollatorWithFlattening()))
    assert relative_error(found, wanted_gradient()) < 1e-5


@pytest.mark.parametrize("batch", [1, 4])
def test_predict_keeps_every_row_and_eval_loss_is_the_mean(batch):
    rows = [*ROWS, *ROWS[:3]]
    made = trainer(llama(), rows, batch, accumulation=4)
    predicted, wanted = made.predict(made.eval_dataset), oracles.mean_loss(llama(), rows, 3).item()
    assert predicted.predictions.shape == (7, 100, 96)
    assert predicted.metrics["test_loss"] == pytest.approx(wanted, rel=1e-5)
    assert made.evaluate()["eval_loss"] == pytest.approx(wanted, rel=1e-5)


def test_a_batch_with_no_target_changes_nothing():
    assert not step_of(trainer(llama(), [[1, 0, 0]])).any()


def test_training_never_builds_the_logits_and_leaves_the_model_whole():
    network, shapes = llama(), []
    made = trainer(network)
    network.lm_head.register_forward_hook(lambda _, __, output: shapes.append(output.shape))
    made.train()
    network(torch.tensor([[1, 40]]))
    assert shapes == [(1, 1, 1), (1, 2, 96)]


def test_a_scaled_output_layer_gets_the_ordinary_loss():
    class Scaled(LlamaForCausalLM):
        def forward(self, input_ids, attention_mask=None, labels=None, **options):
            output = super().forward(input_ids, attention_mask, **options)
            output.logits = output.logits / 3
            return output

    network = llama()
    network.__class__ = Scaled
    assert trainer(network).evaluate()["eval_loss"] == pytest.approx(
        oracles.mean_loss(network, ROWS, 3).item(), rel=1e-5
    )


def test_the_tokenizer_is_saved_and_serves_again():
    trainer(llama()).save_model("saved")
    assert trainer(llama(), processing_class=AutoTokenizer.from_pretrained("saved")).criterion.k == 3
    assert "KmerTokenizer" in refusal(trainer, llama(), processing_class=None)
