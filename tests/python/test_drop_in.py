"""What `provide_mamba_ssm` offers, imported and called as other projects do."""

import importlib.metadata
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from scan_reference import scan
from support import assert_matches, assert_near, leaf, widened
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("selective_scan", "causal_conv", "norm")


@pytest.fixture
def provided():
    with cw.provide_mamba_ssm(replace=True):
        yield import_module


@pytest.fixture
def interface(provided):
    return provided("mamba_ssm.ops.selective_scan_interface")


def test_an_installed_package_is_hidden_only_on_request(tmp_path, monkeypatch):
    (tmp_path / "mamba_ssm.py").write_text("installed = True")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mamba_ssm", raising=False)
    with pytest.raises(crosswave.Error, match=r"mamba_ssm .*replace=True"):
        cw.provide_mamba_ssm()
    with cw.provide_mamba_ssm(replace=True):
        assert import_module("selective_scan_cuda").fwd is cw.selective_scan_cuda.fwd
        assert import_module("causal_conv1d_cuda").causal_conv1d_bwd is cw.causal_conv1d_bwd
        assert import_module("mamba_ssm.ops.triton.layer_norm")._layer_norm_fwd is cw._layer_norm_fwd
    assert import_module("mamba_ssm").installed
    del sys.modules["mamba_ssm"]


def test_a_fork_keeps_its_own_layers(tmp_path, monkeypatch):
    (layers := tmp_path / "mamba_ssm/modules").mkdir(parents=True)
    (layers.parent / "__init__.py").write_text("import a_missing_extension")
    (layers / "mamba_simple.py").write_text(
        "from mamba_ssm.ops.selective_scan_interface import mamba_inner_fn as Mamba"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with cw.provide_mamba_ssm(replace=True):
        assert import_module("mamba_ssm").Mamba is cw.mamba_inner_fn


def test_the_packages_have_versions_while_they_last():
    finders = list(sys.meta_path)
    with cw.provide_mamba_ssm(replace=True):
        for package in "mamba_ssm", "causal_conv1d":
            assert importlib.metadata.version(package.replace("_", "-")) == import_module(package).__version__
    assert sys.meta_path == finders


@pytest.mark.parametrize("form", ["grouped", "constant", "complex"])
def test_the_scan_s_reference(interface, form):
    sizes = {"grouped": (2, 2, 3, 5), "constant": (4, 3), "complex": (2, 3, 10)}[form]
    a = -torch.rand(4, 3, dtype=torch.complex64 if form == "complex" else torch.float32)
    operands = {name: leaf(2, 4, 5, device="cpu") for name in ("u", "delta", "z")}
    operands |= {name: leaf(*sizes, device="cpu") for name in "BC"}
    operands |= {"A": a.requires_grad_(), "D": leaf(4, device="cpu"), "delta_bias": leaf(4, device="cpu")}

    def reference(**given):
        return interface.selective_scan_ref(**given, return_last_state=True)

    assert_matches(reference, scan, **operands, delta_softplus=True)


@torch.no_grad()
def stepped(function, state, *operands):
    """The output and the new state."""
    state = state.clone()
    return function(state, *operands), state


@pytest.mark.parametrize(("channels", "groups"), [((8,), ()), ((4, 2), (2,))])
def test_the_step_s_reference(provided, device, channels, groups):
    steps = provided("mamba_ssm.ops.triton.selective_state_update")
    sizes = [(2, *channels)] * 2 + [(*channels, 3)] + [(2, *groups, 3)] * 2 + [channels, (2, *channels), channels]
    operands = [torch.randn(size, device=device) for size in sizes]
    state = torch.randn(2, *channels, 3, device=device)
    ours = stepped(steps.selective_state_update, state, *operands, True)
    assert_near(ours, lambda: stepped(steps.selective_state_update_ref, state, *operands, True))


@pytest.fixture
def convolution(device):
    """x, weight and bias."""
    return [leaf(*sizes, device=device) for sizes in [(2, 8, 7), (8, 4), (8,)]]


@pytest.mark.parametrize("continues", [False, True])
def test_the_convolution_s_reference(provided, convolution, device, continues):
    reference = provided("causal_conv1d.causal_conv1d_interface").causal_conv1d_ref
    initial = torch.randn(2, 8, 3, device=device) if continues else None
    options = {"initial_states": initial, "return_final_states": True, "activation": "silu"}
    assert_near(cw.causal_conv1d_fn(*convolution, **options), lambda: reference(*convolution, **options))


@pytest.mark.parametrize(("tokens", "ring"), [(0, None), (slice(7), None), (slice(2), [4, 11])])
def test_the_convolution_step_s_reference(provided, convolution, device, tokens, ring):
    reference = provided("causal_conv1d.causal_conv1d_interface").causal_conv1d_update_ref
    (x, *weights), start = convolution, torch.randn(2, 8, 5, device=device)
    ring = ring and torch.tensor(ring, device=device).int()

    def step(function):
        return stepped(lambda state: function(x[..., tokens], state, *weights, None, ring), start)

    assert_near(step(cw.causal_conv1d_update), lambda: step(reference))


@pytest.mark.parametrize("name", ["causal_conv1d_varlen_states", "causal_conv1d_varlen_states_ref"])
def test_the_states_of_packed_sequences(provided, device, name):
    x, starts = torch.arange(1.0, 8, device=device)[:, None].repeat(1, 4), torch.tensor([0, 5, 5, 7], device=device)
    states = getattr(provided("causal_conv1d.causal_conv1d_varlen"), name)(x, starts.int(), 3)
    assert states.stride(1) == 1
    assert states.tolist() == [[row] * 4 for row in ([3, 4, 5], [0, 0, 0], [0, 6, 7])]


@pytest.mark.parametrize("release", ["1.0", "1.1", "1.2", "1.6"])
def test_each_release_s_calls_of_the_extension(provided, convolution, device, release):
    extension, x = provided("causal_conv1d_cuda"), convolution[0]
    ids = None if release == "1.0" else (torch.arange(7, device=device) // 4).int().repeat(2, 1)
    y, dy = cw.causal_conv1d_fn(*convolution, ids, activation="silu"), torch.randn_like(x)
    expected = [y, *torch.autograd.grad(y, convolution, dy)]
    if release == "1.6":
        ours = [torch.zeros_like(result) for result in expected]
        extension.causal_conv1d_fwd(*convolution, ids, None, ours[0], None, True)
        extension.causal_conv1d_bwd(*convolution, dy, ids, None, None, *ours[1:], None, True)
    else:
        between = {"1.0": [], "1.1": [ids], "1.2": [ids, None, None]}[release]
        flags = [False, True] if release == "1.2" else [True]
        gradients = extension.causal_conv1d_bwd(*convolution, dy, *between, None, *flags)
        assert len(gradients) == 2 + len(flags)
        ours = [extension.causal_conv1d_fwd(*convolution, *between, True), *gradients[:3]]
    assert_near(ours, expected)


def test_states_in_the_calls_of_release_1_6(provided, convolution, device):
    extension, (x, *weights) = provided("causal_conv1d_cuda"), convolution
    initial = leaf(2, 8, 3, device=device)
    results = cw.causal_conv1d_fn(*convolution, None, initial, True)
    seeds = [torch.randn_like(result) for result in results]
    expected = [*results, *torch.autograd.grad(results, [*convolution, initial], seeds)]
    ours = [torch.zeros_like(result) for result in expected]
    extension.causal_conv1d_fwd(*convolution, None, initial, *ours[:2], False)
    extension.causal_conv1d_bwd(*convolution, seeds[0], None, initial, seeds[1], *ours[2:], False)
    assert_near(ours, expected)

    def reference():
        return provided("causal_conv1d.causal_conv1d_interface").causal_conv1d_ref(*convolution, initial, True)

    out, pool = torch.zeros_like(x), initial.detach().flip(0)
    extension.causal_conv1d_update(x, pool, *weights, out, False, None, torch.tensor([1, 0], device=device).int())
    assert_near((out, pool.flip(0)), reference)
    for later in [], [None], [None, None]:  # up to 1.3, 1.4 and 1.5.0
        state = initial.detach().clone()
        assert_near((extension.causal_conv1d_update(x, state, *weights, False, *later), state), reference)


def test_both_modules_of_norms(provided, device):
    first, second = provided("mamba_ssm.ops.triton.layernorm"), provided("mamba_ssm.ops.triton.layer_norm")
    x, residual, weight, bias = (torch.randn(sizes, device=device) for sizes in [(3, 8), (3, 8), (8,), (8,)])
    operands = (x, weight, bias, residual)

    def rms(centres=False):
        total = x + residual
        centred = total - total.mean(1, keepdim=True) if centres else total
        return functional.rms_norm(centred, [8], weight, 0.5) + bias, total

    y, mean, _, summed = first._layer_norm_fwd(x, weight, bias, 0.5, residual, None, None, False)
    layers = [first.layer_norm_fn(*operands, 0.5, True), first.layer_norm_ref(*operands, 0.5, True), (y, summed)]
    assert_near([*layers, second.layer_norm_ref(*operands, eps=0.5, prenorm=True)], lambda: [rms(True)] * 4)
    assert_near(mean, lambda: (x + residual).mean(1))
    assert_near(first.rms_norm_fn(*operands, True, False, 0.5), rms)
    assert_near(first.rms_norm_ref(*operands, 0.5, True), rms)
    assert_near(first.RMSNorm(8, 0.5, device)(x), functional.rms_norm(x, [8], eps=0.5))
    projected = second.layer_norm_linear_fn(x, weight, bias, residual, None, residual, 0.5, True)
    assert_near(projected, lambda: (rms(True)[0] @ residual.T, x + residual))


@pytest.mark.parametrize("before", [False, True])
def test_the_gated_norms(provided, device, before):
    gated, (x, z) = provided("mamba_ssm.ops.triton.layernorm_gated"), torch.randn(2, 3, 8, device=device)

    def reference(centres=False):
        groups = (x if before else x * functional.silu(z)).view(3, 2, 4)
        groups = groups - groups.mean(2, keepdim=True) if centres else groups
        return functional.rms_norm(groups, [4], eps=0.5).view(3, 8) * (functional.silu(z) if before else 1)

    layer, rms = (module(8, 0.5, 4, before, device) for module in (gated.LayerNorm, gated.RMSNorm))
    assert (list(layer.state_dict()), list(rms.state_dict())) == (["weight", "bias"], ["weight"])
    assert_near(layer(x, z), lambda: reference(True))
    assert_near(rms(x, z), reference)
    assert_near(gated.rms_norm_ref(x, rms.weight, None, z, 0.5, 4, before), reference)


def scan_operands(layer, x):
    """Of a Mamba layer, with PyTorch's operators."""
    u, z = layer.in_proj(x).mT.chunk(2, 1)
    u = functional.silu(layer.conv1d(u)[..., : x.shape[1]])
    dt, b, c = layer.x_proj(u.mT).split([layer.dt_rank, layer.d_state, layer.d_state], -1)
    return {"u": u, "delta": layer.dt_proj(dt).mT, "B": b.mT, "C": c.mT, "z": z}


@pytest.fixture
def layer(provided, device):
    return provided("mamba_ssm").Mamba(8, 4, dt_min=0.1, dt_max=1, bias=True, layer_idx=0, device=device)


@pytest.mark.parametrize("fast", [False, True])
def test_the_mamba_layer(layer, device, fast):
    steps = functional.softplus(layer.dt_proj.bias)
    assert 0.099 < steps.min() < steps.max() < 1.001
    x, layer.use_fast_path, leaves = torch.randn(2, 12, 8, device=device), fast, list(layer.parameters())

    def reference():
        y = scan(**scan_operands(layer, x), A=-layer.A_log.exp(), D=layer.D, delta_softplus=True)[0]
        return layer.out_proj(y.mT)

    def with_gradients(out):
        return out, torch.autograd.grad(out.square().sum(), leaves)

    assert_near(with_gradients(layer(x)), lambda: with_gradients(reference()))

    memory, pieces = {}, []
    with torch.no_grad():
        for start, end in (0, 5), (0, 2), (2, 3), (3, 11):  # the second call starts again
            pieces.append(layer(x[:, start:end], SimpleNamespace(seqlen_offset=start, key_value_memory_dict=memory)))
        pieces.append(layer.step(x[:, 11:], *memory[0])[0])
    assert_near(torch.cat(pieces[1:], 1), reference)


def mamba2_by_definition(layer, u):
    paired, shared = layer.d_inner - layer.d_ssm, layer.ngroups * layer.d_state
    first, second, z, xbc, dt = layer.in_proj(u).split(
        [paired, paired, layer.d_ssm, layer.d_ssm + 2 * shared, layer.nheads], -1
    )
    x, b, c = functional.silu(layer.conv1d(xbc.mT)[..., : u.shape[1]]).mT.split([layer.d_ssm, shared, shared], -1)
    x, steps = x.unflatten(2, (layer.nheads, -1)), functional.softplus(dt + layer.dt_bias).clamp(*layer.dt_limit)
    b, c = (
        each.unflatten(2, (layer.ngroups, -1)).repeat_interleave(layer.nheads // layer.ngroups, 2) for each in (b, c)
    )
    state, ys = 0, []
    for t in range(u.shape[1]):
        step = steps[:, t, :, None, None]
        state = state * (-layer.A_log.exp()[:, None, None] * step).exp() + step * x[:, t, :, :, None] * b[:, t, :, None]
        ys.append((state * c[:, t, :, None]).sum(3) + layer.D.view(layer.nheads, -1) * x[:, t])
    y = torch.stack(ys, 1).flatten(2) * functional.silu(z)
    if layer.rmsnorm:
        groups = y.unflatten(2, (layer.ngroups, -1))
        y = (groups * (groups.square().mean(3, keepdim=True) + 1e-5).rsqrt()).flatten(2) * layer.norm.weight
    return layer.out_proj(torch.cat([functional.silu(first) * second, y], -1))


@pytest.mark.family("ssd")
@pytest.mark.parametrize(
    "options", [{"ngroups": 2}, {"d_ssm": 8, "D_has_hdim": True, "rmsnorm": False, "dt_limit": (0.2, 0.5)}]
)
def test_the_mamba2_layer(provided, device, options):
    sizes = {"d_state": 4, "headdim": 4, "A_init_range": (0.1, 1), "dt_min": 0.1, "dt_max": 1}
    layer = provided("mamba_ssm").Mamba2(8, **sizes, **options, layer_idx=0, device=device)
    names = {"dt_bias", "A_log", "D", "in_proj.weight", "conv1d.weight", "conv1d.bias", "out_proj.weight"}
    assert layer.state_dict().keys() == names | ({"norm.weight"} if layer.rmsnorm else set())
    layer.D.data.normal_()
    x, leaves = torch.randn(2, 9, 8, device=device), list(layer.parameters())

    def with_gradients(out):
        return out, torch.autograd.grad(out.square().sum(), leaves)

    flat = layer(x.flatten(0, 1), seqlen=9).view(x.shape)
    assert_near(with_gradients(flat), lambda: with_gradients(mamba2_by_definition(layer, x)))

    with torch.no_grad():  # two prompts in one row, and then each one's next tokens
        cache = SimpleNamespace(seqlen_offset=0, key_value_memory_dict={})
        starts = torch.tensor([0, 5, 10], device=device, dtype=torch.int32)
        pieces = [layer(x[:, :5].reshape(1, 10, 8), cu_seqlens=starts, inference_params=cache).view(2, 5, 8)]
        cache.seqlen_offset = 5
        pieces += [layer(piece, inference_params=cache) for piece in x[:, 5:8].split([1, 2], 1)]
        pieces.append(layer.step(x[:, 8:], *cache.key_value_memory_dict[0])[0])
    assert_near(torch.cat(pieces, 1), lambda: mamba2_by_definition(layer, x))


def test_vim_s_mixers(interface, layer, device):
    x, a, back = torch.randn(2, 6, 8, device=device), -layer.A_log.exp(), -torch.rand_like(layer.A_log)
    shared, out = {"D": layer.D, "delta_softplus": True}, list(layer.out_proj.parameters())

    def reference():
        operands = scan_operands(layer, x)
        forwards = scan(**operands, A=a, **shared)[0]
        backwards = scan(**{name: part.flip(-1) for name, part in operands.items()}, A=back, **shared)[0].flip(-1)
        return forwards, layer.out_proj((forwards + backwards).mT), layer.out_proj(forwards.mT)

    inputs = [layer.in_proj(x).mT, *layer.conv1d.parameters(), layer.x_proj.weight, layer.dt_proj.weight]
    options = shared | {"delta_bias": layer.dt_proj.bias}
    ours = (
        interface.mamba_inner_fn_no_out_proj(*inputs, a, **options),
        interface.bimamba_inner_fn(*inputs, *out, a, back, **options),
        interface.mamba_inner_ref(*inputs, *out, a, **options),
    )
    assert_near(ours, reference)


@pytest.mark.parametrize(("name", "widens"), [("core", ()), ("oflex", (True,))])
def test_vmamba_s_extensions(provided, device, name, widens):
    extension = provided(f"selective_scan_cuda_{name}")
    u, delta, b, c = (
        leaf(*sizes, device=device, dtype=torch.bfloat16) for sizes in [(2, 4, 5)] * 2 + [(2, 2, 3, 5)] * 2
    )
    inputs = [u, delta, -leaf(4, 3, device=device).exp(), b, c, leaf(4, device=device), leaf(4, device=device)]
    y, states = extension.fwd(*inputs, True, 1, *widens)
    dy = torch.randn_like(y)
    gradients = extension.bwd(*inputs, dy, states, True, 1)
    assert y.dtype == (torch.float32 if widens else torch.bfloat16)
    assert [gradient.dtype for gradient in gradients] == [given.dtype for given in inputs]

    def reference():
        wide = [widened(given) for given in inputs]
        out = scan(*wide[:6], None, wide[6], True)[0]
        return out, torch.autograd.grad(out, wide, dy.double())

    assert_near((y, gradients), reference)
