from itertools import combinations, product

import cvxpy as cp
import numpy as np
import pytest

import convexising as ci
from convexising import SheraliAdams
from convexising.comparing.levels import levels_that_fit
from convexising.generators import lattice, normal, regular, ring
from tests.reference import brute_force, random_model

SOLVERS = [name for name in ("CLARABEL", "ECOS", "SCS") if name in cp.installed_solvers()]
RING = [(0, 1, 2), (2, 3), (3, 4, 0)]
FORMS = [
    SheraliAdams(2),
    SheraliAdams(3, 0),
    SheraliAdams(3, 1, moment_matrix=2),
    SheraliAdams(4, 2, moment_matrix=4),
    SheraliAdams(width=1),
    SheraliAdams(width=1, moment_matrix=2),
    SheraliAdams(family=RING, order=[3, 1, 0, 4, 2]),
    SheraliAdams(family=[*RING, (0, 3)], conditioning=1),
]


def literal_optimum(model, level, conditioning):
    """The textbook program, with one table for each set and explicit agreement."""
    sets = [spins for size in range(level + 1) for spins in combinations(range(model.n), size)]
    p = {S: {s: cp.Variable(nonneg=True) for s in product((-1, 1), repeat=len(S))} for S in sets}
    constraints, entropy = [p[()][()] == 1], cp.Variable()
    for S in sets:
        for k in range(len(S)):
            for s, entry in p[S[:k] + S[k + 1 :]].items():
                constraints.append(sum(p[S][(*s[:k], value, *s[k:])] for value in (-1, 1)) == entry)
        if len(S) <= conditioning:
            bound = sum(map(cp.entr, p[S].values()))
            for i in set(range(model.n)) - set(S):
                U = tuple(sorted((*S, i)))
                k = U.index(i)
                bound -= sum(cp.rel_entr(entry, p[S][s[:k] + s[k + 1 :]]) for s, entry in p[U].items())
            constraints.append(entropy <= bound)
    terms = [(tuple(S), c) for spins, values in model.blocks for S, c in zip(spins, values, strict=True)]
    energy = sum(c * np.prod(s) * entry for S, c in terms for s, entry in p[S].items())
    return model.constant + cp.Problem(cp.Maximize(energy + entropy), constraints).solve("CLARABEL")


@pytest.mark.parametrize(("level", "conditioning"), [(2, 0), (2, 1), (3, 1), (3, 2)])
def test_the_program_is_the_textbook_one(level, conditioning):
    model = random_model(2, 4, density=1, degree=level)
    value = SheraliAdams(level, conditioning).formulate(model).solve().value
    assert value == pytest.approx(literal_optimum(model, level, conditioning), abs=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("relaxation", FORMS, ids=str)
def test_every_solver_agrees_with_the_interior_point_method(relaxation, solver):
    if solver == "ECOS" and relaxation.moment_matrix:
        pytest.skip("ECOS has no semidefinite cone")
    model = ring(5, normal(1), normal(0.3), seed=2)
    conic = ci.solve(model, relaxation, ci.Conic(solver))
    assert (conic.kind, conic.is_global) == ("upper", True)
    assert conic.value == pytest.approx(ci.solve(model, relaxation).value, abs=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_published_values_in_each_solver(data, solver):
    for name, level, conditioning, value in [("sk8", 2, 1, 8.635072), ("sk12", 3, 1, 12.846557)]:
        program = SheraliAdams(level, conditioning).formulate(ci.read(data / "small" / f"{name}.uai"))
        assert program.solve(solver).value == pytest.approx(value, abs=1e-5)


@pytest.mark.parametrize("relaxation", [SheraliAdams(3), SheraliAdams(2, moment_matrix=2)], ids=str)
def test_a_bare_solve_of_the_problem(relaxation):
    model = random_model(1, 6).condition({2: -1})
    program, expected = relaxation.formulate(model), ci.solve(model, relaxation, ci.InteriorPoint(1e-9))
    assert program.problem.solve() == pytest.approx(expected.value, abs=1e-6)
    estimate = program.estimate()
    assert (estimate.kind, estimate.value) == ("upper", pytest.approx(expected.value, abs=1e-6))
    assert program.means.value == pytest.approx(expected.means, abs=1e-3)
    assert program.table([4, 2, 0]).value == pytest.approx(
        estimate.pseudo_distribution.table([4, 2, 0]).ravel(), abs=1e-7
    )
    assert program.moments.value[program.sets.index((1, 3))] == program.moment([3, 1]).value
    assert program.duals["entropy"].sum() == pytest.approx(1)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_dual_of_an_added_constraint_is_its_price(solver):
    model, relaxation = random_model(4, 5), SheraliAdams(3, 1)
    program, limit = relaxation.formulate(model), ci.solve(model, relaxation).means[1] - 0.2
    estimate = program.solve(solver, {"cap": program.means[1] <= limit})
    assert (estimate.kind, estimate.is_global) == ("estimate", False)
    assert estimate.means[1] == pytest.approx(limit, abs=1e-5)
    price = float(program.duals["cap"])
    tilted = ci.IsingModel(model.J, model.h - price * np.eye(5)[1], constant=model.constant + price * limit)
    assert estimate.value == pytest.approx(ci.solve(tilted, relaxation).value, abs=1e-5)
    assert program.solve(solver).kind == "upper"


def test_a_nonlinear_added_constraint():
    program = SheraliAdams(2).formulate(random_model(4, 5))
    assert np.linalg.norm(program.solve(constraints=[cp.norm(program.means) <= 0.01]).means) == pytest.approx(
        0.01, abs=1e-6
    )


@pytest.mark.parametrize("constrained", [False, True])
def test_a_truncated_solve_is_not_believed(constrained):
    program = SheraliAdams(3).formulate(random_model(4, 6))
    with pytest.raises(ci.ConvergenceError, match="differ by") as failure:
        program.solve("CLARABEL", [program.means[0] <= 0.9] * constrained, max_iter=6)
    assert failure.value.estimate.kind == "estimate"


def test_level_two_accepts_the_frustrated_triangle_and_the_others_refute_it():
    def solve(relaxation):
        program = relaxation.formulate(ci.IsingModel(np.zeros((3, 3))))
        return program.solve(constraints=[program.moment(pair) == -1 for pair in combinations(range(3), 2)])

    assert solve(SheraliAdams(2)).pseudo_distribution.table([0, 2]).trace() == pytest.approx(0, abs=1e-6)
    for relaxation in (SheraliAdams(3), SheraliAdams(2, moment_matrix=2)):
        with pytest.raises(ci.ConvergenceError, match="infeasible"):
            solve(relaxation)


@pytest.mark.parametrize("method", [ci.InteriorPoint(), ci.Conic()], ids=str)
def test_sets_and_orders_are_by_label_and_may_name_fixed_spins(method):
    model = ci.IsingModel(ring(4, 0.7).J, 0.2, labels="wxyz").condition({"x": -1})
    relaxation = SheraliAdams(family=[tuple("wxy"), tuple("yzw")], order=list("xywz"))
    estimate = ci.solve(model, relaxation, method)
    assert estimate.value == pytest.approx(brute_force(model).log_z, abs=1e-5)
    assert estimate.pseudo_distribution.means == pytest.approx(brute_force(model).means, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"level": 0}, "at least 1"),
        ({"level": 2.5}, "whole number"),
        ({"level": 3, "conditioning": 3}, "below the level"),
        ({"level": 3, "width": 2}, "not level and width"),
        ({"level": 3, "moment_matrix": 4}, "at least as high"),
        ({"moment_matrix": 3}, "2, 4 or None"),
        ({"width": 2, "conditioning": 1}, "chain rule"),
        ({"level": 3, "order": [0, 1]}, "chain rule"),
        ({"family": [0, 1]}, "tuple of labels"),
        ({"level": 2}, "degree 3.*level of at least 3"),
        ({"width": 1}, "degree 3.*width of at least 2"),
        ({"family": [(0, 1), (1, 2)]}, "joins spins 0, 1, 2"),
        ({"family": [(0, 1, 2, 7)]}, "labelled 7"),
        ({"family": [(0, 1, 2)], "conditioning": 1}, "there is none"),
        ({"width": 2, "order": [0, 1]}, "names 2 spins"),
    ],
)
def test_bad_requests_name_their_cause(arguments, cause):
    with pytest.raises(ci.InputError, match=cause):
        ci.solve(ci.IsingModel(np.zeros((4, 4)), terms={(0, 1, 2): 1.0}), SheraliAdams(**arguments))


@pytest.mark.parametrize("method", [ci.InteriorPoint(), ci.Conic()], ids=str)
def test_what_cannot_fit_is_refused_with_what_would(method):
    with pytest.raises(ci.TooLargeError, match="would fit is level 2"):
        ci.solve(ring(1000, 1.0), SheraliAdams(6), method)
    with pytest.raises(ci.TooLargeError, match=r"width \d+ would fit"):
        ci.solve(lattice((40, 40), 1.0), SheraliAdams(width=35), method)


@pytest.mark.parametrize("method", [ci.InteriorPoint(), ci.Conic()], ids=str)
def test_a_width_whose_factor_cannot_fit_is_refused(monkeypatch, method):
    model = regular(600, 4, 1.0)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 600_000_000}))
    with pytest.raises(ci.TooLargeError, match="largest width that would fit is"):
        ci.solve(model, SheraliAdams(width=5), method)


def test_sizes_are_counted_and_levels_are_picked_by_time():
    model = random_model(0, 10, density=1)
    assert SheraliAdams(3).unknowns(model) == SheraliAdams(3).formulate(model).moments.size - 1 == 175
    assert SheraliAdams(width=1).unknowns(ring(6, 1.0)) == 12
    assert [each.level for each in levels_that_fit(model, 10)] == [2, 3, 4]
    assert levels_that_fit(model, 1e-6) == []
    assert [each.width for each in levels_that_fit(ring(2000, 1.0), 10)] == [1, 3]


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_constraint_on_the_entropy(solver):
    program = SheraliAdams(3).formulate(random_model(4, 4, density=1))
    tables = program.solve(solver, [program.entropy >= 2.7]).pseudo_distribution
    assert tables.augmented_pseudo_entropy(2) == pytest.approx(2.7, abs=1e-4)
