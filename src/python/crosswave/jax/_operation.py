"""What the JAX primitives share: batch axes, shapes, vmap, shard_map and lowering."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

import jax

from .._core import backend
from .._errors import InvalidArgumentError
from ._ffi import PLATFORM


class Operation:
    """A primitive whose operands have `ranks` axes of their own, after batch axes that broadcast.

    `function(batch, *operands, **parameters)` makes the custom call. Its operands have one batch axis, of size `batch`
    or 1. Its results, one array or several, have one of size `batch`.
    """

    def __init__(self, name: str, ranks: Sequence[int], function: Callable[..., Any], *, several_results: bool = False):
        self._ranks = ranks
        self._function = function
        self.primitive = Primitive(f"crosswave_{name}")
        self.primitive.multiple_results = several_results
        self.primitive.def_impl(self._run)
        self.primitive.def_abstract_eval(self._result_types)
        batching.primitive_batchers[self.primitive] = self._map
        mlir.register_lowering(self.primitive, _refuse_platform)
        mlir.register_lowering(self.primitive, mlir.lower_fun(self._flattened, several_results), platform=PLATFORM)
        self._compiled = jax.jit(
            lambda operands, parameters: self.primitive.bind(*operands, **dict(parameters)), static_argnums=1
        )

    def __call__(self, *operands: jax.Array, **parameters: Any) -> Any:
        # The rules rely on operands that have equally many batch axes and vary over the same axes of a shard_map.
        batch_rank = len(self._batch_shape(operands))
        varying = frozenset().union(*map(_varying_axes, operands))
        aligned = []
        for operand, rank in zip(operands, self._ranks, strict=True):
            operand = jax.lax.broadcast_to_rank(operand, batch_rank + rank)
            aligned.append(jax.lax.pcast(operand, tuple(varying - _varying_axes(operand)), to="varying"))
        return self.primitive.bind(*aligned, **parameters)

    def _batch_shape(self, operands: Sequence[jax.Array]) -> tuple[int, ...]:
        shapes = [operand.shape[:-rank] for operand, rank in zip(operands, self._ranks, strict=True)]
        return tuple(jnp.broadcast_shapes(*shapes))

    def _flattened(self, *operands: jax.Array, **parameters: Any) -> Any:
        shape = self._batch_shape(operands)
        batch = math.prod(shape)

        def flatten(operand: jax.Array, rank: int) -> jax.Array:
            own = operand.shape[-rank:]
            if math.prod(operand.shape[:-rank]) == 1:
                return operand.reshape(1, *own)
            return jnp.broadcast_to(operand, shape + own).reshape(batch, *own)

        results = self._function(batch, *map(flatten, operands, self._ranks), **parameters)
        return jax.tree.map(lambda result: result.reshape(shape + result.shape[1:]), results)

    def _run(self, *operands: jax.Array, **parameters: Any) -> Any:
        with jax.disable_jit(False):
            return self._compiled(operands, tuple(parameters.items()))

    def _result_types(self, *operands: ShapedArray, **parameters: Any) -> Any:
        shapes = [jax.ShapeDtypeStruct(operand.shape, operand.dtype) for operand in operands]
        results = jax.eval_shape(functools.partial(self._flattened, **parameters), *shapes)
        replicated = operands[0].sharding.update(spec=jax.P())
        return jax.tree.map(
            lambda result: ShapedArray(
                result.shape, result.dtype, sharding=replicated, manual_axis_type=operands[0].manual_axis_type
            ),
            results,
        )

    def _map(self, operands: Sequence[jax.Array], axes: Sequence[int | None], **parameters: Any) -> tuple[Any, Any]:
        in_front = [
            x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes, strict=True)
        ]
        results = self.primitive.bind(*in_front, **parameters)
        return results, [0] * len(results) if self.primitive.multiple_results else 0


def _varying_axes(array: jax.Array) -> frozenset[Any]:
    return frozenset(jax.typeof(array).manual_axis_type.varying)


def _refuse_platform(context: Any, *operands: Any, **parameters: Any) -> NoReturn:
    platforms = ", ".join(context.module_context.platforms)
    raise InvalidArgumentError(
        f"this computation is for JAX's platform {platforms}, but Crosswave's back end is {backend()}, "
        f"which runs on {PLATFORM} alone"
    )


def as_cotangent(array: jax.Array, operand: ShapedArray) -> jax.Array:
    """Undoes the broadcasting and the promotion of an operand."""
    shared = tuple(axis for axis, size in enumerate(operand.shape) if size != array.shape[axis])
    if not jnp.issubdtype(operand.dtype, jnp.complexfloating):
        array = array.real
    return array.sum(shared, keepdims=True).astype(operand.dtype)
