"""Sherali–Adams: the interior-point method against the cone program, on cold models, and at size."""

from functools import partial
from itertools import combinations

import numpy as np

import convexising as ci
from benchmarks.families import spin_glass
from benchmarks.harness import Figure, one_core, timed
from convexising.generators import lattice, uniform

LEVEL_FOUR = ci.SheraliAdams(4, 2)


def random_request(rng):
    """Up to 12 spins, level up to 4, and couplings of a scale from 0.1 to 20."""
    n, level = int(rng.integers(3, 13)), int(rng.integers(2, 5))
    scale, density = 0.1 * 200 ** rng.random(), rng.choice([0.3, 0.6, 1.0])
    draw = rng.normal if rng.random() < 0.7 else partial(rng.choice, [-1.0, 1.0])
    terms = {
        spins: scale * draw()
        for size in range(2, rng.integers(2, level + 1) + 1)
        for spins in combinations(range(n), size)
        if rng.random() < density / n ** (size - 2)
    }
    model = ci.IsingModel(np.zeros((n, n)), rng.choice([0, 0.3, scale]) * rng.normal(size=n), terms=terms)
    degree = (None, None, None, 2, level // 2 * 2)[rng.integers(5)]
    return model, ci.SheraliAdams(level, int(rng.integers(level)), moment_matrix=degree)


def widest_proof(seed, count):
    rng = np.random.default_rng(seed)
    return max(ci.certify(*random_request(rng), digits=5).bounds.optimum.width for _ in range(count))


def by_clarabel(model):
    """One solve at Clarabel's own default tolerances, whether or not it reaches them."""
    program = LEVEL_FOUR.formulate(model)
    try:
        return program.solve("CLARABEL", tol_gap_abs=1e-8, tol_gap_rel=1e-8, tol_feas=1e-8)
    except ci.ConvergenceError as error:
        return error.estimate


def refusal(model, relaxation):
    try:
        ci.solve(model, relaxation)
    except ci.TooLargeError as error:
        return str(error)
    raise AssertionError("it was not refused")


def measure(seed):
    with one_core():
        for method in (ci.InteriorPoint(), ci.Conic()):
            ci.certify(spin_glass(6, seed), LEVEL_FOUR, method)
        ci.solve(lattice((9, 9), 1.0), ci.SheraliAdams(width=3))

        model = spin_glass(16, seed)
        fast, ours = timed(partial(ci.solve, model, LEVEL_FOUR), repeats=3)
        slow, theirs = timed(partial(by_clarabel, model))
        outcome = "fails" if theirs is None else f"differs by {abs(ours.value - theirs.value):.0e}"
        remark = f"Clarabel takes {slow:.3g} s and {outcome}: {slow / fast:.0f}× (target 10×)"
        yield Figure("Sherali–Adams (4, 2), 16 dense spins", fast, remark)

        seconds, estimate = timed(partial(ci.solve, spin_glass(30, seed), LEVEL_FOUR))
        remark = f"{estimate.iterations} steps to a gap of {estimate.gap:.0e} (target about 60 s)"
        yield Figure("Sherali–Adams (4, 2), 30 dense spins", seconds, remark)

        seconds, width = timed(partial(widest_proof, seed, 200))
        remark = f"no failure; the widest is {width:.1e} (target 1e-5)"
        yield Figure("Proved Sherali–Adams optima of 200 random models", seconds, remark)

        grid = lattice((14, 14), uniform(-1, 1), uniform(-0.1, 0.1), seed=seed)
        seconds, estimate = timed(partial(ci.solve, grid, ci.SheraliAdams(width=6)))
        remark = f"{estimate.value - ci.exact(grid, means=False).value:.2g} above log Z"
        yield Figure("Sherali–Adams of width 6, 14×14 glass", seconds, remark)

        seconds, message = timed(partial(refusal, spin_glass(1000, seed), ci.SheraliAdams(6)))
        yield Figure("Refusing level 6 on 1,000 spins", seconds, message.split("; ")[-1])
    seconds = timed(partial(ci.solve, model, LEVEL_FOUR), repeats=3)[0]
    yield Figure(
        "Sherali–Adams (4, 2), 16 dense spins, all cores", seconds, f"{fast / seconds:.2f}× one core"
    )
