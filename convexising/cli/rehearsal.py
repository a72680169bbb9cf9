"""What a second process runs during a command's first run, so that two cores compile.

Numba compiles one kernel at a time in each process. So this one goes through the command's work backwards,
on a small model of the same kind, and the command finds the kernels that it needs last in the cache.
"""

import os
import sys
from contextlib import suppress

import convexising as ci
from convexising.certificates.limits import RememberingChecker
from convexising.generators import normal, potts, regular
from convexising.models.model import Model
from convexising.search.clock import Clock
from convexising.search.search import Search

_SECONDS, _MEMORY = 0.3, 1e8


def rehearse(command: str, kind: str) -> None:
    glass = regular(150, 5, normal(0.6), normal(0.1))
    model = glass if kind == "IsingModel" else potts(glass.to_networkx(), 5, normal(0.6))
    if command == "compare":
        _solve_relaxations(model)
    if command == "ground-state":
        _find_maximum(model)
    else:
        _bound_log_z(model, draws=command != "certify")


def _solve_relaxations(model: Model) -> None:
    from convexising.comparing.arguments import entries_that_suit

    for entry in reversed(entries_that_suit(model, _SECONDS, rounding=False)):
        with suppress(ci.ConvexisingError):
            ci.solve(model, entry.relaxation, seconds=_SECONDS)


def _find_maximum(model: Model) -> None:
    from convexising.search.ground_states.ground_state import PROVERS, MaximumSearch

    # Local searches share the fewest kernels with elimination, which the command tries first.
    for prover in sorted(reversed(PROVERS), key=lambda each: "upper" in each.sides):
        MaximumSearch(model, [prover], None).run(Clock(_SECONDS), _MEMORY, 0.0, 1, 0)


def _bound_log_z(model: Model, draws: bool) -> None:
    from convexising.search.provers.log_z import PROVERS

    # Upper bounds take longest to compile, and `measure` needs few others. Its draws come last of all.
    upper = [each for each in reversed(PROVERS) if "upper" in each.sides]
    lower = [each for each in reversed(PROVERS) if each not in upper and not draws]
    for provers in [[], *([each] for each in upper + lower if each.applies_to(model))]:
        search = Search(model, RememberingChecker(), provers)
        search.run(Clock(_SECONDS), _MEMORY, 0.0, 1, 0)
        if draws:
            ci.measure(ci.Certificate(model, search.claims), draws=100, seconds=_SECONDS)


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(19)
    rehearse(*sys.argv[1:])
