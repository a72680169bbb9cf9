"""Solving a Sherali–Adams program to a gap that is measured, not inferred."""

from dataclasses import replace

import numpy as np

from convexising.core.errors import TooLargeError
from convexising.core.hierarchy import Hierarchy
from convexising.core.model import IsingModel
from convexising.core.progress import logger, out_of_time
from convexising.core.resources import default_memory, format_bytes
from convexising.methods.choices import InteriorPoint
from convexising.methods.interior_point.path import Path
from convexising.methods.interior_point.systems import DenseSystem, FrontalSystem, System
from convexising.relaxations.sherali_adams import SheraliAdams
from convexising.relaxations.sherali_adams_fronts import plan
from convexising.relaxations.sherali_adams_values import HierarchyEstimate, Objective

_MOST_STEPS = 200
# Stop after this many steps that did not narrow the gap by a tenth.
_PATIENCE = 10
# Doubles cannot be relied on to close the gap below this share of Σ |coefficients| + n.
_RESOLUTION = 1e-11
_RESOLUTION_WITH_A_MATRIX = 1e-9


def solve_interior_point(
    model: IsingModel, relaxation: SheraliAdams, method: InteriorPoint
) -> HierarchyEstimate:
    """The value is read from the best dual point, so it is an upper bound wherever the solve stops."""
    hierarchy = relaxation.hierarchy(model)
    objective = Objective(model, hierarchy)
    path = Path(objective, _system(model, relaxation, hierarchy))
    point = path.start()
    lower, upper, gaps, note = -np.inf, np.inf, [], ""
    moments, dual = point.moments, path.dual_point(point)
    while not note:
        feasible = objective.feasible(point.moments)
        if (primal_value := objective.primal_value(feasible)) > lower:
            lower, moments = primal_value, feasible
        dual_value, balanced = objective.dual_value(path.dual_point(point))
        if dual_value < upper:
            upper, dual = dual_value, balanced
        steps = len(gaps)
        gaps.append(upper - lower)
        logger.info("%s: step %d, gap %.2g", relaxation, steps, gaps[-1])
        if gaps[-1] <= method.tolerance:
            break
        if steps == (_MOST_STEPS if method.steps is None else method.steps):
            note = f"stopped after {steps} steps"
        elif out_of_time():
            note = "out of time"
        elif steps >= _PATIENCE and gaps[-1] > 0.9 * gaps[-1 - _PATIENCE]:
            note = "rounding stopped the progress"
        else:
            try:
                with np.errstate(over="raise", divide="raise", invalid="raise"):
                    point = path.step(point, dual_value - primal_value)
            except (np.linalg.LinAlgError, FloatingPointError):
                note = "rounding stopped the progress"
    gap = max(upper - lower, 0.0)
    resolution = _RESOLUTION_WITH_A_MATRIX if hierarchy.moment_degree else _RESOLUTION
    converged = gap <= max(method.tolerance, resolution * (np.abs(objective.coefficients).sum() + model.n))
    return objective.estimate(
        moments,
        dual,
        value=model.constant + upper,
        gap=gap,
        kind="upper",
        relaxation=str(relaxation),
        method=method.name,
        converged=bool(converged),
        is_global=bool(converged),
        tolerance=max(method.tolerance, gap) if converged else method.tolerance,
        iterations=steps,
        note=note and f"{note}, with a gap of {gap:.3g}",
    )


def _system(model: IsingModel, relaxation: SheraliAdams, hierarchy: Hierarchy) -> System:
    limit = default_memory()
    found = plan(hierarchy, limit)
    if found.cost.memory > limit:
        raise TooLargeError(
            f"{relaxation} on this model needs more than the {format_bytes(limit)} allowed; "
            f"{_what_fits(model, relaxation, limit)}"
        )
    return FrontalSystem(hierarchy, found) if found.fronts else DenseSystem(hierarchy)


def _what_fits(model: IsingModel, relaxation: SheraliAdams, limit: float) -> str:
    if relaxation.width is None:
        return "use fewer or smaller sets"
    advice = "no width would fit, but TreeReweighted or certify without a relaxation may"
    for width in range(max(model.degree - 1, 0), relaxation.width):
        if plan(replace(relaxation, width=width).hierarchy(model), limit).cost.memory > limit:
            break
        advice = f"the largest width that would fit is {width}"
    return advice
