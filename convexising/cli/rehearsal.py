"""What a second process runs during a command's first run, so that two cores compile.

Numba compiles one kernel at a time in each process. So this one does the command's work in another order,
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
from convexising.search.provers.prover import Prover
from convexising.search.search import Search

_SECONDS, _MEMORY = 0.3, 1e8


def rehearse(command: str, kind: str) -> None:
    glass = regular(150, 5, normal(0.6), normal(0.1))
    model = glass if kind == "IsingModel" else potts(glass.to_networkx(), 5, normal(0.6))
    if command == "ground-state":
        _find_maximum(model)
        return
    # A factor graph's bounds take so long to compile that they go before its relaxations.
    if command == "compare" and model is glass:
        _solve_relaxations(model)
    _bound_log_z(model, draws=command != "certify")
    if command == "compare" and model is not glass:
        _solve_relaxations(model)


def _solve_relaxations(model: Model) -> None:
    from convexising.comparing.arguments import entries_that_suit

    for entry in reversed(entries_that_suit(model, _SECONDS, rounding=False)):
        with suppress(ci.ConvexisingError):
            ci.solve(model, entry.relaxation, seconds=_SECONDS)


def _find_maximum(model: Model) -> None:
    from convexising.search.ground_states.ground_state import PROVERS, MaximumSearch

    # Local searches share the fewest kernels with elimination, which the command tries first.
    upper, lower = _last_first(PROVERS)
    for prover in lower + upper:
        MaximumSearch(model, [prover], None).run(Clock(_SECONDS), _MEMORY, 0.0, 1, 0)


def _bound_log_z(model: Model, draws: bool) -> None:
    from convexising.search.provers.log_z import PROVERS

    # Upper bounds take longest to compile, and `measure` needs few others. Its draws come last of all.
    upper, lower = _last_first(PROVERS)
    wanted = [each for each in (upper if draws else upper + lower) if each.applies_to(model)]
    for provers in [[], *([each] for each in wanted)]:
        search = Search(model, RememberingChecker(), provers)
        search.run(Clock(_SECONDS), _MEMORY, 0.0, 1, 0)
        if draws:
            ci.measure(ci.Certificate(model, search.claims), draws=100, seconds=_SECONDS)


def _last_first(provers: list[type[Prover]]) -> tuple[list[type[Prover]], list[type[Prover]]]:
    """Those that bound from above, and the others."""
    upper = [each for each in reversed(provers) if "upper" in each.sides]
    return upper, [each for each in reversed(provers) if each not in upper]


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(19)
    rehearse(*sys.argv[1:])
