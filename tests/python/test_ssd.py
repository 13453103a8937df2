import pytest
import torch
from recurrent_reference import ssd
from support import assert_matches, assert_near, assert_replays, leaf, widened
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("ssd")


def operands(device, batch=2, length=70, heads=4, size=16, groups=2, states=32, dtype=torch.float32):
    """x, B and C are slices of one projection, as in a model."""
    widths = [heads * size, groups * states, groups * states]
    x, b, c = torch.randn(batch, length, sum(widths), device=device, dtype=dtype).split(widths, -1)
    return {
        "x": x.unflatten(2, (heads, size)).requires_grad_(),
        "dt": leaf(batch, length, heads, device=device, dtype=dtype),
        "A": (-torch.rand(heads, device=device)).requires_grad_(),
        "B": b.unflatten(2, (groups, states)).requires_grad_(),
        "C": c.unflatten(2, (groups, states)).requires_grad_(),
        "D": leaf(heads, device=device),
        "z": leaf(batch, length, heads, size, device=device, dtype=dtype),
        "dt_bias": leaf(heads, device=device),
        "initial_states": leaf(batch, heads, size, states, device=device),
    }


def scan(**arguments):
    return cw.mamba_chunk_scan_combined(**arguments, chunk_size=256, dt_softplus=True, return_final_states=True)


def reference(**arguments):
    out, states = ssd(**arguments)
    return out, states[:, -1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_and_gradients(device, dtype):
    assert_matches(scan, reference, dtype, **operands(device, dtype=dtype))


def test_documents_limits_and_a_skip_for_each_channel(device):
    ids = torch.tensor([[0] * 3 + [1] * 6, [0] * 8 + [1]], device=device, dtype=torch.int32)
    given = operands(device, length=9) | {"D": leaf(4, 16, device=device)}
    assert_matches(scan, reference, **given, seq_idx=ids, dt_limit=(0.3, 1.5))


def test_the_arguments_go_in_the_originals_order(device):
    given = operands(device, length=5)
    x, dt, a, b, c, *rest = given.values()
    ours = cw.mamba_chunk_scan_combined(x, dt, a, b, c, 64, *rest, None, None, True, (0.0, torch.inf), True)
    torch.testing.assert_close(ours, scan(**given), rtol=0, atol=0)


def test_negative_steps_are_clamped_by_default(device):
    x, dt, a, b, c, *_ = operands(device, length=5).values()
    assert not cw.mamba_chunk_scan_combined(x, -dt.abs(), a, b, c, 64).any()


def test_a_loss_on_the_last_state_alone(device):
    given = operands(device, length=5)
    given["C"] = torch.full_like(given["C"], torch.nan)
    given |= {name: given[name].detach() for name in ("D", "z")}
    assert_matches(lambda **x: scan(**x)[1], lambda **x: reference(**x)[1], **given)


def test_mixed_types_are_widened(device):
    given = operands(device, length=5)
    given["x"] = given["x"].bfloat16()
    out, state = scan(**given)
    assert (out.dtype, state.dtype) == (torch.bfloat16, torch.float32)
    assert_near(state, lambda: reference(**{name: widened(x) for name, x in given.items()})[1])


def test_varlen_states(device):
    given = operands(device, batch=1, length=80)
    ids = torch.tensor([[0] * 3 + [2] * 66 + [3] * 11], device=device)
    starts = torch.tensor([0, 3, 3, 69, 80], device=device)
    out, last, ends = scan(**given, seq_idx=ids, cu_seqlens=starts, return_varlen_states=True)

    def expected():
        out, states = ssd(**{name: widened(x) for name, x in given.items()}, seq_idx=ids)
        return out, states[:, -1], states[0, [2, 68, 79]]

    assert_near((out, last, ends[[0, 2, 3]]), expected)
    assert not ends[1].any(), "an empty sequence must not get its neighbour's state"
    with pytest.raises(crosswave.UnsupportedError, match="no gradient"):
        out.sum().backward()


def test_packed_sequences_have_their_own_states(device):
    rows = operands(device, length=6)
    per_token = {name: rows[name].flatten(0, 1)[None] for name in ("x", "dt", "B", "C", "z")}
    out, states = scan(**rows | per_token, sequence_starts=torch.tensor([0, 6, 12], device=device))
    assert_near((out.view(2, 6, 4, 16), states), lambda: reference(**{name: widened(x) for name, x in rows.items()}))


@pytest.mark.family("causal_conv", "norm")
@pytest.mark.parametrize(("norm", "paired"), [(None, 0), ("before", 6), ("after", 0)])
def test_the_whole_layer(device, norm, paired):
    heads, size, groups, states = 4, 8, 2, 4
    width, convolved = heads * size, heads * size + 2 * groups * states
    given = {
        "zxbcdt": leaf(2, 7, paired + width + convolved + heads, device=device),
        "conv1d_weight": leaf(convolved, 4, device=device),
        "conv1d_bias": leaf(convolved, device=device),
        "dt_bias": leaf(heads, device=device),
        "A": (-torch.rand(heads, device=device)).requires_grad_(),
        "D": leaf(heads, device=device),
        "rmsnorm_weight": leaf(width, device=device) if norm else None,
        "outproj_weight": leaf(5, paired // 2 + width, device=device),
        "outproj_bias": leaf(5, device=device),
    }

    def layer(**tensors):
        options = {"headdim": size, "ngroups": groups, "norm_before_gate": norm == "before"}
        return cw.mamba_split_conv1d_scan_combined(**tensors, chunk_size=64, return_final_states=True, **options)

    def expected(zxbcdt, conv1d_weight, conv1d_bias, dt_bias, A, D, rmsnorm_weight, outproj_weight, outproj_bias):
        first, second, z, xbc, dt = zxbcdt.split([paired // 2, paired // 2, width, convolved, heads], -1)
        xbc = functional.conv1d(functional.pad(xbc.mT, (3, 0)), conv1d_weight[:, None], conv1d_bias, groups=convolved)
        x, b, c = functional.silu(xbc.mT).split([width, groups * states, groups * states], -1)
        b, c = b.unflatten(2, (groups, states)), c.unflatten(2, (groups, states))
        y, history = ssd(x.unflatten(2, (heads, size)), dt, A, b, c, D, None, dt_bias)
        y = y.flatten(2) * (1 if norm == "before" else functional.silu(z))
        if norm:
            y = y.unflatten(2, (groups, -1))
            y = (y * (y.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).flatten(2) * rmsnorm_weight
            y = y * (functional.silu(z) if norm == "before" else 1)
        y = torch.cat([functional.silu(first) * second, y], -1)
        return functional.linear(y, outproj_weight, outproj_bias), history[:, -1]

    assert_matches(layer, expected, **given)


def test_bad_arguments_are_named(device):
    given = operands(device, length=3)
    with pytest.raises(crosswave.InvalidArgumentError, match="x has sizes"):
        scan(**given | {"x": given["x"].flatten(2)})
    with pytest.raises(crosswave.InvalidArgumentError, match="needs cu_seqlens"):
        scan(**given, return_varlen_states=True)
    with pytest.raises(crosswave.InvalidArgumentError, match="pool and initial_states"):
        scan(**given, pool=cw.StatePool(given["initial_states"]))
    with pytest.raises(crosswave.InvalidArgumentError, match="headdim"):
        cw.mamba_split_conv1d_scan_combined(given["dt"], given["D"], None, given["dt_bias"], given["A"], given["D"], 64)


def test_mamba_ssm_offers_them():
    with cw.provide_mamba_ssm(replace=True):
        from mamba_ssm.ops.triton import layernorm_gated, ssd_combined

    assert ssd_combined.mamba_chunk_scan_combined is cw.mamba_chunk_scan_combined
    assert ssd_combined.mamba_split_conv1d_scan_combined is cw.mamba_split_conv1d_scan_combined
    assert layernorm_gated.RMSNorm is cw.RMSNormGated


@pytest.mark.gpu
def test_replays_in_a_graph(device):
    x, dt, a, b, c = (tensor.detach() for tensor in list(operands(device, dtype=torch.bfloat16).values())[:5])
    assert_replays(lambda x: cw.mamba_chunk_scan_combined(x, dt, a, b, c, dt_softplus=True), x)
