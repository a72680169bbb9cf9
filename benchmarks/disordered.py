"""The automatic choice for mean field and Bethe on large models where plain sweeps circle or creep."""

from functools import partial

import numpy as np

import convexising as ci
from benchmarks.harness import Figure, timed
from convexising.generators import lattice, normal, regular, ring, uniform


def diluted(rng, count):
    return np.where(rng.random(count) < 0.5, rng.uniform(2, 6, count), 0.001)


CASES = {
    "300×300 ferromagnet in random fields": (ci.MeanField(), lattice, (300, 300), 0.4, normal(0.05)),
    "500×500 warm glass": (ci.MeanField(), lattice, (500, 500), normal(0.4), normal(0.1)),
    "100×100 cold glass": (ci.Bethe(), lattice, (100, 100), uniform(-2, 2), normal(0.1)),
    "22×22×22 glass": (ci.Bethe(), lattice, (22, 22, 22), normal(1), normal(0.1)),
    "cold 4-regular glass of 20,000": (ci.Bethe(), regular, 20_000, 4, normal(3), normal(0.1)),
    "cold ring of 200,000": (ci.Bethe(), ring, 200_000, uniform(2, 6), 1e-8),
    "cold diluted 3-regular ferromagnet of 50,000": (ci.Bethe(), regular, 50_000, 3, diluted, 1e-7),
}


def attempt(model, relaxation):
    try:
        estimate = ci.solve(model, relaxation, seconds=60)
    except ci.ConvergenceError as error:
        return str(error)
    return f"{estimate.iterations} steps of {estimate.method}"


def measure(seed):
    for name, (relaxation, family, *arguments) in CASES.items():
        seconds, remark = timed(partial(attempt, family(*arguments, seed=seed), relaxation), 2)
        yield Figure(f"{relaxation}, {name}", seconds, remark)
