"""Serving from a pool of states, for every recurrence: a prompt, a cached prefix, and draft tokens."""

import contextlib

import pytest
import torch

import crosswave
import crosswave.torch as cw

BATCH, LENGTH = 2, 40


def random(*sizes, device):
    return torch.randn(BATCH, LENGTH, *sizes, device=device)


# Each gives the sizes of a state, and a function of a range of tokens and a pool, whose result has the tokens second.
def ssd(device):
    tensors = [random(*sizes, device=device) for sizes in [(2, 8), (2,), (1, 4), (1, 4)]]
    a = -torch.rand(2, device=device)

    def run(tokens, pool):
        x, dt, b, c = (tensor[:, tokens] for tensor in tensors)
        return cw.mamba_chunk_scan_combined(x, dt, a, b, c, dt_softplus=True, pool=pool)

    return (2, 8, 4), run


def delta_rule(device):
    tensors = [random(*sizes, device=device) for sizes in [(1, 4), (1, 4), (2, 8), (2, 4), (2,)]]
    options = dict.fromkeys(["use_qk_l2norm_in_kernel", "use_gate_in_kernel", "use_beta_sigmoid_in_kernel"], True)
    return (2, 8, 4), lambda tokens, pool: cw.chunk_kda(
        *(tensor[:, tokens] for tensor in tensors), **options, state_v_first=True, pool=pool
    )[0]


def selective_scan(device):
    tensors = [random(size, device=device) for size in (8, 8, 4, 4)]
    a = -torch.rand(8, 4, device=device)

    def run(tokens, pool):
        u, delta, b, c = (tensor[:, tokens].mT for tensor in tensors)
        return cw.selective_scan_fn(u, delta, a, b, c, delta_softplus=True, pool=pool).mT

    return (8, 4), run


def causal_conv(device):
    x, weight = random(8, device=device), torch.randn(8, 4, device=device)
    return (8, 3), lambda tokens, pool: cw.causal_conv1d_fn(x[:, tokens].mT, weight, pool=pool).mT


@pytest.fixture(
    params=[
        pytest.param(make, marks=pytest.mark.family(make.__name__))
        for make in (ssd, delta_rule, selective_scan, causal_conv)
    ]
)
def recurrence(request, device):
    sizes, run = request.param(device)
    return torch.full((9, *sizes), torch.nan, device=device), run, lambda x: torch.tensor(x, device=device)


def assert_continues(ours, whole):
    torch.testing.assert_close(ours, whole, rtol=0, atol=2e-5 * whole.abs().max().item())


def test_a_prompt_in_two_parts(recurrence):
    states, run, tensor = recurrence
    slots = tensor([5, 2])
    first = run(slice(0, 17), cw.StatePool(states, slots, tensor([False, False])))
    second = run(slice(17, None), cw.StatePool(states, slots))
    assert_continues(torch.cat([first, second], 1), run(slice(None), None))
    assert states.flatten(1).isnan().all(1).tolist() == [slot not in (2, 5) for slot in range(9)]


def test_a_cached_prefix(recurrence):
    states, run, tensor = recurrence
    saves = tensor([[0, 1], [2, -1]]), tensor([[19, 33], [19, 33]])
    whole = run(slice(None), cw.StatePool(states, tensor([8, 8]), tensor([False, False]), *saves))
    assert states[3:].isnan().all(), "only the saved slots are written"
    assert_continues(run(slice(19, None), cw.StatePool(states, tensor([0, 2]))), whole[:, 19:])
    assert_continues(run(slice(33, None), cw.StatePool(states, tensor([1, -1])))[0], whole[0, 33:])


def test_drafts_and_the_way_back(recurrence):
    states, run, tensor = recurrence
    whole, columns = run(slice(None), None), tensor([[0, 1, 2, 3], [7, 6, 5, 4]])
    run(slice(0, 20), cw.StatePool(states, columns[:, 0], tensor([False, False])))
    position, accepted = 20, 1
    for next_accepted in 2, 4, 1, 3:
        drafts = slice(position, position + 4)
        out = run(drafts, cw.StatePool(states, columns[:, accepted - 1], saved_slots=columns))
        assert_continues(out, whole[:, drafts])
        position, accepted = position + next_accepted, next_accepted


def test_a_slot_past_the_pool_is_an_error(recurrence):
    states, run, tensor = recurrence
    with pytest.raises(crosswave.Error, match="bad"):
        run(slice(0, 2), cw.StatePool(states.zero_(), tensor([0, 1]), saved_slots=tensor([[2, 3], [4, 9]])))
        crosswave.check_indices()


@pytest.mark.parametrize(
    ("slots", "saved", "continues", "collides"),
    [
        ([0, 1], [[2, 3], [3, 4]], True, True),  # both save to one
        ([0, 1], [[2, 2], [3, 4]], True, True),  # one saves twice
        ([0, 1], [[2, 1], [3, 4]], True, True),  # one saves where the other starts
        ([0, 1], [[2, 1], [3, 4]], False, False),  # which that does not read
        ([0, 0], [[2, 3], [4, 5]], True, False),  # a shared prefix
        ([0, -1], [[2, 3], [2, 3]], True, False),  # a skipped sequence saves nothing
        ([0, 1], [[0, -1], [1, -1]], True, False),
    ],
)
def test_a_saved_slot_that_is_in_other_use_is_an_error(recurrence, slots, saved, continues, collides):
    states, run, tensor = recurrence
    pool = cw.StatePool(states.zero_(), tensor(slots), tensor([True, continues]), tensor(saved))
    with pytest.raises(crosswave.Error, match="bad") if collides else contextlib.nullcontext():
        run(slice(0, 2), pool)
        crosswave.check_indices()
    assert collides or states[saved[0][0]].any()
