"""Crosswave's operations for PyTorch, as custom operators with gradients and shape functions."""

from ._sparse_matrices import CooMatrix as CooMatrix
from ._sparse_matrices import CsrMatrix as CsrMatrix
from .gemm import gemm as gemm
from .gemm import linear as linear
from .sparse import dense_to_coo as dense_to_coo
from .sparse import dense_to_csr as dense_to_csr
from .sparse import sparse_to_coo as sparse_to_coo
from .sparse import sparse_to_csr as sparse_to_csr
from .sparse import sparse_to_dense as sparse_to_dense
from .sparse import spmm as spmm
from .sparse import spmv as spmv
from .tridiagonal import tridiagonal_solve as tridiagonal_solve
from .tridiagonal import tridiagonal_solve_ex as tridiagonal_solve_ex
