"""Every operation of the library can be reached from crosswave.torch, through a custom operator."""

import types

import crosswave
import crosswave.torch as cw
from crosswave.torch._operator import Operator


def codes_within(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_within(constant)


def operations_reached(roots):
    """Follows the package's global names from the roots, and gathers the operations that operators name."""
    named, seen, pending = set(), set(), [(root, False) for root in roots]
    while pending:
        thing, in_operator = pending.pop()
        if (id(thing), in_operator) in seen:
            continue
        seen.add((id(thing), in_operator))
        if isinstance(thing, Operator):
            pending += [(thing.function, True), (thing.derivatives.backward, False)]
        elif isinstance(thing, type) and thing.__module__.startswith("crosswave.torch"):
            pending += [(member, in_operator) for member in vars(thing).values()]
        elif isinstance(thing, types.FunctionType) and thing.__module__.startswith("crosswave.torch"):
            for code in codes_within(thing.__code__):
                pending += [(thing.__globals__.get(name), in_operator) for name in code.co_names]
                named.update(code.co_consts if in_operator else ())
    # Before a ** argument, Python keeps the name in a tuple of one.
    return {name for name in crosswave.operations() if name in named or (name,) in named}


def test_every_operation_has_a_wrapper():
    # This one fills a cache that no graph may hold, so it runs before an operator. test_sparse.py counts its calls.
    outside = {"sparse_order"} & set(crosswave.operations())
    assert set(crosswave.operations()) - operations_reached(vars(cw).values()) == outside


def test_a_wrapper_answers_only_for_its_own_operations():
    assert operations_reached([cw.attention]) == {"attention", "attention_backward"} & set(crosswave.operations())
