"""Ferromagnetic optima in mpmath, from the textbook formulas and sharing no code with the package."""

from decimal import Decimal
from functools import cache

import mpmath
import numpy as np

mp = mpmath.MPContext()
mp.dps = 160


def holds(interval, value, slack="1e-145"):
    """Whether the interval holds an mpmath value that is good to `slack`."""
    lower, upper = (mp.mpf(str(end).replace("Infinity", "inf")) for end in (interval.lower, interval.upper))
    return lower - mp.mpf(slack) <= value <= upper + mp.mpf(slack)


def ten_to(power):
    return Decimal(f"1e{power}")


def _entropy(*probabilities):
    return -sum(p * mp.log(p) for p in probabilities if p > 0)


def _spin_entropy(mean):
    return _entropy((1 + mean) / 2, (1 - mean) / 2)


def _message(coupling, cavity):
    return (mp.log(mp.cosh(cavity + coupling)) - mp.log(mp.cosh(cavity - coupling))) / 2


def _message_slope(coupling, cavity):
    return (mp.tanh(cavity + coupling) - mp.tanh(cavity - coupling)) / 2


def _newton(fields, inputs, curve, slope, start):
    """The root of z_i = fields[i] + Σ curve(J, z_k) over (k, J) in inputs[i], from above."""
    z = [mp.mpf(start)] * len(fields)
    for _ in range(400):
        residual = [
            h + sum(curve(J, z[k]) for k, J in row) - x for h, row, x in zip(fields, inputs, z, strict=True)
        ]
        if max(map(abs, residual), default=0) < 1e-154:
            return z
        matrix = mp.eye(len(z))
        for i, row in enumerate(inputs):
            for k, J in row:
                matrix[i, k] -= slope(J, z[k])
        z = [x + step for x, step in zip(z, mp.lu_solve(matrix, residual), strict=True)]
    raise AssertionError("the reference did not converge")


def optimum(model, relaxation, point=None):
    """The value and means of a model with J ≥ 0 and h ≥ 0, or those at a known uniform fixed point."""
    h = list(map(mp.mpf, model.h))
    edges = [(i, j, mp.mpf(J)) for (i, j), J in zip(model.edges.tolist(), model.couplings, strict=True)]
    arcs = edges + [(j, i, J) for i, j, J in edges]
    start = np.abs(model.h).sum() + model.couplings.sum()
    if relaxation.name == "mean-field":
        inputs = [[(k, J) for k, j, J in arcs if j == i] for i in range(model.n)]
        curves = (lambda J, y: J * mp.tanh(y)), (lambda J, y: J * mp.sech(y) ** 2)
        means = list(map(mp.tanh, _newton(h, inputs, *curves, start) if point is None else [point] * model.n))
        value = sum(J * means[i] * means[j] for i, j, J in edges) + sum(map(_spin_entropy, means))
    else:
        inputs = [[(e, J) for e, (k, to, J) in enumerate(arcs) if to == i and k != j] for i, j, _ in arcs]
        cavity = [point] * len(arcs)
        if point is None:
            cavity = _newton([h[i] for i, _, _ in arcs], inputs, _message, _message_slope, start)
        received = [
            [_message(J, z) for (_, j, J), z in zip(arcs, cavity, strict=True) if j == i]
            for i in range(model.n)
        ]
        means = [mp.tanh(field + sum(row)) for field, row in zip(h, received, strict=True)]
        value = sum((1 - len(row)) * _spin_entropy(mean) for row, mean in zip(received, means, strict=True))
        for e, (_, _, J) in enumerate(edges):
            weights = [
                mp.exp(J * s * t + cavity[e] * s + cavity[e + len(edges)] * t)
                for s in (1, -1)
                for t in (1, -1)
            ]
            p = [weight / sum(weights) for weight in weights]
            value += J * (p[0] - p[1] - p[2] + p[3]) + _entropy(*p)
    return model.constant + value + mp.fdot(h, means), means


@cache
def regular_optimum(model, relaxation):
    """For a regular graph with one coupling and one field, by bisection, which criticality does not slow."""
    degree, J, h = 2 * model.m // model.n, mp.mpf(model.couplings[0]), mp.mpf(model.h[0])
    with mp.workdps((480 if h < 0.1 else 170) + int(J)):
        low, high, theta = mp.mpf(0), h + degree * J, mp.tanh(J)
        for _ in range(520):
            z = (low + high) / 2
            pull = (
                degree * J * mp.tanh(z)
                if relaxation.name == "mean-field"
                else (degree - 1) * mp.atanh(theta * mp.tanh(z))
            )
            low, high = (z, high) if h + pull > z else (low, z)
    return optimum(model, relaxation, low)
