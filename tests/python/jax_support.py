"""What the JAX tests share. Import it before JAX starts a back end."""

import importlib

import numpy as np
import pytest

import crosswave
import jax

if not {"spmm", "tridiagonal"} <= set(crosswave.operations()):
    pytest.skip("this build leaves out crosswave.jax", allow_module_level=True)
cj = importlib.import_module("crosswave.jax")
sparse = importlib.import_module("jax.experimental.sparse")

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", crosswave.backend() == "emu")  # compiles sooner

DEVICES = jax.devices({"emu": "cpu"}.get(crosswave.backend(), crosswave.backend()))
HOST = jax.devices("cpu")[0]


def random(seed, shape, dtype=np.float64):
    generator = np.random.default_rng(seed)
    values = generator.standard_normal(shape)
    if np.issubdtype(dtype, np.complexfloating):
        values = values + 1j * generator.standard_normal(shape)
    return values.astype(dtype)


def on_host(function, *arguments):
    """JAX's generic code, which defines the meaning. On a GPU it would call the vendor's library instead."""
    with jax.default_device(HOST):
        return jax.device_get(jax.jit(function)(*jax.device_put(arguments, HOST)))


def assert_close(actual, expected, terms=32):
    """For sums of at most `terms` products of standard normal numbers."""
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert ours.shape == theirs.shape
        tolerance = terms * float(jax.numpy.finfo(ours.dtype).eps)
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=tolerance, atol=tolerance)


def custom_calls(function, *arguments):
    return jax.jit(function).lower(*arguments).as_text().count("custom_call @crosswave_")
