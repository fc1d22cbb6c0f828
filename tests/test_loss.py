import oracles
import pytest
import torch
from helpers import compiler, relative_error
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from genolib.lm import loss
from genolib.lm.loss import Criterion


@pytest.fixture(autouse=True, scope="module", params=["gcc", None])
def in_c_and_in_torch(request):
    with compiler(request.param):
        yield


def problem(k, tokens, seed, scale=1.0, padding=0):
    torch.manual_seed(seed)
    size = 32 + 4**k + padding
    hidden, weight = torch.randn(tokens, 8) * scale, torch.randn(size, 8)
    weights = torch.rand(tokens) * (torch.rand(tokens) > 0.2)
    weights[0], weights[-1] = 0, 1
    return hidden.requires_grad_(), weight.requires_grad_(), torch.randint(size, (tokens,)), weights


def check(criterion, hidden, weight, targets, weights, tolerance=2e-5):
    each = oracles.loss_of_each(
        hidden.double() @ weight.double().T, targets, criterion.k, criterion.specials_count_as_a
    )
    wanted = torch.autograd.grad(0.7 * each @ weights.double(), (hidden, weight))
    fused = criterion.fused(hidden, weight, targets, weights)
    for found in (fused, criterion.from_logits(hidden @ weight.T, targets, weights)):
        torch.testing.assert_close(found.each.double(), each, rtol=tolerance, atol=tolerance * 10)
        torch.testing.assert_close(found.total.double(), each @ weights.double(), rtol=tolerance, atol=tolerance * 10)
        for mine, right in zip(torch.autograd.grad(0.7 * found.total, (hidden, weight)), wanted, strict=True):
            assert (mine - right).norm() <= tolerance * max(right.norm(), 1)


@given(st.integers(1, 4), st.integers(1, 90), st.integers(0, 99), st.sampled_from([0, 5]), st.booleans(), st.booleans())
def test_matches_the_float64_oracle(k, tokens, seed, padding, base_pair, as_a):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(loss._CHUNK_LOGITS, "cpu", 1)
        check(Criterion(k if base_pair else None, as_a), *problem(k, tokens, seed, padding=padding))


@pytest.mark.parametrize("k", [None, 6])
@pytest.mark.parametrize("onednn", {False, hasattr(torch.ops.mkldnn, "_linear_pointwise")})
def test_at_generators_size(k, onednn, monkeypatch):
    monkeypatch.setattr(loss, "_HAS_ONEDNN", onednn)
    check(Criterion(k), *problem(6, 300, 0))


@pytest.mark.parametrize("k", [None, 2])
@pytest.mark.parametrize("scale", [10, 60])
def test_a_confidently_wrong_model_still_gets_its_gradient(k, scale):
    check(Criterion(k), *problem(2, 80, 1, scale), tolerance=1e-4)


@pytest.mark.parametrize("k", [None, 2])
@pytest.mark.parametrize("logit", [-61, -59, 59, 61])
def test_logits_on_either_side_of_the_limit_for_skipping_the_maximum(k, logit):
    hidden = torch.tensor([[1.0], [-1.0], [0.5]], requires_grad=True)
    weight = torch.linspace(logit, 0.8 * logit, 48)[:, None].requires_grad_()
    check(Criterion(k), hidden, weight, torch.tensor([47, 32, 2]), torch.ones(3), tolerance=1e-4)


@pytest.mark.parametrize("k", [5, 7, 8])
def test_other_sizes_of_k_mer(k):
    check(Criterion(k, True), *problem(k, 9, 0, padding=3))


@pytest.mark.parametrize("k", [None, 2])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("place", [0, 5, 47])
def test_a_broken_weight_is_not_hidden(k, bad, place):
    weight = torch.zeros(48, 1)
    weight[place] = bad
    assert not Criterion(k).fused(torch.ones(1, 1), weight, torch.tensor([40]), torch.ones(1)).total.isfinite()


@pytest.mark.parametrize(("k", "size", "target"), [(2, 48, 48), (None, 48, -100), (3, 48, 40)])
def test_nothing_outside_the_vocabulary_is_read(k, size, target):
    with pytest.raises(RuntimeError):
        Criterion(k).fused(torch.ones(1, 1), torch.ones(size, 1), torch.tensor([target]), torch.ones(1))


def test_mass_on_pad_is_no_base():
    weight = torch.zeros(4128, 1)
    weight[3] = 30
    arguments = torch.ones(1, 1), weight, torch.tensor([32]), torch.ones(1)
    assert Criterion(6).fused(*arguments).total > 20
    assert Criterion(6, specials_count_as_a=True).fused(*arguments).total < 1e-5


def test_bf16_is_close():
    hidden, weight, targets, weights = problem(4, 200, 2, 0.3)
    exact = torch.autograd.grad(Criterion(4).fused(hidden, weight, targets, weights).total, (hidden, weight))
    with torch.autocast("cpu", torch.bfloat16):
        total = Criterion(4).fused(hidden, weight, targets, weights).total
    assert 0 < max(map(relative_error, torch.autograd.grad(total, (hidden, weight)), exact)) < 0.03


def test_the_full_logits_never_exist():
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            sizes.append(result.numel() if torch.is_tensor(result) else 0)
            return result

    arguments = problem(6, 16384, 0)
    with Watch():
        Criterion(6).fused(*arguments).total.backward()
    assert 4128 < max(sizes) <= 16384 * 4128 / 10
