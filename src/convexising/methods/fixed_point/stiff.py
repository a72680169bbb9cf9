"""Solving a sparse system in which some entries, those of a cold model's rigid clusters, dwarf the rest."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, SuperLU, bicgstab, splu

from convexising.core.arrays import Floats
from convexising.graphs.structure import factorises_quickly

# The iteration copes with entries up to this size, beside a diagonal of at least about 1.
_STIFF = 50.0
_ACCURACY, _MOST_STEPS = 1e-4, 100


def solve_stiff(matrix: sp.csr_array, rhs: Floats, whole: bool) -> Floats | None:
    """A rough solution by BiCGSTAB, preconditioned by LU on the stiff entries alone; None if that fails.

    LU on the whole matrix would fill in on a random graph, and the iteration alone stalls on a cold model.
    With `whole`, every entry counts as stiff, which is more reliable where it can be afforded.
    """
    entries = matrix.tocoo()
    kept = whole | (np.abs(entries.data) > _STIFF) | (entries.row == entries.col)
    places = np.column_stack(entries.coords)[kept]
    if not whole and not factorises_quickly(len(rhs), places):
        return None
    stiff = sp.csc_array((entries.data[kept], places.T), shape=matrix.shape)
    try:
        factors = splu(stiff, "MMD_AT_PLUS_A", diag_pivot_thresh=0.01, options={"SymmetricMode": True})
    except RuntimeError:
        return None
    target = factors.solve(rhs)
    solution = target if whole else _iterate(matrix, factors, target)
    return solution if np.isfinite(solution).all() else None


def _iterate(matrix: sp.csr_array, factors: SuperLU, target: Floats) -> Floats:
    # Preconditioning from the left keeps the stiff rows from hiding the errors in all the others.
    system = LinearOperator(matrix.shape, lambda vector: factors.solve(matrix @ vector), dtype=float)
    # BiCGSTAB's tests for breakdown are absolute.
    scale = np.abs(target).max() or 1.0
    with np.errstate(all="ignore"):
        return scale * bicgstab(system, target / scale, rtol=_ACCURACY, maxiter=_MOST_STEPS)[0]
