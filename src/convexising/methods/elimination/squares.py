"""A mini-bucket that holds every pair of spins, and is summed out by bounding log 2cosh with a parabola.

With weight λ and a tangent at ξ, λ log 2cosh(x/λ) ≤ λ(log 2cosh ξ − ξ tanh ξ / 2) + tanh ξ · x² / 2ξλ.
For a linear field x the square is again pairwise, so this bucket never grows. It pays only to second order
for weak couplings, where a small table pays to first order.

Each tangent is a free multiple, its stretch, of the size of its field. Free tangents would let an error in
one row grow through the later ones, and the descent would crawl.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from convexising.core.arrays import Floats
from convexising.core.compiled import kernel
from convexising.core.functions import log_2cosh

_SOFTENING = 0.1  # added to the squared size of a field, which may vanish


class Squares(NamedTuple):
    """The bound, its tangents, and its gradients in the matrix, the weights and the stretches' logarithms."""

    value: float
    tangents: Floats
    moments: Floats
    entropies: Floats
    slopes: Floats


def sum_out(matrix: Floats, weights: Floats, stretches: Floats) -> Squares:
    """Row k of the upper triangular matrix couples spin k to later ones; a last column holds fields."""
    rows, moments = matrix.copy(), np.eye(len(matrix))
    sizes, tangents, squares, slopes = np.empty((4, len(weights)))
    _eliminate(rows, weights, stretches, sizes, tangents)
    means = np.tanh(tangents)
    ratios, levels = means / tangents, log_2cosh(tangents) - tangents * means / 2
    _regress(rows, weights, sizes, tangents, stiffness(weights, tangents), moments, squares, slopes)
    entropies = levels - ratios * squares / 2 - slopes * sizes / (sizes + _SOFTENING) / weights
    return Squares(float(weights @ (levels + ratios * sizes / 2)), tangents, moments, entropies, slopes)


def stiffness(weights: Floats, tangents: Floats) -> Floats:
    """The second derivative of the bound in each log ξ, at its best value."""
    means = np.tanh(tangents)
    return weights * tangents * (means - tangents * (1 - means**2))


@kernel(fastmath={"contract", "reassoc"})
def _add_rows(target: Floats, start: int, factors: Floats, matrix: Floats, first: int, end: int) -> None:
    """target[start:] += factors[first:end] @ matrix[first:end, start:], four rows to a pass."""
    columns = range(uint64(start), uint64(len(target)))
    whole = end - (end - first) % 4
    for k in range(first, whole, 4):
        a, b, c, d = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for j in columns:
            target[j] += a * matrix[k, j] + b * matrix[k + 1, j] + c * matrix[k + 2, j] + d * matrix[k + 3, j]
    for k in range(whole, end):
        for j in columns:
            target[j] += factors[k] * matrix[k, j]


@kernel
def _eliminate(rows: Floats, weights: Floats, stretches: Floats, sizes: Floats, tangents: Floats) -> None:
    """Turn each row into the field x on its spin as it is summed out. `sizes` receives each ‖x/λ‖²."""
    factors, curvatures, row = np.empty(len(rows)), np.empty(len(rows)), np.empty(len(rows))
    for k in range(len(weights)):
        for j in range(len(rows)):
            row[j] = rows[k, j]
        for earlier in range(k):
            factors[earlier] = curvatures[earlier] * rows[earlier, k]
        _add_rows(row, k + 1, factors, rows, int64(0), k)
        size = 0.0
        for j in range(k + 1, len(rows)):
            rows[k, j] = row[j]
            size += row[j] * row[j]
        sizes[k] = size / weights[k] ** 2
        tangents[k] = stretches[k] * math.sqrt(sizes[k] + _SOFTENING)
        curvatures[k] = math.tanh(tangents[k]) / tangents[k] / weights[k]


@kernel
def _regress(
    rows: Floats,
    weights: Floats,
    sizes: Floats,
    tangents: Floats,
    stiffnesses: Floats,
    moments: Floats,
    squares: Floats,
    slopes: Floats,
) -> None:
    """Differentiate from the last spin back. `squares` receives each mean of (x/λ)² under the moments."""
    row = np.empty(len(rows))
    for k in range(len(weights) - 1, -1, -1):
        for j in range(len(rows)):
            row[j] = 0.0
        _add_rows(row, k + 1, rows[k], moments, k + 1, len(rows))
        square = 0.0
        for j in range(k + 1, len(rows)):
            square += rows[k, j] * row[j]
        squares[k] = square / weights[k] ** 2
        slopes[k] = stiffnesses[k] * (1 - squares[k] / tangents[k] ** 2) / 2
        curvature = math.tanh(tangents[k]) / tangents[k] / weights[k]
        drift = slopes[k] / (sizes[k] + _SOFTENING) / weights[k] ** 2
        for j in range(k + 1, len(rows)):
            moments[k, j] = moments[j, k] = curvature * row[j] + drift * rows[k, j]
