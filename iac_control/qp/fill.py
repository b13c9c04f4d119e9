"""Which of PIQP's two ways to factorise suits a pattern. It is counted, so that runs repeat."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

# Fitted to chains of masses and to random plants, from 2 to 100 states.
_DENSE_PACE = 4.0  # operations on dense blocks, in the time of one on a sparse matrix
_BLOCK_OVERHEAD = 300.0  # for each variable, in operations on dense blocks


def suits_stages(hessian: sparse.csc_matrix, rows: sparse.csc_matrix) -> bool:
    """Whether dense blocks along the horizon take less time than a general sparse factor."""
    size = hessian.shape[0]
    hessian, rows = _pattern(hessian), _pattern(rows)
    linked = (hessian + rows.T @ rows + sparse.eye_array(size)).tocsr()
    first = np.minimum.reduceat(linked.indices, linked.indptr[:-1])
    widths = np.arange(size) - np.minimum.accumulate(first[::-1])[::-1]
    if np.mean(widths**2) * _DENSE_PACE < _BLOCK_OVERHEAD:
        return False
    system = sparse.block_array([[hessian, rows.T], [rows, None]])
    dominant = (system + sparse.eye_array(system.shape[0]) * system.shape[0] * 2).tocsc()
    factor = splu(dominant, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).L
    operations = np.sum(np.diff(factor.indptr) ** 2.0) / size
    return bool(np.mean(widths**2) + _BLOCK_OVERHEAD < _DENSE_PACE * operations)


def _pattern(matrix: sparse.csc_matrix) -> sparse.csc_array:
    return sparse.csc_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
