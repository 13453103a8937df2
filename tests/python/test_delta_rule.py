import importlib.metadata
import sys

import pytest
import torch
from recurrent_reference import delta_rule
from support import assert_matches, assert_near, leaf, widened
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("delta_rule")

BY_CHANNEL = {
    cw.chunk_gated_delta_rule: False,
    cw.fused_recurrent_gated_delta_rule: False,
    cw.chunk_kda: True,
    cw.fused_recurrent_kda: True,
}
each_function = pytest.mark.parametrize("function", BY_CHANNEL, ids=lambda function: function.__name__)


def operands(device, function, batch=2, length=7, dtype=torch.float32):
    """4 heads share 2 keys of 32, and have values of 16, so that a transposed state shows."""
    gates = (batch, length, 4, 32) if BY_CHANNEL[function] else (batch, length, 4)
    return {
        "q": leaf(batch, length, 2, 32, device=device, dtype=dtype),
        "k": leaf(batch, length, 2, 32, device=device, dtype=dtype),
        "v": leaf(batch, length, 4, 16, device=device, dtype=dtype),
        "g": (-torch.rand(gates, device=device) / 4).requires_grad_(),
        "beta": torch.rand(batch, length, 4, device=device, dtype=dtype).requires_grad_(),
        "initial_state": leaf(batch, 4, 32, 16, device=device),
    }


def with_state(function, **options):
    return lambda **given: function(**given, **options, output_final_state=True, use_qk_l2norm_in_kernel=True)


@each_function
def test_results_and_gradients(device, function):
    assert_matches(with_state(function), delta_rule, **operands(device, function), scale=0.5)


@pytest.mark.parametrize("function", [cw.chunk_gated_delta_rule, cw.chunk_kda])
def test_several_chunks_in_bf16(device, function):
    given = operands(device, function, batch=1, length=70, dtype=torch.bfloat16)
    assert_matches(with_state(function), delta_rule, torch.bfloat16, **given)


@each_function
def test_gates_in_the_kernel(device, function):
    given = operands(device, function)
    sizes = given["g"].shape[2:]
    given |= {
        "A_log": (-1 - torch.rand(4, device=device)).requires_grad_(),
        "dt_bias": leaf(sizes.numel(), device=device),
    }

    def expected(g, beta, A_log, dt_bias, **rest):
        rates = A_log.exp()[:, None] if BY_CHANNEL[function] else A_log.exp()
        return delta_rule(g=-rates * functional.softplus(g + dt_bias.view(sizes)), beta=2 * beta.sigmoid(), **rest)

    options = {"use_gate_in_kernel": True, "use_beta_sigmoid_in_kernel": True, "allow_neg_eigval": True}
    assert_matches(with_state(function, **options), expected, **given)


@pytest.mark.parametrize("function", [cw.chunk_gated_delta_rule, cw.chunk_kda])
def test_the_gates_gradient_at_a_fresh_models_rates(device, function):
    given = operands(device, function, length=150)
    rates = torch.tensor([0.05, 2, 8, 16], device=device)

    def gradient(variant, cast):
        own = {name: cast(x.detach()) for name, x in given.items()}
        raw = own["g"].requires_grad_()
        own["g"] = -cast(rates[:, None] if BY_CHANNEL[function] else rates) * functional.softplus(raw + 1)
        return torch.autograd.grad(variant(**own)[0].square().sum(), raw)[0].transpose(0, 2).flatten(1)

    ours, exact = gradient(with_state(function), torch.Tensor.float), gradient(delta_rule, torch.Tensor.double)
    assert ((ours - exact).abs().sum(1) <= 1e-4 * exact.abs().sum(1)).all()


@pytest.mark.parametrize("function", [cw.chunk_kda, cw.fused_recurrent_kda])
def test_a_bounded_gate(device, function):
    given = operands(device, function)
    ours = with_state(function, use_gate_in_kernel=True, lower_bound=-0.5)
    assert_matches(ours, lambda g, **rest: delta_rule(g=-0.5 * g.sigmoid(), **rest), **given)
    # Without the gate in the kernel, the bound is only a promise about g.
    assert_matches(with_state(function, lower_bound=-5), delta_rule, **given)


def test_a_decay_for_each_head_and_one_for_each_key(device):
    function = cw.fused_recurrent_gated_delta_rule
    given = operands(device, function) | {"gk": operands(device, cw.chunk_kda)["g"]}
    assert_matches(with_state(function), lambda g, gk, **rest: delta_rule(g=g[..., None] + gk, **rest), **given)


@each_function
def test_packed_sequences_with_transposed_states(device, function):
    def packed(initial_state, **rows):
        row = {name: tensor.flatten(0, 1)[None] for name, tensor in rows.items()}
        run = with_state(function, state_v_first=True, cu_seqlens=torch.tensor([0, 7, 14], device=device))
        out, state = run(**row, initial_state=initial_state.mT.contiguous())
        assert state.is_contiguous()
        return out.view(2, 7, 4, 16), state.mT

    assert_matches(packed, delta_rule, **operands(device, function))


def test_a_loss_on_the_last_state_alone(device):
    given = operands(device, cw.chunk_kda)
    given["q"] = torch.full_like(given["q"], torch.nan)
    assert_matches(lambda **x: with_state(cw.chunk_kda)(**x)[1], lambda **x: delta_rule(**x)[1], **given)


def test_mixed_types_are_widened(device):
    given = operands(device, cw.chunk_kda)
    given["v"] = given["v"].bfloat16()
    out, state = with_state(cw.chunk_kda)(**given)
    assert (out.dtype, state.dtype) == (torch.bfloat16, torch.float32)
    assert_near(state, lambda: delta_rule(**{name: widened(x) for name, x in given.items()})[1])


@pytest.mark.parametrize(
    ("function", "option"),
    [
        (cw.chunk_gated_delta_rule, "cp_context"),
        (cw.chunk_gated_delta_rule, "head_first"),
        (cw.chunk_kda, "return_intermediate_states"),
        (cw.fused_recurrent_gated_delta_rule, "gv"),
        (cw.fused_recurrent_kda, "transpose_state_layout"),
        (cw.chunk_kda, "allow_neg_eigval"),
        (cw.chunk_gated_delta_rule, "use_gate_in_kernel"),
    ],
)
def test_what_is_lacking_is_named(device, function, option):
    with pytest.raises(crosswave.Error, match=option):
        function(**operands(device, function), **{option: True})


def test_each_rule_takes_its_own_gate(device):
    with pytest.raises(crosswave.InvalidArgumentError, match="g has sizes"):
        cw.chunk_gated_delta_rule(**operands(device, cw.chunk_kda))


@pytest.mark.family("norm")
@pytest.mark.parametrize("activation", ["swish", "sigmoid"])
@pytest.mark.parametrize("has_residual", [False, True])
def test_the_gated_norm(device, activation, has_residual):
    module = cw.FusedRMSNormGated(16, activation=activation, device=device)
    x, g, residual = (leaf(3, 2, 16, device=device) for _ in range(3))

    def ours(x, g, weight, residual):
        return torch.func.functional_call(module, {"weight": weight}, (x, g, residual), {"prenorm": True})

    def expected(x, g, weight, residual):
        total = x + (0 if residual is None else residual)
        gate = g.sigmoid() * (g if activation == "swish" else 1)
        return total * (total.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight * gate, total

    assert_matches(
        ours, expected, x=x, g=g, weight=leaf(16, device=device), residual=residual if has_residual else None
    )


def test_fla_is_provided_until_closed():
    with cw.provide_fla(replace=True):
        from fla.modules import FusedRMSNormGated
        from fla.ops import gated_delta_rule, kda

        assert importlib.metadata.version("fla").endswith("+crosswave")
    assert "fla" not in sys.modules
    assert FusedRMSNormGated is cw.FusedRMSNormGated
    for function, by_channel in BY_CHANNEL.items():
        assert getattr(kda if by_channel else gated_delta_rule, function.__name__) is function
