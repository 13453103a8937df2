import itertools

import pytest
import torch
from scan_reference import scan
from support import assert_matches, assert_near, leaf, widened
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("selective_scan")


def operands(device, batch=2, channels=8, length=19, states=4, dtype=torch.float32, b=None, c=None, complex_a=False):
    """In the order of the signature. `b` and `c` are a number of groups, or "constant"."""
    weight_type = torch.complex64 if complex_a else torch.float32

    def coefficients(form):
        if form == "constant":
            return leaf(channels, states, device=device, dtype=weight_type)
        return leaf(batch, *[form] * bool(form), states, length * (1 + complex_a), device=device, dtype=dtype)

    u, delta, z = (leaf(batch, length, channels, device=device, dtype=dtype).mT for _ in range(3))
    a = (-torch.rand(channels, states, device=device, dtype=weight_type)).requires_grad_()
    d, bias = leaf(channels, device=device), leaf(channels, device=device)
    return {
        "u": u,
        "delta": delta,
        "A": a,
        "B": coefficients(b),
        "C": coefficients(c),
        "D": d,
        "z": z,
        "delta_bias": bias,
    }


def with_state(**arguments):
    return cw.selective_scan_fn(**arguments, return_last_state=True)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"dtype": torch.float16},
        {"dtype": torch.bfloat16, "states": 16},
        {"b": 2, "c": 2},
        {"b": "constant"},
        {"b": "constant", "c": "constant", "states": 5},
        {"complex_a": True},
        {"complex_a": True, "c": "constant"},
    ],
    ids=str,
)
def test_forms(device, form):
    inputs = operands(device, **form)
    state = leaf(2, *inputs["A"].shape, device=device, dtype=inputs["A"].dtype)
    assert_matches(with_state, scan, form.get("dtype"), **inputs, delta_softplus=True, initial_state=state)


def test_only_the_required_arguments(device):
    inputs = dict(list(operands(device).items())[:5])
    inputs["delta"] = inputs["delta"].abs().detach().requires_grad_()
    assert_matches(cw.selective_scan_fn, lambda **arguments: scan(**arguments)[0], **inputs)


def test_packed_sequences_with_falcon_norms(device):
    starts = [0, 3, 21, 30]

    def separately(B, C, **rest):
        rest |= {"B": functional.rms_norm(B.mT, [4], eps=0.1).mT, "C": functional.rms_norm(C.mT, [4], eps=0.1).mT}
        parts = [
            scan(**{name: x[..., a:b] if x.dim() == 3 else x for name, x in rest.items()}, delta_softplus=True)
            for a, b in itertools.pairwise(starts)
        ]
        return torch.cat([out for out, _ in parts], 2), torch.cat([state for _, state in parts])

    options = {"sequence_starts": torch.tensor(starts, device=device), "normalize_b_c": True, "eps": 0.1}
    assert_matches(
        lambda **inputs: with_state(**inputs, **options, delta_softplus=True),
        separately,
        **operands(device, batch=1, length=30),
    )


def test_the_state_of_a_padded_row_is_at_its_last_token(device):
    inputs = operands(device, length=8)
    _, state = with_state(**inputs, delta_softplus=True, lengths=torch.tensor([8, 3], device=device))

    def expected():
        short = {name: x[1:, :, :3] if x.dim() == 3 else x for name, x in inputs.items()}
        last = scan(**short, delta_softplus=True)[1]
        return last, torch.autograd.grad(last.sum(), inputs["u"])

    assert_near((state[1:], torch.autograd.grad(state[1].sum(), inputs["u"])), expected)


@pytest.mark.parametrize(("key", "bad", "clamped"), [("lengths", [9], [6]), ("sequence_starts", [-1, 2, 7], [0, 2, 6])])
def test_bounds_outside_the_row(device, key, bad, clamped):
    inputs = operands(device, batch=1, length=6)

    def run(bounds, **options):
        out = cw.selective_scan_fn(**inputs, **{key: torch.tensor(bounds, device=device)}, **options)
        results = out, *torch.autograd.grad(out.sum(), list(inputs.values()))
        crosswave.check_indices()
        return results

    with pytest.raises(crosswave.BadIndexError, match="selective_scan"):
        run(bad)
    torch.testing.assert_close(run(bad, bad_index="skip"), run(clamped), rtol=0, atol=0)


def test_a_slot_past_the_pool(device):
    x, a, b = torch.ones(2, 8, device=device), torch.zeros(8, 4, device=device), torch.ones(2, 4, device=device)

    def step(slot, **options):
        pool, slots = torch.zeros(2, 8, 4, device=device), torch.tensor([0, slot], device=device)
        out = cw.selective_state_update(pool, x, x, a, b, b, state_batch_indices=slots, **options)
        crosswave.check_indices()
        return out[:, 0].tolist()

    with pytest.raises(crosswave.BadIndexError, match="selective_state_update"):
        step(2)
    assert step(2, bad_index="skip") == step(-1) == [4, 0]


@pytest.mark.parametrize(
    ("poisoned", "used"), [("u", lambda out, state: out[..., :-1]), ("C z", lambda out, state: state)], ids=["u", "C z"]
)
def test_nan_that_reaches_only_unused_results_leaves_the_gradient_of_a(device, poisoned, used):
    inputs = {name: x.detach().clone() for name, x in operands(device).items()}
    for name in poisoned.split():
        inputs[name][..., -1] = torch.nan
    inputs["A"].requires_grad_()
    assert_matches(lambda **o: used(*with_state(**o)), lambda **o: used(*scan(**o)), **inputs, delta_softplus=True)


def test_mixed_types_are_promoted_under_autocast_alone(device):
    inputs = operands(device)
    mixed = inputs | {"delta": inputs["delta"].bfloat16(), "delta_softplus": True}
    with torch.autocast(device, torch.bfloat16):
        out = cw.selective_scan_fn(**mixed)
    assert_near(out, lambda: scan(**mixed | {"delta": mixed["delta"].float()})[0], torch.float32)
    with pytest.raises(crosswave.InvalidArgumentError, match=r"delta\.dtype is bf16"):
        cw.selective_scan_fn(**mixed)


@torch.no_grad()
@pytest.mark.parametrize("heads", [False, True])
def test_steps_in_a_pool_equal_the_scan(device, heads):
    inputs = operands(device, length=4, b=2, c=2)
    pool, slots = torch.zeros(3, 8, 4, device=device), torch.tensor([2, 0], device=device, dtype=torch.int32)

    def shaped(tensor, axis):
        return tensor.unflatten(axis, (4, 2)) if heads else tensor

    a, d, bias = (shaped(inputs[name], 0) for name in ("A", "D", "delta_bias"))
    steps = []
    for token in range(4):
        x, dt, z = (shaped(inputs[name][..., token], 1) for name in ("u", "delta", "z"))
        b, c = inputs["B"][..., token], inputs["C"][..., token]
        step = cw.selective_state_update(shaped(pool, 1), x, dt, a, b, c, d, z, bias, True, slots)
        steps.append(step.flatten(1))
    assert_near((torch.stack(steps, 2), pool[slots]), lambda: scan(**inputs, delta_softplus=True))
    assert not pool[1].any()


@pytest.mark.parametrize("form", [{}, {"complex_a": True}], ids=str)
def test_the_extension_keeps_a_state_for_each_chunk(device, form, monkeypatch):
    monkeypatch.setattr(cw.selective_scan_cuda, "CHUNK", 8)
    inputs = operands(device, b=1, c=1, **form)
    y, x, out = cw.selective_scan_cuda.fwd(*inputs.values(), True)
    wide = {name: widened(tensor) for name, tensor in inputs.items()} | {"delta_softplus": True}
    assert x.shape == (2, 8, 3, 8)
    assert_near(y, lambda: scan(**wide | {"z": None})[0])
    assert_near((out, x[:, :, -1, 1::2]), lambda: scan(**wide))
    assert_near(x[:, :, -1, 0::2], lambda: scan(**wide | {"u": 0 * wide["u"]}, initial_state=1)[1])
    with pytest.raises(ValueError, match="delta has sizes"):
        cw.selective_scan_cuda.fwd(*(inputs | {"u": inputs["u"][..., :16]}).values(), True)


def test_the_extension_returns_gradients_in_its_own_order(device):
    inputs = operands(device, b=1, c=1)
    y, x, out = cw.selective_scan_cuda.fwd(*inputs.values(), True)
    assert x.shape == (2, 8, 1, 8)
    dout, dz = torch.randn_like(out), torch.empty(2, 16, 19, device=device)[:, 8:]
    *ours, again = cw.selective_scan_cuda.bwd(*inputs.values(), dout, x, y, dz, True, True)
    order = [inputs[name] for name in ("u", "delta", "A", "B", "C", "D", "delta_bias", "z")]
    assert_near(ours, lambda: torch.autograd.grad(scan(**inputs, delta_softplus=True)[0], order, dout))
    assert ours[-1] is dz
    assert_near(again, lambda: scan(**inputs, delta_softplus=True)[0])

    bare = [*list(inputs.values())[:5], None, None, None]
    y, x = cw.selective_scan_cuda.fwd(*bare, True)
    assert cw.selective_scan_cuda.bwd(*bare, dout, x, None, None, True, False)[5:] == [None, None]


def test_opcheck(device):
    inputs = [tensor.detach().requires_grad_() for tensor in operands(device).values()]
    state, lengths = leaf(2, 8, 4, device=device), torch.tensor([19, 3], device=device)
    settings = (True, False, 1e-6, True, True)
    torch.library.opcheck(torch.ops.crosswave.selective_scan, (*inputs, state, lengths, None, *settings))
    token = [(tensor[..., 0] if tensor.dim() == 3 else tensor).detach().contiguous() for tensor in inputs]
    torch.library.opcheck(torch.ops.crosswave.selective_state_update, (state.detach(), *token, None, True, False, 1e-6))
