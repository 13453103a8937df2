"""Sparse products, conversions and the tridiagonal solve for JAX. See docs/jax.md."""

from ._sparse import (
    coo_fromdense,
    coo_matmat,
    coo_matvec,
    coo_todense,
    csr_fromdense,
    csr_matmat,
    csr_matvec,
    csr_todense,
)
from ._tridiagonal import gtsv2

__all__ = [
    "coo_fromdense",
    "coo_matmat",
    "coo_matvec",
    "coo_todense",
    "csr_fromdense",
    "csr_matmat",
    "csr_matvec",
    "csr_todense",
    "gtsv2",
]
