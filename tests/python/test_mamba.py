"""mamba_inner_fn against the unfused mixer, written with PyTorch's operators."""

import pytest
import torch
from scan_reference import scan
from support import assert_compiles, assert_matches, assert_near, leaf
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("selective_scan", "causal_conv", "norm")

BATCH, LENGTH, CHANNELS, RANK, STATES, WIDTH = 2, 18, 16, 3, 4, 6
OPTIONS = {
    "plain": {},
    "biases": {"out_proj_bias": (WIDTH,), "B_proj_bias": (STATES,), "C_proj_bias": (STATES,)},
    "falcon": {
        "out_proj_bias": (WIDTH,),
        "b_rms_weight": (STATES,),
        "c_rms_weight": (STATES,),
        "dt_rms_weight": (RANK,),
    },
    "dt weight by channel": {"dt_rms_weight": (CHANNELS,)},
    "given": {"B": (CHANNELS, STATES), "C": (BATCH, STATES, LENGTH), "c_rms_weight": (STATES,)},
}


def operands(device, option="plain", complex_a=False):
    sizes = {
        "conv1d_weight": (CHANNELS, 1, 4),
        "conv1d_bias": (CHANNELS,),
        "x_proj_weight": (RANK + 2 * STATES * (1 + complex_a), CHANNELS),
        "delta_proj_weight": (CHANNELS, RANK),
        "out_proj_weight": (WIDTH, CHANNELS),
        "D": (CHANNELS,),
        "delta_bias": (CHANNELS,),
    } | OPTIONS[option]
    a = -torch.rand(CHANNELS, STATES, device=device, dtype=torch.complex64 if complex_a else torch.float32)
    weights = {name: (0.4 * torch.randn(size, device=device)).requires_grad_() for name, size in sizes.items()}
    return {
        "xz": leaf(BATCH, LENGTH, 2 * CHANNELS, device=device).mT,
        "A": a.requires_grad_(),
        "out_proj_bias": None,
    } | weights


def unfused(xz, A, D, delta_bias, conv1d_weight, conv1d_bias, mask=None, checkpoint_lvl=None, **weights):
    x, z = xz.chunk(2, 1)
    u = functional.silu(functional.conv1d(functional.pad(x, (3, 0)), conv1d_weight, conv1d_bias, groups=CHANNELS))
    u = u if mask is None else u * mask[:, None]
    states = STATES * (1 + A.is_complex())
    dt, *projected = functional.linear(u.mT, weights["x_proj_weight"]).split([RANK, states, states], 2)

    scale = 1
    if (weight := weights.get("dt_rms_weight")) is not None:
        dt = functional.rms_norm(dt, [RANK], weight if len(weight) == RANK else None, 1e-6)
        scale = 1 if len(weight) == RANK else weight
    delta = scale * functional.linear(dt, weights["delta_proj_weight"])

    coefficients = []
    for name, part in zip("BC", projected, strict=True):
        part = weights[name].mT if name in weights else part + weights.get(f"{name}_proj_bias", 0)
        if (weight := weights.get(f"{name.lower()}_rms_weight")) is not None:
            part = functional.rms_norm(part, [STATES], weight, 1e-6)
        coefficients.append(
            torch.stack([part[..., 0::2].mT, part[..., 1::2].mT], 3).flatten(2) if A.is_complex() else part.mT
        )
    out, _ = scan(u, delta.mT, A, *coefficients, D, z, delta_bias, True)
    return functional.linear(out.mT, weights["out_proj_weight"], weights["out_proj_bias"])


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("option", OPTIONS)
def test_gradients_are_those_of_the_unfused_mixer(device, option, level):
    assert_matches(cw.mamba_inner_fn, unfused, **operands(device, option), checkpoint_lvl=level)


@pytest.mark.parametrize("level", [0, 1])
def test_complex_states_a_mask_and_a_time_contiguous_input(device, level):
    inputs = operands(device, complex_a=True)
    inputs["xz"] = inputs["xz"].contiguous()
    mask = torch.rand(BATCH, LENGTH, device=device) < 0.7
    assert_matches(cw.mamba_inner_fn, unfused, **inputs, mask=mask, checkpoint_lvl=level)


@pytest.mark.parametrize(("batch", "length"), [(0, 5), (2, 0)])
def test_no_tokens_give_zero_gradients(device, batch, length):
    weights = operands(device, "falcon")
    out = cw.mamba_inner_fn(**weights | {"xz": weights.pop("xz")[:batch, :, :length]})
    assert out.shape == (batch, length, WIDTH)
    assert not any(gradient.any() for gradient in torch.autograd.grad(out.sum(), list(weights.values())))


def test_level_1_keeps_no_activation_but_its_input(device):
    def kept(level):
        shapes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: shapes.append(sorted(x.shape)) or x, lambda x: x):
            cw.mamba_inner_fn(**operands(device), checkpoint_lvl=level)
        return shapes

    assert sorted([BATCH, LENGTH, CHANNELS]) in kept(0)
    assert not [shape for shape in kept(1) if shape in (sorted([BATCH, LENGTH, CHANNELS]), [CHANNELS, BATCH * LENGTH])]


@pytest.mark.parametrize("level", [0, 1])
def test_autocast(device, level):
    def mixed(**inputs):
        with torch.autocast(device, torch.float16):
            out = cw.mamba_inner_fn(**inputs, checkpoint_lvl=level)
        assert out.dtype == torch.float16
        return out

    assert_matches(mixed, unfused, torch.bfloat16, **operands(device, "biases"))  # a chain of f16 roundings


@pytest.mark.parametrize("level", [0, 1])
def test_a_backward_pass_alone_under_autocast(device, level):
    inputs = operands(device, "falcon")
    loss, leaves = cw.mamba_inner_fn(**inputs, checkpoint_lvl=level).square().sum(), list(inputs.values())
    with torch.autocast(device, torch.float16):
        ours = torch.autograd.grad(loss, leaves)
    dtype = None if level else torch.bfloat16  # at level 0 autocast narrows PyTorch's own products, a chain of them
    assert_near(ours, lambda: torch.autograd.grad(unfused(**inputs).square().sum(), leaves), dtype)


@pytest.mark.parametrize("level", [0, 1])
def test_a_second_derivative_is_refused_by_the_operator_that_lacks_it(device, level):
    inputs = operands(device)
    xz, loss = inputs["xz"], cw.mamba_inner_fn(**inputs, checkpoint_lvl=level).sum()
    (gradient,) = torch.autograd.grad(loss, xz, create_graph=True)
    with pytest.raises(crosswave.UnsupportedError, match="has no second derivative"):
        torch.autograd.grad(gradient.square().sum() + xz.sum(), xz)


def test_a_second_derivative_within_the_last_projection(device):
    inputs = {name: x if x is None else x.detach() for name, x in operands(device).items()}
    weight = inputs["out_proj_weight"].requires_grad_()

    def second(function):
        (first,) = torch.autograd.grad(function(**inputs).square().sum(), weight, create_graph=True)
        return torch.autograd.grad(first.sum(), weight)

    assert_near(second(cw.mamba_inner_fn), lambda: second(unfused))


def test_gradients_by_a_transform_in_a_batch_and_with_a_graph(device):
    inputs = operands(device, "falcon")
    leaves = inputs["xz"], inputs["b_rms_weight"]

    def loss(xz, gain, function=cw.mamba_inner_fn):  # one tensor twice, as Falcon-Mamba passes it
        return function(**inputs | {"xz": xz, "b_rms_weight": gain, "c_rms_weight": gain}).square().sum()

    recorded = loss(*leaves)
    batched = torch.vmap(lambda seed: torch.autograd.grad(recorded, leaves, seed))(torch.ones(1, device=device))
    ours = [
        torch.func.grad(loss, (0, 1))(*leaves),
        torch.autograd.grad(loss(*leaves), leaves, create_graph=True),
        [gradients[0] for gradients in batched],
    ]
    assert_near(ours, lambda: [torch.autograd.grad(loss(*leaves, unfused), leaves)] * 3)


def test_options_that_cannot_apply_raise(device):
    given = operands(device, "given")
    with pytest.raises(crosswave.UnsupportedError, match="b_rms_weight"):
        cw.mamba_inner_fn(**given, b_rms_weight=given["c_rms_weight"])
    with pytest.raises(ValueError, match="B and B_proj_bias are both given"):
        cw.mamba_inner_fn(**given, B_proj_bias=given["c_rms_weight"])
    with pytest.raises(ValueError, match="dt_rms_weight has sizes"):
        cw.mamba_inner_fn(**given, dt_rms_weight=given["c_rms_weight"])
    with pytest.raises(ValueError, match="mask has sizes"):
        cw.mamba_inner_fn(**given, mask=torch.ones(BATCH, 1, device=device))
    with pytest.raises(ValueError, match="x_proj_weight has 9 rows"):
        cw.mamba_inner_fn(**given | {"x_proj_weight": given["x_proj_weight"][:9]})


def test_compiles(device):
    inputs = operands(device, "falcon")
    inputs["xz"] = inputs["xz"].detach().requires_grad_()
    assert_compiles(lambda *values: cw.mamba_inner_fn(**dict(zip(inputs, values, strict=True))), *inputs.values())


def decode_step(device):
    """A step function of one token, and the states that it updates."""
    sizes = [(CHANNELS, 4), (CHANNELS,), (BATCH, STATES), (BATCH, CHANNELS, 4), (BATCH, CHANNELS, STATES)]
    torch.manual_seed(2)
    taps, gain, b, conv_state, state = (torch.randn(size, device=device) for size in sizes)
    a = -torch.rand(CHANNELS, STATES, device=device)

    def step(x):
        u = cw.causal_conv1d_update(cw.rms_norm_fn(x, gain, None), conv_state, taps, activation="silu")
        return cw.selective_state_update(state, u, x, a, b, b, dt_softplus=True)

    return step, (conv_state, state)


def assert_steps_as_eager_mode(device, step, states):
    eager, expected = decode_step(device)
    for x in torch.randn(3, BATCH, CHANNELS, device=device):
        assert_near(step(x), eager(x))
    for pair in zip(states, expected, strict=True):
        assert_near(*pair)


def test_inductor_keeps_the_updates_of_a_decode_step(device):
    step, states = decode_step(device)
    assert_steps_as_eager_mode(device, torch.compile(step, fullgraph=True), states)


@pytest.mark.gpu
def test_a_decode_step_replays_in_a_graph(device):
    token, graph = torch.zeros(BATCH, CHANNELS, device=device), torch.cuda.CUDAGraph()
    decode_step(device)[0](token)  # loads the kernels
    step, states = decode_step(device)
    with torch.cuda.graph(graph):
        out = step(token)

    def replay(x):
        token.copy_(x)
        graph.replay()
        return out

    assert_steps_as_eager_mode(device, replay, states)


@pytest.mark.gpu
def test_a_training_step_replays_in_a_graph(device):
    inputs = {name: x.detach().requires_grad_() for name, x in operands(device, "falcon").items()}

    def mixer(*values):
        return cw.mamba_inner_fn(**dict(zip(inputs, values, strict=True)))

    graphed = torch.cuda.make_graphed_callables(mixer, tuple(inputs.values()))
    assert_matches(lambda **fresh: graphed(*fresh.values()), unfused, **operands(device, "falcon"))
