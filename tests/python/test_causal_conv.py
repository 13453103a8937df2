"""Against PyTorch's convolution."""

import itertools

import pytest
import torch
from support import assert_matches, assert_near, leaf
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("causal_conv")


def convolve(x, weight, bias=None, initial_states=None, return_final_states=False, activation=None):
    history = weight.shape[1] - 1
    seen = functional.pad(x, (history, 0)) if initial_states is None else torch.cat([initial_states, x], 2)
    y = functional.conv1d(seen, weight[:, None], bias, groups=x.shape[1])
    y = functional.silu(y) if activation else y
    return (y, seen[..., x.shape[2] :]) if return_final_states else y


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("channel_last", [False, True])
@pytest.mark.parametrize(
    ("width", "length", "activation"), [(4, 37, "silu"), (2, 9, None), (4, 2, "swish"), (1, 5, "silu"), (8, 21, "silu")]
)
def test_with_states(device, dtype, channel_last, width, length, activation):
    x = leaf(2, length, 16, device=device, dtype=dtype).mT
    assert_matches(
        cw.causal_conv1d_fn,
        convolve,
        dtype,
        x=x if channel_last else x.contiguous(),
        weight=leaf(16, width, device=device),
        bias=leaf(16, device=device),
        initial_states=leaf(2, 16, width - 1, device=device, dtype=dtype),
        return_final_states=True,
        activation=activation,
    )


def test_packed_sequences(device):
    starts = [0, 5, 6, 14]

    def separately(x, weight):
        parts = [convolve(x[..., a:b], weight, return_final_states=True) for a, b in itertools.pairwise(starts)]
        return torch.cat([y for y, _ in parts], 2), torch.cat([state for _, state in parts])

    operands = {"x": leaf(1, 8, 14, device=device), "weight": leaf(8, 4, device=device)}
    offsets = torch.tensor(starts, device=device)
    ids = torch.arange(3, device=device, dtype=torch.int32).repeat_interleave(offsets.diff())[None]
    assert_matches(lambda **o: cw.causal_conv1d_fn(**o, seq_idx=ids), lambda **o: separately(**o)[0], **operands)
    assert_matches(
        lambda **o: cw.causal_conv1d_fn(**o, sequence_starts=offsets, return_final_states=True), separately, **operands
    )


def test_padded_rows_leave_their_states_in_the_given_tensor(device):
    x, weight = torch.randn(2, 8, 8, device=device), torch.randn(8, 4, device=device)
    states, lengths = torch.empty(2, 8, 3, device=device), torch.tensor([8, 3], device=device)
    _, returned = cw.causal_conv1d_fn(x, weight, return_final_states=True, final_states_out=states, lengths=lengths)
    assert returned is states
    assert torch.equal(states, torch.stack([x[0, :, 5:], x[1, :, :3]]))


@pytest.mark.parametrize("ring", [False, True])
@pytest.mark.parametrize("width", [4, 8])
def test_steps_in_a_pool_equal_the_whole(device, ring, width):
    x, weight, bias = (torch.randn(sizes, device=device) for sizes in [(2, 8, 11), (8, width), (8,)])
    pool, slots = torch.zeros(3, 8, width, device=device), torch.tensor([2, 0], device=device, dtype=torch.int32)
    steps = []
    for token in range(x.shape[2]):
        positions, version = torch.full_like(slots, token) if ring else None, pool._version
        steps.append(cw.causal_conv1d_update(x[..., token], pool, weight, bias, "silu", positions, slots))
        assert pool._version > version
    assert_near(torch.stack(steps, 2), lambda: convolve(x, weight, bias, activation="silu"))
    assert torch.equal(pool[slots], x[..., -width:].roll(3 if ring else 0, 2))
    assert not pool[1].any()


def test_the_extension_functions(device):
    x, weight, bias, initial = (leaf(*sizes, device=device) for sizes in [(2, 8, 7), (8, 4), (8,), (2, 8, 3)])

    def expected():
        return convolve(x, weight, bias, initial, True, "silu")

    final, dy, dfinal = torch.empty_like(initial), torch.randn_like(x), torch.randn_like(initial)
    assert_near(cw.causal_conv1d_fwd(x, weight, bias, None, initial, final, True), lambda: expected()[0])
    assert torch.equal(final, expected()[1])

    dx = torch.empty(2, 16, 7, device=device)[:, :8]
    ours = cw.causal_conv1d_bwd(x, weight, bias, dy, None, initial, dfinal, dx, True, True)
    assert ours[0] is dx
    assert_near(ours, lambda: torch.autograd.grad(expected(), (x, weight, bias, initial), (dy, dfinal)))
    step = cw.causal_conv1d_cuda.causal_conv1d_update(x, initial.detach().clone(), weight, bias, True)
    assert_near(step, lambda: expected()[0])


@pytest.mark.parametrize("width", [4, 8])
@pytest.mark.parametrize(("key", "bad", "clamped"), [("lengths", [9], [6]), ("sequence_starts", [-1, 2, 7], [0, 2, 6])])
def test_bounds_outside_the_row(device, width, key, bad, clamped):
    x, weight = leaf(1, 8, 6, device=device), leaf(8, width, device=device)

    def run(bounds, **options):
        y = cw.causal_conv1d_fn(x, weight, **{key: torch.tensor(bounds, device=device)}, **options)
        results = y, *torch.autograd.grad(y.sum(), (x, weight))
        crosswave.check_indices()
        return results

    with pytest.raises(crosswave.BadIndexError, match="causal_conv"):
        run(bad)
    torch.testing.assert_close(run(bad, bad_index="skip"), run(clamped), rtol=0, atol=0)


@pytest.mark.parametrize("width", [4, 8])
def test_a_slot_past_the_pool(device, width):
    x, weight, pool = (torch.ones(sizes, device=device) for sizes in [(2, 8), (8, width), (2, 8, width)])

    def step(slot, **options):
        slots = torch.tensor([0, slot], device=device)
        y = cw.causal_conv1d_update(x, pool, weight, conv_state_indices=slots, **options)
        crosswave.check_indices()
        return y[:, 0].tolist()

    with pytest.raises(crosswave.BadIndexError, match="causal_conv_update"):
        step(2)
    assert step(2, bad_index="skip") == step(-1) == [width, 0]


def test_a_wider_initial_state_passes_through_unrounded(device):
    x, state = torch.ones(1, 8, 1, device=device, dtype=torch.bfloat16), torch.randn(1, 8, 3, device=device)
    _, last = cw.causal_conv1d_fn(x, torch.ones(8, 4, device=device), initial_states=state, return_final_states=True)
    assert torch.equal(last[..., :2], state[..., 1:])


def test_an_unused_output_spreads_no_nan(device):
    x, weight = leaf(1, 8, 6, device=device), leaf(8, 4, device=device)
    x.detach()[..., 1] = torch.nan
    cw.causal_conv1d_fn(x, weight, return_final_states=True, activation="silu")[1].sum().backward()
    assert x.grad[0].tolist() == [[0, 0, 0, 1, 1, 1]] * 8
    assert weight.grad is None


def test_what_is_not_offered_raises(device):
    x = leaf(1, 8, 5, device=device)
    with pytest.raises(NotImplementedError, match="activation is 'gelu'"):
        cw.causal_conv1d_fn(x, torch.ones(8, 4, device=device), activation="gelu")
    with pytest.raises(crosswave.UnsupportedError, match="the width must be 1 to 1024"):
        cw.causal_conv1d_fn(x, torch.ones(8, 1025, device=device))
    y = cw.causal_conv1d_update(x, torch.zeros(1, 8, 3, device=device), torch.ones(8, 4, device=device))
    with pytest.raises(crosswave.UnsupportedError, match="causal_conv_update"):
        y.sum().backward()


def test_opcheck(device):
    x, weight, bias, state = (leaf(*sizes, device=device) for sizes in [(2, 8, 7), (8, 4), (8,), (2, 8, 3)])
    torch.library.opcheck(torch.ops.crosswave.causal_conv, (x, weight, bias, state, None, None, None, "silu", 3))
    operands = [tensor.detach() for tensor in (x, state, weight, bias)]
    torch.library.opcheck(torch.ops.crosswave.causal_conv_update, (*operands, None, None, "silu"))
