"""The states of a server's sequences, which a recurrence reads and writes in place."""

from typing import NamedTuple

from torch import Tensor

from .._errors import InvalidArgumentError


class StatePool(NamedTuple):
    """Sequence i starts from `states[slots[i]]`, or from 0 where `has_initial_state` is false.

    Its last state goes back to that slot, unless there are `saved_slots`, [sequences, saves]. Then only those are
    written, so sequences may share the slot that they start from: `saved_slots[i, j]` gets the state after
    `saved_tokens[i, j]` tokens, which ascend, and are 1, 2, 3, ... by default. A negative slot is padding.
    """

    states: Tensor
    slots: Tensor | None = None
    has_initial_state: Tensor | None = None
    saved_slots: Tensor | None = None
    saved_tokens: Tensor | None = None


def pool_fields(pool: StatePool) -> dict[str, Tensor | None]:
    """As the C API names them."""
    return {
        "initial_state": pool.states,
        "last_state" if pool.saved_slots is None else "saved_states": pool.states,
        "state_slots": pool.slots,
        "has_initial_state": pool.has_initial_state,
        "saved_slots": pool.saved_slots,
        "saved_tokens": pool.saved_tokens,
    }


def refuse_beside_pool(**options: Tensor | bool | None) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise InvalidArgumentError(f"pool and {name} are both given: the states come from the pool, and go to it")
