"""The C kernels of a Llama's layers, against transformers' own model in float64."""

import copy

import oracles
import pytest
import torch
from helpers import COMPILERS, compiler, gradient, metrics, relative_error, toy_model, train
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, inject_adapter_in_model
from transformers import LlamaConfig, LlamaModel

from genolib.lm.native import layers, llama


@pytest.fixture(scope="module", params=COMPILERS)
def each_width(request):
    with compiler(request.param):
        yield


@pytest.fixture
def built():
    with compiler("gcc"):
        yield


def body(heads=2, shared=1, size=8, width=12, **options):
    torch.manual_seed(0)
    shape = {"num_attention_heads": heads * shared, "num_key_value_heads": heads, "head_dim": size}
    shape |= {"hidden_size": width * heads * shared, "intermediate_size": 21, "num_hidden_layers": 2}
    made = LlamaModel(LlamaConfig(vocab_size=40, attn_implementation="eager", **shape | options))
    for weight in made.parameters():
        torch.nn.init.normal_(weight, mean=float(weight.ndim == 1), std=weight.shape[-1] ** -0.5)
    return made


def check(made, segments, first_position=0):
    plain, ids = copy.deepcopy(made).double(), torch.randint(40, (sum(segments),))
    positions = torch.cat([torch.arange(length) for length in segments]) + first_position
    alone = zip(ids.split(segments), positions.split(segments), strict=True)
    wanted = torch.cat([plain(part[None], position_ids=places[None])[0][0] for part, places in alone])
    found, direction = llama.hidden(made, ids[None], positions[None], segments), torch.randn(wanted.shape)
    found.backward(direction)
    wanted.backward(direction.double())
    assert relative_error(found.detach(), wanted.detach()) < 1e-5
    assert relative_error(gradient(made), gradient(plain)) < 1e-5


@given(
    segments=st.lists(st.integers(1, 70), min_size=1, max_size=4),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 2), st.sampled_from([2, 6, 24, 32, 70]), st.integers(9, 27)),
    bias=st.booleans(),
    first_position=st.sampled_from([0, 500]),
)
def test_states_and_gradients_are_those_of_each_sequence_alone(each_width, segments, shape, bias, first_position):
    check(body(*shape, attention_bias=bias, mlp_bias=bias), segments, first_position)


@pytest.mark.parametrize("scale", [1, 30])
def test_attention_that_is_long_or_sharp(each_width, scale):
    torch.manual_seed(0)
    inputs = [(torch.randn(700, 2, 24) * factor).requires_grad_() for factor in (scale / 5, 1, 1)]
    found, direction = layers.Attend.apply(*inputs, torch.tensor([0, 700])), torch.randn(700, 2, 24)
    wanted = oracles.causal_attention(*(x.double() for x in inputs))
    pairs = zip(*(torch.autograd.grad(out, inputs, direction) for out in (found, wanted)), strict=True)
    assert max(relative_error(*pair) for pair in [(found.detach(), wanted.detach()), *pairs]) < 2e-5


def test_the_gate_far_from_zero(built):
    x = torch.tensor([-200.0, -30, 0, 30, 200], requires_grad=True)
    found, wanted = layers.Gate.apply(x, torch.ones(5)), torch.nn.functional.silu(x)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), x) for out in (found, wanted)))


def test_adapters_and_scaled_positions_are_taken_along(built):
    made = body(rope_parameters={"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0})
    inject_adapter_in_model(LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_dropout=0.5), made)
    state = torch.get_rng_state()
    assert llama.suits(made.train(), [20] * 256)
    assert torch.equal(state, torch.get_rng_state()) and all(module.training for module in made.modules())
    check(made.eval(), [20, 9])


@pytest.mark.parametrize(
    "change",
    [
        lambda made: made.double(),
        lambda made: made.layers[1].mlp.register_forward_hook(lambda *_: None),
        lambda made: setattr(made.norm, "forward", torch.tanh),
        lambda made: setattr(made.layers[0], "input_layernorm", torch.nn.Identity()),
        lambda made: setattr(made.layers[0], "gradient_checkpointing", True),
        lambda made: setattr(made.config, "attention_dropout", 0.1),
        lambda made: setattr(made.layers[0].mlp, "act_fn", torch.nn.GELU()),
        lambda made: delattr(made.layers[0].self_attn, "scaling"),
    ],
)
def test_a_changed_llama_runs_its_own_code(built, change):
    assert llama.suits(body(), [20] * 256)
    change(made := body())
    assert not llama.suits(made, [20] * 256)


def test_fast_maths_in_cc_does_no_harm():
    with compiler("gcc -ffast-math"):
        check(body(), [20, 9])


def test_shapes_that_do_not_fit_never_reach_c(built):
    with pytest.raises(ValueError, match="wrong shape"):
        llama.hidden(body(), torch.ones(1, 5, dtype=torch.long), torch.arange(5)[None], [9])


def test_a_broken_weight_is_not_hidden(built):
    made = toy_model().network.model
    made.layers[0].self_attn.k_proj.weight.data[0, 0] = torch.nan
    assert llama.hidden(made, torch.arange(32, 52)[None], torch.arange(20)[None], [20]).isnan().all()


def test_without_a_compiler_training_gives_the_same_and_says_so(genome):
    reports, losses = [], []
    for command in ("gcc", None):
        with compiler(command):
            run = train(sequences=genome, out_dir=str(command), optimizer="adamw")
        reports.append(run.report)
        losses.append(metrics(run.path)["bits_per_base"])
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)
    assert "was not used" not in reports[0] and "was not used: [Errno 2]" in reports[1]
