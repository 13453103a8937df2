"""Crosswave's operations for PyTorch, as custom operators with gradients and shape functions."""

from .gemm import gemm as gemm
from .gemm import linear as linear
