"""A relaxation of one model, written as a CVXPY problem."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexising.core.errors import ConvergenceError, InputError, NotApplicableError
from convexising.core.estimate import Estimate
from convexising.core.model import IsingModel
from convexising.core.progress import seconds_left

DEFAULT_SOLVER = "CLARABEL"
# The residual, or the gap for each unit of the objective, that a converged conic solve may leave.
TOLERANCE = 1e-6

# The solvers' own defaults stop too early for an answer good to 1e-6.
_ACCURATE_SETTINGS: dict[str, dict[str, Any]] = {
    "CLARABEL": {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10},
    "ECOS": {"abstol": 1e-10, "reltol": 1e-10, "feastol": 1e-10, "max_iters": 500},
    "SCS": {"eps_abs": 1e-9, "eps_rel": 1e-9},
}
_TIME_SETTING = {"CLARABEL": "time_limit", "HIGHS": "time_limit", "SCS": "time_limit_secs"}

UserConstraints: TypeAlias = cp.Constraint | Iterable[cp.Constraint] | Mapping[str, cp.Constraint]


class RefiningProblem(cp.Problem):
    """A problem whose `solve` is its program's own loop, which solves again until it has the true optimum."""

    refine: Callable[[str, dict[str, Any]], None]

    def solve(self, solver: str | None = None, **settings: Any) -> float:
        self.refine(solver_name(solver), settings)
        return self.value

    def restate(self, constraints: list[cp.Constraint]) -> None:
        """Change the constraints in place, which keeps a user's reference to the problem good."""
        # CVXPY takes a problem as immutable, and memoises its variables and more on the instance.
        objective, refine = self.objective, self.refine
        self.__dict__.clear()
        super().__init__(objective, constraints)
        self.refine = refine


class Program(ABC):
    """A CVXPY problem, with the expressions and constraints in it by name.

    Attributes:
        problem: The `cvxpy.Problem`. After `solve(constraints=…)` it holds those constraints too.
        means: E s_i in the user's spins, fixed ones included.
        constraints: The relaxation's own constraints, by name.
    """

    problem: cp.Problem
    means: cp.Expression
    constraints: dict[str, cp.Constraint]

    def __init__(self, model: IsingModel) -> None:
        self.model = model
        self.free_model = model.without_fixed()
        self.user_constraints: dict[str, cp.Constraint] = {}

    def __repr__(self) -> str:
        variables = ", ".join(f"{each.name()}[{each.size}]" for each in self.problem.variables())
        constraints = ", ".join(self.constraints | self.user_constraints)
        return f"{type(self).__name__}({self.model!r}; variables: {variables}; constraints: {constraints})"

    def solve(
        self, solver: str | None = None, constraints: UserConstraints = (), **settings: Any
    ) -> Estimate:
        """Solve, and judge the answer by the relaxation's own residuals, whatever the solver's status.

        Args:
            solver: A CVXPY solver's name.
            constraints: Added for this solve. In `duals` they are "user_0", "user_1", …, or the keys of
                a mapping.
            settings: Passed on to the solver.
        """
        self.user_constraints = _named(constraints, taken=self.constraints)
        self._run(solver_name(solver), settings)
        estimate = self.estimate()
        if not estimate.converged:
            raise ConvergenceError(f"{solver_name(solver)} did not converge: {estimate.note}", estimate)
        return estimate

    def _run(self, solver: str, settings: dict[str, Any]) -> None:
        self.problem = cp.Problem(self.problem.objective, self.all_constraints)
        run_solver(self.problem, solver, settings)

    @property
    def all_constraints(self) -> list[cp.Constraint]:
        return [*self.constraints.values(), *self.user_constraints.values()]

    def estimate(self) -> Estimate:
        """What the variables' present values amount to, after any solve."""
        if any(variable.value is None for variable in self.problem.variables()):
            raise InputError("the program has no solution yet: call solve first, and see that it finds one")
        return self._read_estimate().with_fixed_spins(self.model)

    @abstractmethod
    def _read_estimate(self) -> Estimate:
        """The estimate for `free_model`, converged only if our own residuals and gap say so."""

    @property
    def duals(self) -> dict[str, Any]:
        """The dual value of each constraint, by name."""
        return {name: each.dual_value for name, each in (self.constraints | self.user_constraints).items()}

    def moment(self, spins: Iterable[Hashable]) -> cp.Expression:
        """E Π s over the spins with these labels."""
        indices = np.array([self.model.index(label) for label in spins], dtype=np.int64)
        odd = np.flatnonzero(np.bincount(indices, minlength=self.model.n) % 2)
        values = self.model.fixed[odd]
        free = np.searchsorted(self.model.free_spins, odd[values == 0])
        moment = self._free_moment(tuple(free.tolist())) if len(free) else cp.Constant(1.0)
        return moment if values[values != 0].prod() > 0 else -moment

    def _free_moment(self, spins: tuple[int, ...]) -> cp.Expression:
        """The moment of these sorted, distinct spin indices of `free_model`."""
        if len(spins) > 1:
            names = ", ".join(str(self.free_model.labels[spin]) for spin in spins)
            raise NotApplicableError(f"this program has no variable for the moment of spins {names}")
        return self.means[int(self.model.free_spins[spins[0]])]

    @property
    def _solver_steps(self) -> int:
        """0 if the variables got their values from a problem of the user's own."""
        return getattr(self.problem.solver_stats, "num_iters", 0) or 0

    def _violation(self) -> float:
        """The most by which an added constraint is missed."""
        return max((float(np.max(each.violation())) for each in self.user_constraints.values()), default=0.0)

    def _slackness(self) -> float:
        """Σ dual · slack over the inequalities of the last solve: the duality gap that they leave."""
        rows = [each for each in self.problem.constraints if isinstance(each, cp.constraints.Inequality)]
        return float(sum(np.abs(each.dual_value * each.expr.value).sum() for each in rows if each.size))

    def _with_fixed_spins(self, free_means: cp.Expression, fixed_at: float = 1.0) -> cp.Expression:
        if self.free_model is self.model:
            return free_means
        placing = sp.eye_array(self.model.n, format="csc")[:, self.model.free_spins]
        return placing @ free_means + fixed_at * self.model.fixed


def solver_name(solver: str | None) -> str:
    name = (solver or DEFAULT_SOLVER).upper()
    if name not in _installed_solvers():
        raise InputError(f"solver {solver!r} is not installed; choose from {', '.join(_installed_solvers())}")
    return name


@cache
def _installed_solvers() -> list[str]:
    return cp.installed_solvers()


def run_solver(problem: cp.Problem, solver: str, settings: Mapping[str, Any]) -> None:
    """One solver call, accurate and within the time limit. It leaves values in the variables, or raises."""
    if not any(variable.size for variable in problem.variables()):
        # SCS refuses a problem with nothing to solve.
        solver, settings = DEFAULT_SOLVER, {}
    chosen = _ACCURATE_SETTINGS.get(solver, {}) | dict(settings)
    if solver in _TIME_SETTING and math.isfinite(seconds_left()):
        chosen.setdefault(_TIME_SETTING[solver], max(seconds_left(), 1e-3))
    try:
        with warnings.catch_warnings():
            # The caller measures the accuracy itself.
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            # Not `problem.solve`, which a program may have made into a loop that calls this.
            cp.Problem.solve(problem, solver=solver, **chosen)
    except cp.SolverError as error:
        if "cannot solve" in str(error):
            raise NotApplicableError(
                f"{solver} does not take this program's cones; {DEFAULT_SOLVER} and SCS do"
            ) from None
        raise ConvergenceError(f"{solver} failed: {error}") from None
    if problem.status not in cp.settings.SOLUTION_PRESENT:
        raise ConvergenceError(f"{solver} found no solution: it calls the program {problem.status}")


def _named(constraints: UserConstraints, taken: Mapping[str, Any]) -> dict[str, cp.Constraint]:
    if isinstance(constraints, cp.Constraint):
        constraints = [constraints]
    if not isinstance(constraints, Mapping):
        constraints = {f"user_{number}": each for number, each in enumerate(constraints)}
    for name, constraint in constraints.items():
        if not isinstance(constraint, cp.Constraint):
            raise InputError(f"constraint {name} is {constraint!r}, not a CVXPY constraint")
        if not constraint.is_dcp():
            raise InputError(f"constraint {name} is not convex by CVXPY's rules (DCP)")
        if name in taken:
            raise InputError(f"the program already has a constraint named {name!r}")
    return dict(constraints)
